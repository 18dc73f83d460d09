//! A design that stands in for one with many thin plates, until a search is nearly over.

use faer::Mat;

use crate::{Resident, Result, model::Model};

/// With fewer columns of curves or fewer rows than these, passes are cheap enough as they are.
const MIN_CURVES: usize = 30;
const MIN_ROWS: usize = 20_000;

pub struct Proxy {
    pub design: Resident,
    /// From the columns of the model's design to its own.
    pub map: Mat<f64>,
    /// After a round that moves fewer standard errors than this, it has no more to tell of the model's minimum.
    pub error: f64,
}

impl Proxy {
    /// Whether a model has enough to gain by one.
    pub fn suits(model: &Model) -> bool {
        let has_rounds = !model.family().has_constant_weights() && !model.family().has_free_parameters();
        let terms = model.terms();
        has_rounds
            && model.family().predictors() == 1
            && !terms.has_outside()
            && terms.design.curve_columns() >= MIN_CURVES
            && model.response.count >= MIN_ROWS
    }

    /// The CPU reads only a spline's four non-zeros, so it can afford more knots than a GPU.
    pub fn new(model: &Model, is_for_gpu: bool) -> Result<Self> {
        let (knots_each, error) = if is_for_gpu { (1, 3.0) } else { (3, 0.03) };
        let (design, map) = model.terms().design.proxy(knots_each)?;
        Ok(Self { design: Resident::new(design), map, error })
    }
}

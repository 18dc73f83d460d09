//! What the search is over. It sees only a vector ρ of logarithms and their bounds, and this says what each one means.

use std::ops::{Index, Range};

use crate::{Family, fit::Options, model::Response, ops::reml::Bounds};

/// How far a log λ may fall below where its penalty balances XᵀWX, and rise above that.
const BELOW: f64 = 60.0;
const ABOVE: f64 = 22.0;

/// How far the logarithm of a family's parameter may go from its usual start, beyond the scale of the response.
const PARAMETER_REACH: f64 = 15.0;

/// The entries of ρ, in the order of their kinds. The scale φ is not among them, since it is profiled out.
#[derive(Default)]
pub struct Hyperparameters(Vec<Hyperparameter>);

pub struct Hyperparameter {
    pub label: String,
    pub kind: Kind,
    /// The logarithm that the search starts from.
    pub start: f64,
    pub bounds: Bounds,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The λ of one of the design's penalties.
    Smoothing,
    /// The λ of one of the groups' effects, whose precision is λ times this unit.
    Precision { unit: f64 },
    /// One of the family's parameters.
    Parameter,
}

impl Hyperparameter {
    /// A λ, which the formula or the options may fix, or an earlier fit suggest.
    fn lambda(
        label: &str,
        kind: Kind,
        fixed: Option<f64>,
        typical: f64,
        bounds: Bounds,
        options: &Options,
    ) -> Self {
        let earlier =
            options.start.as_ref().and_then(|earlier| earlier.saved.sp.get(label)).filter(|sp| **sp > 0.0);
        let (start, bounds) = match options.sp.get(label).copied().or(fixed).map(f64::ln) {
            Some(rho) => (rho, Bounds { low: rho, high: rho }),
            None => (earlier.map_or(typical, |sp| bounds.clamp(sp.ln())), bounds),
        };
        Self { label: label.into(), kind, start, bounds }
    }

    /// For one of the groups' effects, its precision at λ = 1.
    pub fn unit(&self) -> f64 {
        match self.kind {
            Kind::Precision { unit } => unit,
            Kind::Smoothing | Kind::Parameter => 1.0,
        }
    }

    /// For a λ, about the logarithm at which its penalty balances XᵀWX, or its own if it is fixed.
    pub fn balance(&self) -> f64 {
        self.bounds.high.min(self.bounds.low + BELOW)
    }
}

impl Hyperparameters {
    /// A penalty that balances XᵀWX at `typical` in its median column, and at `overall` in its trace. `spread` is the
    /// ratio of its mean eigenvalue to its least, if no other overlaps it. Returns where it would start by default.
    pub fn add_smoothing(
        &mut self,
        (label, fixed): (&str, Option<f64>),
        (typical, overall): (f64, f64),
        spread: Option<f64>,
        options: &Options,
    ) -> f64 {
        // A lone penalty is diagonal, and may grow until its least eigenvalue swamps the data.
        // Overlapping ones stop before the rounding of one can swamp another.
        let bounds =
            Bounds { low: typical.min(overall) - BELOW, high: overall + ABOVE + spread.map_or(0.0, f64::ln) };
        let typical = typical.min(bounds.high);
        self.insert(Hyperparameter::lambda(label, Kind::Smoothing, fixed, typical, bounds, options));
        typical
    }

    /// An effect whose groups each have this much `information`, on average.
    pub fn add_precision(
        &mut self,
        label: &str,
        fixed: Option<f64>,
        unit: f64,
        information: f64,
        options: &Options,
    ) {
        let typical = Some((information / unit).ln()).filter(|typical| typical.is_finite()).unwrap_or(0.0);
        let bounds = Bounds { low: typical - BELOW, high: typical + ABOVE };
        self.insert(Hyperparameter::lambda(label, Kind::Precision { unit }, fixed, typical, bounds, options));
    }

    /// Any parameters that a response's family leaves free, which `starting` has values for.
    pub fn add_parameters(&mut self, response: &Response, starting: &Family) {
        let parameters =
            starting.description().parameters.iter().filter(|_| response.family.has_free_parameters());
        for (parameter, value) in parameters.zip(starting.values()) {
            let usual = parameter.start.unwrap_or(*value).ln();
            let allowed = parameter.support.range();
            let bounds = Bounds {
                low: (usual - PARAMETER_REACH).max((allowed.start() * (1.0 + 1e-9)).ln()),
                high: (usual + response.mean.abs().max(1.0).ln() + PARAMETER_REACH)
                    .min(allowed.end().ln() - 1e-9),
            };
            let start = bounds.clamp(value.ln());
            self.0.push(Hyperparameter {
                label: parameter.name.clone(),
                kind: Kind::Parameter,
                start,
                bounds,
            });
        }
    }

    fn insert(&mut self, lambda: Hyperparameter) {
        self.0.insert(self.lambdas().end, lambda);
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Hyperparameter> {
        self.0.iter()
    }

    /// The places of the design's smoothing parameters.
    pub fn smoothing(&self) -> Range<usize> {
        0..self.0.partition_point(|entry| entry.kind == Kind::Smoothing)
    }

    /// The places of every λ: the design's, and then the groups'.
    pub fn lambdas(&self) -> Range<usize> {
        0..self.0.partition_point(|entry| entry.kind != Kind::Parameter)
    }

    /// The places of the family's parameters.
    pub fn parameters(&self) -> Range<usize> {
        self.lambdas().end..self.0.len()
    }

    pub fn is_free(&self, place: usize) -> bool {
        self.0[place].bounds.is_free()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn bounds(&self) -> Vec<Bounds> {
        self.0.iter().map(|entry| entry.bounds).collect()
    }

    pub fn start(&self) -> Vec<f64> {
        self.0.iter().map(|entry| entry.start).collect()
    }

    /// The penalty on each of the groups' effects.
    pub fn precisions(&self, rho: &[f64]) -> Vec<f64> {
        (self.smoothing().end..self.lambdas().end).map(|j| self.0[j].unit() * rho[j].exp()).collect()
    }

    /// The value of each of the family's parameters that is estimated.
    pub fn parameter_values(&self, rho: &[f64]) -> Vec<f64> {
        rho[self.parameters()].iter().map(|log| log.exp()).collect()
    }
}

impl Index<usize> for Hyperparameters {
    type Output = Hyperparameter;

    fn index(&self, place: usize) -> &Hyperparameter {
        &self.0[place]
    }
}

//! How much of each smooth lies in the space of the other terms of its predictor, by mgcv's three measures.

use faer::{ColRef, Mat, MatRef, Side};
use ndarray::Array2;
use serde::Serialize;

use crate::{
    Concern, Engine, Inputs, Report, Result, Warning,
    design::Design,
    fitted::Predictor,
    linalg::products::{sandwich, select},
};

/// With more than this of a fitted curve in the other terms, its variance is over five times what it would be.
const HIGH: f64 = 0.8;

/// Each measure goes from 0, for a smooth that the other terms have no part of, to 1.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Concurvity {
    /// Such as `s(age)`.
    pub label: String,
    /// For the worst curve that its basis has.
    pub worst: f64,
    /// For the curve that was fitted.
    pub observed: f64,
    /// For its basis as a whole.
    pub estimate: f64,
}

impl Concurvity {
    pub(super) fn warning(&self) -> Option<Warning> {
        let text = || {
            format!(
                "other terms could stand for {:.0}% of `{}`, so its own shape is uncertain",
                100.0 * self.observed,
                self.label
            )
        };
        (self.observed > HIGH).then(|| Warning::new(Concern::Collinear, [&self.label], text()))
    }
}

/// W with WᵀAW = I, on the range of A.
fn whitening(matrix: &Mat<f64>) -> Option<Mat<f64>> {
    let units = Vec::from_iter(
        (0..matrix.nrows()).map(|j| if matrix[(j, j)] > 0.0 { matrix[(j, j)].sqrt().recip() } else { 0.0 }),
    );
    let scaled = Mat::from_fn(units.len(), units.len(), |i, j| matrix[(i, j)] * units[i] * units[j]);
    let eigen = scaled.self_adjoint_eigen(Side::Lower).ok()?;
    let kept = Vec::from_iter((0..units.len()).filter(|&j| eigen.S()[j] > 1e-11));
    Some(Mat::from_fn(units.len(), kept.len(), |i, j| {
        units[i] * eigen.U()[(i, kept[j])] / eigen.S()[kept[j]].sqrt()
    }))
}

/// `gram` is XᵀX, and `beta` has the smooth's `own` coefficients.
fn measures(gram: MatRef<f64>, own: &[usize], others: &[usize], beta: ColRef<f64>) -> Option<[f64; 3]> {
    if others.is_empty() {
        return Some([0.0; 3]);
    }
    let whole = select(gram, own, own);
    let half = select(gram, own, others) * whitening(&select(gram, others, others))?;
    let worst = (whitening(&whole)?.transpose() * &half).singular_values().ok()?.first()?.powi(2);
    let observed = (half.transpose() * beta).squared_norm_l2() / (beta.transpose() * (&whole * beta));
    Some(
        [worst, observed, half.squared_norm_l2() / whole.diagonal().column_vector().sum()]
            .map(|share| share.clamp(0.0, 1.0)),
    )
}

impl Predictor {
    pub(super) async fn concurvity(
        &self,
        engine: &Engine,
        design: Design,
        map: Mat<f64>,
        report: &mut Report,
    ) -> Result<Vec<Concurvity>> {
        let (n, q) = (design.rows(), design.columns());
        let inputs = Inputs::new()
            .with("x", design)
            .with("y", Array2::<f64>::zeros((1, n)))
            .with("beta", Array2::<f64>::zeros((1, q)));
        let outputs = engine.run(&engine.library().graph("pass")?, inputs).await?;
        report.add(outputs.report());
        let this = self.clone();
        let measure = move || {
            let local = MatRef::from_row_major_slice(outputs.slice("gram")?, q, q);
            let mut all = Vec::new();
            for (a, predictor) in this.saved.design.predictors().into_iter().enumerate() {
                let gram = sandwich(local, map.subrows(a * q, q).to_owned().as_ref());
                for (term, first) in
                    this.spans().filter(|(term, _)| term.predictor == a && term.smooth.is_some())
                {
                    for (place, &cell) in term.cells.iter().enumerate() {
                        let columns = first + place * term.width()..first + (place + 1) * term.width();
                        let (own, others): (Vec<_>, Vec<_>) =
                            predictor.columns.clone().partition(|j| columns.contains(j));
                        let beta = ColRef::from_slice(&this.saved.estimates.coefficients[columns]);
                        let [worst, observed, estimate] =
                            measures(gram.as_ref(), &own, &others, beta).unwrap_or([f64::NAN; 3]);
                        all.push(Concurvity { label: term.label_in(cell), worst, observed, estimate });
                    }
                }
            }
            Ok(all)
        };
        engine.compute_as("concurvity", measure).await
    }
}

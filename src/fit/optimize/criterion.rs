//! The REML criterion as a function of ρ: one run of `reml.toml`, and the terms that need no data.

use faer::Mat;

use super::newton::Point;
use crate::{
    Error, Family, Result, Status,
    fit::{
        batch::Share,
        likelihood::{Likelihood, Runaway},
        start::Start,
    },
    ops::LEAST_WEIGHT,
};

/// A surrogate's error in the gradient is at least about this, for each standard error that β is from its pass.
const SURROGATE_ERROR: f64 = 1e-3;

/// A surrogate says nothing of ρ once β has moved η by this, in root mean square, since the weights change as much.
const TRUST_RADIUS: f64 = 0.5;

/// The fit at one ρ.
pub(in crate::fit) struct State {
    /// With the groups' effects.
    pub beta: Vec<f64>,
    /// The penalised deviance.
    pub objective: f64,
    pub converged: bool,
    /// Whether the smooths have come to fit the events one by one.
    pub runaway: Option<Runaway>,
    /// With any θ.
    pub family: Family,
    pub scale: f64,
    pub rho: Vec<f64>,
    /// If the criterion is approximate, the standard errors from the pilot to β.
    pub moved: f64,
    /// For each penalty, about the ratio to it of the floor on the rows' weights, where only those two pin β down.
    pub floor_shares: Vec<f64>,
    /// ∂β/∂ρⱼ for each of the design's penalties, one after another.
    slopes: Vec<f64>,
    /// For each penalty, from 0 to 1, how far it has already shrunk the part of β that it reaches.
    shrinkage: Vec<f64>,
}

impl State {
    /// β at another ρ. It is exact for a penalty of rank one, however long the step.
    pub(super) fn predict(&self, rho: &[f64]) -> Vec<f64> {
        let mut beta = self.beta.clone();
        for (j, slopes) in
            self.slopes.chunks((self.slopes.len() / self.shrinkage.len().max(1)).max(1)).enumerate()
        {
            let growth = (rho[j] - self.rho[j]).exp_m1();
            let length = growth / (1.0 + self.shrinkage[j] * growth);
            beta.iter_mut().zip(slopes).for_each(|(beta, slope)| *beta += length * slope);
        }
        beta
    }
}

/// What the rows say of each penalty Pⱼ = λⱼSⱼ, in the terms of `reml.toml`.
struct Derivatives {
    /// βᵀPⱼβ, tr(H⁻¹Pⱼ), and the change in log|H| through the weights.
    first: Vec<[f64; 3]>,
    /// βᵀPⱼH⁻¹Pₖβ and tr(H⁻¹PⱼH⁻¹Pₖ).
    second: [Mat<f64>; 2],
}

impl Derivatives {
    fn new(start: &Start, rho: &[f64], outputs: &Share) -> Result<Self> {
        let (m, all, precisions) = (start.penalties(), start.labels.len(), start.precisions(rho));
        let (own, d) = (outputs.slice::<f64>("second")?, precisions.len());
        let mut first = outputs.slice::<f64>("first")?.as_chunks().0.to_vec();
        let mut second = [0, 1].map(|i| {
            Mat::from_fn(all, all, |j, k| if j.max(k) < m { own[2 * (j * m + k) + i] } else { 0.0 })
        });
        for (a, precision) in precisions.iter().enumerate() {
            let sum = |name: &str, i: usize| outputs.slice::<f64>(name).map(|sums| precision * sums[i]);
            first.push([sum("sizes", a)?, sum("variances", a * d + a)?, sum("drifts", a)?]);
            for (c, other) in precisions.iter().enumerate() {
                second[0][(m + a, m + c)] = other * sum("couplings", a * d + c)?;
                second[1][(m + a, m + c)] = other * sum("squares", a * d + c)?;
            }
        }
        Ok(Self { first, second })
    }
}

/// The criterion at `rho`, from the outputs of `reml.toml` there. `is_surrogate` says that those rest on a quadratic
/// that only approximates the deviance.
pub(super) fn assemble(
    family: Family,
    start: &Start,
    likelihood: &Likelihood,
    rho: Vec<f64>,
    outputs: &Share,
    is_surrogate: bool,
) -> Result<Point<State>> {
    let scalar = |name: &str| outputs.slice::<f64>(name).map(|values| values[0]);
    let (objective, log_det, beta) =
        (scalar("objective")?, scalar("log_det")?, outputs.slice::<f64>("beta")?);
    let status = outputs.slice::<Status>("status")?[0];
    let status = if status.is_fine() && !objective.is_finite() { Status::not_finite(0) } else { status };
    if !status.is_fine() {
        return Err(Error::Numerical { node: "reml".into(), status });
    }
    let (m, Derivatives { first, second }) = (start.labels.len(), Derivatives::new(start, &rho, outputs)?);
    let theta = rho.get(m).map(|log| log.exp());
    let family = theta.map_or(Ok(family), |theta| family.with_shape(theta))?;
    let (profile, mut penalty, precisions) =
        (likelihood.profile(family, objective), start.frame.basis.log_det(&rho), start.precisions(&rho));
    for (j, precision) in (start.penalties()..).zip(&precisions) {
        penalty.gradient[j] = ((beta.len() - start.coefficients()) / precisions.len()) as f64;
        penalty.value += penalty.gradient[j] * precision.ln();
    }
    let (size, coupling) =
        (|j: usize| first[j][0] / profile.scale, |j: usize, k: usize| second[0][(j, k)] / profile.scale);
    let (trace, drift) = (|j: usize| first[j][1], |j: usize| first[j][2]);
    let edf = |j: usize| penalty.gradient[j] - trace(j);
    // How much larger XᵀWX is than the penalty, in the directions that only the penalty pins down.
    let conditioning = |j: usize| trace(j).abs() * (start.balance(j) - rho[j]).exp();
    let floor_shares = Vec::from_iter((0..m).map(|j| likelihood.least_weight_ratio() * conditioning(j)));
    let shrinkage = |j: usize| if size(j) > 0.0 { (coupling(j, j) / size(j)).clamp(0.0, 1.0) } else { 0.0 };

    // The gradient is exact. The Hessian holds the weights fixed, except that each penalty's drift
    // changes as it would at rank one: without that, steps towards λ = ∞ would have the wrong length.
    let hessian = Mat::from_fn(m, m, |j, k| {
        let own = if j == k { size(j) + trace(j) + drift(j) * (1.0 - 2.0 * shrinkage(j)) } else { 0.0 };
        let through_scale = size(j) * size(k) / profile.curvature;
        0.5 * (own - 2.0 * coupling(j, k) - second[1][(j, k)] - penalty.hessian[(j, k)] - through_scale)
    });
    let mut point = Point {
        value: 0.5 * (profile.value + log_det - penalty.value),
        gradient: (0..m).map(|j| 0.5 * (size(j) + trace(j) + drift(j) - penalty.gradient[j])).collect(),
        hessian,
        edf: (0..m).map(edf).collect(),
        gradient_error: 0.0,
        rounding: (0..m).map(|j| f64::EPSILON * conditioning(j)).sum(),
        // A separated direction has only the least weights, beside the rounding of all the others.
        value_error: start.separation().map_or(0.0, |_| f64::EPSILON * likelihood.null.weight / LEAST_WEIGHT),
        stall_error: floor_shares.iter().sum(),
        state: State {
            beta: beta.to_vec(),
            objective,
            converged: outputs.slice::<u8>("converged")?[0] != 0,
            runaway: likelihood.runaway(objective, (0..start.penalties()).map(edf).sum()),
            family,
            scale: profile.scale,
            slopes: outputs.slice("beta_slopes")?.to_vec(),
            shrinkage: (0..start.penalties()).map(shrinkage).collect(),
            moved: 0.0,
            floor_shares,
            rho,
        },
    };
    if let Some(theta) = theta {
        let [_, slope, curvature] = likelihood.saturated.at(theta);
        let curvature = scalar("theta_curvature")? - curvature;
        point.gradient.push(scalar("theta_slope")? - slope);
        point.hessian.resize_with(m + 1, m + 1, |j, k| if j == k { curvature } else { 0.0 });
        point.edf.push(f64::INFINITY);
    }
    if !point.gradient.iter().chain([&point.value]).all(|value| value.is_finite()) {
        return Err(Error::Numerical { node: "reml".into(), status: Status::not_finite(0) });
    }
    if is_surrogate {
        let distance = scalar("distance")?.abs();
        point.state.moved = (distance / profile.scale).sqrt();
        let is_trusted = distance < TRUST_RADIUS.powi(2) * likelihood.null.weight;
        point.gradient_error = if is_trusted { SURROGATE_ERROR * point.state.moved } else { f64::INFINITY };
    }
    Ok(point)
}

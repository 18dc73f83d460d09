//! The REML criterion as a function of ρ: one run of a structure's graph, and the terms that need no data.

use faer::Mat;

use super::{Share, structure::Structure};
use crate::{
    Error, Family, Result, Status,
    fit::problem::{Problem, Runaway},
    likelihood::{MIN_WEIGHT, Variable},
};

/// A surrogate's error in the gradient is at least about this, for each standard error that β is from its pass.
const SURROGATE_ERROR: f64 = 1e-3;

/// A surrogate says nothing of ρ once β has moved η by this, in root mean square, since the weights change as much.
const TRUST_RADIUS: f64 = 0.5;

/// The criterion at one ρ.
pub struct Point<S> {
    pub value: f64,
    pub gradient: Vec<f64>,
    /// An approximation to the Hessian in ρ.
    pub hessian: Mat<f64>,
    /// The effective degrees of freedom that each penalty could still take away.
    pub edf: Vec<f64>,
    /// How wrong the gradient may be. The search stops when it is no steeper than that.
    pub gradient_error: f64,
    /// The error in the value and the gradient that comes of an ill-conditioned H.
    pub rounding: f64,
    /// The error in the value alone, beyond `rounding`.
    pub value_error: f64,
    /// How wrong the gradient may be, if it turns out that no step along it helps.
    pub stall_error: f64,
    pub state: S,
}

/// The fit at one ρ.
pub struct State {
    /// The working coefficients, and then the groups' effects.
    pub beta: Vec<f64>,
    /// The penalised deviance.
    pub objective: f64,
    pub converged: bool,
    /// Whether the smooths have come to fit the events one by one.
    pub runaway: Option<Runaway>,
    /// The family, at this value of any parameter that is estimated.
    pub family: Family,
    pub scale: f64,
    pub rho: Vec<f64>,
    /// If the criterion is approximate, the standard errors from its expansion to β.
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
    pub fn predict(&self, rho: &[f64]) -> Vec<f64> {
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

/// What the rows say of each penalty Pⱼ = λⱼSⱼ.
pub struct Traces {
    pub penalties: Vec<PenaltyTraces>,
    /// βᵀPⱼH⁻¹Pₖβ.
    pub couplings: Mat<f64>,
    /// tr(H⁻¹PⱼH⁻¹Pₖ).
    pub squares: Mat<f64>,
}

pub struct PenaltyTraces {
    /// βᵀPⱼβ.
    pub size: f64,
    /// tr(H⁻¹Pⱼ).
    pub trace: f64,
    /// ∂log|H|/∂ρⱼ through the weights.
    pub drift: f64,
}

impl Traces {
    /// The traces of the design's penalties, with room for `count` penalties in all.
    fn new(outputs: &Share, count: usize) -> Result<Self> {
        let first = outputs.slice::<f64>("first")?.as_chunks().0;
        let penalties =
            Vec::from_iter(first.iter().map(|&[size, trace, drift]| PenaltyTraces { size, trace, drift }));
        let second = outputs.slice::<f64>("second")?;
        let m = penalties.len();
        let [couplings, squares] = [0, 1].map(|i| {
            Mat::from_fn(count, count, |j, k| if j.max(k) < m { second[2 * (j * m + k) + i] } else { 0.0 })
        });
        Ok(Self { penalties, couplings, squares })
    }
}

/// The criterion at `rho`, from a graph's outputs there. `is_surrogate` says that those rest on a quadratic that only
/// approximates the deviance.
pub(super) fn assemble(
    problem: &Problem,
    structure: &dyn Structure,
    rho: Vec<f64>,
    outputs: &Share,
    is_surrogate: bool,
) -> Result<Point<State>> {
    let Problem { basis, hyperparameters, totals, .. } = problem;
    let objective = outputs.scalar("objective")?;
    let beta = outputs.slice::<f64>("beta")?;
    let status = outputs.slice::<Status>("status")?[0];
    let status = if status.is_fine() && !objective.is_finite() { Status::not_finite(0) } else { status };
    if !status.is_fine() {
        return Err(Error::Numerical { node: "reml".into(), status });
    }
    let m = hyperparameters.lambdas().end;
    let precisions = hyperparameters.precisions(&rho);
    let mut traces = Traces::new(outputs, m)?;
    structure.add_traces(outputs, &precisions, &mut traces)?;
    let family = match &*hyperparameters.parameter_values(&rho) {
        [] => problem.outcome.response().family.clone(),
        values => problem.outcome.response().family.at(values),
    };
    let profiled = problem.profile_scale(&family, objective);
    let mut penalty = basis.log_det(&rho);
    for (j, precision) in (hyperparameters.smoothing().end..).zip(&precisions) {
        penalty.gradient[j] = ((beta.len() - basis.size()) / precisions.len()) as f64;
        penalty.value += penalty.gradient[j] * precision.ln();
    }

    let size = |j: usize| traces.penalties[j].size / profiled.scale;
    let coupling = |j: usize, k: usize| traces.couplings[(j, k)] / profiled.scale;
    let trace = |j: usize| traces.penalties[j].trace;
    let drift = |j: usize| traces.penalties[j].drift;
    let edf = |j: usize| penalty.gradient[j] - trace(j);
    // How much larger XᵀWX is than the penalty, in the directions that only the penalty pins down.
    let conditioning = |j: usize| trace(j).abs() * (hyperparameters[j].balance() - rho[j]).exp();
    let floor_shares = Vec::from_iter((0..m).map(|j| problem.floor_ratio() * conditioning(j)));
    let shrinkage = |j: usize| if size(j) > 0.0 { (coupling(j, j) / size(j)).clamp(0.0, 1.0) } else { 0.0 };

    // The gradient is exact. The Hessian holds the weights fixed, except that each penalty's drift
    // changes as it would at rank one: without that, steps towards λ = ∞ would have the wrong length.
    let hessian = Mat::from_fn(m, m, |j, k| {
        let diagonal = if j == k { size(j) + trace(j) + drift(j) * (1.0 - 2.0 * shrinkage(j)) } else { 0.0 };
        let through_scale = size(j) * size(k) / profiled.curvature;
        0.5 * (diagonal
            - 2.0 * coupling(j, k)
            - traces.squares[(j, k)]
            - penalty.hessian[(j, k)]
            - through_scale)
    });
    let mut point = Point {
        value: 0.5 * (profiled.value + outputs.scalar("log_det")? - penalty.value),
        gradient: (0..m).map(|j| 0.5 * (size(j) + trace(j) + drift(j) - penalty.gradient[j])).collect(),
        hessian,
        edf: (0..m).map(edf).collect(),
        gradient_error: 0.0,
        rounding: (0..m).map(|j| f64::EPSILON * conditioning(j)).sum(),
        // A separated direction has only the least weights, beside the rounding of all the others.
        value_error: problem
            .initial
            .separation()
            .map_or(0.0, |_| f64::EPSILON * totals.null.weight / MIN_WEIGHT),
        stall_error: floor_shares.iter().sum(),
        state: State {
            beta: beta.to_vec(),
            objective,
            converged: outputs.slice::<u8>("converged")?[0] != 0,
            runaway: problem.runaway(objective, hyperparameters.smoothing().map(edf).sum()),
            family,
            scale: profiled.scale,
            slopes: outputs.slice("beta_slopes")?.to_vec(),
            shrinkage: hyperparameters.smoothing().map(shrinkage).collect(),
            moved: 0.0,
            floor_shares,
            rho,
        },
    };
    if !hyperparameters.parameters().is_empty() {
        let saturated = point.state.family.saturated_at(&totals.saturated, 1.0, Variable::Parameter(0));
        let curvature = outputs.scalar("theta_curvature")? - saturated.curvature;
        point.gradient.push(outputs.scalar("theta_slope")? - saturated.slope);
        point.hessian.resize_with(m + 1, m + 1, |j, k| if j == k { curvature } else { 0.0 });
        point.edf.push(f64::INFINITY);
    }
    if !point.gradient.iter().chain([&point.value]).all(|value| value.is_finite()) {
        return Err(Error::Numerical { node: "reml".into(), status: Status::not_finite(0) });
    }
    if is_surrogate {
        let distance = outputs.scalar("distance")?.abs();
        point.state.moved = (distance / profiled.scale).sqrt();
        let is_trusted = distance < TRUST_RADIUS.powi(2) * totals.null.weight;
        point.gradient_error = if is_trusted { SURROGATE_ERROR * point.state.moved } else { f64::INFINITY };
    }
    Ok(point)
}

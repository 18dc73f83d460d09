//! The REML criterion as a function of ρ: one run of `reml.toml`, and the terms that need no data.

use faer::Mat;
use tokio::sync::{mpsc, oneshot};

use super::{
    batch::Share,
    likelihood::Likelihood,
    lockstep::{Ask, Search},
    newton::{Objective, Point},
    start::Start,
};
use crate::{Engine, Error, Family, Result, Status};

/// An expansion's error in the gradient is at least about this, for each standard error that β is from the pilot.
const DOUBT: f64 = 1e-3;

/// Up to this many operations, waking another thread takes longer than the work.
const QUICK: usize = 1 << 17;

pub(super) struct Criterion<'a> {
    pub engine: &'a Engine,
    pub family: Family,
    pub search: &'a Search,
    /// Whether it rests on an expansion of the deviance about a pilot.
    pub is_approximate: bool,
    /// The line to what runs the graph for its batch.
    pub asks: mpsc::UnboundedSender<Ask>,
}

/// The fit at one ρ.
pub(super) struct State {
    /// With the groups' effects.
    pub beta: Vec<f64>,
    pub converged: bool,
    /// Whether β parts all the cases from all the controls.
    pub is_separated: bool,
    /// With any θ.
    pub family: Family,
    pub scale: f64,
    pub rho: Vec<f64>,
    /// If the criterion is approximate, the standard errors from the pilot to β.
    pub moved: f64,
    /// ∂β/∂ρⱼ for each of the design's penalties, one after another.
    slopes: Vec<f64>,
    /// For each penalty, from 0 to 1, how far it has already shrunk the part of β that it reaches.
    shrinkage: Vec<f64>,
}

impl Objective for Criterion<'_> {
    type State = State;

    async fn evaluate(&mut self, rho: &[f64], near: Option<&State>) -> Result<Point<State>> {
        let Search { start, likelihood, guesses, .. } = self.search;
        let nearby = |near: &State| {
            [near.predict(rho), near.beta.clone()].into_iter().take(start.guesses.len()).collect()
        };
        let cost =
            start.guesses[0].len() * rho.len() + start.frame.basis.cost() + likelihood.saturated.cost();
        let mut result = Err(Error::Internal("there is no guess to start from".into()));
        for guess in near.map_or_else(|| guesses.clone(), nearby) {
            let (reply, answer) = oneshot::channel();
            self.asks.send(Ask { rho: rho.to_vec(), guess, reply }).ok();
            let outputs = answer.await.map_err(|_| Error::Internal("the batch has stopped".into()))??;
            let (family, is_approximate) = (self.family, self.is_approximate);
            let (start, likelihood, rho) = (start.clone(), likelihood.clone(), rho.to_vec());
            let work = move || {
                let mut point = assemble(family, &start, &likelihood, rho, &outputs)?;
                if is_approximate {
                    point.state.moved =
                        (outputs.slice::<f64>("distance")?[0].abs() / point.state.scale).sqrt();
                    point.doubt = DOUBT * point.state.moved;
                }
                Ok(point)
            };
            result = if cost <= QUICK { work() } else { self.engine.compute_as("assemble REML", work).await };
            if result.is_ok() {
                break;
            }
        }
        result
    }
}

impl State {
    /// β at another ρ. It is exact for a penalty of rank one, however long the step.
    fn predict(&self, rho: &[f64]) -> Vec<f64> {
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

fn assemble(
    family: Family,
    start: &Start,
    likelihood: &Likelihood,
    rho: Vec<f64>,
    outputs: &Share,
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
        freedom: (0..m).map(|j| penalty.gradient[j] - trace(j)).collect(),
        doubt: 0.0,
        state: State {
            beta: beta.to_vec(),
            converged: outputs.slice::<u8>("converged")?[0] != 0,
            is_separated: likelihood.is_separated(objective),
            family,
            scale: profile.scale,
            slopes: outputs.slice("beta_slopes")?.to_vec(),
            shrinkage: (0..start.penalties()).map(shrinkage).collect(),
            moved: 0.0,
            rho,
        },
    };
    if let Some(theta) = theta {
        let [_, slope, curvature] = likelihood.saturated.at(theta);
        let curvature = scalar("theta_curvature")? - curvature;
        point.gradient.push(scalar("theta_slope")? - slope);
        point.hessian.resize_with(m + 1, m + 1, |j, k| if j == k { curvature } else { 0.0 });
        point.freedom.push(f64::INFINITY);
    }
    Ok(point)
}

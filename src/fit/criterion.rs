//! The REML criterion as a function of ρ: one run of `reml.toml`, and the terms that need no data.

use std::sync::Arc;

use faer::Mat;
use ndarray::{ArrayView3, ArrayView4};

use super::{
    likelihood::Likelihood,
    newton::{Objective, Point},
    one_fit,
    runner::Runner,
    start::Start,
};
use crate::{Error, Inputs, Outputs, Program, Resident, Result, Status, model::Model, ops::Distribution};

pub(super) struct Criterion<'a> {
    runner: &'a mut Runner,
    program: Program,
    start: Arc<Start>,
    likelihood: Arc<Likelihood>,
}

/// The fit at one ρ.
pub(super) struct State {
    pub beta: Vec<f64>,
    pub converged: bool,
    rho: Vec<f64>,
    /// ∂β/∂ρⱼ, one after another.
    slopes: Vec<f64>,
    /// For each penalty, from 0 to 1, how far it has already shrunk the part of β that it reaches.
    shrinkage: Vec<f64>,
}

impl<'a> Criterion<'a> {
    pub async fn new(runner: &'a mut Runner, model: &Model, start: Arc<Start>) -> Result<Self> {
        let mut inputs = start.penalised(runner.rows()).with("start", one_fit(&start.beta));
        if model.0.response.family.distribution() == Distribution::Gaussian {
            let beta = Resident::new(one_fit(&start.pilot));
            let pilot = runner.run_once("pass", runner.rows().with("beta", &beta)).await?;
            inputs = inputs.with("pilot_beta", &beta);
            for (name, value) in pilot.iter() {
                inputs = inputs.with(&format!("pilot_{name}"), &Resident::new(value.clone()));
            }
        }
        let program = runner.prepare(&runner.graph("reml")?, inputs, 1).await?;
        let (model, free) = (model.clone(), start.basis.unpenalised().len());
        let likelihood = runner.engine.compute(move || Ok(Likelihood::new(&model.0.response, free))).await?;
        Ok(Self { runner, program, start, likelihood: Arc::new(likelihood) })
    }
}

impl Objective for Criterion<'_> {
    type State = State;

    async fn evaluate(&mut self, rho: &[f64], near: Option<&State>) -> Result<Point<State>> {
        let guess = near.map_or_else(|| self.start.beta.clone(), |near| near.predict(rho));
        let changes = Inputs::new().with("rho", one_fit(rho)).with("start", one_fit(&guess));
        let outputs = self.runner.run(&self.program, changes).await?;
        let family = self.runner.family;
        let (start, likelihood, rho) = (self.start.clone(), self.likelihood.clone(), rho.to_vec());
        self.runner
            .engine
            .compute_as("assemble REML", move || assemble(family, &start, &likelihood, rho, &outputs))
            .await
    }
}

impl State {
    /// β at another ρ. It is exact for a penalty of rank one, however long the step.
    fn predict(&self, rho: &[f64]) -> Vec<f64> {
        let mut beta = self.beta.clone();
        for (j, slopes) in self.slopes.chunks(beta.len().max(1)).enumerate() {
            let growth = (rho[j] - self.rho[j]).exp_m1();
            let length = growth / (1.0 + self.shrinkage[j] * growth);
            beta.iter_mut().zip(slopes).for_each(|(beta, slope)| *beta += length * slope);
        }
        beta
    }
}

fn assemble(
    family: crate::Family,
    start: &Start,
    likelihood: &Likelihood,
    rho: Vec<f64>,
    outputs: &Outputs,
) -> Result<Point<State>> {
    let scalar = |name: &str| outputs.slice::<f64>(name).map(|values| values[0]);
    let (objective, log_det) = (scalar("objective")?, scalar("log_det")?);
    let status =
        if objective.is_finite() { outputs.slice::<Status>("status")?[0] } else { Status::not_finite(0) };
    if !status.is_fine() {
        return Err(Error::Numerical { node: "reml".into(), status });
    }
    let (first, second): (ArrayView3<f64>, ArrayView4<f64>) =
        (outputs.array("first")?, outputs.array("second")?);
    let (profile, penalty, m) = (likelihood.profile(family, objective), start.basis.log_det(&rho), rho.len());
    let size = |j: usize| first[[0, j, 0]] / profile.scale;
    let coupling = |j: usize, k: usize| second[[0, j, k, 0]] / profile.scale;
    let (trace, drift) = (|j: usize| first[[0, j, 1]], |j: usize| first[[0, j, 2]]);
    let shrinkage: Vec<f64> = (0..m)
        .map(|j| if size(j) > 0.0 { (coupling(j, j) / size(j)).clamp(0.0, 1.0) } else { 0.0 })
        .collect();

    // The gradient is exact. The Hessian holds the weights fixed, except that each penalty's drift
    // changes as it would at rank one: without that, steps towards λ = ∞ would have the wrong length.
    let hessian = Mat::from_fn(m, m, |j, k| {
        let own = if j == k { size(j) + trace(j) + drift(j) * (1.0 - 2.0 * shrinkage[j]) } else { 0.0 };
        let through_scale = size(j) * size(k) / profile.curvature;
        0.5 * (own - 2.0 * coupling(j, k) - second[[0, j, k, 1]] - penalty.hessian[(j, k)] - through_scale)
    });
    Ok(Point {
        value: 0.5 * (profile.value + log_det - penalty.value),
        gradient: (0..m).map(|j| 0.5 * (size(j) + trace(j) + drift(j) - penalty.gradient[j])).collect(),
        hessian,
        freedom: (0..m).map(|j| penalty.gradient[j] - trace(j)).collect(),
        state: State {
            beta: outputs.slice("beta")?.to_vec(),
            converged: outputs.slice::<u8>("converged")?[0] != 0,
            slopes: outputs.slice("beta_slopes")?.to_vec(),
            rho,
            shrinkage,
        },
    })
}

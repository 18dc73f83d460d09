//! The built-in ops, grouped by purpose with one folder each, and the graphs that ship with them.
//!
//! Each implements the public [`Op`](crate::graph::Op) trait, with the help of [`support`]. `docs/ops.md` lists
//! their ports. A small op keeps its CPU and CUDA forms in `mod.rs`, beside `kernel.cu`.

mod basic;
mod glm;
mod inference;
mod linalg;
mod marginal_slope;
mod newton;
mod random_effects;
pub mod reml;
pub mod support;
mod survival;

pub(crate) use basic::combine::{GroupWindow, Merge, Rule};
pub(crate) use newton::HELD;
pub use random_effects::Pattern;
pub(crate) use random_effects::{MAX_EFFECTS, Moments};

use crate::graph::{Graph, Library};

const GRAPHS: &[&str] = &[
    include_str!("../../graphs/pass.toml"),
    include_str!("../../graphs/objective.toml"),
    include_str!("../../graphs/newton.toml"),
    include_str!("../../graphs/pirls.toml"),
    include_str!("../../graphs/reml.toml"),
    include_str!("../../graphs/search.toml"),
    include_str!("../../graphs/rounds.toml"),
    include_str!("../../graphs/steps.toml"),
    include_str!("../../graphs/expansion.toml"),
    include_str!("../../graphs/quadratic.toml"),
    include_str!("../../graphs/slope.toml"),
    include_str!("../../graphs/covariance.toml"),
    include_str!("../../graphs/inference.toml"),
    include_str!("../../graphs/score-variance.toml"),
    include_str!("../../graphs/predictor.toml"),
    include_str!("../../graphs/fitted.toml"),
    include_str!("../../graphs/penalty.toml"),
    include_str!("../../graphs/solve.toml"),
    include_str!("../../graphs/leverage.toml"),
    include_str!("../../graphs/traces.toml"),
    include_str!("../../graphs/marginal.toml"),
    include_str!("../../graphs/firth.toml"),
    include_str!("../../graphs/theta.toml"),
    include_str!("../../graphs/mixed-blocks.toml"),
    include_str!("../../graphs/mixed-pirls.toml"),
    include_str!("../../graphs/mixed-inverse.toml"),
    include_str!("../../graphs/mixed-reml.toml"),
    include_str!("../../graphs/mixed-search.toml"),
    include_str!("../../graphs/mixed-covariance.toml"),
    include_str!("../../graphs/mixed-fitted.toml"),
    include_str!("../../graphs/risk-sums.toml"),
    include_str!("../../graphs/risk-exposures.toml"),
    include_str!("../../graphs/risk-coupled.toml"),
    include_str!("../../graphs/risk-vectors.toml"),
    include_str!("../../graphs/cox-risks.toml"),
    include_str!("../../graphs/cox-information.toml"),
    include_str!("../../graphs/cox-pass.toml"),
    include_str!("../../graphs/cox-slope.toml"),
    include_str!("../../graphs/cox-report.toml"),
    include_str!("../../graphs/cox-scores.toml"),
    include_str!("../../graphs/cg.toml"),
    include_str!("../../graphs/arrow-schur.toml"),
    include_str!("../../graphs/arrow-factor.toml"),
    include_str!("../../graphs/arrow-solve.toml"),
    include_str!("../../graphs/arrow-inverse.toml"),
    include_str!("../../graphs/sparse-schur.toml"),
    include_str!("../../graphs/sparse-factor.toml"),
    include_str!("../../graphs/sparse-solve.toml"),
    include_str!("../../graphs/sparse-inverse.toml"),
    include_str!("../../graphs/levels-start.toml"),
    include_str!("../../graphs/levels-pirls.toml"),
    include_str!("../../graphs/levels-reml.toml"),
    include_str!("../../graphs/levels-search.toml"),
    include_str!("../../graphs/cubic-cell-moments.toml"),
    include_str!("../../graphs/marginal-slope-rows.toml"),
    include_str!("../../graphs/marginal-slope.toml"),
];

impl Library {
    /// The built-in ops, and the graphs in `graphs/`.
    pub fn standard() -> Self {
        let groups = [
            basic::register,
            linalg::register,
            newton::register,
            reml::register,
            glm::register,
            inference::register,
            random_effects::register,
            marginal_slope::register,
            survival::register,
        ];
        let ops = groups.into_iter().fold(Self::empty(), |library, register| register(library));
        let graphs = GRAPHS.iter().map(|text| text.parse::<Graph>().expect("the shipped graphs parse"));
        graphs.fold(ops, Self::with_graph)
    }
}

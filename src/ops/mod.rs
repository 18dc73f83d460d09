//! The built-in ops, one folder each, and the graphs that ship with them.
//!
//! Each implements the public [`Op`](crate::graph::Op) trait and nothing more. `docs/ops.md` lists
//! their ports. A small op keeps its CPU and CUDA forms in `mod.rs`, beside `kernel.cu`.

mod arrow;
mod cells;
mod cg;
mod check_response;
mod cholesky;
mod combine;
mod common;
mod cross;
mod eigen;
mod family;
mod fill;
mod groups;
mod leverage;
mod log_det_slope;
mod map;
mod penalty;
mod pirls_pass;
mod predictor;
mod product;
mod quadratic_pass;
mod reml_traces;
mod residual_sums;
mod ridge;
mod row_terms;
mod screen;
mod search;
mod solve;
mod sparse;
mod spatial;

pub(crate) use combine::{Merge, Rule};
pub use family::{Distribution, Family, Link};
pub(crate) use family::{LEAST_WEIGHT, Weights};

use crate::graph::{Graph, Library};

const GRAPHS: &[&str] = &[
    include_str!("../../graphs/pass.toml"),
    include_str!("../../graphs/objective.toml"),
    include_str!("../../graphs/pirls.toml"),
    include_str!("../../graphs/reml.toml"),
    include_str!("../../graphs/expansion.toml"),
    include_str!("../../graphs/quadratic.toml"),
    include_str!("../../graphs/slope.toml"),
    include_str!("../../graphs/covariance.toml"),
    include_str!("../../graphs/score-variance.toml"),
    include_str!("../../graphs/fitted.toml"),
    include_str!("../../graphs/penalty.toml"),
    include_str!("../../graphs/solve.toml"),
    include_str!("../../graphs/leverage.toml"),
    include_str!("../../graphs/traces.toml"),
    include_str!("../../graphs/theta.toml"),
    include_str!("../../graphs/mixed-blocks.toml"),
    include_str!("../../graphs/mixed-pirls.toml"),
    include_str!("../../graphs/mixed-reml.toml"),
    include_str!("../../graphs/mixed-covariance.toml"),
    include_str!("../../graphs/mixed-fitted.toml"),
    include_str!("../../graphs/cg.toml"),
    include_str!("../../graphs/arrow-schur.toml"),
    include_str!("../../graphs/arrow-factor.toml"),
    include_str!("../../graphs/arrow-solve.toml"),
    include_str!("../../graphs/arrow-inverse.toml"),
    include_str!("../../graphs/cubic-cell-moments.toml"),
    include_str!("../../graphs/marginal-slope-rows.toml"),
    include_str!("../../graphs/marginal-slope.toml"),
];

impl Library {
    /// The built-in ops, and the graphs in `graphs/`.
    pub fn standard() -> Self {
        let ops = Self::empty()
            .with_op_type::<fill::Fill>("fill")
            .with_op("copy", fill::Duplicate)
            .with_op_type::<product::Product>("product")
            .with_op_type::<cholesky::Cholesky>("cholesky")
            .with_op_type::<solve::Solve>("cholesky-solve")
            .with_op_type::<solve::Triangular>("triangular-solve")
            .with_op("symmetric-eigen", eigen::Eigen)
            .with_op("cholesky-inverse", solve::Inverse)
            .with_op_type::<map::Map>("map")
            .with_op("weighted-gram", cross::Cross::Gram)
            .with_op("weighted-cross", cross::Cross::Product)
            .with_op("joint-hessian", cross::Cross::Joint)
            .with_op_type::<sparse::Sparse>("csr-product")
            .with_op("csr-gram", sparse::Sparse::Gram)
            .with_op_type::<spatial::KernelProduct>("kernel-product")
            .with_op_type::<screen::Candidates>("screen-candidates")
            .with_op_type::<screen::Steps>("screen-steps")
            .with_op_type::<screen::BestAtoms>("best-atoms")
            .with_op("ridge-reset", ridge::Reset)
            .with_op_type::<ridge::Escalate>("ridge-escalate")
            .with_op_type::<pirls_pass::PirlsPass>("pirls-pass")
            .with_op("quadratic-pass", quadratic_pass::QuadraticPass)
            .with_op("scale-roots", penalty::ScaleRoots)
            .with_op("penalise", penalty::Penalise)
            .with_op("search-begin", search::Begin)
            .with_op("search-try", search::Try)
            .with_op("search-judge", search::Judge)
            .with_op_type::<search::NewtonTest>("newton-test")
            .with_op("linear-predictor", predictor::LinearPredictor)
            .with_op("leverage", leverage::Leverage)
            .with_op_type::<log_det_slope::LogDetSlope>("log-det-slope")
            .with_op_type::<residual_sums::ResidualSums>("residual-sums")
            .with_op_type::<row_terms::RowTerms>("row-terms")
            .with_op_type::<check_response::CheckResponse>("check-response")
            .with_op("group-sums", groups::sums::Sums)
            .with_op("group-predictor", groups::rows::Predictor)
            .with_op("group-leverage", groups::rows::Leverage)
            .with_op("group-split", groups::split::Parts::Split)
            .with_op("group-join", groups::split::Parts::Join)
            .with_op("reml-traces", reml_traces::RemlTraces)
            .with_op("cg-begin", cg::Begin)
            .with_op_type::<cg::Turn>("cg-turn")
            .with_op("cg-advance", cg::Advance)
            .with_op_type::<arrow::forward::Forward>("arrow-forward")
            .with_op("arrow-border", arrow::border::Border)
            .with_op("arrow-border-diagonal", arrow::border::Diagonal)
            .with_op_type::<arrow::border::Row>("arrow-border-row")
            .with_op("arrow-back", arrow::back::Back)
            .with_op("arrow-inverse", arrow::inverse::Inverse)
            .with_op_type::<cells::moments::Moments>("cubic-cell-moments")
            .with_op("marginal-slope-rows", cells::rows::Rows)
            .with_op("marginal-slope-split", cells::model::Split)
            .with_op("marginal-slope-sums", cells::model::Sums);
        let graphs = GRAPHS.iter().map(|text| text.parse::<Graph>().expect("the shipped graphs parse"));
        graphs.fold(ops, Self::with_graph)
    }
}

//! Every op against a plain reference, on every back end. To add an op, add its entry to [`TABLE`].

mod algebra;
mod elements;
mod families;
mod groups;
mod harness;
mod inference;
mod levels;
mod masks;
mod misuse;
mod responses;
mod rows;
mod searches;
mod solvers;
mod survival;
mod tails;

use fitgraph::{
    Engine,
    graph::{CpuCall, Library, Op, Signature},
};
use harness::{Case, Draw, Size};
use ndarray::array;

use crate::support::*;

/// An op, and what makes its cases at one size.
type Entry = (&'static str, fn(&mut Draw) -> Vec<Case>);

const TABLE: &[Entry] = &[
    ("fill", algebra::fill),
    ("copy", algebra::copy),
    ("expand-design", rows::expand_design),
    ("gather", elements::gather),
    ("slice", elements::slice),
    ("concatenate", elements::concatenate),
    ("scan", survival::scan),
    ("segment-sums", survival::segment_sums),
    ("segment-rows", survival::segment_rows),
    ("segment-dots", survival::segment_dots),
    ("cox-ties", survival::cox_ties),
    ("map", algebra::map),
    ("product", algebra::product),
    ("cholesky", algebra::cholesky),
    ("cholesky-solve", algebra::cholesky_solve),
    ("cholesky-inverse", algebra::cholesky_inverse),
    ("triangular-solve", algebra::triangular_solve),
    ("symmetric-eigen", algebra::eigen),
    ("weighted-gram", rows::weighted_gram),
    ("weighted-cross", rows::weighted_cross),
    ("joint-hessian", rows::joint_hessian),
    ("csr-product", rows::csr_product),
    ("csr-gram", rows::csr_gram),
    ("kernel-product", rows::kernel_product),
    ("screen-candidates", rows::screen_candidates),
    ("screen-steps", rows::screen_steps),
    ("best-atoms", rows::best_atoms),
    ("pirls-pass", rows::pirls_pass),
    ("linear-predictor", rows::linear_predictor),
    ("transposed-product", rows::transposed_product),
    ("leverage", rows::leverage),
    ("log-det-slope", rows::log_det_slope),
    ("residual-sums", rows::residual_sums),
    ("parameter-slope", rows::parameter_slope),
    ("row-terms", groups::row_terms),
    ("check-response", responses::check_response),
    ("group-sums", groups::sums),
    ("group-predictor", groups::predictor),
    ("group-leverage", groups::leverage),
    ("group-split", groups::split),
    ("group-join", groups::join),
    ("quadratic-pass", solvers::quadratic_pass),
    ("scale-roots", solvers::scale_roots),
    ("penalise", solvers::penalise),
    ("hold-columns", solvers::hold_columns),
    ("reml-traces", solvers::reml_traces),
    ("edf", inference::edf),
    ("smooth-components", inference::smooth_components),
    ("penalty-log-det", searches::penalty_log_det),
    ("reml-flags", searches::flags),
    ("reml-trial", searches::trial),
    ("search-begin", solvers::search_begin),
    ("search-try", solvers::search_try),
    ("search-judge", solvers::search_judge),
    ("newton-test", solvers::newton_test),
    ("ridge-reset", solvers::ridge_reset),
    ("ridge-escalate", solvers::ridge_escalate),
    ("cg-begin", solvers::cg_begin),
    ("cg-turn", solvers::cg_turn),
    ("cg-advance", solvers::cg_advance),
    ("arrow-forward", families::arrow_forward),
    ("arrow-border", families::arrow_border),
    ("arrow-border-diagonal", families::arrow_border_diagonal),
    ("arrow-border-row", families::arrow_border_row),
    ("arrow-back", families::arrow_back),
    ("arrow-inverse", families::arrow_inverse),
    ("sparse-forward", levels::forward),
    ("sparse-border", levels::border),
    ("sparse-reduce", levels::reduce),
    ("sparse-back", levels::back),
    ("sparse-inverse", levels::inverse),
    ("level-predictor", levels::predictor),
    ("level-sums", levels::sums),
    ("level-leverage", levels::leverage),
    ("group-quadrature", levels::quadrature),
    ("cubic-cell-moments", families::cell_moments),
    ("marginal-slope-rows", families::slope_rows),
    ("marginal-slope-split", families::slope_split),
    ("marginal-slope-sums", families::slope_sums),
];

/// The job of every case at the odd size.
pub fn jobs() -> impl Iterator<Item = (fitgraph::graph::Graph, fitgraph::Inputs)> {
    TABLE
        .iter()
        .flat_map(|(_, cases)| cases(&mut Draw::new(Size::Odd)))
        .map(|case| case.job())
        .chain([searches::job()])
}

/// Concurrently, so that references and kernels are made on every core.
async fn check(engine: Engine, sizes: &[Size], hollow: bool) {
    let (mut checks, only) = (tokio::task::JoinSet::new(), std::env::var("FITGRAPH_TEST_OP").ok());
    for &(op, cases) in TABLE.iter().filter(|(op, _)| only.as_ref().is_none_or(|only| only == op)) {
        let mut counting = Draw::new(Size::Zero);
        cases(&mut counting);
        for size in sizes.iter().copied().chain((0..counting.dims).filter(|_| hollow).map(Size::Hollow)) {
            let engine = engine.clone();
            checks.spawn(async move {
                let mut failures = Vec::new();
                for (i, case) in
                    engine.compute(move || Ok(cases(&mut Draw::new(size)))).await.unwrap().iter().enumerate()
                {
                    let result = case.check(&engine, op, size == Size::Odd).await;
                    failures.extend(
                        result.err().map(|problem| format!("{op}, {size:?}, case {i}: {problem:.300}")),
                    );
                }
                failures
            });
        }
    }
    assert!(!checks.is_empty(), "no op is named {only:?}");
    let failures = checks.join_all().await.concat();
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

async fn at_odd_sizes_in_every_layout(engine: Engine) {
    check(engine, &[Size::Odd], false).await;
}

async fn at_sizes_0_and_1(engine: Engine) {
    check(engine, &[Size::Zero, Size::One], true).await;
}

async fn at_large_sizes(engine: Engine) {
    check(engine, &[Size::Large], false).await;
}

on_every_backend!(at_odd_sizes_in_every_layout);
on_cpu_and_gpu!(at_sizes_0_and_1, at_large_sizes);

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_with_the_engines_own_kernels() {
    check(gpu_builder().own_kernels().build().unwrap(), &[Size::Large], false).await;
}

#[test]
fn the_table_has_every_op() {
    let library = Library::standard();
    let is_tested = |op: &&str| {
        TABLE.iter().any(|entry| entry.0 == *op)
            || searches::TOGETHER.contains(op)
            || levels::IN_FITS.contains(op)
    };
    assert_eq!(Vec::from_iter(library.ops().filter(|op| !is_tested(op))), [""; 0]);
}

#[tokio::test]
async fn the_harness_catches_a_skipped_element_and_a_wrong_one() {
    struct Lazy;
    impl Op for Lazy {
        fn signature(&self) -> Signature {
            Signature::new().writes("to", "f64[n]")
        }

        fn cpu(&self, mut call: CpuCall<'_>) {
            call.write("to")[0] = 1.0;
        }
    }
    let engine = cpu_builder().library(Library::standard().with_op("lazy", Lazy)).build().unwrap();
    let check = async |want| Case::new("lazy").writes("to", want).check(&engine, "lazy", true).await;
    assert_eq!(check(array![1.0]).await, Ok(()));
    assert_eq!(check(array![1.0, 0.0]).await.unwrap_err(), "element 1 of `to` is NaN, not 0");
    assert!(check(array![1.0 + 1e-11]).await.is_err());
}

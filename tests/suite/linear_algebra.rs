//! The small dense ops: products, factors, solves, and the ridge that a `retry` raises.

use fastrand::Rng;
use fitgraph::{
    Engine, Error, Inputs, Status,
    graph::{Graph, Step},
};
use ndarray::{Array2, Array3, ArrayD, ArrayView2, ArrayView3, Axis, IxDyn, array, stack};

use crate::support::*;

async fn products_follow_their_indices(engine: Engine) {
    let rng = &mut Rng::with_seed(1);
    let forms = [
        "ij,jk->ik",
        "ij,kj->ki",
        "qp,fp->fq",
        "fri,frj->fij",
        "qi,fqp->fip",
        "fiq,qp->fip",
        "fp,fp->f",
        "i,i->",
        "i,j->ij",
    ];
    for (indices, sizes) in
        forms.into_iter().flat_map(|form| [[3, 70, 33], [1, 1, 5], [2, 0, 4]].map(|sizes| (form, sizes)))
    {
        let operands: Vec<&str> = indices.split([',', '>']).map(|part| part.trim_end_matches('-')).collect();
        let mut letters: Vec<char> = operands.concat().chars().collect();
        letters.sort_unstable();
        letters.dedup();
        let place = |letter: char| letters.iter().position(|&own| own == letter).unwrap();
        let pick =
            |operand: &str, of: &[usize]| IxDyn(&operand.chars().map(|c| of[place(c)]).collect::<Vec<_>>());
        let lengths: Vec<usize> = (0..letters.len()).map(|i| sizes[i % 3]).collect();
        let [a, b] = [0, 1].map(|i| random(rng, pick(operands[i], &lengths)));
        let mut want = ArrayD::zeros(pick(operands[2], &lengths));
        for index in ndarray::indices(IxDyn(&lengths)) {
            let at = |i: usize| pick(operands[i], ndarray::Dimension::slice(&index));
            want[at(2)] += a[at(0)] * b[at(1)];
        }
        let port = |i: usize| {
            format!(
                "{}: f64[{}]",
                ["a", "b", "c"][i],
                operands[i].chars().map(String::from).collect::<Vec<_>>().join(",")
            )
        };
        let (step, inputs) =
            (Step::op("product").with("indices", indices), Inputs::new().with("a", a).with("b", b));
        let outputs = run_op(&engine, step, &[&port(0), &port(1)], &[&port(2)], inputs).await;
        assert_close(indices, outputs.array("c").unwrap(), want.view(), 1e-14);
    }
}

fn factoring() -> Graph {
    Graph::new("factoring")
        .input("matrix", "f64[fits, p, p]")
        .output("factor", "f64[fits, p, p]")
        .output("log_det", "f64[fits]")
        .output("status", "status[fits]")
}

fn cholesky() -> Step {
    Step::op("cholesky").reads(["matrix"]).writes(["factor", "log_det", "status"])
}

async fn factors_solves_and_inverses_hold_at_every_size(engine: Engine) {
    let graph = factoring()
        .input("right", "f64[fits, p]")
        .output("solution", "f64[fits, p]")
        .output("inverse", "f64[fits, p, p]")
        .output("at_once", "f64[fits, p, p]")
        .step(cholesky())
        .step(Step::op("cholesky").reads(["matrix"]).writes(["inverse = at_once"]))
        .step(Step::op("cholesky-solve").reads(["factor", "right"]).writes(["solution"]))
        .step(Step::op("cholesky-inverse").reads(["factor"]).writes(["inverse"]));
    let rng = &mut Rng::with_seed(2);
    for p in (0..=66).chain([97, 208, 209, 300]) {
        let (matrices, right, what) =
            ([definite(rng, p), definite(rng, p)], random(rng, (2, p)), format!("size {p}"));
        let inputs = Inputs::new()
            .with("matrix", stack![Axis(0), matrices[0], matrices[1]])
            .with("right", right.view());
        let outputs = engine.run(&graph, inputs).await.unwrap();
        assert_eq!(outputs.slice::<Status>("status").unwrap(), [Status::FINE; 2]);
        let [factors, inverses, at_once]: [ArrayView3<f64>; 3] =
            ["factor", "inverse", "at_once"].map(|name| outputs.array(name).unwrap());
        let solutions: ArrayView2<f64> = outputs.array("solution").unwrap();
        for (fit, matrix) in matrices.iter().enumerate() {
            let (factor, (inverse, log_det)) = (factors.index_axis(Axis(0), fit), invert(matrix.view()));
            assert!(factor.indexed_iter().all(|((i, j), &value)| j <= i || value == 0.0), "{what}");
            assert_close(&what, factor.dot(&factor.t()).view(), matrix.view(), 1e-14);
            assert_close(&what, inverses.index_axis(Axis(0), fit), inverse.view(), 1e-12);
            assert_close(&what, at_once.index_axis(Axis(0), fit), inverse.view(), 1e-12);
            assert_close(&what, solutions.row(fit), inverse.dot(&right.row(fit)).view(), 1e-12);
            assert_near(&what, outputs.slice("log_det").unwrap()[fit], log_det, 1e-10);
        }
    }
}

async fn a_status_names_the_block_and_the_pivot(engine: Engine) {
    let mut matrices = Array3::from_shape_fn((5, 40, 40), |(_, i, j)| f64::from(i == j));
    matrices[[1, 36, 36]] = -1.0;
    // Singular but for rounding, and in large units.
    for (i, j, value) in [(2, 2, 1e20), (5, 2, 1e20), (2, 5, 1e20), (5, 5, 1e20 + 32768.0)] {
        matrices[[2, i, j]] = value;
    }
    matrices[[3, 39, 1]] = f64::NAN;
    matrices[[4, 7, 7]] = f64::INFINITY;
    let outputs =
        engine.run(&factoring().step(cholesky()), Inputs::new().with("matrix", matrices)).await.unwrap();
    let found =
        outputs.slice::<Status>("status").unwrap().iter().map(|status| (status.block(), status.pivot()));
    let want = [(None, None), (Some(1), Some(37)), (Some(2), Some(6)), (Some(3), None), (Some(4), None)];
    assert_eq!(found.collect::<Vec<_>>(), want);
    assert!(outputs.slice::<f64>("log_det").unwrap()[1..].iter().all(|value| value.is_nan()));
}

async fn a_retry_raises_only_the_ridges_that_need_it(engine: Engine) {
    let retry = Step::retry("status", "ridge", [cholesky().reads(["ridge"])]).named("mend");
    let graph = |retry: Step| factoring().output("ridge", "f64[fits]").step(retry);
    let inputs = |off_diagonals: [f64; 3]| {
        let matrices: [Array2<f64>; 3] = off_diagonals.map(|r| array![[1e-6, r], [r, 1e6]]);
        Inputs::new().with("matrix", stack![Axis(0), matrices[0], matrices[1], matrices[2]])
    };

    let outputs = engine.run(&graph(retry.clone()), inputs([0.5, 1.0, 1.1])).await.unwrap();
    let first = 2f64.powi(-16);
    assert_eq!(outputs.slice::<f64>("ridge").unwrap(), [0.0, first, first * 1e4]);
    assert_eq!(outputs.slice::<Status>("status").unwrap(), [Status::FINE; 3]);
    assert_near("log_det", outputs.slice("log_det").unwrap()[0], 0.75f64.ln(), 1e-14);
    let ridge = outputs.report().ridges["factoring/mend"];
    assert_eq!((ridge.escalations, ridge.largest), (6, first * 1e4));

    let error =
        engine.run(&graph(retry.clone().with("tries", 4)), inputs([0.5, 1.0, 1.1])).await.unwrap_err();
    assert_eq!(
        error.to_string(),
        "numerical failure in `factoring/mend`: block 2 is not positive definite at pivot 2"
    );
    let error = engine.run(&graph(retry.clone()), inputs([0.5, f64::NAN, 0.5])).await.unwrap_err();
    assert!(matches!(error, Error::Numerical { status, .. } if status == Status::not_finite(1)));

    let outputs = engine.run(&graph(retry.with("fatal", false)), inputs([0.5, f64::NAN, 0.5])).await.unwrap();
    assert_eq!(outputs.report().ops["cholesky"], 1, "NaN must not raise a ridge");
    assert_eq!(outputs.slice::<Status>("status").unwrap()[1], Status::not_finite(1));
}

on_every_backend!(
    products_follow_their_indices,
    factors_solves_and_inverses_hold_at_every_size,
    a_status_names_the_block_and_the_pivot,
    a_retry_raises_only_the_ridges_that_need_it,
);

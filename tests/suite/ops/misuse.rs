//! What the ops refuse, and what they promise beyond their values.

use fitgraph::{
    Engine, Error, Inputs, Status,
    device::GpuSpec,
    graph::{Graph, Library, Step},
    plan::Target,
};
use ndarray::{Array1, Array2, Array3, array};

use super::{
    algebra::factors,
    harness::{Case, Draw, Size},
};
use crate::support::*;

async fn malformed_starts_are_refused_by_name(engine: Engine) {
    let ones = Array2::<f64>::ones((3, 1));
    let sums = Case::new("group-sums")
        .reads("score", Array1::<f64>::ones(3))
        .writes("sums", Array2::<f64>::ones((2, 1)));
    let predictor = Case::new("group-predictor")
        .reads("effects", Array2::<f64>::ones((2, 1)))
        .writes("eta", Array1::<f64>::ones(3));
    for case in [sums, predictor] {
        for (starts, element) in
            [(array![1, 1, 3], 0), (array![0, -1, 3], 1), (array![0, i64::MAX, 3], 1), (array![0, 1, 2], 2)]
        {
            let (graph, inputs) = case.clone().reads("z", ones.clone()).reads("starts", starts).job();
            let message = engine.run(&graph, inputs).await.unwrap_err().to_string();
            assert!(message.contains(&format!("`starts` is wrong at element {element}")), "{message}");
        }
    }
}

async fn a_malformed_sparse_matrix_is_refused_by_name(engine: Engine) {
    let malformed = [
        (array![1, 1, 3], array![0, 1, 1], "`offsets` is wrong at element 0"),
        (array![0, -1, 3], array![0, 1, 1], "`offsets` is wrong at element 1"),
        (array![0, i64::MAX, 3], array![0, 1, 1], "`offsets` is wrong at element 1"),
        (array![0, 1, 2], array![0, 1, 1], "`offsets` is wrong at element 2"),
        (array![0, 1, 3], array![0, 2, 2], "`columns` is wrong at element 1"),
        (array![0, 1, 3], array![0, 1, i32::MIN], "`columns` is wrong at element 2"),
        (array![0, 3], array![0, 1, 1], "buffer `offsets` is i64[2], but port `offsets` needs i64[3]"),
        (array![0, 1, 3], array![0, 1], "buffer `values` is f64[3], but port `values` needs f64[2]"),
    ];
    let (vector, product) = (Array1::<f64>::ones(2), Case::new("csr-product"));
    let product = product.reads("vector", vector.clone()).writes("image", vector.clone());
    let gram = Case::new("csr-gram").reads("weights", vector).writes("gram", Array2::<f64>::eye(2));
    for case in [product.clone(), product.with("transpose", true), gram] {
        for (offsets, columns, want) in malformed.clone() {
            let (graph, inputs) = case
                .clone()
                .reads("offsets", offsets)
                .reads("columns", columns)
                .reads("values", Array1::<f64>::ones(3))
                .job();
            let error = engine.run(&graph, inputs).await.unwrap_err();
            assert!(
                matches!(error, Error::Input { .. } | Error::Graph { .. })
                    && error.to_string().contains(want),
                "{error}"
            );
        }
    }
}

/// A column 10¹⁵ times smaller than another keeps its digits, and contention does not change the bits.
async fn scattered_sums_are_precise_and_repeat(engine: Engine) {
    let (n, draw) = (200_000, &mut Draw::new(Size::Odd));
    let (values, vector) = (draw.values((n, 2)) * array![1e9, 1e-6], draw.values(n));
    let case = Case::new("csr-product")
        .with("transpose", true)
        .reads("offsets", Array1::from_shape_fn(n + 1, |i| 2 * i as i64));
    let case = case
        .reads("columns", Array1::from_shape_fn(2 * n, |i| (i % 2) as i32))
        .reads("values", values.flatten().into_owned());
    let (graph, inputs) = case.reads("vector", vector.clone()).writes("image", Array1::<f64>::zeros(2)).job();
    let program = engine.prepare(&graph, inputs, 1).await.unwrap();
    let run = async |changes| program.run(changes).await.unwrap().slice::<f64>("image").unwrap().to_vec();
    let first = run(Inputs::new()).await;
    first
        .iter()
        .zip(vector.dot(&values))
        .for_each(|(got, want)| assert_near("a sum", got / want, 1.0, 1e-11));
    assert_eq!(first, run(Inputs::new()).await);
    assert!(run(Inputs::new().with("vector", vector.mapv(f64::sqrt))).await.iter().all(|sum| sum.is_nan()));
}

/// cuSOLVER and cuBLAS inside a loop on the device, and a batch in which each matrix has its own ridge.
async fn a_retry_mends_large_matrices_and_large_batches(engine: Engine) {
    for [fits, p] in [[2, 400], [16_000, 5], [300, 50]] {
        let [mut matrix, _] = factors(&mut Draw::new(Size::Odd), fits, p);
        matrix[[1, p - 1, p - 1]] *= -1.0;
        let inputs =
            Inputs::new().with("matrix", matrix.view()).with("right", Array2::<f64>::ones((fits, p)));
        let outputs = engine.run(&engine.library().graph("solve").unwrap(), inputs).await.unwrap();
        let (ridge, solution) =
            (outputs.slice::<f64>("ridge").unwrap(), outputs.array::<f64, ndarray::Ix2>("solution").unwrap());
        assert!(ridge.iter().enumerate().all(|(fit, &ridge)| (ridge > 0.0) == (fit == 1)));
        for ((matrix, solution), ridge) in matrix.outer_iter().zip(solution.rows()).zip(ridge) {
            let image = matrix.dot(&solution) + *ridge * matrix.diag().abs() * solution;
            assert_close("the residual", image.view(), Array1::ones(p).view(), 1e-11);
        }
    }
}

on_cpu_and_gpu!(
    malformed_starts_are_refused_by_name,
    a_malformed_sparse_matrix_is_refused_by_name,
    scattered_sums_are_precise_and_repeat,
    a_retry_mends_large_matrices_and_large_batches
);

#[test]
fn a_library_is_planned_only_where_it_is_needed() {
    let cholesky = |p: usize| {
        let case = Case::new("cholesky")
            .reads("matrix", Array3::<f64>::zeros((1, p, p)))
            .writes("factor", Array3::<f64>::zeros((1, p, p)));
        case.writes("log_det", array![0.0]).writes("status", array![Status::FINE])
    };
    let product = |p: usize| {
        let (square, case) =
            (Array2::<f64>::zeros((p, p)), Case::new("product").with("indices", "ij,jk->ik"));
        case.reads("a", square.clone()).reads("b", square.clone()).writes("c", square)
    };
    let (own, gpu) = (cpu_builder().own_kernels().build().unwrap(), Target::Gpu(GpuSpec::new(90, 132)));
    for (case, want) in [
        (cholesky(200), &[][..]),
        (product(200), &[]),
        (cholesky(900), &["libcusolver"]),
        (product(900), &["libcublas"]),
    ] {
        let (graph, inputs) = case.job();
        assert_eq!(cpu().plan(&graph, &inputs, gpu).unwrap().libraries(), want);
        assert!(own.plan(&graph, &inputs, gpu).unwrap().libraries().is_empty());
    }
}

#[test]
fn a_bad_map_is_refused_with_its_cause() {
    let (deep, signs) = (format!("{}a{}", "(".repeat(99), ")".repeat(99)), format!("{}a", "- ".repeat(400)));
    for (formula, indices, want) in [
        ("a // 2", None, "expected a value, but found `/`"),
        ("0 < a < 1", None, "comparisons cannot be chained"),
        ("a +", None, "cannot read `a +`"),
        ("a + x", None, "`x` is not one of the operands"),
        ("epx(a)", None, "did you mean `exp`?"),
        ("max(a)", None, "`max` takes 2 arguments, and has 1"),
        ("a.abs()", None, "expected a value"),
        (&deep, None, "levels deep"),
        (&signs, None, "levels deep"),
        ("a + b", None, "port `b` is not bound"),
        ("a", Some("i"), "is not of the form"),
        ("a", Some("i,i->i"), "whether there is an operand `b`"),
        ("a + b", Some("i->i"), "whether there is an operand `b`"),
        ("a", Some("ii->i"), "none twice"),
        ("a", Some("ijklm->i"), "at most 4"),
        ("a + out", Some("i->"), "a reduction cannot read `out`"),
        ("a", Some("ij->i"), "buffer `a` is f64[n], but port `a` needs number[i, j]"),
    ] {
        let step = indices
            .into_iter()
            .fold(Step::op("map").with("formula", formula), |step, indices| step.with("indices", indices));
        let graph = Graph::new("g")
            .input("a", "f64[n]")
            .output("out", "f64[n]")
            .step(step.reads(["a"]).writes(["out"]));
        let error = graph.validate(&Library::standard()).unwrap_err().to_string();
        assert!(error.contains(want), "{formula}: {error}");
    }
}

#[test]
fn every_case_can_be_written_as_toml() {
    for (graph, _) in super::jobs() {
        let parsed: Graph = graph.to_toml().parse().unwrap();
        assert_eq!(parsed, graph);
        parsed.validate(&Library::standard()).unwrap();
    }
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_a_factor_of_any_size_runs_in_a_loop() {
    let engine = gpu_builder().build().unwrap();
    for p in [1200, 2048, 2049, 6000] {
        let matrix = ndarray::Array3::from_shape_fn((1, p, p), |(_, i, j)| 1.0 + f64::from(i == j));
        let inputs =
            Inputs::new().with("matrix", matrix).with("right", Array2::from_elem((1, p), 1.0 + p as f64));
        let outputs = engine.run(&engine.library().graph("solve").unwrap(), inputs).await.unwrap();
        assert!(outputs.slice::<f64>("solution").unwrap().iter().all(|x| (x - 1.0).abs() < 1e-8), "{p}");
    }
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_a_large_factor_and_its_inverse_are_made_in_place_and_honour_their_mask() {
    let (p, rng) = (2211, &mut fastrand::Rng::with_seed(1));
    let mut matrix = random(rng, (3, p, p));
    matrix.outer_iter_mut().for_each(|mut own| own.diag_mut().fill(100.0));
    let fill = |name: &str| Step::op("fill").with("value", 7).writes([&*format!("to = {name}")]);
    let graph = Graph::new("invert")
        .input("matrix", "f64[fits, p, p]")
        .input("chosen", "u8[fits]")
        .output("factor", "f64[fits, p, p]")
        .output("inverse", "f64[fits, p, p]")
        .step(fill("factor"))
        .step(fill("inverse"))
        .step(Step::op("cholesky").reads(["matrix", "active = chosen"]).writes(["factor"]))
        .step(Step::op("cholesky-inverse").reads(["factor", "active = chosen"]).writes(["inverse"]));
    let inputs = Inputs::new().with("matrix", matrix).with("chosen", ndarray::array![1u8, 0, 1]);
    let got = gpu_builder().build().unwrap().run(&graph, inputs.clone()).await.unwrap();
    let want = cpu().run(&graph, inputs).await.unwrap();
    for name in ["factor", "inverse"] {
        let [got, want] = [&got, &want].map(|outputs| outputs.slice::<f64>(name).unwrap());
        assert!(got.iter().zip(want).all(|(got, want)| (got - want).abs() < 1e-13), "{name}");
        assert!(got[p * p..2 * p * p].iter().all(|&entry| entry == 7.0), "{name}");
    }
}

//! A `y`, a weight or a shape that the family does not allow fails the run, by name.

use fitgraph::{Engine, Error, Inputs, design::Design, engine::Builder, graph::Graph};
use ndarray::{Array1, Array2, Array3, array};

use super::harness::{Case, Draw};
use crate::pirls::shipped_jobs;

/// Each family, with values of y that it does not allow.
const FORBIDDEN: [(&str, &[f64]); 9] = [
    ("gaussian", &[]),
    ("binomial", &[2.0, -1.0, 1.0 + f64::EPSILON]),
    ("binomial(probit)", &[2.0]),
    ("binomial(cloglog)", &[-1e-300]),
    ("poisson", &[-1.0]),
    ("gamma", &[0.0, -1.0]),
    ("gamma(inverse)", &[0.0, -1.0]),
    ("negbin(2)", &[-1.0]),
    ("tweedie(1.5)", &[-0.5]),
];

const ROWS: usize = 3000;

pub fn check_response(draw: &mut Draw) -> Vec<Case> {
    let [fits, n] = draw.dims([(3, 2), (37, 70_000)]);
    let [y, weights] = [(); 2].map(|()| draw.values((fits, n)).abs());
    let case = Case::new("check-response").with("family", "binomial").reads("weights", weights);
    vec![
        case.clone().reads("y", y.clone()),
        case.reads("y", y + 2.0).reads("active", Array1::<u8>::zeros(fits)),
    ]
}

/// Every op with a family, on sound data. η is negative, which under the inverse link hides a negative y.
fn jobs(family: &str, fits: usize) -> Vec<(Graph, Inputs)> {
    let rows = || Array2::from_elem((fits, ROWS), 0.5);
    let column = || Array2::from_elem((fits, 1), -1.0);
    let case = |op| {
        let case = Case::new(op).with("family", family).reads("y", rows()).reads("weights", rows());
        case.reads("active", Array1::<u8>::ones(fits))
    };
    let with_x = |op| case(op).reads("x", Design::new(Array2::ones((ROWS, 1))));
    let pass = with_x("pirls-pass").reads("beta", column()).writes("deviance", Array1::<f64>::zeros(fits));
    let pass = pass.writes("score", column()).writes("gram", Array3::<f64>::zeros((fits, 1, 1)));
    let steps = with_x("screen-steps").reads("beta", column()).reads("step", column());
    let cases = [
        pass.clone().with("weighting", "start"),
        pass,
        with_x("log-det-slope").reads("beta", column()).reads("leverage", rows()).writes("slope", column()),
        with_x("screen-candidates")
            .reads("candidates", Array3::<f64>::ones((fits, 1, 1)))
            .writes("objective", column()),
        steps.reads("lengths", array![1.0]).writes("objective", column()),
        case("row-terms").reads("eta", rows()).writes("score", rows()),
        case("residual-sums").reads("eta", rows()).writes("sums", Array2::<f64>::zeros((fits, 2))),
        case("check-response"),
    ];
    cases.iter().map(Case::job).collect()
}

/// Sound values, but for one at row 2,500 of the last fit, and another after it.
fn spoilt(fits: usize, value: f64) -> Array2<f64> {
    let mut all = Array2::from_elem((fits, ROWS), 0.5);
    all[[fits - 1, 2500]] = value;
    all[[fits - 1, 2900]] = value;
    all
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: fitgraph::Result<T>, buffer: &str, place: &str) {
    match result {
        Err(Error::Input { name, problem }) if name == buffer && problem.contains(place) => {}
        other => panic!("`{buffer}` should be refused at {place}: {:.300}", format!("{other:?}")),
    }
}

async fn check(engine: &Engine, (family, forbidden): (&str, &[f64]), fits: usize) {
    let place = if fits == 1 { "element 2500:".into() } else { format!("element 2500 of fit {}:", fits - 1) };
    for (graph, inputs) in jobs(family, fits) {
        let program = engine.prepare(&graph, inputs, 1).await.unwrap();
        for &y in forbidden.iter().chain(&[f64::NAN, f64::INFINITY, f64::NEG_INFINITY]) {
            let bad = Inputs::new().with("y", spoilt(fits, y));
            assert_refused(program.run(bad.clone()).await, "y", &place);
            program.run(bad.clone().with("weights", spoilt(fits, 0.0))).await.unwrap();
            program
                .run(bad.with("active", Array1::from_shape_fn(fits, |fit| u8::from(fit < fits - 1))))
                .await
                .unwrap();
        }
        for weight in [-1.0, f64::NAN, f64::INFINITY] {
            assert_refused(
                program.run(Inputs::new().with("weights", spoilt(fits, weight))).await,
                "weights",
                &place,
            );
        }
    }
}

async fn every_op_refuses_what_its_family_forbids(engine: Engine) {
    for family in FORBIDDEN {
        check(&engine, family, 2).await;
    }
    // A GPU has other kernels for many fits.
    for fits in [1, 20] {
        check(&engine, FORBIDDEN[1], fits).await;
    }
}

async fn split_rows_name_the_same_element(builder: Builder) {
    let engine = builder.devices([0, 0, 0]).build().unwrap();
    for fits in [1, 3] {
        check(&engine, FORBIDDEN[1], fits).await;
    }
}

async fn a_shape_outside_its_range_is_refused(engine: Engine) {
    for (family, shape) in [("negbin", 0.0), ("negbin", f64::INFINITY), ("tweedie", 1.0), ("tweedie", 2.0)] {
        let graph = engine.library().graph("pass").unwrap().set("family", family).unwrap();
        let inputs = Inputs::new().with("x", Design::new(array![[1.0]])).with("y", array![[1.0], [1.0]]);
        let inputs = inputs.with("beta", array![[0.0], [0.0]]).with("shape", array![1.5, shape]);
        assert_refused(engine.run(&graph, inputs).await, "shape", "element 1:");
    }
}

async fn every_shipped_graph_refuses_a_bad_y(engine: Engine) {
    let mut tried = 0;
    for (graph, inputs) in shipped_jobs(ROWS).await {
        // The marginal-slope graphs have a test of their own, and a Cox model's events were checked for its risk sets.
        let is_apart = ["marginal-slope", "cox"].iter().any(|kind| graph.name().starts_with(kind));
        if graph.inputs().any(|input| input.0 == "y") && !is_apart {
            let result = engine.run(&graph, inputs.with("y", spoilt(2, -1.0))).await;
            assert_refused(result.map(|_| graph.name()), "y", "element 2500");
            tried += 1;
        }
    }
    assert!(tried >= 10, "{tried}");
}

on_cpu_and_gpu!(
    every_op_refuses_what_its_family_forbids,
    a_shape_outside_its_range_is_refused,
    every_shipped_graph_refuses_a_bad_y,
);
on_every_executor!(split_rows_name_the_same_element);

//! A map's probabilities and their logarithms, far into both tails.

use fitgraph::{Engine, Inputs, graph::Step};
use ndarray::Array1;

use crate::support::*;

/// x and log Φ(x), by mpmath at 400 digits.
const LOG_NORMCDF: [(f64, f64); 8] = [
    (-1000000.0, -500000000014.73444),
    (-40.0, -804.6084420137538),
    (-8.5, -39.19739642821767),
    (-7.5, -31.075890902890002),
    (-1.0, -1.8410216450092636),
    (3.0, -0.0013508099647481938),
    (9.0, -1.1285884059538405e-19),
    (30.0, -4.906713927148187e-198),
];

async fn check(engine: &Engine, formula: &str, pairs: &[(f64, f64)]) {
    let inputs = Inputs::new().with("a", Array1::from_iter(pairs.iter().map(|pair| pair.0)));
    let step = Step::op("map").with("formula", formula);
    let outputs = run_op(engine, step, &["a: f64[k]"], &["out: f64[k]"], inputs).await;
    for (&(x, want), &got) in pairs.iter().zip(outputs.slice::<f64>("out").unwrap()) {
        let agrees = got == want || (got / want - 1.0).abs() < 1e-12 || (got.is_nan() && want.is_nan());
        assert!(agrees, "{formula} at {x} is {got:e}, not {want:e}");
    }
}

async fn log_normcdf_is_accurate_in_every_spelling(engine: Engine) {
    let ends = [(f64::NEG_INFINITY, f64::NEG_INFINITY), (f64::INFINITY, 0.0), (f64::NAN, f64::NAN)];
    for formula in [
        "log_normcdf(a)",
        "log(normcdf(a))",
        "log((normcdf(a)))",
        "log(1 - normcdf(-a))",
        "log1p(-normcdf(-a))",
    ] {
        check(&engine, formula, &[&LOG_NORMCDF[..], &ends].concat()).await;
    }
    check(&engine, "1 - normcdf(-a)", &LOG_NORMCDF.map(|(x, log)| (x, log.exp()))).await;
}

async fn the_logistic_tails_are_accurate_too(engine: Engine) {
    let log_sigmoid = [(-800.0, -800.0), (0.0, 0.5f64.ln()), (50.0, -(-50f64).exp())];
    for formula in [
        "log(sigmoid(a))",
        "log(1 - sigmoid(-a))",
        "log1p(-sigmoid(-a))",
        "-log(1 + exp(-a))",
        "-log1p(exp(-a))",
    ] {
        check(&engine, formula, &log_sigmoid).await;
    }
    check(&engine, "log(exp(a))", &[(-800.0, -800.0), (800.0, 800.0)]).await;
}

on_cpu_and_gpu!(log_normcdf_is_accurate_in_every_spelling, the_logistic_tails_are_accurate_too);

//! The Cox model.

#[cfg(feature = "cli")]
mod command;
mod fits;

use fastrand::Rng;
use fitgraph::{
    Inputs,
    graph::{Graph, Library},
    table::Table,
};
use ndarray::Axis;

use crate::{
    fits::model,
    support::{definite, random},
};

/// A simulated cohort whose hazard depends on `g`, `x` and `id`. Its `days` are tied, and its `time`s are not.
fn cohort(rows: usize) -> Table {
    let rng = &mut Rng::with_seed(3);
    let row = |i: usize| {
        let [x, u, entry] = [rng.f64(), rng.f64(), (5.0 * rng.f64() * 20.0).round() / 20.0];
        let eta = (5.0 * x).sin() + 0.3 * (i % 3) as f64 + 0.5 * ((i % 200) as f64).sin();
        let [event, end] = [0.1 * eta.exp(), 0.15].map(|rate| -(1.0 - rng.f64()).ln() / rate);
        let time = event.min(end);
        [
            ("x", x),
            ("u", u),
            ("entry", entry),
            ("time", time),
            ("exit", entry + time),
            ("days", (10.0 * time).ceil()),
            ("event", f64::from(event < end)),
            ("copies", (1 + i % 4) as f64),
            ("id", (i % 200) as f64),
        ]
    };
    let all = Vec::from_iter((0..rows).map(row));
    let table = Table::new().with_labels("g", (0..rows).map(|i| ["a", "b", "c"][i % 3])).unwrap();
    (0..all[0].len())
        .fold(table, |table, j| table.with_numbers(all[0][j].0, all.iter().map(|row| row[j].1)).unwrap())
}

/// The pass, its slope and the rows' scores, which between them call the other graphs of the Cox model.
pub fn jobs(rows: usize) -> Vec<(Graph, Inputs)> {
    let model =
        model(&cohort(rows), "Surv(entry, entry + days, event) ~ g + s(x, bs='cr')", "cox", None).unwrap();
    let (design, rng) = (model.terms().design(), &mut Rng::with_seed(1));
    let q = design.columns();
    let shared = model.risk_sets().unwrap().with("x", design).with("beta", random(rng, (1, q)));
    let slope = shared.clone().with("matrix", definite(rng, q).insert_axis(Axis(0)));
    let jobs = [
        ("cox-pass", shared.clone().with("y", model.data())),
        ("cox-slope", slope.with("leverage", random(rng, (1, rows)))),
        ("cox-scores", shared),
    ];
    jobs.map(|(name, inputs)| (Library::standard().graph(name).unwrap().with_risk_sets(), inputs)).into()
}

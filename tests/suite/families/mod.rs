//! The families that are log densities, those of several predictors, and the links beside the usual ones.

mod derivatives;
mod files;
mod fits;
mod predictions;
mod slopes;

use std::f64::consts::{SQRT_2, TAU};

use fastrand::Rng;
use fitgraph::{
    Family, Inputs, Result,
    graph::Graph,
    model::Integration,
    model::{Formula, Model},
    table::Table,
};

pub use derivatives::{differences_match, row_terms};
pub use fits::assert_is_at_a_minimum;

/// A family, the column of [`cohort`] that suits it, and the formula of any second predictor.
type Kind = (&'static str, &'static str, Option<&'static str>);

const SECOND: &str = "~ s(u, bs='cr', k=6)";

const KINDS: [Kind; 15] = [
    ("gaulss", "normal", Some(SECOND)),
    ("gammals", "amount", Some(SECOND)),
    ("ziplss", "hurdle", Some(SECOND)),
    ("multinom", "choice", None),
    ("ocat", "grade", None),
    ("betar", "share", None),
    ("scat", "heavy", None),
    ("tw", "claims", None),
    ("marginal-slope", "case", Some(SECOND)),
    ("quasipoisson", "hurdle", None),
    ("quasibinomial", "case", None),
    ("gaussian(log)", "hurdle", None),
    ("binomial(log)", "rare", None),
    ("poisson(identity)", "count", None),
    ("poisson(sqrt)", "count", None),
];

pub fn normal(rng: &mut Rng) -> f64 {
    (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()
}

fn normal_cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x / SQRT_2)
}

fn gamma(rng: &mut Rng, shape: usize) -> f64 {
    (0..shape).map(|_| -(1.0 - rng.f64()).ln()).sum()
}

fn poisson(rng: &mut Rng, mean: f64) -> usize {
    std::iter::successors(Some(gamma(rng, 1)), |time| Some(time + gamma(rng, 1)))
        .take_while(|&time| time < mean)
        .count()
}

/// Some copies of a simulated cohort. Its first predictors depend on `g` and `x`, and its second ones on `u`.
fn cohort(rows: usize, copies: usize) -> Table {
    let rng = &mut Rng::with_seed(5);
    let effects = Vec::from_iter((0..rows / 8).map(|_| 0.4 * normal(rng)));
    let row = |i: usize| {
        let [x, u, z] = [rng.f64(), rng.f64(), normal(rng)];
        let first = (5.0 * x).sin() + 0.3 * (i % 3) as f64 + effects[i % effects.len()];
        let second = 0.7 * (4.0 * u).cos() - 0.4;
        let [q, b] = [0.6 * first - 0.6, 0.9 + second];
        let latent = first + (gamma(rng, 1) / gamma(rng, 1)).ln();
        let waits = [0.0, first, second].map(|eta| gamma(rng, 1) / eta.exp());
        let [successes, failures] = [gamma(rng, 4) * first.exp(), gamma(rng, 4)];
        let shape = (4.0 * (-second).exp()) as usize;
        let claims = poisson(rng, (0.5 * first).exp());
        [
            ("x", x),
            ("u", u),
            ("z", z),
            ("effect", effects[i % effects.len()]),
            ("normal", first + second.exp() * normal(rng)),
            ("amount", first.exp() * gamma(rng, shape) / shape as f64),
            (
                "hurdle",
                poisson(rng, (1.0 + 0.5 * first).exp()) as f64 * f64::from(gamma(rng, 1) < second.exp()),
            ),
            ("choice", (0..3).min_by(|&a, &b| waits[a].total_cmp(&waits[b])).unwrap() as f64),
            ("grade", [-1.0, 0.5, 2.0].iter().filter(|&&cut| latent > cut).count() as f64),
            ("share", successes / (successes + failures)),
            ("heavy", first + normal(rng) / (gamma(rng, 2) / 2.0).sqrt()),
            ("claims", gamma(rng, 2 * claims)),
            ("case", f64::from(rng.f64() < normal_cdf(q * b.hypot(1.0) + b * z))),
            ("rare", f64::from(rng.f64() < (0.5 * first - 2.0).exp())),
            ("count", poisson(rng, 6.0 + first) as f64),
            ("copies", 4.0),
        ]
    };
    let all = Vec::from_iter((0..rows).map(row)).repeat(copies);
    let ids = Vec::from_iter((0..all.len()).map(|i| format!("p{}", i % rows % effects.len())));
    let table = Table::new().with_labels("id", ids.iter().map(String::as_str)).unwrap();
    let table = table.with_labels("g", (0..all.len()).map(|i| ["a", "b", "c"][i % rows % 3])).unwrap();
    (0..all[0].len())
        .fold(table, |table, j| table.with_numbers(all[0][j].0, all.iter().map(|row| row[j].1)).unwrap())
}

/// A kind's formula, with `more` terms in its first predictor.
fn formula((_, response, second): Kind, more: &str, family: &Family) -> Result<Formula> {
    let formula: Formula = format!("{response} ~ g + s(x, bs='cr', k=8){more}").parse()?;
    let formula =
        second.into_iter().try_fold(formula, Formula::with_predictor)?.with_integration(Integration::Laplace);
    if family.description().has_score { formula.with_score("z") } else { Ok(formula) }
}

fn model(table: &Table, kind: Kind, more: &str, weights: Option<&str>) -> Result<Model> {
    let family = kind.0.parse()?;
    Model::from_formula(table, &formula(kind, more, &family)?, family, weights)
}

/// Jobs that between them have each family's kernels.
pub fn jobs() -> impl Iterator<Item = (Graph, Inputs)> {
    derivatives::jobs([files::tangled()])
}

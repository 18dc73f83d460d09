//! Criteria with several minima or none, and smooths that overlap. `benches/hard_models.py` has many more.

use std::num::NonZero;

use fastrand::Rng;
use fitgraph::{
    Engine,
    fit::{Fit, Options, fit, fit_traits},
    model::{Cohort, Model},
    table::Table,
    trace::{Kind, Recorder},
};
use ndarray::{Array1, ArrayView1, Axis};

use crate::{
    fits::{fitted, model},
    recording::spans,
    support::*,
    surrogate::passes,
};

const UNBOUNDED: &str = "the smooths can separate all cases from all controls";

pub fn table<'a>(columns: impl IntoIterator<Item = (&'a str, &'a [f64])>) -> Table {
    columns
        .into_iter()
        .fold(Table::new(), |table, (name, own)| table.with_numbers(name, own.to_vec()).unwrap())
}

/// The criterion with the smoothing parameters of `s(a)` and `s(b)` held. NaN leaves one free.
async fn held(engine: &Engine, model: &Model, sp: [f64; 2]) -> f64 {
    let mut options = Options::default();
    options.sp.extend(["s(a)", "s(b)"].map(String::from).into_iter().zip(sp).filter(|own| !own.1.is_nan()));
    let fit = fit(engine, model, &options).await.unwrap();
    assert!(fit.converged, "{sp:?}: {:?}", fit.warnings);
    fit.reml
}

/// Either smooth can carry the curve of each trait, and which does so better is a matter of chance.
async fn concurve_smooths_reach_the_better_minimum_alone_and_in_a_batch(engine: Engine) {
    let (rng, names) = (&mut Rng::with_seed(1), Vec::from_iter((0..16).map(|k| format!("y{k}"))));
    let a = random(rng, 150);
    let b = a.map(|a| (1.3 * a).sin()) + 0.01 * random(rng, 150);
    let mut all = table([("a", &*a.to_vec()), ("b", &b.to_vec())]);
    for name in &names {
        let y = a.map(|a| (2.0 * (a + (1.3 * a).sin())).sin()) + random(rng, 150);
        all = all.with_numbers(name, y).unwrap();
    }
    let (terms, mut options, mut together) = ("~ s(a) + s(b)", Options::default(), Vec::new());
    let cohort = Cohort::new(&all, &terms.parse().unwrap(), "gaussian".parse().unwrap(), None).unwrap();
    let traits = Vec::from_iter(names.iter().map(|name| all.clone().take_trait(name))).into_iter();
    options.batch = NonZero::new(names.len());
    let keep = |name: &str, fit: fitgraph::Result<Fit>| fit.map(|fit| together.push((name.to_owned(), fit)));
    fit_traits(&engine, &cohort, traits, &options, keep).await.unwrap();
    assert_eq!(together.len(), names.len());
    for (name, got) in together {
        let model = model(&all, &format!("{name} {terms}"), "gaussian", None).unwrap();
        let alone = fitted(&engine, &model).await;
        assert_close(&name, ArrayView1::from(&got.beta), ArrayView1::from(&alone.beta), 1e-6);
        for sp in [[1e8, f64::NAN], [f64::NAN, 1e8]] {
            let other = held(&engine, &model, sp).await;
            assert!(alone.reml < other + 2e-3, "{name}: {} is above {other}", alone.reml);
        }
    }
}

/// There are three minima. Newton's method alone makes both smooths lines, and from there the next start curves both.
async fn a_curve_in_few_rows_is_found_beyond_a_flat_minimum(engine: Engine) {
    #[rustfmt::skip]
    let columns: [(_, &[f64]); 3] = [
        ("y", &[4.0, 1.0, 12.0, 2.0, 0.0, 0.0, 9.0, 1.0, 6.0, 0.0, 5.0, 0.0, 1.0, 3.0, 6.0, 4.0, 9.0, 9.0, 12.0, 1.0, 2.0, 0.0]),
        ("a", &[-0.88, -0.14, 0.51, -0.76, -0.49, -0.65, 1.0, -0.25, -0.02, -0.81, 0.05, -0.35, 0.09, -0.03, -0.16, -0.5, 0.78, 0.46, 0.83, -0.33, -0.81, -0.38]),
        ("b", &[0.8, 0.34, -0.47, 0.75, -0.34, -0.38, -0.71, -0.66, -0.51, 0.83, 0.28, -0.18, -0.54, 0.78, 0.46, -0.97, 0.05, -0.59, 0.74, -0.36, -0.41, 0.96]),
    ];
    let model =
        model(&table(columns), "y ~ s(a, bs='ps', k=5) + s(b, bs='ps', k=5)", "poisson", None).unwrap();
    let fit = fitted(&engine, &model).await;
    let [flat, nearly] = [held(&engine, &model, [1e8; 2]).await, held(&engine, &model, [1e3, 1e8]).await];
    assert!(flat < nearly && fit.reml < flat - 0.1, "{} against {flat} and {nearly}", fit.reml);
    assert!(fit.smooths[0].edf > 2.0 && fit.smooths[1].edf < 2.0, "{:?}", fit.smooths);
    assert!(fit.reml < held(&engine, &model, [0.1, 0.17]).await - 0.01);
}

async fn separable_rows_get_a_local_minimum_that_says_so(engine: Engine) {
    #[rustfmt::skip]
    let columns: [(_, &[f64]); 3] = [
        ("y", &[0.0, 1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1.0, 0.0, 1.0, 0.0, 1.0, 0.0, 1.0, 1.0, 1.0, 0.0, 1.0, 0.0, 1.0, 1.0]),
        ("a", &[-0.52, 0.09, -0.26, 0.21, 0.25, -0.87, -0.97, 0.67, -0.48, -0.53, 0.99, -0.06, 0.67, -0.05, 0.28, -0.7, 0.27, 0.74, 0.05, 0.48, 0.34, -0.87, 0.52, 0.18]),
        ("b", &[-0.4, -0.94, 0.73, -0.05, 0.44, 0.76, 0.43, 0.84, -0.21, 0.6, -0.11, 0.87, 0.76, -0.81, -0.73, -0.57, 0.93, -0.13, 0.25, -0.4, 0.01, -0.23, -0.3, 0.17]),
    ];
    let formula = "y ~ s(a, bs='cr', k=5) + s(b, bs='cr', k=5)";
    let model = model(&table(columns), formula, "binomial", None).unwrap();
    let fit = fitted(&engine, &model).await;
    assert!(
        fit.warnings[0].starts_with(UNBOUNDED) && fit.warnings[0].contains("local"),
        "{:?}",
        fit.warnings
    );
    let [a, b] = [fit.sp["s(a)"], fit.sp["s(b)"]];
    for sp in [[1.2 * a, b], [a / 1.2, b], [a, 1e3]] {
        assert!(held(&engine, &model, sp).await > fit.reml, "{sp:?} is better");
    }
    assert!(held(&engine, &model, [1e-4; 2]).await < fit.reml - 1.0);
}

async fn separable_rows_with_no_minimum_do_not_converge(engine: Engine) {
    let a = Array1::linspace(-1.0f64, 1.0, 60).map(|a| a + 0.3 * f64::from(a.abs() > 0.5) * a.signum());
    let y = a.map(|a| f64::from(a.abs() > 0.5));
    let model =
        model(&table([("a", &*a.to_vec()), ("y", &y.to_vec())]), "y ~ s(a)", "binomial", None).unwrap();
    let fit = fit(&engine, &model, &Options::default()).await.unwrap();
    assert!(!fit.converged && fit.warnings.len() == 1, "{:?}", fit.warnings);
    assert!(fit.warnings[0].starts_with(UNBOUNDED) && fit.warnings[0].contains("no minimum"));
}

/// Two skewed covariates that are nearly the same, and a response with a curve in them.
fn concurve(seed: u64, rows: usize, family: &str) -> Table {
    let rng = &mut Rng::with_seed(seed);
    let a = random(rng, rows).map(|u| (2.5 * u).exp());
    let b = &a + 0.003 * random(rng, rows);
    let y = a.map(|a| response(rng, family, 0.6 * (1.5 * a.ln()).sin() - 1.0));
    table([("a", &*a.to_vec()), ("b", &b.to_vec()), ("y", &y.to_vec())])
}

async fn a_large_fit_reaches_the_better_of_two_concurve_minima(engine: Engine) {
    for seed in 0..6 {
        let family = ["binomial(probit)", "poisson", "gaussian"][seed as usize % 3];
        let model = model(&concurve(seed, 10_000, family), "y ~ s(a, bs='cr') + s(b, bs='cr')", family, None)
            .unwrap();
        let got = fitted(&engine, &model).await.reml;
        for sp in [[1e12, f64::NAN], [f64::NAN, 1e12]] {
            let other = held(&engine, &model, sp).await;
            assert!(got < other + 2e-3, "seed {seed}: {got} is above {other}");
        }
    }
}

/// Far out on the covariate's tail, the means of the rows of 0 underflow.
async fn rare_amounts_and_skewed_counts_converge(engine: Engine) {
    let rng = &mut Rng::with_seed(5);
    let [a, b] = [0; 2].map(|_| random(rng, 10_000).map(|u| (2.0 * (0.999 * u).atanh()).exp()).to_vec());
    let amounts =
        Vec::from_iter(a.iter().map(|a| f64::from(rng.f64() < 0.006 * (-a).exp()) * 3000.0 * rng.f64()));
    let counts =
        Vec::from_iter(a.iter().map(|a| (-(4.0 + 3.0 * a.min(9.0).sin()).exp() * rng.f64().ln()).floor()));
    let table = table([("a", &*a), ("b", &b), ("amounts", &amounts), ("counts", &counts)]);
    for (response, family) in [("amounts", "tweedie(1.5)"), ("counts", "negbin")] {
        let formula = format!("{response} ~ s(a, bs='ps') + s(b, bs='ps')");
        let model = model(&table, &formula, family, None).unwrap();
        let got = fitted(&engine, &model).await.reml;
        assert!(got < held(&engine, &model, [1e3; 2]).await + 2e-3, "{family}");
    }
}

/// With balanced groups, REML gives the variances of the analysis of variance.
async fn a_huge_variance_is_found_or_else_is_not_called_converged(engine: Engine) {
    let rng = &mut Rng::with_seed(8);
    let (effects, noise) = (random(rng, (12, 1)), random(rng, (12, 10)));
    for (size, converges) in [(1e3, true), (1e6, true), (1e10, false)] {
        let y = &noise + size * &effects;
        let table = Table::new().with_numbers("y", y.iter().copied()).unwrap();
        let table = table.with_labels(
            "g",
            (0..120).map(|row| ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"][row / 10]),
        );
        let model = model(&table.unwrap(), "y ~ s(g, bs='re')", "gaussian", None).unwrap();
        let fit = fit(&engine, &model, &Options::default()).await.unwrap();
        assert_eq!(fit.converged, converges, "{size}: {:?}", fit.warnings);
        if converges {
            let within = noise.var_axis(Axis(1), 1.0).mean().unwrap();
            let between = y.mean_axis(Axis(1)).unwrap().var(1.0) - within / 10.0;
            assert_near("the variance", fit.variances["s(g)"] / between, 1.0, 1e-2);
            assert_near("the scale", fit.scale / within, 1.0, 1e-2);
        }
    }
}

async fn three_cases_take_few_more_passes_than_many_and_get_no_small_p(engine: Engine) {
    let (rng, names) =
        (&mut Rng::with_seed(2), ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l", "m", "n"]);
    let covariates = names.map(|_| random(rng, 12_000).to_vec());
    let formula = format!("y ~ {}", names.map(|name| format!("s({name}, bs='cr')")).join(" + "));
    let with = async |cases: usize| {
        let y = Vec::from_iter((0..12_000).map(|row| f64::from(row < cases)));
        let table = table(names.into_iter().zip(covariates.iter().map(Vec::as_slice)).chain([("y", &*y)]));
        fit(&engine, &model(&table, &formula, "binomial", None).unwrap(), &Options::default()).await.unwrap()
    };
    let (rare, ordinary) = (with(3).await, with(1000).await);
    assert!(passes(&rare) <= 3 * passes(&ordinary), "{} against {}", passes(&rare), passes(&ordinary));
    assert!(!rare.smooths.iter().any(|smooth| smooth.p < 1e-3), "{:?}", rare.smooths);
}

on_cpu_and_gpu!(
    a_large_fit_reaches_the_better_of_two_concurve_minima,
    rare_amounts_and_skewed_counts_converge,
    a_huge_variance_is_found_or_else_is_not_called_converged,
    three_cases_take_few_more_passes_than_many_and_get_no_small_p,
    concurve_smooths_reach_the_better_minimum_alone_and_in_a_batch,
    a_curve_in_few_rows_is_found_beyond_a_flat_minimum,
    separable_rows_get_a_local_minimum_that_says_so,
    separable_rows_with_no_minimum_do_not_converge
);

#[tokio::test]
async fn a_fit_of_any_size_tries_other_starts_unless_it_is_given_one() {
    let mut options = Options::default();
    for (rows, has_start) in [(9_999, false), (9_999, true), (10_000, false), (10_000, true)] {
        let engine = cpu_builder().recorder(Recorder::new()).build().unwrap();
        // The cases are spread evenly, so the smooth is flat.
        let a = Array1::linspace(0.0, 1.0, rows).to_vec();
        let y = Vec::from_iter((0..rows).map(|row| f64::from(row % 100 == 50)));
        let model = model(&table([("a", &*a), ("y", &y)]), "y ~ s(a, bs='cr')", "binomial", None).unwrap();
        options.start = options.start.filter(|_| has_start);
        options.start = fit(&engine, &model, &options).await.unwrap().predictor;
        assert_eq!(spans(&engine.trace().await, Kind::Band, "restart").is_empty(), has_start, "{rows} rows");
    }
}

#[tokio::test]
async fn what_overlapping_smooths_lose_does_not_depend_on_the_order_of_the_rows() {
    let (rng, engine, mut order) = (&mut Rng::with_seed(2), cpu(), Vec::from_iter(0..400));
    let [a, b, noise] = [0; 3].map(|_| random(rng, order.len()));
    let y = (3.0 * &a).sin() + (2.0 * &a * &b).cos() + 0.3 * noise;
    for terms in
        ["s(a) + te(a, b)", "s(a) + s(b) + te(a, b, bs='ps')", "s(a) + s(a, b)", "b + te(a, b, bs='tp')"]
    {
        let mut shuffled = async || {
            rng.shuffle(&mut order);
            let [y, a, b] = [&y, &a, &b].map(|own| Vec::from_iter(order.iter().map(|&i| own[i])));
            let table = table([("y", &*y), ("a", &a), ("b", &b)]);
            fitted(&engine, &model(&table, &format!("y ~ {terms}"), "gaussian", None).unwrap()).await
        };
        let want = shuffled().await;
        assert!(want.warnings[0].starts_with("an unpenalised part"), "{terms}: {:?}", want.warnings);
        for _ in 0..4 {
            let got = shuffled().await;
            assert_near(terms, got.reml, want.reml, 1e-5);
            assert_close(terms, ArrayView1::from(&got.beta), ArrayView1::from(&want.beta), 1e-4);
        }
    }
}

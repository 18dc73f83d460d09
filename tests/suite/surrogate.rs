//! Large fits, which find their optima on expansions of the deviance.

use std::num::NonZero;

use fastrand::Rng;
use fitgraph::{
    Engine,
    fit::{Fit, Options, fit, fit_traits},
    model::Cohort,
    table::Table,
};
use ndarray::{ArrayView1, s};

use crate::{
    fits::{eta, fitted, model},
    support::*,
};

/// Too few rows for the surrogate.
const FEW: usize = 8000;
const FORMULA: &str = "y ~ exposed + s(x, bs='cr') + s(z, bs='cr', k=6)";

/// Some copies of a cohort, of which 40 rows are exposed. Its column `copies` is 4.
fn cohort(family: &str, [base, exposure]: [f64; 2], copies: usize) -> Table {
    let rng = &mut Rng::with_seed(3);
    let ([x, z], exposed) =
        ([0; 2].map(|_| random(rng, FEW).to_vec()), Vec::from_iter((0..FEW).map(|i| f64::from(i < 40))));
    let eta = |i: usize| base + 0.8 * (3.0 * x[i]).sin() + 0.4 * z[i] * z[i] + exposure * exposed[i];
    let y = Vec::from_iter((0..FEW).map(|i| response(rng, family, eta(i))));
    let columns = [("y", y), ("x", x), ("z", z), ("exposed", exposed), ("copies", vec![4.0; FEW])];
    columns
        .into_iter()
        .fold(Table::new(), |table, (name, values)| table.with_numbers(name, values.repeat(copies)).unwrap())
}

pub fn passes(fit: &Fit) -> u64 {
    fit.execution.ops["pirls-pass"] + fit.execution.ops["leverage"]
}

/// Weights give the same criterion as copies, but by the exact search alone.
async fn the_surrogate_search_ends_where_the_exact_search_does_in_fewer_passes(engine: Engine) {
    for (family, effects) in [
        ("binomial", [-2.0, 0.5]),
        ("binomial", [-5.0, 6.5]),
        ("binomial(probit)", [-1.0, 1.0]),
        ("binomial(cloglog)", [-2.0, 2.0]),
        ("poisson", [0.5, 3.0]),
    ] {
        let got = fitted(&engine, &model(&cohort(family, effects, 4), FORMULA, family, None).unwrap()).await;
        let want =
            fitted(&engine, &model(&cohort(family, effects, 1), FORMULA, family, Some("copies")).unwrap())
                .await;
        assert!(
            got.execution.ops.contains_key("quadratic-pass")
                && !want.execution.ops.contains_key("quadratic-pass")
        );
        assert!(passes(&got) < passes(&want), "{family} {effects:?}: {}, {}", passes(&got), passes(&want));
        assert_near(family, got.edf_total, want.edf_total, 1e-4);
        assert_close(family, eta(&got).slice(s![..FEW]), eta(&want), 1e-5);
    }
}

/// Where the last round begins is a matter of chance, so there are many fits.
async fn with_fixed_smoothing_copies_give_the_fit_of_weights(engine: Engine) {
    let mut options = Options::default();
    options.sp.extend([("s(x)".to_owned(), 30.0), ("s(z)".to_owned(), 200.0)]);
    for base in (0..12).map(|k| -0.3 * f64::from(k)) {
        let of = async |copies, weights| {
            let model = model(&cohort("binomial", [base, 1.0], copies), FORMULA, "binomial", weights);
            fit(&engine, &model.unwrap(), &options).await.unwrap()
        };
        let (got, want) = (of(4, None).await, of(1, Some("copies")).await);
        assert_close("beta", ArrayView1::from(&got.beta), ArrayView1::from(&want.beta), 1e-8);
        assert_close("covariance", got.covariance.view(), want.covariance.view(), 1e-8);
    }
}

async fn separation_is_still_found_in_a_large_fit(engine: Engine) {
    let fit =
        fitted(&engine, &model(&cohort("binomial", [-2.0, -60.0], 4), FORMULA, "binomial", None).unwrap())
            .await;
    assert!(
        fit.warnings.iter().any(|warning| warning.contains("separated by `exposed`")),
        "{:?}",
        fit.warnings
    );
}

/// They arrive in different rounds, and the last has too few rows to take part.
async fn large_traits_do_not_depend_on_their_batch(engine: Engine) {
    let (rng, n, names) = (&mut Rng::with_seed(9), 24_000, ["a", "b", "c", "d", "e", "f"]);
    let x = random(rng, n);
    let table =
        names.iter().zip(0..).fold(Table::new().with_numbers("x", x.clone()).unwrap(), |table, (name, k)| {
            let draw = |(i, x): (usize, &f64)| match k == 5 && i > FEW {
                true => f64::NAN,
                false => response(rng, "binomial", 0.5 * f64::from(k) * ((3.0 * x).sin() - 1.0)),
            };
            table.with_numbers(name, x.iter().enumerate().map(draw)).unwrap()
        });
    let cohort =
        Cohort::new(&table, &"~ s(x, bs='cr')".parse().unwrap(), "binomial".parse().unwrap(), None).unwrap();
    let in_batches = async |width| {
        let (mut table, mut options, mut fits) = (table.clone(), Options::default(), Vec::new());
        options.batch = NonZero::new(width);
        let traits = names.map(|name| table.take_trait(name)).into_iter();
        let keep = |name: &str, fit: fitgraph::Result<Fit>| fit.map(|fit| fits.push((name.to_owned(), fit)));
        fit_traits(&engine, &cohort, traits, &options, keep).await.unwrap();
        fits.sort_by(|a, b| a.0.cmp(&b.0));
        fits
    };
    let (together, apart) = (in_batches(6).await, in_batches(1).await);
    assert_eq!([together.len(), apart.len()], [6; 2]);
    for ((name, got), (_, want)) in together.iter().zip(&apart) {
        assert!(
            got.converged && want.execution.ops.contains_key("quadratic-pass") == (name != "f"),
            "{name}"
        );
        assert_close(name, ArrayView1::from(&got.beta), ArrayView1::from(&want.beta), 1e-8);
    }
}

on_cpu_and_gpu!(
    the_surrogate_search_ends_where_the_exact_search_does_in_fewer_passes,
    with_fixed_smoothing_copies_give_the_fit_of_weights,
    separation_is_still_found_in_a_large_fit,
    large_traits_do_not_depend_on_their_batch
);

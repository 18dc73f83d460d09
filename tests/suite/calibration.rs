//! p-values that rest on few events. `benches/null_traits.py` counts them in the far tail.

use std::collections::BTreeMap;

use fastrand::Rng;
use fitgraph::{
    Engine,
    fit::{Fit, Options, Test, fit_traits},
    model::Cohort,
    table::Table,
};

use crate::{
    fits::{fitted, model},
    hard::table,
    support::*,
};

const ROWS: usize = 12_000;

/// The first `carriers` rows are carriers. So many of them are cases, and so many of the rest.
fn cases(carriers: usize, [among, others]: [usize; 2]) -> Vec<f64> {
    Vec::from_iter(
        (0..ROWS).map(|row| f64::from(row < among || (carriers..carriers + others).contains(&row))),
    )
}

fn carrier(carriers: usize) -> Vec<f64> {
    Vec::from_iter((0..ROWS).map(|row| f64::from(row < carriers)))
}

/// The p-value of the G-test of a two-by-two table.
fn g_test(carriers: usize, [among, others]: [usize; 2]) -> f64 {
    let log_likelihood = |cases: usize, rows: usize| {
        let part =
            |count: usize| if count == 0 { 0.0 } else { count as f64 * (count as f64 / rows as f64).ln() };
        part(cases) + part(rows - cases)
    };
    let ratio = log_likelihood(among, carriers) + log_likelihood(others, ROWS - carriers)
        - log_likelihood(among + others, ROWS);
    libm::erfc(ratio.sqrt())
}

pub async fn fit_all(
    engine: &Engine,
    table: &Table,
    terms: &str,
    weights: Option<&str>,
    names: &[String],
) -> BTreeMap<String, Fit> {
    let cohort = Cohort::new(table, &terms.parse().unwrap(), "binomial".parse().unwrap(), weights).unwrap();
    let (mut table, mut fits) = (table.clone(), BTreeMap::new());
    let traits = Vec::from_iter(names.iter().map(|name| table.take_trait(name))).into_iter();
    let keep =
        |name: &str, fit: fitgraph::Result<Fit>| fit.map(|fit| drop(fits.insert(name.to_owned(), fit)));
    fit_traits(engine, &cohort, traits, &Options::default(), keep).await.unwrap();
    fits
}

/// The last two are separated: every carrier is a case, or none is.
async fn few_cases_get_the_likelihood_ratio_alone_and_in_a_batch(engine: Engine) {
    let counts = [[2, 18], [5, 40], [30, 600], [30, 5000], [60, 30], [0, 3000]];
    let names = Vec::from_iter((0..counts.len()).map(|k| format!("y{k}")));
    let mut all = table([("carrier", &*carrier(60))]);
    for (name, counts) in names.iter().zip(counts) {
        all = all.with_numbers(name, cases(60, counts)).unwrap();
    }
    let together = fit_all(&engine, &all, "~ carrier", None, &names).await;
    for (name, counts) in names.iter().zip(counts) {
        let alone =
            fitted(&engine, &model(&all, &format!("{name} ~ carrier"), "binomial", None).unwrap()).await;
        for got in [&alone.parametric[1], &together[name].parametric[1]] {
            let want = g_test(60, counts);
            assert_eq!(got.test, if want > 0.1 { Test::Wald } else { Test::LikelihoodRatio }, "{counts:?}");
            assert_near(name, got.p.ln(), want.ln(), 0.02);
        }
        assert_eq!(alone.to_string().contains("(LR)"), alone.parametric[1].test == Test::LikelihoodRatio);
    }
}

async fn many_cases_keep_walds_test_and_cost_no_more(engine: Engine) {
    let rng = &mut Rng::with_seed(1);
    let [x, z] = [0; 2].map(|_| random(rng, ROWS).to_vec());
    let y =
        Vec::from_iter((0..ROWS).map(|i| response(rng, "binomial", (3.0 * x[i]).sin() + 0.15 * z[i] - 1.0)));
    let model = model(&table([("x", &*x), ("z", &z), ("y", &y)]), "y ~ z + s(x)", "binomial", None).unwrap();
    let fit = fitted(&engine, &model).await;
    assert!(fit.parametric[1].p < 0.01 && fit.smooths[0].p < 0.01);
    assert_eq!([fit.parametric[1].test, fit.smooths[0].test], [Test::Wald; 2]);
    assert!(!fit.execution.ops.contains_key("newton-test"), "{:?}", fit.execution.ops);
}

/// Of 20 cases, one has the 12th largest value. Some case is that far out in one trait of 50.
async fn one_case_on_a_long_tail_does_not_make_a_smooth_significant(engine: Engine) {
    let x = Vec::from_iter((0..ROWS).map(|row| (ROWS as f64 / (row as f64 + 10.0)).powf(0.7)));
    let y = Vec::from_iter((0..ROWS).map(|row| f64::from(row == 11 || (row > 600 && row % 600 == 300))));
    let fit = fitted(
        &engine,
        &model(&table([("x", &*x), ("y", &y)]), "y ~ s(x, bs='cr')", "binomial", None).unwrap(),
    )
    .await;
    assert!(fit.smooths[0].p > 2e-3, "{:?}", fit.smooths);
}

async fn a_random_effect_of_many_levels_does_not_stop_the_test(engine: Engine) {
    let id = Vec::from_iter((0..ROWS).map(|row| (row % 400) as f64));
    let table = table([("carrier", &*carrier(60)), ("y", &cases(60, [2, 18])), ("id", &id)]);
    let fit =
        fitted(&engine, &model(&table, "y ~ carrier + s(factor(id), bs='re')", "binomial", None).unwrap())
            .await;
    assert_eq!((fit.covariance.nrows(), fit.parametric[1].test), (2, Test::LikelihoodRatio));
    assert_near("log p", fit.parametric[1].p.ln(), g_test(60, [2, 18]).ln(), 0.1);
}

on_cpu_and_gpu!(
    few_cases_get_the_likelihood_ratio_alone_and_in_a_batch,
    many_cases_keep_walds_test_and_cost_no_more,
    one_case_on_a_long_tail_does_not_make_a_smooth_significant,
    a_random_effect_of_many_levels_does_not_stop_the_test
);

/// Wald's tests put several of these below 0.001.
#[tokio::test]
async fn rare_traits_with_no_signal_have_few_small_p_values() {
    let rng = &mut Rng::with_seed(4);
    let x = random(rng, 2000).map(|u| (2.0 * (0.999 * u).atanh()).exp()).to_vec();
    let names = Vec::from_iter((0..300).map(|k| format!("y{k}")));
    let mut all = table([("x", &*x), ("carrier", &carrier(10)[..2000])]);
    for name in &names {
        all = all.with_numbers(name, (0..2000).map(|_| f64::from(rng.f64() < 0.008))).unwrap();
    }
    let fits = fit_all(&cpu(), &all, "~ carrier + s(x, bs='cr', k=6)", None, &names).await;
    let p = Vec::from_iter(fits.values().flat_map(|fit| [fit.parametric[1].p, fit.smooths[0].p]));
    let below = |level: f64| p.iter().filter(|&&p| p < level).count();
    assert!(below(2.0) > 590 && below(0.01) <= 13 && below(1e-3) <= 2, "{}, {}", below(0.01), below(1e-3));
    assert!(fits.values().any(|fit| fit.smooths[0].test == Test::LikelihoodRatio));
}

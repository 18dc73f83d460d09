//! Fits against a partial likelihood that is summed pair by pair, at their criterion's minimum, and by every route.

use std::collections::BTreeMap;

use fitgraph::{
    Engine,
    engine::Builder,
    fit::{Fit, Options, Test, fit_traits},
    model::{Cohort, Model},
    table::Table,
};

use super::cohort;
use crate::{
    families::assert_is_at_a_minimum,
    fits::{eta, fitted, model},
    support::*,
};

const SMOOTHS: &str = "g + s(x, bs='cr', k=8)";

async fn cox(engine: &Engine, table: &Table, formula: &str) -> Fit {
    fitted(engine, &model(table, formula, "cox", None).unwrap()).await
}

/// Efron's, for rows that are at risk from after their entry up to their exit.
fn partial_likelihood([entries, exits, events, eta]: [&[f64]; 4]) -> f64 {
    let rows = || 0..eta.len();
    let term = |i: usize| {
        let is_tied = |j: &usize| events[*j] == 1.0 && exits[*j] == exits[i];
        let share = rows().take(i).filter(is_tied).count() as f64 / rows().filter(is_tied).count() as f64;
        let at_risk = rows().filter(|&j| entries[j] < exits[i] && exits[i] <= exits[j]);
        -at_risk.map(|j| (eta[j] - eta[i]).exp() * (1.0 - share * f64::from(is_tied(&j)))).sum::<f64>().ln()
    };
    rows().filter(|&i| events[i] == 1.0).map(term).sum()
}

/// Those with e³⁰ times the hazard enter late, so a difference of two scans would leave nothing of the first risk sets.
async fn risk_sets_are_accurate_with_late_entry_and_a_wide_eta(engine: Engine) {
    let table = cohort(700);
    let column = |name: &str| table.numbers(name).unwrap();
    let entries = Vec::from_iter(column("entry").iter().map(|entry| (10.0 * entry).round_ties_even()));
    let exits = Vec::from_iter(entries.iter().zip(column("days")).map(|(entry, days)| entry + days));
    let formula = format!(
        "Surv(round(10 * entry), round(10 * entry) + days, event) ~ {SMOOTHS} + offset(12 * entry - 30)"
    );
    let fit = cox(&engine, &table, &formula).await;
    let want = partial_likelihood([&entries, &exits, column("event"), &eta(&fit).to_vec()]);
    assert_near("loglik", fit.loglik, want, 1e-9 * want.abs());
}

#[tokio::test]
async fn each_fit_is_at_a_minimum_of_its_criterion() {
    let table = cohort(1500);
    for (left, more, family, weights) in [
        ("Surv(time, event)", "te(x, u, k=4)", "cox", None),
        ("Surv(days, event)", "s(x, by=g, k=6) + strata(g)", "cox", Some("copies")),
        ("Surv(days, event)", "s(x) + s(id, bs='re')", "cox(breslow)", None),
        ("Surv(entry, exit, event)", SMOOTHS, "cox", None),
    ] {
        let model = || model(&table, &format!("{left} ~ {more}"), family, weights).unwrap();
        assert_is_at_a_minimum(&fitted(&cpu(), &model()).await, |_| model()).await;
    }
}

#[tokio::test]
async fn a_large_fit_is_at_a_minimum_too() {
    let table = cohort(40_000);
    let model = || model(&table, &format!("Surv(entry, exit, event) ~ {SMOOTHS}"), "cox", None).unwrap();
    let fit = fitted(&cpu(), &model()).await;
    assert!(fit.execution.ops.contains_key("quadratic-pass"));
    assert_is_at_a_minimum(&fit, |_| model()).await;
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_each_fit_equals_the_cpus() {
    let engine = gpu_builder().build().unwrap();
    for (rows, formula) in [
        (40_000, "Surv(entry, exit, event) ~ g + s(x) + s(u, bs='cr')"),
        (3000, "Surv(days, event) ~ te(x, u) + strata(g) + s(id, bs='re')"),
        (3000, "Surv(days, event) ~ x + g + cluster(id)"),
    ] {
        let table = cohort(rows);
        let [got, want] = [cox(&engine, &table, formula).await, cox(&cpu(), &table, formula).await];
        assert_near(formula, got.reml, want.reml, 1e-5);
        assert_close(formula, got.covariance.view(), want.covariance.view(), 1e-3);
        let [got, want] = [got, want].map(|fit| fit.survival.unwrap().proportional_hazards[0].statistic);
        assert_near(formula, got, want, 1e-3);
    }
}

async fn traits_on_two_devices_are_fitted_as_they_are_alone(builder: Builder) {
    let engine = builder.devices([0, 0]).build().unwrap();
    let (base, names) = (cohort(12_000), ["a", "b", "c"]);
    let mut table = base.clone();
    for (k, name) in names.iter().enumerate() {
        let events = base.numbers("event").unwrap().iter().enumerate();
        let events = events
            .map(|(i, &event)| if k == 2 && i % 5 == 0 { f64::NAN } else { event * f64::from(i % 7 >= k) });
        table = table.with_numbers(&format!("died_{name}"), events).unwrap();
        let times = base.numbers(["time", "days", "exit"][k]).unwrap().iter().copied();
        table = table.with_numbers(&format!("time_{name}"), times).unwrap();
    }
    let template = "Surv(`time_*`, `died_*`) ~ g + x + u".parse().unwrap();
    let shared = Cohort::new(&table, &template, "cox".parse().unwrap(), None).unwrap();
    let take = |name: String| table.clone().take_trait(&name).unwrap();
    let traits = names.map(|name| Ok(take(format!("died_{name}")).with(take(format!("time_{name}")))));
    let mut fits = BTreeMap::<String, Fit>::new();
    let keep = |name: &str, fit: fitgraph::Result<Fit>| fit.map(|fit| drop(fits.insert(name.into(), fit)));
    fit_traits(&engine, &shared, traits.into_iter(), &Options::default(), keep).await.unwrap();
    for name in names {
        let alone = cox(&cpu(), &table, &format!("Surv(time_{name}, died_{name}) ~ g + x + u")).await;
        let together = &fits[&format!("died_{name}")];
        assert_near(name, together.loglik, alone.loglik, 1e-5);
        let [got, want] = [together, &alone].map(|fit| fit.survival.as_ref().unwrap().concordance);
        assert_near(name, got, want, 1e-5);
    }
    let one = cox(&engine, &table, &format!("Surv(time, event) ~ {SMOOTHS}")).await;
    assert!(one.execution.reason.contains("risk set"), "{}", one.execution.reason);
}

cases!(risk_sets_are_accurate_with_late_entry_and_a_wide_eta: cpu_builder().build().unwrap();
    on_gpu: gpu_builder().build().unwrap());
cases!(traits_on_two_devices_are_fitted_as_they_are_alone: cpu_builder(); on_gpu: gpu_builder());

/// So many rows are swept in several periods.
#[tokio::test]
async fn copies_of_the_rows_have_the_same_concordance() {
    let few = cohort(1000);
    let copy = |table: Table, name| table.with_numbers(name, few.numbers(name).unwrap().repeat(150)).unwrap();
    let many = ["entry", "days", "event", "x", "copies"].into_iter().fold(Table::new(), copy);
    let formula = "Surv(entry, entry + days, event) ~ x + strata(copies)";
    let [got, want] = [cox(&cpu(), &many, formula).await, cox(&cpu(), &few, formula).await];
    let [got, want] = [got, want].map(|fit| fit.survival.unwrap().concordance);
    assert_near("the concordance", got, want, 1e-12);
}

/// The p-value of a likelihood ratio with one degree of freedom.
fn ratio_test(with: &Fit, without: &Fit) -> f64 {
    libm::erfc((with.loglik - without.loglik).sqrt())
}

#[tokio::test]
async fn a_level_with_no_events_is_named_and_tested_by_its_likelihood() {
    for rows in [900, 30_000] {
        let table = cohort(rows);
        let fit = async |terms: &str| {
            cox(&cpu(), &table, &format!("Surv(time, event * (u > 0.01)) ~ {terms}")).await
        };
        let (with, without) = (fit("x + I(u <= 0.01)").await, fit("x").await);
        assert!(
            with.warnings.iter().any(|warning| warning.contains("separated by `I(u")),
            "{:?}",
            with.warnings
        );
        assert_eq!(with.parametric[1].test, Test::LikelihoodRatio);
        assert_near("p", with.parametric[1].p.ln(), ratio_test(&with, &without).ln(), 0.02);
    }
}

#[tokio::test]
async fn few_events_get_the_likelihood_ratio() {
    let table = cohort(20_000);
    let left = "Surv(time, event * (u < 0.002 | (u > 0.98 & x < 0.02)))";
    let with = cox(&cpu(), &table, &format!("{left} ~ I(x < 0.02)")).await;
    assert_eq!(with.parametric[0].test, Test::LikelihoodRatio);
    let want = libm::erfc((with.loglik + 0.5 * with.null_deviance).sqrt());
    assert_near("p", with.parametric[0].p.ln(), want.ln(), 0.02);
}

#[tokio::test]
async fn the_unit_of_sampling_weights_changes_no_error_and_no_test() {
    let table = cohort(2000);
    let weighted = |unit: f64| {
        let weights = table.numbers("u").unwrap().iter().map(|u| unit * (0.5 + u));
        table.clone().with_numbers("w", weights).unwrap()
    };
    for terms in ["g + x", SMOOTHS] {
        let model = |unit| -> Model {
            model(&weighted(unit), &format!("Surv(time, event) ~ {terms}"), "cox", Some("w")).unwrap()
        };
        let [small, large] = [fitted(&cpu(), &model(1.0)).await, fitted(&cpu(), &model(40.0)).await];
        assert_near(terms, small.parametric[0].se, large.parametric[0].se, 1e-6);
        let [small, large] =
            [small, large].map(|fit| fit.survival.unwrap().proportional_hazards[0].statistic);
        assert_near(terms, small, large, 1e-4);
    }
}

#[tokio::test]
async fn an_effect_that_fades_is_found_and_a_steady_one_is_not() {
    let table = cohort(6000);
    let fit = cox(&cpu(), &table, "Surv(time, event * (u < 0.5 | time > 2)) ~ I(u < 0.5) + s(x)").await;
    let tests = fit.survival.unwrap().proportional_hazards;
    assert!(tests[0].p < 1e-20 && tests[1].p > 0.01, "{tests:?}");
}

/// A trait shares its design, which therefore keeps the data's order.
#[tokio::test]
async fn sorting_the_rows_by_time_moves_their_clusters_and_no_fitted_value() {
    let (table, mut options) = (cohort(2000), Options::default());
    options.fitted = true;
    let right = "~ x + u + strata(g) + cluster(id)";
    let sorted =
        crate::fits::model(&table, &format!("Surv(entry, exit, event) {right}"), "cox", None).unwrap();
    assert!(!sorted.terms().order().unwrap().is_sorted());
    let got = fitgraph::fit::fit(&cpu(), &sorted, &options).await.unwrap();

    let template = format!("Surv(entry, exit, trait) {right}").parse().unwrap();
    let shared = Cohort::new(&table, &template, "cox".parse().unwrap(), None).unwrap();
    assert!(shared.terms().order().is_none());
    let design = fitgraph::fit::ResidentCohort::new(&cpu(), shared);
    let want = design.fit(table.clone().take_trait("event").unwrap(), &options).await.unwrap();
    assert_close("covariance", got.covariance.view(), want.covariance.view(), 1e-8);
    assert_close("eta", crate::fits::eta(&got), crate::fits::eta(&want), 1e-8);
}

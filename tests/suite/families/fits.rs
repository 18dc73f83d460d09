//! Whole fits of each family: at the criterion's minimum, and the same by every route.

use std::collections::BTreeMap;

use fitgraph::{
    Engine, Family,
    engine::Builder,
    fit::{Fit, Options, fit, fit_traits},
    model::{Cohort, Model, Template},
    table::Table,
};
use ndarray::{ArrayView1, s};

use super::{KINDS, Kind, SECOND, cohort, model};
use crate::{
    fits::{eta, fitted},
    support::*,
};

const GROUPS: &str = " + s(id, bs='re')";

/// The search stops where its own gradient is 0, so this holds that gradient against differences of the criterion.
pub async fn assert_is_at_a_minimum(found: &Fit, model_of: impl Fn(Family) -> Model) {
    const STEP: f64 = 0.01;
    // Under quadrature the criterion jumps by some 10⁻⁵ wherever a group changes its rule.
    let allowed = if found.quadrature_points.is_some() { 1e-4 / STEP } else { 2e-3 };
    let values = Vec::from_iter(found.family.parameters().map(|(_, value)| value));
    let at = async |j: usize, by: f64| {
        let (mut options, mut family) = (Options::default(), found.family.clone());
        options.sp = found.sp.clone();
        match j.checked_sub(found.sp.len()) {
            None => options.sp[j] *= by.exp(),
            Some(j) => {
                let moved = values.iter().enumerate().map(|(l, value)| value + 0.1 * by * f64::from(j == l));
                family = family.with_parameters(&Vec::from_iter(moved)).unwrap();
            }
        }
        fit(&cpu(), &model_of(family), &options).await.unwrap().reml - found.reml
    };
    for j in 0..found.sp.len() + values.len() {
        let [up, down] = [at(j, STEP).await, at(j, -STEP).await];
        let what = format!("the slope in hyperparameter {j} of {}", found.family);
        assert_near(&what, (up - down) / (2.0 * STEP), 0.0, allowed);
        assert!(up + down > -1e-7, "{what} is at a maximum");
    }
}

fn with_family(table: &Table, kind: Kind, more: &str, family: Family) -> Model {
    Model::from_formula(table, &super::formula(kind, more, &family).unwrap(), family, None).unwrap()
}

#[tokio::test]
async fn each_fit_is_at_a_minimum_of_its_criterion() {
    let table = cohort(2000, 1);
    for (kind, more) in KINDS.into_iter().flat_map(|kind| [(kind, ""), (kind, GROUPS)]) {
        let found = fitted(&cpu(), &model(&table, kind, more, None).unwrap()).await;
        assert_eq!(found.execution.ops.contains_key("arrow-forward"), more == GROUPS, "{kind:?}");
        assert_is_at_a_minimum(&found, |family| with_family(&table, kind, more, family)).await;
    }
}

#[track_caller]
fn assert_same_fit(what: &str, got: &Fit, want: &Fit) {
    assert_near(what, got.edf_total, want.edf_total, 5e-3);
    assert_near(what, got.reml, want.reml, 1e-5);
    assert_close(what, eta(got).slice(s![..want.n]), eta(want), 1e-4);
}

/// Copies are enough rows for the surrogate, and weights that count them are not.
#[tokio::test]
async fn copies_of_the_rows_give_the_fit_of_weights() {
    let [few, many] = [cohort(3000, 1), cohort(3000, 4)];
    for kind in &KINDS[..9] {
        let got = fitted(&cpu(), &model(&many, *kind, "", None).unwrap()).await;
        let want = fitted(&cpu(), &model(&few, *kind, "", Some("copies")).unwrap()).await;
        assert_eq!(got.execution.ops.contains_key("quadratic-pass"), got.parameters.is_empty(), "{kind:?}");
        assert_same_fit(kind.0, &got, &want);
    }
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_each_fit_equals_the_cpus() {
    let (engine, table) = (gpu_builder().build().unwrap(), std::sync::Arc::new(cohort(12_000, 1)));
    let mut checks = tokio::task::JoinSet::new();
    let grouped = [0, 3, 4].map(|i| (KINDS[i], GROUPS));
    for (kind, more) in KINDS.map(|kind| (kind, "")).into_iter().chain(grouped) {
        let (engine, table) = (engine.clone(), table.clone());
        checks.spawn(async move {
            let model = model(&table, kind, more, None).unwrap();
            let [got, want] = [fitted(&engine, &model).await, fitted(&cpu(), &model).await];
            assert_same_fit(kind.0, &got, &want);
            let errors = [&got, &want].map(|fit| ArrayView1::from(&fit.fitted.as_ref().unwrap().mu_se));
            assert_close(kind.0, errors[0], errors[1], 1e-3);
        });
    }
    checks.join_all().await;
}

async fn several_devices_and_streaming_leave_the_fit_as_it_was(builder: Builder) {
    let table = cohort(20_000, 1);
    for (kind, more) in [(KINDS[0], ""), (KINDS[0], GROUPS), (KINDS[4], "")] {
        let model = model(&table, kind, more, None).unwrap();
        let want = fitted(&cpu(), &model).await;
        let split = builder.clone().devices([0, 0]).shares([1.0, 3.0]).build().unwrap();
        assert_same_fit(kind.0, &fitted(&split, &model).await, &want);
    }
    let model = model(&cohort(200_000, 1), KINDS[0], "", None).unwrap();
    let streamed = fitted(&builder.memory_limit(6_000_000).build().unwrap(), &model).await;
    assert!(streamed.execution.reason.contains("streamed"), "{}", streamed.execution.reason);
    assert_same_fit("streamed", &streamed, &fitted(&cpu(), &model).await);
}

async fn traits_of_two_predictors_are_fitted_as_they_are_alone(engine: Engine) {
    for rows in [2000, 12_000] {
        let (table, names) = (cohort(rows, 1), ["normal", "heavy", "count"]);
        let template: Template = "~ g + s(x, bs='cr', k=8)".parse().unwrap();
        let template = template.with(|formula| formula.with_predictor(SECOND)).unwrap();
        let shared = Cohort::new(&table, &template, "gaulss".parse().unwrap(), None).unwrap();
        let traits = names.map(|name| table.clone().take_trait(name));
        let mut fits = BTreeMap::<String, Fit>::new();
        let keep =
            |name: &str, fit: fitgraph::Result<Fit>| fit.map(|fit| drop(fits.insert(name.into(), fit)));
        fit_traits(&engine, &shared, traits.into_iter(), &Options::default(), keep).await.unwrap();
        for name in names {
            let alone =
                fitted(&cpu(), &model(&table, ("gaulss", name, Some(SECOND)), "", None).unwrap()).await;
            assert_near(name, fits[name].reml, alone.reml, 1e-5);
        }
    }
}

async fn a_file_gives_the_fit_of_the_same_family_built_in(engine: Engine) {
    let table = cohort(12_000, 1);
    for (kind, more, loglik) in [
        (("binomial", "case", None), "", "y * eta - softplus(eta)"),
        (
            ("negbin", "hurdle", None),
            "parameters = { log_size = 0.0 }",
            "size = exp(log_size)\nlchoose(y + size - 1, y) + y * (eta - log_size) - (y + size) * softplus(eta - log_size)",
        ),
    ] {
        let family = Family::from_toml(&super::files::file("'eta'", more, loglik)).unwrap();
        let got = fitted(&engine, &with_family(&table, kind, "", family)).await;
        let want = fitted(&cpu(), &model(&table, kind, "", None).unwrap()).await;
        assert_near(kind.0, got.reml, want.reml, 1e-5);
        assert_close(kind.0, eta(&got), eta(&want), 1e-4);
    }
}

cases!(several_devices_and_streaming_leave_the_fit_as_it_was: cpu_builder(); on_gpu: gpu_builder());
cases!(traits_of_two_predictors_are_fitted_as_they_are_alone: cpu_builder().build().unwrap();
    on_gpu: gpu_builder().build().unwrap());
cases!(a_file_gives_the_fit_of_the_same_family_built_in: cpu_builder().build().unwrap();
    on_gpu: gpu_builder().build().unwrap());

#[tokio::test]
async fn the_units_of_the_response_change_no_smoothness() {
    let table = cohort(2000, 1);
    for (kind, unit) in
        [(KINDS[0], "1e9 + 1e6"), (KINDS[0], "1e-7"), (KINDS[1], "1e9"), (KINDS[6], "1e6"), (KINDS[7], "1e5")]
    {
        let want = fitted(&cpu(), &model(&table, kind, "", None).unwrap()).await;
        let response = format!("I({unit} * {})", kind.1).leak();
        let got = fitted(&cpu(), &model(&table, (kind.0, response, kind.2), "", None).unwrap()).await;
        assert_near(response, got.edf_total, want.edf_total, 1e-3);
    }
}

#[tokio::test]
async fn a_level_with_only_zeros_is_named_and_tested_by_its_likelihood() {
    let kind = ("ziplss", "I(hurdle * (g != 'c'))", Some("~ g"));
    let fit = fitted(&cpu(), &model(&cohort(2000, 1), kind, "", None).unwrap()).await;
    assert!(fit.warnings.iter().any(|warning| warning.contains("separated by `gc.1`")), "{:?}", fit.warnings);
    let level = fit.parametric.iter().find(|coefficient| coefficient.name == "gc.1").unwrap();
    assert!(level.p < 1e-50, "{level:?}");
}

#[tokio::test]
async fn grades_are_not_fitted_in_an_order_that_their_words_deny() {
    let table = cohort(600, 1);
    let want = fitted(&cpu(), &model(&table, KINDS[4], "", None).unwrap()).await;
    let of = |labels: [&str; 4], family: Family| {
        let grades = table.numbers("grade").unwrap().iter().map(|&grade| labels[grade as usize]);
        let (table, kind) = (table.clone().with_labels("label", grades).unwrap(), ("ocat", "label", None));
        Model::from_formula(&table, &super::formula(kind, "", &family).unwrap(), family, None)
    };
    let ocat = || "ocat".parse::<Family>().unwrap();
    for labels in [["Low", "Medium", "High", "Very high"], ["week 1", "week 2", "week 6", "week 12"]] {
        let refusal = worded(of(labels, ocat()).unwrap_err());
        assert!(refusal.contains("--levels") && refusal.contains(&labels.join(",")), "{refusal}");
        assert_eq!(
            fitted(&cpu(), &of(labels, ocat().with_levels(&labels).unwrap()).unwrap()).await.beta,
            want.beta
        );
    }
    let unknown = fitted(&cpu(), &of(["I", "II", "III", "IV"], ocat()).unwrap()).await;
    assert!(
        unknown.warnings.iter().any(|warning| warning.contains("I < II < III < IV"))
            && unknown.beta == want.beta
    );
}

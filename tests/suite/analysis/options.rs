//! ML, selection, robust errors, Firth's penalty, and the allowance for λ.

use fitgraph::{
    Engine,
    fit::{Fit, Method, Options, fit, fit_traits},
    model::{Cohort, Formula, Model, Template},
    table::Table,
};

use super::TABLE;
use crate::support::*;

type Completion = fn(Formula) -> fitgraph::Result<Formula>;

fn options(change: fn(&mut Options)) -> Options {
    let mut options = Options::default();
    change(&mut options);
    options
}

async fn fitted(
    engine: &Engine,
    formula: &str,
    family: &str,
    complete: Completion,
    options: &Options,
) -> Fit {
    let formula = complete(formula.parse().unwrap()).unwrap();
    let model = Model::from_formula(&TABLE, &formula, family.parse().unwrap(), None).unwrap();
    let fit = fit(engine, &model, options).await.unwrap();
    assert!(fit.converged, "{formula}");
    fit
}

async fn ml_is_that_of_mgcv_and_lme4(engine: Engine) {
    let ml = options(|options| options.method = Method::Ml);
    for (formula, family, score) in [
        ("y ~ sex + s(age, bs='cr') + s(prs, bs='cr')", "binomial", 748.97128),
        ("sbp ~ bmi + (1 | floor(age / 5)) + (1 | sex)", "gaussian", 12722.174),
        ("sbp ~ bmi + (1 | centre:floor(age))", "gaussian", 12906.640),
        ("bmi ~ sbp + (sex | floor(age / 5))", "gaussian", 8690.1479),
        ("y ~ prs + (1 | floor(age))", "binomial", 771.12829),
    ] {
        assert_near(formula, fitted(&engine, formula, family, Ok, &ml).await.reml, score, 2e-3);
    }
}

/// From 10,000 rows on, the search is on a quadratic. The figures are mgcv's.
async fn ml_of_many_rows_is_mgcvs(engine: Engine) {
    let copies = |name: &str| TABLE.numbers(name).unwrap().repeat(4);
    let table = ["y", "age", "prs"]
        .into_iter()
        .fold(Table::new(), |table, name| table.with_numbers(name, copies(name)).unwrap());
    let model =
        crate::fits::model(&table, "y ~ s(age, bs='cr') + s(prs, bs='cr')", "binomial", None).unwrap();
    let fit = fit(&engine, &model, &options(|options| options.method = Method::Ml)).await.unwrap();
    assert_near("ML", fit.reml, 3008.0073, 1e-3);
    assert_near("edf", fit.edf_total, 12.012, 1e-2);
}

async fn selection_and_the_allowance_are_mgcvs(engine: Engine) {
    let formula = "y ~ sex + s(age, bs='cr') + s(sbp, bs='cr')";
    let selected =
        fitted(&engine, formula, "binomial", |own| Ok(own.with_selection()), &Options::default()).await;
    assert_near("reml", selected.reml, 761.40372, 1e-3);
    assert_near("edf", selected.edf_total, 5.45700, 1e-2);
    // A thin plate's null space is one column, and two of these three curves need theirs.
    let formula = "I(10*sin(age/3) + 8*cos(2*prs + 1) + 9*sin(bmi/3) + sbp) ~ s(age) + s(prs) + s(bmi)";
    let selected =
        fitted(&engine, formula, "gaussian", |own| Ok(own.with_selection()), &Options::default()).await;
    assert_near("reml", selected.reml, 12776.917, 2e-3);
    let formula = "y ~ sex + centre + s(age, bs='cr') + s(prs, bs='cr')";
    let wider =
        fitted(&engine, formula, "binomial", Ok, &options(|options| options.unconditional = true)).await;
    assert_near("se", wider.parametric[0].se, 0.364636, 2e-5);
}

/// These are from the definitions, in R.
async fn robust_errors_are_the_sandwichs(engine: Engine) {
    let formula = "round(bmi / 10) ~ age + sex";
    let robust = fitted(&engine, formula, "poisson", Ok, &options(|options| options.robust = true)).await;
    assert_near("HC0", robust.parametric[1].se, 4.8445218e-4, 1e-9);
    let clustered =
        fitted(&engine, formula, "poisson", |own| own.with_cluster("centre"), &Options::default()).await;
    assert_near("clustered", clustered.parametric[1].se, 3.872628e-4, 1e-9);
}

/// These are from R's general optimisers, on the penalised likelihood itself.
async fn firths_estimates_maximise_his_likelihood(engine: Engine) {
    let firth = options(|options| options.firth = true);
    let few =
        fitted(&engine, "y ~ prs + I(bmi > 33)", "binomial", |own| own.with_subset("age < 42"), &firth).await;
    for (own, want) in few.parametric.iter().zip([-4.0284181, 0.8723573, 1.3348426]) {
        assert_near(&own.name, own.estimate, want, 1e-5);
    }
    assert_near("se", few.parametric[2].se, 1.2371814, 1e-5);
    assert_near("p", few.parametric[2].p, 0.2962692, 1e-5);
    let cox = fitted(&engine, "Surv(age, y) ~ prs", "cox", |own| own.with_subset("bmi > 35"), &firth).await;
    assert_near("Cox", cox.parametric[0].estimate, 0.1780781, 1e-5);
}

async fn a_trait_gets_each_option_as_a_single_fit_does(engine: Engine) {
    let right = "~ sex + factor(floor(bmi / 12)) + s(age, bs='cr') + s(prs, bs='cr')";
    let cases: [(Completion, Options); 6] = [
        (Ok, options(|options| options.method = Method::Ml)),
        (Ok, options(|options| options.robust = true)),
        (Ok, options(|options| options.firth = true)),
        (Ok, options(|options| options.unconditional = true)),
        (|own| own.with_cluster("centre"), Options::default()),
        (|own| own.with_selection().with_subset("sbp > 110"), Options::default()),
    ];
    for (complete, mut options) in cases {
        options.test_terms = true;
        let single = fitted(&engine, &format!("y {right}"), "binomial", complete, &options).await;
        let template = right.parse::<Template>().unwrap().with(complete).unwrap();
        let cohort = Cohort::new(&TABLE, &template, "binomial".parse().unwrap(), None).unwrap();
        let traits = ["y"; 3].map(|name| Table::clone(&TABLE).take_trait(name));
        let mut fits = Vec::new();
        let keep = |_: &str, fit: fitgraph::Result<Fit>| fit.map(|fit| fits.push(fit));
        fit_traits(&engine, &cohort, traits.into_iter(), &options, keep).await.unwrap();
        let figures = |fit: &Fit| [fit.reml, fit.beta[1], fit.parametric[0].se, fit.term_tests[0].p];
        assert_eq!(fits.len(), 3);
        for (got, want) in fits.iter().flat_map(figures).zip(figures(&single).into_iter().cycle()) {
            assert_near("a figure", got, want, 1e-4);
        }
    }
}

#[tokio::test]
async fn traits_refuse_clusters_beside_effects_outside_the_design() {
    let template = "~ age + (prs | centre) + cluster(sex)".parse::<Template>().unwrap();
    let cohort = Cohort::new(&TABLE, &template, "gaussian".parse().unwrap(), None).unwrap();
    let traits = [Table::clone(&TABLE).take_trait("sbp")].into_iter();
    let error = fit_traits(&cpu(), &cohort, traits, &Options::default(), |_, _| Ok(())).await.unwrap_err();
    assert!(error.to_string().contains("cannot be fitted with robust errors"), "{error}");
}

on_cpu_and_gpu!(
    ml_is_that_of_mgcv_and_lme4,
    ml_of_many_rows_is_mgcvs,
    selection_and_the_allowance_are_mgcvs,
    robust_errors_are_the_sandwichs,
    firths_estimates_maximise_his_likelihood,
    a_trait_gets_each_option_as_a_single_fit_does,
);

//! Every kind of term and family on the simulated cohort in `examples/`, and the controls of a fit.

use std::sync::Arc;

use fitgraph::{
    Engine,
    fit::{Options, Wanted, fit},
    model::{Formula, Model},
    table::Table,
};
use ndarray::{Array1, ArrayView1};

use crate::{
    cli::COHORT,
    fits::{eta, fitted, model},
    support::*,
};

/// From mgcv 1.8-41's `gam(method = "REML")`: the criterion, the edf, the AIC, the last smooth's p-value, and η and
/// its standard error for [`stranger`].
const MGCV: [(&str, &str, [f64; 6]); 7] = [
    (
        "y ~ sex * age + s(prs) + s(bmi, bs='ps', k=8)",
        "binomial",
        [753.7443, 8.330, 1496.72, 0.0018, -1.51455, 0.98153],
    ),
    (
        "log(sbp) ~ sex + s(age, bmi, k=12) + s(prs, by=sex, bs='cr', k=5)",
        "gaussian",
        [-2004.5439, 6.000, -4047.88, 0.7992, 5.06978, 0.01497],
    ),
    (
        "sbp ~ te(age, bmi, bs=c('cr', 'ps'), k=c(4, 5)) + s(centre, bs='re')",
        "gamma(inverse)",
        [12772.8856, 4.000, 25489.22, 0.9088, 0.00635, 0.00005],
    ),
    (
        "round(exp(sbp/50)) ~ s(bmi, k=5) + s(age, k=5) + ti(bmi, age, k=3)",
        "negbin",
        [9373.1490, 5.222, 18725.20, 0.0153, 3.22871, 0.02598],
    ),
    (
        "I(y * bmi) ~ I(age > 60) + s(age, by=prs, k=4) + s(sbp, bs='cc', k=6)",
        "tweedie(1.5)",
        [1754.7851, 5.883, 3507.58, 0.0000, 1.19541, 0.68614],
    ),
    (
        "cbind(round(bmi/4), round(sbp/10)) ~ centre + offset(age/100) + s(prs, bs='cr', sp=30)",
        "binomial",
        [5460.7149, 30.382, 10844.79, 0.9947, -0.49760, 0.24867],
    ),
    (
        "sbp ~ s(age) + s(bmi, centre, bs='re') + s(centre, sex, bs='re')",
        "gaussian",
        // With `in.out` at sp = 1 and `conv.tol = 1e-10`. From its own start, mgcv ends in a minimum of 12789.0578.
        [12774.8110, 40.777, 25455.36, 0.8373, 157.83426, 1.85933],
    ),
];

fn cohort() -> Arc<Table> {
    let columns = ["y", "sex", "centre", "age", "bmi", "sbp", "prs"];
    Table::read(COHORT.as_ref(), columns, &Default::default()).unwrap().into()
}

/// Beyond the cohort in age and in prs.
fn stranger(centre: &str) -> Table {
    let labels = Table::new().with_labels("sex", ["male"]).unwrap().with_labels("centre", [centre]).unwrap();
    let numbers = [("age", 75.0), ("bmi", 30.0), ("sbp", 150.0), ("prs", -4.0)];
    numbers.into_iter().fold(labels, |table, (name, value)| table.with_numbers(name, [value]).unwrap())
}

async fn fits_and_predictions_are_mgcvs(engine: Engine) {
    let (table, mut wanted) = (cohort(), Wanted::default());
    wanted.terms = true;
    for (formula, family, [reml, edf, aic, p, new_eta, new_se]) in MGCV {
        let fit = fitted(&engine, &model(&table, formula, family, None).unwrap()).await;
        assert_near(formula, fit.reml, reml, 1e-3);
        assert_near(formula, fit.edf_total, edf, 5e-3);
        assert_near(formula, fit.aic, aic, 2e-2);
        assert_near(formula, fit.smooths.last().unwrap().p, p, 1e-4 + 0.02 * p);
        let predictor = fit.predictor.as_ref().unwrap();
        let new = predictor.predict(&engine, stranger("c03"), &Wanted::default()).await.unwrap().fitted;
        assert_near(formula, new.eta[0], new_eta, 1e-5 + 2e-3 * new_se);
        assert_near(formula, new.eta_se[0], new_se, 1e-5 + 2e-3 * new_se);

        let again = predictor.predict(&engine, table.clone(), &wanted).await.unwrap();
        assert_eq!(again.warnings, []);
        for ((name, got), (_, want)) in
            again.fitted.columns().into_iter().zip(fit.fitted.as_ref().unwrap().columns())
        {
            assert_close(name, ArrayView1::from(got), ArrayView1::from(want), 1e-12);
        }
        let offset = ArrayView1::from(table.numbers("age").unwrap())
            .map(|age| f64::from(formula.contains("offset")) * age / 100.0);
        let total = again.terms.values().fold(offset, |sum, [part, _]| sum + ArrayView1::from(part));
        assert_close(formula, total.view(), eta(&fit), 1e-12);
    }
}

on_cpu_and_gpu!(fits_and_predictions_are_mgcvs);

#[tokio::test]
async fn new_rows_are_continued_counted_or_refused() {
    let (engine, table, plain) = (cpu(), cohort(), Wanted::default());
    let predictor = async |formula| {
        fitted(&engine, &model(&table, formula, "binomial", None).unwrap()).await.predictor.unwrap()
    };
    let refusal = predictor("y ~ centre")
        .await
        .predict(&engine, stranger("c99"), &plain)
        .await
        .unwrap_err()
        .to_string();
    assert!(refusal.starts_with("`centre` has the level \"c99\" in row 1"), "{refusal}");
    let random =
        predictor("y ~ s(centre, bs='re')").await.predict(&engine, stranger("c99"), &plain).await.unwrap();
    assert_eq!(random.new_levels["s(centre)"], 1);

    let far = Arc::new(Table::new().with_numbers("prs", [10.0, 20.0, f64::NAN, 30.0, 0.0]).unwrap());
    for basis in ["y ~ s(prs)", "y ~ s(prs, bs='cr')", "y ~ s(prs, bs='ps')"] {
        let got = predictor(basis).await.predict(&engine, far.clone(), &plain).await.unwrap();
        let [a, b, missing, c, _] = got.fitted.eta[..] else { panic!() };
        assert_near(basis, b - a, c - b, 1e-9);
        assert!(missing.is_nan() && b > a + 1.0);
        assert_eq!((got.missing, got.extrapolated["s(prs)"], got.warnings.len()), (1, 3, 2));
    }
}

#[tokio::test]
async fn a_reference_level_only_moves_the_contrasts() {
    let (engine, table, text) = (cpu(), cohort(), "y ~ sex * age + factor(round(prs / 3))");
    let with = |column, level| {
        let formula = text.parse::<Formula>().unwrap().with_reference(column, level);
        Model::from_formula(&table, &formula, "binomial".parse().unwrap(), None)
    };
    let (usual, moved) = (
        fitted(&engine, &with("sex", "female").unwrap()).await,
        fitted(&engine, &with("sex", "male").unwrap()).await,
    );
    assert_close("eta", eta(&moved), eta(&usual), 1e-9);
    assert_eq!(
        [&usual, &moved].map(|fit| &*fit.parametric.last().unwrap().name),
        ["sexmale:age", "sexfemale:age"]
    );
    assert_near("the contrast", moved.beta[1], -usual.beta[1], 1e-8);
    assert!(with("sex", "Male").unwrap_err().to_string().contains("no level `Male`"));
    assert!(with("age", "50").unwrap_err().to_string().starts_with("`age` is given a reference level"));
}

#[tokio::test]
async fn a_search_can_be_held_or_started_from_an_earlier_one() {
    let engine = cpu();
    let model = model(&cohort(), "round(exp(sbp / 50)) ~ s(bmi) + s(age, k=5)", "negbin", None).unwrap();
    let (first, mut options) = (fitted(&engine, &model).await, Options::default());
    options.start = first.predictor.clone();
    let again = fit(&engine, &model, &options).await.unwrap();
    assert!(
        first.iterations > 3 && again.iterations == 0,
        "{} steps, and then {}",
        first.iterations,
        again.iterations
    );

    options.sp.insert("s(bmi)".into(), 1e-3);
    let held = fit(&engine, &model, &options).await.unwrap();
    assert_near("sp", held.sp["s(bmi)"], 1e-3, 1e-15);
    assert!(
        held.converged && held.reml > first.reml && held.warnings[0].starts_with("`s(bmi)` uses "),
        "{:?}",
        held.warnings
    );
    options.sp.insert("s(aeg)".into(), 1.0);
    assert!(fit(&engine, &model, &options).await.unwrap_err().to_string().contains("did you mean `s(age)`"));
}

#[tokio::test]
async fn counts_with_no_excess_variance_give_the_poisson_fit() {
    let (engine, table) = (cpu(), cohort());
    let with =
        async |family| fitted(&engine, &model(&table, "round(sbp / 20) ~ age", family, None).unwrap()).await;
    let (negbin, poisson) = (with("negbin").await, with("poisson").await);
    assert_close("eta", eta(&negbin), eta(&poisson), 1e-6);
    assert!(negbin.warnings[0].starts_with("theta is on its way"), "{:?}", negbin.warnings);
}

#[tokio::test]
async fn an_inverse_link_starts_even_if_its_first_guess_has_a_negative_mean() {
    // Two huge responses take nearly all the first weights, and the line through them is negative at x = 0.
    let (x, y) =
        (Array1::range(0.0, 12.0, 1.0), [1.0, 2.0, 1.0, 3.0, 2.0, 1000.0, 100.0, 1.0, 2.0, 1.0, 3.0, 1.0]);
    let table = Table::new().with_numbers("x", x.clone()).unwrap().with_numbers("y", y).unwrap();
    let fit = fitted(&cpu(), &model(&table, "y ~ x", "gamma(inverse)", None).unwrap()).await;
    let residuals = Array1::from(y.to_vec()) - ArrayView1::from(&fit.fitted.unwrap().mu);
    assert!(residuals.sum().abs() < 1e-6 && residuals.dot(&x).abs() < 1e-6);
}

#[tokio::test]
async fn a_term_that_cannot_mean_what_was_meant_is_pointed_out() {
    let (engine, table) = (cpu(), cohort());
    for (formula, want) in [
        ("sbp ~ age + s(age)", "its overlap with `age` makes"),
        ("sbp ~ centre + s(centre, bs='re')", "all that `s(centre)` could"),
        ("sbp ~ I(sex == 'male' | sex == 'Male')", "`sex` is never \"Male\""),
    ] {
        let warnings = fitted(&engine, &model(&table, formula, "gaussian", None).unwrap()).await.warnings;
        assert!(warnings.len() == 1 && warnings[0].contains(want), "{formula}: {warnings:?}");
    }
}

#[tokio::test]
async fn a_smooth_with_no_penalty_keeps_its_whole_basis() {
    let fit = fitted(
        &cpu(),
        &model(&cohort(), "sbp ~ s(age, k=5, fx=TRUE) + s(I(bmi**2), k=4, sp=0)", "gaussian", None).unwrap(),
    )
    .await;
    assert_near("edf", fit.edf_total, 8.0, 1e-9);
    assert!(fit.sp.is_empty() && fit.warnings.is_empty() && fit.smooths[1].label == "s(I(bmi^2))");
}

#[test]
fn terms_that_cannot_be_built_are_refused_by_name() {
    let table = cohort();
    for (formula, family, want) in [
        ("y ~ log(prs)", "binomial", "`log(prs)` is NaN in line "),
        ("y ~ s(sex)", "binomial", "`sex` must be numeric"),
        ("y ~ s(factor(age))", "binomial", "`factor(age)` must be numeric"),
        ("y ~ s(age, bmi, bs='re')", "binomial", "`s(age,bmi)` has only numeric variables"),
        ("y ~ te(age, bmi, k=80)", "binomial", "in the formula, at character 5: it has 6400 coefficients"),
        ("y ~ factor(age):centre", "binomial", "`factor(age):centre` would have"),
        ("cbind(y, prs) ~ 1", "binomial", "`prs` is -"),
        ("cbind(y, age) ~ 1", "poisson", "`cbind()` needs the binomial"),
        ("y ~ 1", "tweedie(2)", "`power` is 2"),
        ("y ~ 1", "negbin(0)", "`theta` is 0"),
    ] {
        let message = model(&table, formula, family, None).unwrap_err().to_string();
        assert!(message.starts_with(want), "{formula}: {message}");
    }
}

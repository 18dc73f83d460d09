//! R's functions in a formula, and the arguments of smooths.

use fitgraph::{
    Concern, Engine,
    fit::{Predictor, Wanted},
    model::Formula,
    table::Table,
};

use super::{Folder, TABLE, assert_has};
use crate::{
    cli::COHORT,
    fits::{fitted, model},
    support::*,
};

/// The criterion, the edf, `AIC()`, and η with its standard error for [`newcomer`].
const MGCV: [(&str, &str, [f64; 5]); 18] = [
    (
        "y ~ scale(age) + poly(bmi, 3) + poly(prs, 2, raw=TRUE)",
        "binomial",
        [747.2743, 7.000, 1506.56, -2.13497, 0.11283],
    ),
    (
        "sbp ~ ns(age, df=4) + bs(bmi, df=5) + sex",
        "gaussian",
        [12678.2629, 11.000, 25416.17, 147.45343, 0.81055],
    ),
    (
        "sbp ~ ns(age, knots=c(50, 60), Boundary.knots=c(45, 65)) * sex + bs(prs, degree=2, knots=0)",
        "gaussian",
        [12745.4956, 11.000, 25544.22, 145.45232, 0.88688],
    ),
    (
        "y ~ ordered(cut(age, c(0, 50, 55, 60, 100))) + interaction(sex, bmi > 30)",
        "binomial",
        [764.4892, 7.000, 1529.68, -1.47995, 0.17701],
    ),
    (
        "sbp ~ ifelse(sex == 'male', age, 50) + pmin(bmi, 30) + pmax(prs, 0) + log(age, 2)",
        "gaussian",
        [12730.7011, 5.000, 25469.40, 147.86400, 0.63057],
    ),
    (
        "y ~ s(age, bs='gp') + s(bmi, bs='gp', m=c(4, 10))",
        "binomial",
        [768.6564, 3.618, 1526.47, -2.14701, 0.09230],
    ),
    (
        "y ~ s(age, bmi, bs='gp', k=20, m=c(2, 20, 1.5))",
        "binomial",
        [768.8127, 3.005, 1526.22, -2.10763, 0.08309],
    ),
    ("y ~ s(bmi, bs='gp', m=5)", "binomial", [794.3381, 2.379, 1582.91, -2.35367, 0.08539]),
    ("y ~ s(bmi, bs='gp', m=c(1,15))", "binomial", [794.3377, 2.808, 1583.74, -2.35165, 0.09886]),
    (
        "y ~ sex + s(bmi, by=sex, id=1, bs='cr') + s(age, bs='cr')",
        "binomial",
        [756.3218, 6.592, 1519.15, -1.89578, 0.12758],
    ),
    (
        "y ~ sex + s(bmi, bs='cr') + s(bmi, by=ordered(sex), bs='cr')",
        "binomial",
        [786.0411, 4.554, 1576.42, -2.16338, 0.11363],
    ),
    (
        "y ~ te(round(age), round(bmi), prs, d=c(2, 1), k=c(10, 4))",
        "binomial",
        [751.4407, 10.043, 1510.40, -2.07298, 0.12787],
    ),
    (
        "y ~ s(round(age/3), round(bmi/2), round(prs), k=25)",
        "binomial",
        [760.5136, 10.003, 1508.22, -2.04557, 0.13497],
    ),
    // With `conv.tol = 1e-10`, since `AIC()` moves while a λ is on its way to infinity.
    (
        "y ~ s(round(bmi, 1), m=3) + s(round(age), m=1)",
        "binomial",
        [767.2919, 7.116, 1527.22, -2.04502, 0.14616],
    ),
    ("y ~ s(prs, bs='ps', m=c(1, 2), k=8)", "binomial", [786.7104, 3.495, 1574.57, -2.47581, 0.09573]),
    (
        "y ~ s(round(bmi, 1), bs='ts') + s(sbp, bs='ps', m=c(2, 1))",
        "binomial",
        [781.7100, 4.684, 1559.20, -2.53998, 0.11377],
    ),
    (
        "y ~ cut(age, c(0, 50, 60, 100), right=FALSE) + relevel(sex, ref='male')",
        "binomial",
        [769.8978, 4.000, 1539.15, -1.77719, 0.11312],
    ),
    ("y ~ . - centre", "binomial", [759.2223, 6.000, 1498.44, -1.78913, 0.11418]),
];

fn newcomer() -> Table {
    let labels = Table::new().with_labels("sex", ["male"]).unwrap();
    let numbers = [("age", 61.5), ("bmi", 31.0), ("sbp", 140.0), ("prs", 0.7)];
    numbers.into_iter().fold(labels, |table, (name, value)| table.with_numbers(name, [value]).unwrap())
}

/// One row has no mean, knots or breaks of its own, so its prediction shows that those were saved.
async fn fits_and_saved_predictions_are_mgcvs(engine: Engine) {
    let file = tempfile::NamedTempFile::new().unwrap();
    for (formula, family, [reml, edf, aic, eta, se]) in MGCV {
        let fit = fitted(&engine, &model(&TABLE, formula, family, None).unwrap()).await;
        assert_near(formula, fit.reml, reml, 1e-3);
        assert_near(formula, fit.edf_total, edf, 1e-2);
        assert_near(formula, fit.aic_corrected, aic, 3e-2);
        fit.predictor.unwrap().save(file.path()).unwrap();
        let saved = Predictor::load(file.path()).unwrap();
        let new = saved.predict(&engine, newcomer(), &Wanted::default()).await.unwrap().fitted;
        assert_near(formula, new.eta[0], eta, 2e-3 * se);
        assert_near(formula, new.eta_se[0], se, 2e-3 * se);
    }
}

async fn a_shrinking_basis_lets_noise_vanish(engine: Engine) {
    let table =
        Table::clone(&TABLE).with_numbers("noise", (0..3000).map(|i| f64::from(i * 37 % 101))).unwrap();
    for (basis, edf) in [("cr", 0.99..3.0), ("cs", 0.0..0.5), ("ts", 0.0..0.5)] {
        let formula = format!("sbp ~ age + s(noise, bs='{basis}')");
        let fit = fitted(&engine, &model(&table, &formula, "gaussian", None).unwrap()).await;
        assert!(edf.contains(&fit.smooths[0].edf), "{basis}: {}", fit.smooths[0].edf);
    }
}

async fn a_curve_that_the_basis_misses_is_reported(engine: Engine) {
    let rng = &mut fastrand::Rng::with_seed(3);
    let x = Vec::from_iter((0..3000).map(|_| rng.f64()));
    let y = Vec::from_iter(x.iter().map(|x| (100.0 * x).sin() + 2.0 * rng.f64()));
    let table = Table::new().with_numbers("x", x).unwrap().with_numbers("y", y).unwrap();
    for (formula, warns) in [("y ~ s(x, bs='cr')", true), ("y ~ s(x, bs='cr', k=150)", false)] {
        let fit = fitted(&engine, &model(&table, formula, "gaussian", None).unwrap()).await;
        assert_eq!(fit.warnings.iter().any(|own| own.concern == Concern::SmallBasis), warns, "{formula}");
    }
}

on_cpu_and_gpu!(
    fits_and_saved_predictions_are_mgcvs,
    a_shrinking_basis_lets_noise_vanish,
    a_curve_that_the_basis_misses_is_reported
);

#[test]
fn knots_and_a_subset_are_mgcvs() {
    let fit = Folder::new().fit(
        "y ~ s(bmi, bs='cr', k=5) + s(age, bs='cc', k=6)",
        "--family;binomial;--knots;bmi=15,22,27,33,50;--knots;age=30,80;--subset;sex == 'male' & prs > -1",
    );
    assert_has(&fit, 3e-6, &[("/reml", 350.13978), ("/n", 1145.0), ("/dropped/excluded", 1855.0)]);
    assert_has(&fit, 2e-3, &[("/edf_total", 4.00803)]);
}

#[test]
fn a_row_that_logic_decides_is_kept_though_an_operand_is_missing() {
    let folder = Folder::new();
    std::fs::write(folder.path("gaps.csv"), "y,a,b\n1,NA,1\n3,NA,0\n2,1,0\n5,0,0\n4,0,1\n8,1,1\n").unwrap();
    for (term, rows) in [("a > 0 | b > 0", 5), ("a > 0 & b > 0", 5), ("a %in% c(1)", 6), ("a + b", 4)] {
        assert_eq!(folder.json(&format!("fit;@gaps.csv;--formula;y ~ I({term})"))["n"], rows, "{term}");
    }
}

#[test]
fn all_of_a_formulas_problems_come_at_once() {
    let error = "y ~ s(x, bs='zz') + polly(z, 2) + ns(w, df=0)".parse::<Formula>().unwrap_err().to_string();
    assert!(["`zz`", "`poly`", "`df`"].iter().all(|words| error.contains(words)), "{error}");
    let (code, _, stderr) = Folder::new().run(&format!("fit;{COHORT};--formula;y ~ agee + s(bmii)"));
    assert!(code == 2 && stderr.contains("agee") && stderr.contains("bmii"), "{stderr}");
}

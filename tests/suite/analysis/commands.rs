//! Intervals, residuals and tests of a fit, and the commands that take a saved model.

use std::fs;

use super::{Folder, TABLE, assert_has};
use crate::{
    cli::COHORT,
    support::assert_near,
    traits::command::{Row, table},
};

const FULL: &str = "y ~ sex + centre + s(age, bs='cr') + s(prs, bs='cr')";

fn number(row: &Row, column: &str) -> f64 {
    row[column].parse().unwrap()
}

#[test]
fn intervals_are_lms() {
    let folder = Folder::new();
    let fit = folder.fit("sbp ~ age + sex", "--level;0.9;--fitted;@fitted.csv");
    assert_has(&fit, 1e-7, &[("/parametric/age/low", 0.77966769), ("/parametric/age/high", 0.91105565)]);
    let first = &table(&folder.path("fitted.csv"))[0];
    assert_near("low", number(first, "mu_low"), 140.15782, 1e-5);
    assert_near("high", number(first, "mu_high"), 141.80249, 1e-5);
    folder.refuses(&format!("fit;{COHORT};--formula;sbp ~ age;--exponentiate"), "log or logit link");

    let own = &folder.fit("y ~ prs", "--family;binomial;--exponentiate")["parametric"]["prs"];
    assert_has(own, 1e-12, &[("/odds_ratio/low", own["low"].as_f64().unwrap().exp())]);
}

#[test]
fn residuals_are_those_of_mgcv_and_coxph() {
    let folder = Folder::new();
    for (formula, family, wanted) in [
        (
            FULL,
            "binomial",
            &[("residual", 0.983733), ("residual_pearson", 7.77644), ("residual_deviance", 2.870052)][..],
        ),
        ("Surv(age, y) ~ prs + sex", "cox", &[("residual", 0.9911425), ("residual_deviance", 2.733256)]),
    ] {
        folder.fit(formula, &format!("--family;{family};--fitted;@fitted.csv"));
        let second = &table(&folder.path("fitted.csv"))[1];
        assert_eq!(number(second, "y"), 1.0);
        wanted.iter().for_each(|&(name, want)| assert_near(name, number(second, name), want, 1e-4 * want));
    }
}

#[test]
fn tests_of_terms_and_of_models_are_anovas() {
    let folder = Folder::new();
    let full = folder.fit(FULL, "--family;binomial;--save;@full.json");
    assert_has(
        &full["term_tests"]["centre"],
        1e-4,
        &[("/df", 21.0), ("/statistic", 14.69748), ("/p", 0.83782)],
    );
    let crossed = folder.fit("sbp ~ sex * centre + age + bmi", "--save;@sbp.json");
    assert_has(&crossed["term_tests"]["sex:centre"], 2e-5, &[("/statistic", 0.99712), ("/p", 0.46307)]);
    let bent = folder.fit("I((age - 55)^2 + sbp) ~ s(age) + s(bmi)", "--level;0.95");
    let p = |label: &str| bent["term_tests"][format!("non-linear s({label})")]["p"].as_f64().unwrap();
    assert!(p("age") < 1e-20 && p("bmi") > 0.01, "{}", bent["term_tests"]);

    let less = "y ~ sex + centre + s(age, bs='cr')";
    folder.fit(less, "--family;binomial;--save;@less.json");
    let compared = folder.json("compare;@less.json;@full.json");
    assert_has(&compared, 2e-3, &[("/df", 3.96650), ("/statistic", 27.7155)]);
    assert!(
        compared["reml"].is_null() && compared["warnings"][0].as_str().unwrap().contains("`--method ML`")
    );
    folder.fit(less, "--family;binomial;--subset;age > 45;--save;@older.json");
    folder.refuses("compare;@older.json;@full.json", "different rows");
    folder.refuses("compare;@sbp.json;@full.json", "different responses");

    for (name, fixed) in [("a", "1"), ("b", "bmi")] {
        folder.fit(
            &format!("sbp ~ {fixed} + (1 | floor(age / 5)) + (1 | sex)"),
            &format!("--method;ML;--save;@{name}.json"),
        );
    }
    assert_has(&folder.json("compare;@a.json;@b.json"), 1e-5, &[("/statistic", 134.78885), ("/df", 1.0)]);
}

#[test]
fn models_that_differ_in_more_than_their_terms_get_no_test() {
    let folder = Folder::new();
    let group = "floor(age)";
    for (first, second, words) in [
        (
            "I(floor(bmi / 9)) ~ 1;--family;negbin;--theta;2",
            "I(floor(bmi / 9)) ~ prs;--family;negbin",
            "parameters",
        ),
        ("bmi ~ 1;--family;tweedie;--power;1.7", "bmi ~ prs;--family;tweedie;--power;1.2", "parameters"),
        (
            &*format!("y ~ (1 | {group});--family;binomial;--integrate;laplace"),
            &*format!("y ~ (1 | {group}) + (1 | sex);--family;binomial"),
            "quadrature",
        ),
    ] {
        folder.fit(first, "--save;@a.json");
        folder.fit(second, "--save;@b.json");
        let compared = folder.json("compare;@a.json;@b.json");
        assert!(compared["test"].is_null() && compared["warnings"].to_string().contains(words), "{compared}");
    }
    folder.fit(&format!("y ~ (1 | {group})"), "--family;binomial;--save;@a.json");
    assert_eq!(folder.json("compare;@a.json;@b.json")["df"], 1.0);
}

#[test]
fn strata_can_be_compared_only_by_their_risks() {
    let folder = Folder::new();
    folder.fit("Surv(age, y) ~ prs + strata(sex)", "--family;cox;--save;@cox.json");
    let pair = "contrast;@cox.json;--at;sex=male;--against;sex=female";
    folder.refuses(pair, "another stratum");
    assert!(folder.json(&format!("{pair};--of;risk:65"))["estimates"][0]["se"].as_f64().unwrap() > 0.0);
}

#[test]
fn terms_that_the_strata_explain_change_nothing() {
    let folder = Folder::new();
    let fit = |more: &str| {
        folder.fit(&format!("Surv(age, y) ~ prs + strata(floor(sbp / 9)){more}"), "--family;cox")
    };
    let want = fit("")["parametric"]["prs"]["estimate"].as_f64().unwrap();
    for more in [" + (1 | floor(sbp / 9))", " + s(floor(sbp / 9), k=5)"] {
        assert_has(&fit(more), 1e-6, &[("/parametric/prs/estimate", want)]);
    }
}

/// The figures are from mgcv's `lpmatrix` and `Vp`.
#[test]
fn contrasts_are_the_delta_methods() {
    let folder = Folder::new();
    folder.fit(FULL, "--family;binomial;--save;@model.json");
    let pair = "contrast;@model.json;--at;sex=male;--at;age=65;--against;sex=female;--against;age=50";
    for (line, wanted) in [
        (
            format!("{pair};--exponentiate"),
            &[("/estimate", 1.658814), ("/se", 0.212972), ("/ratio/0", 5.25308)][..],
        ),
        (
            format!("{pair};--of;response"),
            &[("/estimate", 0.0740277), ("/se", 0.0251005), ("/ratio/0", 4.85660)],
        ),
        ("contrast;@model.json;--at;prs=1;--slope;prs".into(), &[("/estimate", 0.451099), ("/se", 0.155096)]),
    ] {
        assert_has(&folder.json(&line)["estimates"][0], 3e-4, wanted);
    }
    folder.refuses("contrast;@model.json;--at;sex=mail", "mail");
    folder.refuses("contrast;@model.json;--at;aeg=50", "`age`");
    folder.refuses("contrast;@model.json;--slope;sex", "no slope");

    assert_eq!(folder.run("plot;@model.json;--term;age;--of;response;--at;sex=male;--data;@curve.csv").0, 0);
    let point = &table(&folder.path("curve.csv"))[30];
    let at = folder.json(&format!("contrast;@model.json;--at;sex=male;--at;age={};--of;mu", point["x"]));
    assert_has(
        &at["estimates"][0],
        1e-9,
        &[("/estimate", number(point, "estimate")), ("/low", number(point, "low"))],
    );
}

#[test]
fn a_check_has_mgcvs_concurvity() {
    let folder = Folder::new();
    folder.fit("y ~ sex + s(age, bs='cr') + s(sbp, bs='cr')", "--family;binomial;--save;@model.json");
    let check = folder.json(&format!("check;@model.json;{COHORT};--plot;@check.svg"));
    let wanted = [("/worst", 0.152587), ("/observed", 0.0592409), ("/estimate", 0.0200218)];
    assert_has(&check["concurvity"][1], 1e-3, &wanted);
    assert!(check["warnings"][0].is_null() && check["bases"][0]["p"].as_f64().unwrap() > 0.01, "{check}");
    assert!(fs::read_to_string(folder.path("check.svg")).unwrap().contains("Mean residual along s(sbp)"));
}

#[test]
fn metrics_are_those_of_glm_and_concordance() {
    let folder = Folder::new();
    folder.fit("y ~ sex + prs + bmi", "--family;binomial;--subset;age < 55;--save;@model.json");
    let wanted = [
        ("/deviance", 1658.1609),
        ("/auc", 0.61303681),
        ("/brier", 0.069552923),
        ("/calibration/intercept", 0.75039339),
        ("/calibration/slope", 0.68304425),
    ];
    assert_has(&folder.json(&format!("predict;@model.json;{COHORT};--metrics"))["metrics"], 1e-6, &wanted);
    folder.fit("Surv(age, y) ~ prs + sex", "--family;cox;--save;@cox.json");
    let metrics = &folder.json(&format!("predict;@cox.json;{COHORT};--metrics;--times;60"))["metrics"];
    assert_has(metrics, 1e-6, &[("/concordance", 0.61796924)]);
    assert!((0.5..0.75).contains(&metrics["times"]["60"]["auc"].as_f64().unwrap()), "{metrics}");
}

#[test]
fn an_export_predicts_and_holds_nobodys_values() {
    let folder = Folder::new();
    // These values are unlike any round number, or any coefficient.
    let [age, bmi] =
        ["age", "bmi"].map(|name| Vec::from_iter(TABLE.numbers(name).unwrap().iter().map(|x| x + 0.001237)));
    let [y, sbp] = ["y", "sbp"].map(|name| TABLE.numbers(name).unwrap());
    let rows =
        (0..y.len()).map(|i| format!("person{},{},{},{:.6},{:.6}\n", i / 5, y[i], sbp[i], age[i], bmi[i]));
    fs::write(folder.path("people.csv"), format!("id,y,sbp,age,bmi\n{}", String::from_iter(rows))).unwrap();
    fs::write(folder.path("new.csv"), "id,age,bmi\nx,48,22\nx,66,35\n").unwrap();
    for (formula, family, more, column) in [
        ("sbp ~ s(age) + ns(bmi, 3) + (1 | id)", "gaussian", "", "eta"),
        ("y ~ s(age, bmi, k=12)", "binomial", "", "eta"),
        ("sbp ~ te(age, bmi) + rank_normal(bmi)", "gamma", "", "eta"),
        ("Surv(age, y) ~ s(bmi, bs='cr')", "cox", ";--times;65", "risk:65"),
    ] {
        folder.json(&format!("fit;@people.csv;--formula;{formula};--family;{family};--save;@model.json"));
        assert_eq!(folder.run("export;@model.json;--out;@export.json").0, 0, "{formula}");
        let reveals = |name: &str| {
            let text = fs::read_to_string(folder.path(name)).unwrap();
            let mut numbers = text
                .split(|c: char| !c.is_ascii_digit() && c != '.')
                .filter_map(|word| word.parse::<f64>().ok());
            text.contains("person")
                || numbers.any(|x| x > 10.0 && age.iter().chain(&bmi).any(|own| (own - x).abs() < 1e-8))
        };
        assert!(reveals("model.json") && !reveals("export.json"), "{formula}");
        let [ours, theirs] = ["model", "export"].map(|name| {
            folder.json(&format!("predict;@{name}.json;@new.csv;--out;@out.csv{more}"));
            table(&folder.path("out.csv"))
        });
        for (ours, theirs) in ours.iter().zip(&theirs) {
            let se = number(ours, &format!("{column}_se"));
            assert_near(
                formula,
                number(theirs, column),
                number(ours, column),
                if more.is_empty() { 0.05 * se } else { se },
            );
        }
    }
    folder.json("fit;@people.csv;--formula;sbp ~ I(bmi > 48);--save;@rare.json");
    folder.refuses("export;@rare.json;--out;@export.json", "an export needs 5");
    folder.json("fit;@people.csv;--formula;I(bmi > 48) ~ age;--family;binomial;--save;@rare.json");
    folder.refuses("export;@rare.json;--out;@export.json", "an export needs 5");
    folder.json("fit;@people.csv;--id;id;--formula;sbp ~ id;--save;@named.json");
    folder.refuses("export;@named.json;--out;@export.json", "is an ID");
}

#[test]
fn an_export_keeps_the_errors_that_frailties_add_and_none_of_their_levels() {
    let folder = Folder::new();
    fs::write(folder.path("new.csv"), "bmi\n27\n").unwrap();
    folder.fit("Surv(age, y) ~ bmi + (1 | floor(prs))", "--family;cox;--save;@model.json");
    assert_eq!(folder.run("export;@model.json;--out;@export.json").0, 0);
    for from in ["", ";--from;55"] {
        let [ours, theirs] = ["@model.json;--exclude;floor(prs)", "@export.json"].map(|model| {
            folder.json(&format!("predict;{model};@new.csv;--out;@out.csv;--times;65{from}"));
            let row = &table(&folder.path("out.csv"))[0];
            number(row, "risk:65_se") / number(row, "risk:65")
        });
        assert_near(from, theirs, ours, 0.02 * ours);
    }
    folder.fit("sbp ~ age + s(centre, bs='re', by=sex)", "--save;@model.json");
    assert_eq!(folder.run("export;@model.json;--out;@export.json").0, 0);
    assert!(!fs::read_to_string(folder.path("export.json")).unwrap().contains("female"));
}

#[test]
fn an_exported_spline_goes_on_as_it_did_beyond_the_data() {
    let folder = Folder::new();
    fs::write(folder.path("new.csv"), "age\n33\n78\n").unwrap();
    folder.fit("sbp ~ bs(age, df=5)", "--save;@model.json");
    assert_eq!(folder.run("export;@model.json;--out;@export.json").0, 0);
    let [ours, theirs] = ["model", "export"].map(|name| {
        folder.json(&format!("predict;@{name}.json;@new.csv;--out;@out.csv"));
        table(&folder.path("out.csv"))
    });
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert_near("eta", number(theirs, "eta"), number(ours, "eta"), 0.01 * number(ours, "eta_se"));
    }
}

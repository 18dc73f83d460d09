//! The command line, against figures that lme4 2.0-6 gave for the simulated cohort in `examples/`.

use std::fs;

use serde_json::Value;

use crate::{
    cli::{COHORT, fitgraph},
    support::assert_near,
    traits::command::table,
};

fn fit(formula: &str, more: &[&str]) -> (i32, String, String) {
    fitgraph(&[&["fit", COHORT, "--formula", formula], more].concat())
}

fn json(formula: &str, more: &[&str]) -> Value {
    let (code, stdout, stderr) = fit(formula, &[more, &["--json"]].concat());
    assert_eq!((code, &*stderr), (0, ""));
    serde_json::from_str(&stdout).unwrap()
}

#[track_caller]
fn assert_has(fit: &Value, wanted: &[(&str, f64)]) {
    for &(key, want) in wanted {
        assert_near(key, fit.pointer(key).and_then(Value::as_f64).unwrap_or(f64::NAN), want, 2e-4);
    }
}

#[test]
fn fits_on_the_boundary_match_lmer() {
    let crossed = json("sbp ~ age + (prs | centre) + (1 | centre:floor(age / 5)) + (1 | sex)", &[]);
    assert_has(
        &crossed,
        &[
            ("/reml", 12769.9595),
            ("/parametric/age/se", 0.0411129),
            ("/random/centre:floor(age~15)/sd/(Intercept)", 0.881514),
            ("/random/centre/sd/prs", 0.0),
            ("/random/sex/sd/(Intercept)", 4.029980),
        ],
    );
    assert_eq!(["centre", "sex"].map(|group| &crossed["random"][group]["singular"]), [true, false]);

    let folder = tempfile::tempdir().unwrap();
    let [effects, model, new, out] = ["effects.csv", "model.json", "new.csv", "out.csv"]
        .map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    let slopes = json("bmi ~ sbp + (sex | floor(age * 0.2))", &["--effects", &effects, "--save", &model]);
    assert_has(&slopes, &[("/reml", 8695.51142), ("/parametric/(Intercept)/se", 0.664439)]);
    let group = &slopes["random"]["floor(age * 0.2)"];
    assert_has(
        group,
        &[
            ("/sd/(Intercept)", 0.639101),
            ("/sd/sexmale", 0.333128),
            ("/correlation/(Intercept),sexmale", -1.0),
        ],
    );
    let first =
        table(&effects).into_iter().find(|row| row["level"] == "8" && row["effect"] == "sexmale").unwrap();
    assert_near("effect", first["estimate"].parse().unwrap(), -0.305127, 1e-4);

    fs::write(&new, "sbp\n100\n").unwrap();
    let predict = |term| fitgraph(&["predict", &model, &new, "--out", &out, "--exclude", term]);
    assert_eq!(predict("(sex | floor(age * 0.2))").0, 0);
    assert_near("eta", table(&out)[0]["eta"].parse().unwrap(), 20.018448 + 5.454659, 1e-4);
    let (code, _, stderr) = predict("sbp");
    assert!(code == 2 && stderr.contains("is not one of the model's random effects"), "{stderr}");
}

#[test]
fn the_summary_says_how_the_effects_were_integrated() {
    for (formula, more, method, words) in [
        ("y ~ prs + (1 | centre)", &[][..], "quadrature", "centre are integrated out by adaptive quadrature"),
        ("y ~ prs + (1 | centre)", &["--integrate", "laplace"], "laplace", "by Laplace's method"),
        ("y ~ prs + s(centre, bs='re')", &[], "laplace", "by Laplace's method"),
        ("y ~ prs + s(centre, bs='re')", &["--integrate", "quadrature"], "quadrature", "adaptive quadrature"),
    ] {
        let more = [&["--family", "binomial"], more].concat();
        assert_eq!(json(formula, &more)["integration"], method);
        assert!(fit(formula, &more).1.contains(words), "{formula}");
    }
}

#[test]
fn fractional_degrees_of_freedom_are_printed_rounded() {
    let (_, stdout, _) = fit("sbp ~ s(age) + s(bmi) + (1 | centre)", &[]);
    let line = stdout.lines().find_map(|line| line.strip_prefix("non-linear s(age)")).unwrap();
    assert_eq!(line.split_whitespace().next().unwrap().len(), "1.234".len(), "{line}");
}

#[test]
fn a_border_that_cannot_fit_is_refused_with_its_bytes() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("pairs.csv");
    let rows = (0..900_000).map(|i| format!("{},{},{}\n", i % 17, i / 2, i % 400_001));
    fs::write(&path, String::from("y,user,item\n") + &String::from_iter(rows)).unwrap();
    let (_, _, stderr) =
        fitgraph(&["fit", path.to_str().unwrap(), "--formula", "y ~ (1 | user) + (1 | item)"]);
    let bytes = stderr.split(' ').find_map(|word| word.parse::<u64>().ok());
    assert!(stderr.contains("out of memory") && bytes > Some(8 * 400_000 * 400_000), "{stderr}");
}

#[test]
fn what_cannot_be_fitted_is_refused_with_its_remedy() {
    for (formula, more, words) in [
        ("sbp ~ (age | centre)", &["--family", "gaulss"][..], "write `||`"),
        ("Surv(age, y) ~ (prs | centre)", &["--family", "cox"], "in a Cox model"),
        ("sbp ~ (1 | centre)", &["--family", "gamma", "--integrate", "quadrature"], "`--integrate laplace`"),
        ("sbp ~ (age + I(2 * age) | centre)", &[], "collinear"),
        ("sbp ~ (centre | sex)", &[], "can have 12"),
        ("sbp ~ (age | prs:bmi)", &[], "cannot be told from the residual"),
        ("y ~ (1 | prs:bmi)", &["--family", "binomial"], "cannot be told from the residual"),
        ("sbp ~ s(age, sex, centre, bs='fs')", &[], "several factors"),
    ] {
        let (code, _, stderr) = fit(formula, more);
        assert!(code == 2 && stderr.contains(words), "{formula}: {stderr}");
    }
}

#[test]
fn a_model_may_have_no_coefficient() {
    assert_has(&json("I(sbp - 137) ~ 0 + (1 | floor(age * 10))", &[]), &[("/reml", 12955.32516)]);
}

//! The command line, on the simulated cohort in `examples/`.

use std::{fs, process::Command};

use serde_json::Value;

use crate::support::assert_near;

const COHORT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/simulated-cohort.csv");
const FORMULA: &str = r#"y ~ sex + s(age, bs="cr", k=20) + s(bmi, bs="cr") + s(prs, bs="cr")"#;

/// The exit code, standard output and standard error of `fit`, with every GPU hidden.
fn fit(args: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fitgraph"));
    let output = command
        .arg("fit")
        .args(args)
        .env("CUDA_VISIBLE_DEVICES", "")
        .env_remove("FITGRAPH_GPU")
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

fn fit_cohort(more: &[&str]) -> (i32, String, String) {
    fit(&[&[COHORT, "--formula", FORMULA, "--family", "binomial"], more].concat())
}

/// The figures are those of mgcv 1.8-41's `gam(method = "REML")` on the same file.
#[test]
fn the_example_gives_mgcvs_answers() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("fitted.csv");
    let (code, stdout, stderr) = fit_cohort(&["--json", "--fitted", path.to_str().unwrap()]);
    assert_eq!((code, stderr.as_str()), (0, ""));
    let json: Value = serde_json::from_str(&stdout).unwrap();
    for (key, want, allowed) in [
        ("/reml", 745.886671, 1e-4),
        ("/deviance", 1480.121474, 1e-3),
        ("/null_deviance", 1593.277357, 1e-5),
        ("/edf_total", 7.293660, 1e-3),
        ("/parametric/(Intercept)/estimate", -2.957426, 1e-5),
        ("/parametric/sexmale/se", 0.143213, 1e-5),
        ("/parametric/sexmale/p", 7.512393e-4, 1e-7),
        ("/edf/s(age)", 1.0, 1e-3),
        ("/edf/s(prs)", 2.633576, 1e-3),
        ("/sp/s(bmi)", 2167.914, 1.0),
        ("/smooth_p/s(bmi)", 2.187011e-3, 2e-5),
        ("/beta/2", -0.738516, 1e-4),
    ] {
        assert_near(key, json.pointer(key).unwrap().as_f64().unwrap(), want, allowed);
    }
    assert_eq!(json["execution"]["path"], "cpu");
    assert!(json["execution"]["reason"].as_str().unwrap().len() > 10);

    let text = fs::read_to_string(path).unwrap();
    let first: Vec<f64> =
        text.lines().nth(1).unwrap().split(',').map(|field| field.parse().unwrap()).collect();
    assert_eq!((text.lines().next(), text.lines().count(), first[0]), (Some("row,eta,eta_se,mu"), 3001, 1.0));
    for (got, want) in first[1..].iter().zip([-2.631405, 0.155191, 0.067144]) {
        assert_near("the first row", *got, want, 1e-4);
    }
}

#[test]
fn the_summary_has_mgcvs_sections() {
    let (_, summary, _) = fit_cohort(&[]);
    for part in
        ["Link function: logit", "Pr(>|z|)", "\nsexmale ", "Chi.sq", "\ns(bmi) ", "-REML = ", "n = 3000"]
    {
        assert!(summary.contains(part), "{part} is not in\n{summary}");
    }
}

#[test]
fn a_required_gpu_that_is_missing_exits_3_and_leaves_old_output_alone() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("fitted.csv");
    fs::write(&path, "old").unwrap();
    for mode in ["required", "force"] {
        let (code, stdout, stderr) = fit_cohort(&["--gpu", mode, "--fitted", path.to_str().unwrap()]);
        assert!(code == 3 && stdout.is_empty() && stderr.contains("no CUDA d"), "{code}: {stderr}");
    }
    assert_eq!(
        (fs::read_to_string(&path).unwrap().as_str(), folder.path().read_dir().unwrap().count()),
        ("old", 1)
    );
}

#[test]
fn bad_input_exits_2_and_names_the_cause() {
    for (args, cause) in [
        (&[COHORT, "--formula", "y ~ agee"][..], "no column `agee`"),
        (&[COHORT, "--formula", "y ~ age +"], "at character 10"),
        (&[COHORT, "--formula", "bmi ~ age", "--family", "binomial"], "`bmi` is "),
        (&[COHORT, "--formula", "y ~ age", "--family", "cauchy"], "`cauchy`"),
        (&[COHORT, "--formula", "y ~ age", "--gpu", "maybe"], "`maybe`"),
        (&[COHORT, "--formula", "y ~ age", "--devices", "0,1"], "--devices"),
        (&[COHORT, "--formula", "y ~ age", "--fitted", "no/such/folder/out.csv"], "no/such/folder"),
        (&[COHORT], "--formula"),
        (&["absent.csv", "--formula", "y ~ age"], "absent.csv"),
        (&["--matrices", "absent"], "absent"),
    ] {
        let (code, stdout, stderr) = fit(args);
        assert!(code == 2 && stdout.is_empty() && stderr.contains(cause), "{args:?} gave {code}: {stderr}");
    }
}

#[test]
fn fitted_values_never_replace_the_data() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (path, size) = (file.path().to_str().unwrap(), fs::copy(COHORT, &file).unwrap());
    assert_eq!(fit(&[path, "--formula", "y ~ age", "--fitted", path]).0, 2);
    assert_eq!(fs::metadata(path).unwrap().len(), size);
}

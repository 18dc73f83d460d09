//! The command line, on the simulated cohort in `examples/`.

use std::{fs, process::Command};

use ndarray::{Array2, array};
use ndarray_npy::{read_npy, write_npy};
use serde_json::Value;

use crate::support::{CACHE, assert_near};

pub const COHORT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/simulated-cohort.csv");
const FORMULA: &str = r#"y ~ sex + s(age, bs="cr", k=20) + s(bmi, bs="cr") + s(prs, bs="cr")"#;

/// The exit code, standard output and standard error, with every GPU hidden.
pub fn fitgraph(args: &[&str]) -> (i32, String, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fitgraph"));
    command
        .args(args)
        .env("CUDA_VISIBLE_DEVICES", "")
        .env("FITGRAPH_CACHE", CACHE)
        .env_remove("FITGRAPH_GPU");
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    (output.status.code().unwrap(), stdout, stderr)
}

fn fit(args: &[&str]) -> (i32, String, String) {
    fitgraph(&[&["fit"], args].concat())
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
    assert_eq!(
        (text.lines().next(), text.lines().count(), first[0]),
        (
            Some(
                "row,eta,eta_se,mu,mu_se,eta_low,eta_high,mu_low,mu_high,y,residual,residual_pearson,residual_deviance"
            ),
            3001,
            1.0
        )
    );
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
        (&[COHORT, "--formula", "y ~ age", "--devices", "0,1", "--shares", "1"], "shares"),
        (&[COHORT, "--formula", "y ~ age", "--fitted", "no/such/folder/out.csv"], "no/such/folder"),
        (&[COHORT, "--formula", "y ~ age", "--join", COHORT], "--id"),
        (&[COHORT, "--formula", "y ~ age", "--na", "--json"], "COLUMN=CODE"),
        (&["--matrices", "absent", "--na", "-9"], "cannot be used with"),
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
    let (_, _, stderr) = fit_cohort(&["--join", path, "--id", "prs", "--fitted", path]);
    assert!(stderr.contains("would overwrite the data"), "{stderr}");
    assert_eq!(fs::metadata(path).unwrap().len(), size);
}

/// The cohort as PLINK's phenotypes, with two people more, and a spreadsheet's covariates in another order.
#[test]
fn the_example_gives_the_same_fit_from_two_files_in_other_dialects() {
    let cohort = fs::read_to_string(COHORT).unwrap();
    let (mut phenotypes, mut covariates) =
        (String::from("#FID\tIID\ty\nf\tlost\t1\nf\tnew\t-9\n"), Vec::new());
    for (i, line) in cohort.lines().skip(1).enumerate() {
        let (y, rest) = line.split_once(',').unwrap();
        phenotypes += &format!("f\t{i:05}\t{}\n", if y == "1" { 2 } else { 1 });
        covariates.insert(0, format!("{i:05};{}\r\n", rest.replace(',', ";").replace('.', ",")));
    }
    let header = "\u{feff}Covariates\r\n\r\neid;sex;centre;age;bmi;sbp;prs\r\nnew;male;c01;50;25;120;0\r\n";
    let folder = tempfile::tempdir().unwrap();
    let [main, other, out] =
        ["y.pheno", "x.csv", "out.csv"].map(|name| format!("{}/{name}", folder.path().display()));
    fs::write(&main, phenotypes).unwrap();
    fs::write(&other, format!("{header}{}", covariates.concat())).unwrap();
    let args = [&main, "--formula", FORMULA, "--family", "binomial", "--join", &other, "--id", "IID=eid"];

    let (code, _, stderr) = fit(&args);
    assert!(code == 2 && stderr.contains("`y` is -9 in 1 row") && stderr.contains("--case y=2"), "{stderr}");
    let (code, stdout, stderr) =
        fit(&[&args[..], &["--na", "-9", "--case", "y=2", "--json", "--fitted", &out]].concat());
    assert_eq!(code, 0, "{stderr}");
    let [got, want] =
        [stdout, fit_cohort(&["--json"]).1].map(|text| serde_json::from_str::<Value>(&text).unwrap());
    assert_eq!(got["beta"], want["beta"]);
    assert_eq!((&got["dropped"]["unmatched"], &got["dropped"]["missing"]), (&1.into(), &1.into()));
    assert!(got["warnings"][0].as_str().unwrap().contains("no partner for 1 of the 3002 rows"));
    let text = fs::read_to_string(out).unwrap();
    assert!(text.starts_with("IID,row,eta,eta_se,mu,mu_se,") && text.contains("deviance\n00000,3,-2.63"));
}

#[cfg(unix)]
#[test]
fn data_may_come_from_a_pipe_and_fitted_values_go_to_one() {
    let script = r#"cat "$1" | "$0" fit /dev/stdin --formula 'y ~ sex' --gpu off --fitted /dev/stdout"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_fitgraph"), COHORT]).env("FITGRAPH_CACHE", CACHE);
    let stdout = String::from_utf8(shell.output().unwrap().stdout).unwrap();
    assert!(stdout.contains("n = 3000") && stdout.contains("\n3000,0."), "{stdout:.500}");
}

/// A folder with a 2 × 2 system for the graph `solve`, and its path.
fn system(corner: f64) -> (tempfile::TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    write_npy(folder.path().join("matrix.npy"), &array![[[corner, 1.0], [1.0, 2.0]]]).unwrap();
    write_npy(folder.path().join("right.npy"), &array![[3i32, 3]]).unwrap();
    let path = folder.path().to_str().unwrap().into();
    (folder, path)
}

#[test]
fn run_writes_each_output_or_none() {
    let (_folder, inputs) = system(2.0);
    let outputs = format!("{inputs}/new/outputs");
    let (code, report, _) = fitgraph(&["run", "solve", "--inputs", &inputs, "--outputs", &outputs]);
    assert_eq!((code, &serde_json::from_str::<Value>(&report).unwrap()["ops"]["cholesky"]), (0, &1.into()));
    let solution: Array2<f64> = read_npy(format!("{outputs}/solution.npy")).unwrap();
    solution.iter().for_each(|&value| assert_near("the solution", value, 1.0, 1e-14));
    assert_eq!(fs::read_dir(&outputs).unwrap().count(), 3);

    let (_folder, inputs) = system(f64::NAN);
    let outputs = format!("{inputs}/outputs");
    for (more, want, cause) in [
        (&["solve"][..], 4, "not finite"),
        (&["solve", "--gpu", "required"], 3, "no CUDA"),
        (&["solve", "--set", "tries=3"], 2, "no parameter `tries`"),
        (&["solve", "--set", "tries"], 2, "NAME=VALUE"),
        (&["solev"], 2, "did you mean `solve`?"),
        (&["absent.toml"], 2, "absent.toml"),
        (&["pass"], 2, "x.npy"),
    ] {
        let (code, _, stderr) =
            fitgraph(&[&["run", "--inputs", &inputs, "--outputs", &outputs], more].concat());
        assert!(code == want && stderr.contains(cause), "{more:?} gave {code}: {stderr}");
        assert!(!fs::exists(&outputs).unwrap());
    }
}

#[test]
fn run_takes_a_users_graphs_and_parameters_and_writes_a_status() {
    let (folder, inputs) = system(0.25);
    let inner = "format = 1
        name = 'inner'
        params = { to = 0 }
        outputs = { out = 'i64' }
        steps = [{ op = 'fill', with = { value = '$to' }, writes = ['to = out'] }]";
    let outer = "format = 1
        name = 'outer'
        params = { to = 0 }
        inputs = { matrix = 'f64[f, p, p]' }
        outputs = { out = 'i64', status = 'status[f]' }
        locals = { factor = 'f64[f, p, p]', log_det = 'f64[f]' }
        steps = [
            { call = 'inner', with = { to = '$to' }, writes = ['out'] },
            { op = 'cholesky', reads = ['matrix'], writes = ['factor', 'log_det', 'status'] },
        ]";
    // As Notepad saves them.
    let [inner, outer] = [("inner", inner), ("outer", outer)].map(|(name, text)| {
        fs::write(folder.path().join(name), format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap();
        format!("{inputs}/{name}")
    });
    let (code, _, stderr) = fitgraph(&[
        "run",
        &outer,
        "--with",
        &inner,
        "--set",
        "to=7",
        "--inputs",
        &inputs,
        "--outputs",
        &inputs,
    ]);
    assert_eq!((code, stderr.as_str()), (0, ""));
    assert_eq!(read_npy::<_, ndarray::Array0<i64>>(format!("{inputs}/out.npy")).unwrap().into_scalar(), 7);
    assert_eq!(read_npy::<_, Array2<i64>>(format!("{inputs}/status.npy")).unwrap(), array![[1, 0, 2]]);
}

#[test]
fn devices_and_a_memory_limit_leave_the_fit_as_it_was() {
    let json = |more: &[&str]| -> Value {
        let (code, stdout, stderr) =
            fit(&[&[COHORT, "--formula", "y ~ sex + age + bmi + prs", "--gpu", "off", "--json"], more]
                .concat());
        assert_eq!(code, 0, "{stderr}");
        serde_json::from_str(&stdout).unwrap()
    };
    let [whole, split, streamed] =
        [&[][..], &["--devices", "0,0,0", "--shares", "3,0,1"], &["--memory-limit", "160kB"]].map(json);
    assert_eq!(split["execution"]["devices"].as_array().unwrap().len(), 3);
    assert!(streamed["execution"]["reason"].as_str().unwrap().ends_with("are streamed"));
    for got in [split, streamed] {
        assert_near("reml", got["reml"].as_f64().unwrap(), whole["reml"].as_f64().unwrap(), 1e-8);
    }
    for (limit, cause) in [("lots", "such as 500MB"), ("8", "`memory limit` is 8 bytes")] {
        let (code, _, stderr) = fit_cohort(&["--gpu", "off", "--memory-limit", limit]);
        assert!(code == 2 && stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn plan_shows_each_nodes_place_and_cost() {
    let (folder, inputs) = system(2.0);
    let (code, table, _) = fitgraph(&["plan", "solve", "--inputs", &inputs]);
    for part in [
        "Device: cpu",
        "Reason: the work is too small",
        "Peak memory: ",
        "Stream  Estimate",
        "cholesky: solve/factor/cholesky",
        "from an H100's nominal rates:\n  1 GPU ",
    ] {
        assert!(code == 0 && table.contains(part), "{part} is not in\n{table}");
    }
    let text = r#"format = 1
        name = 'g'
        outputs = { a = 'f64' }
        steps = [{ name = '"]; \', op = 'fill', writes = ['to = a'] }]"#;
    let graph = format!("{inputs}/odd.toml");
    fs::write(folder.path().join("odd.toml"), text).unwrap();
    let (_, dot, _) = fitgraph(&["plan", &graph, "--inputs", &inputs, "--dot", "--simulate", "90"]);
    for part in [r#"n0 [label="g/\"]; \\\nfill\n"#, "n0 -> n1", "simulated"] {
        assert!(dot.contains(part), "{part} is not in\n{dot}");
    }
}

#[test]
fn devices_lists_the_cpu_and_says_why_there_is_no_gpu() {
    let (code, stdout, stderr) = fitgraph(&["devices", "--json"]);
    let devices: Vec<Value> = serde_json::from_str(&stdout).unwrap();
    assert!(code == 0 && devices.len() == 1 && stderr.contains("no CUDA"), "{stderr}");
    assert!(devices[0]["rates"]["dense_flops"].as_f64().unwrap() > 0.0);
    assert_eq!(fitgraph(&["devices", "--gpu", "required"]).0, 3);
}

#[test]
fn run_names_the_input_at_fault_in_the_arrow_and_cell_graphs() {
    let folder = tempfile::tempdir().unwrap();
    let (inputs, outputs) = (folder.path().to_str().unwrap(), folder.path().join("outputs"));
    let save = |name: &str, shape: &[usize], value: f64| {
        write_npy(format!("{inputs}/{name}.npy"), &ndarray::ArrayD::from_elem(shape, value)).unwrap();
    };
    let expect = |more: &[&str], want: i32, cause: &str| {
        let (code, _, stderr) =
            fitgraph(&[&["run", "--inputs", inputs, "--outputs", outputs.to_str().unwrap()], more].concat());
        assert!(code == want && stderr.contains(cause), "{more:?} gave {code}: {stderr}");
    };
    save("cells", &[0, 6], 0.0);
    expect(&["cubic-cell-moments"], 0, "");
    for degree in ["25", "-1", "2.5", "many"] {
        expect(&["cubic-cell-moments", "--set", &format!("max_degree={degree}")], 2, "`max_degree`");
    }
    save("cells", &[3, 5], 0.0);
    expect(&["cubic-cell-moments"], 2, "`cells` is f64[3, 5], but must be f64[n, 6]");

    let shapes: [(_, &[_]); 7] = [
        ("d_blocks", &[4, 1, 1]),
        ("b_blocks", &[4, 1, 2]),
        ("g_t", &[4, 1]),
        ("c", &[2, 2]),
        ("g_beta", &[2]),
        ("ridge_t", &[]),
        ("ridge_beta", &[]),
    ];
    shapes.iter().for_each(|(name, shape)| save(name, shape, 1.0));
    expect(&["arrow-schur"], 0, "");
    expect(&["arrow-schur", "--set", "tries=0"], 4, "`arrow-schur/border`: block 0 is not positive definite");
    save("sizes", &[4], 2.0);
    expect(&["arrow-schur"], 2, "`sizes` is wrong at element 0: each must be from 0 to d");
    save("g_beta", &[3], 1.0);
    expect(&["arrow-schur"], 2, "`g_beta` is f64[3], but must be f64[k], where `b_blocks` has k = 2");
}

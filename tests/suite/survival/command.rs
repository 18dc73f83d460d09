//! The command line, against figures that survival 3.8-12 gave for the simulated cohort in `examples/`.

use std::fs;

use serde_json::Value;

use crate::{
    cli::{COHORT, fitgraph},
    support::assert_near,
    traits::command::table,
};

const LATE: &str = "Surv(floor(age), floor(age) + floor(sbp / 10), y)";

fn cox(data: &str, formula: &str, more: &[&str]) -> (i32, String, String) {
    fitgraph(&[&["fit", data, "--family", "cox", "--formula", formula], more].concat())
}

fn json(data: &str, formula: &str, more: &[&str]) -> Value {
    let (code, stdout, stderr) = cox(data, formula, &[more, &["--json"]].concat());
    assert_eq!(code, 0, "{stderr}");
    serde_json::from_str(&stdout).unwrap()
}

#[test]
fn fits_match_coxph_and_cox_zph() {
    let keys = [
        "/loglik",
        "/parametric/bmi/estimate",
        "/parametric/bmi/se",
        "/concordance",
        "/proportional_hazards/GLOBAL/statistic",
    ];
    let cases: [(_, _, &[_], _); 4] = [
        (
            LATE,
            "bmi + prs + strata(sex)",
            &[],
            [-1276.26739502, 0.01896509, 0.01406674, 0.57688628, 1.20077959],
        ),
        (
            "Surv(floor(age), y)",
            "bmi + sex",
            &["--ties", "breslow"],
            [-1491.61971255, 0.03753476, 0.01397254, 0.57437501, 1.29960204],
        ),
        (
            "Surv(age, y)",
            "bmi + sex + offset(prs)",
            &[],
            [-1509.78412853, 0.03479875, 0.01394888, 0.60588618, 1.26414601],
        ),
        (
            LATE,
            "bmi + sex",
            &["--cluster", "centre"],
            [-1440.73305636, 0.01973289, 0.01249639, 0.54900424, 0.63241030],
        ),
    ];
    for (left, right, more, wanted) in cases {
        let fit = json(COHORT, &format!("{left} ~ {right}"), more);
        for (key, want) in keys.into_iter().zip(wanted) {
            assert_near(&format!("{right}: {key}"), fit.pointer(key).unwrap().as_f64().unwrap(), want, 2e-6);
        }
    }
}

/// With `conf.type = "log-log"`, and `start.time = 60.5` for the last.
#[test]
fn predicted_survival_matches_survfit() {
    let folder = tempfile::tempdir().unwrap();
    let [model, new, out, plot] = ["model.json", "new.csv", "out.csv", "plot.svg"]
        .map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    json(COHORT, &format!("{LATE} ~ bmi + prs + strata(sex)"), &["--save", &model]);
    fs::write(&new, "sex,bmi,prs\nfemale,22,-1\nmale,35,2\n").unwrap();
    let cases: [(_, &[_], [[f64; 4]; 2]); 3] = [
        (
            60,
            &[],
            [
                [0.99146278, 0.00285855, 0.98356312, 0.99557435],
                [0.95900912, 0.01353927, 0.92212877, 0.97862322],
            ],
        ),
        (
            75,
            &[],
            [
                [0.95547805, 0.00808269, 0.93655828, 0.96884922],
                [0.81340800, 0.03257784, 0.73932036, 0.86829912],
            ],
        ),
        (
            75,
            &["--from", "60.5"],
            [
                [0.96370541, 0.00710471, 0.94681684, 0.97530076],
                [0.84817545, 0.02833283, 0.78265289, 0.89525598],
            ],
        ),
    ];
    for (time, more, wanted) in cases {
        let times = format!("{time},200");
        let (code, _, stderr) =
            fitgraph(&[&["predict", &model, &new, "--out", &out, "--times", &times], more].concat());
        assert_eq!(code, 0, "{stderr}");
        for (row, wanted) in table(&out).iter().zip(wanted) {
            let got = |name: String| row[&name].parse::<f64>().unwrap();
            for (part, want) in ["", "_se", "_low", "_high"].into_iter().zip(wanted) {
                assert_near(part, got(format!("survival:{time}{part}")), want, 1e-7);
            }
            assert_near("risk", got(format!("risk:{time}_high")), 1.0 - wanted[2], 1e-7);
            assert_eq!(row["survival:200"], "NA");
        }
    }
    assert_eq!(fitgraph(&["plot", &model, "--out", &plot, "--proportional-hazards"]).0, 0);
    assert!(fs::read_to_string(plot).unwrap().contains("prs"));
}

#[test]
fn dates_give_the_fit_of_days_and_traits_come_in_pairs() {
    let folder = tempfile::tempdir().unwrap();
    let [data, out] =
        ["data.csv", "out.csv"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    let line = |i: usize| {
        let [entry, exit] = [1 + i % 9, 10 + i * 7 % 19];
        format!("{},{entry},1969-02-{entry:02},{exit},1969-02-{exit},{1},{1}\n", i * 13 % 11, i % 3 % 2)
    };
    fs::write(&data, format!("x,from,start,a_end,b_end,a,b\n{}", String::from_iter((0..300).map(line))))
        .unwrap();
    let want = json(&data, "Surv(from, a_end, a) ~ x", &[])["loglik"].as_f64().unwrap();
    assert_near(
        "dates",
        json(&data, "Surv(start, b_end, b) ~ x", &[])["loglik"].as_f64().unwrap(),
        want,
        1e-9,
    );

    let (code, _, stderr) =
        cox(&data, "Surv(from, `*_end`, trait) ~ x", &["--traits", "a", "--results", &out]);
    assert_eq!(code, 0, "{stderr}");
    let row = &table(&out)[0];
    assert_near("trait", row["loglik"].parse().unwrap(), want, 1e-6);
    assert_eq!(row["events"], "100");
}

#[test]
fn a_wrong_time_or_event_is_refused_by_its_line_and_remedy() {
    let folder = tempfile::tempdir().unwrap();
    let data = folder.path().join("data.csv").to_str().unwrap().to_owned();
    fs::write(
        &data,
        "x,entry,exit,gap,event,status\n1,0,4,2,1,1\n3,2,2,1,0,2\n2,1,5,-1.5,1,1\n5,0,3,4,1,2\n",
    )
    .unwrap();
    for (formula, parts) in [
        ("Surv(entry, exit, event) ~ x", ["line 3", "not after its entry"]),
        ("Surv(gap, event) ~ x", ["line 4", "cannot be negative"]),
        ("Surv(exit, status) ~ x", ["line 3", "--case status=2"]),
        ("event ~ x", ["Surv(time, event)", "left side"]),
    ] {
        let (code, _, stderr) = cox(&data, formula, &[]);
        assert!(code == 2 && parts.iter().all(|part| stderr.contains(part)), "{formula}: {stderr}");
    }
    let (code, _, stderr) = fitgraph(&["fit", &data, "--formula", "Surv(exit, event) ~ x"]);
    assert!(code == 2 && stderr.contains("--family cox"), "{stderr}");
}

//! In a balanced design, the exact test of an effect between groups is that of the groups' means or slopes.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::{cli::fitgraph, support::assert_near, traits::command::table};

/// The groups, their effects, and the error allowed. These are in the design, an arrow and a sparse arrow. An arrow's Hessian
/// leaves out what lies between groups, which costs a degree of freedom for each of the three means.
const TRIALS: [(usize, &str, f64); 3] =
    [(9, "(1 | g)", 1e-3), (180, "(1 | g)", 3.0 / 177.0), (12, "(t | g)", 1e-3)];

/// Simulated visits in `rows.csv`, and each group's mean and slope in `means.csv`. `arm` and `dose` vary only between groups.
struct Trial {
    folder: TempDir,
    groups: usize,
    error: f64,
}

impl Trial {
    fn new(groups: usize, error: f64) -> Self {
        let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let (mut rows, mut means) = (String::from("y,t,arm,dose,g\n"), String::from("y,slope,arm,dose\n"));
        for g in 0..groups {
            let ([level, trend, dose], arm) =
                ([9.0, 3.0, 1.0].map(|size| size * rng.f64()), ["a", "b", "c"][g % 3]);
            let points = [-1.5, -0.5, 0.5, 1.5].map(|t| (t, level + trend * t + rng.f64()));
            rows.extend(points.map(|(t, y)| format!("{y},{t},{arm},{dose},{g}\n")));
            let [mean, slope] = points.iter().fold([0.0; 2], |[a, b], (t, y)| [a + y / 4.0, b + t * y / 5.0]);
            means += &format!("{mean},{slope},{arm},{dose}\n");
        }
        for (name, text) in
            [("rows.csv", &*rows), ("means.csv", &means), ("new.csv", "t,arm,g\n0,b,-1\n0,b,1\n")]
        {
            fs::write(folder.path().join(name), text).unwrap();
        }
        Self { folder, groups, error }
    }

    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).to_str().unwrap().into()
    }

    /// Gives any JSON that is printed. Each argument that is a file's name is in the folder.
    fn run(&self, arguments: &[&str]) -> Value {
        let is_file = |name: &str| [".csv", ".json", ".svg"].iter().any(|end| name.ends_with(end));
        let placed = Vec::from_iter(
            arguments.iter().map(|&own| if is_file(own) { self.path(own) } else { own.into() }),
        );
        let (code, stdout, stderr) = fitgraph(&Vec::from_iter(placed.iter().map(String::as_str)));
        assert_eq!(code, 0, "{arguments:?}: {stderr}");
        serde_json::from_str(&stdout).unwrap_or_default()
    }

    fn fit(&self, name: &str, formula: &str) -> Value {
        self.run(&[
            "fit",
            &format!("{name}.csv"),
            "--formula",
            formula,
            "--json",
            "--save",
            &format!("{name}.json"),
        ])
    }

    /// A number in the `out.csv` that a command writes.
    fn written(&self, arguments: &[&str], row: usize, column: &str) -> f64 {
        self.run(&[arguments, &["out.csv"]].concat());
        let number = table(&self.path("out.csv"))[row][column].parse().unwrap();
        fs::remove_file(self.path("out.csv")).unwrap();
        number
    }

    #[track_caller]
    fn assert_same(&self, what: &str, got: f64, want: f64) {
        assert_near(&format!("{} groups, {what}", self.groups), got, want, self.error * want.abs());
    }
}

fn at(json: &Value, key: &str) -> f64 {
    json.pointer(key).and_then(Value::as_f64).unwrap_or_else(|| panic!("{json} lacks {key}"))
}

#[test]
fn terms_are_tested_on_the_groups_degrees_of_freedom() {
    for (groups, effects, error) in TRIALS {
        let trial = Trial::new(groups, error);
        let mixed = trial.fit("rows", &format!("y ~ arm * t + {effects}"));
        let sides = [("y", ""), ("slope", ":t")];
        for (response, end) in &sides[..if effects == "(t | g)" { 2 } else { 1 }] {
            let exact = trial.fit("means", &format!("{response} ~ arm"));
            for key in ["/parametric/armb#/df", "/parametric/armb#/low", "/term_tests/arm#/p"] {
                trial.assert_same(key, at(&mixed, &key.replace('#', end)), at(&exact, &key.replace('#', "")));
            }
        }
        let both = |penalty: &str, key: &str| {
            let smooth = format!("y ~ s(dose, bs='cr', k=3, {penalty})");
            [trial.fit("rows", &format!("{smooth} + t + (1 | g)")), trial.fit("means", &smooth)]
                .map(|fit| at(&fit, key))
        };
        let [got, want] = both("fx=TRUE", "/smooth_p/s(dose)");
        trial.assert_same("a smooth", got, want);
        // However slight its penalty, REML takes the curved part for one more random effect, which raises the groups' variance.
        let [got, want] = both("sp=1e-9", "/term_tests/non-linear s(dose)/statistic");
        assert_near("a curve", got, want, want / groups as f64);
    }
}

#[test]
fn errors_of_clusters_have_the_clusters_degrees_of_freedom() {
    let trial = Trial::new(9, 1e-9);
    let want = at(&trial.fit("means", "y ~ 1"), "/parametric/(Intercept)/low");
    trial.assert_same(
        "the fit",
        at(&trial.fit("rows", "y ~ cluster(g)"), "/parametric/(Intercept)/low"),
        want,
    );
    trial.assert_same(
        "predict",
        trial.written(&["predict", "rows.json", "new.csv", "--out"], 0, "mu_low"),
        want,
    );
    let traits = ["fit", "rows.csv", "--formula", "~ cluster(g)", "--traits", "y", "--results"];
    trial.assert_same("--traits", trial.written(&traits, 0, "(Intercept)_low"), want);
}

#[test]
fn so_are_contrasts_plots_predictions_and_traits() {
    for (groups, effects, error) in TRIALS {
        let (trial, terms) = (Trial::new(groups, error), format!("~ arm * t + {effects}"));
        trial.fit("rows", &format!("y {terms}"));
        let exact = trial.fit("means", "y ~ arm");
        let [low, p] = ["low", "p"].map(|part| at(&exact, &format!("/parametric/armb/{part}")));
        let mean_low = trial.written(&["predict", "means.json", "new.csv", "--out"], 0, "eta_low");
        trial.run(&["export", "rows.json", "--out", "export.json"]);
        for model in ["rows.json", "export.json"] {
            let profile = ["contrast", model, "--at", "t=0", "--at", "arm=b"];
            let contrast = [&profile[..], &["--against", "arm=a", "--out"]].concat();
            let plot = ["plot", model, "--term", "arm", "--out", "arm.svg", "--data"];
            let means = ["plot", model, "--term", "arm", "--of", "eta", "--out", "arm.svg", "--data"];
            for (arguments, row, column, want) in [
                (&contrast[..], 0, "p", p),
                (&contrast, 0, "low", low),
                (&[&profile[..], &["--out"]].concat(), 0, "low", mean_low),
                (&plot, 1, "low", low),
                (&means, 1, "low", mean_low),
                (&["predict", model, "new.csv", "--out"], 0, "mu_low", mean_low),
            ] {
                trial.assert_same(&arguments.join(" "), trial.written(arguments, row, column), want);
            }
        }
        let excluded =
            trial.written(&["predict", "rows.json", "new.csv", "--exclude", "g", "--out"], 1, "eta_low");
        trial.assert_same("--exclude", excluded, mean_low);
        let traits = ["fit", "rows.csv", "--formula", &terms, "--traits", "y", "--results"];
        trial.assert_same("--traits", trial.written(&traits, 0, "armb_low"), low);
    }
}

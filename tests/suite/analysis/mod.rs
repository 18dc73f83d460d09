//! From a fit to a paper's tables. Figures are from mgcv 1.9-4, lme4 2.0-6 and survival, for the simulated cohort in `examples/`.

mod commands;
mod formulas;
mod options;
mod scans;

use std::sync::{Arc, LazyLock};

use fitgraph::table::Table;
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    cli::{COHORT, fitgraph},
    support::assert_near,
};

static TABLE: LazyLock<Arc<Table>> = LazyLock::new(|| {
    let columns = ["y", "sex", "centre", "age", "bmi", "sbp", "prs"];
    Table::read(COHORT.as_ref(), columns, &Default::default()).unwrap().into()
});

/// A folder for a command's files, which its arguments name as `@model.json`.
struct Folder(TempDir);

impl Folder {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    /// Semicolons go between the arguments.
    fn run(&self, line: &str) -> (i32, String, String) {
        let word = |word: &str| word.strip_prefix('@').map_or(word.into(), |name| self.path(name));
        let words = Vec::from_iter(line.split(';').map(word));
        fitgraph(&Vec::from_iter(words.iter().map(String::as_str)))
    }

    #[track_caller]
    fn json(&self, line: &str) -> Value {
        let (code, stdout, stderr) = self.run(&format!("{line};--json"));
        assert_eq!(code, 0, "{line}: {stderr}");
        serde_json::from_str(&stdout).unwrap()
    }

    #[track_caller]
    fn fit(&self, formula: &str, more: &str) -> Value {
        self.json(&format!("fit;{COHORT};--formula;{formula};{more}"))
    }

    #[track_caller]
    fn refuses(&self, line: &str, words: &str) {
        let (code, _, stderr) = self.run(line);
        assert!(code == 2 && stderr.contains(words), "{line}: {stderr}");
    }
}

/// The tolerance is relative.
#[track_caller]
fn assert_has(json: &Value, tolerance: f64, wanted: &[(&str, f64)]) {
    for &(key, want) in wanted {
        let got = json.pointer(key).and_then(Value::as_f64).unwrap_or(f64::NAN);
        assert_near(key, got, want, tolerance * want.abs());
    }
}

//! New rows are read as a model's own were, also if release 0.1.0 saved it.

use std::fs;

use serde_json::Value;

use super::{assert_says, parquet::durations};
use crate::cli::fitgraph;

struct Saved(tempfile::TempDir);

impl Saved {
    fn fit(data: impl AsRef<[u8]>, formula: &str, more: &[&str]) -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        fs::write(this.path("data"), data).unwrap();
        let args = ["fit", &this.path("data"), "--formula", formula, "--save", &this.path("model.json")];
        let (code, _, errors) = fitgraph(&[&args[..], more].concat());
        assert_eq!(code, 0, "{errors}");
        this
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    /// Takes out what release 0.1.0 did not save.
    fn into_first_release(self) -> Self {
        let mut model: Value = serde_json::from_slice(&fs::read(self.path("model.json")).unwrap()).unwrap();
        model["design"].as_object_mut().unwrap().remove("profile").unwrap();
        fs::write(self.path("model.json"), model.to_string()).unwrap();
        self
    }

    /// Each row's linear predictor.
    fn predict(&self, data: impl AsRef<[u8]>) -> Result<String, String> {
        fs::write(self.path("new"), data).unwrap();
        let (code, _, errors) =
            fitgraph(&["predict", &self.path("model.json"), &self.path("new"), "--out", &self.path("out")]);
        if code != 0 {
            return Err(errors);
        }
        let text = fs::read_to_string(self.path("out")).unwrap();
        let etas = text.lines().skip(1).map(|line| line.split(',').nth(1).unwrap().parse::<f64>());
        Ok(Vec::from_iter(etas.map(|eta| eta.map_or("NA".into(), |eta| format!("{eta:.1}")))).join(" "))
    }
}

#[test]
fn a_duration_predicts_alike_in_any_unit_and_as_its_integer_for_an_old_model() {
    let model = Saved::fit("y,s\n1,P1D\n3,P1D\n19,P10D\n21,P10D\n", "y ~ s", &[]);
    assert_eq!(model.predict(durations()).unwrap(), "3.0 20.0 60.0");
    assert_eq!(model.into_first_release().predict(durations()).unwrap(), "259200.0 1728000.0 5184000.0");
}

#[test]
fn dates_are_days_or_levels_as_they_were_in_the_fit() {
    let data = "y,t\n1,2024-01-01\n3,2024-01-01\n11,2024-01-11\n13,2024-01-11\n";
    let model = Saved::fit(data, "y ~ t", &[]);
    assert_eq!(model.predict("t\n2024-01-06 12:00:00\n").unwrap(), "7.5");
    assert_says(&model.predict("t\n45297\n").unwrap_err(), "`t` holds numbers, but held dates");
    let of_serial_numbers = Saved::fit("y,t\n1,45292\n3,45292\n11,45302\n", "y ~ t", &[]);
    assert_says(&of_serial_numbers.predict(data).unwrap_err(), "`t` holds dates, but held numbers");
    let of_levels = Saved::fit(data, "y ~ t", &["--text", "t"]).into_first_release();
    assert_eq!(of_levels.predict("t\n2024-01-11\n").unwrap(), "12.0");
}

#[test]
fn null_is_a_level_only_if_it_was_one() {
    let data = "y,g\n1,wt\n3,wt\n7,null\n9,null\n4,het\n6,het\n";
    assert_eq!(Saved::fit(data, "y ~ g", &[]).predict("g\nnull\n").unwrap(), "8.0");
    let without = data.replace("null", "NA");
    assert_eq!(Saved::fit(&without, "y ~ g", &[]).predict("g\nnull\nwt\n").unwrap(), "NA 2.0");
    let old = Saved::fit(&without, "y ~ I(g == 'wt')", &[]).into_first_release();
    assert_eq!(old.predict("g\nnull\nwt\n").unwrap(), "NA 2.0");
}

#[test]
fn negative_codes_are_refused_in_new_rows_only_if_the_fit_had_no_negative_values() {
    let (data, new) = ("y,x\n0,1\n2,1\n2,3\n4,3\n", "x\n1\n2\n-9\n");
    let model = Saved::fit(data, "y ~ x", &[]);
    assert_says(&model.predict(new).unwrap_err(), "`--na x=-9`…`--keep x=-9`");
    assert_eq!(model.into_first_release().predict(new).unwrap(), "1.0 2.0 -9.0");
    let kept = Saved::fit(format!("{data}-9,-9\n"), "y ~ x", &["--keep", "-9"]);
    assert_eq!(kept.predict(new).unwrap(), "1.0 2.0 -9.0");
}

#[test]
fn a_row_at_the_totals_gets_its_prediction() {
    let model = Saved::fit("y,x\n0,1\n2,1\n2,3\n4,3\n", "y ~ x", &[]);
    let rows = String::from_iter((101..=200).map(|x| format!("{x}\n")));
    assert!(model.predict(format!("x\n{rows}15050\n")).unwrap().ends_with("200.0 15050.0"));
}

/// A run of traits digests this text, so a table of results resumes only if it stays as release 0.1.0 had it.
#[test]
fn options_at_their_defaults_are_described_as_they_were() {
    let formula: fitgraph::model::Formula = "y ~ s(g, bs='re')".parse().unwrap();
    let mut options = formula.reading(&Default::default());
    options.kept = vec!["x=-1".parse().unwrap()];
    let want = "Options { missing: [], cases: [], decimal: None, text: [], id: [], join: [], loose_ids: false, \
                repeated_ids: false, ranks: rank 0 of 1 }";
    assert_eq!(format!("{options:?}"), want);
    options.sheets.push("Data".into());
    assert_ne!(format!("{options:?}"), want);
}

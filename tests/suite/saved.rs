//! `fit --save`, `predict` and `plot`, from the command line.

use std::fs;

use serde_json::Value;
use tempfile::TempDir;

use crate::cli::{COHORT, fitgraph};

const FORMULA: &str =
    r#"y ~ sex + bmi + s(age, k=5) + te(prs, sbp, k=3) + s(factor(round(2 * sbp)), bs="re")"#;

struct Folder(TempDir);

impl Folder {
    /// With `model.json` and `fitted.csv` in it.
    fn with_model(data: Option<&str>, formula: &str) -> Self {
        let this = Self(tempfile::tempdir().unwrap());
        let data = data.map_or(COHORT.into(), |text| this.write("data.csv", text));
        let (model, fitted) = (this.path("model.json"), this.path("fitted.csv"));
        let (code, _, errors) =
            fitgraph(&["fit", &data, "--formula", formula, "--save", &model, "--fitted", &fitted]);
        assert_eq!(code, 0, "{errors}");
        this
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    fn write(&self, name: &str, text: &str) -> String {
        fs::write(self.path(name), text).map(|()| self.path(name)).unwrap()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    fn predict(&self, data: &str, more: &[&str]) -> (i32, String, String) {
        fitgraph(
            &[&["predict", &self.path("model.json"), data, "--out", &self.path("out.csv")], more].concat(),
        )
    }
}

#[test]
fn the_training_rows_give_the_fitted_values_again() {
    let folder = Folder::with_model(None, FORMULA);
    assert_eq!(folder.predict(COHORT, &[]), (0, String::new(), String::new()));
    let [out, fitted] = ["out.csv", "fitted.csv"].map(|name| folder.read(name));
    assert!(out.lines().eq(fitted.lines().map(|line| line.rsplitn(5, ',').last().unwrap())));
    let (_, summary, _) =
        fitgraph(&["fit", COHORT, "--formula", FORMULA, "--start", &folder.path("model.json")]);
    for part in ["Variance components:", "\nResidual ", "AIC = ", "Converged after 0 REML steps"] {
        assert!(summary.contains(part), "{part}: {summary}");
    }
}

#[test]
fn the_codes_of_a_fit_apply_to_new_rows() {
    let folder = Folder(tempfile::tempdir().unwrap());
    let data = folder.write("data.csv", "y,sex\n1,1\n3,1\n10,2\n12,2\n50,9\n");
    let codes = ["--case", "sex=2", "--na", "9", "--save", &folder.path("model.json")];
    assert_eq!(fitgraph(&[&["fit", &data, "--formula", "y ~ sex"], &codes[..]].concat()).0, 0);
    let means = |text: &str, more: &[&str]| {
        assert_eq!(folder.predict(&folder.write("new.csv", text), more).0, 0);
        let mean = |line: &str| line.split(',').nth(1).unwrap().parse().map_or(-1.0, f64::round);
        Vec::from_iter(folder.read("out.csv").lines().skip(1).map(mean))
    };
    assert_eq!(means("sex\n1\n9\n2\n", &[]), [2.0, -1.0, 11.0]);
    assert_eq!(means("sex\n1\n0\n", &["--case", "sex=1"]), [11.0, 2.0]);
    assert_eq!(folder.predict(&folder.write("new.csv", "sex\n1\n0\n"), &[]).0, 2);
}

const TRICKY: &str =
    "<b>&\u{1},y,code\n1,1.5,01\n2,2.1,=a\n3,2.9,01\n4,4.4,=a\n5,5.0,1\n6,7.2,1\n7,7.1,x\n8,8.0,x\n9,9.5,z\n";

#[test]
fn ids_and_levels_keep_their_spelling_and_text_stays_text() {
    let folder = Folder::with_model(Some(TRICKY), "y ~ s(`<b>&\u{1}`, k=3) + factor(code)");
    let new = folder.write("new.csv", "who,code,<b>&\u{1}\n007,01,3\n=1+1,1,3\nc,1,\nd,1,30\n");
    let (code, json, warnings) = folder.predict(&new, &["--id", "who", "--terms", "--json"]);
    let (json, out): (Value, _) = (serde_json::from_str(&json).unwrap(), folder.read("out.csv"));
    assert_eq!(
        (code, &json["n"], &json["missing"], warnings.lines().count()),
        (0, &4.into(), &1.into(), 2),
        "{warnings}"
    );
    let lines = Vec::from_iter(out.lines().map(|line| Vec::from_iter(line.split(','))));
    assert_eq!(
        lines[0][..10].join(" "),
        "who row eta eta_se mu mu_se term:(Intercept) se:(Intercept) term:factor(code) se:factor(code)"
    );
    assert_eq!([lines[1][0], lines[2][0], lines[1][8], lines[3][2]], ["007", "'=1+1", "0.0", "NA"]);
    assert_ne!(lines[1][2], lines[2][2]);

    assert_eq!(fitgraph(&["plot", &folder.path("model.json"), "--out", &folder.path("out.svg")]).0, 0);
    let svg = folder.read("out.svg");
    assert!(
        svg.contains("s(&lt;b&gt;&amp; ), edf") && svg.contains("01 (reference)") && svg.contains("<polygon")
    );
    assert!(!svg.contains("<b>") && !svg.contains('\u{1}') && !svg.contains("NaN"));
}

#[test]
fn a_model_that_cannot_be_used_is_refused_with_the_cause() {
    let folder = Folder::with_model(None, "sbp ~ centre + s(age, bs='cr', k=4)");
    let whole = folder.read("model.json");
    for (text, cause) in [
        (whole[..whole.len() / 2].into(), "is damaged"),
        (whole.replace("\"fitgraph_model\":1", "\"fitgraph_model\":9"), "has format 9"),
        (whole.replace("\"natural\":[", "\"natural\":[1,"), "the parts of `s(age)`"),
        (whole.replace("\"cells\":[1,", "\"cells\":[99,"), "the parts of `centre`"),
        (whole.replace("\"covariance\":[", "\"covariance\":[1,"), "do not match"),
        ("{\"reml\": 1}".into(), "is not a saved model"),
    ] {
        folder.write("model.json", &text);
        let (code, _, message) = folder.predict(COHORT, &[]);
        assert!(code == 2 && message.contains("model.json") && message.contains(cause), "{cause}: {message}");
    }
    let model = folder.write("model.json", &whole);
    let (code, _, message) = folder.predict(&folder.write("new.csv", "age,centre\n50,c01\n50,c77\n"), &[]);
    assert!(code == 2 && message.contains("\"c77\" in line 3"), "{message}");
    assert!(!folder.0.path().join("out.csv").exists());
    assert_eq!((fitgraph(&["plot", &model, "--out", &model]).0, folder.read("model.json")), (2, whole));
}

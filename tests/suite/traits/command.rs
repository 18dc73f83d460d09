//! `fitgraph fit --traits`: choosing the traits, the table of results, and resuming.

use std::{collections::BTreeMap, fmt::Write, fs};

use serde_json::Value;
use tempfile::TempDir;

use crate::{
    cli::{COHORT, fitgraph},
    support::assert_near,
};

const FORMULA: &str = "~ sex + s(age, bs='cr')";

pub type Row = BTreeMap<String, String>;

/// `people.csv` has the example's covariates and `d0`. `pheno.tsv` has more traits, in another order.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        let (this, rng) = (Self(tempfile::tempdir().unwrap()), &mut fastrand::Rng::with_seed(5));
        let (mut people, mut pheno) = (String::from("eid,age,sex,d0\n"), Vec::new());
        for (i, row) in table(COHORT).iter().take(900).enumerate() {
            writeln!(people, "{i},{},{},{}", row["age"], row["sex"], row["y"]).unwrap();
            let mut pick = |among: &[&str]| among[rng.usize(..among.len())].to_owned();
            let male_only = if row["sex"] == "male" { pick(&["0", "1"]) } else { "NA".into() };
            let coded = [pick(&["1", "1", "2", "-9"]), pick(&["1", "2", "refused"]), pick(&["1", "2", "3"])];
            let others =
                [pick(&["0", "1", ""]), male_only, "1".into(), pick(&["case", "control"]), pick(&["0", "1"])];
            pheno.push(format!("{i}\t{}\t{}\n", others.join("\t"), coded.join("\t")));
        }
        pheno.push("IID\td1\td2\td3\td4\t=d5, or \"so\"\tp1\tp2\tp3\n".into());
        pheno.reverse();
        fs::write(this.path("people.csv"), people).unwrap();
        fs::write(this.path("pheno.tsv"), pheno.concat()).unwrap();
        this
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    fn fit(&self, formula: &str, more: &[&str]) -> (i32, String, String) {
        let [people, pheno] = ["people.csv", "pheno.tsv"].map(|name| self.path(name));
        let family: &[&str] = if more.contains(&"--family") { &[] } else { &["--family", "binomial"] };
        fitgraph(
            &[&["fit", &people, "--join", &pheno, "--id", "eid=IID", "--formula", formula], family, more]
                .concat(),
        )
    }

    fn traits(&self, traits: &str, more: &[&str]) -> (i32, String, String) {
        self.fit(FORMULA, &[&["--traits", traits, "--results", &self.path("out.csv")], more].concat())
    }

    fn results(&self) -> Vec<Row> {
        table(&self.path("out.csv"))
    }
}

pub fn table(path: &str) -> Vec<Row> {
    csv::Reader::from_path(path).unwrap().deserialize().collect::<Result<_, _>>().unwrap()
}

fn column<'a>(rows: &'a [Row], name: &str) -> Vec<&'a str> {
    rows.iter().map(|row| &*row[name]).collect()
}

#[test]
fn a_row_holds_what_a_single_fit_prints() {
    let (files, terms) = (Files::new(), "~ sex + s(age, bs='cr') + s(factor(floor(age / 4)), bs='re')");
    let (code, stdout, stderr) = files.fit(terms, &["--traits", "d0", "--results", &files.path("out.csv")]);
    assert!(code == 0 && stdout.contains("1 converged, 0 did not, 0 failed"), "{stdout}{stderr}");
    let (row, single) = (&files.results()[0], files.fit(&format!("d0 {terms}"), &["--json"]).1);
    let (single, group) = (serde_json::from_str::<Value>(&single).unwrap(), "s(factor(floor(age/4)))");
    let whole = [
        "n",
        "cases",
        "controls",
        "iterations",
        "reml",
        "aic",
        "deviance",
        "null_deviance",
        "scale",
        "edf_total",
    ];
    let mut pairs = Vec::from_iter(whole.map(|name| (name.to_owned(), &single[name])));
    pairs.extend(
        ["estimate", "se", "p"]
            .map(|part| (format!("sexmale_{part}"), &single["parametric"]["sexmale"][part])),
    );
    for label in ["s(age)", group] {
        pairs.extend(
            [("edf", "edf"), ("p", "smooth_p"), ("sp", "sp")]
                .map(|(part, key)| (format!("{label}_{part}"), &single[key][label])),
        );
    }
    for (name, want) in pairs.into_iter().chain([(format!("{group}_variance"), &single["variances"][group])])
    {
        let want = want.as_f64().unwrap();
        assert_near(&name, row[&name].parse().unwrap(), want, 1e-9 * want.abs());
    }
    assert_eq!([&row["trait"], &row["status"], &row["message"], &row["n"]], ["d0", "converged", "", "900"]);
}

#[test]
fn each_trait_has_its_own_status_codes_and_warnings() {
    let files = Files::new();
    let (code, stdout, stderr) =
        files.traits("*", &["--case", "p*=2", "--na", "p[12]=-9,refused", "--json", "--devices", "0,0"]);
    assert!(code == 4 && stderr.contains("2 of the 9 traits failed"), "{stderr}");
    assert!(
        stderr.contains("`*` matches `eid`, `age`, `sex`, `IID` too")
            && stderr.contains("the trait `d3` failed"),
        "{stderr}"
    );
    let (rows, json) = (files.results(), serde_json::from_str::<Value>(&stdout).unwrap());
    assert_eq!([&json["converged"], &json["failed"], &json["resumed"]], [7, 2, 0]);
    assert_eq!(column(&rows, "trait"), ["d0", "d1", "d2", "d3", "d4", "'=d5, or \"so\"", "p1", "p2", "p3"]);
    for (i, field, part) in [
        (2, "warnings", "only of those whose `sex` is male"),
        (2, "(Intercept)_estimate", "NA"),
        (2, "sexmale_estimate", "NA"),
        (3, "message", "`d3` is 1 in every row used"),
        (3, "reml", "NA"),
        (8, "message", "--case needs `2` and one other"),
        (8, "status", "failed"),
    ] {
        assert!(rows[i][field].contains(part), "{:?}", rows[i]);
    }
    let text = fs::read_to_string(files.path("pheno.tsv")).unwrap();
    for (row, field, [control, case]) in [(4, 4, ["control", "case"]), (6, 6, ["1", "2"]), (7, 7, ["1", "2"])]
    {
        let count = |code: &str| {
            text.lines().filter(|line| line.split('\t').nth(field) == Some(code)).count().to_string()
        };
        assert_eq!(
            [&rows[row]["controls"], &rows[row]["cases"], &rows[row]["warnings"]],
            [&count(control), &count(case), ""]
        );
    }

    // Without its codes, a trait is refused with the advice that a single fit gets.
    fs::remove_file(files.path("out.csv")).unwrap();
    assert_eq!(files.traits("p1, p2", &["--traits", "=d5, or \"so\""]).0, 4);
    let rows = files.results();
    assert!(
        rows[1]["message"].contains("--na p1=-9") && rows[1]["message"].contains("--case p1=2"),
        "{:?}",
        rows[1]
    );
    assert!(rows[2]["message"].contains("`refused`") && rows[0]["status"] == "converged", "{rows:?}");
}

#[test]
fn another_case_is_taken_with_a_warning() {
    let files = Files::new();
    let (code, _, stderr) = files.traits("P1,D[01]", &["--case", "P1=2", "--na", "P1=-9"]);
    assert!(code == 0 && stderr.contains("`D[01]` is taken to mean `d0`, `d1`"), "{stderr}");
    assert_eq!(column(&files.results(), "trait"), ["d0", "d1", "p1"]);
}

#[test]
fn a_column_that_cannot_be_read_fails_alone() {
    let files = Files::new();
    let text = fs::read_to_string(files.path("pheno.tsv")).unwrap();
    let (before, after) = text.split_once("\tcontrol").unwrap();
    fs::write(files.path("pheno.tsv"), [before.as_bytes(), b"\tcontr\xf4le", after.as_bytes()].concat())
        .unwrap();
    assert_eq!(files.traits("d[0-24]", &[]).0, 4);
    let rows = files.results();
    assert_eq!(column(&rows, "status"), ["converged", "converged", "converged", "failed"]);
    assert!(rows[3]["message"].contains("is not UTF-8 in `d4`"), "{:?}", rows[3]);
}

#[test]
fn a_killed_run_goes_on_from_its_last_whole_line() {
    let (files, args) = (Files::new(), ["--batch", "1", "--json"]);
    assert_eq!(files.traits("*d[0-9]*", &args).0, 4);
    let whole = fs::read_to_string(files.path("out.csv")).unwrap();
    let lines = Vec::from_iter(whole.split_inclusive('\n'));
    // A row that is changed shows that its trait is not fitted again.
    let marked = lines[6].replacen(",converged,,", ",converged,kept,", 1);
    for (left, resumed) in [
        (String::new(), 0),
        (whole[..9].into(), 0),
        (whole[..40].into(), 0),
        ([lines[0], &lines[1][..30]].concat(), 0),
        ([lines[0], &marked, lines[4], lines[2].trim_end()].concat(), 2),
        (whole.replace(lines[6], &marked), 6),
    ] {
        fs::write(files.path("out.csv"), &left).unwrap();
        let (code, stdout, stderr) = files.traits("*d[0-9]*", &args);
        assert_eq!(
            (code, &serde_json::from_str::<Value>(&stdout).unwrap()["resumed"]),
            (4, &resumed.into()),
            "{stderr}"
        );
        let want = if resumed > 0 { whole.replace(lines[6], &marked) } else { whole.clone() };
        assert_eq!(fs::read_to_string(files.path("out.csv")).unwrap(), want, "after {left}");
    }

    // Other traits may be added, and the same model may be spelt another way.
    let out = files.path("out.csv");
    let (code, stdout, _) =
        files.fit("y~sex+s(age,bs=\"cr\")", &["--traits", "d1,p3", "--results", &out, "--threads", "1"]);
    assert!(code == 4 && stdout.contains("had finished 1 of the 2"), "{stdout}");
    assert_eq!(column(&files.results(), "trait")[4..], ["'=d5, or \"so\"", "d1", "p3"]);
}

#[test]
fn a_table_that_was_saved_again_is_resumed_and_a_new_trait_may_have_its_own_codes() {
    let files = Files::new();
    let (code, _, stderr) = files.traits("d0,d4", &[]);
    assert!(code == 0, "{stderr}");
    let first = fs::read_to_string(files.path("out.csv")).unwrap();
    for saved in
        [first.replace('\n', "\r"), first.replacen("trait,status", "\"trait\",\"status\"", 1) + ",,,\n"]
    {
        fs::write(files.path("out.csv"), &saved).unwrap();
        assert_eq!(files.fit("~ age", &["--traits", "d0", "--results", &files.path("out.csv")]).0, 2);
        let (code, stdout, stderr) = files.traits("d0,d4,p1", &["--na", "p1=-9", "--case", "p1=2"]);
        assert!(code == 0 && stdout.contains("had finished 2 of the 3"), "{stdout}{stderr}");
        let resumed = fs::read_to_string(files.path("out.csv")).unwrap();
        let names = resumed.split_terminator('\n').skip(1).map(|line| line.split(',').next().unwrap());
        assert_eq!(Vec::from_iter(names), ["d0", "d4", "p1"]);
    }
}

#[test]
fn traits_are_not_read_from_a_file_that_has_changed() {
    let (files, options) = (Files::new(), fitgraph::table::Options::default());
    let path = std::path::PathBuf::from(files.path("people.csv"));
    let (_, mut traits) =
        fitgraph::table::Table::read_with_traits(&path, ["age"], &["d0".into()], &options).unwrap();
    fs::write(&path, fs::read_to_string(&path).unwrap().replace("female", "f")).unwrap();
    assert!(traits.next().unwrap().unwrap_err().to_string().contains("has changed"));
}

#[test]
fn results_of_another_run_are_refused_and_left_alone() {
    let (files, out) = (Files::new(), "out.csv");
    assert_eq!(files.traits("d0,d1", &[]).0, 0);
    let refused = |formula: &str, more: &[&str], cause: &str| {
        let before = fs::read(files.path(out)).unwrap();
        let (code, _, stderr) =
            files.fit(formula, &[&["--traits", "d*", "--results", &files.path(out)], more].concat());
        assert!(code == 2 && stderr.contains(cause) && stderr.contains(out), "{cause}: {stderr}");
        assert_eq!(fs::read(files.path(out)).unwrap(), before);
    };
    refused("~ sex + s(age, bs='cr', k=5)", &[], "differed in its formula:");
    refused("~ age", &["--family", "poisson"], "differed in its formula and its family:");
    refused(FORMULA, &["--link", "probit"], "differed in its family:");
    for option in [
        ["--reference", "sex=male"],
        ["--sp", "s(age)=1"],
        ["--na", "-9"],
        ["--case", "d1=0"],
        ["--weights", "eid"],
    ] {
        refused(FORMULA, &option, "differed in its options:");
    }
    let running = fs::File::open(files.path(out)).unwrap();
    running.lock().unwrap();
    refused(FORMULA, &[], "is being written by another run");
    running.unlock().unwrap();

    let [results, pheno] = [out, "pheno.tsv"].map(|name| fs::read_to_string(files.path(name)).unwrap());
    for (text, cause) in [
        (results.replacen(",900,", ",", 1), "line 2 is damaged"),
        (results.replacen(",reml,", ",REML,", 1), "has other columns"),
        (results.replacen("\nd0,", "\nd2,", 1), "was not written as `d2`"),
        (results.replacen("\nd0,", "\n\u{1b}[2Jd0,", 1), "was not written as `\\u{1b}[2Jd0`"),
        ("my notes".into(), "is not a table of traits' results"),
    ] {
        fs::write(files.path(out), text).unwrap();
        refused(FORMULA, &[], cause);
    }
    fs::write(files.path(out), results).unwrap();
    fs::write(files.path("pheno.tsv"), pheno.replacen("\tcase", "\tcontrol", 1)).unwrap();
    refused(FORMULA, &[], "differed in its data:");
}

#[test]
fn bad_usage_exits_2_and_writes_nothing() {
    let files = Files::new();
    let (out, pheno) = (files.path("out.csv"), files.path("pheno.tsv"));
    for ((code, _, stderr), cause) in [
        (files.traits("d0,icd*", &[]), "`icd*` matches no column among `eid`"),
        (files.traits("dd1", &[]), "did you mean `d1`?"),
        (files.traits("d0", &["--na", "a*=-9"]), "no column `a*`"),
        (files.traits("d[", &[]), "is neither a column nor a pattern"),
        (files.traits(" , ", &[]), "must name a column"),
        (files.traits("d0,age", &[]), "`age` is used by the model"),
        (files.traits("IID", &[]), "`IID` is an ID"),
        (files.traits("s*", &[]), "matches only `sex`"),
        (files.traits("d0", &["--case", "q*=2"]), "no column `q*`"),
        (files.traits("d*", &["--join", &pheno]), "`d1` names two columns"),
        (files.traits("d0", &["--join", "/dev/null"]), "is a pipe"),
        (files.traits("d0", &["--fitted", &files.path("fitted.csv")]), "cannot be used with"),
        (files.traits("d0", &["--batch", "0"]), "--batch"),
        (files.traits("d0", &["--sp", "s(agee)=1"]), "is not one of the model's penalties"),
        (files.fit(FORMULA, &["--traits", "d0"]), "--results"),
        (files.fit("d0 ~ age", &["--results", &out]), "--traits"),
        (files.fit(FORMULA, &["--traits", "d0", "--results", &pheno]), "would overwrite the data"),
        (files.fit("~ sex +", &["--traits", "d0", "--results", &out]), "at character 8"),
    ] {
        assert!(code == 2 && stderr.contains(cause), "{cause}: {stderr}");
    }
    assert_eq!(files.traits("d0", &["--gpu", "required"]).0, 3);
    assert_eq!(files.0.path().read_dir().unwrap().count(), 2);
}

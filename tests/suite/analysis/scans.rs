//! A phenome-wide scan of the simulated diagnoses in `examples/`, and residuals as phenotypes.

use std::fs;

use fitgraph::table::Table;

use super::Folder;
use crate::{support::assert_near, traits::command::table};

const FILES: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/examples/simulated-people.csv;--join;",
    env!("CARGO_MANIFEST_DIR"),
    "/examples/simulated-diagnoses.csv;--id;eid;--family;binomial"
);

#[test]
fn a_scan_skips_rare_traits_and_adjusts_its_p_values() {
    let folder = Folder::new();
    let line = format!(
        "fit;{FILES};--formula;~ prs + sex + centre + age + bmi;--traits;*;--min-cases;20;--test-terms;--results;@all.csv"
    );
    let counts = folder.json(&line);
    assert_eq!([&counts["converged"], &counts["skipped"], &counts["failed"]], [13, 1, 0]);
    let rows = table(&folder.path("all.csv"));
    let of_men = &rows.iter().find(|row| row["trait"] == "prostate_cancer").unwrap()["warnings"];
    assert!(of_men.contains("`sex` is male") && !of_men.contains("collinear"), "{of_men}");

    // Another level changes no fit.
    assert_eq!(folder.json(&format!("{line};--level;0.5;--exponentiate"))["resumed"], 14);
    assert_eq!(folder.run("scan;@all.csv;--exposure;prs;--out;@prs.csv;--plot;@prs.svg").0, 0);
    let scan = table(&folder.path("prs.csv"));
    let column = |name: &str| Vec::from_iter(scan.iter().map(|row| row[name].parse::<f64>().unwrap()));
    let p = column("p");
    assert_eq!((scan.len(), &*scan[0]["trait"], p.is_sorted()), (13, "diabetes", true));
    for (i, fdr) in column("p_fdr").into_iter().enumerate() {
        let want = (i..13).map(|j| p[j] * 13.0 / (j + 1) as f64).fold(1.0, f64::min);
        assert_near("fdr", fdr, want, 1e-12 * want);
    }
    assert_near(
        "low",
        column("ratio_low")[0],
        (column("estimate")[0] - 0.6744898 * column("se")[0]).exp(),
        1e-7,
    );
    assert_eq!(folder.run("scan;@all.csv;--exposure;centre").0, 0);
    folder.refuses("scan;@all.csv;--exposure;psr", "did you mean `prs`");

    // As a spreadsheet saves it in much of Europe.
    let text = fs::read_to_string(folder.path("all.csv")).unwrap();
    let mut resaved =
        csv::WriterBuilder::new().delimiter(b';').from_path(folder.path("resaved.csv")).unwrap();
    for record in csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes()).records() {
        let respelt = |field: &str| field.replace('.', ",").replace("converged", "Converged");
        resaved.write_record(record.unwrap().iter().map(respelt)).unwrap();
    }
    drop(resaved);
    assert_eq!(folder.run("scan;@resaved.csv;--exposure;prs;--out;@again.csv").0, 0);
    assert_eq!(table(&folder.path("again.csv")), scan);
    fs::write(folder.path("odd.csv"), text.replacen(",converged,", ",done,", 1)).unwrap();
    folder.refuses("scan;@odd.csv;--exposure;prs", "`done`");
}

#[test]
fn phenotypes_are_each_traits_own_residuals() {
    let folder = Folder::new();
    folder.json(&format!("fit;{FILES};--formula;prostate_cancer ~ age + bmi;--fitted;@fitted.csv"));
    let fitted = table(&folder.path("fitted.csv"));
    // The second run resumes the first.
    for name in ["residuals.tsv", "residuals.parquet"] {
        folder.json(&format!(
            "fit;{FILES};--formula;~ age + bmi;--traits;gout,prostate_cancer;--results;@all.csv;--residuals;@{name};--residual-type;deviance"
        ));
        let mut options = fitgraph::table::Options::default();
        options.text = vec!["IID".into()];
        let read = Table::read(folder.path(name).as_ref(), ["IID", "prostate_cancer"], &options).unwrap();
        let pairs = read.labels("IID").unwrap().zip(read.numbers("prostate_cancer").unwrap());
        let present = Vec::from_iter(pairs.filter(|(_, value)| !value.is_nan()));
        assert_eq!(present.len(), fitted.len());
        for ((id, &got), row) in present.into_iter().zip(&fitted) {
            assert_eq!(id, Some(&*row["eid"]));
            assert_near(name, got, row["residual_deviance"].parse().unwrap(), 1e-6);
        }
    }
    let text = fs::read_to_string(folder.path("residuals.tsv")).unwrap();
    assert!(text.starts_with("FID\tIID\tgout\tprostate_cancer\n1001\t1001\t") && text.contains("\tNA\n"));
}

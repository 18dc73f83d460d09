//! Predictions and plots of models whose data leave some coefficients unidentified.

use std::fs;

use fastrand::Rng;
use fitgraph::{
    fit::{Prediction, Predictor, Wanted},
    model::{Formula, Model},
    table::Table,
};
use serde_json::Value;

use crate::{
    fits::fitted,
    support::{assert_near, cpu},
};

const GROUPS: [&str; 3] = ["a", "b", "c"];
const ARMS: [&str; 2] = ["high", "low"];

#[derive(Clone, Copy)]
struct Person {
    group: &'static str,
    arm: &'static str,
    x: f64,
    z: f64,
    /// x + z, in every row of a fit.
    total: f64,
    /// The same in every row of a fit.
    year: f64,
    /// The same in every row of group c.
    dose: f64,
}

impl Person {
    fn new(group: &'static str, arm: &'static str, x: f64, z: f64) -> Self {
        Self { group, arm, x, z, total: x + z, year: 2019.1, dose: if group == "c" { 0.3 } else { z } }
    }
}

fn table(people: &[Person]) -> Table {
    let rng = &mut Rng::with_seed(2);
    type Column = (&'static str, fn(&Person) -> f64);
    let numbers: [Column; 5] = [
        ("x", |own| own.x),
        ("z", |own| own.z),
        ("total", |own| own.total),
        ("year", |own| own.year),
        ("dose", |own| own.dose),
    ];
    let ids = || (0..people.len()).map(|i| (i % 200) as f64);
    let y = people
        .iter()
        .zip(ids())
        .map(|(own, id)| own.z.sin() + f64::from(own.arm == "low") + id.sin() + rng.f64());
    let table = Table::new().with_numbers("y", y).unwrap().with_numbers("id", ids()).unwrap();
    let table = table.with_labels("group", people.iter().map(|own| own.group)).unwrap();
    let table = table.with_labels("arm", people.iter().map(|own| own.arm)).unwrap();
    numbers
        .into_iter()
        .fold(table, |table, (name, of)| table.with_numbers(name, people.iter().map(of)).unwrap())
}

/// With nobody in one cell.
fn cohort(empty: [&str; 2]) -> Vec<Person> {
    let rng = &mut Rng::with_seed(1);
    let all = (0..900)
        .map(|i| Person::new(GROUPS[i % 3], ARMS[i / 3 % 2], 50.0 + 9.0 * rng.f64(), 4.0 * rng.f64()));
    all.filter(|own| [own.group, own.arm] != empty).collect()
}

fn each_cell() -> Vec<Person> {
    GROUPS.into_iter().flat_map(|group| ARMS.map(|arm| Person::new(group, arm, 53.0, 1.5))).collect()
}

async fn predictor(people: &[Person], formula: &str, references: &[[&str; 2]]) -> Predictor {
    let with = |formula: Formula, [column, level]: &[&str; 2]| formula.with_reference(column, level);
    let formula = references.iter().fold(formula.parse().unwrap(), with);
    let model = Model::from_formula(&table(people), &formula, "gaussian".parse().unwrap(), None).unwrap();
    fitted(&cpu(), &model).await.predictor.unwrap()
}

/// Through a file, which `edit` may change.
fn saved(predictor: &Predictor, edit: impl Fn(&mut Value)) -> fitgraph::Result<Predictor> {
    let file = tempfile::NamedTempFile::new().unwrap();
    predictor.save(file.path()).unwrap();
    let mut json = serde_json::from_slice(&fs::read(file.path()).unwrap()).unwrap();
    edit(&mut json);
    fs::write(file.path(), json.to_string()).unwrap();
    Predictor::load(file.path())
}

/// The first release wrote the same file, but for this key.
fn without_null_space(predictor: &Predictor) -> Predictor {
    let remove =
        |json: &mut Value| _ = json["estimates"].as_object_mut().unwrap().remove("null_space").unwrap();
    saved(predictor, remove).unwrap()
}

async fn predict(predictor: &Predictor, people: &[Person]) -> Prediction {
    let mut wanted = Wanted::default();
    wanted.terms = true;
    predictor.predict(&cpu(), table(people), &wanted).await.unwrap()
}

/// The rows with no prediction, which must be so in every column, and counted.
#[track_caller]
fn unidentified(prediction: &Prediction) -> Vec<usize> {
    let gaps = |values: &[f64]| Vec::from_iter((0..values.len()).filter(|&row| values[row].is_nan()));
    let rows = gaps(&prediction.fitted.eta);
    let terms = prediction.terms.values().flatten().map(Vec::as_slice);
    assert!(
        prediction.fitted.columns().into_iter().map(|own| own.1).chain(terms).all(|own| gaps(own) == rows)
    );
    assert_eq!((prediction.unidentified, prediction.missing), (rows.len(), 0));
    assert_eq!(prediction.warnings.iter().any(|own| own.contains("cannot identify")), !rows.is_empty());
    rows
}

#[tokio::test]
async fn an_empty_cell_has_no_prediction_whatever_the_reference_levels() {
    let new = each_cell();
    for (place, cell) in new.iter().enumerate() {
        let people = cohort([cell.group, cell.arm]);
        for formula in [
            "y ~ group * arm",
            "y ~ 0 + group:arm",
            "y ~ x + group * arm + z + s(z, bs='cr')",
            "y ~ group * arm * x",
            "y ~ group * arm + s(factor(id), bs='re')",
        ] {
            let mut first = None;
            for references in [&[][..], &[["group", "c"], ["arm", "low"]]] {
                let what = format!("{formula} without {} {}, {references:?}", cell.group, cell.arm);
                let model = saved(&predictor(&people, formula, references).await, |_| ()).unwrap();
                let got = predict(&model, &new).await;
                assert_eq!(unidentified(&got), [place], "{what}");
                assert_eq!(unidentified(&predict(&model, &people).await), [0; 0], "{what}");
                assert_eq!(
                    unidentified(&predict(&without_null_space(&model), &new).await),
                    [place],
                    "{what}"
                );
                let want = first.get_or_insert_with(|| got.fitted.eta.clone());
                for row in (0..new.len()).filter(|&row| row != place) {
                    assert_near(&what, got.fitted.eta[row], want[row], 1e-4);
                }
            }
        }
    }
}

#[tokio::test]
async fn a_row_that_breaks_a_relation_among_numbers_has_no_prediction() {
    let people = cohort(["", ""]);
    let usual = Person::new("c", "low", 53.0, 1.5);
    let new = [
        usual,
        Person::new("a", "high", 1e7, -1e6),
        Person { total: usual.total + 0.01, ..usual },
        Person { year: 2020.0, ..usual },
        Person { dose: 0.4, ..usual },
        Person { dose: 0.4, group: "b", ..usual },
    ];
    for (formula, want) in [
        ("y ~ x + z + total", &[2][..]),
        ("y ~ 0 + total + x + z", &[2]),
        ("y ~ s(x, bs='cr') + s(z) + s(total, bs='ps')", &[2]),
        ("y ~ x + year", &[3]),
        ("y ~ group * dose", &[4]),
        ("y ~ group + s(dose, by=group, bs='cr')", &[4]),
        // These terms overlap in any row at all.
        ("y ~ x + s(x) + I(2 * x)", &[]),
        ("y ~ s(x, bs='cr') + te(x, z)", &[]),
        ("y ~ group:arm", &[]),
    ] {
        let model = saved(&predictor(&people, formula, &[]).await, |_| ()).unwrap();
        assert_eq!(unidentified(&predict(&model, &new).await), want, "{formula}");
        assert_eq!(unidentified(&predict(&model, &people).await), [0; 0], "{formula}");
        assert_eq!(unidentified(&predict(&without_null_space(&model), &people).await), [0; 0], "{formula}");
    }
    let old = without_null_space(&predictor(&people, "y ~ x + z + total", &[]).await);
    assert!(predict(&old, &new).await.warnings[0].contains("`total` was collinear"));
}

#[tokio::test]
async fn a_relation_that_holds_to_single_precision_is_kept_by_the_fits_own_rows() {
    let rounded =
        |own: Person| Person { x: own.x - 50.0, total: f64::from((own.total - 50.0) as f32), ..own };
    let people = Vec::from_iter(cohort(["", ""]).into_iter().map(rounded));
    let model = predictor(&people, "y ~ group + x + z + total", &[]).await;
    let new = [&people[..], &[Person { total: 0.0, ..people[0] }]].concat();
    assert_eq!(unidentified(&predict(&model, &new).await), [people.len()]);
}

#[tokio::test]
async fn a_plot_leaves_out_what_is_not_identified() {
    let (people, file) = (cohort(["c", "high"]), tempfile::NamedTempFile::new().unwrap());
    for (formula, gaps, dots, curves) in [
        ("y ~ group + arm + s(z)", 0, 5, 1),
        ("y ~ group * arm", 2, 5, 0),
        ("y ~ x + z + total", 3, 0, 0),
        ("y ~ z + s(z)", 1, 0, 1),
        ("y ~ 0 + group + s(dose, by=group, bs='cr')", 2, 2, 2),
    ] {
        predictor(&people, formula, &[]).await.plot(file.path()).unwrap();
        let svg = fs::read_to_string(file.path()).unwrap();
        let counts = ["not identified", "<circle", "<polyline"].map(|part| svg.matches(part).count());
        assert_eq!(counts, [gaps, dots, curves], "{formula}");
        assert!(
            !svg.contains("NaN") && svg.contains("overlaps z") == (formula == "y ~ z + s(z)"),
            "{formula}"
        );
    }
}

#[tokio::test]
async fn a_null_space_beyond_the_coefficients_is_refused() {
    let model = predictor(&cohort(["c", "high"]), "y ~ group * arm", &[]).await;
    let damaged = saved(&model, |json| json["estimates"]["null_space"][0]["entries"][0][0] = 99.into());
    assert!(damaged.unwrap_err().to_string().contains("is damaged"));
}

#[tokio::test]
async fn a_file_with_no_null_space_shows_empty_cells_that_have_no_main_effects() {
    let people = cohort(["b", "high"]);
    for formula in ["y ~ group:arm", "y ~ arm/group"] {
        let old = without_null_space(&predictor(&people, formula, &[]).await);
        assert_eq!(unidentified(&predict(&old, &each_cell()).await), [2], "{formula}");
        assert_eq!(unidentified(&predict(&old, &people).await), [0; 0], "{formula}");
    }
}

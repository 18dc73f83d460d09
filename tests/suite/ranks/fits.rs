//! Fits of tables that each rank is handed a part of.

use std::ops::Range;

use fastrand::Rng;
use fitgraph::{
    Error, Result, block_on,
    engine::Builder,
    fit::{self, Fit},
    model::{Matrices, Model},
    ranks::Ranks,
    table::Table,
};
use indexmap::IndexMap;
use ndarray::{Array1, Array2, ArrayView1, s};

use super::on_ranks;
use crate::{
    support::worded,
    support::{assert_close, assert_near, cpu_builder, gpu_builder, random, response},
};

const ROWS: usize = 900;

/// Where three ranks' rows start and end. The first 20 rows are incomplete.
const CUTS: [[usize; 4]; 3] = [[0, 130, 800, ROWS], [0, 0, 410, ROWS], [0, 20, ROWS, ROWS]];

#[derive(Clone)]
struct Data {
    numbers: IndexMap<&'static str, Vec<f64>>,
    labels: IndexMap<&'static str, Vec<String>>,
}

impl Data {
    /// `site` and `wave` have levels that only some ranks see, and each `person` is spread over the rows.
    fn new() -> Self {
        let rng = &mut Rng::with_seed(8);
        let (effects, mut data) = (
            Vec::from_iter((0..200).map(|_| rng.f64() - 0.5)),
            Self { numbers: IndexMap::new(), labels: IndexMap::new() },
        );
        for row in 0..ROWS {
            let (x, z, t, person) = (rng.f64(), rng.f64(), row as f64 / ROWS as f64, rng.usize(..200));
            let site = if row < 820 { rng.usize(1..6) } else { 0 };
            let eta =
                (6.0 * x).sin() * (0.5 + z) + (5.0 * z).cos() + 0.4 * (6.3 * t).sin() + 0.2 * site as f64;
            let (eta, noise) =
                (eta + effects[person] * (1.0 + 2.0 * z) - 0.5, -(rng.f64() * rng.f64()).ln() / 2.0);
            let count = (noise * (0.5 + eta).exp() + rng.f64()).floor();
            let numbers = [
                ("x", if row < 20 { f64::NAN } else { x }),
                ("z", z),
                ("t", t),
                ("wave", (row / 300) as f64),
                ("w", if row % 101 == 0 { 0.0 } else { f64::from(rng.u8(1..4)) }),
                ("y", eta + rng.f64()),
                ("size", noise * (0.3 * eta).exp()),
                ("count", count),
                ("ill", f64::from(rng.f64() < 1.0 / (1.0 + (-eta).exp()))),
            ];
            let state = if numbers[8].1 == 1.0 { "sick" } else { "well" };
            let labels = [
                ("site", format!("s{site}")),
                ("sex", ["f", "m"][rng.usize(..2)].into()),
                ("person", format!("p{person}")),
                ("state", state.into()),
            ];
            numbers.into_iter().for_each(|(name, value)| data.numbers.entry(name).or_default().push(value));
            labels.into_iter().for_each(|(name, value)| data.labels.entry(name).or_default().push(value));
        }
        data
    }

    fn table(&self, rows: Range<usize>) -> Result<Table> {
        let mut table = Table::new();
        for (name, values) in &self.numbers {
            table = table.with_numbers(name, values[rows.clone()].iter().copied())?;
        }
        self.labels.iter().try_fold(table, |table, (name, all)| {
            table.with_labels(name, all[rows.clone()].iter().map(|own| &**own))
        })
    }

    fn model(&self, rows: Range<usize>, ranks: &Ranks, (formula, family, weights): Case) -> Result<Model> {
        crate::fits::by_laplace(&self.table(rows)?.across(ranks)?, formula, family, weights)
    }
}

/// A formula, a family and the weights.
type Case = (&'static str, &'static str, Option<&'static str>);

fn rows(cuts: [usize; 4], ranks: &Ranks) -> Range<usize> {
    cuts[ranks.rank()]..cuts[ranks.rank() + 1]
}

fn fitted(builder: &Builder, ranks: &Ranks, model: &Model) -> Result<Fit> {
    let mut options = fit::Options::default();
    options.fitted = true;
    block_on(fit::fit(&builder.clone().ranks(ranks.clone()).build()?, model, &options))
}

fn assert_fits_agree(
    builder: &Builder,
    what: &str,
    model: impl Fn(Range<usize>, &Ranks) -> Result<Model> + Sync,
) {
    let (alone, close) = (Ranks::default(), |part: &str, got: &[f64], want: &[f64]| {
        assert_close(&format!("{what}: {part}"), ArrayView1::from(got), ArrayView1::from(want), 1e-8);
    });
    let whole = model(0..ROWS, &alone).unwrap();
    let want = fitted(builder, &alone, &whole).unwrap();
    assert!(want.converged, "{what}");
    let figures = |fit: &Fit| {
        let all = [fit.reml, fit.aic, fit.deviance, fit.null_deviance, fit.scale, fit.edf_total];
        Vec::from_iter(all.into_iter().chain(fit.family.shape()).chain(fit.outcomes.into_iter().flatten()))
    };
    let words = |fit: &Fit| {
        let names = Vec::from_iter(fit.parametric.iter().map(|own| &own.name).chain(fit.sp.keys()));
        format!("{} {} {:?} {:?} {names:?}", fit.converged, fit.n, fit.dropped, fit.warnings)
    };
    for cuts in CUTS {
        let parts = on_ranks(3, |ranks| {
            let model = model(rows(cuts, ranks), ranks)?;
            let used = Vec::from_iter(model.rows().iter().map(|row| cuts[ranks.rank()] + row));
            Ok((used, fitted(builder, ranks, &model)?))
        });
        let (used, fits): (Vec<_>, Vec<_>) = parts.into_iter().map(|own| own.expect(what)).unzip();
        assert_eq!(used.concat(), whole.rows(), "{what}");
        for fit in &fits {
            assert_eq!(
                (words(fit), &fit.beta, figures(fit)),
                (words(&want), &fits[0].beta, figures(&fits[0])),
                "{what}"
            );
        }
        for (got, want) in figures(&fits[0]).into_iter().zip(figures(&want)) {
            assert_near(what, got, want, 1e-8 * want.abs());
        }
        close("beta", &fits[0].beta, &want.beta);
        assert_close(what, fits[0].covariance.view(), want.covariance.view(), 1e-8);
        for (i, (name, want)) in want.fitted.as_ref().unwrap().columns().into_iter().enumerate() {
            close(
                name,
                &Vec::from_iter(fits.iter().map(|own| own.fitted.as_ref().unwrap().columns()[i].1)).concat(),
                want,
            );
        }
    }
}

fn assert_all_agree(builder: &Builder, cases: &[Case]) {
    let data = Data::new();
    for &case in cases {
        assert_fits_agree(builder, &format!("{case:?}"), |rows, ranks| data.model(rows, ranks, case));
    }
}

const FAMILIES: [Case; 11] = [
    ("y ~ site + s(x, bs='cr') + offset(t)", "gaussian", Some("w")),
    ("ill ~ site + s(x, bs='cr')", "binomial", None),
    ("state ~ z + s(x, bs='cr')", "binomial(probit)", None),
    ("ill ~ z + s(x, bs='cr') + offset(t)", "binomial(cloglog)", None),
    ("cbind(count, wave + 1) ~ s(x, bs='cr')", "binomial", Some("w")),
    ("count ~ site + s(x, bs='cr')", "poisson", None),
    ("size ~ site + s(x, bs='cr')", "gamma", Some("w")),
    ("size ~ z + s(x, bs='cr')", "gamma(inverse)", None),
    ("count ~ site + s(x, bs='cr')", "negbin", Some("w")),
    ("count ~ z + s(x, bs='cr')", "negbin(2)", None),
    ("I(size * ill) ~ z + s(x, bs='cr')", "tweedie(1.4)", None),
];

const TERMS: [Case; 9] = [
    ("y ~ site * sex + factor(wave) + z:I(t > 0.5) + x + I(site == 's0'):z", "gaussian", None),
    ("y ~ 0 + site + s(x) + s(z, bs='ps') + s(t, bs='cc', k=6)", "gaussian", None),
    ("y ~ s(x, z, k=15)", "gaussian", None),
    ("y ~ te(x, z, bs=c('cr', 'tp'), k=c(6, 4))", "gaussian", None),
    ("y ~ s(x, k=6) + s(z, k=5) + ti(x, z, bs='ps', k=c(5, 4))", "gaussian", None),
    ("y ~ factor(wave) + s(x, by=factor(wave), bs='cr', k=6) + s(z, by=t, k=5)", "gaussian", None),
    ("y ~ s(x, bs='cr') + s(wave, bs='re') + s(site, sex, bs='re')", "gaussian", None),
    ("y ~ s(x) + s(site, bs='re') + s(person, bs='re') + s(z, person, bs='re')", "gaussian", None),
    ("count ~ site + s(x, bs='cr') + s(person, bs='re')", "poisson", Some("w")),
];

#[test]
fn every_family_fits_as_in_one_process() {
    assert_all_agree(&cpu_builder(), &FAMILIES);
}

#[test]
fn every_kind_of_term_fits_as_in_one_process() {
    assert_all_agree(&cpu_builder(), &TERMS);
}

#[test]
#[ignore = "needs a GPU"]
fn ranks_fit_as_one_process_on_gpu() {
    assert_all_agree(&gpu_builder().threads(2), &[&FAMILIES[..], &TERMS].concat());
}

/// It has rows enough for the search on expansions, though no one rank does.
#[test]
fn a_large_fit_is_as_in_one_process() {
    let (rng, cuts) = (&mut fastrand::Rng::with_seed(2), [0, 9000, 9000, 15_000]);
    let x = random(rng, cuts[3]).to_vec();
    let y = Vec::from_iter(x.iter().map(|x| response(rng, "binomial", (3.0 * x).sin())));
    let of = |rows: Range<usize>, ranks: &Ranks| {
        let table =
            Table::new().with_numbers("x", x[rows.clone()].to_vec())?.with_numbers("y", y[rows].to_vec())?;
        let model =
            Model::from_formula(&table.across(ranks)?, &"y ~ s(x)".parse()?, "binomial".parse()?, None)?;
        fitted(&cpu_builder(), ranks, &model)
    };
    let want = of(0..cuts[3], &Ranks::default()).unwrap();
    for got in on_ranks(3, |ranks| of(cuts[ranks.rank()]..cuts[ranks.rank() + 1], ranks)) {
        let got = got.unwrap();
        assert!(got.converged && got.iterations == want.iterations);
        assert_close("beta", ArrayView1::from(&got.beta), ArrayView1::from(&want.beta), 1e-8);
        assert_close("covariance", got.covariance.view(), want.covariance.view(), 1e-8);
    }
    assert!(want.execution.ops.contains_key("quadratic-pass"));
}

/// Each rank has a level with no cases, but only one level has none on any.
#[test]
fn separation_and_calibrated_tests_are_as_in_one_process() {
    let cuts = [0, 1500, 1500, 3000];
    let of = |rows: Range<usize>, ranks: &Ranks| {
        let level = |row: usize| ["a", "a", "a", "a", "a", "a", "a", "b", "c", "d"][row % 10];
        let is_case = |row: usize| row.is_multiple_of(70) || row == 7 || row == 2998;
        let table = Table::new().with_labels("g", rows.clone().map(level))?;
        let table = table.with_numbers("y", rows.map(|row| f64::from(is_case(row))))?;
        let model = Model::from_formula(&table.across(ranks)?, &"y ~ g".parse()?, "binomial".parse()?, None)?;
        fitted(&cpu_builder(), ranks, &model)
    };
    let want = of(0..cuts[3], &Ranks::default()).unwrap();
    assert!(want.warnings[0].contains("separated by `gd`,") && want.parametric[3].p < 0.01, "{want}");
    for got in on_ranks(3, |ranks| of(cuts[ranks.rank()]..cuts[ranks.rank() + 1], ranks)) {
        let got = got.unwrap();
        assert_eq!(got.warnings, want.warnings);
        for (got, want) in got.parametric.iter().zip(&want.parametric) {
            assert!(got.test == want.test && (got.p - want.p).abs() <= 1e-4 * want.p, "{got:?}, {want:?}");
        }
    }
}

#[test]
fn matrices_fit_as_in_one_process() {
    let Data { numbers, .. } = Data::new();
    // The second column is constant on each of the first cut's ranks, but not on all together.
    let x = Array2::from_shape_fn((ROWS, 8), |(row, j)| match j {
        0 => 1.0,
        1 => f64::from(row >= CUTS[0][1]),
        _ => (j as f64 * 1.5 * numbers["x"][row]).sin(),
    });
    assert_fits_agree(&cpu_builder(), "matrices", |rows, ranks| {
        let column = |name: &str| Array1::from(numbers[name][rows.clone()].to_vec());
        let mut own = Matrices::new(x.slice(s![rows.clone(), ..]).to_owned(), column("count"));
        (own.weights, own.offset) = (Some(column("w")), Some(column("t")));
        own.penalties.push(Array2::from_diag(&ndarray::array![0.0, 0.0, 1.0, 1.0, 2.0, 3.0, 5.0, 8.0]));
        Model::from_matrices(own.across(ranks)?, "poisson".parse()?)
    });
}

#[test]
fn bad_rows_are_refused_by_all_as_by_one_process() {
    type Spoil = fn(&mut Data);
    let cases: [(Spoil, Case, &str); 12] = [
        (|data| data.numbers["count"][850] = -1.0, ("count ~ x", "poisson", None), "-1 in row 851"),
        (
            |data| (data.numbers["count"][30], data.numbers["w"][850]) = (-1.0, -2.0),
            ("count ~ x", "poisson", Some("w")),
            "-2 in row 851",
        ),
        (
            |data| data.numbers["z"][700] = f64::INFINITY,
            ("y ~ s(z) + s(person, bs='re')", "gaussian", None),
            "row 701",
        ),
        (
            |data| data.numbers["count"][850] = -1.0,
            ("cbind(count, w) ~ x", "binomial", None),
            "must be a count",
        ),
        (|data| data.numbers["ill"][850] = 2.0, ("ill ~ x", "binomial", None), "--na ill=0"),
        (
            |data| data.numbers["wave"][850] = 1e17,
            ("y ~ factor(wave)", "gaussian", None),
            "too long a number",
        ),
        (|data| data.labels["state"][850] = "dead".into(), ("state ~ x", "binomial", None), "3 labels"),
        (|data| data.numbers["y"].fill(3.0), ("y ~ x", "gaussian", None), "3 in every row"),
        (|data| data.numbers["z"].fill(f64::NAN), ("y ~ z", "gaussian", None), "missing in every row"),
        (
            |data| data.numbers["w"].fill(0.0),
            ("y ~ x", "gaussian", Some("w")),
            "20 have missing values, and 880",
        ),
        (|_| {}, ("y ~ s(wave)", "gaussian", None), "has 3 distinct values"),
        (
            |data| {
                data.labels["sex"] =
                    (0..ROWS).map(|row| if row == 850 { "?".into() } else { (row % 3).to_string() }).collect()
            },
            ("y ~ sex", "gaussian", None),
            "row 851 has `?`",
        ),
    ];
    for (spoil, case, sign) in cases {
        let mut data = Data::new();
        spoil(&mut data);
        let want = worded(data.model(0..ROWS, &Ranks::default(), case).unwrap_err());
        assert!(want.contains(sign), "{want}");
        for result in
            CUTS.into_iter().flat_map(|cuts| on_ranks(3, |ranks| data.model(rows(cuts, ranks), ranks, case)))
        {
            assert_eq!(result.unwrap_err(), want);
        }
    }
}

#[test]
fn ranks_that_were_handed_different_things_are_told_so() {
    let data = Data::new();
    let assert_refused = |cause: &str, work: &(dyn Fn(&Ranks, Table) -> Result<()> + Sync)| {
        for result in on_ranks(3, |ranks| work(ranks, data.table(rows(CUTS[0], ranks))?)) {
            assert!(result.as_ref().is_err_and(|error| error.contains(cause)), "{result:?}");
        }
    };
    assert_refused("on rank 1, but [", &|ranks, table| {
        let (name, rows) = (if ranks.rank() == 1 { "one" } else { "other" }, table.rows());
        table.with_numbers(name, vec![1.0; rows])?.across(ranks).map(drop)
    });
    assert_refused("`sex` holds numbers on rank 2, but labels on rank 0", &|ranks, table| {
        let (name, rows) = (if ranks.rank() == 2 { "sex" } else { "x" }, table.rows());
        table.with_numbers(name, vec![1.0; rows])?.across(ranks).map(drop)
    });
    assert_refused("is y ~ z as gaussian", &|ranks, _| {
        let formula = if ranks.rank() == 1 { "y ~ z" } else { "y ~ x" };
        data.model(rows(CUTS[0], ranks), ranks, (formula, "gaussian", None)).map(drop)
    });
    assert_refused("of 3, but the engine is rank 0 of 1", &|ranks, _| {
        fitted(&cpu_builder(), &Ranks::default(), &data.model(rows(CUTS[0], ranks), ranks, FAMILIES[1])?)
            .map(drop)
    });
}

#[test]
fn a_failure_in_the_middle_of_a_fit_ends_all_with_its_cause() {
    let data = Data::new();
    let results = on_ranks(3, |ranks| {
        let (model, mut options) =
            (data.model(rows(CUTS[0], ranks), ranks, FAMILIES[1])?, fit::Options::default());
        let (engine, rank) = (cpu_builder().ranks(ranks.clone()).build()?, ranks.rank());
        options.progress = Some(std::sync::Arc::new(move |at| assert!(rank != 1 || at.steps == 0)));
        let fit = std::panic::AssertUnwindSafe(|| block_on(fit::fit(&engine, &model, &options)));
        std::panic::catch_unwind(fit).unwrap_or_else(|_| Err(Error::Internal("it panicked".into())))
    });
    let (own, others) = ("internal error: it panicked", "rank 1 failed: internal error: it panicked");
    assert_eq!(Vec::from_iter(results.into_iter().map(Result::unwrap_err)), [others, own, others]);
}

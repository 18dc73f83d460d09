//! One exposure's effect on each trait, with p-values that allow for their number.

use std::{fmt, io, path::Path};

use crate::{
    Error, Result,
    error::nearest,
    fitted::{
        Figure,
        plot::{Content, Panel},
        summary::{line, number, table},
    },
    table::{Column, Options, Table, number_field, write_records},
};

/// The share of false discoveries, and the chance of any, that the summary and the plot go by.
const ALPHA: f64 = 0.05;

/// The strongest effects that are named.
const NAMED: usize = 8;

/// What is copied for each term, if the table has it.
const PARTS: [&str; 9] = ["estimate", "se", "low", "high", "ratio", "ratio_low", "ratio_high", "edf", "test"];

/// A tidy table of tests, in the order of the traits. `Display` prints the strongest.
pub struct Scan {
    exposure: String,
    /// Those of the fields.
    headings: Vec<&'static str>,
    tests: Vec<Tested>,
    /// The traits that have no p-value.
    left_out: usize,
}

struct Tested {
    name: String,
    term: String,
    fields: Vec<String>,
    estimate: f64,
    p: f64,
    /// Benjamini and Hochberg's adjusted p-value.
    fdr: f64,
}

impl Scan {
    /// Reads a table of traits' results, in any form that [`Table::read`] takes. The `exposure` is a coefficient, a smooth or a whole term. If none has that name, it is
    /// the smooth of that variable, or else each coefficient whose name starts so, as those of a factor do.
    pub fn read(path: &Path, exposure: &str) -> Result<Self> {
        let options = Options { all_but: Some(Vec::new()), text: vec!["trait".into()], ..Options::default() };
        let results = Table::read(path, ["trait", "status"], &options)?;
        let place = |name: &str| results.column(name).ok();
        let known = Vec::from_iter(results.headings().filter_map(|heading| heading.strip_suffix("_p")));
        if known.is_empty() {
            return Err(Error::file(path, "has no heading that ends in `_p`: keep those that `fit` wrote"));
        }
        let bare = |text: &str| text.replace(char::is_whitespace, "").trim_start_matches('\'').to_owned();
        let wanted = bare(exposure);
        let rules: [&dyn Fn(&str) -> bool; 3] =
            [&|term| term == wanted, &|term| term == format!("s({wanted})"), &|term| {
                term.starts_with(&wanted) && !term.contains(':')
            }];
        let terms = rules
            .iter()
            .map(|rule| Vec::from_iter(known.iter().copied().filter(|term| rule(&bare(term)))))
            .find(|terms| !terms.is_empty());
        let terms = terms.filter(|_| !wanted.is_empty()).ok_or_else(|| {
            let hint = nearest(exposure, known.iter().copied());
            Error::input(
                exposure,
                format!("is not among the terms of {}, `{}`{hint}", path.display(), known.join("`, `")),
            )
        })?;
        let shared =
            Vec::from_iter(["n", "cases", "events"].into_iter().filter(|name| place(name).is_some()));
        let own = Vec::from_iter(
            PARTS
                .into_iter()
                .filter(|part| terms.iter().any(|term| place(&format!("{term}_{part}")).is_some())),
        );
        let columns = |term: &str| {
            let own = own.iter().map(|part| place(&format!("{term}_{part}")));
            let estimates = results.numbers(&format!("{term}_estimate")).ok();
            let fields = Vec::from_iter(shared.iter().map(|name| place(name)).chain(own));
            Ok((fields, estimates, results.numbers(&format!("{term}_p"))?))
        };
        let columns = terms.iter().map(|term| columns(term)).collect::<Result<Vec<_>>>()?;
        let mut scan = Self {
            exposure: exposure.into(),
            headings: [&shared[..], &own].concat(),
            tests: Vec::new(),
            left_out: 0,
        };
        for row in 0..results.rows() {
            let field = |column: &Option<&Column>| match column {
                Some(Column::Numbers(values)) => number_field(values[row]),
                Some(Column::Labels(labels)) => labels.get(row).unwrap_or("NA").into(),
                None => "NA".into(),
            };
            let ([name, status], count) =
                (["trait", "status"].map(|name| field(&place(name))), scan.tests.len());
            let refused = |column: &str, value: String, what: &str| {
                Error::input(
                    column,
                    format!("is `{value}` at {}, which is no {what}", results.place(column, row)),
                )
            };
            let has_converged = match status.to_lowercase().as_str() {
                "converged" => true,
                "not_converged" | "failed" | "skipped" => false,
                _ => return Err(refused("status", status, "status of a trait's fit")),
            };
            for (term, (fields, estimates, p)) in terms.iter().zip(&columns).filter(|_| has_converged) {
                let (estimate, p) = (estimates.map_or(f64::NAN, |estimates| estimates[row]), p[row]);
                if !(0.0..=1.0).contains(&p) && !p.is_nan() {
                    return Err(refused(&format!("{term}_p"), number_field(p), "p-value"));
                }
                let fields = fields.iter().map(field).collect();
                let test = Tested { name: name.clone(), term: (*term).into(), fields, estimate, p, fdr: 1.0 };
                scan.tests.extend((!p.is_nan()).then_some(test));
            }
            scan.left_out += usize::from(scan.tests.len() == count);
        }
        let (order, mut least) = (scan.order(), 1.0f64);
        for (rank, &place) in order.iter().enumerate().rev() {
            least = least.min(scan.tests[place].p * order.len() as f64 / (rank + 1) as f64);
            scan.tests[place].fdr = least;
        }
        Ok(scan)
    }

    /// The places of the tests, from the least p-value.
    fn order(&self) -> Vec<usize> {
        let mut order = Vec::from_iter(0..self.tests.len());
        order.sort_by(|&a, &b| self.tests[a].p.total_cmp(&self.tests[b].p));
        order
    }

    fn bonferroni(&self, test: &Tested) -> f64 {
        (test.p * self.tests.len() as f64).min(1.0)
    }

    /// Writes it as CSV, from the least p-value. A file that is there already is replaced only by a whole one.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        let header = [&["trait", "term"], &self.headings[..], &["p", "p_bonferroni", "p_fdr"]].concat();
        let record = |place: usize| {
            let test = &self.tests[place];
            let values = [test.p, self.bonferroni(test), test.fdr].map(number_field);
            [&[test.name.clone(), test.term.clone()], &test.fields[..], &values].concat()
        };
        write_records(
            path,
            [header.into_iter().map(String::from).collect()]
                .into_iter()
                .chain(self.order().into_iter().map(record)),
        )
    }

    /// The p-values by trait, against their estimates, and against what chance would give.
    pub fn figure(&self) -> Figure {
        const AXIS: &str = "−log₁₀ p";
        let (order, count) = (self.order(), self.tests.len() as f64);
        let height = |p: f64| -p.max(1e-300).log10();
        let discoveries = self.tests.iter().filter(|test| test.fdr < ALPHA).count();
        let thresholds =
            [("Bonferroni", 1), ("5% false", discoveries)].into_iter().take(1 + usize::from(discoveries > 1));
        let lines = Vec::from_iter(
            thresholds.map(|(name, rank)| (name.to_owned(), [height(ALPHA * rank as f64 / count), 0.0])),
        );
        let names = Vec::from_iter(
            order.iter().take(discoveries.min(NAMED)).map(|&place| (place, self.tests[place].name.clone())),
        );
        let panel = |title: &str, axis: &str, x: &dyn Fn(usize) -> f64| {
            let points = (0..self.tests.len()).map(|place| [x(place), height(self.tests[place].p)]).collect();
            Panel {
                title: title.into(),
                content: Content::Points {
                    axes: [axis.into(), AXIS.into()],
                    points,
                    names: names.clone(),
                    lines: lines.clone(),
                },
            }
        };
        let mut panels = vec![panel("By trait", "place in the table", &|place| (place + 1) as f64)];
        if self.tests.iter().all(|test| test.estimate.is_finite()) {
            panels.push(panel("By effect", "estimate", &|place| self.tests[place].estimate));
        }
        let expected = order
            .iter()
            .enumerate()
            .map(|(rank, &place)| [height((rank as f64 + 0.5) / count), height(self.tests[place].p)]);
        panels.push(Panel::of_points(
            "Against chance",
            ["expected", AXIS],
            expected.collect(),
            Some([0.0, 1.0]),
        ));
        Figure {
            title: format!("The effect of {} on each trait", self.exposure),
            subtitle: self.counts(),
            panels,
            shows_zero: true,
        }
    }

    fn counts(&self) -> String {
        let strict = self.tests.iter().filter(|test| self.bonferroni(test) < ALPHA).count();
        let discoveries = self.tests.iter().filter(|test| test.fdr < ALPHA).count();
        format!(
            "Of {} tests, {strict} pass Bonferroni's 5%, and {discoveries} a false discovery rate of 5%. Traits with no test: {}",
            self.tests.len(),
            self.left_out
        )
    }
}

impl fmt::Display for Scan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let strongest = self.order().into_iter().take(NAMED).map(|place| &self.tests[place]);
        let rows = strongest.map(|test| {
            line(
                &format!("{} {}", test.name, test.term),
                [test.estimate, test.p, test.fdr].map(|value| number(value, 3)),
            )
        });
        table(f, "The least p-values", &["Estimate", "p-value", "Adjusted"], rows.collect())?;
        f.write_str(&self.counts())
    }
}

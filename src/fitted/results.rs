//! The table of many traits' results, with a row for each.

use std::{
    fmt::Display,
    path::{Path, PathBuf},
};

use csv::StringRecord;
use foldhash::HashMap;
use sha2::{Digest, Sha256};

use super::Fit;
use crate::{
    Error, Family, Remedy, Result,
    inference::{Coefficient, Smooth, Test},
    likelihood::Support,
    model::{Cohort, Terms},
    table::Journal,
};

/// The columns before the numbers, and those after the numbers and the tests.
const FIRST: [&str; 3] = ["trait", "status", "message"];
const LAST: [&str; 2] = ["warnings", "run"];

/// A CSV file to which each trait's result is added as it comes, and from which a killed run can go on.
pub struct Results {
    path: PathBuf,
    journal: Journal,
    columns: Vec<Column>,
    /// The terms that have a p-value, each of which also has a column that names its test.
    terms: Vec<String>,
    /// A short digest of each setting.
    run: String,
    /// A digest of each trait's own settings, by its name as it is read back.
    trait_digests: HashMap<String, String>,
    /// How each trait's fit ended, by its name as it is read back.
    verdicts: HashMap<String, Verdict>,
}

/// How a trait's fit ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It has a fit.
    Converged,
    /// It has a fit that is not to be trusted.
    NotConverged,
    /// It has no fit.
    Failed,
}

const VERDICTS: [(Verdict, &str); 3] = [
    (Verdict::Converged, "converged"),
    (Verdict::NotConverged, "not_converged"),
    (Verdict::Failed, "failed"),
];

type Column = (String, Box<dyn Fn(&Fit) -> f64 + Send + Sync>);

/// The end of a heading, and the number under it.
type Part<T> = (&'static str, fn(&T) -> f64);

impl Results {
    /// Makes the file, or opens one that an earlier run left, and drops any torn last line.
    ///
    /// `settings` names all else that the results rest on, such as `("data", its_digest)`. A file that was made
    /// with another formula, family or setting is refused by that name, and left as it is. `trait_settings` gives
    /// whatever reaches only one trait, by its name.
    pub fn open<'a>(
        path: &Path,
        cohort: &Cohort,
        settings: &[(&str, &[u8])],
        trait_settings: impl IntoIterator<Item = (&'a str, String)>,
    ) -> Result<Self> {
        let terms = cohort.terms();
        let family = cohort.model().family();
        let formula = cohort.template().to_string();
        let family_name = family.to_string() + family.text().unwrap_or_default();
        let is_integrated = terms.levels.as_ref().is_some_and(|levels| levels.integrated.effects > 0);
        let family_name = family_name + if is_integrated { " by quadrature" } else { "" };
        let settings =
            [&[("formula", formula.as_bytes()), ("family", family_name.as_bytes())], settings].concat();
        let digested = |(name, text): (&str, String)| (Journal::as_read(name), digest(text.as_bytes()));
        let trait_digests = trait_settings.into_iter().map(digested).collect();
        let run = Vec::from_iter(settings.iter().map(|(_, bytes)| digest(bytes))).join("-");

        let (journal, mut text) = Journal::open(path).map_err(refusal(path))?;
        let mut this = Self {
            path: path.into(),
            journal,
            columns: columns(terms, family),
            terms: tested(terms),
            run,
            trait_digests,
            verdicts: HashMap::default(),
        };
        this.resume(&text, &Vec::from_iter(settings.iter().map(|(name, _)| *name))).map_err(refusal(path))?;
        if let Some(records) = this.with_tests(&text).filter(|_| !this.verdicts.is_empty()) {
            text = this.journal.replace(records.into_iter()).map_err(refusal(path))?;
        }
        let kept = if this.verdicts.is_empty() { 0 } else { Journal::whole(&text).len() };
        this.journal.keep(kept);
        Ok(this)
    }

    /// How a trait's fit ended, if it has a row.
    pub fn verdict(&self, name: &str) -> Option<Verdict> {
        self.verdicts.get(&Journal::as_read(name)).copied()
    }

    /// Adds a trait's row. `word` words the remedies in its error or its warnings.
    pub fn add(&mut self, name: &str, result: &Result<Fit>, word: fn(&Remedy) -> String) -> Result<()> {
        let (verdict, message) = match result {
            Ok(fit) if fit.converged => (Verdict::Converged, String::new()),
            Ok(_) => (Verdict::NotConverged, "the fit did not converge".into()),
            Err(error) => (Verdict::Failed, error.message().worded(word)),
        };
        let number = |(_, of): &Column| match result.as_ref().map_or(f64::NAN, of) {
            value if value.is_nan() => "NA".into(),
            value if value.fract() == 0.0 && value.abs() < 1e15 => value.to_string(),
            value => format!("{value:?}"),
        };
        let warnings =
            result.iter().flat_map(|fit| &fit.warnings).map(|warning| warning.message.worded(word));
        let warnings = Vec::from_iter(warnings).join(" | ");
        let first = [name, VERDICTS[verdict as usize].1, &message].map(Journal::field);
        let tests = result.as_ref().map_or_else(|_| vec![None; self.terms.len()], tests);
        let tests = tests.into_iter().map(|test| test.map_or("NA".into(), |test| test.to_string()));
        let fields = first.into_iter().chain(self.columns.iter().map(number)).chain(tests);
        // A spreadsheet may rewrite a name, such as 250.10, as another trait's. Its digest shows that.
        let name = Journal::as_read(name);
        let trait_digest = self.trait_digests.get(&name).map_or("", String::as_str);
        let run = format!("{}-{trait_digest}-{}", self.run, digest(name.as_bytes()));
        let fields = Vec::from_iter(fields.chain([Journal::field(&warnings), run]));
        if self.verdicts.is_empty() {
            let header = Vec::from_iter(self.headings(&self.terms).iter().map(|name| Journal::field(name)));
            self.journal.add(&header).map_err(refusal(&self.path))?;
        }
        self.journal.add(&fields).map_err(refusal(&self.path))?;
        self.verdicts.insert(name, verdict);
        Ok(())
    }

    /// Puts the rows of these traits in this order, after any others, and closes the file.
    pub fn finish<'a>(self, order: impl IntoIterator<Item = &'a str>) -> Result<()> {
        let places: HashMap<_, _> = order.into_iter().map(Journal::as_read).zip(0usize..).collect();
        self.journal.sort(|name| places.get(name).copied()).map_err(refusal(&self.path))
    }

    /// The table's headings, with a column for the test of each of `terms`.
    fn headings(&self, terms: &[String]) -> Vec<String> {
        let numbers = self.columns.iter().map(|(name, _)| name.clone());
        let tests = terms.iter().map(|term| format!("{term}_test"));
        let first = FIRST.map(String::from).into_iter();
        first.chain(numbers).chain(tests).chain(LAST.map(String::from)).collect()
    }

    fn has_headings(&self, header: &StringRecord, terms: &[String]) -> bool {
        header
            .iter()
            .eq(Vec::from_iter(self.headings(terms).iter().map(|name| Journal::as_read(name))).iter())
    }

    /// The records of a table of the first release, which had only Wald's tests and no columns to say so, with those added.
    fn with_tests(&self, text: &[u8]) -> Option<Vec<Vec<String>>> {
        let mut records = Journal::records(Journal::whole(without_mark(text))).flatten();
        let header =
            records.next().filter(|header| !self.terms.is_empty() && self.has_headings(header, &[]))?;
        let place =
            |term: &String| header.iter().position(|name| name == Journal::as_read(&format!("{term}_p")));
        let places = self.terms.iter().map(place).collect::<Option<Vec<_>>>()?;
        let rows = records.filter(|record| !record.as_slice().is_empty()).map(|record| {
            let mut fields = Vec::from_iter(record.iter().map(String::from));
            let tests = places
                .iter()
                .map(|&place| if &record[place] == "NA" { "NA".into() } else { Test::Wald.to_string() });
            let end = fields.len() - LAST.len();
            fields.splice(end..end, tests);
            fields
        });
        Some(std::iter::once(self.headings(&self.terms)).chain(rows).collect())
    }

    /// Takes note of the rows that the file has, if they are this run's.
    fn resume(&mut self, text: &[u8], settings: &[&str]) -> Result<(), String> {
        let refused = |problem: &str| format!("{problem}: write these results to another file, or delete it");
        let start = FIRST.join(",");
        let text = without_mark(text);
        let mut records = Journal::records(Journal::whole(text));
        let header = records.next().and_then(Result::ok).unwrap_or_default();
        let is_torn = text.starts_with(start.as_bytes()) || start.as_bytes().starts_with(text);
        if !(header.iter().take(FIRST.len()).eq(FIRST) || header.is_empty() && is_torn) {
            return Err(refused("exists, and is not a table of traits' results"));
        }
        let is_ours = self.has_headings(&header, &self.terms) || self.has_headings(&header, &[]);
        for (record, line) in records.zip(2..) {
            if record.as_ref().is_ok_and(|fields| fields.iter().all(str::is_empty)) {
                continue;
            }
            let damaged = || refused(&format!("line {line} is damaged"));
            let record = record.ok().filter(|fields| fields.len() == header.len()).ok_or_else(damaged)?;
            let (verdict, _) =
                VERDICTS.into_iter().find(|(_, word)| *word == &record[1]).ok_or_else(damaged)?;
            let name = &record[0];
            let digests = Vec::from_iter(record[record.len() - 1].split('-'));
            let (theirs, [trait_digest, named]) = digests.split_last_chunk().ok_or_else(damaged)?;
            let pairs = settings.iter().zip(self.run.split('-').zip(theirs));
            let changed =
                Vec::from_iter(pairs.filter(|(_, (ours, theirs))| ours != *theirs).map(|(name, _)| *name));
            if theirs.len() == settings.len() && !changed.is_empty() {
                return Err(refused(&format!(
                    "was made by a run that differed in its {}",
                    changed.join(" and its ")
                )));
            } else if theirs.len() != settings.len() || !is_ours {
                return Err(refused("has other columns than these results have"));
            } else if *named != digest(name.as_bytes()) {
                return Err(format!(
                    "the trait in line {line} was not written as `{}`: mend its name, or delete the line",
                    name.escape_debug()
                ));
            } else if self.trait_digests.get(name).is_some_and(|ours| ours != trait_digest) {
                return Err(format!(
                    "has `{name}` from a run that differed in its options: delete line {line} to fit it again"
                ));
            }
            self.verdicts.insert(name.into(), verdict);
        }
        Ok(())
    }
}

/// A spreadsheet may have added a byte-order mark.
fn without_mark(text: &[u8]) -> &[u8] {
    text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text)
}

fn digest(bytes: &[u8]) -> String {
    String::from_iter(Sha256::digest(bytes)[..5].iter().map(|byte| format!("{byte:02x}")))
}

fn refusal<E: Display>(path: &Path) -> impl Fn(E) -> Error {
    move |problem| Error::file(path, problem.to_string())
}

/// The columns of numbers.
fn columns(terms: &Terms, family: &Family) -> Vec<Column> {
    let mut columns = Vec::<Column>::new();
    columns.extend(overall(family));
    // A coefficient that was dropped has no estimate, and its 0 must not be taken for one.
    let estimate = |term: &Coefficient| if term.se.is_nan() { f64::NAN } else { term.estimate };
    for (j, name) in terms.parametric.iter().map(|&j| &terms.names[j]).enumerate() {
        let parts: [Part<Coefficient>; 3] =
            [("estimate", estimate), ("se", |term| term.se), ("p", |term| term.p)];
        columns.extend(parts.map(|(part, of)| {
            (format!("{name}_{part}"), Box::new(move |fit: &Fit| of(&fit.parametric[j])) as _)
        }));
    }
    for label in &terms.labels {
        let is_outside = terms.outside_labels().any(|known| known == label);
        let is_grouped = terms.outside_variances().any(|effect| effect.label == *label);
        let span = terms.smooths.iter().find(|span| span.label == *label);
        let parts: [Part<Smooth>; 4] = [
            ("edf", |smooth| smooth.edf),
            ("ref_df", |smooth| smooth.reference_df),
            ("statistic", |smooth| smooth.statistic),
            ("p", |smooth| smooth.p),
        ];
        for (part, of) in parts.into_iter().filter(|_| is_outside || span.is_some()) {
            columns.push(of_term(label, part, move |fit, label| {
                fit.smooths.iter().find(|smooth| smooth.label == label).map(of)
            }));
        }
        if is_grouped || terms.penalties.iter().any(|penalty| penalty.label == *label) {
            columns.push(of_term(label, "sp", |fit, label| fit.sp.get(label).copied()));
        }
        if is_grouped || span.is_some_and(|span| span.precision.is_some()) {
            columns.push(of_term(label, "variance", |fit, label| fit.variances.get(label).copied()));
        }
        let own = Vec::from_iter(
            terms.recipe.iter().flat_map(|recipe| recipe.all()).filter(|term| term.label == *label),
        );
        for (a, c) in
            (0..own.len()).flat_map(|a| (a..own.len()).map(move |c| (a, c))).filter(|_| own.len() > 1)
        {
            let (group, [first, second]) = (own[0].group(), [a, c].map(|i| own[i].effect_name()));
            let name = if a == c { first } else { format!("{first},{second}") };
            columns.push(of_term(
                label,
                &format!("{name}_{}", if a == c { "sd" } else { "correlation" }),
                move |fit, _| {
                    let own = fit.random.get(&group)?;
                    Some(if a == c { &own.sd } else { &own.correlation }.get(&name)?.estimate)
                },
            ));
        }
    }
    columns
}

/// The names of a fit's parametric coefficients and then of its smooths.
fn tested(terms: &Terms) -> Vec<String> {
    let mut smooths =
        Vec::from_iter(terms.smooths.iter().map(|span| &span.label).chain(terms.outside_labels()));
    smooths.sort_by_key(|label| terms.labels.get_index_of(*label));
    terms.parametric.iter().map(|&j| &terms.names[j]).chain(smooths).cloned().collect()
}

/// The test of each parametric coefficient and then of each smooth, if it has a p-value.
fn tests(fit: &Fit) -> Vec<Option<Test>> {
    let parametric = fit.parametric.iter().map(|term| (term.p, term.test));
    let smooths = fit.smooths.iter().map(|term| (term.p, term.test));
    parametric.chain(smooths).map(|(p, test)| (!p.is_nan()).then_some(test)).collect()
}

fn of_term(
    label: &str,
    part: &str,
    of: impl Fn(&Fit, &str) -> Option<f64> + Send + Sync + 'static,
) -> Column {
    let owned_label = label.to_owned();
    (format!("{label}_{part}"), Box::new(move |fit| of(fit, &owned_label).unwrap_or(f64::NAN)))
}

/// The columns of the whole fit.
fn overall(family: &Family) -> Vec<Column> {
    let counts: [Part<Fit>; 3] = [
        ("n", |fit| fit.n as f64),
        ("cases", |fit| fit.outcomes.map_or(f64::NAN, |[_, cases]| cases)),
        ("controls", |fit| fit.outcomes.map_or(f64::NAN, |[controls, _]| controls)),
    ];
    let scores: [Part<Fit>; 7] = [
        ("iterations", |fit| fit.iterations as f64),
        ("reml", |fit| fit.reml),
        ("aic", |fit| fit.aic),
        ("deviance", |fit| fit.deviance),
        ("null_deviance", |fit| fit.null_deviance),
        ("deviance_explained", Fit::deviance_explained),
        ("scale", |fit| fit.scale),
    ];
    let column = |(name, of): Part<Fit>| -> Column { (name.into(), Box::new(of)) };
    let counts = counts.into_iter().take(if family.support() == Support::Proportion { 3 } else { 1 });
    let edf = column(("edf_total", |fit| fit.edf_total));
    let description = family.description();
    let starts = Vec::from_iter(description.parameters.iter().filter_map(|parameter| parameter.start));
    // A parameter that must be given is the same for every trait.
    let reported = if starts.len() == description.parameters.len() {
        family.likelihood().report(&starts)
    } else {
        Vec::new()
    };
    let parameters = reported
        .into_iter()
        .map(|(name, _)| -> Column { (name.clone(), Box::new(move |fit| fit.parameters[&name])) });
    let of_density: [Part<Fit>; 2] =
        [("loglik", |fit| fit.loglik), ("null_loglik", |fit| -0.5 * fit.null_deviance)];
    let scores =
        if description.is_log_density { [&scores[..3], &of_density].concat() } else { scores.into() };
    let of_survival: [Part<Fit>; 3] = [
        ("events", |fit| fit.survival.as_ref().map_or(f64::NAN, |survival| survival.events as f64)),
        ("concordance", |fit| fit.survival.as_ref().map_or(f64::NAN, |survival| survival.concordance)),
        ("proportional_hazards_p", |fit| {
            fit.survival
                .iter()
                .flat_map(|survival| survival.proportional_hazards.last())
                .map(|test| test.p)
                .next()
                .unwrap_or(f64::NAN)
        }),
    ];
    counts
        .chain(of_survival.into_iter().filter(|_| family.has_risk_sets()))
        .chain(scores)
        .map(column)
        .chain(parameters)
        .chain([edf])
        .collect()
}

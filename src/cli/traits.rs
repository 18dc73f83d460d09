//! `fitgraph fit --traits`.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufRead, BufReader},
    path::{Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    time::{Duration, Instant},
};

use fitgraph::{
    Engine, Error, Family, Result,
    fit::{self, Method, Reported, Results, Verdict},
    model::Cohort,
    table::{self, Phenotypes, Table, Traits},
};
use futures_util::future::join;
use indicatif::ProgressBar;
use rayon::prelude::*;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::{Failure, NUMERICAL, OTHER, fit::LoadTimes, formula::Terms, print, progress, warn, wording};

/// How many traits have their first warning printed. The table has them all.
const WARNINGS_SHOWN: usize = 5;

/// All that the command line says of a run of traits.
pub struct Job {
    pub data: PathBuf,
    pub terms: Terms,
    pub family: Family,
    pub weights: Option<String>,
    pub reading: table::Options,
    pub traits: Vec<String>,
    pub results: PathBuf,
    pub residuals: Option<PathBuf>,
    pub options: fit::Options,
    /// The file of `options.start`.
    pub start: Option<PathBuf>,
    pub as_json: bool,
}

pub async fn run(engine: &Engine, job: Job, bar: ProgressBar) -> Result<(), Failure> {
    join(fit_and_write(engine, job, bar), engine.warm_up()).await.0
}

async fn fit_and_write(engine: &Engine, job: Job, bar: ProgressBar) -> Result<(), Failure> {
    let options = job.options.clone();
    let path = job.results.clone();
    let as_json = job.as_json;
    let loading_engine = engine.clone();
    let loading_bar = bar.clone();
    let loading = engine.compute_as("load the model", move || job.load(&loading_engine, &loading_bar));
    let Loaded { cohort, mut traits, mut results, mut phenotypes, times: LoadTimes { read, design } } =
        loading.await?;
    bar.suspend(|| warn(&wording::warnings(cohort.warnings())));

    let names = Vec::from_iter(traits.names().map(String::from));
    let resumed = names.iter().filter(|name| results.verdict(name).is_some()).count();
    // No residuals are kept from an earlier run, so its traits are fitted again for those.
    traits.retain(|name| {
        results.verdict(name).is_none_or(|verdict| phenotypes.is_some() && verdict == Verdict::Converged)
    });
    let started = Instant::now();
    let mut is_unwritten = false;
    let mut warned = Vec::new();
    let mut spooling = Duration::ZERO;
    progress::count_traits(&bar, names.len() - traits.len(), names.len());
    let finished = |name: &str, mut result: Result<fit::Fit>| {
        match &result {
            Ok(fit) if fit.converged => {
                warned.extend(
                    fit.warnings
                        .first()
                        .map(|first| format!("the trait `{name}`: {}", wording::message(&first.message))),
                );
            }
            Ok(_) => bar.suspend(|| warn(&[format!("the trait `{name}` did not converge")])),
            Err(Error::TooFewCases { .. }) => {}
            Err(error) => bar.suspend(|| {
                warn(&[format!("the trait `{name}` failed: {}", wording::message(&error.message()))])
            }),
        }
        bar.inc(1);
        let converged = phenotypes.as_mut().zip(result.as_mut().ok().filter(|fit| fit.converged));
        let waiting = Instant::now();
        let spooled = converged
            .map_or(Ok(()), |(phenotypes, fit)| phenotypes.add(name, std::mem::take(&mut fit.residuals)));
        spooling += waiting.elapsed();
        let added = if results.verdict(name).is_none() {
            results.add(name, &result, wording::remedy)
        } else {
            Ok(())
        };
        spooled.and(added).inspect_err(|_| is_unwritten = true)
    };
    let unwritten = |error: Error| Failure(OTHER, error.to_string());
    let report = fit::fit_traits(engine, &cohort, traits, &options, finished).await;
    let report = report.map_err(|error| if is_unwritten { unwritten(error) } else { error.into() })?;
    bar.finish_and_clear();
    warn(&warned[..warned.len().min(WARNINGS_SHOWN)]);
    if warned.len() > WARNINGS_SHOWN {
        warn(&[format!("{} traits have warnings, which are in {}", warned.len(), path.display())]);
    }

    let [converged, unconverged, failed, skipped] =
        [Verdict::Converged, Verdict::NotConverged, Verdict::Failed, Verdict::Skipped]
            .map(|verdict| names.iter().filter(|name| results.verdict(name) == Some(verdict)).count());
    let count = names.len();
    let fitting = started.elapsed() - spooling;
    let close = move || {
        results.finish(names.iter().map(String::as_str)).and(phenotypes.map_or(Ok(()), Phenotypes::finish))
    };
    engine.compute_as("write the results", close).await.map_err(unwritten)?;
    let [read, design, seconds, write] =
        [read, design, fitting, started.elapsed() - fitting].map(|time| time.as_secs_f64());
    print(&if as_json {
        let seconds = json!({ "read": read, "design": design, "fit": seconds, "write": write });
        let summary = json!({
            "traits": count, "converged": converged, "not_converged": unconverged, "failed": failed,
            "skipped": skipped, "resumed": resumed, "with_warnings": warned.len(),
            "rows": cohort.rows().len(), "warnings": wording::warnings(cohort.warnings()),
            "execution": report, "seconds": seconds,
        });
        format!("{summary:#}")
    } else {
        let mut text =
            format!("{}: {converged} converged, {unconverged} did not, {failed} failed", path.display());
        if skipped > 0 {
            text += &format!(", and {skipped} had too few cases");
        }
        if resumed > 0 {
            text += &format!("\nAn earlier run had finished {resumed} of the {count} traits");
        }
        if !report.devices.is_empty() {
            text += &format!("\nRan on {} in {seconds:.1} s: {}", report.devices.join(", "), report.reason);
        }
        text
    })?;
    match unconverged + failed {
        0 => Ok(()),
        rest => Err(Failure(NUMERICAL, format!("{rest} of the {count} traits failed or did not converge"))),
    }
}

struct Loaded {
    cohort: Cohort,
    traits: Traits,
    results: Results,
    phenotypes: Option<Phenotypes>,
    times: LoadTimes,
}

impl Job {
    fn load(&self, engine: &Engine, bar: &ProgressBar) -> Result<Loaded> {
        let started = Instant::now();
        let is_refused = AtomicBool::new(false);
        let build = || self.build(engine, bar).inspect_err(|_| is_refused.store(true, Relaxed));
        // A pipe is refused as it is opened, and must not be waited for.
        let files =
            [&self.data].into_iter().chain(&self.reading.join).filter(|path| path.is_file() || path.is_dir());
        let (built, data) = rayon::join(build, || digests(files.collect(), &is_refused));
        let (table, traits, cohort, read) = built?;
        let (shared_codes, trait_codes) = traits.codes();
        let options = self.settings(shared_codes)?;
        let data = data?;
        let ids = table.into_ids();
        let phenotypes = self
            .residuals
            .as_ref()
            .map(|path| Phenotypes::new(path, &ids, cohort.rows(), traits.names()))
            .transpose()?;
        let fit::Options { level, exponentiate, test_terms, .. } = self.options;
        let reported = Reported { level, exponentiate, test_terms };
        let results = Results::open(
            &self.results,
            &cohort,
            reported,
            &[("options", &options), ("data", &data)],
            trait_codes,
        )?;
        Ok(Loaded {
            cohort,
            traits,
            results,
            phenotypes,
            times: LoadTimes { read, design: started.elapsed() - read },
        })
    }

    /// The covariates, the traits and the design, with the time that reading took.
    fn build(&self, engine: &Engine, bar: &ProgressBar) -> Result<(Table, Traits, Cohort, Duration)> {
        let started = Instant::now();
        let weights = self.weights.as_deref();
        let template = self.terms.template()?;
        let reading = engine.recorder().work("read the data");
        let (table, traits) = Table::read_with_traits(
            &self.data,
            template.columns().chain(weights),
            &self.traits,
            &template.reading(&self.reading),
        )?;
        drop(reading);
        let read = started.elapsed();
        progress::reach(bar, progress::READ, "building the design");
        let _work = engine.recorder().work("build the design");
        let cohort = Cohort::new(&table, &template, self.family.clone(), weights)
            .inspect_err(|_| bar.suspend(|| warn(&wording::warnings(table.warnings()))))?;
        Ok((table, traits, cohort, read))
    }

    /// The options that can change a result, and not those that say where or how fast to find it.
    fn settings(&self, codes: &str) -> Result<Vec<u8>> {
        let mut reading = self.reading.clone();
        // Files count by their contents, wherever they lie, and a trait's own codes only for its row.
        (reading.join, reading.missing, reading.cases) = Default::default();
        let references = BTreeMap::from_iter(self.terms.reference.clone());
        let sp = BTreeMap::from_iter(&self.options.sp);
        let start = digests(self.start.iter().collect(), &AtomicBool::new(false))?;
        let fit::Options { method, robust, firth, unconditional, test_terms, min_cases, .. } = self.options;
        // These are left out while they are not set, so that a table of the first release keeps its digest.
        let flags = [
            (method == Method::Ml, " ML"),
            (robust, " robust"),
            (firth, " Firth"),
            (unconditional, " unconditional"),
            (test_terms, " terms"),
        ];
        let later = String::from_iter(flags.into_iter().filter_map(|(is_set, name)| is_set.then_some(name)));
        let cases = if min_cases > 0 { format!(" {min_cases} cases") } else { String::new() };
        Ok(format!("{:?}{later}{cases}", (&self.weights, references, sp, start, reading, codes)).into_bytes())
    }
}

/// The SHA-256 digests of some files' contents, one after another. It stops short once they are not needed.
fn digests(paths: Vec<&PathBuf>, is_needless: &AtomicBool) -> Result<Vec<u8>> {
    let digest = |path: &Path| -> io::Result<Vec<u8>> {
        let mut file = BufReader::with_capacity(1 << 20, File::open(path)?);
        let mut digest = Sha256::new();
        while let bytes @ [_, ..] = file.fill_buf()?
            && !is_needless.load(Relaxed)
        {
            let count = bytes.len();
            digest.update(bytes);
            file.consume(count);
        }
        Ok(digest.finalize().to_vec())
    };
    let files =
        paths.iter().flat_map(|&path| table::files_of(path).into_iter().map(move |file| (path, file)));
    let entries = Vec::from_iter(files).into_par_iter().map(|(path, file)| {
        // A part's place in its folder holds the values of its partitions.
        let place = file.strip_prefix(path).unwrap_or(&file).as_os_str().as_encoded_bytes();
        let entry = digest(&file).map(|digest| [place, &digest].concat());
        entry.map_err(|error| Error::File { path: file.clone(), problem: error.into() })
    });
    Ok(entries.collect::<Result<Vec<_>>>()?.concat())
}

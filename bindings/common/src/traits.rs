//! A resident design, with one response at a time or many.

use std::{
    num::NonZero,
    path::PathBuf,
    sync::{
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc::{self, Receiver, Sender},
    },
    thread,
};

use fitgraph::{
    Engine, Error, Message,
    fit::{Fit, Predictor, Reported, ResidentCohort, Residual, Sheet, Test, Verdict},
    model::Cohort,
    table::{Ids, Options, Table, Trait},
};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::json;

use crate::{
    Answer, Column, Failure, Guarded, Host, Result, Session,
    answer::{numbers, optional_text, text},
    data::rows_frame,
    fits::{self, Single, Specification},
    host::serving,
    request::{Search, parse},
    wait,
};

pub struct Design {
    engine: Guarded<Engine>,
    resident: Guarded<ResidentCohort>,
    /// The file of its covariates, unless they were the host's.
    path: Option<PathBuf>,
    columns: Vec<String>,
    reading: Options,
    ids: Ids,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Response {
    response: String,
    weights: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Many {
    traits: Vec<String>,
    #[serde(flatten)]
    search: Search,
    min_cases: usize,
    test_terms: bool,
    residuals: Option<Residual>,
    batch: Option<NonZero<usize>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Once {
    #[serde(flatten)]
    specification: Specification,
    #[serde(flatten)]
    many: Many,
}

/// Some traits, which are read as the engine needs them. Only the calling thread may touch the host, so it serves the asks for columns.
struct Supply {
    names: Vec<String>,
    traits: Box<dyn ExactSizeIterator<Item = fitgraph::Result<Trait>> + Send>,
    asks: Receiver<(String, Sender<Column>)>,
}

/// What is kept of one trait's fit.
struct Row {
    verdict: Verdict,
    message: Message,
    numbers: Vec<f64>,
    tests: Vec<Option<Test>>,
    warnings: Vec<Message>,
    residuals: Vec<f64>,
}

/// Fits traits to a design that is then dropped.
pub fn once(
    session: &Session,
    request: &str,
    start: Option<&Predictor>,
    host: &mut dyn Host,
) -> Result<Answer> {
    let Once { specification, many } = parse(request)?;
    let design = Design::build(session.engine()?, &specification, &many.traits, host)?;
    design.many(many, start, design.resident.cohort().warnings(), host)
}

impl Design {
    /// Also gives what the user should know about the covariates.
    pub fn new(session: &Session, request: &str, host: &mut dyn Host) -> Result<(Self, Answer)> {
        let this = Self::build(session.engine()?, &parse(request)?, &[], host)?;
        let cohort = this.resident.cohort();
        let answer = Answer::new(json!({}), cohort.warnings(), host)
            .with("rows", rows_frame(&this.ids, cohort.rows()));
        Ok((this, answer))
    }

    fn build(
        engine: &Engine,
        specification: &Specification,
        traits: &[String],
        host: &mut dyn Host,
    ) -> Result<Self> {
        let Specification { source, choice, weights, .. } = specification;
        let (template, family, weights) =
            (specification.terms()?.template()?, choice.family()?, weights.clone());
        let columns = Vec::from_iter(template.columns().map(String::from).chain(weights.clone()));
        let reading = template.reading(&source.reading.options());
        let table = match source.path.clone().filter(|_| !traits.is_empty()) {
            Some(path) => read_with_traits(engine, path, &columns, traits, &reading, host)?.0,
            None => source.read(engine, host, columns.clone(), reading.clone())?,
        };
        let build =
            move || Ok((Cohort::new(&table, &template, family, weights.as_deref())?, table.into_ids()));
        let (cohort, ids) = wait(host, engine.compute_as("build the design", build))?;
        let resident = Guarded::new(ResidentCohort::new(engine, cohort));
        Ok(Self {
            engine: Guarded::new(engine.clone()),
            resident,
            path: source.path.clone(),
            columns,
            reading,
            ids,
        })
    }

    /// `verb` is `fit` or `traits`.
    pub fn ask(
        &self,
        verb: &str,
        request: &str,
        start: Option<&Predictor>,
        host: &mut dyn Host,
    ) -> Result<Answer> {
        match verb {
            "fit" => self.single(parse(request)?, start, host),
            _ => self.many(parse(request)?, start, &[], host),
        }
    }

    fn single(
        &self,
        request: Single<Response>,
        start: Option<&Predictor>,
        host: &mut dyn Host,
    ) -> Result<Answer> {
        let mut only = |name: &String, reading: &Options| {
            let Supply { names, mut traits, asks } =
                self.supply(std::slice::from_ref(name), reading, host)?;
            if names.len() > 1 {
                return Err(Failure::Option(format!(
                    "`{name}` matches {} columns, and one fit takes one",
                    names.len()
                )));
            }
            let take =
                self.engine.compute_as("read traits", move || traits.next().expect("a name has a match"));
            serving(host, take, |host| serve(&asks, host).map(|()| [0, 0]))
        };
        let mut response = only(&request.of.response, &self.reading)?;
        if let Some(weights) = &request.of.weights {
            response = response.with_weights(only(weights, &self.reading.clone().without_companions())?);
        }
        let fit = wait(host, self.resident.fit(response, &request.options(start)))?;
        let cohort = self.resident.cohort();
        Ok(fits::answer(fit, cohort.terms(), || rows_frame(&self.ids, cohort.rows()), host))
    }

    fn many(
        &self,
        request: Many,
        start: Option<&Predictor>,
        warnings: &[fitgraph::Warning],
        host: &mut dyn Host,
    ) -> Result<Answer> {
        let mut options = request.search.options(start);
        (options.min_cases, options.test_terms) = (request.min_cases, request.test_terms);
        (options.residuals, options.batch) = (request.residuals, request.batch);
        let reported = Reported {
            level: options.level,
            exponentiate: options.exponentiate,
            test_terms: options.test_terms,
        };
        let sheet = Sheet::new(self.resident.cohort(), reported);
        let Supply { names, traits, asks } = self.supply(&request.traits, &self.reading, host)?;
        let (mut rows, done) = (IndexMap::new(), AtomicUsize::new(0));
        let finished = |name: &str, result| {
            rows.insert(name.to_owned(), Row::new(&sheet, result));
            done.fetch_add(1, Relaxed);
            Ok(())
        };
        let work = self.resident.fit_traits(traits, &options, finished);
        let report =
            serving(host, work, |host| serve(&asks, host).map(|()| [done.load(Relaxed), names.len()]))?;
        host.tick([names.len(); 2])?;

        let mut rows =
            Vec::from_iter(names.iter().map(|name| rows.swap_remove(name).expect("each trait finishes")));
        let word = |message: &Message| message.worded(|remedy| host.word(remedy));
        let mut table = vec![
            text("trait", &names),
            text("status", rows.iter().map(|row| row.verdict.word())),
            text("message", rows.iter().map(|row| word(&row.message))),
        ];
        let [of_numbers, of_tests] = sheet.headings();
        table.extend(
            of_numbers
                .iter()
                .enumerate()
                .map(|(j, name)| numbers(name, rows.iter().map(|row| row.numbers[j]))),
        );
        table.extend(
            of_tests
                .iter()
                .enumerate()
                .map(|(j, name)| optional_text(name, rows.iter().map(|row| row.tests[j]))),
        );
        table.push(text(
            "warnings",
            rows.iter().map(|row| Vec::from_iter(row.warnings.iter().map(word)).join(" | ")),
        ));
        let mut answer = Answer::new(json!({ "execution": report }), warnings, host).with("traits", table);
        if options.residuals.is_some() {
            let converged = names.iter().zip(&mut rows).filter(|(_, row)| row.verdict == Verdict::Converged);
            let residuals = converged.map(|(name, row)| numbers(name, std::mem::take(&mut row.residuals)));
            answer = answer
                .with("rows", rows_frame(&self.ids, self.resident.cohort().rows()))
                .with("residuals", residuals);
        }
        Ok(answer)
    }

    /// The traits are the host's if it has each name, or if there is no file.
    fn supply(&self, wanted: &[String], reading: &Options, host: &mut dyn Host) -> Result<Supply> {
        let (headings, (ask, asks)) = (host.headings()?, mpsc::channel());
        if let Some(path) = self.path.clone().filter(|_| !wanted.iter().all(|name| headings.contains(name))) {
            let traits = read_with_traits(&self.engine, path, &self.columns, wanted, reading, host)?.1;
            return Ok(Supply {
                names: traits.names().map(String::from).collect(),
                traits: Box::new(traits),
                asks,
            });
        }
        let groups = reading.choose_traits(
            &headings,
            &Vec::from_iter(self.columns.iter().map(String::as_str)),
            wanted,
        )?;
        let names = groups.iter().map(|group| group[0].clone()).collect();
        let (caller, reading) = (thread::current(), reading.clone());
        let one = move |name: &String| {
            let (reply, column) = mpsc::channel::<Column>();
            ask.send((name.clone(), reply)).ok();
            caller.unpark();
            let column = column.recv().map_err(|_| Error::Internal("the work was cancelled".into()))?;
            column.add_to(Table::new(), name).map(|table| table.into_trait(name, &reading))
        };
        let whole = move |group: Vec<String>| {
            group[1..].iter().try_fold(one(&group[0])?, |all, name| Ok(all.with(one(name)?)))
        };
        Ok(Supply { names, traits: Box::new(groups.into_iter().map(whole)), asks })
    }
}

fn serve(asks: &Receiver<(String, Sender<Column>)>, host: &mut dyn Host) -> Result<()> {
    asks.try_iter().try_for_each(|(name, reply)| host.column(&name).map(|column| _ = reply.send(column)))
}

fn read_with_traits(
    engine: &Engine,
    path: PathBuf,
    columns: &[String],
    traits: &[String],
    reading: &Options,
    host: &mut dyn Host,
) -> Result<(Table, fitgraph::table::Traits)> {
    let (columns, traits, reading) = (columns.to_vec(), traits.to_vec(), reading.clone());
    let read = move || Table::read_with_traits(&path, columns.iter().map(String::as_str), &traits, &reading);
    wait(host, engine.compute_as("read the data", read))
}

impl Row {
    fn new(sheet: &Sheet, result: fitgraph::Result<Fit>) -> Self {
        let ((verdict, message), (numbers, tests)) = (Verdict::of(&result), sheet.row(result.as_ref().ok()));
        let (warnings, residuals) = result.map(|fit| (fit.warnings, fit.residuals)).unwrap_or_default();
        Self {
            verdict,
            message,
            numbers,
            tests,
            warnings: warnings.into_iter().map(|own| own.message).collect(),
            residuals,
        }
    }
}

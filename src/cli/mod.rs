//! The `fitgraph` command: arguments in, results on standard output, and an exit code.
//!
//! The bindings run it too, and deserialise its groups of options, so that an option has one name and one meaning everywhere.

mod analysis;
mod args;
mod compile;
mod data;
mod devices;
mod family;
mod fit;
mod formula;
mod graphs;
mod inference;
mod json;
mod progress;
mod ranks;
mod recording;
mod saved;
mod trace;
mod traits;
mod wording;

use std::{
    ffi::OsString,
    io::{self, Write},
    path::Path,
};

use args::{Command, Compute};
use clap::Parser;
pub use data::Reading;
pub use family::Choice;
use fitgraph::Error;
pub use formula::Terms;
pub use inference::{Inference, Intervals, profiles, quantity};
pub use json::summary;
use ranks::Work;
use recording::traced;
pub use wording::flag;

/// Why a command failed, and its exit code.
struct Failure(u8, String);

const OTHER: u8 = 1;
const BAD_INPUT: u8 = 2;
const NO_GPU: u8 = 3;
const NUMERICAL: u8 = 4;
/// Stands in for the code of another rank's failure.
const ELSEWHERE: u8 = u8::MAX;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Graph { .. } | Error::Input { .. } | Error::Formula { .. } | Error::File { .. } => {
                BAD_INPUT
            }
            // One rank cannot start again on the CPU alone, so this may happen in any mode.
            Error::Gpu(_) if ranks::all().count() > 1 => NO_GPU,
            Error::Gpu(_) => return Self(NO_GPU, format!("the GPU is required, but {error}")),
            Error::Numerical { .. } => NUMERICAL,
            Error::Rank { .. } => ELSEWHERE,
            _ => OTHER,
        };
        Self(code, wording::message(&error.message()))
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self(OTHER, error.to_string())
    }
}

/// Runs the command of these arguments, of which the first is its name, and returns its exit code. It may end the process.
pub fn main(arguments: Vec<OsString>) -> u8 {
    recording::note(&arguments);
    match Command::parse_from(arguments) {
        Command::Fit(args) => launch(Work::Shared, args.compute.clone(), fit::run(args)),
        Command::Predict(args) => launch(Work::Repeated, args.compute.clone(), saved::predict(args)),
        Command::Plot(args) => conclude(saved::plot(args)),
        Command::Contrast(args) => conclude(analysis::contrast(args)),
        Command::Compare(args) => conclude(analysis::compare(args)),
        Command::Check(args) => launch(Work::Repeated, args.compute.clone(), analysis::check(args)),
        Command::Scan(args) => conclude(analysis::scan(args)),
        Command::Export(args) => conclude(analysis::export(args)),
        Command::Run(args) => launch(Work::Repeated, args.job.compute.clone(), graphs::run(args)),
        Command::Plan(args) => launch(Work::Repeated, args.job.compute.clone(), graphs::plan(args)),
        Command::Devices(args) => launch(Work::Local, args.compute.clone(), devices::run(args)),
        Command::Compile(args) => launch(Work::Local, args.compute.clone(), compile::run(args)),
        Command::Trace(args) => conclude(trace::run(args)),
    }
}

fn launch(work: Work, compute: Compute, command: impl Future<Output = Result<(), Failure>>) -> u8 {
    compute.launch.run(work, || traced(&compute, command))
}

/// Gives the cause of any failure, and returns the exit code.
fn conclude(result: Result<(), Failure>) -> u8 {
    let Err(Failure(code, message)) = result else { return 0 };
    tell(&format!("error: {message}"));
    if code == ELSEWHERE { OTHER } else { code }
}

/// Prints a result. A reader that has stopped reading, as `head` does, is no failure.
fn print(text: &str) -> io::Result<()> {
    if !ranks::is_first() {
        return Ok(());
    }
    writeln!(io::stdout(), "{text}")
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// The failure to write a result.
fn unwritten(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| match error.downcast::<Error>() {
        Ok(error) => error.into(),
        Err(error) => Failure(OTHER, format!("{}: {error}", path.display())),
    }
}

fn warn(warnings: &[String]) {
    warnings.iter().filter(|_| ranks::is_first()).for_each(|warning| tell(&format!("warning: {warning}")));
}

/// Prints a warning or an error. If that fails, there is nowhere left to say so.
fn tell(text: &str) {
    writeln!(io::stderr(), "{text}").ok();
}

//! The `fitgraph` command: arguments in, results on standard output, and an exit code.

mod args;
mod data;
mod devices;
mod fit;
mod graphs;
mod progress;
mod recording;
mod saved;
mod trace;

use std::{
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use args::Command;
use clap::Parser;
use fitgraph::Error;
use recording::traced;

/// Why a command failed, and its exit code.
struct Failure(u8, String);

const OTHER: u8 = 1;
const BAD_INPUT: u8 = 2;
const NO_GPU: u8 = 3;
const NUMERICAL: u8 = 4;

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let code = match error {
            Error::Graph { .. } | Error::Input { .. } | Error::Formula { .. } | Error::File { .. } => {
                BAD_INPUT
            }
            Error::Gpu(_) => return Self(NO_GPU, format!("the GPU is required, but {error}")),
            Error::Numerical { .. } => NUMERICAL,
            _ => OTHER,
        };
        Self(code, error.to_string())
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self(OTHER, error.to_string())
    }
}

fn main() -> ExitCode {
    let result = match Command::parse() {
        Command::Fit(args) => traced(args.compute.clone(), fit::run(args)),
        Command::Predict(args) => traced(args.compute.clone(), saved::predict(args)),
        Command::Plot(args) => saved::plot(args),
        Command::Run(args) => traced(args.job.compute.clone(), graphs::run(args)),
        Command::Plan(args) => traced(args.job.compute.clone(), graphs::plan(args)),
        Command::Devices(args) => traced(args.compute.clone(), devices::run(args)),
        Command::Trace(args) => trace::run(args),
    };
    result.map_or_else(
        |Failure(code, message)| {
            tell(&format!("error: {message}"));
            code.into()
        },
        |()| ExitCode::SUCCESS,
    )
}

/// Prints a result. A reader that has stopped reading, as `head` does, is no failure.
fn print(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
        .or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// The failure to write a result.
fn unwritten(path: &Path) -> impl Fn(io::Error) -> Failure {
    move |error| Failure(OTHER, format!("{}: {error}", path.display()))
}

fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| tell(&format!("warning: {warning}")));
}

/// Prints a warning or an error. If that fails, there is nowhere left to say so.
fn tell(text: &str) {
    writeln!(io::stderr(), "{text}").ok();
}

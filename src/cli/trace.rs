//! `fitgraph trace`.

use std::path::PathBuf;

use fitgraph::trace::{Format, Trace};

use super::{Failure, OTHER, data::check_output, print};

#[derive(clap::Args)]
pub struct Args {
    /// A .json or .html file that --trace wrote.
    trace: PathBuf,

    /// A second trace. What changed from the first to this one is printed.
    #[arg(conflicts_with_all = ["out", "json"])]
    other: Option<PathBuf>,

    /// Convert the trace to this file instead.
    #[arg(long, value_name = "OUT.html|OUT.json", conflicts_with = "json")]
    out: Option<PathBuf>,

    /// Print the analysis as one JSON object, with times in nanoseconds.
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let trace = Trace::read(&args.trace)?;
    let text = match (args.out, args.other) {
        (Some(out), _) => {
            Format::of(&out)?;
            check_output("--out", &out, [])?;
            return trace.write(out).map_err(|error| Failure(OTHER, error.to_string()));
        }
        (_, Some(other)) => trace.analyse().compare(&Trace::read(other)?.analyse()).to_string(),
        _ if args.json => format!("{:#}", serde_json::json!(trace.analyse())),
        _ => trace.analyse().to_string(),
    };
    Ok(print(&text)?)
}

//! The command line's grammar and help.

use std::path::PathBuf;

use clap::{Args, Parser};
use fitgraph::{Engine, GpuMode, Precision, engine::Builder};

use super::{
    ranks::{self, Launch},
    recording::Recording,
};

/// Fit generalised additive models on the CPU or a GPU.
#[derive(Parser)]
#[command(name = "fitgraph", version, after_help = EXITS)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
pub enum Command {
    /// Fit a model, with smoothing parameters chosen by REML.
    #[command(after_help = EXITS)]
    Fit(super::fit::Args),
    /// Predict for the rows of a table, from a saved model.
    #[command(after_help = EXITS)]
    Predict(super::saved::Predict),
    /// Draw each effect of a saved model, with its interval.
    Plot(super::saved::Plot),
    /// Estimate differences and ratios between profiles, and slopes, from a saved model.
    Contrast(super::analysis::Contrast),
    /// Compare two saved models of the same rows.
    Compare(super::analysis::Compare),
    /// Check a saved model's residuals, its bases and its concurvity.
    Check(super::analysis::Check),
    /// List one exposure's effect on each of many traits, with adjusted p-values.
    Scan(super::analysis::Scan),
    /// Copy a saved model without anything of any one person, so that it can be shared.
    Export(super::analysis::Export),
    /// Run a graph on NumPy files, and print its execution report.
    #[command(after_help = EXITS)]
    Run(Run),
    /// Show where and in what order a graph would run, and what it would cost.
    Plan(Plan),
    /// List the CPU and the GPUs, with their measured rates.
    Devices(Devices),
    /// Fill the cache with the kernels of every formula, so that no fit has to compile.
    Compile(super::compile::Args),
    /// Say where a trace's time went, convert it, or compare it with another.
    Trace(super::trace::Args),
}

const EXITS: &str = "Exit codes: 0 done, 2 bad usage or input, 3 the GPU was required and could not be used, \
                     4 numerical failure or not converged, 1 anything else.";

#[derive(Args)]
pub struct Job {
    /// A TOML file, or the name of a shipped graph such as pirls.
    pub graph: String,

    /// A folder with NAME.npy for each input.
    #[arg(long, value_name = "DIR")]
    pub inputs: PathBuf,

    /// Set a parameter of the graph.
    #[arg(long, value_name = "NAME=VALUE")]
    pub set: Vec<String>,

    /// Another TOML file, with a graph that GRAPH calls.
    #[arg(long, value_name = "FILE")]
    pub with: Vec<PathBuf>,

    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub job: Job,

    /// A folder to write NAME.npy in for each output.
    #[arg(long, value_name = "DIR")]
    pub outputs: PathBuf,
}

#[derive(Args)]
pub struct Plan {
    #[command(flatten)]
    pub job: Job,

    /// Print Graphviz's DOT instead of a table.
    #[arg(long)]
    pub dot: bool,

    /// Print JSON instead of a table.
    #[arg(long, conflicts_with = "dot")]
    pub json: bool,

    /// The number of runs that start-up is spread over.
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub runs: usize,

    /// Plan for a simulated GPU of this compute capability, such as 90, with an H100's nominal rates.
    #[arg(long, value_name = "CAPABILITY", value_parser = clap::value_parser!(u32).range(75..))]
    pub simulate: Option<u32>,
}

#[derive(Args)]
pub struct Devices {
    /// Print a JSON list instead of text.
    #[arg(long)]
    pub json: bool,

    /// Measure each device again, and replace its stored rates.
    #[arg(long)]
    pub remeasure: bool,

    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args, Clone)]
pub struct Compute {
    /// auto, required (or force), or off.
    #[arg(long, value_name = "MODE", env = "FITGRAPH_GPU", default_value = "auto")]
    pub gpu: GpuMode,

    /// The CUDA devices to split the work among, such as 0,1 [default: 0, or all for `devices`].
    #[arg(long, value_name = "N", value_delimiter = ',')]
    pub devices: Vec<usize>,

    /// Give the devices rows in these proportions [default: by their speed and memory].
    #[arg(long, value_name = "PARTS", value_delimiter = ',', requires = "devices")]
    shares: Vec<f64>,

    /// The most memory to use on each device, such as 8GB. Rows that do not fit are streamed.
    #[arg(long, value_name = "SIZE", value_parser = size)]
    memory_limit: Option<usize>,

    /// For `run` and `plan`: double or mixed, which a graph reads as $precision. A fit is always in double.
    #[arg(long, value_name = "POLICY", default_value = "double")]
    precision: Precision,

    /// The number of CPU threads [default: one for each core].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    threads: Option<u16>,

    /// The folder for compiled kernels and measured rates [default: fitgraph in your cache folder].
    #[arg(long, value_name = "DIR", env = "FITGRAPH_CACHE")]
    cache: Option<PathBuf>,

    #[command(flatten)]
    pub recording: Recording,

    #[command(flatten)]
    pub launch: Launch,
}

impl Compute {
    /// All settings but the devices and the ranks.
    pub fn settings(&self) -> Builder {
        let builder = Engine::builder(self.gpu)
            .threads(self.threads.map_or_else(ranks::threads, usize::from))
            .precision(self.precision)
            .recorder(self.recording.recorder());
        if self.cache.is_some() { builder.cache(self.cache.clone()) } else { builder }
    }

    pub fn builder(&self) -> Builder {
        let builder = self.memory_limit.into_iter().fold(self.settings(), Builder::memory_limit);
        builder.devices(self.local_devices()).shares(&self.shares[..]).ranks(ranks::all())
    }

    /// The devices of this rank, of which there is at least one.
    pub fn local_devices(&self) -> Vec<usize> {
        ranks::devices(&self.devices, self.gpu)
    }
}

fn size(text: &str) -> Result<usize, &'static str> {
    parse_size::parse_size(text).map(|bytes| bytes as usize).map_err(|_| "write a size such as 500MB or 8GiB")
}

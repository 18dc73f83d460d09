//! The command line's grammar and help.

use std::path::PathBuf;

use clap::{Args, Parser};
use fitgraph::{Engine, Error, GpuMode, Result};

/// Fit generalised additive models on the CPU or a GPU.
#[derive(Parser)]
#[command(name = "fitgraph", version, after_help = EXITS)]
pub enum Command {
    /// Fit a model, with smoothing parameters chosen by REML.
    #[command(after_help = EXITS)]
    Fit(Fit),
}

const EXITS: &str = "Exit codes: 0 done, 2 bad usage or input, 3 the GPU was required and could not be used, \
                     4 numerical failure or not converged, 1 anything else.";

#[derive(Args)]
pub struct Fit {
    /// A table with a header, delimited by commas, tabs, semicolons, bars or spaces.
    #[arg(required_unless_present = "matrices", requires = "formula")]
    pub data: Option<PathBuf>,

    /// As in mgcv, such as 'y ~ sex + s(age, bs="cr", k=20) + offset(log_time)'.
    #[arg(long, requires = "data")]
    pub formula: Option<String>,

    /// A folder with X.npy, y.npy and, optionally, weights.npy, offset.npy and penalties S0.npy, S1.npy, …
    #[arg(long, value_name = "DIR", conflicts_with_all = ["data", "formula", "weights"])]
    pub matrices: Option<PathBuf>,

    /// gaussian, binomial, poisson or gamma.
    #[arg(long, default_value = "gaussian")]
    pub family: String,

    /// For binomial: logit (the default), probit or cloglog. Gaussian has identity. Poisson and gamma
    /// have log, although R's default for gamma is inverse.
    #[arg(long)]
    pub link: Option<String>,

    /// The column of prior weights. For a binomial proportion, the number of trials.
    #[arg(long, value_name = "COLUMN")]
    pub weights: Option<String>,

    /// Print one JSON object instead of the summary.
    #[arg(long)]
    pub json: bool,

    /// Write row, eta, eta_se and mu for each row used.
    #[arg(long, value_name = "OUT.csv")]
    pub fitted: Option<PathBuf>,

    #[command(flatten)]
    pub compute: Compute,
}

#[derive(Args)]
pub struct Compute {
    /// auto, required (or force), or off.
    #[arg(long, value_name = "MODE", env = "FITGRAPH_GPU", default_value = "auto")]
    gpu: GpuMode,

    /// The CUDA device to use.
    #[arg(long, value_name = "N", value_delimiter = ',', default_value = "0")]
    devices: Vec<usize>,

    /// The number of CPU threads [default: one for each core].
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096))]
    threads: Option<u16>,
}

impl Compute {
    pub fn engine(&self) -> Result<Engine> {
        let [device] = self.devices[..] else {
            return Err(Error::Input {
                name: "--devices".into(),
                problem: "takes one device: a fit uses one GPU".into(),
            });
        };
        Engine::builder(self.gpu).device(device).threads(self.threads.unwrap_or(0).into()).build()
    }
}

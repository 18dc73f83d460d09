//! `fitgraph compile`.

use fitgraph::{Error, Family, GpuError, device::GpuSpec, fit};

use super::{Failure, NO_GPU, args::Compute, print};

/// The multiprocessors of a GPU that is not present. They size the launches, and no kernel's code depends on them.
const MULTIPROCESSORS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    /// The families, between commas, each with any link or fixed parameter, such as 'binomial(probit),tweedie(1.5)'.
    #[arg(
        long,
        value_name = "NAMES",
        value_delimiter = ',',
        default_value = "gaussian,binomial,poisson,gamma,negbin"
    )]
    family: Vec<Family>,

    /// Compile for GPUs of these compute capabilities, such as 80,90, which need not be present [default: this
    /// machine's].
    #[arg(long, value_name = "N", value_delimiter = ',', value_parser = clap::value_parser!(u32).range(75..))]
    capability: Vec<u32>,

    #[command(flatten)]
    pub compute: Compute,
}

pub async fn run(args: Args) -> Result<(), Failure> {
    let engine = args.compute.builder().build()?;
    let absent = args.capability.iter().map(|&capability| Some(GpuSpec::new(capability, MULTIPROCESSORS)));
    for gpu in absent.chain(args.capability.is_empty().then_some(None)) {
        for family in &args.family {
            let compiled = fit::compile(&engine, family, gpu).await.map_err(explained)?.compiles;
            let target = gpu.map(|gpu| format!(" for sm_{}", gpu.capability)).unwrap_or_default();
            print(&match compiled {
                0 => format!("{family}{target}: already in the cache"),
                count => format!("{family}{target}: {count} compiled"),
            })?;
        }
    }
    Ok(())
}

fn explained(error: Error) -> Failure {
    match error {
        Error::Gpu(error @ (GpuError::NoDriver | GpuError::NoDevice { .. })) => {
            Failure(NO_GPU, format!("{error}: pass --capability to compile for a GPU that is not here"))
        }
        Error::Gpu(error) => Failure(NO_GPU, error.to_string()),
        error => error.into(),
    }
}

//! A family that fitgraph lacks, as a user's op: robust regression with Student's t errors.
//!
//! The op turns each residual into a weight. The built-in ops do the rest of each reweighted
//! least-squares step, and the whole loop stays on the device.

#[path = "../simulated/mod.rs"]
mod simulated;

use fitgraph::{
    Engine, Inputs, Result,
    design::Design,
    device::{GpuSpec, Source},
    graph::{Combine, CpuCall, Graph, Kernels, Library, Op, Shapes, Signature},
};
use ndarray::{Array2, ArrayView2};

#[derive(serde::Deserialize)]
struct StudentWeights {
    df: f64,
}

impl Op for StudentWeights {
    fn signature(&self) -> Signature {
        let reads = Signature::new().reads("y", "f64[fits, n]").reads("eta", "f64[fits, n]");
        reads.combines("weights", "f64[fits, n]", Combine::PerRow)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let (y, eta) = (call.read::<f64>("y"), call.read::<f64>("eta"));
        for (i, weight) in call.write::<f64>("weights").iter_mut().enumerate() {
            *weight = (self.df + 1.0) / (self.df + (y[i] - eta[i]).powi(2));
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let count: usize = shapes.dims(["fits", "n"]).iter().product();
        let launch = Source::new("student", include_str!("student.cu")).launch(
            "weigh",
            [count.div_ceil(256), 1, 1],
            256,
        );
        Some(launch.args(["y", "eta", "weights"]).args([count]).args([self.df]).into())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let library = Library::standard().with_op_type::<StudentWeights>("student-weights");
    let engine = Engine::builder(simulated::mode()?).library(library).build()?;
    // Cauchy errors, on which least squares would fail.
    let (x, eta) = simulated::rows(20_000);
    let y = simulated::draw(&eta, |eta, u| eta + (std::f64::consts::PI * (u - 0.5)).tan());

    let graph: Graph = include_str!("robust.toml").parse()?;
    let inputs = Inputs::new()
        .with("zero", Array2::<f64>::zeros((1, x.ncols())))
        .with("x", Design::new(x))
        .with("y", y);
    let program = engine.prepare(&graph.set("df", 1.0)?, inputs, 1).await?;
    let outputs = program.run_watched(Inputs::new(), |at| {
        if at.region == "robust/reweigh" && at.trip % 10 == 0 {
            println!("trip {}", at.trip);
        }
    });
    let outputs = outputs.await?;

    let (beta, report): (ArrayView2<f64>, _) = (outputs.array("beta")?, outputs.report());
    println!("β = {beta:.3} on {}, with {} host synchronisations", report.devices[0], report.host_syncs);
    simulated::assert_recovered(beta.row(0));
    Ok(())
}

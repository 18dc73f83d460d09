//! A ridge policy of the caller's own: start at 1/16 of the diagonal, and double.
//!
//! A `retry` region is lowered to the op `ridge-escalate`, so replacing that op changes every one, in
//! the shipped graphs too.

use fitgraph::{
    Engine, GpuMode, Inputs, Result, Status, block_on,
    device::{GpuSpec, Source},
    graph::{CpuCall, Kernels, Library, Op, Shapes, Signature},
};
use ndarray::array;

#[derive(serde::Deserialize)]
struct Doubling {
    /// The region's limit.
    tries: usize,
}

impl Op for Doubling {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("status", "status[fits]")
            .updates("ridge", "f64[fits]")
            .updates("tries", "i64[fits]")
            .updates("again", "u8[fits]")
            // For the report: the number of escalations, and the largest ridge.
            .updates("ridges", "f64[fits, 2]")
            .updates("failure", "status[fits]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let (ridge, tries, again) =
            (call.write::<f64>("ridge"), call.write::<i64>("tries"), call.write::<u8>("again"));
        let (record, failure) = (call.write::<f64>("ridges"), call.write::<Status>("failure"));
        for (fit, status) in call.read::<Status>("status").iter().enumerate() {
            if again[fit] != 0 && status.pivot().is_some() && tries[fit] < self.tries as i64 {
                (ridge[fit], tries[fit]) = (f64::max(2.0 * ridge[fit], 0.0625), tries[fit] + 1);
                (record[2 * fit], record[2 * fit + 1]) =
                    (record[2 * fit] + 1.0, record[2 * fit + 1].max(ridge[fit]));
            } else if std::mem::take(&mut again[fit]) != 0 && !status.is_fine() {
                failure[fit] = *status;
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let launch = Source::new("doubling", include_str!("doubling.cu")).launch(
            "escalate",
            [shapes.dims(["fits"])[0], 1, 1],
            1,
        );
        Some(
            launch.args(["status", "ridge", "tries", "again", "ridges", "failure"]).args([self.tries]).into(),
        )
    }
}

fn main() -> Result<()> {
    let mode = std::env::var("FITGRAPH_GPU").map_or(Ok(GpuMode::Auto), |mode| mode.parse())?;
    let engine = Engine::builder(mode)
        .library(Library::standard().with_op_type::<Doubling>("ridge-escalate"))
        .build()?;
    // The first is definite. The second needs a ridge above 0.4.
    let matrices = array![[[1.0, 0.5], [0.5, 1.0]], [[1.0, 1.4], [1.4, 1.0]]];
    let inputs = Inputs::new().with("matrix", matrices).with("right", array![[1.0, 1.0], [1.0, 1.0]]);
    let outputs = block_on(engine.run(&engine.library().graph("solve")?, inputs))?;

    let (ridges, report) = (outputs.slice::<f64>("ridge")?, outputs.report());
    println!(
        "ridges {ridges:?} after {} escalations on {}",
        report.ridges["solve/factor"].escalations, report.devices[0]
    );
    assert_eq!(ridges, [0.0, 0.5]);
    Ok(())
}

//! An op that reads a design by tiles, as the built-in passes do: Xᵀ tanh(Xβ).

use fastrand::Rng;
use fitgraph::{
    Inputs,
    design::tile::ROWS,
    device::{Arg, GpuSpec},
    engine::Builder,
    graph::{Combine, CpuCall, Graph, Kernels, Library, Op, Shapes, Signature, Step},
    ops::support::{Chunks, Sweep, THREADS},
};
use ndarray::Array1;

use crate::support::*;

struct Squash;

fn chunks(shapes: &Shapes) -> Chunks {
    Chunks::new(shapes.structure("x"), shapes.elements("total"))
}

impl Op for Squash {
    fn signature(&self) -> Signature {
        Signature::new().reads("x", "design[n, q]").reads("beta", "f64[q]").combines(
            "total",
            "f64[q]",
            Combine::Sum,
        )
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        chunks(shapes).workspace()
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let beta = call.read::<f64>("beta");
        let totals = chunks(&call).sum(call.design("x"), call.workspace(), |tile, rows, sums| {
            let values = &mut [0.0; ROWS][..rows.len()];
            tile.add_product(beta, values);
            values.iter_mut().for_each(|value| *value = value.tanh());
            tile.add_transposed(values, &mut sums[..beta.len()]);
        });
        call.write("total").copy_from_slice(totals);
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [n, q] = shapes.dims(["n", "q"]);
        let sweep = Sweep::new("squash", include_str!("tiles.cu"), shapes.structure("x"), 1, gpu);
        let rows = sweep.launch("squash_rows").args(["x", "beta"]).args([Arg::Workspace(0)]).args([n]);
        let total = sweep.source.launch("squash_total", [q.div_ceil(32), 1, 1], 4 * THREADS);
        let total = total.args([Arg::Workspace(0)]).args(["total"]).args([sweep.blocks]);
        Some(Kernels::new([rows, total], sweep.blocks * q))
    }
}

pub fn library() -> Library {
    Library::standard().with_op("squash", Squash)
}

/// With its answer.
pub fn job() -> ((Graph, Inputs), Array1<f64>) {
    let rng = &mut Rng::with_seed(1);
    let x = design(rng, 7001, 3, &[4], &[9]);
    let beta = random(rng, x.columns());
    let want = x.to_dense().dot(&beta).mapv(f64::tanh).dot(&x.to_dense());
    let graph =
        Graph::new("tiles").input("x", "design[n, q]").input("beta", "f64[q]").output("total", "f64[q]");
    let graph = graph.step(Step::op("squash").reads(["x", "beta"]).writes(["total"]));
    ((graph, Inputs::new().with("x", x).with("beta", beta)), want)
}

async fn a_users_op_reads_a_design_that_is_never_expanded(builder: Builder) {
    let ((graph, inputs), want) = job();
    let outputs = builder.library(library()).build().unwrap().run(&graph, inputs).await.unwrap();
    assert_close("total", outputs.slice::<f64>("total").unwrap().into(), want.view(), 1e-12);
    assert!(!outputs.report().ops.contains_key("expand-design"));
}

on_every_executor!(a_users_op_reads_a_design_that_is_never_expanded);

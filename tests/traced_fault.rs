//! The trace of a run whose kernel faults. That ruins the process's CUDA context, so this is a binary of its own.

use fitgraph::{
    Engine, GpuMode, Inputs,
    device::{GpuSpec, Source},
    graph::{CpuCall, Graph, Kernels, Library, Op, Shapes, Signature, Step},
    trace::Recorder,
};

struct Trap;

impl Op for Trap {
    fn signature(&self) -> Signature {
        Signature::new().writes("to", "f64")
    }

    fn cpu(&self, _: CpuCall<'_>) {}

    fn cuda(&self, _: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let source = Source::new("trap", r#"extern "C" __global__ void stop() { __trap(); }"#);
        Some(source.launch("stop", [1; 3], 1).into())
    }
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_a_fault_loses_only_the_nodes_of_its_own_run() {
    let builder = Engine::builder(GpuMode::Required).cache(None).recorder(Recorder::new());
    let engine = builder.library(Library::standard().with_op("trap", Trap)).build().unwrap();
    let graph = |op| Graph::new("g").output("to", "f64").step(Step::op(op).writes(["to"]));
    engine.run(&graph("fill"), Inputs::new()).await.unwrap();
    engine.run(&graph("trap"), Inputs::new()).await.unwrap_err();
    let analysis = engine.trace().await.analyse();
    assert_eq!(Vec::from_iter(analysis.kernels.iter().map(|kernel| kernel.name.as_str())), ["g/fill"]);
    assert!(analysis.warnings[0].contains("node times of 1 run"), "{:?}", analysis.warnings);
    assert!(analysis.iterations.iter().any(|mark| mark.name == "run failed"));
}

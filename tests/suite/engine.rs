//! Regions, plans, resident data, concurrency and the `GpuMode` contract, with an op of the test's own.

use std::time::Duration;

use fitgraph::{
    Engine, Error, GpuError, Inputs, Resident,
    device::{GpuSpec, Source},
    engine::{Builder, Path},
    graph::{CpuCall, Graph, Kernels, Library, Op, Shapes, Signature, Step},
    plan::Target,
};
use ndarray::{Array1, array};
use serde::Deserialize;

use crate::support::*;

/// One step of Collatz's sequence for each active fit, which stays busy until it reaches 1.
#[derive(Deserialize)]
struct Collatz {
    /// Chooses a way to go wrong.
    #[serde(default)]
    flaw: String,
}

impl Op for Collatz {
    fn signature(&self) -> Signature {
        Signature::new().updates("value", "i64[fits]").updates("busy", "u8[fits]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        assert!(self.flaw != "panics", "as asked");
        let (values, busy) = (call.write::<i64>("value"), call.write::<u8>("busy"));
        for (value, busy) in values.iter_mut().zip(busy).filter(|(_, busy)| **busy != 0) {
            *value = if *value % 2 == 0 { *value / 2 } else { 3 * *value + 1 };
            *busy = u8::from(*value != 1);
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let text = match self.flaw.as_str() {
            "cpu only" => return None,
            "does not compile" => "nonsense",
            _ => include_str!("collatz.cu"),
        };
        let launch = Source::new("collatz", text).launch("step", [shapes.dims(["fits"])[0], 1, 1], 1);
        let launch = launch.args(["value", if self.flaw == "misspelt" { "bust" } else { "busy" }]);
        Some(Kernels::new([launch], if self.flaw == "greedy" { 1 << 40 } else { 0 }))
    }
}

pub fn with_collatz(builder: Builder) -> Engine {
    builder.library(Library::standard().with_op_type::<Collatz>("collatz")).build().unwrap()
}

pub fn sequence(cap: u32, flaw: &str) -> Graph {
    let step = Step::op("collatz").with("flaw", flaw).updates(["value", "busy"]);
    Graph::new("sequence")
        .input("start", "i64[fits]")
        .output("value", "i64[fits]")
        .output("busy", "u8[fits]")
        .step(Step::op("copy").reads(["from = start"]).writes(["to = value"]))
        .step(Step::op("fill").with("value", 1).writes(["to = busy"]))
        .step(Step::repeat("busy", cap, [step]))
}

pub fn starts(values: &[i64]) -> Inputs {
    Inputs::new().with("start", Array1::from(values.to_vec()))
}

async fn a_loop_runs_while_any_fit_is_active_up_to_its_cap(builder: Builder) {
    let engine = with_collatz(builder);
    let outputs = engine.run(&sequence(1000, ""), starts(&[6, 27, 2])).await.unwrap();
    assert_eq!((outputs.slice::<i64>("value").unwrap(), outputs.report().ops["collatz"]), (&[1; 3][..], 111));
    let outputs = engine.run(&sequence(3, ""), starts(&[6, 27, 2])).await.unwrap();
    assert_eq!(outputs.slice::<i64>("value").unwrap(), [5, 124, 1]);
    assert_eq!(outputs.slice::<u8>("busy").unwrap(), [1, 1, 0]);
}

async fn branches_follow_their_flags_and_their_inputs(builder: Builder) {
    let engine = builder.build().unwrap();
    let set = |value: f64| Step::op("fill").with("value", value).writes(["to = out"]);
    let inner = Step::given("extra", [set(1.0)]).otherwise([set(2.0)]);
    let graph = Graph::new("g").input("go", "u8").input("extra", "f64?").output("out", "f64[3]");
    let graph = graph.step(Step::when("go", [inner]).otherwise([set(3.0)])).step(Step::repeat("go", 1, []));
    for (go, extra, want) in [(1u8, Some(0.0), 1.0), (1, None, 2.0), (0, None, 3.0)] {
        let inputs = Inputs::new().with("go", ndarray::arr0(go)).with_optional("extra", extra);
        assert_eq!(engine.run(&graph, inputs).await.unwrap().slice::<f64>("out").unwrap(), [want; 3]);
    }
}

async fn concurrent_runs_keep_apart_and_a_dropped_one_stops(builder: Builder) {
    let engine = with_collatz(builder);
    let program = engine.prepare(&sequence(u32::MAX, ""), starts(&[1]), 1).await.unwrap();
    // Zero never reaches 1. There are more of these than threads, so each must really stop.
    for _ in 0..3 {
        assert!(tokio::time::timeout(Duration::from_millis(20), program.run(starts(&[0]))).await.is_err());
    }
    // This one is stopped while others are waiting, perhaps inside the driver, for it to end.
    let endless = tokio::spawn({
        let program = program.clone();
        async move { program.run(starts(&[0])).await }
    });
    let spawn = |power: u64| {
        let program = program.clone();
        (power, tokio::spawn(async move { program.run(starts(&[1 << power])).await.unwrap() }))
    };
    let runs: Vec<_> = (1..40).map(spawn).collect();
    tokio::time::sleep(Duration::from_millis(50)).await;
    endless.abort();
    for (power, run) in runs {
        assert_eq!(run.await.unwrap().report().ops["collatz"], power);
    }
    assert!(endless.await.unwrap_err().is_cancelled());
}

async fn a_watcher_hears_of_each_trip_and_may_panic(builder: Builder) {
    let program = with_collatz(builder).prepare(&sequence(u32::MAX, ""), starts(&[27]), 1).await.unwrap();
    let error = program.run_watched(starts(&[0]), |at| assert!(at.trip < 5, "enough")).await.unwrap_err();
    assert!(error.to_string().contains("enough"), "{error}");
    let (sender, heard) = std::sync::mpsc::channel();
    program
        .run_watched(Inputs::new(), move |at| sender.send((at.region.to_owned(), at.trip)).unwrap())
        .await
        .unwrap();
    assert!(heard.try_iter().eq((1..=111).map(|trip| ("sequence/busy".to_owned(), trip))));
}

async fn a_program_refuses_inputs_that_it_was_not_planned_for(builder: Builder) {
    let (engine, resident) = (with_collatz(builder), Resident::new(array![4i64, 5]));
    let program = engine.prepare(&sequence(9, ""), Inputs::new().with("start", &resident), 1).await.unwrap();
    for (changes, want) in [
        (starts(&[1, 2, 3]), "`start` is i64[3], but was i64[2]"),
        (starts(&[1, 2]), "`start` must be resident"),
        (Inputs::new().with("stop", 1.0), "`stop` was not given"),
    ] {
        assert!(program.run(changes).await.unwrap_err().to_string().starts_with(want));
    }
    let outputs = program.run(Inputs::new().with("start", &Resident::new(array![8i64, 2]))).await.unwrap();
    assert_eq!(outputs.report().ops["collatz"], 3);
    assert!(outputs.slice::<f64>("value").is_err() && outputs.value("values").is_err());
}

on_every_executor!(
    a_watcher_hears_of_each_trip_and_may_panic,
    a_loop_runs_while_any_fit_is_active_up_to_its_cap,
    branches_follow_their_flags_and_their_inputs,
    concurrent_runs_keep_apart_and_a_dropped_one_stops,
    a_program_refuses_inputs_that_it_was_not_planned_for,
);

#[test]
fn a_plan_derives_its_edges_from_buffer_use_and_reuses_memory() {
    let copy = |from: &str, to: &str| {
        Step::op("copy")
            .named(to)
            .reads([format!("from = {from}").as_str()])
            .writes([format!("to = {to}").as_str()])
    };
    let graph = Graph::new("g").input("in", "f64[n]").output("out", "f64[n]").output("side", "f64[n]");
    let graph = ["a", "b", "c", "d"].iter().fold(graph, |graph, name| graph.local(name, "f64[n]"));
    let steps = [("in", "side"), ("in", "a"), ("a", "b"), ("b", "c"), ("c", "d"), ("d", "out")];
    let graph = steps.iter().fold(graph, |graph, (from, to)| graph.step(copy(from, to)));
    let plan = cpu().plan(&graph, &Inputs::new().with("in", Array1::<f64>::zeros(800)), Target::Cpu).unwrap();
    // The long chain goes first, and its four buffers share two places.
    let found: Vec<_> =
        plan.entries().into_iter().map(|entry| format!("{} {:?}", entry.name, entry.after)).collect();
    assert_eq!(found, ["g/a []", "g/b [0]", "g/c [1]", "g/d [2]", "g/side []", "g/out [3]"]);
    assert_eq!(plan.arena_bytes(), 4 * 6400);

    // On a GPU the side branch and the large copies leave the chain's stream.
    let inputs = Inputs::new().with("in", Array1::<f64>::zeros(1 << 20));
    let entries = cpu().plan(&graph, &inputs, Target::Gpu(GpuSpec::new(90, 1))).unwrap().entries();
    let stream = |name: &str| entries.iter().find(|entry| entry.name == name).unwrap().stream;
    assert_eq!(["in", "g/a", "g/d", "g/out", "out"].map(stream), [0; 5]);
    assert_eq!(["g/side", "side"].map(stream), [1; 2]);
}

#[tokio::test]
async fn a_broken_op_or_an_absurd_size_is_an_error_and_the_engine_goes_on() {
    let engine = with_collatz(cpu_builder());
    let error = engine.run(&sequence(9, "panics"), starts(&[4])).await.unwrap_err();
    assert!(matches!(error, Error::Internal(text) if text.contains("as asked")));
    let huge =
        Graph::new("g").output("out", "f64[10000000, 10000000]").step(Step::op("fill").writes(["to = out"]));
    assert!(matches!(engine.run(&huge, Inputs::new()).await, Err(Error::Memory { .. })));

    let strict = with_collatz(gpu_builder());
    let plan =
        |flaw| strict.plan(&sequence(9, flaw), &starts(&[4]), Target::Gpu(GpuSpec::new(90, 1))).unwrap_err();
    assert_eq!(plan("cpu only").to_string(), "op `collatz` of node `sequence/busy/collatz` has no GPU form");
    let fits = ndarray::Array2::<f64>::ones((70_000, 1));
    let x = fitgraph::design::Design::new(array![[1.0]]);
    let inputs = Inputs::new().with("x", x).with("y", fits.clone()).with("beta", fits);
    let too_many =
        engine.plan(&engine.library().graph("pass").unwrap(), &inputs, Target::Gpu(GpuSpec::new(90, 1)));
    assert!(matches!(too_many, Err(Error::Gpu(GpuError::TooLarge { .. }))));
    assert!(plan("misspelt").to_string().contains("bust"));
    assert_eq!(engine.run(&sequence(9, ""), starts(&[4])).await.unwrap().report().path, Path::Cpu);
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_required_fails_closed_with_the_cause() {
    let engine = with_collatz(gpu_builder());
    let failure = async |flaw| match engine.run(&sequence(9, flaw), starts(&[4])).await {
        Err(Error::Gpu(error)) => error,
        other => panic!("{flaw}: {other:?}"),
    };
    assert!(matches!(failure("cpu only").await, GpuError::NoGpuForm { op, .. } if op == "collatz"));
    assert!(
        matches!(failure("does not compile").await, GpuError::Compile { log, .. } if log.contains("nonsense"))
    );
    assert!(
        matches!(failure("greedy").await, GpuError::Memory { needed, free } if needed > free && free > 0)
    );

    let resident = Inputs::new().with("start", &Resident::new(array![4i64]));
    for uploads in [Some(1), None] {
        let report = engine.run(&sequence(9, ""), resident.clone()).await.unwrap().report().clone();
        assert_eq!((report.path, report.kernels), (Path::Gpu, 4));
        assert_eq!(report.transfers.get("start").map(|transfers| transfers.uploads), uploads);
    }
    let error = with_collatz(cpu_builder()).run(&sequence(9, ""), resident).await.unwrap_err();
    assert!(error.to_string().contains("is resident on a GPU"));
}

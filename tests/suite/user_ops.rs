//! Mistakes in a user's op, and waiting for the engine from inside it.

use std::sync::{Arc, OnceLock};

use fitgraph::{
    Engine, Error, Inputs, Precision, Result, block_on,
    device::{Cost, GpuSpec},
    engine::Builder,
    graph::{CpuCall, Graph, Kernels, Library, Op, Shapes, Signature, Step},
    plan::Target,
};
use futures_util::future::join_all;
use ndarray::array;

use crate::{
    engine::{sequence, starts, with_collatz},
    support::*,
};

fn signature() -> Signature {
    Signature::new().reads("a", "f64[k]").reads("extra", "f64?").writes("out", "f64[k]")
}

/// An op whose CPU form is a closure.
struct Custom<F>(Signature, F);

impl<F: Fn(CpuCall<'_>) + Send + Sync + 'static> Op for Custom<F> {
    fn signature(&self) -> Signature {
        self.0.clone()
    }

    fn cpu(&self, call: CpuCall<'_>) {
        self.1(call);
    }
}

fn engine_with(op: impl Op) -> Engine {
    cpu_builder().threads(1).library(Library::standard().with_op("mine", op)).build().unwrap()
}

fn graph(op: &str) -> Graph {
    let step = Step::op(op).named("step").reads(["a"]).writes(["out"]);
    let step = if op == "map" { step.with("formula", "2 * a") } else { step };
    Graph::new("g").input("a", "f64[k]").output("out", "f64[k]").step(step)
}

fn inputs() -> Inputs {
    Inputs::new().with("a", array![1.0, 2.0])
}

async fn run(engine: &Engine, op: &str) -> Result<Vec<f64>> {
    Ok(engine.run(&graph(op), inputs()).await?.slice("out")?.to_vec())
}

#[tokio::test]
async fn a_port_that_is_misused_is_named_with_its_op() {
    type Mistake = fn(CpuCall<'_>);
    let mistakes: [(Mistake, &str); 6] = [
        (|call| _ = call.read::<i64>("a"), "port `a` holds f64, and was asked for as i64"),
        (|call| _ = call.optional::<i32>("a"), "port `a` holds f64, and was asked for as i32"),
        (|mut call| _ = call.write::<i64>("out"), "port `out` holds f64, and was asked for as i64"),
        (|call| _ = call.optional::<f64>("exrta"), "there is no port `exrta`"),
        (|call| _ = call.optional::<f64>("out"), "port `out` is written"),
        (|_| rayon::scope(|scope| scope.spawn(|_| panic!("in a task"))), "in a task"),
    ];
    for (mistake, want) in mistakes {
        let error = run(&engine_with(Custom(signature(), mistake)), "mine").await.unwrap_err();
        let want = format!("op `mine` of node `g/step` panicked: {want}");
        assert!(matches!(&error, Error::Internal(text) if text.starts_with(&want)), "{error}");
    }
    let as_bytes = Custom(signature(), |mut call: CpuCall<'_>| {
        assert_eq!(call.optional::<f64>("extra"), None);
        call.write::<u8>("out").copy_from_slice(call.read("a"));
    });
    assert_eq!(run(&engine_with(as_bytes), "mine").await.unwrap(), [1.0, 2.0]);
}

#[test]
fn a_panic_while_planning_names_the_op() {
    struct PanicsIn(&'static str);
    impl PanicsIn {
        fn reach<T>(&self, method: &str, result: T) -> T {
            assert!(self.0 != method, "in {method}");
            result
        }
    }
    impl Op for PanicsIn {
        fn signature(&self) -> Signature {
            self.reach("signature", signature())
        }
        fn cost(&self, _: &Shapes) -> Cost {
            self.reach("cost", Cost::default())
        }
        fn cpu_workspace(&self, _: &Shapes) -> usize {
            self.reach("cpu_workspace", 0)
        }
        fn cpu(&self, _: CpuCall<'_>) {}
        fn cuda(&self, _: &Shapes, _: &GpuSpec) -> Option<Kernels> {
            self.reach("cuda", None)
        }
        fn precision(&self, _: &Shapes, _: Option<&GpuSpec>) -> Precision {
            self.reach("precision", Precision::Double)
        }
    }
    for method in ["signature", "cost", "cpu_workspace", "cuda", "precision"] {
        let target = if method == "cuda" { Target::Gpu(GpuSpec::new(90, 1)) } else { Target::Cpu };
        let error = engine_with(PanicsIn(method)).plan(&graph("mine"), &inputs(), target).unwrap_err();
        assert!(
            error.to_string().ends_with(&format!("op `mine` of node `g/step` panicked: in {method}")),
            "{error}"
        );
    }
}

#[tokio::test]
async fn an_op_may_refuse_many_elements_and_the_first_is_named() {
    let op = Custom(signature().checks("a", "bad_a", "small"), |mut call: CpuCall<'_>| {
        [1, 0, 1].into_iter().for_each(|element| call.refuse("bad_a", Some(element)));
    });
    let error = run(&engine_with(op), "mine").await.unwrap_err();
    assert_eq!(error.to_string(), "`a` is wrong at element 0: each must be small");
}

#[test]
fn a_name_that_is_given_twice_is_refused() {
    let refusal = |graph: &Graph, signature: Signature| {
        let library = Library::standard().with_op("mine", Custom(signature, |_: CpuCall<'_>| {}));
        let library = library.with_graph(self::graph("mine").input("a", "f64[k]"));
        graph.validate(&library).unwrap_err().to_string()
    };
    let sound = || graph("mine");
    let call = |name| Graph::new("caller").input("a", "f64[k]").step(name);
    for (graph, want) in [
        (sound().input("a", "f64[j]"), "buffer `a` is declared twice"),
        (sound().output("out", "f64[k]"), "buffer `out` is declared twice"),
        (sound().local("t", "f64").local("t", "u8"), "buffer `t` is declared twice"),
        (sound().local("a", "f64"), "buffer `a` is declared twice"),
        (call(Step::call("g").reads(["a"])), "`caller/g`: buffer `a` is declared twice"),
        (
            call(Step::call("cg").with_part("operator", []).with_part("operator", [])),
            "part `operator` is given twice",
        ),
        (sound().step(Step::op("mine").reads(["a", "a = out"])), "port `a` is bound twice"),
    ] {
        let error = refusal(&graph, signature());
        assert!(error.contains(want), "{error}");
    }
    for twice in [
        signature().reads("a", "f64[k]"),
        signature().writes("a", "f64[k]"),
        signature().checks("out", "a", ""),
    ] {
        assert_eq!(refusal(&sound(), twice), "graph `g/step`: op `mine` declares port `a` twice");
    }
}

#[tokio::test]
async fn a_later_value_of_an_input_replaces_the_earlier() {
    let outputs = cpu().run(&graph("map"), inputs().with("a", array![5.0])).await.unwrap();
    assert_eq!(outputs.slice::<f64>("out").unwrap(), [10.0]);
}

async fn every_worker_may_wait_for_the_engine_at_once(builder: Builder) {
    for threads in [1, 2] {
        let engine = builder.clone().threads(threads).build().unwrap();
        let jobs = (0..6).map(|_| {
            let inner = engine.clone();
            engine.compute(move || block_on(run(&inner, "map")))
        });
        for result in join_all(jobs).await {
            assert_eq!(result.unwrap(), [2.0, 4.0]);
        }
    }
}

on_every_executor!(every_worker_may_wait_for_the_engine_at_once);

#[tokio::test]
async fn an_op_may_wait_for_its_own_engine_but_not_without_end() {
    for (inner_op, want) in [("map", Ok(vec![2.0, 4.0])), ("mine", Err(true))] {
        let shared = Arc::new(OnceLock::<Engine>::new());
        let own = Arc::downgrade(&shared);
        let op = Custom(signature(), move |mut call: CpuCall<'_>| {
            let inner = block_on(run(own.upgrade().unwrap().get().unwrap(), inner_op));
            call.write("out").copy_from_slice(&inner.unwrap());
        });
        let result = run(shared.get_or_init(|| engine_with(op)), "mine").await;
        assert_eq!(result.map_err(|error| error.to_string().contains("nested in over 8")), want);
    }
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_a_watcher_that_waits_for_its_own_gpu_gets_an_error() {
    let program = with_collatz(gpu_builder()).prepare(&sequence(1, ""), starts(&[2]), 1).await.unwrap();
    let inner = program.clone();
    let (sender, heard) = std::sync::mpsc::channel();
    let watcher =
        move |_: fitgraph::engine::Progress| sender.send(block_on(inner.run(Inputs::new()))).unwrap();
    program.run_watched(Inputs::new(), watcher).await.unwrap();
    assert!(matches!(heard.recv().unwrap(), Err(Error::Input { name, .. }) if name == "block_on"));
}

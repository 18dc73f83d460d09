//! What lets one graph serve many callers: sums of sizes, choices by size, parts, and one fit as a case of many.

use fastrand::Rng;
use fitgraph::{
    Engine, Inputs, Status,
    graph::{Graph, Library, Step},
};
use ndarray::{Array1, Array2, Axis, array, stack};

use crate::support::*;

fn apply(indices: &str, [a, b, c]: [&str; 3]) -> Step {
    let [a, b, c] = [format!("a = {a}"), format!("b = {b}"), format!("c = {c}")];
    Step::op("product").with("indices", indices).reads([&*a, &*b]).writes([&*c])
}

/// Conjugate gradients on a dense matrix for each fit, with its inverse as the preconditioner if that is given.
pub fn dense_cg() -> Graph {
    let vectors = ["direction", "image", "residual", "preconditioned"];
    let call = Step::call("cg")
        .reads(["right", "diagonal", "active"])
        .writes(["solution", "iterations", "status"])
        .writes(vectors);
    let call = call.with_part("operator", [apply("fij,fj->fi", ["matrix", "direction", "image"])]);
    let inverse = apply("fij,fj->fi", ["inverse", "residual", "preconditioned"]);
    let graph = Graph::new("dense-cg")
        .input("matrix", "f64[fits, p, p]")
        .input("right", "f64[fits, p]")
        .input("inverse", "f64[fits, p, p]?")
        .input("diagonal", "f64[fits, p]?")
        .input("active", "u8[fits]?")
        .output("solution", "f64[fits, p]")
        .output("iterations", "i64[fits]")
        .output("status", "status[fits]")
        .step(
            Step::given("inverse", [call.clone().with_part("preconditioner", [inverse])]).otherwise([call]),
        );
    vectors.iter().fold(graph, |graph, name| graph.local(name, "f64[fits, p]"))
}

async fn conjugate_gradients_take_any_operator_and_preconditioner(engine: Engine) {
    let (rng, p) = (&mut Rng::with_seed(1), 40);
    let (sound, right, eye) = (definite(rng, p), random(rng, (4, p)), Array2::<f64>::eye(p));
    let (inverse, indefinite) = (invert(sound.view()).0, &sound - 3.0 * &eye);
    let inputs = Inputs::new()
        .with("matrix", stack![Axis(0), sound, eye, indefinite, f64::NAN * &eye])
        .with("right", right.view());
    let diagonal = sound.diag().broadcast((4, p)).unwrap().to_owned();
    let exact = inverse.broadcast((4, p, p)).unwrap().to_owned();
    for (inputs, trips) in [
        (inputs.clone(), 20..60),
        (inputs.clone().with("diagonal", diagonal), 20..60),
        (inputs.with("inverse", exact), 1..3),
    ] {
        let outputs = engine.run(&dense_cg(), inputs).await.unwrap();
        let (solution, status) = (
            outputs.array::<f64, ndarray::Ix2>("solution").unwrap(),
            outputs.slice::<Status>("status").unwrap(),
        );
        assert_close("the first fit", solution.row(0), inverse.dot(&right.row(0)).view(), 1e-10);
        assert_close("the second", solution.row(1), right.row(1), 1e-10);
        assert!(trips.contains(&outputs.slice::<i64>("iterations").unwrap()[0]));
        assert!(
            status[..2] == [Status::FINE; 2]
                && status[2].pivot().is_some()
                && status[3] == Status::not_finite(3),
            "{status:?}"
        );
    }
}

async fn a_buffer_without_fits_is_one_fit(engine: Engine) {
    let graph =
        Graph::new("one").input("matrix", "f64[p, p]").input("right", "f64[p]").output("solution", "f64[p]");
    let graph = graph.step(Step::call("solve").reads(["matrix", "right"]).writes(["solution"]));
    let inputs = Inputs::new().with("matrix", array![[2.0, 1.0], [1.0, 3.0]]).with("right", array![4.0, 7.0]);
    let outputs = engine.run(&graph, inputs).await.unwrap();
    assert_close("the solution", outputs.array("solution").unwrap(), array![1.0, 2.0].view(), 1e-15);
}

on_cpu_and_gpu!(conjugate_gradients_take_any_operator_and_preconditioner, a_buffer_without_fits_is_one_fit);

#[tokio::test]
async fn sizes_add_up_and_choose_steps() {
    let fill = |value: f64| [Step::op("fill").with("value", value).writes(["to = out"])];
    let graph = Graph::new("g")
        .param("extra", 2)
        .input("a", "f64[m + 1]")
        .input("b", "f64[n]")
        .output("out", "f64[n + $extra + m]");
    let graph = graph.step(Step::given("m + n > $extra", fill(1.0)).otherwise(fill(-1.0)));
    assert_eq!(graph.to_toml().parse::<Graph>().unwrap(), graph);
    let inputs = |a: usize| Inputs::new().with("a", Array1::<f64>::zeros(a)).with("b", array![0.0]);
    for (a, want) in [(2, vec![-1.0; 4]), (3, vec![1.0; 5])] {
        assert_eq!(cpu().run(&graph, inputs(a)).await.unwrap().slice::<f64>("out").unwrap(), want);
    }
    let error = cpu().run(&graph, inputs(0)).await.unwrap_err().to_string();
    assert!(error.contains("`a` is f64[0], but must be f64[m + 1]"), "{error}");
    let error = cpu().run(&graph, inputs(2).keeping(["b"])).await.unwrap_err().to_string();
    assert!(error.contains("`b` cannot be kept"), "{error}");
}

#[test]
fn misuses_are_named() {
    let base = || Graph::new("g").param("half", 0.5).input("right", "f64[p]").local("image", "f64[p]");
    let cg = || Step::call("cg").reads(["right"]).writes(["image"]);
    for (graph, want) in [
        (base().input("both", "f64[m + n]"), "buffer `both` has dimension `m + n`"),
        (base().local("some", "f64[$half]"), "parameter `half` is 0.5, but must be a whole number"),
        (base().step(Step::given("q > 3", [])), "`q` is not a dimension"),
        // With no data, both sides are checked.
        (base().step(Step::given("p > 3", []).otherwise([Step::op("fil")])), "there is no op `fil`"),
        (base().step(cg()), "part `operator` has no default"),
        (base().step(cg().with_part("operater", [])), "`cg` has no part `operater`"),
        (base().step(cg().with_part("operator", [])), "buffer `image` is read before it is written"),
    ] {
        let error = graph.validate(&Library::standard()).unwrap_err().to_string();
        assert!(error.contains(want), "{error}");
    }
    assert_eq!(dense_cg().to_toml().parse::<Graph>().unwrap(), dense_cg());
}

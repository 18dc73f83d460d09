//! One case for each misuse of a graph. Each message must name the node and the buffer at fault.

use fitgraph::{
    Error, Inputs,
    graph::{Graph, Library, Step},
    plan::Target,
};
use ndarray::{Array1, Array2};

use crate::support::cpu;

fn base() -> Graph {
    Graph::new("g")
        .input("a", "f64[n, p]")
        .input("v", "f64[p]")
        .input("w", "f64[n]?")
        .input("go", "u8")
        .input("mask", "u8[n]")
        .output("out", "f64[n]")
        .local("t", "f64[n]")
        .local("flag", "u8")
}

fn apply<'a>(reads: impl IntoIterator<Item = &'a str>, c: &str) -> Step {
    Step::op("product").named("apply").with("indices", "ij,j->i").reads(reads).writes([c])
}

fn copy(from: &str, to: &str) -> Step {
    Step::op("copy").reads([format!("from = {from}").as_str()]).writes([format!("to = {to}").as_str()])
}

fn fill(to: &str) -> Step {
    Step::op("fill").writes([format!("to = {to}").as_str()])
}

#[track_caller]
fn refused(graph: Graph, want: &str) {
    let error = graph.validate(&Library::standard().with_graph(graph.clone())).unwrap_err();
    assert!(matches!(error, Error::Graph { .. }) && error.to_string().contains(want), "{error}");
}

#[test]
fn a_wrong_shape() {
    let graph = base().step(apply(["a", "b = w"], "c = out"));
    refused(graph, "`g/apply`: buffer `w` is f64[n], but port `b` needs f64[p]");
    refused(base().step(copy("v", "out")), "`g/copy`: buffer `out` is f64[n], but port `to` needs f64[p]");
}

#[test]
fn a_wrong_type() {
    refused(base().step(copy("mask", "out")), "`g/copy`: buffer `out` is f64[n], but port `to` needs u8[n]");
    refused(base().step(Step::when("v", [])), "`g/v`: buffer `v` is a flag");
    refused(base().local("z", "f32[n]"), "buffer `z`: `f32[n]` is not a type");
    refused(base().local("z", "any[n]"), "buffer `z`: only a port");
}

#[test]
fn a_read_before_any_write() {
    refused(base().step(copy("t", "out")), "`g/copy`: buffer `t` is read before it is written");
    refused(
        base().step(Step::repeat("flag", 3, [fill("flag")])),
        "buffer `flag` is read before it is written",
    );
}

#[test]
fn a_read_of_what_only_some_paths_write() {
    let read = |region: Step| base().step(region).step(copy("t", "out"));
    refused(read(Step::when("go", [fill("t")])), "buffer `t` is read before");
    refused(read(Step::repeat("go", 2, [fill("t")])), "buffer `t` is read before");
    refused(read(Step::given("w", [fill("t")])), "buffer `t` is read before");
    read(Step::when("go", [fill("t")]).otherwise([fill("t")])).validate(&Library::standard()).unwrap();
    read(Step::repeat("go", 2, [fill("t")]).at_least_once()).validate(&Library::standard()).unwrap();
}

#[test]
fn an_unknown_name() {
    refused(
        base().step(Step::op("prodcut")),
        "`g/prodcut`: there is no op `prodcut`; did you mean `product`?",
    );
    refused(base().step(Step::call("prils")), "there is no graph `prils`; did you mean `pirls`?");
    refused(base().step(fill("ou")), "`g/fill`: buffer `ou` is not declared; did you mean `out`?");
    refused(base().step(fill("out").reads(["a"])), "there is no port `a`");
    refused(base().step(fill("out").with("valeu", 1)), "`valeu`");
    refused(base().step(fill("out").with("value", "$v")), "parameter `v` is not declared");
    refused(base().local("z", "f64[m]"), "buffer `z` has dimension `m`");
}

#[test]
fn a_graph_that_calls_itself() {
    refused(Graph::new("g").step(Step::call("g")), "`g/g`: `g` calls itself");
    let [ping, pong] =
        [("ping", "pong"), ("pong", "ping")].map(|(name, other)| Graph::new(name).step(Step::call(other)));
    let error = ping.validate(&Library::standard().with_graph(ping.clone()).with_graph(pong)).unwrap_err();
    assert!(error.to_string().ends_with("ping → pong → ping"), "{error}");
}

#[test]
fn a_loop_with_no_cap() {
    let text = "format = 1\nname = 'g'\ninputs = { go = 'u8' }\n[[steps]]\nname = 'spin'\nwhile = 'go'";
    refused(text.parse().unwrap(), "`g/spin`: the loop on buffer `go` needs a `cap`");
    refused(base().step(Step::repeat("go", 0, [])), "needs a `cap`");
}

#[test]
fn a_bad_binding() {
    refused(base().step(fill("v")), "buffer `v` is an input, and cannot be written");
    refused(base().step(fill("out")).step(copy("out", "out")), "ports `from` and `to` cannot share it");
    refused(base().step(apply(["a"], "c = out")), "port `b` is not bound");
    refused(base().step(apply(["a", "b = v", "b = v"], "c = out")), "port `b` is bound twice");
    refused(base().step(Step::op("fill").reads(["to = out"])), "port `to` belongs under `writes`");
    refused(base().step(copy("w", "out")), "buffer `w` was not given, but port `from` needs it");
}

#[test]
fn a_bad_declaration_or_step() {
    refused(base(), "output `out` is not written on every path");
    refused(base().local("v", "f64"), "buffer `v` is declared twice");
    refused(base().step(Step::default()), "step 1: a step needs exactly one of");
    refused(base().step(fill("out").at_least_once()), "`op` takes no `at_least_once`");
    refused(base().step(Step::when("mask", []).otherwise([fill("out")])), "`else` needs a scalar flag");
    refused(base().step(Step::op("product").with("indices", "ij,k->i")), "each letter in two or three");
}

#[test]
fn a_bad_file() {
    let message = |text: &str| text.parse::<Graph>().unwrap_err().to_string();
    assert!(message("format = 2\nname = 'g'\nnovelty = 1").contains("has format 2"));
    assert!(message("name = 'g'").contains("`format`"));
    let misspelt = message("format = 1\nname = 'g'\n[[steps]]\nred = []");
    assert!(misspelt.contains("line 4") && misspelt.contains("`red`"), "{misspelt}");
}

#[test]
fn inputs_that_do_not_suit_the_graph() {
    let graph = Graph::new("g").input("a", "f64[n, p]").input("v", "f64[p]").input("pair", "i64[2]?");
    let message = |inputs: Inputs| cpu().plan(&graph, &inputs, Target::Cpu).unwrap_err().to_string();
    let a = Inputs::new().with("a", Array2::<f64>::zeros((4, 3)));
    let v = |size: usize| Array1::<f64>::zeros(size);
    assert_eq!(message(a.clone().with("v", v(2))), "`v` is f64[2], but must be f64[p], where `a` has p = 3");
    assert_eq!(message(a.clone().with("v", v(3)).with("pair", v(2))), "`pair` is f64[2], but must be i64[2]");
    assert_eq!(message(a.clone()), "`v` is an input of graph `g`, and was not given");
    assert_eq!(message(a.with("pari", v(2))), "`pari` is not an input of graph `g`; did you mean `pair`?");
}

#[test]
fn the_shipped_graphs_are_valid_and_survive_a_round_trip() {
    let library = Library::standard();
    let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/graphs")).unwrap();
    assert_eq!(library.graphs().count(), files.count());
    for graph in library.graphs().map(|name| library.graph(name).unwrap()) {
        graph.validate(&library).unwrap();
        // As text, because a NaN parameter is not equal to itself.
        assert_eq!(format!("{:?}", graph.to_toml().parse::<Graph>().unwrap()), format!("{graph:?}"));
    }
}

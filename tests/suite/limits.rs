//! Each limit of `docs/limits.md`. Input past one exits 2 with its figure, and input at one is taken.

use std::{fs, path::Path};

use fitgraph::{
    Inputs,
    graph::{Graph, Library, Step},
    model::{Formula, Matrices, Model},
};
use ndarray::{Array1, Array2};
use serde_json::{Value, json};

use crate::{
    cli::{COHORT, fitgraph},
    formats::V1,
    support::cpu,
};

/// Runs the command among these files. In its arguments, `@` is their folder.
#[track_caller]
fn refused(files: &[(&str, &[u8])], args: &[&str], want: &str) {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, bytes)| fs::write(folder.path().join(name), bytes).unwrap());
    let args = Vec::from_iter(args.iter().map(|arg| arg.replace('@', folder.path().to_str().unwrap())));
    let (code, _, message) = fitgraph(&Vec::from_iter(args.iter().map(String::as_str)));
    assert!(code == 2 && message.contains(want), "exit {code}, and {want:?} is not in {message:.2000}");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), files.len());
}

fn joined(count: usize, between: &str, each: impl Fn(usize) -> String) -> String {
    Vec::from_iter((0..count).map(each)).join(between)
}

fn sum(name: &str, count: usize) -> String {
    joined(count, "+", |i| format!("{name}{i}"))
}

/// The data's file does not exist, so these are refused before any of it is read.
#[test]
fn a_formula_is_refused_by_its_text_alone() {
    let long = |bytes: usize| format!("y ~{}x", " ".repeat(bytes - 4));
    let deep = |levels: usize| format!("y ~ {}x{}", "(".repeat(levels), ")".repeat(levels));
    let names = |bytes: usize| format!("y ~ {}:({})", "z".repeat(bytes), sum("x", 1000));
    let repeated = |times: usize| format!("y ~ x{}", format!("+({})^2", sum("z", 90)).repeat(times));
    let wide = |count: usize| format!("y ~ {}", sum("x", count));
    for (within, past, want) in [
        (long(100_000), long(100_001), "over 100000 bytes long"),
        (deep(32), deep(33), "over 32 levels deep"),
        (names(990), names(1000), "written out, are over 1000000 bytes"),
        (repeated(200), repeated(250), "over 4000000 steps to expand"),
        (wide(4999), wide(5000), "5001 coefficients or more, and a model can have 5000"),
        (wide(4999), format!("y ~ ({})^40", sum("x", 40)), "over 5000 terms"),
        ("y ~ s(x, k=2000)".into(), "y ~ s(x, k=2001)".into(), "up to 2000, but is `2001`"),
        ("y ~ s(x, bs='ps', k=5000)".into(), "y ~ s(x, bs='ps', k=1e18)".into(), "up to 5000"),
        ("y ~ te(x, z, k=c(50, 100))".into(), "y ~ te(x, z, v, w, k=5000)".into(), "a model can have 5000"),
    ] {
        within.parse::<Formula>().expect(want);
        refused(&[], &["fit", "@/absent.csv", "--formula", &past], want);
    }
}

#[test]
fn coefficients_that_depend_on_the_data_are_counted_before_a_basis_is_made() {
    let row = |i: usize| {
        format!("{},{},i{i},j{},g{},h{},s{}", i % 7, i % 11, i % 5001, i % 3000, i % 2999, i % 151)
    };
    let table = format!("y,x,id,other,g,h,site\n{}\n", joined(6000, "\n", row));
    for (formula, want) in [
        ("y ~ id", "`id` would have 5999 coefficients, and a model can have 5000"),
        ("y ~ g + h", "5998 coefficients or more, and a model can have 5000"),
        // With 11 values of x, making this basis would be another error.
        ("y ~ s(x, k=1000, by=g)", "would have 2997000 coefficients"),
        ("y ~ g + s(x, k=2000) + s(log(x + 1))", "5008 coefficients or more"),
        ("y ~ s(g, bs='re', by=site)", "would have 151 variances, and can have 150"),
    ] {
        refused(&[("data.csv", table.as_bytes())], &["fit", "@/data.csv", "--formula", formula], want);
    }
    let tensors = joined(80, "+", |i| format!("ti(age, bmi, sbp, I(prs + {i}), k=3)"));
    let want = "needs 20481 columns in its design, and the limit is 20000";
    refused(&[], &["fit", COHORT, "--formula", &format!("y ~ {tensors}")], want);
}

/// A NumPy file that ends with its header.
fn npy(shape: &str) -> Vec<u8> {
    let header = format!("{{'descr': '<f8', 'fortran_order': False, 'shape': {shape}}}\n");
    [b"\x93NUMPY\x02\x00", &(header.len() as u32).to_le_bytes()[..], header.as_bytes()].concat()
}

#[test]
fn an_array_is_refused_by_its_header() {
    for (file, want) in [
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".into(), "header of 4294967295 bytes, and the limit is 10000"),
        (npy(&format!("{}2{}", "(".repeat(100), ",)".repeat(100))), "over 8 brackets"),
        (npy(&format!("({})", "1,".repeat(33))), "33 dimensions, and the limit is 32"),
        (npy("(281474976710657, 1)"), "the limit is 281474976710656 elements"),
        (npy("(9223372036854775807, 4, 0)"), "the limit is 281474976710656 elements"),
        (npy("(281474976710656, 1)"), "is too short for its shape"),
    ] {
        refused(&[("X.npy", &file)], &["fit", "--matrices", "@"], want);
        refused(&[("matrix.npy", &file)], &["run", "solve", "--inputs", "@", "--outputs", "@/out"], want);
    }
    let want = "has 5001 columns, and a model can have 5000";
    refused(&[("X.npy", &npy("(1000000000, 5001)"))], &["fit", "--matrices", "@"], want);
    let matrices = Matrices::new(Array2::ones((1, 5001)), Array1::ones(1));
    assert!(
        Model::from_matrices(matrices, "gaussian".parse().unwrap()).unwrap_err().to_string().contains(want)
    );
}

fn fill(buffer: &str) -> Step {
    Step::op("fill").with("value", 1).writes([format!("to = {buffer}").as_str()])
}

fn filling(of: &str) -> Graph {
    Graph::new("g").output("out", of).step(fill("out"))
}

fn nested(levels: usize) -> Graph {
    let innermost = Step::op("map").with("formula", "out + 1").updates(["out"]);
    let loops = (0..levels).fold(innermost, |inner, _| Step::repeat("go", 1, [inner]));
    filling("f64").local("go", "u8").step(fill("go")).step(loops)
}

fn mapping(formula: &str) -> Graph {
    filling("f64").step(Step::op("map").with("formula", formula).updates(["out"]))
}

/// The first graph is run, and may call the others.
#[track_caller]
fn run_is_refused(graphs: &[Graph], want: &str) {
    let texts = Vec::from_iter((0..).zip(graphs).map(|(i, own)| (format!("{i}.toml"), own.to_toml())));
    let with = Vec::from_iter(texts[1..].iter().map(|(name, _)| format!("--with=@/{name}")));
    let args = ["run", "@/0.toml", "--inputs=@", "--outputs=@/out"];
    let args = Vec::from_iter(args.into_iter().chain(with.iter().map(String::as_str)));
    refused(&Vec::from_iter(texts.iter().map(|(name, text)| (&**name, text.as_bytes()))), &args, want);
}

#[test]
fn a_graph_is_refused_before_it_is_planned() {
    let dims = |count: usize| filling(&format!("f64[{}]", joined(count, ",", |_| "1".into())));
    let named = |bytes: usize| filling("f64").step(fill("out").named(&"a".repeat(bytes - "g/".len())));
    let long = |bytes: usize| mapping(&format!("out{}", " ".repeat(bytes - 3)));
    let deep = |levels: usize| mapping(&format!("{}out{}", "(".repeat(levels), ")".repeat(levels)));
    let typed = |bytes: usize| filling(&format!("f64{}", " ".repeat(bytes - 3)));
    for (within, past, want) in [
        (nested(64), nested(65), "regions and calls are over 64 levels deep"),
        (dims(32), dims(33), "33 dimensions, and the limit is 32"),
        (filling("u8[0, 281474976710656]"), filling("u8[0, 281474976710657]"), "281474976710656 elements"),
        (named(1000), named(1001), "over 1000 bytes long"),
        (typed(1000), typed(1001), "over 1000 bytes long"),
        (long(1000), long(1001), "over 1000 characters long"),
        (deep(24), deep(25), "over 24 levels deep"),
    ] {
        fitgraph::block_on(cpu().run(&within.to_toml().parse().unwrap(), Inputs::new())).expect(want);
        run_is_refused(&[past], want);
    }
    let text = filling("f64").to_toml() + &"\n".repeat(16 << 20);
    refused(&[("g.toml", text.as_bytes())], &["plan", "@/g.toml", "--inputs=@"], "over the limit of 16 MiB");
}

#[test]
fn the_deepest_graph_runs_its_innermost_step() {
    let outputs = fitgraph::block_on(cpu().run(&nested(64), Inputs::new())).unwrap();
    assert_eq!(outputs.slice::<f64>("out").unwrap(), [2.0]);
}

#[test]
fn calls_that_multiply_are_stopped_as_they_are_expanded() {
    // Each level calls the next twice, so there would be 2⁴⁰ of the last.
    let doubling = |last: fn(Graph) -> Graph| {
        let level = |i: usize| Graph::new(&format!("g{i}"));
        let call = |i: usize| Step::call(&format!("g{}", i + 1));
        Vec::from_iter((0..40).map(|i| level(i).step(call(i)).step(call(i))).chain([last(level(40))]))
    };
    run_is_refused(&doubling(|last| last), "has over 100000 steps");
    let with_locals = |last: Graph| (0..9).fold(last, |last, i| last.local(&format!("t{i}"), "f64"));
    run_is_refused(&doubling(with_locals), "declares over 100000 buffers");

    let widen = |i: usize| {
        let call = Step::call(&format!("g{}", i + 1)).reads(["a = twice"]);
        let graph = Graph::new(&format!("g{i}")).input("a", "f64[n]").local("twice", "f64[n + n]");
        graph.step(fill("twice")).step(call)
    };
    let library = (0..40).map(widen).fold(Library::standard(), Library::with_graph);
    assert!(widen(0).validate(&library).unwrap_err().to_string().contains("has over 128 symbols"));
}

#[test]
fn a_graph_may_have_as_many_steps_and_buffers_as_the_limits() {
    let names = Vec::from_iter((0..100_000).map(|i| format!("t{i}")));
    let graph = names.iter().fold(Graph::new("g"), |graph, name| graph.local(name, "u8").step(fill(name)));
    graph.validate(&Library::standard()).unwrap();
    for (past, want) in [(graph.clone().step(fill("t0")), "steps"), (graph.local("u", "u8"), "buffers")] {
        let message = past.validate(&Library::standard()).unwrap_err().to_string();
        assert!(message.contains(&format!("over 100000 {want}")), "{message}");
    }
}

#[test]
fn an_endless_line_or_quote_is_not_held_in_memory() {
    for (start, fill, count, want) in [
        ("", "0", 65 << 20, "a line is over the limit of 64 MiB"),
        ("1,\"", "a note that goes on\n", 1 << 19, "line 3 opens a quote that is not closed within 8 MiB"),
    ] {
        let text = format!("y,x\n1,2\n{start}{}", fill.repeat(count));
        refused(&[("data.csv", text.as_bytes())], &["fit", "@/data.csv", "--formula", "y ~ x"], want);
    }
}

#[test]
fn a_saved_model_or_trace_has_limits_too() {
    let read = |name: &str| -> Value {
        serde_json::from_slice(&fs::read(Path::new(V1).join(name)).unwrap()).unwrap()
    };
    let mut model = read("model/groups.json");
    model["design"]["terms"][0]["cells"] = Value::from_iter(0..5000);
    let want = "has 5001 coefficients, and a model can have 5000";
    refused(&[("m.json", model.to_string().as_bytes())], &["plot", "@/m.json", "--out=@/m.svg"], want);

    for (devices, want) in [
        (vec![json!({"name": "cpu"}); 1001], "has 1001 devices, and the limit is 1000"),
        (vec![json!({"name": "a".repeat(1001)})], "name is over 1000 bytes long"),
    ] {
        let mut trace = read("trace/run.json");
        trace["otherData"]["devices"] = devices.into();
        refused(&[("t.json", trace.to_string().as_bytes())], &["trace", "@/t.json"], want);
    }
}

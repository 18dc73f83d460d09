//! What a graph need not spell out: the types of its locals, whether a matrix is a design, and its inputs' values.

use fastrand::Rng;
use fitgraph::{
    Engine, Input, Inputs, Resident,
    graph::{Graph, Library, Step},
};
use ndarray::{Array1, Array2, Axis, array};

use crate::support::*;

/// Xβ by an op that takes a design, and again by one that takes a matrix.
fn both_ways(declared: &str) -> Graph {
    let by_design = Step::op("linear-predictor").reads(["x", "beta"]).writes(["eta"]);
    let by_matrix = Step::op("product").with("indices", "np,fp->fn").reads(["a = x", "b = beta"]);
    Graph::new("both ways")
        .input("x", declared)
        .input("beta", "f64[fits, p]")
        .output("eta", "f64[fits, n]")
        .output("again", "f64[fits, n]")
        .step(by_design)
        .step(by_matrix.writes(["c = again"]))
}

async fn a_matrix_and_a_design_fit_each_others_ports(engine: Engine) {
    let rng = &mut Rng::with_seed(1);
    let compact = design(rng, 301, 2, &[3], &[6]);
    let dense = compact.to_dense();
    let beta = random(rng, (2, dense.ncols()));
    let want = beta.dot(&dense.t());
    for declared in ["design[n, p]", "f64[n, p]"] {
        for (x, is_compact) in [(Input::from(compact.clone()), true), (dense.clone().into(), false)] {
            let inputs = Inputs::new().with("x", x).with("beta", beta.clone());
            let outputs = engine.run(&both_ways(declared), inputs).await.unwrap();
            for name in ["eta", "again"] {
                let got = outputs.slice::<f64>(name).unwrap();
                assert_close(name, got.into(), want.as_standard_layout().flatten().view(), 1e-13);
            }
            assert_eq!(outputs.report().ops.contains_key("expand-design"), is_compact, "{declared}");
        }
    }
}

fn solver(factor: [&str; 2]) -> Graph {
    let [written, read] = factor.map(|name| format!("factor = {name}"));
    Graph::new("solver")
        .input("matrix", "f64[fits, p, p]")
        .input("right", "f64[fits, p]")
        .output("solution", "f64[fits, p]")
        .step(Step::op("cholesky").reads(["matrix"]).writes([&*written]))
        .step(Step::op("cholesky-solve").reads([&*read, "right"]).writes(["solution"]))
}

async fn locals_take_their_types_from_their_ports(engine: Engine) {
    let inputs = Inputs::new().with("matrix", array![[4.0, 2.0], [2.0, 2.0]]).with("right", array![2.0, 0.0]);
    let outputs = engine.run(&solver(["root", "root"]), inputs).await.unwrap();
    assert_close(
        "solution",
        outputs.slice::<f64>("solution").unwrap().into(),
        array![1.0, -1.0].view(),
        1e-15,
    );
}

#[test]
fn a_misspelt_local_or_one_of_no_known_type_is_refused() {
    let refusal = |graph: Graph| graph.validate(&Library::standard()).unwrap_err().to_string();
    let misspelt = refusal(solver(["root", "roots"]));
    assert!(misspelt.contains("`root`") && misspelt.contains("solver/cholesky"), "{misspelt}");
    let copy = Step::op("copy").reads(["from = any"]).writes(["to = out"]);
    let graph = Graph::new("g").output("out", "f64").step(Step::op("fill").writes(["to = any"])).step(copy);
    assert!(refusal(graph).contains("`any` is not declared, and port `to` does not decide its type"));
}

async fn a_program_is_prepared_from_shapes_over_uploaded_rows(engine: Engine) {
    let x = Resident::new(Array2::<f64>::ones((1000, 1)));
    let pass = engine.library().graph("pass").unwrap().set("family", "poisson").unwrap();
    let shapes = Inputs::new()
        .with("x", &x)
        .with("y", Input::resident_shape::<f64>(&[1, 1000]))
        .with("beta", Input::shape::<f64>(&[1, 1]));
    let uploaded = engine.upload(&pass, shapes.clone(), 1).await.unwrap();
    let program = engine.prepare(&pass, shapes, 1).await.unwrap();
    let is_on_a_gpu = uploaded.path == fitgraph::engine::Path::Gpu;
    assert_eq!(uploaded.bytes_to_device >= 8000, is_on_a_gpu);
    assert!(program.preparation().bytes_to_device < 8000);

    let at_zero = Inputs::new().with("beta", array![[0.0]]);
    let refusal = program.run(at_zero.clone()).await.unwrap_err().to_string();
    assert!(refusal.starts_with("`y` ") && refusal.contains("shape"), "{refusal}");
    let y = Resident::new(Array1::from_elem(1000, 3.0).insert_axis(Axis(0)));
    let outputs = program.run(at_zero.with("y", &y)).await.unwrap();
    assert_eq!(outputs.slice::<f64>("score").unwrap(), [2000.0]);
}

on_cpu_and_gpu!(
    a_matrix_and_a_design_fit_each_others_ports,
    locals_take_their_types_from_their_ports,
    a_program_is_prepared_from_shapes_over_uploaded_rows
);

#[test]
fn a_stored_graph_that_steers_an_expansion_still_opens() {
    let text = r#"
        format = 1
        name = "steered"
        outputs = { gram = "f64[fits, p, p]" }
        [inputs]
        x = "design[n, q]"
        map = "f64[q, p]"
        y = "f64[fits, n]"
        roots = "f64[r, p]"
        owner = "i64[r]"
        rho = "f64[fits, m]"
        beta = "f64[fits, p]"
        early = "u8"
        [[steps]]
        call = "expansion"
        reads = ["x", "map", "y", "roots", "owner", "rho", "beta", "steering = early"]
        writes = ["gram"]
    "#;
    text.parse::<Graph>().unwrap().validate(&Library::standard()).unwrap();
}

//! A masked fit's buffers are left as they were.

use std::collections::BTreeSet;

use fitgraph::{
    Engine, Inputs,
    engine::Builder,
    graph::{Graph, Step},
};
use ndarray::{Array1, Array2, Array3, ArrayD, Axis, array};

use super::{
    TABLE,
    harness::{Draw, Size},
};

fn map(formula: &str, indices: Option<&str>) -> Step {
    indices.into_iter().fold(Step::op("map").with("formula", formula), |step, own| step.with("indices", own))
}

fn fill(to: &str, value: f64) -> Step {
    Step::op("fill").with("value", value).writes([&*format!("to = {to}")])
}

async fn every_op_that_takes_a_mask_honours_it(engine: Engine) {
    let mut tried = BTreeSet::new();
    let mut touched = BTreeSet::new();
    for &(op, cases) in TABLE {
        for case in cases(&mut Draw::new(Size::Odd)) {
            if let Some(ports) = case.under_a_mask(&engine).await {
                tried.insert(op);
                touched.extend(ports.iter().map(|port| format!("{op}: {port}")));
            }
        }
    }
    // These make an inner flag from the mask.
    let flags = ["cg-begin: going", "ridge-reset: again", "search-begin: halving", "search-begin: searching"];
    touched.retain(|port| !flags.contains(&port.as_str()));
    assert_eq!(touched, BTreeSet::new());
    let untried = TABLE.iter().map(|entry| entry.0).filter(|op| !tried.contains(op));
    let takes_no_mask = [
        "fill",
        "copy",
        "expand-design",
        "product",
        "triangular-solve",
        "best-atoms",
        "scale-roots",
        "hold-columns",
        "reml-flags",
        "reml-trial",
        "cubic-cell-moments",
        "marginal-slope-rows",
        "marginal-slope-split",
        "marginal-slope-sums",
    ];
    let has_its_own_flag = ["search-judge", "newton-test", "ridge-escalate", "cg-turn", "cg-advance"];
    let is_masked_in_its_cases = ["cholesky-solve", "cholesky-inverse", "check-response"];
    let excused = [&takes_no_mask[..], &has_its_own_flag, &is_masked_in_its_cases].concat();
    assert_eq!(Vec::from_iter(untried.filter(|op| !excused.contains(op))), [""; 0]);
}

async fn a_map_skips_masked_fits_however_it_is_spelt(engine: Engine) {
    let mask = array![1u8, 0, 1];
    let a = Array3::from_shape_fn((3, 5, 3000), |(f, i, j)| (1 + f + i + j) as f64);
    let turned = a.view().permuted_axes([1, 0, 2]).to_owned();
    let by_fit = "f64[fits, p, q]";
    let jobs = [
        (None, by_fit, &a, by_fit, a.clone().into_dyn(), 0),
        (None, "f64[p, fits, q]", &turned, "f64[p, fits, q]", turned.clone().into_dyn(), 1),
        (Some("ijk->ijk"), by_fit, &a, by_fit, a.clone().into_dyn(), 0),
        (Some("fij->ifj"), by_fit, &a, "f64[p, fits, q]", turned.clone().into_dyn(), 1),
        (Some("fij->if"), by_fit, &a, "f64[p, fits]", turned.sum_axis(Axis(2)).into_dyn(), 1),
        (Some("fij->jf"), by_fit, &a, "f64[q, fits]", a.sum_axis(Axis(1)).reversed_axes().into_dyn(), 1),
    ];
    for (indices, given, a, result, mut want, axis) in jobs {
        want.index_axis_mut(Axis(axis), 1).fill(-7.0);
        let step = map("a", indices).reads(["a"]).writes(["out"]);
        let base = |flag: &str| {
            Graph::new("g")
                .input("a", given)
                .input(flag, "u8[fits]")
                .output("out", result)
                .step(fill("out", -7.0))
        };
        for (flag, step) in [
            ("active", step.clone()),
            ("go", step.clone().reads(["active = go"])),
            ("go", Step::when("go", [step.clone()])),
            ("go", Step::repeat("go", 2, [step.clone()])),
        ] {
            let inputs = Inputs::new().with("a", a.view()).with(flag, mask.view());
            let outputs = engine.run(&base(flag).step(step), inputs).await.unwrap();
            let got: ArrayD<f64> = outputs.array("out").unwrap().to_owned();
            assert!(got == want, "{indices:?} of {given}");
        }
    }
}

async fn a_map_writes_what_has_no_fits_and_may_write_its_own_mask(engine: Engine) {
    for indices in [None, Some("f->f")] {
        let pair = indices.map(|_| "f,f->f");
        let body = [
            map("out + 1", indices.map(|_| "->f")).updates(["out = count"]),
            map("out + 1", None).updates(["out = trips"]),
            map("out + 1", None).updates(["out = shared"]),
            map("a != b", pair).reads(["a = count", "b = target"]).writes(["out = go"]),
        ];
        let graph =
            Graph::new("g").input("target", "f64[fits]").input("start", "u8[fits]").input("other", "f64[k]");
        let graph = graph
            .output("count", "f64[fits]")
            .output("trips", "f64")
            .output("shared", "f64[k]")
            .local("go", "u8[fits]");
        let steps = [
            fill("count", 0.0),
            fill("trips", 0.0),
            fill("shared", 0.0),
            Step::op("copy").reads(["from = start"]).writes(["to = go"]),
            Step::repeat("go", 50, body),
        ];
        let inputs = Inputs::new().with("target", array![2.0, 9.0, 5.0]).with("start", array![1u8, 0, 1]);
        let inputs = inputs.with("other", Array1::<f64>::zeros(3));
        let outputs = engine.run(&steps.into_iter().fold(graph, Graph::step), inputs).await.unwrap();
        assert_eq!(outputs.slice::<f64>("count").unwrap(), [2.0, 0.0, 5.0]);
        assert_eq!(outputs.slice::<f64>("trips").unwrap(), [5.0]);
        assert_eq!(outputs.slice::<f64>("shared").unwrap(), [5.0; 3]);
    }
}

async fn an_inner_flag_made_from_the_mask_is_clear_for_masked_fits(engine: Engine) {
    for indices in [None, Some("f,f->f")] {
        let inner = map("a && b > 0", indices).reads(["a = active", "b = x"]).writes(["out = inner"]);
        let graph =
            Graph::new("g").input("active", "u8[fits]").input("x", "f64[fits]").output("inner", "u8[fits]");
        let inputs = Inputs::new().with("active", array![1u8, 0, 1]).with("x", array![1.0, 1.0, -1.0]);
        let outputs = engine.run(&graph.step(inner), inputs).await.unwrap();
        assert_eq!(outputs.slice::<u8>("inner").unwrap(), [1, 0, 0]);
    }
}

async fn split_rows_keep_the_mask(builder: Builder) {
    let engine = builder.devices([0, 0]).build().unwrap();
    let graph = Graph::new("g").input("a", "f64[fits, n]").input("b", "f64[k]").input("active", "u8[fits]");
    let graph = graph.output("twice", "f64[fits, n]").output("sums", "f64[k, fits]");
    let steps = [
        fill("twice", -7.0),
        fill("sums", -7.0),
        map("2 * a", None).reads(["a"]).writes(["out = twice"]),
        map("a * b", Some("fn,k->kf")).reads(["a", "b"]).writes(["out = sums"]),
    ];
    let inputs = Inputs::new().with("a", Array2::<f64>::ones((3, 5000))).with("b", array![1.0, 2.0]);
    let inputs = inputs.with("active", array![1u8, 0, 1]);
    let outputs = engine.run(&steps.into_iter().fold(graph, Graph::step), inputs).await.unwrap();
    assert!(outputs.report().ops.contains_key("combine"));
    assert_eq!(outputs.slice::<f64>("sums").unwrap(), [5e3, -7.0, 5e3, 1e4, -7.0, 1e4]);
    assert!(
        outputs.slice::<f64>("twice").unwrap() == [[2.0; 5000], [-7.0; 5000], [2.0; 5000]].as_flattened()
    );
}

on_cpu_and_gpu!(
    every_op_that_takes_a_mask_honours_it,
    a_map_skips_masked_fits_however_it_is_spelt,
    a_map_writes_what_has_no_fits_and_may_write_its_own_mask,
    an_inner_flag_made_from_the_mask_is_clear_for_masked_fits,
);
on_every_executor!(split_rows_keep_the_mask);

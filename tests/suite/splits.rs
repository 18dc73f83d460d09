//! Rows that are split among logical devices, or streamed, against the same work on one device.

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use fitgraph::{
    Error, Inputs, Outputs, Resident, Status,
    device::GpuSpec,
    engine::Builder,
    fit::Fit,
    graph::{Graph, Step},
    plan::Target,
    table::Table,
    trace::Recorder,
};
use ndarray::{Array1, Array2, ArrayView1, array, s};

use crate::{
    arrow::System,
    fits::{by_laplace, eta, fitted},
    pirls::shipped_jobs,
    support::*,
};

/// Even shards, and uneven ones with an empty one first and in the middle.
fn splits(builder: &Builder) -> [Builder; 3] {
    let with = |shares: &[f64]| builder.clone().devices(vec![0; shares.len()]).shares(shares);
    [builder.clone().devices([0, 0]), with(&[0.0, 7.0, 2.0]), with(&[1.0, 0.0, 30.0])]
}

/// With a limit at which a graph's rows stream, if it has enough of them.
async fn streaming(builder: &Builder, graph: &Graph, inputs: &Inputs) -> Option<Builder> {
    let explain = async |builder: Builder| builder.build().unwrap().explain(graph, inputs, 1).await.ok();
    let mut limit = explain(builder.clone()).await.map(|plan| plan.arena_bytes() + plan.resident_bytes())?;
    loop {
        limit = limit * 3 / 4;
        if explain(builder.clone().memory_limit(limit)).await?.to_string().contains("streamed in") {
            return Some(builder.clone().memory_limit(limit));
        }
    }
}

async fn every_way(builder: &Builder, graph: &Graph, inputs: &Inputs) -> Vec<Builder> {
    let streamed = streaming(builder, graph, inputs).await.expect("it has rows enough to stream");
    splits(builder).into_iter().chain([streamed.clone().devices([0, 0]), streamed]).collect()
}

#[track_caller]
pub fn assert_same(what: &str, got: &Outputs, want: &Outputs) {
    for (name, want) in want.iter() {
        let (what, got) = (format!("{what}: {name}"), got.value(name).unwrap());
        match (got.view::<f64>(), want.view::<f64>()) {
            // These are what rounding leaves of differences.
            (Some(got), Some(want)) if name.ends_with("step") || name == "g_t" => {
                assert!((&got - &want).iter().all(|gap| gap.abs() < 1e-9), "{what}");
            }
            (Some(got), Some(want)) if want.iter().all(|own| own.is_nan()) => {
                assert!(got.iter().all(|own| own.is_nan()), "{what}");
            }
            (Some(got), Some(want)) => assert_close(&what, got, want, 1e-10),
            _ => assert_eq!(
                (got.view::<u8>(), got.view::<i64>(), got.view::<Status>()),
                (want.view(), want.view(), want.view()),
                "{what}"
            ),
        }
    }
}

async fn every_shipped_graph_gives_the_same_when_split(builder: Builder) {
    let (whole, engines) =
        (builder.clone().build().unwrap(), splits(&builder).map(|own| own.build().unwrap()));
    let (mut split, mut streamed) = (Vec::new(), 0);
    for (graph, inputs) in shipped_jobs(30_000).await {
        let (name, want) = (graph.name().to_owned(), whole.run(&graph, inputs.clone()).await.unwrap());
        let limited = streaming(&builder, &graph, &inputs).await.map(|own| own.build().unwrap());
        streamed += usize::from(limited.is_some());
        for engine in engines.iter().chain(&limited) {
            let got = engine.run(&graph, inputs.clone()).await.unwrap();
            assert_same(&format!("{name} on {engine:?}"), &got, &want);
            split.extend((got.report().devices.len() == 2).then(|| name.clone()));
        }
    }
    for name in
        ["reml", "theta", "mixed-reml", "arrow-schur", "arrow-solve", "cubic-cell-moments", "marginal-slope"]
    {
        assert!(split.contains(&name.into()), "{name} was not split");
    }
    assert!(streamed >= 15, "only {streamed} graphs streamed");
}

/// The level `rare` is only in the last rows. `id` has groups of hundreds of rows, so that cuts fall inside them.
pub fn cohort(family: &str, n: usize) -> Table {
    let rng = &mut Rng::with_seed(8);
    let ([x, z], effects) = ([0; 2].map(|_| random(rng, n)), random(rng, 199));
    let (ids, counts) =
        (Vec::from_iter((0..n).map(|_| rng.usize(..199))), family.replace("negbin", "poisson"));
    let y = (0..n).map(|i| response(rng, &counts, (3.0 * x[i]).sin() + 0.3 * z[i] + 0.5 * effects[ids[i]]));
    let y = Vec::from_iter(y.map(|y| if family == "negbin" { 4.0 * y } else { y }));
    let levels = (0..n).map(|i| if i + 90 > n { "rare" } else { ["a", "b"][i % 2] });
    let columns = [("y", y.into()), ("x", x), ("z", z), ("id", ids.iter().map(|&id| id as f64).collect())];
    let table = Table::new().with_labels("g", levels).unwrap();
    columns.into_iter().fold(table, |table, (name, values)| table.with_numbers(name, values).unwrap())
}

#[track_caller]
fn assert_same_fit(what: &str, got: &Fit, want: &Fit) {
    let errors = |fit: &Fit| Array1::from(fit.fitted.clone().unwrap().eta_se);
    assert_close(what, ArrayView1::from(&got.beta), ArrayView1::from(&want.beta), 1e-8);
    assert_close(what, got.covariance.view(), want.covariance.view(), 1e-8);
    assert_close(what, eta(got), eta(want), 1e-8);
    assert_close(what, errors(got).view(), errors(want).view(), 1e-8);
    for (got, want) in [(got.reml, want.reml), (got.edf_total, want.edf_total), (got.scale, want.scale)] {
        assert_near(what, got, want, 1e-8 * want.abs());
    }
}

async fn a_fit_is_the_same_on_any_devices_and_streamed(builder: Builder) {
    let [plain, mixed] = ["y ~ g + z + s(x, bs='cr')", "y ~ g + z + s(x, k=6) + s(id, bs='re')"];
    for (family, formula) in
        [("binomial", plain), ("gaussian", plain), ("negbin", mixed), ("gaussian", mixed)]
    {
        let model = by_laplace(&cohort(family, 140_000), formula, family, None).unwrap();
        let want = fitted(&builder.clone().build().unwrap(), &model).await;
        for (split, devices) in splits(&builder).into_iter().zip([2, 3, 3]) {
            let got = fitted(&split.build().unwrap(), &model).await;
            assert_eq!(got.execution.devices.len(), devices, "{:?}", got.execution.devices);
            assert_same_fit(&format!("{family} {formula} on {devices}"), &got, &want);
        }
        let (limit, recorder) = (5_000_000, Recorder::new());
        let engine = builder.clone().memory_limit(limit).recorder(recorder).build().unwrap();
        let got = fitted(&engine, &model).await;
        assert!(got.execution.ops["combine"] > 3 * want.execution.ops["pirls-pass"]);
        assert_same_fit(&format!("{family} {formula} streamed"), &got, &want);
        assert!(engine.trace().await.analyse().kernels.iter().any(|own| own.name.ends_with("pirls-pass")));
    }
}

/// The first graph decides where the rows live, so it must allow for the others.
#[tokio::test]
async fn a_fit_finishes_at_each_limit_around_the_one_where_its_rows_fit() {
    let model = by_laplace(
        &cohort("poisson", 12_000),
        "y ~ z + s(x, k=5, bs='cr') + s(id, bs='re')",
        "poisson",
        None,
    )
    .unwrap();
    let mut streamed = Vec::new();
    for limit in (0..8).map(|step| 2.4e6 * 0.85f64.powi(step)) {
        let engine = cpu_builder().devices([0, 0]).memory_limit(limit as usize).build().unwrap();
        streamed.push(fitted(&engine, &model).await.execution.reason.contains("streamed"));
    }
    assert!(streamed.is_sorted() && !streamed[0] && streamed[7], "{streamed:?}");
}

async fn failures_and_ridges_are_those_of_the_whole(builder: Builder) {
    let (whole, n) = (builder.clone().build().unwrap(), 6000);
    let graph = whole.library().graph("arrow-schur").unwrap();
    let mut weak = System::new([n, 3, 5]);
    (weak.d[[3500, 1, 1]], weak.d[[5990, 0, 0]]) = (-0.5, -40.0);
    let (mut broken, mut oversized) = (weak.clone(), System::new([n, 3, 5]).ragged());
    broken.d[[5995, 2, 2]] = f64::NAN;
    oversized.sizes.as_mut().unwrap().slice_mut(s![4321..;1000]).fill(4);
    let iterative = graph.clone().set("direct_limit", 2).unwrap();
    let ragged = System::new([n, 3, 5]).ragged();

    for split in every_way(&builder, &graph, &weak.inputs(&graph)).await {
        let engine = split.build().unwrap();
        for (graph, system) in [(&graph, &weak), (&iterative, &ragged)] {
            let want = whole.run(graph, system.inputs(graph)).await.unwrap();
            let got = engine
                .run(graph, system.inputs(graph).with("d_blocks", &Resident::new(system.d.view())))
                .await
                .unwrap();
            assert_same("arrow-schur", &got, &want);
            assert_eq!(got.report().ridges, want.report().ridges);
        }
        let error = engine.run(&graph, broken.inputs(&graph)).await.unwrap_err();
        assert!(
            matches!(error, Error::Numerical { status, .. } if status == Status::not_finite(5995)),
            "{error}"
        );
        let error = engine.run(&graph, oversized.inputs(&graph)).await.unwrap_err().to_string();
        assert!(error.contains("`sizes` is wrong at element 4321"), "{error}");
    }
}

async fn kept_rows_stay_split_for_the_next_program(builder: Builder) {
    let (whole, system) = (builder.clone().build().unwrap(), System::new([6000, 3, 5]));
    let [all, factor, solve] =
        ["arrow-schur", "arrow-factor", "arrow-solve"].map(|name| whole.library().graph(name).unwrap());
    let want = whole.run(&all, system.inputs(&all)).await.unwrap();
    for split in every_way(&builder, &factor, &system.inputs(&factor)).await {
        let (engine, kept) = (split.build().unwrap(), ["factors", "border_factor"]);
        let factors = engine.run(&factor, system.inputs(&factor).keeping(kept)).await.unwrap();
        let inputs = kept
            .iter()
            .fold(system.inputs(&solve), |all, name| all.with(name, factors.resident(name).unwrap()));
        let got = engine.run(&solve, inputs.clone()).await.unwrap();
        let [got, want] = [&got, &want].map(|own| own.value("delta_t").unwrap().view::<f64>().unwrap());
        assert_close("from kept factors", got, want, 1e-10);
    }
}

/// Halves each fit's values, under its mask, until their largest is below 1.
fn halving() -> Graph {
    let map =
        |formula: &str, indices: &str| Step::op("map").with("formula", formula).with("indices", indices);
    let test = [
        map("a", "fn->f").with("reduce", "max").reads(["a = values"]).writes(["out = most"]),
        map("a >= 1", "i->i").reads(["a = most"]).writes(["out = going"]),
    ];
    let halve = [map("out / 2 + 0 * a", "f->fn").reads(["a = most"]).updates(["out = values"])];
    let graph = Graph::new("halving").input("start", "f64[fits, n]").output("values", "f64[fits, n]");
    let graph = graph.output("most", "f64[fits]").output("least", "f64").local("going", "u8[fits]");
    let steps =
        [Step::op("copy").reads(["from = start"]).writes(["to = values"])].into_iter().chain(test.clone());
    let last = map("a", "fn->").with("reduce", "min").reads(["a = values"]).writes(["out = least"]);
    let looped = Step::repeat("going", 60, [&halve[..], &test].concat()).named("halve");
    steps.chain([looped, last]).fold(graph, Graph::step)
}

async fn masks_loops_and_replays_hold_across_tiles(builder: Builder) {
    let (graph, rng) = (halving(), &mut Rng::with_seed(3));
    let starts = [0; 2].map(|_| random(rng, (3, 50_001)) * array![[0.5], [300.0], [9.0]]);
    let inputs = |start: &Array2<f64>| Inputs::new().with("start", &Resident::new(start.view()));
    let whole = builder.clone().build().unwrap();
    for split in every_way(&builder, &graph, &inputs(&starts[0])).await {
        let program = split.build().unwrap().prepare(&graph, inputs(&starts[0]), 1).await.unwrap();
        // A run that is dropped part-way leaves nothing behind to spoil the next.
        assert!(
            futures_util::FutureExt::now_or_never(program.run(Inputs::new())).is_none_or(|run| run.is_ok())
        );
        for start in &starts {
            let (trips, want) =
                (Arc::new(Mutex::new(Vec::new())), whole.run(&graph, inputs(start)).await.unwrap());
            let seen = trips.clone();
            let got = program
                .run_watched(inputs(start), move |at| seen.lock().unwrap().push(at.trip))
                .await
                .unwrap();
            assert!(got.iter().zip(want.iter()).all(|(got, want)| got.1.view::<f64>() == want.1.view()));
            assert_eq!(*trips.lock().unwrap(), Vec::from_iter(1..=9));
        }
    }
}

async fn a_finished_fit_keeps_its_rows_for_the_others_to_read(builder: Builder) {
    let map =
        |formula: &str, indices: &str| Step::op("map").with("formula", formula).with("indices", indices);
    let body = [
        map("a * b", "fn,f->fn").reads(["a = start", "b = left"]).writes(["out = scaled"]),
        map("a * b", "fn,gn->fg").reads(["a = scaled", "b = scaled"]).writes(["out = cross"]),
        map("out - 1", "->f").updates(["out = left"]),
        map("a > 0", "i->i").reads(["a = left"]).writes(["out = going"]),
    ];
    let graph = Graph::new("pairs")
        .input("start", "f64[fits, n]")
        .input("trips", "f64[fits]")
        .output("cross", "f64[fits, fits]");
    let graph = graph.local("scaled", "f64[fits, n]").local("left", "f64[fits]").local("going", "u8[fits]");
    let begin = [Step::op("copy").reads(["from = trips"]).writes(["to = left"]), body[3].clone()];
    let graph =
        begin.into_iter().chain([Step::repeat("going", 9, body).at_least_once()]).fold(graph, Graph::step);
    let inputs = Inputs::new()
        .with("start", random(&mut Rng::with_seed(4), (2, 40_000)))
        .with("trips", array![1.0, 3.0]);
    let want = builder.clone().build().unwrap().run(&graph, inputs.clone()).await.unwrap();
    for split in splits(&builder).into_iter().chain([builder.clone().memory_limit(500_000)]) {
        assert_same("pairs", &split.build().unwrap().run(&graph, inputs.clone()).await.unwrap(), &want);
    }
}

async fn what_cannot_be_split_says_why(builder: Builder) {
    let product = Step::op("product").with("indices", "ij,j->i").reads(["a", "b"]).writes(["c"]);
    let graph =
        Graph::new("apply").input("a", "f64[n, k]").input("b", "f64[k]").output("c", "f64[n]").step(product);
    let inputs = Inputs::new().with("a", Array2::<f64>::ones((9000, 3))).with("b", Array1::<f64>::ones(3));
    let outputs = builder.clone().devices([0, 0]).build().unwrap().run(&graph, inputs.clone()).await.unwrap();
    assert_eq!(outputs.slice::<f64>("c").unwrap(), [3.0; 9000]);
    assert!(
        outputs.report().devices.len() == 1
            && outputs.report().reason.contains("`apply/product` has no rule")
    );

    let limited = |bytes| builder.clone().memory_limit(bytes).build().unwrap();
    let error = limited(50_000).run(&graph, inputs).await.unwrap_err().to_string();
    assert!(error.contains("`memory limit` is 50000 bytes") && error.contains("cannot stream"), "{error}");
    let values = Resident::new(Array2::<f64>::ones((1, 9000)));
    let inputs = Inputs::new().with("start", &values);
    let error = limited(100).run(&halving(), inputs.clone()).await.unwrap_err().to_string();
    assert!(error.contains("`memory limit` is 100 bytes"), "{error}");

    builder.clone().devices([0, 0]).build().unwrap().run(&halving(), inputs.clone()).await.unwrap();
    let error = builder.clone().build().unwrap().run(&halving(), inputs).await.unwrap_err().to_string();
    assert!(error.contains("`start` is resident already"), "{error}");

    let (graph, inputs) =
        shipped_jobs(400).await.into_iter().find(|job| job.0.name() == "mixed-blocks").unwrap();
    let engine = builder.devices([0, 0]).build().unwrap();
    let error =
        engine.run(&graph, inputs.with("starts", array![0i64, 9, 50, 401])).await.unwrap_err().to_string();
    assert!(error.contains("`starts` is wrong at element 3"), "{error}");
}

on_every_executor!(masks_loops_and_replays_hold_across_tiles, failures_and_ridges_are_those_of_the_whole);
cases!(every_shipped_graph_gives_the_same_when_split: cpu_builder(); on_gpu: gpu_builder());
cases!(a_fit_is_the_same_on_any_devices_and_streamed: cpu_builder(); on_gpu: gpu_builder());
cases!(kept_rows_stay_split_for_the_next_program: cpu_builder(); on_gpu: gpu_builder());
cases!(a_finished_fit_keeps_its_rows_for_the_others_to_read: cpu_builder(); on_gpu: gpu_builder());
cases!(what_cannot_be_split_says_why: cpu_builder(); on_gpu: gpu_builder());

#[tokio::test]
async fn a_plan_keeps_within_its_limit_and_more_gpus_are_predicted_to_be_faster() {
    let (spec, graph) = (GpuSpec::new(90, 132), cpu().library().graph("pass").unwrap());
    // Untouched zeros take no memory.
    let (n, zeros) = (4_000_000, Array2::<f64>::zeros);
    let x = Resident::new(fitgraph::design::Design::new(zeros((n, 256))));
    let inputs =
        Inputs::new().with("x", &x).with("y", &Resident::new(zeros((1, n)))).with("beta", zeros((1, 256)));
    for (devices, limit, how) in
        [(1, 1 << 30, "streamed"), (2, 1 << 30, "streamed"), (2, 5 << 30, "resident")]
    {
        let engine = cpu_builder().devices(vec![0; devices]).memory_limit(limit).build().unwrap();
        let plan = engine.plan(&graph, &inputs, Target::Gpu(spec)).unwrap();
        assert!(
            plan.arena_bytes() + plan.resident_bytes() <= devices * limit && plan.to_string().contains(how),
            "{plan}"
        );
    }
    let forecast = cpu().forecast(&graph, &inputs, &[1, 2, 4, 8], Some(spec)).await.unwrap();
    assert!(forecast.times.len() == 4 && forecast.to_string().matches("simulated").count() == 3);
    assert!(
        forecast.times.windows(2).all(|pair| (0.5..0.9).contains(&(pair[1].seconds / pair[0].seconds))),
        "{forecast}"
    );
}

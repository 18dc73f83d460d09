//! Nodes that are placed on several devices and the host, against the same work on one device.

use std::{collections::BTreeSet, time::Duration};

use fastrand::Rng;
use fitgraph::{
    Error, GpuError, GpuMode, Inputs, Outputs, Resident,
    device::GpuSpec,
    engine::{Builder, Path},
    graph::{Graph, On, Step},
    plan::{Entry, Kind, Target},
    trace::Recorder,
};
use ndarray::{Array1, Array2, Array3, array};

use crate::{
    engine::{sequence, starts, with_collatz},
    random::{Random, library},
    splits::assert_same,
    support::*,
};

const H100: Target = Target::Gpu(GpuSpec::new(90, 132));

/// Every third step is pinned, or else the mixes claim to be slow enough to be worth spreading.
fn varied(random: &Random, seed: u64, pins: &[On], has_host: bool) -> Graph {
    let rng = &mut Rng::with_seed(seed);
    random.graph_with(&mut |step, is_mix| {
        let step =
            if is_mix && !seed.is_multiple_of(3) { step.with("flops", 1e13 * rng.f64()) } else { step };
        match rng.usize(..12) {
            0..4 if seed % 3 < 2 => step.on(pins[rng.usize(..pins.len())]),
            4 if is_mix && has_host && seed % 3 == 2 => step.with("has_no_kernel", true),
            _ => step,
        }
    })
}

#[track_caller]
fn assert_interpreted(what: &str, outputs: &Outputs, random: &Random, salt: usize) {
    let (want, mixes) = random.interpret(salt);
    for (name, _) in outputs.iter() {
        assert!(outputs.slice::<i64>(name).unwrap() == want[name], "{what}: {name}");
    }
    let report = outputs.report();
    assert_eq!(
        (report.ops["mix"], report.placement.values().sum()),
        (mixes, report.ops.values().sum::<u64>()),
        "{what}"
    );
}

/// A node that began before its inputs had arrived would hash something else.
async fn any_placement_gives_the_results_of_one_device(builder: Builder) {
    let engine = builder.devices([0; 3]).library(library()).build().unwrap();
    let has_host = engine.mode() != GpuMode::Required;
    let pins = [On::Device(0), On::Device(1), On::Device(2), On::Cpu];
    let seeds = if engine.mode() == GpuMode::Off { 300 } else { 45 };
    let mut spread = 0;
    for seed in 0..seeds {
        let random = Random::new(seed);
        let graph = varied(&random, seed, &pins[..3 + usize::from(has_host)], has_host);
        let program = engine.prepare(&graph, random.inputs(0), 1 << 30).await.unwrap();
        for salt in 0..3 {
            let outputs = program.run(random.inputs(salt)).await.unwrap();
            assert_interpreted(&format!("seed {seed}"), &outputs, &random, salt);
            spread += u64::from(seed % 3 == 2 && outputs.report().placement.len() > 1);
        }
    }
    assert!(spread > seeds / 2, "only {spread} runs were spread with no pins");
}

cases!(any_placement_gives_the_results_of_one_device: cpu_builder();
    on_gpu: gpu_builder(), on_gpu_and_host: crate::support::builder(fitgraph::GpuMode::Auto));

/// Regions on different streams of one GPU take as long as they would on one.
#[test]
fn slow_nodes_are_spread_over_simulated_gpus() {
    let engine = gpu_builder().devices([0; 3]).library(library()).build().unwrap();
    let is_spread = |&seed: &u64| {
        let random = Random::new(seed);
        let plan = engine.plan(&varied(&random, seed, &[], false), &random.inputs(0), H100).unwrap();
        devices(&plan.entries()).len() > 1
    };
    let spread = (2..45).step_by(3).filter(is_spread).count();
    assert!(spread > 7, "only {spread} of 15 were spread");
}

#[test]
fn a_plan_is_never_predicted_slower_than_one_device_and_is_always_the_same() {
    let [one, four] =
        [1, 4].map(|count| cpu_builder().devices(vec![0; count]).library(library()).build().unwrap());
    for seed in 0..200 {
        let (random, rng) = (Random::new(seed), &mut Rng::with_seed(seed));
        let most = 10f64.powi(7 + seed as i32 % 5);
        let graph = random
            .graph_with(&mut |step, is_mix| if is_mix { step.with("flops", most * rng.f64()) } else { step });
        let [alone, placed, again] =
            [&one, &four, &four].map(|engine| engine.plan(&graph, &random.inputs(0), H100).unwrap());
        assert!(placed.seconds() <= alone.seconds(), "seed {seed}:\n{placed}");
        assert_eq!(placed.entries(), again.entries());
    }
}

/// Each chain multiplies its own matrix by a shared one, again and again.
fn chains(count: usize, length: usize) -> Graph {
    let mut graph = Graph::new("chains").input("turn", "f64[p, p]");
    for chain in 0..count {
        let name = |link: usize| format!("x{chain}_{link}");
        graph = graph.output(&format!("sum{chain}"), "f64");
        graph = (0..=length).fold(graph, |graph, link| graph.local(&name(link), "f64[p, p]"));
        graph = graph
            .step(Step::op("fill").with("value", 1.0 + chain as f64).writes([&*format!("to = {}", name(0))]));
        for link in 0..length {
            let product = Step::op("product").with("indices", "ij,jk->ik");
            graph = graph.step(
                product
                    .reads(["a = turn", &*format!("b = {}", name(link))])
                    .writes([&*format!("c = {}", name(link + 1))]),
            );
        }
        let sum = Step::op("map").with("formula", "a").with("indices", "ij->");
        graph = graph
            .step(sum.reads([&*format!("a = {}", name(length))]).writes([&*format!("out = sum{chain}")]));
    }
    graph
}

#[test]
fn simulated_chains_come_near_the_bound() {
    let seconds = |gpus: usize, count: usize, size: usize| {
        let inputs = Inputs::new().with("turn", fitgraph::Input::resident_shape::<f64>(&[size, size]));
        cpu_builder()
            .devices(vec![0; gpus])
            .build()
            .unwrap()
            .plan(&chains(count, 10), &inputs, H100)
            .unwrap()
            .seconds()
    };
    // At the smaller size a product takes less time than to move its matrix.
    for size in [1280, 2048] {
        for gpus in [2, 4, 8] {
            let ratio = seconds(gpus, 8, size) / seconds(1, 1, size).max(seconds(1, 8, size) / gpus as f64);
            assert!(ratio < 1.15, "at {size}, {gpus} GPUs take {ratio} times the bound");
        }
    }
}

async fn chains_give_their_results_on_logical_devices(builder: Builder) {
    let size = if builder.clone().build().unwrap().mode() == GpuMode::Off { 128 } else { 2048 };
    let inputs = Inputs::new().with("turn", &Resident::new(Array2::<f64>::eye(size) * 2.0));
    for count in [2, 4, 8] {
        let outputs = builder
            .clone()
            .devices(vec![0; count])
            .build()
            .unwrap()
            .run(&chains(8, 10), inputs.clone())
            .await
            .unwrap();
        for chain in 0..8 {
            assert_eq!(
                outputs.slice::<f64>(&format!("sum{chain}")).unwrap(),
                [(1024 * size * size * (1 + chain)) as f64]
            );
        }
        assert_eq!(outputs.report().placement.len(), count, "{:?}", outputs.report());
    }
}

#[test]
fn chains_that_one_device_has_no_room_for_are_spread() {
    let inputs = Inputs::new().with("turn", fitgraph::Input::resident_shape::<f64>(&[64, 64]));
    let plan = |gpus: usize| {
        let graph = (0..8).fold(Graph::new("g").input("turn", "f64[p, p]"), |graph, i| {
            graph
                .output(&format!("x{i}"), "f64[p, p]")
                .step(Step::op("copy").reads(["from = turn"]).writes([&*format!("to = x{i}")]))
        });
        gpu_builder()
            .devices(vec![0; gpus])
            .memory_limit(6 * 8 * 64 * 64)
            .build()
            .unwrap()
            .plan(&graph, &inputs, H100)
    };
    assert!(plan(1).unwrap_err().to_string().contains("memory limit"));
    assert_eq!(devices(&plan(2).unwrap().entries()).len(), 2);
}

fn devices(entries: &[Entry]) -> BTreeSet<String> {
    let inner = entries.iter().flat_map(|entry| entry.blocks.iter().flat_map(|block| devices(block)));
    entries.iter().map(|entry| entry.device.clone()).chain(inner).collect()
}

/// The ridge is raised on the first device, and the factor is tried on the second.
fn mended() -> Graph {
    let factor =
        Step::op("cholesky").reads(["matrix", "ridge"]).writes(["factor", "log_det", "status"]).on(1);
    let graph = Graph::new("g")
        .input("matrix", "f64[fits, p, p]")
        .output("log_det", "f64[fits]")
        .output("ridge", "f64[fits]");
    graph
        .local("factor", "f64[fits, p, p]")
        .local("status", "status[fits]")
        .step(Step::retry("status", "ridge", [factor]).on(0))
}

async fn a_status_on_one_device_raises_a_ridge_on_another(builder: Builder) {
    let matrix = Array3::from_shape_fn((3, 2, 2), |(fit, i, j)| if i == j { 1.0 } else { 0.6 * fit as f64 });
    let inputs = Inputs::new().with("matrix", matrix);
    let engine = builder.clone().devices([0, 0]).recorder(Recorder::new()).build().unwrap();
    let got = engine.run(&mended(), inputs.clone()).await.unwrap();
    let unpinned: Graph = mended().to_toml().replace("on = 1", "on = 0").parse().unwrap();
    let want = builder.build().unwrap().run(&unpinned, inputs.clone()).await.unwrap();
    assert_same("mended", &got, &want);
    assert_eq!(
        (&got.report().ridges, got.report().placement[1]),
        (&want.report().ridges, want.report().ops["cholesky"])
    );
    assert!(got.slice::<f64>("ridge").unwrap()[2] > 0.2 && engine.trace().await.analyse().kernels.len() > 2);

    let plan = engine.plan(&mended(), &inputs, H100).unwrap();
    let trip = plan
        .entries()
        .into_iter()
        .find(|entry| matches!(entry.kind, Kind::While(_)))
        .unwrap()
        .blocks
        .remove(0);
    assert!(
        trip.iter().any(|entry| matches!(entry.kind, Kind::Transfer(_)) && entry.name.starts_with("status")),
        "{plan}"
    );
}

async fn pins_go_with_a_split_by_rows(builder: Builder) {
    let graph = |[pass, solve]: [Option<usize>; 2]| {
        let pinned = |step: Step, on: Option<usize>| on.into_iter().fold(step, Step::on);
        let pass = pinned(
            Step::call("pass").with("family", "binomial").reads(["x", "y", "beta"]).writes(["score", "gram"]),
            pass,
        );
        let solve =
            pinned(Step::call("solve").reads(["matrix = gram", "right = score"]).writes(["solution"]), solve);
        let add = Step::op("map").with("formula", "out + a").reads(["a = solution"]).updates(["out = beta"]);
        let graph = Graph::new("g").input("x", "design[n, p]").input("y", "f64[fits, n]").input("go", "u8");
        graph.output("beta", "f64[fits, p]").step(Step::op("fill").writes(["to = beta"])).step(Step::repeat(
            "go",
            4,
            [pass, solve, add],
        ))
    };
    let rng = &mut Rng::with_seed(1);
    let inputs = Inputs::new()
        .with("x", design(rng, 3000, 4, &[], &[]))
        .with("y", random(rng, (2, 3000)).mapv(|u| f64::from(u > 0.0)));
    let inputs = inputs.with("go", ndarray::arr0(1u8));
    let want = builder.clone().build().unwrap().run(&graph([None; 2]), inputs.clone()).await.unwrap();
    let engine = builder.devices([0; 3]).build().unwrap();
    for (pins, passes) in [([None, Some(2)], 12), ([Some(1), Some(2)], 4)] {
        let got = engine.run(&graph(pins), inputs.clone()).await.unwrap();
        assert_same("beta", &got, &want);
        assert_eq!(
            (got.report().ops["pirls-pass"], got.report().placement.len()),
            (passes, 3),
            "{:?}",
            got.report()
        );
    }
}

async fn a_cancelled_run_leaves_its_program_usable(builder: Builder) {
    let body = [
        Step::op("collatz").updates(["value", "busy"]).on(1),
        Step::op("copy").reads(["from = value"]).writes(["to = seen"]).on(0),
    ];
    let graph: Graph = sequence(1, "").output("seen", "i64[fits]");
    let graph = graph.step(Step::repeat("busy", u32::MAX, body).named("across").at_least_once());
    let program = with_collatz(builder.devices([0, 0])).prepare(&graph, starts(&[1]), 1).await.unwrap();
    for microseconds in (0..30).map(|i| 100 * i) {
        // Zero never reaches 1.
        assert!(
            tokio::time::timeout(Duration::from_micros(microseconds), program.run(starts(&[0])))
                .await
                .is_err()
        );
        let outputs = program.run(starts(&[27])).await.unwrap();
        assert_eq!((outputs.slice::<i64>("seen").unwrap(), outputs.report().ops["collatz"]), (&[1][..], 111));
    }
}

on_every_executor!(
    chains_give_their_results_on_logical_devices,
    a_status_on_one_device_raises_a_ridge_on_another,
    pins_go_with_a_split_by_rows,
    a_cancelled_run_leaves_its_program_usable,
);

fn doubled(on: On) -> Graph {
    let double = Step::op("map").with("formula", "2 * a").reads(["a = x"]).writes(["out = y"]);
    Graph::new("g").input("x", "f64[p]").output("y", "f64[p]").step(double.on(on))
}

#[tokio::test]
async fn a_pin_that_cannot_hold_is_refused_before_anything_runs() {
    let inputs = Inputs::new().with("x", Array1::<f64>::ones(3));
    let error = gpu_builder().build().unwrap().plan(&doubled(On::Cpu), &inputs, H100).unwrap_err();
    assert!(matches!(&error, Error::Gpu(GpuError::Pinned { node }) if node == "g/map"), "{error}");
    let error = cpu().run(&doubled(On::Device(1)), inputs.clone()).await.unwrap_err().to_string();
    assert!(error.contains("pinned to device 1, and the engine's last device is 0"), "{error}");
    for wrong in ["-1", "'gpu'", "0.5"] {
        let error =
            doubled(On::Cpu).to_toml().replace("\"cpu\"", wrong).parse::<Graph>().unwrap_err().to_string();
        assert!(error.contains("must be \"cpu\" or a device's position"), "{error}");
    }
    assert_eq!(cpu().run(&doubled(On::Cpu), inputs).await.unwrap().report().path, Path::Cpu);
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_resident_data_serves_its_own_device_and_the_host() {
    let (engine, x) =
        (builder(GpuMode::Auto).devices([0, 0]).build().unwrap(), Resident::new(array![1.0, 2.0]));
    let inputs = Inputs::new().with("x", &x);
    engine.each_device()[1].run(&doubled(On::Device(0)), inputs.clone()).await.unwrap();
    for (on, path, copied) in
        [(On::Device(1), Path::Gpu, 0), (On::Device(0), Path::Gpu, 16), (On::Cpu, Path::Cpu, 0)]
    {
        let outputs = engine.run(&doubled(on), inputs.clone()).await.unwrap();
        let report = outputs.report();
        assert_eq!((outputs.slice::<f64>("y").unwrap(), report.path), (&[2.0, 4.0][..], path));
        assert_eq!([report.bytes_to_device, report.bytes_between_devices], [0, copied], "{report:?}");
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_command_shows_each_tasks_device() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| folder.path().join(name).display().to_string();
    std::fs::write(path("g.toml"), mended().to_toml()).unwrap();
    fitgraph::Value::from(Array3::<f64>::ones((1, 1, 1))).write_npy(path("matrix.npy").as_ref()).unwrap();
    let json = |command: &[&str]| {
        let (code, stdout, stderr) = crate::cli::fitgraph(
            &[command, &[&path("g.toml"), "--inputs", &path(""), "--devices", "0,0", "--gpu", "off"]]
                .concat(),
        );
        assert_eq!(code, 0, "{stderr}");
        serde_json::from_str::<serde_json::Value>(&stdout).unwrap()
    };
    let (plan, report) = (json(&["plan", "--json"]), json(&["run", "--outputs", &path("out")]));
    let factor = plan["tasks"].as_array().unwrap().iter().find(|task| task["work"] == "cholesky").unwrap();
    assert_eq!(
        (&factor["device"], &report["placement"][factor["device"].as_str().unwrap()]),
        (&report["devices"][1], &1.into())
    );
}

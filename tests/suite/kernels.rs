//! Compiles every kernel. That takes NVRTC, but no GPU.

use std::{collections::HashSet, fs, path::Path};

use fastrand::Rng;
use fitgraph::{
    Inputs,
    device::{GpuSpec, Source},
    graph::Graph,
    plan::Target,
};
use ndarray::{Array1, Array2, Array3};
use rayon::prelude::*;

use crate::{arrow::System, support::*};

/// The sources of the shipped graphs for each family, and for a design that takes each form of the pass.
/// Then those of every op's cases.
fn sources(capability: u32) -> HashSet<Source> {
    let engine = cpu_builder().library(crate::seams::library()).build().unwrap();
    let rng = &mut Rng::with_seed(1);
    let mut sources = HashSet::new();
    let shapes: [(usize, &[usize]); 6] =
        [(7, &[]), (30, &[10]), (0, &[40, 40]), (128, &[]), (130, &[]), (3, &[300])];
    for (family, (dense, knots)) in FAMILIES.into_iter().zip(shapes) {
        let (x, zeros) = (design(rng, 10, dense, &[], knots), Array2::<f64>::zeros);
        let q = x.columns();
        let inputs = Inputs::new().with("x", x).with("map", zeros((q, q))).with("y", zeros((1, 10)));
        let inputs = inputs
            .with("roots", zeros((1, q)))
            .with("owner", Array1::<i64>::zeros(1))
            .with("rho", zeros((1, 1)));
        let start = inputs.clone().with("start", zeros((1, q)));
        let pilot = start.clone().with("pilot_beta", zeros((1, q))).with("pilot_score", zeros((1, q)));
        let pilot = pilot
            .with("pilot_slope", zeros((1, q)))
            .with("pilot_deviance", Array1::<f64>::zeros(1))
            .with("pilot_gram", Array3::<f64>::zeros((1, q, q)));
        let at_beta = inputs.with("beta", zeros((1, q)));
        for (name, inputs) in
            [("reml", start), ("reml", pilot), ("covariance", at_beta.clone()), ("expansion", at_beta)]
        {
            let graph = engine.library().graph(name).unwrap().set("family", family).unwrap();
            let plan = engine.plan(&graph, &inputs, Target::Gpu(GpuSpec::new(capability, 100))).unwrap();
            sources.extend(plan.sources().into_iter().cloned());
        }
    }
    let mut add = |graph: &Graph, inputs: Inputs| {
        let plan = engine.plan(graph, &inputs, Target::Gpu(GpuSpec::new(capability, 100))).unwrap();
        sources.extend(plan.sources().into_iter().cloned());
    };
    let passes = crate::passes::shared_jobs().chain(crate::passes::wide_jobs());
    crate::ops::jobs()
        .chain(passes)
        .chain(crate::seams::jobs())
        .chain(crate::families::jobs())
        .chain(crate::levels::jobs(20))
        .for_each(|(graph, inputs)| add(&graph, inputs));
    let arrow = engine.library().graph("arrow-schur").unwrap();
    for shape in [[9, 16, 6], [9, 5, 70], [9, 32, 128], [9, 32, 129], [9, 33, 4]] {
        add(&arrow, System::new(shape).inputs(&arrow));
    }
    let (two, target) =
        (cpu_builder().devices([0, 1]).build().unwrap(), Target::Gpu(GpuSpec::new(capability, 100)));
    sources.extend(
        two.plan(&arrow, &System::new([9, 16, 6]).inputs(&arrow), target)
            .unwrap()
            .sources()
            .into_iter()
            .cloned(),
    );
    sources.insert(
        Source::new("fixed-rule", include_str!("../../benches/peers/fixed_rule.cu")).define("DEGREE", 9),
    );

    // These are compiled as they stand.
    let others = [
        ("graph", include_str!("../../src/engine/backend/cuda/graph.cu")),
        ("stamp", include_str!("../../src/engine/backend/cuda/stamp.cu")),
        ("student", include_str!("../../examples/custom_family/student.cu")),
        ("doubling", include_str!("../../examples/ridge_policy/doubling.cu")),
        ("bump", include_str!("../../benches/engine/bump.cu")),
        ("collatz", include_str!("collatz.cu")),
        ("trap", include_str!("trap.cu")),
        ("random", include_str!("random.cu")),
    ];
    sources.extend(others.map(|(name, text)| Source::new(name, text)));
    sources
}

fn kernel_files(path: &Path) -> usize {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| kernel_files(&entry.unwrap().path())).sum(),
        Err(_) => path.extension().is_some_and(|extension| extension == "cu").into(),
    }
}

#[test]
fn the_sources_cover_every_kernel_file() {
    let files = ["src", "tests", "benches", "examples"]
        .map(|folder| kernel_files(&Path::new(env!("CARGO_MANIFEST_DIR")).join(folder)));
    let sources = sources(90);
    assert_eq!(sources.iter().map(Source::name).collect::<HashSet<_>>().len(), files.iter().sum::<usize>());
}

#[test]
#[ignore = "needs NVRTC"]
fn every_kernel_compiles() {
    for capability in [75, 80, 86, 89, 90, 100, 120] {
        let mut sources = Vec::from_iter(sources(capability));
        // A family's own code is the same arithmetic on any card, so elsewhere one family stands for all in each layout.
        if ![80, 90].contains(&capability) {
            sources.sort_by_cached_key(|source| {
                (source.name(), source.defines().to_vec(), format!("{source:?}"))
            });
            sources.dedup_by_key(|source| (source.name(), source.defines().to_vec()));
        }
        println!("sm_{capability}: {} sources", sources.len());
        let failures: Vec<_> =
            sources.par_iter().filter_map(|source| source.check(capability).err()).collect();
        assert!(
            failures.is_empty(),
            "for sm_{capability}: {}",
            failures.iter().map(|error| format!("{error}\n")).collect::<String>()
        );
    }
}

#[cfg(feature = "cli")]
#[test]
#[ignore = "needs NVRTC"]
fn every_kernel_compiles_into_a_cache_with_no_gpu() {
    let folder = tempfile::tempdir().unwrap();
    let compile = |more: &[&str]| {
        let cache = folder.path().to_str().unwrap();
        crate::cli::fitgraph(&[&["compile", "--family", "poisson", "--cache", cache], more].concat())
    };
    let (code, first, _) = compile(&["--capability", "80"]);
    let count = fs::read_dir(&folder).unwrap().count();
    assert_eq!((code, first), (0, format!("poisson(log) for sm_80: {count} compiled\n")));
    assert_eq!(compile(&["--capability", "80"]).1, "poisson(log) for sm_80: already in the cache\n");
    let (code, _, error) = compile(&[]);
    assert!(code == 3 && error.contains("pass --capability"), "{error}");
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_a_new_formula_compiles_nothing_and_the_cache_changes_no_bits() {
    let table = crate::splits::cohort("poisson", 12_000);
    let fit = async |cache: &Path, formula: &str| {
        let engine = gpu_builder().cache(Some(cache.into())).build().unwrap();
        crate::fits::fitted(&engine, &crate::fits::model(&table, formula, "poisson", None).unwrap()).await
    };
    let [used, filled] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let first = fit(used.path(), "y ~ s(x)").await;
    assert!(first.execution.compiles > 0);
    for formula in ["y ~ x", "y ~ te(x, z, k=9)", "y ~ s(x, z) + offset(z)", "y ~ x + s(id, bs='re')"] {
        assert_eq!(fit(used.path(), formula).await.execution.compiles, 0, "{formula}");
    }

    let capability = gpu_builder().build().unwrap().gpu_device().await.unwrap().spec.unwrap().capability;
    let engine = cpu_builder().cache(Some(filled.path().into())).build().unwrap();
    let absent = Some(GpuSpec::new(capability, 1));
    fitgraph::fit::compile(&engine, &"poisson".parse().unwrap(), absent).await.unwrap();
    let again = fit(filled.path(), "y ~ s(x)").await;
    assert_eq!((again.execution.compiles, again.beta), (0, first.beta));
}

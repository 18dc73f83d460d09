//! A kernel that faults in mid-run. That ruins the process's CUDA context, so this is a binary of its own.

use fitgraph::{
    Engine, Error, GpuError, GpuMode,
    device::{GpuSpec, Source},
    engine::Path,
    fit::{Options, fit},
    graph::{CpuCall, Kernels, Library, Op, Shapes, Signature, Step},
    model::Model,
    table::Table,
};

/// Does nothing on the CPU, and faults on a GPU.
struct Trap;

impl Op for Trap {
    fn signature(&self) -> Signature {
        Signature::new().writes("unused", "f64")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        call.write::<f64>("unused").fill(0.0);
    }

    fn cuda(&self, _: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        Some(
            Source::new("trap", r#"extern "C" __global__ void stop() { __trap(); }"#)
                .launch("stop", [1; 3], 1)
                .into(),
        )
    }
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_after_a_fault_auto_starts_again_and_required_fails() {
    let (mut rng, n) = (fastrand::Rng::with_seed(1), 1_000_000);
    let x: Vec<f64> = (0..n).map(|_| rng.f64()).collect();
    let table = Table::new().with_numbers("y", x.iter().map(|x| f64::from(rng.f64() < x * x))).unwrap();
    let (table, formula) = (table.with_numbers("x", x).unwrap(), "y ~ s(x, bs='cr')".parse().unwrap());
    let model = Model::from_formula(&table, &formula, "binomial".parse().unwrap(), None).unwrap();
    let builder = |mode| {
        Engine::builder(mode).threads(1).cache(Some(concat!(env!("CARGO_TARGET_TMPDIR"), "/cache").into()))
    };
    // It goes at the end of a fit's last graph.
    let last = Library::standard().graph("covariance").unwrap().local("unused", "f64");
    let last = last.step(Step::op("trap").writes(["unused"]));
    let library = Library::standard().with_op("trap", Trap).with_graph(last);
    let [auto, required] = [GpuMode::Auto, GpuMode::Required]
        .map(|mode| builder(mode).library(library.clone()).build().unwrap());

    // With the GPU started and the kernels compiled, `Auto` has every reason to choose it.
    let options = Options::default();
    let sound = fit(&builder(GpuMode::Required).build().unwrap(), &model, &options).await.unwrap();
    auto.gpu_device().await.unwrap();
    let rescued = fit(&auto, &model, &options).await.unwrap();
    assert!(rescued.converged && (rescued.reml - sound.reml).abs() < 1e-4);
    assert_eq!(rescued.execution.path, Path::Mixed);
    assert!(rescued.warnings.last().unwrap().contains("started again on the CPU"), "{:?}", rescued.warnings);
    let error = fit(&required, &model, &options).await.unwrap_err();
    assert!(matches!(error, Error::Gpu(GpuError::Fault { .. })), "{error}");
}

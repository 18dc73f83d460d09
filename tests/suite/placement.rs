//! `Auto`'s choice, and the cache of rates and kernels behind it.

use std::{fs, path::Path as FilePath};

use fitgraph::{Error, GpuError, GpuMode, Inputs, engine::Path};

use crate::{
    engine::{sequence, starts, with_collatz},
    passes::heavy_pass,
    support::*,
};

fn damage(folder: &FilePath) {
    for entry in fs::read_dir(folder).unwrap() {
        let mut bytes = fs::read(entry.as_ref().unwrap().path()).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(entry.unwrap().path(), bytes).unwrap();
    }
}

#[tokio::test]
async fn with_no_such_device_required_fails_and_auto_says_why() {
    let engine = |mode| with_collatz(builder(mode).devices([1 << 20]));
    let error = engine(GpuMode::Required).run(&sequence(9, ""), starts(&[4])).await.unwrap_err();
    assert!(matches!(error, Error::Gpu(GpuError::NoDriver | GpuError::NoDevice { .. })));

    let auto = engine(GpuMode::Auto);
    let pass = auto.library().graph("pass").unwrap();
    let reason =
        async |runs| auto.prepare(&pass, heavy_pass(), runs).await.unwrap().preparation().reason.clone();
    assert!(reason(1).await.contains("too small"));
    assert!(reason(1 << 30).await.ends_with(&format!("could not be used: {error}")));
    let plan = auto.explain(&sequence(9, "cpu only"), &starts(&[4; 1000]), 1 << 30).await.unwrap();
    assert!(plan.to_string().contains("Reason: the GPU could not be used: "), "{plan}");
}

#[tokio::test]
async fn rates_are_measured_once_and_a_bad_cache_does_no_harm() {
    let folder = tempfile::tempdir().unwrap();
    let at = |path: &FilePath| cpu_builder().cache(Some(path.into()));
    let rates =
        async |builder: fitgraph::engine::Builder| builder.build().unwrap().cpu_device().await.unwrap().rates;
    let first = rates(at(folder.path())).await;
    assert_eq!(rates(at(folder.path())).await, first);
    assert_ne!(rates(at(folder.path()).threads(1)).await, first);

    let again = rates(at(folder.path()).remeasure()).await;
    assert!(again != first && rates(at(folder.path())).await == again);
    damage(folder.path());
    assert_ne!(rates(at(folder.path())).await, again);
    let file = tempfile::NamedTempFile::new().unwrap();
    assert!(rates(at(file.path())).await.bandwidth > 0.0);
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_kernels_are_compiled_once_and_a_bad_cache_does_no_harm() {
    let (folder, file) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    let compiles = async |path: &FilePath| {
        let outputs = with_collatz(gpu_builder().cache(Some(path.into())))
            .run(&sequence(9, ""), starts(&[4]))
            .await
            .unwrap();
        assert_eq!(outputs.slice::<i64>("value").unwrap(), [1]);
        outputs.report().compiles
    };
    assert_eq!([compiles(folder.path()).await, compiles(folder.path()).await], [3, 0]);
    damage(folder.path());
    assert_eq!(
        [compiles(folder.path()).await, compiles(folder.path()).await, compiles(file.path()).await],
        [3, 0, 3]
    );
}

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_auto_measures_the_gpu_and_takes_it_for_much_work_that_it_can_do() {
    let folder = tempfile::tempdir().unwrap();
    let engine = || with_collatz(builder(GpuMode::Auto).cache(Some(folder.path().into())));
    let (first, pass) = (engine(), engine().library().graph("pass").unwrap());
    let outputs =
        first.prepare(&pass, heavy_pass(), 1 << 20).await.unwrap().run(Inputs::new()).await.unwrap();
    let device = first.gpu_device().await.unwrap();
    assert!(outputs.report().path == Path::Gpu && outputs.report().reason.ends_with(&device.name));
    assert_eq!(engine().gpu_device().await.unwrap().rates.dense_flops, device.rates.dense_flops);

    let report = first.run(&sequence(9, "cpu only"), starts(&[4])).await.unwrap().report().clone();
    assert!(report.path == Path::Cpu && report.reason.starts_with("estimated"), "{}", report.reason);
}

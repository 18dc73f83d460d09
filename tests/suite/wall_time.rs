//! The times in reports are wall time, so their parts never add up to more than the whole. No speed is assumed.

use std::time::{Duration, Instant};

use fitgraph::{Engine, Report};
use futures_util::future::try_join_all;

use crate::pirls::shipped_jobs;

async fn preparations_that_overlap_count_once(engine: Engine) {
    let jobs = shipped_jobs(3000).await;
    let started = Instant::now();
    let programs =
        try_join_all(jobs.iter().map(|(graph, inputs)| engine.prepare(graph, inputs.clone(), 1))).await;
    let elapsed = started.elapsed();
    let mut all = Report::default();
    for program in programs.unwrap() {
        let own = program.preparation();
        all.add(own);
        assert!(
            own.starting > Duration::ZERO && all.starting + all.uploading >= own.starting + own.uploading
        );
    }
    assert!(all.starting + all.uploading <= elapsed, "{:?} of {elapsed:?}", all.starting);
}

on_cpu_and_gpu!(preparations_that_overlap_count_once);

#[cfg(feature = "cli")]
mod command {
    use std::{fmt::Write, process::Command};

    use super::*;

    /// With an empty cache, and rows enough that a GPU prepares its later programs side by side.
    fn the_parts_of_seconds_fit_in_the_whole(mode: &str) {
        let folder = tempfile::tempdir().unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut text = String::from("x,y,z\n");
        for _ in 0..12_000 {
            let x = rng.f64();
            writeln!(text, "{x},{},{}", u8::from(rng.f64() < x), u8::from(rng.bool())).unwrap();
        }
        std::fs::write(folder.path().join("data.csv"), text).unwrap();
        let single = ["--formula", "y ~ s(x, bs='cr')"];
        let traits = ["--formula", "~ s(x, bs='cr')", "--traits", "y,z", "--results", "results.csv"];
        for more in [&single[..], &traits] {
            let mut command = Command::new(env!("CARGO_BIN_EXE_fitgraph"));
            command.args([
                "fit", "data.csv", "--family", "binomial", "--json", "--cache", "cache", "--gpu", mode,
            ]);
            let started = Instant::now();
            let output = command.args(more).current_dir(&folder).output().unwrap();
            let whole = started.elapsed().as_secs_f64();
            assert!(output.status.success(), "{output:?}");
            let seconds = &serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["seconds"];
            let sum: f64 = seconds.as_object().unwrap().values().map(|part| part.as_f64().unwrap()).sum();
            assert!(sum <= whole && seconds["fit"].as_f64() > Some(0.0), "{seconds} of {whole}");
        }
    }

    #[test]
    fn on_cpu() {
        the_parts_of_seconds_fit_in_the_whole("off");
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn on_gpu() {
        the_parts_of_seconds_fit_in_the_whole("required");
    }
}

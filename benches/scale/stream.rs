//! A pass whose rows are streamed, against one upload from pinned memory.

#![allow(unsafe_code)]

use std::time::Instant;

use fitgraph::{
    Engine, GpuMode, Inputs,
    cudarc::driver::{CudaContext, result},
    design::{Design, Spline},
};
use ndarray::Array2;

use crate::{
    pass, random, resident,
    support::{Result, median_ms},
};

const LIMIT: usize = 1 << 30;
const TARGET: f64 = 0.8;

pub async fn passes() -> Result<usize> {
    let (whole, limited) =
        (Engine::new(GpuMode::Required)?, Engine::builder(GpuMode::Required).memory_limit(LIMIT).build()?);
    let (graph, mut missed) = (whole.library().graph("pass")?.set("family", "binomial")?, 0);
    println!(
        "| Design | GB | Error | Pinned upload, GB/s | Streamed pass, GB/s | Part |\n|---|---|---|---|---|---|"
    );
    let designs: [(_, fn() -> _); 3] = [
        ("8,000,000 × 64", || Ok(Design::new(random(1, (8_000_000, 64))))),
        ("1,000,000 × 512", || Ok(Design::new(random(1, (1_000_000, 512))))),
        ("20,000,000 rows of 14 splines", || splines(20_000_000)),
    ];
    for (name, design) in designs {
        let values = pass(design()?);
        let program = limited.prepare(&graph, resident(&values), 1).await?;
        let (got, want) = (program.run(Inputs::new()).await?, whole.run(&graph, resident(&values)).await?);
        let (got_gram, want_gram) = (got.slice::<f64>("gram")?, want.slice::<f64>("gram")?);
        let gaps = got_gram.iter().zip(want_gram).map(|(got, want)| (got - want).abs() / want_gram[0]);
        let (error, bytes) =
            (gaps.max_by(f64::total_cmp).unwrap_or(f64::NAN), got.report().bytes_to_device as f64 / 1e9);
        let (rate, peer) = (1e3 * bytes / median_ms(&program).await?, pinned_rate()?);
        println!(
            "| {name} | {bytes:.1} | {error:.0e} | {peer:.1} | {rate:.1} | {:.0}% |",
            100.0 * rate / peer
        );
        missed += usize::from(!(error < 1e-12 && rate >= TARGET * peer));
    }
    Ok(missed)
}

/// The cohort model's blocks.
pub fn splines(n: usize) -> Result<Design> {
    let mut design = Design::new(Array2::ones((n, 2)))
        .with_indicator(22, (0..n).map(|i| (i * i % 22) as u32).collect())?;
    let covariate = random(4, (1, n + 14));
    for (term, k) in (0..14).map(|term| (term, if term < 4 { 20 } else { 10 })) {
        let spline =
            Spline::natural(&Vec::from_iter((0..k).map(|j| 2.0 * f64::from(j) / f64::from(k - 1) - 1.0)))?;
        design = design.with_banded(&spline, &covariate.as_slice().expect("it is new")[term..][..n])?;
    }
    Ok(design)
}

/// In GB/s: the best of five uploads of 1 GiB.
fn pinned_rate() -> Result<f64> {
    let (context, mut best) = (CudaContext::new(0)?, f64::INFINITY);
    // SAFETY: both allocations have this size, the host's is filled first, and each is freed after the last copy.
    unsafe {
        let (host, device) = (result::malloc_host(LIMIT, 0)?, result::malloc_sync(LIMIT)?);
        host.cast::<u8>().write_bytes(1, LIMIT);
        for _ in 0..5 {
            let started = Instant::now();
            result::memcpy_htod_sync(device, std::slice::from_raw_parts(host.cast::<u8>(), LIMIT))?;
            context.synchronize()?;
            best = best.min(started.elapsed().as_secs_f64());
        }
        result::free_sync(device).and(result::free_host(host))?;
    }
    Ok(LIMIT as f64 / best / 1e9)
}

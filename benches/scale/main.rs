//! Very large data on one GPU: `cargo bench --bench scale [copies|dense|stream|forecast]…`.
//!
//! It needs 64 GB of host memory and an 80 GB card. It exits 1 if a result is wrong, or misses its target.

mod forecast;
mod large;
mod stream;
#[allow(dead_code, reason = "it has no peer script")]
#[path = "../support/mod.rs"]
mod support;

use fitgraph::{Inputs, Resident, Value, design::Design};
use ndarray::Array2;
use rayon::prelude::*;
use support::{Result, is_chosen};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut missed = 0;
    for case in ["copies", "dense", "stream", "forecast"].into_iter().filter(|case| is_chosen(case)) {
        missed += match case {
            "copies" => large::copies().await?,
            "dense" => large::dense().await?,
            "stream" => stream::passes().await?,
            _ => forecast::compare().await?,
        };
    }
    if missed == 0 { Ok(()) } else { Err(format!("{missed} cases missed their target").into()) }
}

/// Uniform on (−1, 1).
fn random(seed: u64, shape: (usize, usize)) -> Array2<f64> {
    let mut array = Array2::zeros(shape);
    array.as_slice_mut().expect("it is new").par_chunks_mut(1 << 16).enumerate().for_each(|(i, chunk)| {
        let mut rng = fastrand::Rng::with_seed(seed << 32 | i as u64);
        chunk.fill_with(|| 2.0 * rng.f64() - 1.0);
    });
    array
}

/// The inputs of a logistic pass.
fn pass(x: Design) -> Vec<(&'static str, Value)> {
    let (y, beta) =
        (random(2, (1, x.rows())).mapv_into(|u| f64::from(u > 0.4)), 0.1 * random(3, (1, x.columns())));
    vec![("x", x.into()), ("y", y.into()), ("beta", beta.into())]
}

/// Each program needs residents of its own, since the first to use one decides where it lives.
fn resident(values: &[(&str, Value)]) -> Inputs {
    values
        .iter()
        .fold(Inputs::new(), |inputs, (name, value)| inputs.with(name, &Resident::new(value.clone())))
}

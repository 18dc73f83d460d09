//! The border's system: S δβ = Yᵀu − g, where S = C + ρI − YᵀY.
//!
//! `direct` forms and factors S. `iterative` gives conjugate gradients what they need without forming it.

mod direct;
mod iterative;

pub use direct::Border;
pub use iterative::{Diagonal, Row};

use super::block_source;
use crate::{
    device::Source,
    graph::{CpuCall, Signature},
    ops::support::of,
};

/// What both kernels that start on S read, in their order.
const SYSTEM: [&str; 7] = ["c", "gram", "g_beta", "reduced", "ridge", "bump", "active"];

fn kernels() -> Source {
    block_source("arrow-border", include_str!("kernel.cu"), 0)
}

fn system(gram: &str) -> Signature {
    Signature::new()
        .reads("c", "f64[fits, k, k]")
        .reads("gram", gram)
        .reads("g_beta", "f64[fits, k]?")
        .reads("reduced", "f64[fits, k]")
        .reads("ridge", "f64[fits]?")
        .reads("bump", "f64[fits]?")
        .reads("active", "u8[fits]?")
        .writes("ridge_used", "f64[fits]")
}

fn right_hand_side(call: &CpuCall, fit: usize, right: &mut [f64]) {
    let k = right.len();
    let g = call.optional::<f64>("g_beta");
    for (i, (right, reduced)) in right.iter_mut().zip(of(call.read::<f64>("reduced"), fit, k)).enumerate() {
        *right = reduced - g.map_or(0.0, |g| g[fit * k + i]);
    }
}

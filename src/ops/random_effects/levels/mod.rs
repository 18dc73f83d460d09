//! Random effects of any factors, as a sparse design. Each row has t *slots*, and in each a `loading` on the unknown that
//! `places` names. The unknowns are standard normal, since a covariance factor Λ is part of the loadings.
//!
//! If a factor is integrated out by quadrature, the first `rank` slots are its stand-ins, which `quadrature` describes.

pub mod rows;
pub mod slopes;
pub mod sums;

use rayon::prelude::*;

use crate::{
    device::Launch,
    graph::{CpuCall, Shapes, Signature},
    ops::support::{THREADS, source},
    util::parallel::GRAIN,
};

/// A port of indices, its verdict, and the dimension that each must be below.
type Indices = (&'static str, &'static str, &'static str);

const PLACES: Indices = ("places", "bad_place", "u");

fn with_loadings() -> Signature {
    Signature::new()
        .reads("places", "i32[n, t]")
        .reads("loadings", "f64[fits, n, t]")
        .reads("active", "u8[fits]?")
        .checks("places", "bad_place", "from 0 to one less than the number of unknowns")
}

/// The indices, unless one is negative, or is not below its dimension and so many `more`.
fn bounded<'a>(call: &mut CpuCall<'a>, (port, verdict, bound): Indices, more: usize) -> Option<&'a [i32]> {
    let (indices, bound) = (call.read::<i32>(port), call.dims([bound])[0] + more);
    let bad = indices.par_iter().with_min_len(GRAIN).position_first(|&index| index as usize >= bound);
    call.refuse(verdict, bad);
    bad.is_none().then_some(indices)
}

/// The same check as a launch. Later kernels must then look at the verdict.
fn bound(shapes: &Shapes, (port, verdict, bound): Indices, more: usize) -> Launch {
    let count = shapes.elements(port);
    launch("check_indices", count, 1).args([port, verdict]).args([count, shapes.dims([bound])[0] + more])
}

fn launch(entry: &'static str, threads: usize, fits: usize) -> Launch {
    source("levels", include_str!("kernel.cu")).launch(entry, [threads.div_ceil(THREADS), 1, fits], THREADS)
}

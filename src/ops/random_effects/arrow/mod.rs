//! The Arrow-Schur solve: n local blocks Dᵢ, coupled by Bᵢ to one border C of k unknowns.
//!
//! `forward` factors the blocks and eliminates them, `border` solves what is left, `back` substitutes, and
//! `inverse` gives the parts of the whole inverse. `docs/arrow-schur.md` has the formulas.
//!
//! Block i uses its first `sizes[i]` rows. The rest of its inputs may hold anything, its factor is the
//! identity there, and its results are zero there.

pub mod back;
pub mod border;
pub mod forward;
pub mod inverse;

use crate::{
    device::Source,
    graph::{CpuCall, Signature},
    linalg::simd::add_scaled,
    ops::support::{grain, source},
};

/// Kernels keep a row or a column of a block in registers up to this size, and are compiled for it.
const SMALL: usize = 32;

fn block_source(name: &'static str, text: &'static str, d: usize) -> Source {
    source(name, text).define("D", if d <= SMALL { d } else { 0 })
}

/// The ports of an op that reads the coupling.
fn coupled() -> Signature {
    Signature::new()
        .reads("b_blocks", "f64[fits, n, d, k]")
        .reads("sizes", "i64[n]?")
        .reads("active", "u8[fits]?")
}

/// The rows of each block that are in use.
fn rows_in_use<'a>(call: &CpuCall<'a>) -> impl Fn(usize) -> usize + Copy + Sync + use<'a> {
    let [d] = call.dims(["d"]);
    let sizes = call.optional::<i64>("sizes");
    move |block| sizes.map_or(d, |sizes| sizes[block].clamp(0, d as i64) as usize)
}

const SIZE_RULE: &str = "from 0 to d, the blocks' full size";

fn check_sizes(call: &mut CpuCall) {
    let [d] = call.dims(["d"]);
    let sizes = call.optional::<i64>("sizes").unwrap_or_default();
    call.refuse("bad_size", sizes.iter().position(|size| !(0..=d as i64).contains(size)));
}

/// The ridge that was asked for, and what a `retry` has added to it.
fn ridge(call: &CpuCall, fit: usize) -> f64 {
    let [asked, bump] =
        ["ridge", "bump"].map(|port| call.optional(port).map_or(0.0, |ridge: &[f64]| ridge[fit]));
    asked + bump
}

/// Replaces the first `used` rows, of `width` each, with L⁻¹ of them, and zeroes the others.
#[inline(always)]
fn solve_forward(lower: &[f64], d: usize, used: usize, rows: &mut [f64], width: usize) {
    for i in 0..used {
        let (known, rest) = rows.split_at_mut(i * width);
        let row = &mut rest[..width];
        let inverse = lower[i * d + i].recip();
        for j in 0..i {
            add_scaled(row, -lower[i * d + j], &known[j * width..]);
        }
        row.iter_mut().for_each(|entry| *entry *= inverse);
    }
    rows[used * width..].fill(0.0);
}

/// Replaces the first `used` rows, of `width` each, with (LLᵀ)⁻¹ of them, and zeroes the others.
#[inline(always)]
fn solve(lower: &[f64], d: usize, used: usize, rows: &mut [f64], width: usize) {
    solve_forward(lower, d, used, rows, width);
    for i in (0..used).rev() {
        let (unknown, rest) = rows.split_at_mut(i * width);
        let row = &mut rest[..width];
        let inverse = lower[i * d + i].recip();
        row.iter_mut().for_each(|entry| *entry *= inverse);
        for j in 0..i {
            add_scaled(&mut unknown[j * width..][..width], -lower[i * d + j], row);
        }
    }
}

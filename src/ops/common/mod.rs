//! What several ops share: the CUDA headers, and the splitting of rows on each kind of device.

pub mod chunks;
pub mod sweep;

use crate::{design::Structure, device::Source};

const HEADERS: &[(&str, &str)] = &[
    ("prelude.cuh", include_str!("prelude.cuh")),
    ("design.cuh", include_str!("design.cuh")),
    ("mma.cuh", include_str!("mma.cuh")),
    ("sweep.cuh", include_str!("sweep.cuh")),
    ("family.cuh", include_str!("../family/family.cuh")),
];

/// The threads in a block, unless a kernel says otherwise. `prelude.cuh` has the same constant.
pub const THREADS: usize = 256;

pub fn source(name: &'static str, text: &'static str) -> Source {
    Source::new(name, text).headers(HEADERS)
}

/// A source that includes `design.cuh`, which is compiled for the widths of one design.
pub fn design_source(name: &'static str, text: &'static str, x: &Structure) -> Source {
    source(name, text)
        .define("DENSE", x.dense_columns())
        .define("BLOCKS", x.blocks())
        .define("Q", x.columns())
}

/// The part of a flat buffer that belongs to one fit.
pub fn of<T>(buffer: &[T], fit: usize, size: usize) -> &[T] {
    &buffer[fit * size..][..size]
}

pub fn of_mut<T>(buffer: &mut [T], fit: usize, size: usize) -> &mut [T] {
    &mut buffer[fit * size..][..size]
}

pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Copies the lower triangle of a square matrix to the upper.
pub fn mirror(matrix: &mut [f64], size: usize) {
    for i in 0..size {
        (0..i).for_each(|j| matrix[j * size + i] = matrix[i * size + j]);
    }
}

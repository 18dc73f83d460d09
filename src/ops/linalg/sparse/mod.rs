//! Products with a sparse X in compressed rows (CSR). A row's columns may repeat, and be in any order.
//!
//! Xᵀv and XᵀWX scatter their terms. Floating-point atomics would make the bits depend on timing, so a GPU
//! adds the terms as 124-bit fixed-point numbers, whose sums are exact in any order. Their unit comes from
//! the largest values in X and in the vector. One value that is not finite therefore makes every result NaN,
//! and the CPU does the same.

mod cpu;
mod cuda;

use serde::Deserialize;

use crate::{
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
};

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(from = "Direction")]
pub enum Sparse {
    Product,
    Transposed,
    Gram,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Direction {
    transpose: bool,
}

impl From<Direction> for Sparse {
    fn from(direction: Direction) -> Self {
        if direction.transpose { Self::Transposed } else { Self::Product }
    }
}

impl Sparse {
    /// The port of the vector, and that of the result.
    fn ports(self) -> [&'static str; 2] {
        if self == Self::Gram { ["weights", "gram"] } else { ["vector", "image"] }
    }
}

impl Op for Sparse {
    fn signature(&self) -> Signature {
        let (vector, result, rule) = match self {
            Self::Product => ("f64[fits, p]", "f64[fits, n]", Combine::PerRow),
            Self::Transposed => ("f64[fits, n]", "f64[fits, p]", Combine::Sum),
            Self::Gram => ("f64[fits, n]", "f64[fits, p, p]", Combine::Sum),
        };
        Signature::new()
            .reads(self.ports()[0], vector)
            .combines(self.ports()[1], result, rule)
            .reads("offsets", "i64[n + 1]")
            .reads("columns", "i32[entries]")
            .reads("values", "f64[entries]")
            .reads("active", "u8[fits]?")
            .checks(
                "offsets",
                "bad_offset",
                "at least the one before, from 0 at the first to the number of entries at the last",
            )
            .checks("columns", "bad_column", "at least 0, and below the number of columns")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, n, p, entries] = shapes.dims(["fits", "n", "p", "entries"]).map(|size| size as f64);
        let (terms, sums) =
            if *self == Self::Gram { (entries * entries / n.max(1.0), p * p) } else { (entries, p) };
        Cost { dense_flops: 0.0, scattered_flops: 8.0 * terms, bytes: 12.0 * entries + 16.0 * (n + sums) }
            * fits
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        cpu::workspace(*self, shapes)
    }

    fn cpu(&self, call: CpuCall<'_>) {
        cpu::run(*self, call);
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        Some(cuda::kernels(*self, shapes, gpu))
    }
}

//! The blocks' parts of the whole inverse, given the border's S⁻¹.
//!
//! The cross part is Xᵢ = −Dᵢ⁻¹BᵢS⁻¹. The local part, Dᵢ⁻¹ + GᵢS⁻¹Gᵢᵀ, is then Dᵢ⁻¹(I − BᵢXᵢᵀ).

use faer::{Accum, MatMut, MatRef, Par, linalg::matmul::matmul};
use rayon::prelude::*;

use super::{SIZE_RULE, block_source, check_sizes, coupled, grain, rows_in_use, solve};
use crate::{
    device::{Arg, Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::{dot, vectorised},
    ops::{
        linalg::product::Matmul,
        support::{Scratch, mirror, of, of_mut},
    },
};

pub struct Inverse;

impl Op for Inverse {
    fn signature(&self) -> Signature {
        coupled()
            .reads("factors", "f64[fits, n, d, d]")
            .reads("border_inverse", "f64[fits, k, k]")
            .checks("sizes", "bad_size", SIZE_RULE)
            .combines("cross_inverse", "f64[fits, n, d, k]", Combine::PerRow)
            .combines("block_inverse", "f64[fits, n, d, d]", Combine::PerRow)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, n, d, k] = shapes.dims(["fits", "n", "d", "k"]).map(|size| size as f64);
        Cost { dense_flops: 2.0 * k * k, scattered_flops: d * (4.0 * k + 2.0 * d), bytes: 40.0 * (d + k) }
            * (fits * n * d)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [n, d, k] = call.dims(["n", "d", "k"]);
        let used = rows_in_use(&call);
        let [crosses, locals] = ["cross_inverse", "block_inverse"].map(|port| call.write::<f64>(port));
        check_sizes(&mut call);
        let count = grain(d * k).max(256 / d.max(1));
        for fit in call.active_fits() {
            let factors = of(call.read("factors"), fit, n * d * d);
            let b = of(call.read("b_blocks"), fit, n * d * k);
            let border =
                MatRef::from_row_major_slice(of(call.read::<f64>("border_inverse"), fit, k * k), k, k);
            let cross = of_mut(crosses, fit, n * d * k);
            cross.par_chunks_mut((count * d * k).max(1)).enumerate().for_each(|(chunk, cross)| {
                let first = chunk * count;
                let rows = cross.len() / k;
                let b = MatRef::from_row_major_slice(&b[first * d * k..][..cross.len()], rows, k);
                matmul(
                    MatMut::from_row_major_slice_mut(cross, rows, k),
                    Accum::Replace,
                    b,
                    border,
                    -1.0,
                    Par::Seq,
                );
                vectorised!(for (block, cross) in (first..).zip(cross.chunks_mut(d * k)) {
                    solve(of(factors, block, d * d), d, used(block), cross, k);
                });
            });
            let local = of_mut(locals, fit, n * d * d).par_chunks_mut((d * d).max(1));
            local.with_min_len(grain(d * d * (d + k))).enumerate().for_each(|(block, local)| {
                let b = of(b, block, d * k);
                let cross = of(cross, block, d * k);
                vectorised!({
                    for (i, entry) in local.iter_mut().enumerate() {
                        *entry = f64::from(i / d == i % d) - dot(of(b, i / d, k), of(cross, i % d, k));
                    }
                    solve(of(factors, block, d * d), d, used(block), local, d);
                });
                mirror(local, d);
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n, d, k] = shapes.dims(["fits", "n", "d", "k"]);
        let mut scratch = Scratch::default();
        let right = scratch.take(fits * n * d * d.max(k));
        let solve = |solution: Arg, columns: usize, symmetric: bool| {
            let source = block_source("arrow-inverse", include_str!("kernel.cu"), d);
            let launch = source.launch("solve_columns", [(n * columns).div_ceil(128), 1, fits], 128);
            let launch = launch.args(["factors", "sizes", "bad_size", "active"]).args([right, solution]);
            launch.args([n, d, columns, symmetric.into()])
        };
        let b = "b_blocks".into();
        let cross = "cross_inverse".into();
        let stride = n * d * k;
        let by_border =
            Matmul::new([fits, n * d, k, k], [[stride, k, 0, 1], [k * k, 0, 1, k], [stride, k, 1, 0]]);
        let by_cross =
            Matmul::new([fits * n, d, d, k], [[d * k, k, 0, 1], [d * k, 0, k, 1], [d * d, d, 1, 0]]);
        let mut launches = by_border.launches([b, "border_inverse".into(), right], &mut scratch, gpu);
        launches.push(solve(cross, k, false));
        launches.extend(by_cross.launches([b, cross, right], &mut scratch, gpu));
        launches.push(solve("block_inverse".into(), d, true));
        Some(scratch.kernels(launches))
    }
}

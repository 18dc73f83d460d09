//! Back-substitution: δtᵢ = −(LᵢLᵢᵀ)⁻¹(gᵢ + Bᵢδβ). Either of g and δβ may be left out, as zero.

use rayon::prelude::*;

use super::{SIZE_RULE, SMALL, block_source, check_sizes, coupled, grain, rows_in_use, solve};
use crate::{
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::{dot, vectorised},
    ops::support::{THREADS, matvec::Matvec, of, of_mut},
};

pub struct Back;

impl Op for Back {
    fn signature(&self) -> Signature {
        coupled()
            .reads("factors", "f64[fits, n, d, d]")
            .reads("g_t", "f64[fits, n, d]?")
            .reads("delta_beta", "f64[fits, k]?")
            .checks("sizes", "bad_size", SIZE_RULE)
            .combines("delta_t", "f64[fits, n, d]", Combine::PerRow)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, n, d, k] = shapes.dims(["fits", "n", "d", "k"]).map(|size| size as f64);
        let row = d + if shapes.has("delta_beta") { k } else { 0.0 };
        Cost { dense_flops: 0.0, scattered_flops: 2.0 * row + 20.0, bytes: 8.0 * (row + 2.0) }
            * (fits * n * d)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [n, d, k] = call.dims(["n", "d", "k"]);
        let used = rows_in_use(&call);
        let steps = call.write::<f64>("delta_t");
        check_sizes(&mut call);
        let count = grain(d * (d + k));
        for fit in call.active_fits() {
            let factors = of(call.read("factors"), fit, n * d * d);
            let b = of(call.read("b_blocks"), fit, n * d * k);
            let g = call.optional::<f64>("g_t").map(|g| of(g, fit, n * d));
            let border = call.optional("delta_beta").map_or(&[][..], |border| of(border, fit, k));
            of_mut(steps, fit, n * d).par_chunks_mut(count * d.max(1)).enumerate().for_each(
                |(chunk, steps)| {
                    vectorised!(for (block, step) in (chunk * count..).zip(steps.chunks_mut(d)) {
                        for (row, step) in (block * d..).zip(&mut *step) {
                            *step = -(g.map_or(0.0, |g| g[row]) + dot(&b[row * k..], border));
                        }
                        solve(of(factors, block, d * d), d, used(block), step, 1);
                    });
                },
            );
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, n, d, k] = shapes.dims(["fits", "n", "d", "k"]);
        let coupled = shapes.has("delta_beta");
        let ports = ["b_blocks", "delta_beta", "active", "delta_t"].map(Into::into);
        let products = coupled.then(|| Matvec::unshared([fits, n * d, k], k).row_products(ports));
        let (at_once, threads) =
            if (1..=SMALL).contains(&d) { (128 / d.next_power_of_two(), 128) } else { (1, THREADS) };
        let source = block_source("arrow-back", include_str!("kernel.cu"), d);
        let solve = source.launch("solve_blocks", [n.div_ceil(at_once), 1, fits], threads);
        let solve = solve.args(["factors", "g_t", "sizes", "bad_size", "active", "delta_t"]);
        let solve = solve.args([n, d, coupled.into()]);
        Some(Kernels::new(Vec::from_iter(products.into_iter().chain([solve])), 0))
    }
}

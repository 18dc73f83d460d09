//! The two ops that make a regression of the marginal-slope rows. The coefficients θ are those of q's
//! covariates, then those of b's, then the warp and the link.

use rayon::prelude::*;

use crate::{
    device::{Cost, GpuSpec, Launch},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    linalg::simd::{add_scaled, vectorised},
    ops::support::{NULL, Scratch, THREADS, gram, matvec::row_products, mirror, of, source},
};

/// Finds each row's q and b, and the splines' coefficients, from θ.
pub struct Split;

/// Sums the rows' losses, with minus the gradient and the Hessian in θ.
pub struct Sums;

const SIZES: [&str; 5] = ["n", "s", "t", "j", "l"];

/// The shares of the rows that the CPU sums apart.
const PARTS: usize = 32;

fn covariates() -> Signature {
    Signature::new().reads("x_q", "f64[n, s]").reads("x_b", "f64[n, t]")
}

fn launch<const N: usize>(entry: &'static str, threads: usize, parts: usize, sizes: [usize; N]) -> Launch {
    let source = source("marginal-slope-model", include_str!("kernel.cu"));
    source.launch(entry, [threads.div_ceil(THREADS), parts, 1], THREADS).args(["x_q", "x_b"]).args(sizes)
}

impl Op for Split {
    fn signature(&self) -> Signature {
        covariates()
            .combines("q", "f64[n]", Combine::PerRow)
            .combines("b", "f64[n]", Combine::PerRow)
            .combines("warp", "f64[j]", Combine::Same)
            .combines("link", "f64[l]", Combine::Same)
            .reads("theta", "f64[s + t + j + l]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [_, s, t, j, _] = call.dims(SIZES);
        let theta = call.read::<f64>("theta");
        row_products(call.read("x_q"), &theta[..s], call.write("q"));
        row_products(call.read("x_b"), &theta[s..s + t], call.write("b"));
        call.write("warp").copy_from_slice(&theta[s + t..s + t + j]);
        call.write("link").copy_from_slice(&theta[s + t + j..]);
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let sizes @ [n, _, _, j, l] = shapes.dims(SIZES);
        Some(launch("split", n.max(j).max(l), 1, sizes).args(["theta", "q", "b", "warp", "link"]).into())
    }
}

impl Sums {
    /// The numbers of rows, of q's and b's covariates, of the splines' coefficients, and of all coefficients.
    fn sizes(shapes: &Shapes) -> [usize; 5] {
        let [n, s, t, m] = shapes.dims(["n", "s", "t", "m"]);
        [n, s, t, m, s + t + m]
    }
}

impl Op for Sums {
    fn signature(&self) -> Signature {
        covariates()
            .reads("loss", "f64[n]")
            .reads("gradient", "f64[n, m + 2]")
            .reads("hessian", "f64[n, m + 2, m + 2]")
            .combines("total", "f64", Combine::Sum)
            .combines("descent", "f64[s + t + m]", Combine::Sum)
            .combines("information", "f64[s + t + m, s + t + m]", Combine::Sum)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [n, _, _, m, p] = Self::sizes(shapes).map(|size| size as f64);
        Cost { dense_flops: 0.0, scattered_flops: 2.0 * p * p, bytes: 8.0 * (m + 3.0).powi(2) } * n
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        PARTS * (Self::sizes(shapes)[4] + 1).pow(2)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [n, s, t, m, p] = Self::sizes(&call);
        let [x_q, x_b, loss, gradient, hessian] =
            ["x_q", "x_b", "loss", "gradient", "hessian"].map(|port| call.read::<f64>(port));
        let r = m + 2;
        let share = n.div_ceil(PARTS);
        let parts = call.workspace();
        parts.fill(0.0);
        parts.par_chunks_mut((p + 1) * (p + 1)).enumerate().for_each(|(part, sums)| {
            vectorised!(for (i, loss) in loss.iter().enumerate().skip(part * share).take(share) {
                let x_q = of(x_q, i, s);
                let x_b = of(x_b, i, t);
                // Adds a vector over the row's variables to one over θ.
                let spread = |to: &mut [f64], rate: f64, from: &[f64]| {
                    add_scaled(to, rate * from[0], x_q);
                    add_scaled(&mut to[s..], rate * from[1], x_b);
                    add_scaled(&mut to[s + t..p], rate, &from[2..]);
                };
                let rates = x_q
                    .iter()
                    .map(|&x| (0, x))
                    .chain(x_b.iter().map(|&x| (1, x)))
                    .chain((2..r).map(|variable| (variable, 1.0)));
                for (k, (variable, rate)) in rates.enumerate() {
                    spread(&mut sums[k * p..], rate, of(hessian, i * r + variable, r));
                }
                spread(&mut sums[p * p..], -1.0, of(gradient, i, r));
                sums[p * p + p] += loss;
            });
        });
        for (port, start) in [("information", 0), ("descent", p * p), ("total", p * p + p)] {
            let total = call.write::<f64>(port);
            total.fill(0.0);
            parts.chunks((p + 1) * (p + 1)).for_each(|sums| add_scaled(total, 1.0, &sums[start..]));
            mirror(total, if port == "information" { p } else { 0 });
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [n, s, t, m, p] = Self::sizes(shapes);
        let mut scratch = Scratch::default();
        let threads = (p + 1) * (p + 2) / 2;
        let parts = (8 * gpu.multiprocessors / threads.div_ceil(THREADS)).min(n / 32).max(1);
        let sums = gram::Sums::new(&mut scratch, [1, p], parts, parts);
        let rows = launch("sum_rows", threads, parts, [n, s, t, m]).args(["loss", "gradient", "hessian"]);
        let finish = sums.finish(NULL, ["total", "descent", "information"].map(Into::into));
        Some(scratch.kernels([rows.args([sums.grams, sums.vectors]), finish]))
    }
}

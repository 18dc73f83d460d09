//! The [principal components](Components) of each smooth, which Wood's test is made of.
//!
//! `widths` has each smooth's number of coefficients in the place of its first, and 0 elsewhere. A smooth's results are in the
//! places of its coefficients. Any others are NaN, as are those of a smooth that is too wide, or whose matrices are not finite.

use faer::MatRef;

use crate::{
    device::{Cost, GpuSpec},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    linalg::components::Components,
    ops::support::{THREADS, of, of_mut, source},
};

/// Three matrices of this size fit in a block's shared memory. Jacobi's method gains nothing on the host for larger ones.
const MAX_WIDTH: usize = 40;

pub struct SmoothComponents;

impl Op for SmoothComponents {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("widths", "i64[p]")
            .reads("gram", "f64[fits, p, p]")
            .reads("covariance", "f64[fits, p, p]")
            .reads("beta", "f64[fits, p]")
            .reads("active", "u8[fits]?")
            .writes("variances", "f64[fits, p]")
            .writes("lengths", "f64[fits, p]")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, p] = shapes.dims(["fits", "p"]).map(|size| size as f64);
        // As if each smooth had 15 coefficients.
        Cost { dense_flops: 0.0, scattered_flops: 5000.0, bytes: 300.0 } * (fits * p)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [p] = call.dims(["p"]);
        let [variances, lengths] = ["variances", "lengths"].map(|port| call.write::<f64>(port));
        for fit in call.active_fits() {
            let (variances, lengths) = (of_mut(variances, fit, p), of_mut(lengths, fit, p));
            [&mut *variances, &mut *lengths].into_iter().for_each(|results| results.fill(f64::NAN));
            let mut taken = 0;
            for (first, &width) in call.read::<i64>("widths").iter().enumerate() {
                let width = usize::try_from(width).unwrap_or(0);
                if first < taken || width > MAX_WIDTH.min(p - first) {
                    continue;
                }
                taken = first + width;
                let block = |port| {
                    MatRef::from_row_major_slice(of(call.read(port), fit, p * p), p, p)
                        .get(first..taken, first..taken)
                };
                let beta = &of(call.read("beta"), fit, p)[first..taken];
                if let Some(found) =
                    (width > 0).then(|| Components::new(block("gram"), block("covariance"), beta)).flatten()
                {
                    variances[first..taken].copy_from_slice(&found.variances);
                    lengths[first..taken].copy_from_slice(&found.lengths);
                }
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, p] = shapes.dims(["fits", "p"]);
        let source = source("smooth-components", include_str!("kernel.cu")).define("MAX_WIDTH", MAX_WIDTH);
        let launch = source.launch("components", [p, 1, fits], THREADS);
        Some(
            launch
                .args(["widths", "gram", "covariance", "beta", "active", "variances", "lengths"])
                .args([p])
                .into(),
        )
    }
}

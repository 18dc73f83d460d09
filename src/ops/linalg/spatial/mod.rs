//! The product of a spatial kernel's n × m matrix with a vector, without forming the matrix.
//!
//! The kernel is a function of r, the distance from a point to a centre over the `range`. A range that is
//! not positive gives NaN.

use rayon::prelude::*;
use serde::Deserialize;

use crate::{
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{Scratch, grain, gram::finish_vector, of, of_mut, source},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KernelProduct {
    kernel: Kernel,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
enum Kernel {
    /// With twice its smoothness ν.
    Matern(u8),
    /// With its power of r, which has a factor log r if it is even.
    ThinPlate(u8),
}

impl TryFrom<String> for Kernel {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (name, order) =
            text.strip_suffix(')').and_then(|rest| rest.split_once('(')).unwrap_or((&text, ""));
        match (name.trim(), order.trim()) {
            ("matern", "0.5" | "1/2") => Ok(Self::Matern(1)),
            ("matern", "1.5" | "3/2" | "") => Ok(Self::Matern(3)),
            ("matern", "2.5" | "5/2") => Ok(Self::Matern(5)),
            ("thin-plate", "") => Ok(Self::ThinPlate(2)),
            ("thin-plate", power) if let Ok(power @ 1..=9) = power.parse() => Ok(Self::ThinPlate(power)),
            _ => Err(format!(
                "`{text}` is not matern(0.5), matern(1.5), matern(2.5), or thin-plate(POWER) with a power from 1 to 9"
            )),
        }
    }
}

impl Kernel {
    /// What r is multiplied by.
    fn rate(self) -> f64 {
        if let Self::Matern(order) = self { f64::from(order).sqrt() } else { 1.0 }
    }

    #[inline(always)]
    fn at(self, s: f64) -> f64 {
        match self {
            Self::Matern(1) => (-s).exp(),
            Self::Matern(3) => (1.0 + s) * (-s).exp(),
            Self::Matern(_) => (1.0 + s * (1.0 + s / 3.0)) * (-s).exp(),
            Self::ThinPlate(power) if power % 2 == 1 || s == 0.0 => s.powi(power.into()),
            Self::ThinPlate(power) => s.powi(power.into()) * s.ln(),
        }
    }
}

impl Op for KernelProduct {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("points", "f64[n, d]")
            .reads("centres", "f64[m, d]")
            .reads("vector", "f64[fits, m]")
            .reads("range", "f64[fits]?")
            .reads("active", "u8[fits]?")
            .combines("image", "f64[fits, n]", Combine::PerRow)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, n, m, d] = shapes.dims(["fits", "n", "m", "d"]).map(|size| size as f64);
        Cost { dense_flops: 0.0, scattered_flops: n * m * (3.0 * d + 70.0), bytes: 8.0 * (n + m) * (d + 1.0) }
            * fits
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [n, m, d] = call.dims(["n", "m", "d"]);
        let images = call.write::<f64>("image");
        let [points, centres, vectors] = ["points", "centres", "vector"].map(|port| call.read::<f64>(port));
        for fit in call.active_fits() {
            let range = call.optional("range").map_or(1.0, |range: &[f64]| range[fit]);
            let rate = if range > 0.0 { self.kernel.rate() / range } else { f64::NAN };
            let vector = of(vectors, fit, m);
            of_mut(images, fit, n).par_iter_mut().with_min_len(grain(16 * m)).enumerate().for_each(
                |(i, image)| {
                    let square = |j| {
                        of(points, i, d)
                            .iter()
                            .zip(of(centres, j, d))
                            .map(|(a, b)| (a - b) * (a - b))
                            .sum::<f64>()
                    };
                    *image = vector
                        .iter()
                        .enumerate()
                        .fold(0.0, |sum, (j, v)| sum + self.kernel.at(rate * square(j).sqrt()) * v);
                },
            );
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n, m, d] = shapes.dims(["fits", "n", "m", "d"]);
        let mut scratch = Scratch::default();
        let (Kernel::Matern(order) | Kernel::ThinPlate(order)) = self.kernel;
        let source = source("kernel-product", include_str!("kernel.cu"))
            .define("DIMENSIONS", d)
            .define("ORDER", order.into());
        let source = source.define("MATERN", matches!(self.kernel, Kernel::Matern(_)).into());
        // Enough blocks for several waves, so that the last is not most of the time.
        let parts = (64 * gpu.multiprocessors / (n.div_ceil(128) * fits).max(1)).min(m / 128).max(1);
        let partials = if parts > 1 { scratch.take(fits * parts * n) } else { "image".into() };
        let launch = source.launch("kernel_product", [n.div_ceil(128), parts, fits], 128);
        let launch =
            launch.args(["points", "centres", "vector", "range", "active"]).args([partials]).args([n, m]);
        let finish =
            (parts > 1).then(|| finish_vector([partials, "active".into(), "image".into()], [fits, parts, n]));
        Some(scratch.kernels([launch.args([self.kernel.rate()])].into_iter().chain(finish)))
    }
}

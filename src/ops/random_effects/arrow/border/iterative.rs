//! The border's system without S itself: its diagonal, its right-hand side, and its product with a vector.

use serde::Deserialize;

use super::{SYSTEM, kernels, right_hand_side, system};
use crate::{
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    ops::{
        random_effects::arrow::{coupled, ridge, rows_in_use},
        support::{
            NULL, Scratch, THREADS,
            matvec::{self, Matvec},
            of, of_mut,
        },
    },
};

/// The diagonal of S, and the right-hand side.
pub struct Diagonal;

/// g + Bᵀδt + (C + ρI)δβ: the border's row of the whole system. With the δt that back-substitution gives
/// for δβ alone, that is Sδβ. With the δt that it gives for gᵢ alone, it is minus the right-hand side.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Row {
    negate: bool,
}

impl Op for Diagonal {
    fn signature(&self) -> Signature {
        system("f64[fits, k]").writes("diagonal", "f64[fits, k]").writes("right", "f64[fits, k]")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        Cost { bytes: 16.0 * shapes.bytes("right") as f64, ..Cost::default() }
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [k] = call.dims(["k"]);
        let [c, gram] = ["c", "gram"].map(|port| call.read::<f64>(port));
        let [diagonal, right, ridge_used] =
            ["diagonal", "right", "ridge_used"].map(|port| call.write::<f64>(port));
        for fit in call.active_fits() {
            ridge_used[fit] = ridge(&call, fit);
            (fit * k..)
                .zip(0..k)
                .for_each(|(row, i)| diagonal[row] = (c[row * k + i] - gram[row]) + ridge_used[fit]);
            right_hand_side(&call, fit, of_mut(right, fit, k));
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, k] = shapes.dims(["fits", "k"]);
        let launch = kernels().launch("border_diagonal", [k.div_ceil(THREADS).max(1), 1, fits], THREADS);
        Some(launch.args(SYSTEM).args(["diagonal", "right", "ridge_used"]).args([k]).into())
    }
}

impl Row {
    fn sign(&self) -> f64 {
        if self.negate { -1.0 } else { 1.0 }
    }
}

impl Op for Row {
    fn signature(&self) -> Signature {
        coupled()
            .reads("delta_t", "f64[fits, n, d]")
            .reads_once("g_beta", "f64[fits, k]?")
            .reads_once("c", "f64[fits, k, k]?")
            .reads_once("ridge", "f64[fits]?")
            .reads_once("delta_beta", "f64[fits, k]?")
            .combines("image", "f64[fits, k]", Combine::Sum)
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        let [n, d, k] = shapes.dims(["n", "d", "k"]);
        (1 + matvec::column_parts(n * d, k)) * k
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [n, d, k] = call.dims(["n", "d", "k"]);
        let used = rows_in_use(&call);
        let images = call.write::<f64>("image");
        let (products, partials) = call.workspace().split_at_mut(k);
        for fit in call.active_fits() {
            let b = of(call.read("b_blocks"), fit, n * d * k);
            let t = of(call.read("delta_t"), fit, n * d);
            let [g, x] = ["g_beta", "delta_beta"]
                .map(|port| call.optional::<f64>(port).map(|vectors| of(vectors, fit, k)));
            let image = of_mut(images, fit, k);
            let ridge = call.optional("ridge").map_or(0.0, |ridge: &[f64]| ridge[fit]);
            matvec::column_sums(b, t, |row| row % d < used(row / d), partials, image);
            match call.optional("c").zip(x) {
                Some((c, x)) => matvec::row_products(of(c, fit, k * k), x, products),
                None => products.fill(0.0),
            }
            for (i, image) in image.iter_mut().enumerate() {
                let [g, x] = [g, x].map(|vector| vector.map_or(0.0, |vector| vector[i]));
                *image = self.sign() * (*image + (products[i] + ridge * x) + g);
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let [fits, n, d, k] = shapes.dims(["fits", "n", "d", "k"]);
        let mut scratch = Scratch::default();
        let ports = ["b_blocks", "delta_t", "active", "image"].map(Into::into);
        let coupling = Matvec::unshared([fits, n * d, k], n * d);
        let mut launches = Vec::from(coupling.column_sums(ports, ("sizes".into(), d), &mut scratch, gpu));
        let mut products = NULL;
        if shapes.has("c") && shapes.has("delta_beta") {
            products = scratch.take(fits * k);
            let ports = ["c".into(), "delta_beta".into(), "active".into(), products];
            launches.push(Matvec::unshared([fits, k, k], k).row_products(ports));
        }
        let finish = kernels().launch("finish_border_row", [k.div_ceil(THREADS), 1, fits], THREADS);
        let finish = finish.args(["g_beta", "delta_beta", "ridge", "active", "image"]);
        launches.push(finish.args([products, k.into(), self.sign().into()]));
        Some(scratch.kernels(launches))
    }
}

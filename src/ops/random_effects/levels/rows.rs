//! The levels' parts of each row's linear predictor, and of its leverage.

use rayon::prelude::*;
use serde::Deserialize;

use super::{PLACES, bound, bounded, launch, with_loadings};
use crate::{
    device::GpuSpec,
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::{
        random_effects::sparse::Lower,
        support::{grain, of, of_mut, offset_of, offset_stride, with_design},
    },
};

pub struct Predictor;

/// Adds to xᵀVx the terms of the slots from `rank` on. `images` has each slot's row of V times the rest of the row.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Leverage {
    #[serde(default)]
    rank: usize,
}

impl Op for Predictor {
    fn signature(&self) -> Signature {
        with_loadings()
            .reads("effects", "f64[fits, u, 1]")
            .reads("offset", "f64[fits?, n]?")
            .writes("eta", "f64[fits, n]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let Some(places) = bounded(&mut call, PLACES, 0) else { return };
        let [n, t, u] = call.dims(["n", "t", "u"]);
        let etas = call.write::<f64>("eta");
        for fit in call.active_fits() {
            let (loadings, effects) =
                (of::<f64>(call.read("loadings"), fit, n * t), of::<f64>(call.read("effects"), fit, u));
            let offset = offset_of(&call, fit, 1);
            of_mut(etas, fit, n).par_iter_mut().with_min_len(grain(t)).enumerate().for_each(|(row, eta)| {
                let parts = of(places, row, t).iter().zip(of(loadings, row, t));
                let first = offset.map_or(0.0, |offset| offset[row]);
                *eta = parts.fold(first, |sum, (&place, loading)| sum + loading * effects[place as usize]);
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, n, t, u] = shapes.dims(["fits", "n", "t", "u"]);
        let predict =
            launch("predict", n, fits).args(["places", "loadings", "bad_place", "active"]).args([t, u]);
        let predict = predict.args(["effects", "offset", "eta"]).args([n, offset_stride(shapes)]);
        Some(Kernels::new([bound(shapes, PLACES, 0), predict], 0))
    }
}

impl Op for Leverage {
    fn signature(&self) -> Signature {
        Lower::ports(with_loadings())
            .reads("x", "design[n, q]")
            .reads("inverse", "f64[fits, e]")
            .reads("cross", "f64[fits, u, q]")
            .updates("leverage", "f64[fits, n]")
            .writes("images", "f64[fits, n, t]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let Some((places, lower)) = bounded(&mut call, PLACES, 0).zip(Lower::new(&mut call)) else { return };
        let ([n, t, u, e, q], x) = (call.dims(["n", "t", "u", "e", "q"]), call.design("x"));
        let [leverages, images] = ["leverage", "images"].map(|port| call.write::<f64>(port));
        for fit in call.active_fits().filter(|_| t > 0) {
            let [loadings, inverse, cross] = [("loadings", n * t), ("inverse", e), ("cross", u * q)]
                .map(|(port, size)| of::<f64>(call.read(port), fit, size));
            let rows =
                of_mut(leverages, fit, n).par_iter_mut().zip(of_mut(images, fit, n * t).par_chunks_mut(t));
            rows.with_min_len(grain(8 * t * t)).enumerate().for_each(|(row, (leverage, images))| {
                let (places, loadings) = (of(places, row, t), of(loadings, row, t));
                images.fill(0.0);
                x.each_in_row(row, |column, value| {
                    images
                        .iter_mut()
                        .zip(places)
                        .for_each(|(image, &place)| *image += value * cross[place as usize * q + column]);
                });
                for (a, image) in images.iter_mut().enumerate() {
                    let entry = |c: usize| {
                        lower
                            .between(places[a] as usize, places[c] as usize)
                            .map_or(f64::NAN, |entry| inverse[entry])
                    };
                    let of_levels: f64 = (self.rank..t).map(|c| loadings[c] * entry(c)).sum();
                    *leverage += if a < self.rank { 0.0 } else { loadings[a] * (2.0 * *image + of_levels) };
                    *image += of_levels;
                }
            });
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, n, t, u, e] = shapes.dims(["fits", "n", "t", "u", "e"]);
        let add =
            launch("add_leverages", n, fits).args(["places", "loadings", "bad_place", "active"]).args([t, u]);
        let add = with_design(add, "x".into(), shapes.structure("x")).args(["starts", "rows", "bad_column"]);
        let add = add.args(["inverse", "cross", "leverage", "images"]).args([e, self.rank]);
        Some(Kernels::new([bound(shapes, PLACES, 0), Lower::check(shapes), add], 0))
    }
}

//! Cholesky factors, out of place, with a status.
//!
//! The ridge and the test of a pivot are both relative to the diagonal, which is the same as
//! factoring the matrix scaled to a unit diagonal. So neither depends on the columns' units.

pub mod cuda;

use faer::MatMut;
use rayon::prelude::*;
use serde::Deserialize;

use super::solve;
use crate::{
    Status,
    device::{Cost, GpuSpec},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    linalg::triangles,
    ops::support::{grain, is_active, of, split_mut},
};

/// A squared pivot this small beside its diagonal entry is rounding error.
pub const MIN_PIVOT: f64 = 1e-14;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cholesky {
    /// Whether the ridge is instead a part of the largest diagonal entry, the same in every column. That
    /// suits a Hessian whose diagonal can vanish where its other entries do not.
    uniform: bool,
}

impl Op for Cholesky {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("matrix", "f64[fits, p, p]")
            .reads("ridge", "f64[fits]?")
            .reads("active", "u8[fits]?")
            .writes("factor", "f64[fits, p, p]")
            .writes("log_det", "f64[fits]")
            .writes("status", "status[fits]")
            .writes("inverse", "f64[fits, p, p]?")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, p] = shapes.dims(["fits", "p"]).map(|size| size as f64);
        Cost { dense_flops: p.powi(3) / 3.0, scattered_flops: 20.0 * p * p, bytes: 16.0 * p * p }
            * (fits * if shapes.has("inverse") { 3.0 } else { 1.0 })
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [fits, p] = call.dims(["fits", "p"]);
        let active = call.optional::<u8>("active");
        let matrices = call.read::<f64>("matrix");
        let ridges = call.optional::<f64>("ridge");
        let inverses = if call.has("inverse") { call.write("inverse") } else { &mut [][..] };
        let results = (
            split_mut(call.write("factor"), fits),
            split_mut(inverses, fits),
            call.write::<f64>("log_det"),
            call.write::<Status>("status"),
        );
        let results = results.into_par_iter().with_min_len(grain(p * p * p.max(32) / 4)).enumerate();
        results.filter(|(fit, _)| is_active(active, *fit)).for_each(
            |(fit, (lower, inverse, log_det, status))| {
                let matrix = of(matrices, fit, p * p);
                let finite = || (0..p).all(|i| matrix[i * p..][..=i].iter().all(|x| x.is_finite()));
                *status = match self.factor(matrix, p, ridges.map_or(0.0, |ridges| ridges[fit]), lower) {
                    None => Status::FINE,
                    Some(pivot) if finite() => Status::not_positive_definite(fit, pivot + 1, 1.0),
                    Some(_) => Status::not_finite(fit),
                };
                if !status.is_fine() {
                    lower.fill(f64::NAN);
                }
                *log_det = (0..p).map(|i| 2.0 * lower[i * p + i].ln()).sum::<f64>();
                if !inverse.is_empty() {
                    solve::invert_factor(lower, inverse, p);
                }
            },
        );
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        Some(cuda::launches(self, shapes, gpu))
    }
}

/// What sizes an absolute ridge: the largest diagonal entry, or else the largest other one, or else 1.
pub fn first_ridge_scale(diagonal: f64, others: impl Iterator<Item = f64>) -> f64 {
    let scale = if diagonal > 0.0 { diagonal } else { others.map(f64::abs).fold(0.0, f64::max) };
    if scale > 0.0 { scale } else { 1.0 }
}

impl Cholesky {
    /// Returns the pivot that failed, if one did.
    fn factor(&self, matrix: &[f64], p: usize, ridge: f64, lower: &mut [f64]) -> Option<usize> {
        let unit = |i: usize| if matrix[i * p + i] == 0.0 { 1.0 } else { matrix[i * p + i].abs() };
        let largest = self.uniform.then(|| first_ridge_scale(0.0, matrix.iter().step_by(p + 1).copied()));
        lower.fill(0.0);
        for i in 0..p {
            lower[i * p..][..=i].copy_from_slice(&matrix[i * p..][..=i]);
            lower[i * p + i] += ridge * largest.unwrap_or_else(|| unit(i));
        }
        factor_in_place(lower, p, unit)
    }
}

/// Returns the first pivot that is rounding error beside its `unit`, if there is one.
pub fn factor_in_place(lower: &mut [f64], p: usize, unit: impl Fn(usize) -> f64) -> Option<usize> {
    if let Err(pivot) = triangles::factor(MatMut::from_row_major_slice_mut(lower, p, p)) {
        return Some(pivot);
    }
    (0..p).for_each(|i| lower[i * p + i + 1..(i + 1) * p].fill(0.0));
    // faer accepts any positive pivot. Written this way round, the test fails NaN too.
    (0..p).map(|i| lower[i * p + i].powi(2) > MIN_PIVOT * unit(i)).position(|sound| !sound)
}

//! Solves with a triangular matrix or a Cholesky factor, and inverses from the latter.
//!
//! The right-hand side is a vector for each fit or, with `many`, a matrix of them as columns.

pub mod cuda;

use faer::{MatMut, MatRef};
use rayon::prelude::*;
use serde::Deserialize;

use crate::{
    Status,
    device::{Cost, GpuSpec},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    linalg::triangles::{invert, substitute},
    ops::support::{grain, is_active, mirror, of, split_mut},
};

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Solve {
    many: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Triangular {
    many: bool,
    upper: bool,
    transpose: bool,
}

pub struct Inverse;

fn system(matrix: &'static str, many: bool) -> Signature {
    let right = if many { "f64[fits, p, m]" } else { "f64[fits, p]" };
    Signature::new().reads(matrix, "f64[fits, p, p]").reads("right", right).writes("solution", right)
}

/// The fits, and the rows and columns of each right-hand side.
fn sizes(shapes: &Shapes, many: bool) -> [usize; 3] {
    let [fits, p] = shapes.dims(["fits", "p"]);
    [fits, p, if many { shapes.dims(["m"])[0] } else { 1 }]
}

fn cost(sizes: [usize; 3], triangles: f64) -> Cost {
    let [fits, p, m] = sizes.map(|size| size as f64);
    Cost { dense_flops: p * p * m, scattered_flops: 20.0 * p * m, bytes: 4.0 * p * p + 16.0 * p * m }
        * (fits * triangles)
}

impl Op for Solve {
    fn signature(&self) -> Signature {
        system("factor", self.many).reads("active", "u8[fits]?")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        cost(sizes(shapes, self.many), 2.0)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [fits, p, m] = sizes(&call, self.many);
        let active = call.optional("active");
        let [factors, rights] = ["factor", "right"].map(|port| call.read::<f64>(port));
        let solutions =
            split_mut(call.write("solution"), fits).into_par_iter().with_min_len(grain(p * p * m));
        solutions.enumerate().filter(|(fit, _)| is_active(active, *fit)).for_each(|(fit, solution)| {
            let lower = MatRef::from_row_major_slice(of(factors, fit, p * p), p, p);
            solution.copy_from_slice(of(rights, fit, p * m));
            substitute(lower, false, MatMut::from_row_major_slice_mut(solution, p, m));
            substitute(lower.transpose(), true, MatMut::from_row_major_slice_mut(solution, p, m));
        });
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        Some(cuda::solve(sizes(shapes, self.many), shapes.has("active"), gpu))
    }
}

impl Op for Triangular {
    fn signature(&self) -> Signature {
        system("matrix", self.many).writes("status", "status[fits]")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        cost(sizes(shapes, self.many), 1.0)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [fits, p, m] = sizes(&call, self.many);
        let [matrices, rights] = ["matrix", "right"].map(|port| call.read::<f64>(port));
        let results = (split_mut(call.write("solution"), fits), call.write::<Status>("status"));
        results.into_par_iter().with_min_len(grain(p * p * m)).enumerate().for_each(
            |(fit, (solution, status))| {
                let matrix = MatRef::from_row_major_slice(of(matrices, fit, p * p), p, p);
                solution.copy_from_slice(of(rights, fit, p * m));
                let turned = if self.transpose { matrix.transpose() } else { matrix };
                substitute(
                    turned,
                    self.upper != self.transpose,
                    MatMut::from_row_major_slice_mut(solution, p, m),
                );
                *status = match (0..p).position(|i| matrix[(i, i)] == 0.0) {
                    _ if !(0..p).all(|i| matrix[(i, i)].is_finite()) => Status::not_finite(fit),
                    Some(zero) => Status::singular(fit, zero + 1),
                    None if solution.iter().all(|x| x.is_finite()) => Status::FINE,
                    None => Status::not_finite(fit),
                };
                if !status.is_fine() {
                    solution.fill(f64::NAN);
                }
            },
        );
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        Some(cuda::triangular(self, sizes(shapes, self.many), gpu))
    }
}

pub fn invert_factor(factor: &[f64], inverse: &mut [f64], p: usize) {
    invert(MatRef::from_row_major_slice(factor, p, p), MatMut::from_row_major_slice_mut(inverse, p, p));
    mirror(inverse, p);
}

impl Op for Inverse {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("factor", "f64[fits, p, p]")
            .reads("active", "u8[fits]?")
            .writes("inverse", "f64[fits, p, p]")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        cost(shapes.dims(["fits", "p", "p"]), 2.0 / 3.0)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [fits, p] = call.dims(["fits", "p"]);
        let factors = call.read::<f64>("factor");
        let active = call.optional("active");
        let inverses = split_mut(call.write("inverse"), fits).into_par_iter().with_min_len(grain(p * p * p));
        inverses.enumerate().filter(|(fit, _)| is_active(active, *fit)).for_each(|(fit, result)| {
            invert_factor(of(factors, fit, p * p), result, p);
        });
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        Some(cuda::invert(shapes.dims(["fits", "p"]), gpu))
    }
}

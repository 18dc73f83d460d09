//! The eigendecomposition of symmetric matrices, from their lower triangles.
//!
//! Eigenvalues ascend. Each eigenvector is a column, whose largest element is made positive so that the
//! devices agree. After a failure, all of that matrix's results are NaN.

use faer::{
    MatMut, MatRef, Par,
    diag::DiagMut,
    dyn_stack::{MemBuffer, MemStack},
    linalg::evd::{ComputeEigenvectors, self_adjoint_evd, self_adjoint_evd_scratch},
};
use rayon::prelude::*;

use crate::{
    Status,
    device::{Cost, GpuSpec, Routine},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{Scratch, THREADS, grain, is_active, of, source, split_mut},
};

pub struct Eigen;

impl Op for Eigen {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("matrix", "f64[fits, p, p]")
            .reads("active", "u8[fits]?")
            .writes("values", "f64[fits, p]")
            .writes("vectors", "f64[fits, p, p]")
            .writes("status", "status[fits]")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, p] = shapes.dims(["fits", "p"]).map(|size| size as f64);
        // The reduction to a tridiagonal matrix reads what is left of the matrix for each column.
        Cost { dense_flops: 4.0 * p.powi(3), scattered_flops: 200.0 * p * p, bytes: 1.3 * p.powi(3) } * fits
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [fits, p] = call.dims(["fits", "p"]);
        let matrices = call.read::<f64>("matrix");
        let active = call.optional("active");
        let [values, vectors] = ["values", "vectors"].map(|port| split_mut(call.write::<f64>(port), fits));
        let results = (values, vectors, call.write::<Status>("status"))
            .into_par_iter()
            .with_min_len(grain(8 * p * p * p));
        results.enumerate().filter(|(fit, _)| is_active(active, *fit)).for_each_init(
            || {
                MemBuffer::new(self_adjoint_evd_scratch::<f64>(
                    p.max(1),
                    ComputeEigenvectors::Yes,
                    Par::Seq,
                    Default::default(),
                ))
            },
            |scratch, (fit, (values, vectors, status))| {
                *status = decompose(fit, of(matrices, fit, p * p), values, vectors, MemStack::new(scratch));
                if !status.is_fine() {
                    values.iter_mut().chain(vectors).for_each(|entry| *entry = f64::NAN);
                }
            },
        );
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, p] = shapes.dims(["fits", "p"]);
        let mut scratch = Scratch::default();
        let [rows, found, signs, strays, failed] =
            [p * p, p, p, 1, 1].map(|count| scratch.take(fits * count));
        let launch =
            |entry, blocks| source("eigen", include_str!("kernel.cu")).launch(entry, [blocks, 1, 1], THREADS);
        let tiles = fits * p.div_ceil(32).pow(2);
        let warps = (fits * p.max(1)).div_ceil(THREADS / 32);
        Some(
            scratch.kernels([
                launch("clear_strays", fits.div_ceil(THREADS)).args([strays, fits.into()]),
                launch("stage_matrix", tiles).args(["matrix", "active"]).args([rows, strays, p.into()]),
                Routine::Eigen { batch: fits, size: p }.launch([rows, found, failed]),
                launch("orient", warps)
                    .args(["active", "values", "status"])
                    .args([rows, found, strays, failed, signs])
                    .args([fits, p]),
                launch("collect_vectors", tiles).args(["active", "vectors"]).args([rows, signs, p.into()]),
            ]),
        )
    }
}

fn decompose(
    fit: usize,
    matrix: &[f64],
    values: &mut [f64],
    vectors: &mut [f64],
    stack: &mut MemStack,
) -> Status {
    let p = values.len();
    if !(0..p).all(|i| matrix[i * p..][..=i].iter().all(|x| x.is_finite())) {
        return Status::not_finite(fit);
    } else if p == 0 {
        return Status::FINE;
    }
    let matrix = MatRef::from_row_major_slice(matrix, p, p);
    let columns = MatMut::from_row_major_slice_mut(vectors, p, p);
    if self_adjoint_evd(
        matrix,
        DiagMut::from_slice_mut(values),
        Some(columns),
        Par::Seq,
        stack,
        Default::default(),
    )
    .is_err()
    {
        return Status::not_converged(fit);
    }
    for j in 0..p {
        let extremes = |(low, high): (f64, f64), &x: &f64| (low.min(x), high.max(x));
        let (low, high) = vectors[j..].iter().step_by(p).fold((0.0, 0.0), extremes);
        if high < -low {
            vectors[j..].iter_mut().step_by(p).for_each(|x| *x = -*x);
        }
    }
    Status::FINE
}

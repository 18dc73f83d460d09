//! Solves and inverses from a Cholesky factor.

use faer::{
    MatMut, MatRef, Par,
    dyn_stack::{MemBuffer, MemStack},
    linalg::cholesky::llt::{inverse, solve::solve_in_place},
};

use super::common::{THREADS, mirror, of, of_mut, source};
use crate::{
    device::{Cost, GpuSpec, Source},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
};

pub struct Solve;

pub struct Inverse;

fn kernels() -> Source {
    source("cholesky-solve", include_str!("kernel.cu"))
}

fn factor<'a>(call: &CpuCall<'a>, fit: usize, p: usize) -> MatRef<'a, f64> {
    MatRef::from_row_major_slice(of(call.read("factor"), fit, p * p), p, p)
}

impl Op for Solve {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("factor", "f64[fits, p, p]")
            .reads("right", "f64[fits, p]")
            .reads("active", "u8[fits]?")
            .writes("solution", "f64[fits, p]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let ([p], solutions) = (call.dims(["p"]), call.write("solution"));
        for fit in call.active_fits() {
            let solution = of_mut(solutions, fit, p);
            solution.copy_from_slice(of(call.read("right"), fit, p));
            let solution = MatMut::from_column_major_slice_mut(solution, p, 1);
            solve_in_place(factor(&call, fit, p), solution, Par::Seq, MemStack::new(&mut []));
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, p] = shapes.dims(["fits", "p"]);
        let launch = kernels().launch("solve", [1, 1, fits], THREADS);
        Some(launch.args(["factor", "right", "active", "solution"]).args([p]).into())
    }
}

impl Op for Inverse {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("factor", "f64[fits, p, p]")
            .reads("active", "u8[fits]?")
            .writes("inverse", "f64[fits, p, p]")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, p] = shapes.dims(["fits", "p"]).map(|size| size as f64);
        Cost { dense_flops: p.powi(3) / 1.5, scattered_flops: 20.0 * p * p, bytes: 16.0 * p * p } * fits
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let ([p], inverses) = (call.dims(["p"]), call.write("inverse"));
        let mut scratch = MemBuffer::new(inverse::inverse_scratch::<f64>(p, Par::Seq));
        for fit in call.active_fits() {
            let own = of_mut(inverses, fit, p * p);
            let lower = MatMut::from_row_major_slice_mut(own, p, p);
            inverse::inverse(lower, factor(&call, fit, p), Par::Seq, MemStack::new(&mut scratch));
            mirror(own, p);
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, p] = shapes.dims(["fits", "p"]);
        Some(
            kernels()
                .launch("invert", [p, 1, fits], THREADS)
                .args(["factor", "active", "inverse"])
                .args([p])
                .into(),
        )
    }
}

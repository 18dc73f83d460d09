//! Each coefficient's degrees of freedom, from the influence matrix F = H⁻¹XᵀWX.

use crate::{
    device::{Cost, GpuSpec},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{THREADS, of, source},
};

pub struct Edf;

impl Op for Edf {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("influence", "f64[fits, p, p]")
            .reads("active", "u8[fits]?")
            // The diagonals of F and of 2F − F².
            .writes("edf", "f64[fits, p]")
            .writes("reference_df", "f64[fits, p]")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [fits, p] = shapes.dims(["fits", "p"]).map(|size| size as f64);
        Cost { dense_flops: 0.0, scattered_flops: 2.0, bytes: 16.0 } * (fits * p * p)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [p] = call.dims(["p"]);
        let [edf, reference_df] = ["edf", "reference_df"].map(|port| call.write::<f64>(port));
        for fit in call.active_fits() {
            let influence = of(call.read::<f64>("influence"), fit, p * p);
            for j in 0..p {
                let square: f64 = (0..p).map(|k| influence[j * p + k] * influence[k * p + j]).sum();
                edf[fit * p + j] = influence[j * p + j];
                reference_df[fit * p + j] = 2.0 * influence[j * p + j] - square;
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, p] = shapes.dims(["fits", "p"]);
        let grid = [p.div_ceil(THREADS / 32), 1, fits];
        let launch = source("edf", include_str!("kernel.cu")).launch("edf_of_columns", grid, THREADS);
        Some(launch.args(["influence", "active", "edf", "reference_df"]).args([p]).into())
    }
}

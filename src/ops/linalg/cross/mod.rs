//! Cross-products of designs with signed weights. However many an op gives, it reads the data once.

mod cpu;
mod cuda;

use crate::{
    design::Structure,
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::row_cost,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Cross {
    /// XᵀWX.
    Gram,
    /// XᵀWY, and XᵀWX too if that port is bound.
    Product,
    /// The Hessian of two linear predictors: XₐᵀWₐₐXₐ, XₐᵀWₐᵦXᵦ and XᵦᵀWᵦᵦXᵦ, as one symmetric matrix.
    Joint,
}

/// Where one of the three products of A and B goes.
#[derive(Clone, Copy)]
struct Window {
    port: &'static str,
    weights: &'static str,
    /// The rows and columns of the product, and `within` those of the port.
    shape: [usize; 2],
    within: [usize; 2],
    /// The offset of its first element, and that of its transpose if that is written too.
    corner: usize,
    mirror: Option<usize>,
}

impl Cross {
    /// The ports of A and B.
    fn operands(self) -> [&'static str; 2] {
        if self == Self::Joint { ["x_a", "x_b"] } else { ["x", "y"] }
    }

    fn structures(self, shapes: &Shapes) -> [Structure; 2] {
        let [n] = shapes.dims(["n"]);
        let a = shapes.structure(self.operands()[0]).clone();
        match self {
            Self::Gram => [a, Structure::dense(n, 0)],
            Self::Product => [a, Structure::dense(n, shapes.dims(["m"])[0])],
            Self::Joint => [a, shapes.structure("x_b").clone()],
        }
    }

    /// The windows of AᵀWA, AᵀWB and BᵀWB.
    fn windows(self, shapes: &Shapes) -> [Option<Window>; 3] {
        let [a, b] = self.structures(shapes).map(|x| x.columns());
        let whole_port = |port, shape, mirror| {
            shapes.has(port).then_some(Window {
                port,
                weights: "weights",
                shape,
                within: shape,
                corner: 0,
                mirror,
            })
        };
        let hessian_block = |weights, shape, corner, mirror| {
            Some(Window { port: "hessian", weights, shape, within: [a + b; 2], corner, mirror: Some(mirror) })
        };
        let last = a * (a + b + 1);
        match self {
            Self::Joint => [
                hessian_block("w_aa", [a, a], 0, 0),
                hessian_block("w_ab", [a, b], a, a * (a + b)),
                hessian_block("w_bb", [b, b], last, last),
            ],
            _ => [whole_port("gram", [a, a], Some(0)), whole_port("cross", [a, b], None), None],
        }
    }
}

impl Op for Cross {
    fn signature(&self) -> Signature {
        let masked = Signature::new().reads("active", "u8[fits]?");
        let weights = "f64[fits, n]";
        let single = masked.clone().reads("x", "design[n, q]").reads("weights", weights);
        match self {
            Self::Gram => single.combines("gram", "f64[fits, q, q]", Combine::Sum),
            Self::Product => single
                .reads("y", "f64[n, m]")
                .combines("cross", "f64[fits, q, m]", Combine::Sum)
                .combines("gram", "f64[fits, q, q]?", Combine::Sum),
            Self::Joint => masked
                .reads("x_a", "design[n, a]")
                .reads("x_b", "design[n, b]")
                .reads("w_aa", weights)
                .reads("w_ab", weights)
                .reads("w_bb", weights)
                .combines("hessian", "f64[fits, a + b, a + b]", Combine::Sum),
        }
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        if *self == Self::Gram {
            return row_cost(shapes, true, 0.0);
        }
        let [fits, n] = shapes.dims(["fits", "n"]);
        let [a, b] = self.structures(shapes);
        let flops = |window: Window| {
            (window.shape[0] * window.shape[1]) as f64
                * if window.mirror == Some(window.corner) { 1.0 } else { 2.0 }
        };
        let dense_flops = self.windows(shapes).into_iter().flatten().map(flops).sum::<f64>() * n as f64;
        Cost {
            dense_flops,
            scattered_flops: (n * (a.columns() + b.columns())) as f64,
            bytes: (a.bytes() + b.bytes()) as f64,
        } * fits as f64
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        cpu::chunks(*self, shapes).workspace()
    }

    fn cpu(&self, call: CpuCall<'_>) {
        cpu::run(*self, call);
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        Some(cuda::kernels(*self, shapes, gpu))
    }
}

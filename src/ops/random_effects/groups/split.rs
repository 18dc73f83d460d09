//! Between one vector of all the unknowns, and its parts: the border, and then each group's effects.
//!
//! If the sizes do not add up, what has no source is NaN.

use crate::{
    device::GpuSpec,
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{THREADS, of, of_mut, source},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Split,
    Join,
}

/// The lengths of the joined vector, the border and the effects.
fn sizes(shapes: &Shapes) -> [usize; 3] {
    let [t, p, g, d] = shapes.dims(["t", "p", "g", "d"]);
    [t, p, g * d]
}

impl Op for Direction {
    fn signature(&self) -> Signature {
        let joined = "f64[fits, t]";
        let border = "f64[fits, p]";
        let effects = "f64[fits, g, d]";
        let masked = Signature::new().reads("active", "u8[fits]?");
        match self {
            Self::Split => masked.reads("all", joined).writes("border", border).writes("effects", effects),
            Self::Join => masked.reads("border", border).reads("effects", effects).writes("all", joined),
        }
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [t, p, size] = sizes(&call);
        let copy = |to: &mut [f64], from: &[f64]| {
            let count = to.len().min(from.len());
            to[..count].copy_from_slice(&from[..count]);
            to[count..].fill(f64::NAN);
        };
        if *self == Self::Split {
            let [border, effects] = ["border", "effects"].map(|port| call.write(port));
            for fit in call.active_fits() {
                let joined = of(call.read("all"), fit, t);
                copy(of_mut(border, fit, p), joined);
                copy(of_mut(effects, fit, size), &joined[p.min(t)..]);
            }
        } else {
            let joined = call.write("all");
            for fit in call.active_fits() {
                let (border, effects) = of_mut(joined, fit, t).split_at_mut(p.min(t));
                copy(border, of(call.read("border"), fit, p));
                copy(effects, of(call.read("effects"), fit, size));
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits] = shapes.dims(["fits"]);
        let sizes @ [t, p, size] = sizes(shapes);
        let (entry, count) = if *self == Self::Split { ("split", p + size) } else { ("join", t) };
        let source = source("split", include_str!("split.cu"));
        let launch = source.launch(entry, [count.div_ceil(THREADS), 1, fits], THREADS);
        Some(launch.args(["all", "border", "effects", "active"]).args(sizes).into())
    }
}

//! Sets or copies a whole buffer, of any type.

use serde::Deserialize;

use crate::{
    DType,
    device::{Arg, GpuSpec, Launch},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{THREADS, source},
};

/// Sets every element to `value`, or every status to fine.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fill {
    #[serde(default)]
    value: f64,
}

pub struct Duplicate;

impl Fill {
    /// Eight bytes that repeat throughout the buffer.
    fn pattern(&self, shapes: &Shapes) -> [u8; 8] {
        match shapes.dtype("to") {
            DType::F64 => self.value.to_le_bytes(),
            DType::I64 => (self.value as i64).to_le_bytes(),
            DType::I32 => bytemuck::cast([self.value as i32; 2]),
            DType::U8 => [self.value as u8; 8],
            DType::Status | DType::Design => [0; 8],
        }
    }
}

impl Op for Fill {
    fn signature(&self) -> Signature {
        Signature::new().combines("to", "any[..]", Combine::PerRow)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let pattern = self.pattern(&call);
        call.write::<u8>("to").chunks_mut(8).for_each(|word| word.copy_from_slice(&pattern[..word.len()]));
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        Some(by_word("fill", shapes).args([Arg::Int(i64::from_le_bytes(self.pattern(shapes)))]).into())
    }
}

impl Op for Duplicate {
    fn signature(&self) -> Signature {
        Signature::new().reads("from", "any[..]").combines("to", "any[..]", Combine::PerRow)
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        call.write::<u8>("to").copy_from_slice(call.read("from"));
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        Some(by_word("copy", shapes).args(["from"]).into())
    }
}

fn by_word(entry: &'static str, shapes: &Shapes) -> Launch {
    let bytes = shapes.bytes("to");
    let grid = [bytes.div_ceil(8 * THREADS), 1, 1];
    source("fill", include_str!("kernel.cu")).launch(entry, grid, THREADS).args(["to"]).args([bytes])
}

//! A map on a GPU. Its formula is compiled into one kernel, which serves every size.

use super::{MAX_LETTERS, Map, OUT, formula::OPERANDS};
use crate::{
    DType,
    device::{Arg, GpuSpec},
    graph::{Kernels, Shapes},
    ops::support::{NULL, Scratch, THREADS, source},
};

fn c_type(dtype: DType) -> &'static str {
    match dtype {
        DType::F64 => "double",
        DType::I32 => "int",
        other => other.name(),
    }
}

pub fn kernels(map: &Map, shapes: &Shapes, gpu: &GpuSpec) -> Kernels {
    let mut sizes = map.sizes(shapes);
    let mut scratch = Scratch::default();
    let [elements, terms] = map.counts(&sizes);
    let adjacent = map.terms_are_adjacent(&sizes);
    sizes.resize(MAX_LETTERS, 1);
    let operand = |i: usize| {
        let offset = match &map.operands[i] {
            letters if *letters == map.operands[OUT] => "element".into(),
            Some(letters) if letters.iter().copied().eq(0..map.letters.len()) => {
                "element * (INDEX)terms + term".into()
            }
            letters => letters
                .iter()
                .flatten()
                .fold("0".into(), |offset, i| format!("({offset}) * size[{i}] + at[{i}]")),
        };
        format!("double(((const {}*){})[{offset}])", c_type(shapes.dtype(OPERANDS[i])), OPERANDS[i])
    };
    // Narrow indices make division several times faster.
    let index = if elements.saturating_mul(terms.max(1)) < 1 << 31 { "u32" } else { "u64" };
    let (statements, results) = map.formula.program.to_cuda(&operand);
    let source = source("map", include_str!("kernel.cu"))
        .define("LETTERS", map.letters.len())
        .define("KEPT", map.kept())
        .define("REDUCE", map.reduce as usize)
        .define_as("INDEX", index.into())
        .define_as("RESULT", c_type(shapes.dtype("out")).into())
        .define_as("STATEMENTS", statements)
        .define_as("VALUE", results.concat());
    let port = |port| if shapes.has(port) { Arg::Port(port) } else { NULL };
    let mask =
        shapes.mask().map_or([NULL; 3], |mask| [mask.flags.into(), mask.fits.into(), mask.stride.into()]);
    let launch = |entry, grid| {
        let launch = source.launch(entry, grid, THREADS).args(OPERANDS.map(port)).args(mask);
        launch.args(sizes.iter().copied()).args([elements, terms])
    };
    if !map.reduces() {
        return launch("map_elements", [elements.div_ceil(4 * THREADS), 1, 1]).into();
    }

    // Adjacent threads go the way that memory does, and each has several terms.
    let depth = match adjacent {
        true => terms.div_ceil(8).max(terms.min(4)).next_power_of_two().min(THREADS),
        false => (THREADS / elements.next_power_of_two().min(64)).min(terms.div_ceil(8).next_power_of_two()),
    };
    let blocks = elements.div_ceil(THREADS / depth);
    let parts = (8 * gpu.multiprocessors / blocks.max(1)).min(terms / (16 * depth)).max(1);
    let partials = scratch.take(if parts > 1 { elements * parts } else { 0 });
    let first = launch("reduce_terms", [blocks, parts, 1])
        .args([partials])
        .args([depth, if adjacent { 1 } else { THREADS / depth }]);
    let second = source.launch(
        "reduce_parts",
        [if parts > 1 { elements.div_ceil(THREADS / 32) } else { 0 }, 1, 1],
        THREADS,
    );
    let second = second.args([port("out")]).args(mask).args([partials]).args([elements, parts]);
    scratch.kernels([first, second])
}

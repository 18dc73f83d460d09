//! A map on the CPU. The formula is applied to a run of values at a time, which hides the cost of walking it.

use bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;

use super::{MAX_LETTERS, Map, OUT, Reduce, formula::OPERANDS};
use crate::{
    DType,
    expression::{RUN, larger, smaller},
    graph::{CpuCall, Shapes},
};

/// The values that make a task worth handing to another thread.
const GRAIN: usize = 1 << 14;

/// A small result can only be shared out by splitting its terms into parts.
fn parts([elements, terms]: [usize; 2]) -> usize {
    (terms / 64).min(elements.saturating_mul(terms) / GRAIN).min((1 << 16) / elements.max(1)).clamp(1, 64)
}

pub fn workspace(map: &Map, shapes: &Shapes) -> usize {
    let counts = map.counts(&map.sizes(shapes));
    if map.reduces() { parts(counts) * counts[0] } else { 0 }
}

fn read(dtype: DType, bytes: &[u8], first: usize, stride: usize, values: &mut [f64]) {
    fn convert<T: bytemuck::Pod>(
        bytes: &[u8],
        first: usize,
        stride: usize,
        values: &mut [f64],
        to: impl Fn(T) -> f64,
    ) {
        let from = &cast_slice(bytes)[first..];
        match stride {
            1 => values.iter_mut().zip(from).for_each(|(value, &element)| *value = to(element)),
            _ => values.iter_mut().enumerate().for_each(|(i, value)| *value = to(from[i * stride])),
        }
    }
    match dtype {
        DType::F64 => convert(bytes, first, stride, values, |element: f64| element),
        DType::I64 => convert(bytes, first, stride, values, |element: i64| element as f64),
        DType::I32 => convert::<i32>(bytes, first, stride, values, f64::from),
        _ => convert::<u8>(bytes, first, stride, values, f64::from),
    }
}

fn write(dtype: DType, bytes: &mut [u8], first: usize, values: &[f64], wanted: impl Fn(usize) -> bool) {
    let values = (first..).zip(values).filter(|(i, _)| wanted(*i));
    match dtype {
        DType::F64 => values.for_each(|(i, &value)| cast_slice_mut(bytes)[i] = value),
        DType::I64 => values.for_each(|(i, &value)| cast_slice_mut(bytes)[i] = value as i64),
        DType::I32 => values.for_each(|(i, &value)| cast_slice_mut(bytes)[i] = value as i32),
        _ => values.for_each(|(i, &value)| bytes[i] = value as u8),
    }
}

/// An operand's elements, with its stride along each letter.
type Operand<'a> = (DType, &'a [u8], [usize; MAX_LETTERS]);

struct Operands<'a> {
    sizes: Vec<usize>,
    kept: usize,
    bound: [Option<Operand<'a>>; OUT],
}

impl Operands<'_> {
    /// Loads a run that starts `at` an element and a term, and goes along the first of those or the second.
    fn load(&self, operand: usize, at: [usize; 2], along: usize, mut values: &mut [f64]) {
        let (dtype, bytes, strides) = self.bound[operand].expect("the formula's operands are bound");
        let groups = [0..self.kept, self.kept..self.sizes.len()];
        // The last letters make one stretch, for as long as each carries on where the next leaves off.
        let mut size = 1;
        let (mut stride, mut outer) = (0, groups[along].end);
        for letter in groups[along].clone().rev().filter(|&letter| self.sizes[letter] > 1) {
            stride = if size == 1 { strides[letter] } else { stride };
            if strides[letter] != size * stride {
                break;
            }
            (size, outer) = (size * self.sizes[letter], letter);
        }
        let (mut digits, mut offset) = ([0; MAX_LETTERS], 0);
        for (letters, mut rest) in groups.clone().into_iter().zip(at) {
            for letter in letters.rev() {
                (digits[letter], rest) = (rest % self.sizes[letter], rest / self.sizes[letter]);
                offset += digits[letter] * strides[letter];
            }
        }
        // Stretches may be very short, so the other letters are counted on, with no division.
        let mut passed = at[along] % size;
        while !values.is_empty() {
            let (stretch, rest) = values.split_at_mut(values.len().min(size - passed));
            read(dtype, bytes, offset, stride, stretch);
            (offset, passed, values) = (offset - passed * stride, 0, rest);
            for letter in (groups[along].start..outer).rev() {
                (digits[letter], offset) = (digits[letter] + 1, offset + strides[letter]);
                if digits[letter] < self.sizes[letter] {
                    break;
                }
                (digits[letter], offset) = (0, offset - self.sizes[letter] * strides[letter]);
            }
        }
    }
}

pub fn run(map: &Map, mut call: CpuCall<'_>) {
    let sizes = map.sizes(&call);
    let dtype = call.dtype("out");
    let counts @ [elements, _] = map.counts(&sizes);
    let out = call.write::<u8>("out");
    if elements == 0 {
        return;
    }
    let bound = std::array::from_fn(|i| {
        let mut strides = [0; MAX_LETTERS];
        let mut stride = 1;
        map.operands[i]
            .as_ref()?
            .iter()
            .rev()
            .for_each(|&letter| (strides[letter], stride) = (stride, stride * sizes[letter]));
        Some((call.dtype(OPERANDS[i]), call.read::<u8>(OPERANDS[i]), strides))
    });
    let width = out.len() / elements;
    // The flags are copied, since they may be what is written.
    let mask = call.mask().map(|mask| {
        (mask, if mask.flags == "out" { out.to_vec() } else { call.read::<u8>(mask.flags).to_vec() })
    });
    let mask = mask.filter(|(_, flags)| flags.contains(&0));
    let wanted = |element: usize| {
        mask.as_ref().is_none_or(|(mask, flags)| flags[element / mask.stride % mask.fits] != 0)
    };
    let operands = Operands { sizes, kept: map.kept(), bound };
    if map.reduces() {
        return write(dtype, out, 0, reduce(map, &operands, counts, call.workspace()), wanted);
    }
    out.par_chunks_mut(GRAIN * width).enumerate().for_each(|(chunk, out)| {
        let mut scratch = Vec::new();
        let count = out.len() / width;
        for first in (0..count).step_by(RUN) {
            let values =
                map.formula.evaluate(
                    RUN.min(count - first),
                    &mut scratch,
                    &|operand, values| match operand {
                        OUT => read(dtype, out, first, 1, values),
                        _ => operands.load(operand, [chunk * GRAIN + first, 0], 0, values),
                    },
                );
            write(dtype, out, first, values, |i| wanted(chunk * GRAIN + i));
        }
    });
}

fn reduce<'w>(
    map: &Map,
    operands: &Operands,
    counts @ [elements, terms]: [usize; 2],
    partials: &'w mut [f64],
) -> &'w [f64] {
    let combine = |total: f64, value: f64| match map.reduce {
        Reduce::Sum => total + value,
        Reduce::Max => larger(total, value),
        Reduce::Min => smaller(total, value),
    };
    // Runs go the way that memory does, unless they would be too short.
    let along_terms = elements < 16 || (terms >= 16 && map.terms_are_adjacent(&operands.sizes));
    let share = terms.div_ceil(parts(counts));
    let group = if along_terms { GRAIN.div_ceil(share.max(1)) } else { RUN };
    partials.par_chunks_mut(elements).enumerate().for_each(|(part, totals)| {
        totals.par_chunks_mut(group).enumerate().for_each(|(chunk, totals)| {
            totals.fill(map.reduce.identity());
            let mut scratch = Vec::new();
            let load_at = |at: [usize; 2]| {
                move |operand: usize, values: &mut [f64]| {
                    operands.load(operand, at, along_terms.into(), values)
                }
            };
            let part_terms = part * share..terms.min((part + 1) * share);
            if along_terms {
                for (element, total) in (chunk * group..).zip(totals) {
                    for term in part_terms.clone().step_by(RUN) {
                        let values = map.formula.evaluate(
                            RUN.min(part_terms.end - term),
                            &mut scratch,
                            &load_at([element, term]),
                        );
                        *total = combine(*total, values.iter().copied().fold(map.reduce.identity(), combine));
                    }
                }
            } else {
                for term in part_terms {
                    let values =
                        map.formula.evaluate(totals.len(), &mut scratch, &load_at([chunk * group, term]));
                    totals.iter_mut().zip(values).for_each(|(total, &value)| *total = combine(*total, value));
                }
            }
        });
    });
    let (totals, others) = partials.split_at_mut(elements);
    others.chunks(elements).for_each(|other| {
        totals.iter_mut().zip(other).for_each(|(total, &more)| *total = combine(*total, more))
    });
    totals
}

impl Reduce {
    fn identity(self) -> f64 {
        match self {
            Self::Sum => 0.0,
            Self::Max => f64::NEG_INFINITY,
            Self::Min => f64::INFINITY,
        }
    }
}

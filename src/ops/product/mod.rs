//! Products of small matrices and vectors, written with indices: `"ij,fj->fi"` applies one matrix
//! to each fit's vector.

use faer::{Accum, MatMut, MatRef, Par, linalg::matmul::matmul};
use ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder};
use rayon::prelude::*;
use serde::Deserialize;

use super::common::{Scratch, THREADS, source};
use crate::{
    device::{Arg, Cost, GpuSpec, Launch},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Product {
    indices: Indices,
}

#[derive(Deserialize)]
#[serde(try_from = "String")]
struct Indices {
    /// The letters of a, b and c.
    operands: [Vec<char>; 3],
    /// The letter, if any, for each loop of a batched matrix product: batch, row, column, sum.
    loops: [Option<char>; 4],
}

impl TryFrom<String> for Indices {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let refused = |problem: &str| format!("`{text}` {problem}");
        let parts = text.split_once("->").and_then(|(both, c)| both.split_once(',').map(|(a, b)| [a, b, c]));
        let parts = parts.ok_or_else(|| refused("is not of the form `ij,jk->ik`"))?;
        let [a, b, c] = parts.map(|part| part.trim().chars().collect::<Vec<_>>());
        let count = |letters: &[char], letter: &char| letters.iter().filter(|&other| other == letter).count();
        let sound = |letter: &char| {
            let counts = [&a, &b, &c].map(|letters| count(letters, letter));
            letter.is_alphabetic()
                && !counts.iter().any(|&count| count > 1)
                && counts.iter().sum::<usize>() > 1
        };
        if !a.iter().chain(&b).chain(&c).all(sound) {
            return Err(refused("must have each letter in two or three operands, and once in each"));
        }
        let row = c.iter().rev().find(|letter| !b.contains(letter)).copied();
        let column = c.iter().rev().find(|letter| !a.contains(letter)).copied();
        let mut batches = c.iter().copied().filter(|&letter| ![row, column].contains(&Some(letter)));
        let mut sums = a.iter().copied().filter(|letter| !c.contains(letter));
        let loops = [batches.next(), row, column, sums.next()];
        if batches.next().or(sums.next()).is_some() {
            return Err(refused("has more letters than a batch of matrix products"));
        }
        if [&a, &b, &c].iter().any(|letters| letters.iter().skip(1).any(|&letter| Some(letter) == loops[0])) {
            return Err(refused("must have its batch letter first"));
        }
        Ok(Self { operands: [a, b, c], loops })
    }
}

impl Product {
    /// The length of each loop, and each operand's stride in it.
    fn loops(&self, shapes: &Shapes) -> ([usize; 4], [[usize; 4]; 3]) {
        let size = |letter: &char| shapes.dims([letter.encode_utf8(&mut [0; 4])])[0];
        let Indices { operands, loops } = &self.indices;
        let strides = operands.each_ref().map(|letters| {
            let position = |letter: Option<char>| letters.iter().position(|&own| Some(own) == letter);
            loops.map(|letter| position(letter).map_or(0, |i| letters[i + 1..].iter().map(size).product()))
        });
        (loops.map(|letter| letter.as_ref().map_or(1, size)), strides)
    }
}

impl Op for Product {
    fn signature(&self) -> Signature {
        let of = |letters: &Vec<char>| letters.iter().map(char::to_string).collect::<Vec<_>>().join(", ");
        let [a, b, c] = self.indices.operands.each_ref().map(|letters| format!("f64[{}]", of(letters)));
        Signature::new().reads("a", &a).reads("b", &b).writes("c", &c)
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let dense_flops = 2.0 * self.loops(shapes).0.iter().map(|&size| size as f64).product::<f64>();
        Cost {
            dense_flops,
            scattered_flops: 0.0,
            bytes: ["a", "b", "c"].iter().map(|port| shapes.bytes(port) as f64).sum(),
        }
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        let [_, rows, columns, _] = self.loops(shapes).0;
        rows * columns
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let ([batches, rows, columns, terms], [in_a, in_b, in_c]) = self.loops(&call);
        let (a, b, c) = (call.read::<f64>("a"), call.read::<f64>("b"), call.write::<f64>("c"));
        if a.is_empty() || b.is_empty() {
            return c.fill(0.0);
        }
        let product = call.workspace();
        for batch in 0..batches {
            let a = strided(&a[batch * in_a[0]..], [rows, terms], [in_a[1], in_a[3]]);
            let b = strided(&b[batch * in_b[0]..], [terms, columns], [in_b[3], in_b[2]]);
            // Bands of a fixed height, so that the bits do not depend on the number of threads.
            let height = ((1 << 21) / (terms * columns)).max(64);
            product.par_chunks_mut(height * columns).enumerate().for_each(|(i, band)| {
                let count = band.len() / columns;
                let band = MatMut::from_row_major_slice_mut(band, count, columns);
                matmul(band, Accum::Replace, a.subrows(i * height, count), b, 1.0, Par::Seq);
            });
            let shape = (rows, columns).strides((in_c[1].max(1), in_c[2].max(1)));
            let mut c =
                ArrayViewMut2::from_shape(shape, &mut c[batch * in_c[0]..]).expect("the letters span c");
            c.assign(
                &ArrayView2::from_shape((rows, columns), product).expect("the workspace is one product"),
            );
        }
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let ([batches, rows, columns, terms], [a, b, c]) = self.loops(shapes);
        let matmul = Matmul { sizes: [batches, rows, columns, terms], strides: [a, b, c] };
        let mut scratch = Scratch::default();
        let launches = matmul.launches(["a", "b", "c"].map(Into::into), &mut scratch, gpu);
        Some(scratch.kernels(launches))
    }
}

/// A batch of strided matrix products.
pub struct Matmul {
    /// The length of each loop: batch, row, column, sum.
    pub sizes: [usize; 4],
    /// The stride of a, b and c in each loop.
    pub strides: [[usize; 4]; 3],
}

impl Matmul {
    pub fn launches(&self, operands: [Arg; 3], _: &mut Scratch, _: &GpuSpec) -> Vec<Launch> {
        let Self { sizes: [batches, rows, columns, terms], strides: [a, b, c] } = *self;
        let grid = [rows.div_ceil(32) * columns.div_ceil(32) * batches, 1, 1];
        let launch = source("product", include_str!("kernel.cu")).launch("product", grid, THREADS);
        let launch = launch.args(operands).args([rows, columns, terms]);
        vec![launch.args([a[0], a[1], a[3], b[0], b[2], b[3], c[0], c[1], c[2]])]
    }
}

/// With the batch letter first, each matrix is contiguous by rows or by columns.
fn strided(data: &[f64], [rows, columns]: [usize; 2], [down, across]: [usize; 2]) -> MatRef<'_, f64> {
    if columns == 1 || across == 1 {
        MatRef::from_row_major_slice_with_stride(data, rows, columns, down.max(columns))
    } else {
        MatRef::from_column_major_slice_with_stride(data, rows, columns, across.max(rows))
    }
}

//! Products of matrices and vectors, written with indices: `"ij,fj->fi"` applies one matrix to each
//! fit's vector. The letter n stands for the rows of the data.

mod cpu;
mod cuda;

use serde::Deserialize;

use crate::{
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::Scratch,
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
    /// The letters for each loop of a batched matrix product: batch, row, column, sum. Only the first may have several.
    loops: [Vec<char>; 4],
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
        let batch =
            Vec::from_iter(c.iter().copied().filter(|&letter| ![row, column].contains(&Some(letter))));
        let sum = Vec::from_iter(a.iter().copied().filter(|letter| !c.contains(letter)));
        if sum.len() > 1 {
            return Err(refused("has more letters than a batch of matrix products"));
        }
        let is_sound = |letters: &&Vec<char>| {
            letters.starts_with(&batch) || !letters.iter().any(|letter| batch.contains(letter))
        };
        if ![&a, &b, &c].iter().all(is_sound) {
            return Err(refused(
                "must have its batch letters first, and all or none of them in each operand",
            ));
        }
        Ok(Self { operands: [a, b, c], loops: [batch, Vec::from_iter(row), Vec::from_iter(column), sum] })
    }
}

impl Product {
    fn matmul(&self, shapes: &Shapes) -> Matmul {
        let size = |letter: &char| shapes.dims([letter.encode_utf8(&mut [0; 4])])[0];
        let Indices { operands, loops } = &self.indices;
        let strides = operands.each_ref().map(|letters| {
            let position =
                |of_loop: &Vec<char>| letters.iter().position(|letter| Some(letter) == of_loop.last());
            loops
                .each_ref()
                .map(|of_loop| position(of_loop).map_or(0, |i| letters[i + 1..].iter().map(size).product()))
        });
        Matmul::new(loops.each_ref().map(|of_loop| of_loop.iter().map(size).product()), strides)
    }
}

impl Op for Product {
    fn signature(&self) -> Signature {
        let of = |letters: &Vec<char>| letters.iter().map(char::to_string).collect::<Vec<_>>().join(", ");
        let [a, b, c] = self.indices.operands.each_ref().map(|letters| format!("f64[{}]", of(letters)));
        let operands = Signature::new().reads("a", &a).reads("b", &b);
        match self.indices.operands.each_ref().map(|letters| letters.contains(&'n')) {
            [.., true] => operands.combines("c", &c, Combine::PerRow),
            [true, ..] => operands.combines("c", &c, Combine::Sum),
            _ => operands.writes("c", &c),
        }
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let dense_flops = 2.0 * self.matmul(shapes).sizes.iter().map(|&size| size as f64).product::<f64>();
        Cost {
            dense_flops,
            scattered_flops: 0.0,
            bytes: ["a", "b", "c"].iter().map(|port| shapes.bytes(port) as f64).sum(),
        }
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        self.matmul(shapes).cpu_workspace()
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        self.matmul(&call).run([call.read("a"), call.read("b")], call.write("c"), call.workspace());
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        let mut scratch = Scratch::default();
        let launches = self.matmul(shapes).launches(["a", "b", "c"].map(Into::into), &mut scratch, gpu);
        Some(scratch.kernels(launches))
    }
}

/// A batch of matrix products. Each matrix is contiguous, and c is so by rows.
#[derive(Clone, Copy)]
pub struct Matmul {
    /// The length of each loop: batch, row, column, sum.
    sizes: [usize; 4],
    /// The stride of a and of b in each loop.
    strides: [[usize; 4]; 2],
    /// Whether a and b have changed places, to find cᵀ = bᵀaᵀ.
    swapped: bool,
}

impl Matmul {
    /// `strides` are those of a, b and c, each of which may be contiguous by rows or by columns.
    pub fn new(sizes: [usize; 4], [a, b, c]: [[usize; 4]; 3]) -> Self {
        let given = Self { sizes, strides: [a, b], swapped: false };
        let product = if sizes[1] > 1 && sizes[2] > 1 && c[2] != 1 { given.transposed() } else { given };
        let [batch, rows, columns, terms] = product.sizes;
        let [a, b] = product.strides;
        // With one b for all, a batch of a's is one taller matrix.
        if b[0] == 0 && (a[3] == 1 || terms == 1) && a[0] == rows * terms {
            return Self {
                sizes: [1, batch * rows, columns, terms],
                strides: [[0, terms, 0, 1], b],
                ..product
            };
        }
        product
    }

    fn transposed(self) -> Self {
        let turn = |[batch, row, column, sum]: [usize; 4]| [batch, column, row, sum];
        Self {
            sizes: turn(self.sizes),
            strides: [self.strides[1], self.strides[0]].map(turn),
            swapped: !self.swapped,
        }
    }

    /// Whether a and b are stored by columns.
    fn by_columns(&self) -> [bool; 2] {
        let [_, _, columns, terms] = self.sizes;
        let [a, b] = self.strides;
        [terms > 1 && a[3] != 1, columns > 1 && b[2] != 1]
    }

    fn ordered<T>(&self, [a, b]: [T; 2]) -> [T; 2] {
        if self.swapped { [b, a] } else { [a, b] }
    }
}

//! The glue between a solver's heavy steps: a formula of each element, and perhaps a reduction of that.
//!
//! `indices` such as `"fi,f->f"` give the operands' shapes and the result's. An operand is repeated along
//! the letters that it lacks, and the letters that the result lacks are reduced. With no `indices`, all
//! have one shape. The letter f stands for the fits, and n for the rows of the data.

mod cpu;
mod cuda;
mod formula;

use formula::{Formula, OPERANDS};
use serde::Deserialize;

use crate::{
    device::{Cost, GpuSpec},
    graph::{Combine, CpuCall, Kernels, Op, Shapes, Signature},
};

/// The index of `out` among the operands.
const OUT: usize = OPERANDS.len() - 1;

const MAX_LETTERS: usize = 4;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Params {
    formula: String,
    indices: Option<String>,
    reduce: Option<Reduce>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Reduce {
    Sum,
    Max,
    Min,
}

#[derive(Deserialize)]
#[serde(try_from = "Params")]
pub struct Map {
    formula: Formula,
    reduce: Reduce,
    /// The result's letters, and then the reduced ones. With no `indices` there is one, a space.
    letters: Vec<char>,
    /// By operand, the positions in `letters` of its dimensions, if it is used. `out` always is.
    operands: [Option<Vec<usize>>; OPERANDS.len()],
}

impl TryFrom<Params> for Map {
    type Error = String;

    fn try_from(Params { formula, indices, reduce }: Params) -> Result<Self, String> {
        let formula = formula::parse(&formula)?;
        let mut lists: [Option<Vec<char>>; OPERANDS.len()] =
            std::array::from_fn(|i| (i == OUT || formula.names[i]).then(|| vec![' ']));
        if let Some(text) = &indices {
            let (given, result) =
                text.split_once("->").ok_or_else(|| format!("`{text}` is not of the form `ij,j->i`"))?;
            let given = Vec::from_iter(given.split(','));
            let letters = |list: &str| Vec::from_iter(list.trim().chars());
            if let Some(i) = (0..=OUT)
                .find(|&i| (i < OUT && formula.names[i]) != (i < given.len()) && (i > 0 || given != [""]))
            {
                return Err(format!(
                    "`{text}` and the formula disagree on whether there is an operand `{}`",
                    OPERANDS[i]
                ));
            }
            lists
                .iter_mut()
                .zip(given)
                .filter(|(list, _)| list.is_some())
                .for_each(|(list, given)| *list = Some(letters(given)));
            lists[OUT] = Some(letters(result));
            let is_sound = |list: &Vec<char>| {
                list.iter()
                    .enumerate()
                    .all(|(i, letter)| letter.is_alphabetic() && !list[..i].contains(letter))
            };
            if !lists.iter().flatten().all(is_sound) {
                return Err(format!(
                    "`{text}` must list letters for each operand, with none twice in a list"
                ));
            }
        }
        let result_first = [&lists[OUT]].into_iter().chain(&lists).flatten().flatten().copied();
        let letters = Vec::from_iter(result_first.collect::<indexmap::IndexSet<_>>());
        let position =
            |letter: &char| letters.iter().position(|known| known == letter).expect("it has them all");
        let operands = lists.map(|list| list.map(|list| list.iter().map(position).collect()));
        let map = Self { formula, reduce: reduce.unwrap_or(Reduce::Sum), letters, operands };
        match () {
            () if map.letters.len() > MAX_LETTERS => {
                Err(format!("`indices` may have at most {MAX_LETTERS} different letters"))
            }
            () if reduce.is_some() && !map.reduces() => {
                Err("`reduce` needs `indices` with a letter that the result lacks".into())
            }
            () if map.reduces() && map.formula.names[OUT] => Err("a reduction cannot read `out`".into()),
            () => Ok(map),
        }
    }
}

impl Map {
    /// The number of the result's letters.
    fn kept(&self) -> usize {
        self.operands[OUT].as_ref().map_or(0, Vec::len)
    }

    fn reduces(&self) -> bool {
        self.letters.len() > self.kept()
    }

    fn symbol(letter: char) -> String {
        match letter {
            ' ' => "..".into(),
            'f' => "fits".into(),
            _ => letter.into(),
        }
    }

    /// The size of each letter.
    fn sizes(&self, shapes: &Shapes) -> Vec<usize> {
        let size = |&letter: &char| {
            if letter == ' ' { shapes.elements("out") } else { shapes.dims([&Self::symbol(letter)])[0] }
        };
        self.letters.iter().map(size).collect()
    }

    /// The elements of the result, and the terms of each.
    fn counts(&self, sizes: &[usize]) -> [usize; 2] {
        let (kept, reduced) = sizes.split_at(self.kept());
        [kept, reduced].map(|sizes| sizes.iter().fold(1, |count, &size| size.saturating_mul(count)))
    }

    /// Whether the terms of one element are adjacent in the largest operand.
    fn terms_are_adjacent(&self, sizes: &[usize]) -> bool {
        let count = |positions: &&Vec<usize>| {
            positions.iter().map(|&letter| sizes[letter] as f64).product::<f64>() as usize
        };
        let largest = self.operands[..OUT].iter().flatten().max_by_key(count);
        largest
            .and_then(|positions| positions.iter().rfind(|&&letter| sizes[letter] > 1))
            .is_some_and(|&last| last >= self.kept())
    }
}

impl Op for Map {
    fn signature(&self) -> Signature {
        let of = |positions: &Vec<usize>| {
            format!(
                "number[{}]",
                Vec::from_iter(positions.iter().map(|&i| Self::symbol(self.letters[i]))).join(", ")
            )
        };
        let types = self.operands.each_ref().map(|positions| positions.as_ref().map(of));
        let read = OPERANDS.iter().zip(&types[..OUT]).filter_map(|(port, of)| Some((port, of.as_ref()?)));
        let operands = read.fold(Signature::new(), |signature, (port, of)| signature.reads(port, of));
        let out = types[OUT].as_deref().unwrap_or_default();
        // With no indices every element is on its own, wherever the rows are.
        let signature =
            match (self.letters.iter().position(|letter| ['n', ' '].contains(letter)), self.reduce) {
                (Some(_), _) if self.formula.names[OUT] => operands.updates_rows("out", out),
                _ if self.formula.names[OUT] => operands.updates("out", out),
                (None, _) => operands.writes("out", out),
                (Some(rows), _) if rows < self.kept() => operands.combines("out", out, Combine::PerRow),
                (_, Reduce::Sum) => operands.combines("out", out, Combine::Sum),
                (_, Reduce::Max) => operands.combines("out", out, Combine::Max),
                (_, Reduce::Min) => operands.combines("out", out, Combine::Min),
            };
        signature.masks("out")
    }

    fn cost(&self, shapes: &Shapes) -> Cost {
        let [elements, terms] = self.counts(&self.sizes(shapes)).map(|count| count as f64);
        let bytes =
            OPERANDS.iter().filter(|port| shapes.has(port)).map(|port| shapes.bytes(port) as f64).sum();
        Cost {
            dense_flops: 0.0,
            scattered_flops: elements * terms * (2.0 + 6.0 * self.formula.program.size() as f64),
            bytes,
        }
    }

    fn cpu_workspace(&self, shapes: &Shapes) -> usize {
        cpu::workspace(self, shapes)
    }

    fn cpu(&self, call: CpuCall<'_>) {
        cpu::run(self, call);
    }

    fn cuda(&self, shapes: &Shapes, gpu: &GpuSpec) -> Option<Kernels> {
        Some(cuda::kernels(self, shapes, gpu))
    }
}

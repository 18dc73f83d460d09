//! Lays out a sparse arrow, with the fill that its factor needs.

use ndarray::{Array1, Array2};
use rayon::prelude::*;

use super::Lower;
use crate::{Error, Result, Value};

/// Where a symmetric matrix is not zero, in the form that `sparse-schur` and its parts take.
///
/// Its unknowns come in nodes, such as a point's three coordinates. Each node is dense, and so is the part between two
/// that are coupled. The entries are those of the lower triangle, column by column.
#[derive(Clone, Debug)]
pub struct Pattern {
    /// Each node's first unknown, and then the number of unknowns.
    firsts: Vec<usize>,
    starts: Vec<i32>,
    rows: Vec<i32>,
    blocks: Vec<i32>,
}

impl Pattern {
    /// `sizes` has each node's unknowns, and `later` the nodes after it that it is coupled to, in any order and any number of
    /// times. The last `border` nodes make the border, and the others are eliminated in order.
    pub fn new(sizes: &[usize], border: usize, mut later: Vec<Vec<u32>>) -> Result<Self> {
        let tidy = |list: &mut Vec<u32>| {
            list.sort_unstable();
            list.dedup();
        };
        later.par_iter_mut().for_each(tidy);
        let is_later = |(node, list): (usize, &Vec<u32>)| {
            [list.first(), list.last()]
                .into_iter()
                .flatten()
                .all(|&other| (node + 1..sizes.len()).contains(&(other as usize)))
        };
        if later.len() != sizes.len()
            || border > sizes.len()
            || sizes.contains(&0)
            || !later.iter().enumerate().all(is_later)
        {
            return Err(Error::input(
                "pattern",
                "needs a size above 0 for each node, and a list of nodes that come after it",
            ));
        }
        let firsts = totals(sizes.iter().copied());
        let local = sizes.len() - border;
        let mut blocks = vec![0];
        let mut reach = 0;
        let mut is_filled = vec![false; local];
        for node in 0..local {
            let (done, rest) = later.split_at_mut(node + 1);
            let own = &mut done[node];
            if is_filled[node] {
                tidy(own);
            }
            // Eliminating a node couples all that it meets, which the first of those passes on in its turn.
            if let Some(parent) = own.first().map(|&parent| parent as usize).filter(|&parent| parent < local)
            {
                rest[parent - node - 1].extend_from_slice(&own[1..]);
                is_filled[parent] = true;
                reach = reach.max(parent);
            }
            blocks.extend((reach <= node).then_some(firsts[node + 1] as i32));
        }

        let others: Vec<usize> =
            later.par_iter().map(|list| list.iter().map(|&node| sizes[node as usize]).sum()).collect();
        let starts = totals(
            sizes
                .iter()
                .zip(others)
                .flat_map(|(&size, others)| (1..=size).rev().map(move |own| own + others)),
        );
        if let Some(entries) = starts.last().filter(|&&entries| entries > i32::MAX as usize) {
            return Err(Error::input("pattern", format!("has {entries} entries, and can have {}", i32::MAX)));
        }
        let unknowns = |node: usize| firsts[node] as i32..firsts[node + 1] as i32;
        let columns = later.par_iter().enumerate().flat_map_iter(|(node, list)| {
            let below = move || list.iter().flat_map(move |&other| unknowns(other as usize));
            unknowns(node).flat_map(move |column| (column..unknowns(node).end).chain(below()))
        });
        let rows = columns.collect();
        Ok(Self { starts: starts.into_iter().map(|start| start as i32).collect(), rows, blocks, firsts })
    }

    /// The number of unknowns.
    pub fn unknowns(&self) -> usize {
        self.starts.len() - 1
    }

    /// The number of those that are in the border.
    pub fn border(&self) -> usize {
        self.unknowns() - self.blocks[self.blocks.len() - 1] as usize
    }

    /// The number of entries, which is the length of `values`.
    pub fn entries(&self) -> usize {
        self.rows.len()
    }

    /// A node's first unknown.
    pub fn first(&self, node: usize) -> usize {
        self.firsts[node]
    }

    /// The place among the entries of the element between two unknowns, in either order, if it has one.
    pub fn entry(&self, one: usize, other: usize) -> Option<usize> {
        Lower { starts: &self.starts, rows: &self.rows }.between(one, other)
    }

    /// The inputs that describe it, by name.
    pub fn arrays(&self) -> [(&'static str, Value); 5] {
        let local = self.unknowns() - self.border();
        let mut counts = vec![0; self.border()];
        let in_border = |entry: usize| (self.rows[entry] as usize).checked_sub(local);
        (0..self.starts[local] as usize).filter_map(in_border).for_each(|row| counts[row] += 1);
        let starts = totals(counts.into_iter());
        let (mut next, mut listed) = (starts.clone(), vec![[0; 2]; starts[self.border()]]);
        for (column, ends) in self.starts[..=local].windows(2).enumerate() {
            for (entry, row) in
                (ends[0]..ends[1]).filter_map(|entry| Some((entry, in_border(entry as usize)?)))
            {
                listed[next[row]] = [entry, column as i32];
                next[row] += 1;
            }
        }
        let array = |values: &[i32]| Array1::from(values.to_vec()).into();
        [
            ("starts", array(&self.starts)),
            ("rows", array(&self.rows)),
            ("blocks", array(&self.blocks)),
            ("border_starts", Array1::from_iter(starts.into_iter().map(|start| start as i32)).into()),
            ("border_entries", Array2::from(listed).into()),
        ]
    }
}

/// The sum before each count, and then the sum of all.
fn totals(counts: impl Iterator<Item = usize>) -> Vec<usize> {
    let mut totals = vec![0];
    counts.for_each(|count| totals.push(totals[totals.len() - 1] + count));
    totals
}

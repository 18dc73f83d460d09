//! Random effects that are solved as a sparse arrow: those that are correlated, integrated out, or of several large factors.
//!
//! The factor with the most levels and those that it is nested in make the blocks, and the others make the border.

mod choice;
mod rows;

use std::ops::Range;

pub(super) use choice::{Chosen, take};
use faer::{Col, Mat};
use rayon::prelude::*;
pub(crate) use rows::LevelRows;

use super::random::{Effect, FEW_LEVELS, Random};
use crate::{
    Error, Result,
    ops::{Moments, Pattern},
    util::parallel::Sorting,
};

/// An effect that keeps less than this part of its length beside the earlier ones is collinear with them.
const COLLINEAR: f64 = 1e-10;

#[derive(Debug)]
pub(crate) struct Levels {
    pub factors: Vec<Factor>,
    pub terms: Vec<Covariance>,
    pub entries: Vec<Entry>,
    /// They are sorted by the first factor.
    pub rows: LevelRows,
    /// For each of those, its place among the model's rows.
    pub order: Vec<usize>,
    /// W, such that zW has orthonormal columns within each correlated term. An effect is WΛ times standard normal ones.
    pub whitening: Mat<f64>,
    /// The effects and the stand-ins of the first factor, if that is integrated out.
    pub integrated: Moments,
    pub pattern: Pattern,
}

#[derive(Debug)]
pub(crate) struct Factor {
    /// Its columns of z.
    pub columns: Range<usize>,
    /// Each level's node of the pattern.
    pub nodes: Vec<u32>,
    /// The rows of one level after another, and where each level's begin.
    pub members: Vec<i32>,
    pub starts: Vec<usize>,
    /// For each later factor that it is nested in, each of its levels' level of that.
    pub parents: Vec<Option<Vec<u32>>>,
}

/// One term of the formula, whose effects share a block of Λ.
#[derive(Debug)]
pub(crate) struct Covariance {
    pub label: String,
    pub factor: usize,
    pub columns: Range<usize>,
    pub entries: Range<usize>,
}

/// A hyperparameter, and the elements of Λ that it sets.
#[derive(Debug)]
pub(crate) struct Entry {
    /// Unless it is free, it is a standard deviation with this smoothing parameter.
    pub effect: Effect,
    pub is_free: bool,
    pub elements: Vec<(usize, usize)>,
}

/// The hyperparameters of a term whose columns begin at `first`.
fn entries(own: &[Random], first: usize) -> Vec<Entry> {
    let entry = |effect: &Effect, is_free, elements| Entry { effect: effect.clone(), is_free, elements };
    let [only] = own else {
        let triangle = (first..first + own.len()).flat_map(|a| (first..=a).map(move |c| (a, c)));
        return triangle.map(|element| entry(&own[0].effect, true, vec![element])).collect();
    };
    let shared = first + only.term.width() - only.others.len();
    let others = only.others.iter().zip(shared..).map(|(effect, a)| entry(effect, false, vec![(a, a)]));
    [entry(&only.effect, false, (first..shared).map(|a| (a, a)).collect())]
        .into_iter()
        .chain(others)
        .collect()
}

/// Makes the columns of a correlated term orthonormal, by Gram and Schmidt's method.
fn whiten(term: &Covariance, rows: &LevelRows, whitening: &mut Mat<f64>) -> Result<()> {
    let n = rows.z.nrows();
    let mut done = Vec::<Col<f64>>::new();
    for a in term.columns.clone() {
        let mut column = Col::from_fn(n, |row| rows.z[[row, a]]);
        let whole = column.norm_l2();
        for (c, earlier) in term.columns.clone().zip(&done) {
            let shared = earlier.transpose() * &column / n as f64;
            column -= earlier * shared;
            (0..a).for_each(|b| whitening[(b, a)] -= shared * whitening[(b, c)]);
        }
        let length = column.norm_l2();
        if length <= COLLINEAR * whole {
            return Err(Error::input(
                &term.label,
                "has an effect that is collinear with those before it: leave that out",
            ));
        }
        let scale = (n as f64).sqrt() / length;
        (0..=a).for_each(|b| whitening[(b, a)] *= scale);
        done.push(column * scale);
    }
    Ok(())
}

impl Factor {
    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn rows(&self, level: usize) -> impl Iterator<Item = usize> {
        self.members[self.starts[level]..self.starts[level + 1]].iter().map(|&row| row as usize)
    }

    /// Each level's level of another factor, if that is the same in all its rows.
    fn parents_among(&self, levels: &[u32]) -> Option<Vec<u32>> {
        let parent = |level: usize| {
            let first = levels[self.rows(level).next()?];
            self.rows(level).all(|row| levels[row] == first).then_some(first)
        };
        (0..self.count()).into_par_iter().map(parent).collect()
    }
}

/// Numbers the levels of the blocks, each block from its innermost, and then those of the border. Returns the latter's count.
fn number_nodes(factors: &mut [Factor]) -> usize {
    let mut chain = vec![0];
    while let Some(next) = (0..factors.len())
        .find(|&f| factors[chain[chain.len() - 1]].parents[f].is_some() && factors[f].count() > FEW_LEVELS)
    {
        chain.push(next);
    }
    let outermost = chain[chain.len() - 1];
    let mut keys = Vec::new();
    for (f, factor) in factors.iter().enumerate() {
        let block = |level: u32| match &factor.parents[outermost] {
            _ if !chain.contains(&f) => u32::MAX,
            Some(parents) => parents[level as usize],
            None => level,
        };
        keys.extend((0..factor.count() as u32).map(|level| (block(level), f as u32, level)));
    }
    keys.par_sort_unstable();
    (0..).zip(&keys).for_each(|(node, &(_, f, level))| factors[f as usize].nodes[level as usize] = node);
    keys.len() - keys.partition_point(|key| key.0 != u32::MAX)
}

impl Levels {
    /// Also returns what sorts other columns as it sorts the rows.
    pub(super) fn new(Chosen { factors: randoms, is_integrated }: &mut Chosen) -> Result<(Self, Sorting)> {
        let (sorting, _) = Sorting::new(&randoms[0][0].evaluated.places, randoms[0][0].term.cells.len());
        randoms.iter_mut().flatten().for_each(|random| random.evaluated.sort_rows(&sorting));
        let rows = LevelRows::new(&Vec::from_iter(
            randoms
                .iter()
                .map(|own| Vec::from_iter(own.iter().map(|random| (&random.term, &random.evaluated)))),
        ));
        let (n, t) = rows.z.dim();
        if n * randoms.len() > i32::MAX as usize {
            return Err(Error::input(
                "data",
                format!("has {n} rows, and its random effects allow {}", i32::MAX as usize / randoms.len()),
            ));
        }

        let (mut factors, mut terms, mut all_entries) = (Vec::new(), Vec::<Covariance>::new(), Vec::new());
        for (factor, (own, levels)) in randoms.iter().zip(&rows.levels).enumerate() {
            let first = terms.last().map_or(0, |term| term.columns.end);
            let mut next = first;
            for own in own.chunk_by(|a, b| a.term.label == b.term.label) {
                let (start, columns) = (all_entries.len(), next..next + own.len() * own[0].term.width());
                all_entries.extend(entries(own, next));
                next = columns.end;
                terms.push(Covariance {
                    label: own[0].term.label.clone(),
                    factor,
                    columns,
                    entries: start..all_entries.len(),
                });
            }
            let count = own[0].term.cells.len();
            let (by_level, starts) = Sorting::new(levels, count);
            let mut this = Factor {
                columns: first..next,
                nodes: vec![0; count],
                members: by_level.apply(|row| row as i32),
                starts,
                parents: Vec::new(),
            };
            this.parents = rows
                .levels
                .iter()
                .enumerate()
                .map(|(other, levels)| (other > factor).then(|| this.parents_among(levels)).flatten())
                .collect();
            factors.push(this);
        }
        let mut whitening = Mat::identity(t, t);
        terms
            .iter()
            .filter(|term| all_entries[term.entries.start].is_free)
            .try_for_each(|term| whiten(term, &rows, &mut whitening))?;

        // Stand-ins beyond the effects follow the scores where those are not linear. A group has no use for more than its rows.
        let effects = if *is_integrated { factors[0].columns.len() } else { 0 };
        let largest = factors[0].starts.windows(2).map(|ends| ends[1] - ends[0]).max().unwrap_or(0);
        let integrated =
            Moments { effects, rank: if effects == 1 { 4 } else { 3 * effects }.min(largest.max(effects)) };

        let border = number_nodes(&mut factors);
        let nodes = factors.iter().map(Factor::count).sum();
        let (mut sizes, mut later) = (vec![0; nodes], vec![Vec::new(); nodes]);
        for (f, factor) in factors.iter().enumerate() {
            let neighbours = |(level, &node): (usize, &u32)| {
                let others = factors.iter().zip(&rows.levels).enumerate().filter(|(other, _)| *other != f);
                let met = others.flat_map(|(_, (other, levels))| {
                    factor.rows(level).map(|row| other.nodes[levels[row] as usize])
                });
                Vec::from_iter(met.filter(|&other| other > node))
            };
            let lists: Vec<_> = factor.nodes.par_iter().enumerate().map(neighbours).collect();
            let size = if f == 0 && effects > 0 { integrated.rank } else { factor.columns.len() };
            factor
                .nodes
                .iter()
                .zip(lists)
                .for_each(|(&node, list)| (sizes[node as usize], later[node as usize]) = (size, list));
        }
        let pattern = Pattern::new(&sizes, border, later)?;
        let order = sorting.apply(|row| row);
        Ok((
            Self { factors, terms, entries: all_entries, rows, order, whitening, integrated, pattern },
            sorting,
        ))
    }

    /// The slot of a column of z, or the number of slots for the number of columns. Any stand-ins come first.
    pub fn slot(&self, column: usize) -> usize {
        let Moments { effects, rank } = self.integrated;
        if column < effects { column } else { column - effects + rank }
    }

    pub fn slots(&self, factor: &Factor) -> Range<usize> {
        self.slot(factor.columns.start)..self.slot(factor.columns.end)
    }

    /// The first of a level's unknowns, of which it has one for each slot.
    pub fn first(&self, factor: &Factor, level: usize) -> usize {
        self.pattern.first(factor.nodes[level] as usize)
    }

    pub fn is_integrated(&self, term: &Covariance) -> bool {
        term.columns.start < self.integrated.effects
    }

    /// How many of the first entries are those of such terms.
    pub fn integrated_entries(&self) -> usize {
        self.terms
            .iter()
            .take_while(|term| self.is_integrated(term))
            .last()
            .map_or(0, |term| term.entries.end)
    }

    /// Λ, over the columns of z, from each hyperparameter's entry.
    pub fn lambda(&self, values: &[f64]) -> Mat<f64> {
        let mut lambda = Mat::zeros(self.whitening.nrows(), self.whitening.ncols());
        for (entry, &value) in self.entries.iter().zip(values) {
            entry.elements.iter().for_each(|&element| lambda[element] = value);
        }
        lambda
    }
}

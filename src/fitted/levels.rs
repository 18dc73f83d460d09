//! What the random effects of a sparse arrow add to each row's η, and to its variance.

use std::ops::Range;

use faer::MatRef;
use rayon::prelude::*;

use super::{Centred, Estimates};
use crate::{
    inference::levels::{FactorEffects, Meetings},
    linalg::simd::dot,
    model::{LevelRows, Term},
    ops::support::of,
    util::parallel::GRAIN,
};

/// One factor's effects, with its place among all.
#[derive(Clone, Copy)]
pub(super) struct Placed<'a> {
    pub factor: usize,
    own: &'a FactorEffects,
    /// Its first column of z, and the number from there on.
    pub first: usize,
    links: usize,
}

impl Estimates {
    pub(super) fn placed(&self) -> impl Iterator<Item = Placed<'_>> {
        let total: usize = self.levels.iter().map(|own| own.width).sum();
        self.levels.iter().enumerate().scan(0, move |next, (factor, own)| {
            let first = std::mem::replace(next, *next + own.width);
            Some(Placed { factor, own, first, links: total - first })
        })
    }

    /// Each of the factors' terms, with its factor and its effects among that one's.
    pub(super) fn of_levels<'a>(
        &'a self,
        terms: &'a [Vec<Term>],
    ) -> impl Iterator<Item = (&'a Term, Placed<'a>, Range<usize>)> {
        self.placed().zip(terms).flat_map(|(placed, terms)| {
            terms.iter().scan(0, move |next, term| {
                Some((term, placed, std::mem::replace(next, *next + term.width())..*next))
            })
        })
    }

    /// Whether they suit these terms, and so many coefficients. Those from a file may not.
    pub(super) fn suit_levels(&self, terms: &[Vec<Term>], p: usize) -> bool {
        let suits = |(Placed { own, links, .. }, terms): (Placed, &Vec<Term>)| {
            let count = terms.first().map_or(0, |term| term.cells.len());
            let is_effect = |term: &Term| {
                term.random
                    && !term.factors.is_empty()
                    && term.cells.len() == count
                    && term.bases().count() < 2
            };
            let is_whole = |met: &Meetings| {
                self.levels
                    .get(met.factor)
                    .is_some_and(|other| met.gaps.len() == met.pairs.len() * own.width * other.width)
            };
            count > 0
                && own.meetings.iter().all(is_whole)
                && terms.iter().all(is_effect)
                && [&own.effects, &own.cross, &own.links].map(Vec::len)
                    == [1, p, links].map(|size| size * count * own.width)
        };
        let widths = terms.iter().map(|own| own.iter().map(Term::width).sum::<usize>());
        self.levels.iter().map(|own| own.width).eq(widths) && self.placed().zip(terms).all(suits)
    }
}

impl Placed<'_> {
    /// A sum of multiples of a level's effects from the `first` on, and its standard error. A new level has none.
    pub fn combine(&self, level: usize, first: usize, multiples: &[f64]) -> [f64; 2] {
        let place = level * self.own.width + first;
        let Some(effects) = self.own.effects.get(place..).filter(|effects| !effects.is_empty()) else {
            return [0.0; 2];
        };
        let spread = |(a, multiple): (usize, &f64)| {
            multiple * dot(&of(&self.own.links, place + a, self.links)[first..], multiples)
        };
        [dot(effects, multiples), multiples.iter().enumerate().map(spread).sum::<f64>().abs().sqrt()]
    }
}

impl Centred<'_> {
    pub fn with_levels(mut self, rows: &LevelRows) -> Self {
        let (t, z) = (rows.z.ncols(), rows.z.as_slice().expect("it is in C order"));
        let placed = Vec::from_iter(self.estimates.placed());
        for (&Placed { own, first, links, .. }, levels) in placed.iter().zip(&rows.levels) {
            let local =
                self.map * MatRef::from_column_major_slice(&own.cross, self.map.ncols(), own.effects.len());
            let each = (self.eta.to_mut(), self.variance.to_mut(), levels)
                .into_par_iter()
                .with_min_len(GRAIN)
                .enumerate();
            each.for_each(|(row, (eta, variance, &level))| {
                let z = of(z, row, t);
                for Meetings { factor, pairs, gaps } in &own.meetings {
                    let Ok(pair) = pairs.binary_search(&[level, rows.levels[*factor][row]]) else { continue };
                    let other = &z[placed[*factor].first..][..placed[*factor].own.width];
                    let lines = of(gaps, pair, own.width * other.len()).chunks(other.len());
                    *variance +=
                        2.0 * lines.zip(&z[first..]).map(|(line, z)| z * dot(line, other)).sum::<f64>();
                }
                let z = &z[first..];
                for (place, multiple) in (level as usize * own.width..own.effects.len()).zip(&z[..own.width])
                {
                    let (links, cross) = (of(&own.links, place, links), local.col_as_slice(place));
                    let mut shared = dot(&links[own.width..], &z[own.width..]);
                    self.design.each_in_row(row, |column, value| shared += value * cross[column]);
                    *eta += multiple * own.effects[place];
                    *variance += multiple * (dot(links, &z[..own.width]) + 2.0 * shared);
                }
            });
        }
        self
    }
}

//! The posterior of the random effects in a sparse arrow, level by level.

use faer::{Mat, MatRef, Side};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{
    posterior::{Effect, Posterior},
    wald::Verdict,
};
use crate::{
    linalg::simd::{add_scaled, dot},
    model::{
        Levels,
        levels::{Covariance, Factor},
    },
    ops::support::{of, of_mut},
    stats::tail,
    util::parallel,
};

/// The levels that make a task worth handing to another thread.
const GRAIN: usize = 256;

/// The outputs of `graphs/levels-search.toml`, with the unknowns and Λ that they were found at.
pub struct LevelSums<'a> {
    pub unknowns: &'a [f64],
    pub lambda: Mat<f64>,
    pub cross: MatRef<'a, f64>,
    pub cross_inverse: MatRef<'a, f64>,
    pub inverse: &'a [f64],
    pub with_means: MatRef<'a, f64>,
    pub moments: &'a [f64],
    pub accuracy: &'a [[f64; 2]],
    pub moves: MatRef<'a, f64>,
    pub sizes: &'a [f64],
}

pub struct LevelPosterior<'a> {
    pub levels: &'a Levels,
    pub sums: LevelSums<'a>,
    /// For each factor, each level's standard normal effects, and then their covariance over the scale.
    standard: Vec<Vec<f64>>,
}

/// One factor's effects in their own units, as predictions use them. Each is flat, by level and then by effect.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct FactorEffects {
    /// The effects of each level.
    pub width: usize,
    pub effects: Vec<f64>,
    /// Each one's covariance with the coefficients.
    pub cross: Vec<f64>,
    /// Its covariance with its own level's effects, and then with each later factor's: those of the level that it is nested in,
    /// or else their mean over all levels.
    pub links: Vec<f64>,
    /// For each later factor that it is crossed with.
    pub meetings: Vec<Meetings>,
}

/// The pairs of two factors' levels that share a row. Their covariance is far from that with the mean of the second factor.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Meetings {
    /// The second factor.
    pub factor: usize,
    /// In order.
    pub pairs: Vec<[u32; 2]>,
    /// For each pair, and each effect of its first level, what its covariances with the second's add to those in `links`.
    pub gaps: Vec<f64>,
}

impl FactorEffects {
    /// The estimates, with one effect's levels together.
    pub fn by_effect(&self) -> impl Iterator<Item = &f64> {
        (0..self.width).flat_map(|a| self.effects.iter().skip(a).step_by(self.width))
    }
}

impl<'a> LevelPosterior<'a> {
    pub fn new(levels: &'a Levels, sums: LevelSums<'a>) -> Self {
        let mut this = Self { levels, sums, standard: Vec::new() };
        this.standard = levels.factors.iter().map(|factor| this.standardised(factor)).collect();
        this
    }

    fn is_integrated(&self, factor: &Factor) -> bool {
        factor.columns.start < self.levels.integrated.effects
    }

    fn between(&self, one: usize, other: usize) -> f64 {
        self.levels.pattern.entry(one, other).map_or(f64::NAN, |entry| self.sums.inverse[entry])
    }

    /// How much of one of a level's unknowns is in one of its standard effects. An integrated effect follows its stand-ins.
    fn share(&self, factor: &Factor, level: usize, a: usize, unknown: usize) -> f64 {
        let layout = self.levels.integrated;
        match self.is_integrated(factor) {
            true => -self.sums.moments[level * layout.size() + layout.with_stand_in(a, unknown)],
            false => f64::from(a == unknown),
        }
    }

    fn standardised(&self, factor: &Factor) -> Vec<f64> {
        let (d, layout) = (factor.columns.len(), self.levels.integrated);
        let mut all = vec![0.0; factor.count() * d * (1 + d)];
        all.par_chunks_mut(d * (1 + d)).with_min_len(GRAIN).enumerate().for_each(|(level, own)| {
            let (first, (means, block)) = (self.levels.first(factor, level), own.split_at_mut(d));
            let pairs = block.iter_mut().enumerate().map(|(i, value)| (i / d, i % d, value));
            if !self.is_integrated(factor) {
                means.copy_from_slice(&self.sums.unknowns[first..][..d]);
                return pairs.for_each(|(a, c, value)| *value = self.between(first + a, first + c));
            }
            let moments = of(self.sums.moments, level, layout.size());
            means.iter_mut().enumerate().for_each(|(a, mean)| *mean = moments[layout.mean(a)]);
            for (a, c, value) in pairs {
                let stand_ins = (0..layout.rank * layout.rank).map(|i| (i / layout.rank, i % layout.rank));
                let through = |(k, l): (usize, usize)| {
                    self.share(factor, level, a, k)
                        * (self.between(first + k, first + l) - f64::from(k == l))
                        * self.share(factor, level, c, l)
                };
                *value = moments[layout.with(a, c)] + stand_ins.map(through).sum::<f64>();
            }
        });
        all
    }

    /// A term's standard effects at a level, and their covariance.
    fn of_term(&self, term: &Covariance, level: usize) -> (&[f64], MatRef<'_, f64>) {
        let columns = &self.levels.factors[term.factor].columns;
        let (d, first, count) = (columns.len(), term.columns.start - columns.start, term.columns.len());
        let (means, block) = of(&self.standard[term.factor], level, d * (1 + d)).split_at(d);
        (
            &means[first..][..count],
            MatRef::from_row_major_slice(block, d, d).submatrix(first, first, count, count),
        )
    }

    pub fn edf(&self, term: &Covariance) -> f64 {
        let left = |level: usize| {
            self.of_term(term, level)
                .1
                .diagonal()
                .column_vector()
                .iter()
                .map(|variance| 1.0 - variance)
                .sum::<f64>()
        };
        (0..self.levels.factors[term.factor].count()).map(left).sum()
    }

    /// All the unknowns, for the sums that the design's terms need.
    pub fn as_one_effect(&self) -> Effect<'a> {
        let none = MatRef::from_row_major_slice(&[], 0, 0);
        let LevelSums { cross, cross_inverse, .. } = self.sums;
        let edf = self.levels.terms.iter().map(|term| self.edf(term)).sum();
        Effect {
            precision: 1.0,
            estimates: Vec::new(),
            block: none,
            block_inverse: none,
            cross,
            cross_inverse,
            edf,
        }
    }

    /// Wood's test of a random effect, with its levels taken as independent, and Satterthwaite's null distribution.
    pub fn test(&self, term: &Covariance, posterior: &Posterior) -> Option<Verdict> {
        let add = |sums: &mut [f64; 3], part: f64, variance: f64| {
            let weight = (1.0 - variance).max(0.0);
            add_scaled(sums, weight, &[part * part / variance, weight, weight.powi(3)]);
        };
        let of_levels = |levels: std::ops::Range<usize>| {
            let mut sums = [0.0; 3];
            for (means, block) in levels.map(|level| self.of_term(term, level)) {
                if let [only] = means {
                    add(&mut sums, *only, block[(0, 0)]);
                    continue;
                }
                let eigen = block.self_adjoint_eigen(Side::Lower).ok()?;
                (0..means.len()).for_each(|j| {
                    add(&mut sums, eigen.U().col(j).iter().zip(means).map(|(a, b)| a * b).sum(), eigen.S()[j])
                });
            }
            Some(sums)
        };
        let both = |a: Option<[f64; 3]>, b: Option<[f64; 3]>| {
            a.zip(b).map(|(a, b)| std::array::from_fn(|i| a[i] + b[i]))
        };
        let [statistic, mean, squares] =
            parallel::reduce(0..self.levels.factors[term.factor].count(), GRAIN, &of_levels, &both)?;
        let (df, q) = (mean * mean / squares, statistic / posterior.scale * mean / squares);
        (df > 0.0 && q.is_finite())
            .then(|| Verdict::new(df, q, tail(q, df, posterior.residual_df), posterior.residual_df))
    }

    /// The most points that any group's rule has for each effect.
    pub fn quadrature_points(&self) -> Option<usize> {
        self.sums.accuracy.iter().map(|[points, _]| *points as usize).max()
    }

    /// About how many standard errors lie between the estimates of each group's last two rules.
    pub fn quadrature_error(&self) -> f64 {
        self.sums.accuracy.iter().map(|[_, change]| change).sum::<f64>()
            / (self.sums.accuracy.len() as f64).sqrt()
    }

    /// `roots` has the rows of WΛ.
    fn meetings(&self, [f, g]: [usize; 2], roots: &[f64], scale: f64) -> Meetings {
        let levels = self.levels;
        let ([one, other], t) = ([&levels.factors[f], &levels.factors[g]], levels.whitening.ncols());
        let of_level = |level: usize| {
            let mut met =
                Vec::from_iter(one.rows(level).map(|row| [level as u32, levels.rows.levels[g][row]]));
            met.sort_unstable();
            met.dedup();
            met
        };
        let pairs: Vec<_> =
            (0..one.count()).into_par_iter().with_min_len(GRAIN).flat_map_iter(of_level).collect();
        let (d, width) = (one.columns.len(), other.columns.len());
        let mut gaps = vec![0.0; pairs.len() * d * width];
        (gaps.par_chunks_mut(d * width), &pairs).into_par_iter().with_min_len(GRAIN).for_each(
            |(gaps, pair)| {
                let [level, met] = pair.map(|level| level as usize);
                let (first, met) = (levels.first(one, level), levels.first(other, met));
                for (k, c) in (0..levels.slots(one).len()).flat_map(|k| (0..width).map(move |c| (k, c))) {
                    let column = other.columns.start + c;
                    let gap = self.between(first + k, met + c)
                        - self.sums.with_means[(first + k, levels.slot(column))];
                    for (a, gaps) in one.columns.clone().zip(gaps.chunks_mut(width)) {
                        let own = &of(roots, a, t)[one.columns.clone()];
                        let moved =
                            scale * gap * (0..d).map(|b| own[b] * self.share(one, level, b, k)).sum::<f64>();
                        other
                            .columns
                            .clone()
                            .zip(gaps)
                            .for_each(|(e, to)| *to += moved * roots[e * t + column]);
                    }
                }
            },
        );
        Meetings { factor: g, pairs, gaps }
    }

    /// `rotation` takes the working coefficients to those that predictions use.
    pub fn effects(&self, rotation: MatRef<f64>, scale: f64) -> Vec<FactorEffects> {
        let levels = self.levels;
        let root = &levels.whitening * &self.sums.lambda;
        let (t, p) = (root.ncols(), rotation.nrows());
        let rotated = rotation * self.sums.cross_inverse.transpose() * scale;
        let roots = Vec::from_iter((0..t).flat_map(|a| root.row(a).iter().copied()));
        let of_factor = |(f, factor): (usize, &Factor)| {
            let (d, start) = (factor.columns.len(), factor.columns.start);
            let [mut effects, mut cross, mut links] =
                [1, p, t - start].map(|width| vec![0.0; factor.count() * d * width]);
            let crosses = crate::ops::support::split_mut(&mut cross, factor.count());
            let each = (effects.par_chunks_mut(d), crosses, links.par_chunks_mut(d * (t - start)))
                .into_par_iter()
                .with_min_len(GRAIN);
            each.enumerate().for_each_init(
                || vec![0.0; t],
                |standard, (level, (effects, cross, links))| {
                    let (first, (means, block)) =
                        (levels.first(factor, level), of(&self.standard[f], level, d * (1 + d)).split_at(d));
                    for (a, effect) in effects.iter_mut().enumerate() {
                        let own = &of(&roots, start + a, t)[factor.columns.clone()];
                        *effect = dot(own, means);
                        // Its covariance with each standard effect.
                        standard.fill(0.0);
                        (0..d).for_each(|b| add_scaled(&mut standard[start..], own[b], of(block, b, d)));
                        for k in 0..levels.slots(factor).len() {
                            let share: f64 = (0..d).map(|b| own[b] * self.share(factor, level, b, k)).sum();
                            add_scaled(of_mut(cross, a, p), share, rotated.col_as_slice(first + k));
                            for (other, parents) in levels.factors.iter().zip(&factor.parents).skip(f + 1) {
                                let parent = parents
                                    .as_ref()
                                    .map(|parents| levels.first(other, parents[level] as usize));
                                for (c, column) in other.columns.clone().enumerate() {
                                    let with_mean = self.sums.with_means[(first + k, levels.slot(column))];
                                    standard[column] += share
                                        * parent
                                            .map_or(with_mean, |parent| self.between(first + k, parent + c));
                                }
                            }
                        }
                        let line = of_mut(links, a, t - start).iter_mut().zip(start..);
                        line.for_each(|(link, c)| *link = scale * dot(of(&roots, c, t), standard));
                    }
                },
            );
            let crossed = (f + 1..levels.factors.len()).filter(|&g| factor.parents[g].is_none());
            let meetings = crossed.map(|g| self.meetings([f, g], &roots, scale)).collect();
            FactorEffects { width: d, effects, cross, links, meetings }
        };
        levels.factors.iter().enumerate().map(of_factor).collect()
    }
}

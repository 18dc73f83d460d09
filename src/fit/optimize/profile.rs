//! Finds the other minima of the criterion's quadratic surrogate, without reading a row.
//!
//! Once the other coefficients are eliminated, a term's penalised coefficients have an information M and a score c, and
//!
//! ```text
//! 2 reml = constant − cᵀ(M + S)⁻¹c / φ + log|M + S| − log|S|
//! ```
//!
//! With some of the term's λ scaled by one factor, two eigenproblems give that for every factor at once. Of two
//! concurve terms either can carry the curve, so each is also profiled with the other flat.

use std::ops::RangeInclusive;

use faer::{
    Col, Mat, MatRef, Side,
    linalg::solvers::{Llt, Solve},
};
use rayon::prelude::*;

use super::Found;
use crate::{
    fit::problem::Hyperparameters,
    inference::posterior::Posterior,
    linalg::{products::select, simd::leave_vectors},
    model::PenaltyGroup,
    ops::reml::TAIL,
};

/// The spacing of the grid in ρ, and how far it reaches on each side of the start.
const SPACING: f64 = 0.5;
const REACH: f64 = 22.0;

/// A term with more columns than this is not profiled, since that would take longer than its fit.
const MAX_COLUMNS: usize = 500;

/// A tensor product of up to so many columns has the plane of its λ searched too, by lines at these shifts from the start.
const MAX_PLANE_COLUMNS: usize = 150;
const PLANE: RangeInclusive<i32> = -12..=15;

/// A term has taken over another's curve only if changing its λ then gains this much.
const TAKEN_OVER: f64 = 0.02;

/// A search that ends this far from the nearest minimum on a line, and above it, is not in that minimum.
const PLATEAU: f64 = 5.0;

/// Two terms are concurve if their squared canonical correlations add up to this.
const CONCURVE: f64 = 0.5;

/// How far below its upper bound a ρ leaves its term flat, but able to recover.
const FLAT: f64 = 12.0;

/// Another minimum of the surrogate.
pub struct Minimum {
    /// Each ρ that differs from the optimum's, with its value.
    pub changes: Vec<(usize, f64)>,
    /// How much higher the surrogate is there.
    pub excess: f64,
}

/// The penalties that share some columns, and those working columns.
struct Term<'a> {
    group: &'a PenaltyGroup,
    columns: Vec<usize>,
    /// The Cholesky factor of its block of XᵀWX.
    root: Option<Llt<f64>>,
}

/// What the rows say of some coefficients, with all others eliminated.
struct Marginal {
    information: Mat<f64>,
    /// The score, over the square root of the scale.
    score: Col<f64>,
}

/// The surrogate while some of a term's λ are scaled together.
struct Line {
    /// The surrogate's value at a factor of 1.
    value: f64,
    /// For each eigenvector of the penalty that is scaled against M + S: its eigenvalue, and its squared score.
    posterior: Vec<(f64, f64)>,
    /// The scaled penalty's eigenvalues against S.
    prior: Vec<f64>,
}

pub fn other_minima(found: &Found, posterior: &Posterior) -> Vec<Minimum> {
    let Found { problem, optimum, .. } = found;
    let basis = &problem.basis;
    let terms = Vec::from_iter(basis.groups.iter().filter_map(|group| {
        let columns = basis.penalised(group);
        let is_free = group.penalties.iter().any(|&j| problem.hyperparameters.is_free(j));
        let root = |columns: &[usize]| select(posterior.gram, columns, columns).llt(Side::Lower).ok();
        (is_free && columns.len() <= MAX_COLUMNS).then(|| Term { group, root: root(&columns), columns })
    }));
    let is_curved = |term: &Term| term.group.penalties.iter().any(|&j| optimum.edf[j] >= TAIL);
    let of_term = |(place, term): (usize, &Term)| {
        let mut minima = term.minima(found, posterior);
        for (_, other) in terms.iter().enumerate().filter(|(other, _)| *other != place && is_curved(term)) {
            minima.extend(
                term.is_concurve(other, posterior).then(|| term.handed_to(other, found, posterior)).flatten(),
            );
        }
        minima
    };
    terms.par_iter().enumerate().flat_map_iter(of_term).collect()
}

impl Term<'_> {
    /// The minima along each penalty, and along all together, but for the one that the search is in.
    fn minima(&self, found: &Found, posterior: &Posterior) -> Vec<Minimum> {
        let Some(marginal) = Marginal::new(posterior, &self.columns, found) else { return Vec::new() };
        let free = self.free(found);
        let mut minima = Vec::new();
        for scaled in free.chunks(1).chain((free.len() > 1).then_some(&free[..])) {
            let from = self.origin(found, scaled);
            let Some(line) = Line::new(&marginal, self.group, &from, scaled) else { continue };
            let here = (found.optimum.rho[scaled[0]] - from[scaled[0]]).clamp(-REACH, REACH);
            let mut shifts = line.minima();
            let distance = |i: &usize| (shifts[*i] - here).abs();
            let nearest = (0..shifts.len()).min_by(|a, b| distance(a).total_cmp(&distance(b)));
            let Some(nearest) = nearest else { continue };
            let mut min = line.at(here);
            // A search can also stop on a plateau, which is level only to rounding and leads down to that minimum.
            if distance(&nearest) < PLATEAU || min - line.at(shifts[nearest]) < TAKEN_OVER {
                min = min.min(line.at(shifts.remove(nearest)));
            }
            minima.extend(shifts.into_iter().map(|shift| Minimum {
                changes: shifted(found, &from, scaled, shift),
                excess: line.at(shift) - min,
            }));
        }
        if free.len() > 1 && self.columns.len() <= MAX_PLANE_COLUMNS {
            minima.extend(free.iter().filter_map(|&j| self.valleys(j, &marginal, found)).flatten());
        }
        minima
    }

    /// The minima as the term's other λ move together, with this one at its best, but for the one that the search is in.
    fn valleys(&self, penalty: usize, marginal: &Marginal, found: &Found) -> Option<Vec<Minimum>> {
        let Found { problem, optimum, .. } = found;
        let others = Vec::from_iter(self.free(found).into_iter().filter(|&j| j != penalty));
        let now = marginal.value(self.group.penalty(&self.origin(found, &[]), |_| true).as_ref())?;
        let best_at = |across: i32| {
            let mut rho = problem.hyperparameters.start();
            others.iter().for_each(|&j| rho[j] += f64::from(across));
            let line = Line::new(marginal, self.group, &rho, &[penalty])?;
            let along = line.argmin()?;
            let changes =
                [shifted(found, &rho, &[penalty], along), shifted(found, &rho, &others, 0.0)].concat();
            Some(Minimum { changes, excess: line.at(along) - now })
        };
        let floor = PLANE.into_par_iter().filter_map(best_at).collect::<Vec<_>>();
        let mut places = local_minima(floor.iter().map(|minimum| minimum.excess));
        let distance = |place: usize| {
            let gaps = floor[place]
                .changes
                .iter()
                .map(|&(j, rho)| (rho - optimum.rho[j].min(flattened(&problem.hyperparameters, j))).abs());
            gaps.fold(0.0, f64::max)
        };
        // The search's own valley may be level for a long way, and then a point in it has the same value.
        places.retain(|&place| distance(place) > 1.0 && floor[place].excess.abs() > 1e-3);
        let valleys = floor.into_iter().enumerate().filter(|(place, _)| places.contains(place));
        Some(valleys.map(|(_, minimum)| minimum).collect())
    }

    /// The best that another term can do with this one flat, if it takes over the curve.
    fn handed_to(&self, other: &Self, found: &Found, posterior: &Posterior) -> Option<Minimum> {
        let columns = [&other.columns[..], &self.columns].concat();
        let both = Marginal::new(posterior, &columns, found)?;
        let now = both.value(select(posterior.penalty().as_ref(), &columns, &columns).as_ref())?;
        let size = other.columns.len();
        let marginal = Marginal {
            information: both.information.get(..size, ..size).to_owned(),
            score: both.score.get(..size).to_owned(),
        };
        let scaled = other.free(found);
        let line = Line::new(&marginal, other.group, &found.problem.hyperparameters.start(), &scaled)?;
        let shift = line.argmin()?;
        let here = (found.optimum.rho[scaled[0]] - found.problem.hyperparameters[scaled[0]].start)
            .clamp(-REACH, REACH);
        if line.at(here) - line.at(shift) < TAKEN_OVER {
            return None;
        }
        let mut changes = shifted(found, &found.problem.hyperparameters.start(), &scaled, shift);
        changes
            .extend(self.free(found).into_iter().map(|j| (j, flattened(&found.problem.hyperparameters, j))));
        Some(Minimum { changes, excess: line.at(shift) - now })
    }

    fn is_concurve(&self, other: &Self, posterior: &Posterior) -> bool {
        // A block is singular if a term has fewer distinct values than columns, and then nothing rules concurvity out.
        let (Some(left), Some(right)) = (&self.root, &other.root) else { return true };
        let mut cross = select(posterior.gram, &self.columns, &other.columns);
        left.L().solve_lower_triangular_in_place(cross.as_mut());
        right.L().solve_lower_triangular_in_place(cross.as_mut().transpose_mut());
        cross.squared_norm_l2() > CONCURVE
    }

    fn free(&self, found: &Found) -> Vec<usize> {
        self.group.penalties.iter().copied().filter(|&j| found.problem.hyperparameters.is_free(j)).collect()
    }

    /// A point on the line through the optimum, with its λ near enough to the start's for M + S to keep M's digits.
    fn origin(&self, Found { problem, optimum, .. }: &Found, scaled: &[usize]) -> Vec<f64> {
        let mut rho = optimum.rho.clone();
        self.group
            .penalties
            .iter()
            .for_each(|&j| rho[j] = rho[j].min(problem.hyperparameters[j].start + 0.7 * REACH));
        let shift = scaled
            .iter()
            .map(|&j| problem.hyperparameters[j].start - rho[j])
            .fold(f64::NEG_INFINITY, f64::max);
        scaled.iter().for_each(|&j| rho[j] += shift);
        rho
    }
}

/// The ρ at which a penalty's term is flat, but can still recover.
pub fn flattened(hyperparameters: &Hyperparameters, penalty: usize) -> f64 {
    hyperparameters[penalty].bounds.high - FLAT
}

/// Some ρ moved along a line, but no further than to where a term is flat and can still recover.
fn shifted(Found { problem, .. }: &Found, from: &[f64], scaled: &[usize], shift: f64) -> Vec<(usize, f64)> {
    let hyperparameters = &problem.hyperparameters;
    let moved = |j: usize| (from[j] + shift).min(flattened(hyperparameters, j));
    scaled.iter().map(|&j| (j, moved(j).max(hyperparameters[j].bounds.low))).collect()
}

impl Marginal {
    /// With V the block of H⁻¹ and F that of H⁻¹XᵀWX, M = V⁻¹F. That loses no digits, as V⁻¹ − S would.
    fn new(posterior: &Posterior, columns: &[usize], found: &Found) -> Option<Self> {
        let factor = select(posterior.inverse, columns, columns).llt(Side::Lower).ok()?;
        let information = factor.solve(posterior.influence(columns));
        let unit = found.optimum.scale.sqrt();
        Some(Self {
            information: (&information + information.transpose()) * 0.5,
            score: factor.solve(Col::from_fn(columns.len(), |i| posterior.beta[columns[i]] / unit)),
        })
    }

    /// The surrogate under a penalty, less its value with the coefficients at 0.
    fn value(&self, penalty: MatRef<f64>) -> Option<f64> {
        let hessian = (&self.information + penalty).llt(Side::Lower).ok()?;
        let fall = self.score.transpose() * hessian.solve(&self.score);
        Some(log_root(&hessian) - log_root(&penalty.llt(Side::Lower).ok()?) - 0.5 * fall)
    }
}

impl Line {
    fn new(marginal: &Marginal, group: &PenaltyGroup, rho: &[f64], scaled: &[usize]) -> Option<Self> {
        let penalty = group.penalty(rho, |_| true);
        let part = group.penalty(rho, |j| scaled.contains(&j));
        let hessian = (&marginal.information + &penalty).llt(Side::Lower).ok()?;
        let eigen = whitened(&part, &hessian).self_adjoint_eigen(Side::Lower).ok()?;
        let mut score = marginal.score.clone();
        hessian.L().solve_lower_triangular_in_place(score.as_mat_mut());
        let scores = eigen.U().transpose() * score;
        let prior = if scaled.len() == group.penalties.len() {
            vec![1.0; part.nrows()]
        } else {
            whitened(&part, &penalty.llt(Side::Lower).ok()?).self_adjoint_eigenvalues(Side::Lower).ok()?
        };
        Some(Self {
            value: marginal.value(penalty.as_ref())?,
            posterior: (0..part.nrows()).map(|i| (eigen.S()[i].clamp(0.0, 1.0), scores[i].powi(2))).collect(),
            prior: prior.into_iter().map(|share| share.clamp(0.0, 1.0)).collect(),
        })
    }

    /// The surrogate with the λ scaled by the exponential of `shift`.
    fn at(&self, shift: f64) -> f64 {
        let factor = shift.exp();
        let stretch = |share: f64| 1.0 - share + share * factor;
        let fall: f64 =
            self.posterior.iter().map(|&(share, score)| score * (1.0 - stretch(share).recip())).sum();
        // So few stretches have a product that is in range, and one logarithm serves for them all.
        let log_ratio = |(posterior, prior): (&[(f64, f64)], &[f64])| {
            let above: f64 = posterior.iter().map(|own| stretch(own.0)).product();
            (above / prior.iter().copied().map(stretch).product::<f64>()).ln()
        };
        self.value
            + 0.5 * (fall + self.posterior.chunks(10).zip(self.prior.chunks(10)).map(log_ratio).sum::<f64>())
    }

    /// The shifts at which it is least among its neighbours on the grid.
    fn minima(&self) -> Vec<f64> {
        leave_vectors();
        let shifts =
            Vec::from_iter((0..=(2.0 * REACH / SPACING) as u32).map(|i| f64::from(i) * SPACING - REACH));
        local_minima(shifts.iter().map(|&shift| self.at(shift))).into_iter().map(|i| shifts[i]).collect()
    }

    fn argmin(&self) -> Option<f64> {
        self.minima().into_iter().min_by(|a, b| self.at(*a).total_cmp(&self.at(*b)))
    }
}

/// The indices of the local minima of a sequence. Either end may be one.
fn local_minima(values: impl Iterator<Item = f64>) -> Vec<usize> {
    // Far out on the flat side only rounding changes, and would make minima of its own.
    const RISE: f64 = 1e-4;
    let mut minima = Vec::new();
    let mut lowest = Some((f64::INFINITY, 0));
    let mut highest = f64::NEG_INFINITY;
    for (i, value) in values.enumerate() {
        highest = highest.max(value);
        match lowest {
            Some((min, place)) if value > min + RISE => {
                minima.push(place);
                lowest = None;
                highest = value;
            }
            Some((min, _)) if value >= min => {}
            None if value > highest - RISE => {}
            _ => lowest = Some((value, i)),
        }
    }
    minima.extend(lowest.filter(|(min, _)| min.is_finite()).map(|(_, place)| place));
    minima
}

/// L⁻¹AL⁻ᵀ.
fn whitened(matrix: &Mat<f64>, factor: &Llt<f64>) -> Mat<f64> {
    let mut whitened = matrix.clone();
    factor.L().solve_lower_triangular_in_place(whitened.as_mut());
    factor.L().solve_lower_triangular_in_place(whitened.as_mut().transpose_mut());
    whitened
}

/// Half the logarithm of a determinant.
fn log_root(factor: &Llt<f64>) -> f64 {
    factor.L().diagonal().column_vector().iter().map(|pivot| pivot.ln()).sum()
}

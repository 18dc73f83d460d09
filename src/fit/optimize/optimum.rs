//! Where a search ended.

use std::sync::Arc;

use faer::{Mat, MatRef, Side};

use crate::{
    Family,
    fit::{evaluate::Trial, problem::Problem},
    ops::reml::{Entry, Point, Runaway, Search, Table},
};

/// The end of a search, which need not be a [minimum](Self::is_minimum).
#[derive(Clone)]
pub struct Optimum {
    pub rho: Vec<f64>,
    /// The working coefficients, and then the groups' effects.
    pub beta: Vec<f64>,
    /// The family, at this value of any parameter that is estimated.
    pub family: Family,
    /// The criterion and the scale, from the saturated likelihood itself and not from its table.
    pub reml: f64,
    pub scale: f64,
    /// The criterion as the device found it.
    pub point: Point,
    /// For each hyperparameter, the effective degrees of freedom that its penalty could still take away.
    pub edf: Vec<f64>,
    /// For each penalty, about the ratio to it of the floor on the rows' weights, where only those two pin β down.
    pub floor_shares: Vec<f64>,
    /// The criterion's second derivatives in the hyperparameters, as the search knew them.
    pub hessian: Mat<f64>,
    pub iterations: usize,
    /// Whether the hyperparameters converged.
    pub converged: bool,
    /// The table that reaches this end.
    pub(super) saturated: Table,
}

/// The best end that a fit's searches have reached.
#[derive(Clone)]
pub struct Found {
    pub problem: Arc<Problem>,
    pub optimum: Optimum,
    /// Why the first search was taken to fall without limit, if it was. This may still be a local minimum.
    pub runaway: Runaway,
    /// Whether β and the objective are Firth's, at the hyperparameters of the search.
    pub is_firth: bool,
}

impl Optimum {
    pub(super) fn new(
        problem: &Problem,
        search: &Search,
        entries: &[Entry],
        hessian: &[f64],
        beta: Vec<f64>,
    ) -> Self {
        let rho = Vec::from_iter(entries.iter().map(|entry| entry.best.rho));
        let family = problem.family_at(&rho);
        let point = search.best;
        let profiled = problem.profile_scale(&family, point.objective);
        Self {
            converged: search.converged && problem.endless_effect(&rho).is_none(),
            rho,
            beta,
            family,
            reml: point.value + 0.5 * (profiled.value - point.profiled),
            scale: profiled.scale,
            point,
            edf: entries.iter().map(|entry| entry.best.edf).collect(),
            floor_shares: entries.iter().map(|entry| entry.best.floor_share).collect(),
            hessian: MatRef::from_row_major_slice(hessian, entries.len(), entries.len()).to_owned(),
            iterations: search.steps as usize,
            saturated: search.saturated,
        }
    }

    /// Whether both the hyperparameters and the coefficients converged.
    pub fn is_minimum(&self) -> bool {
        self.converged && self.point.converged
    }
}

impl Found {
    /// The covariance of the hyperparameters. One that is fixed, or that the criterion does not depend on, has none.
    pub fn hyperparameter_covariance(&self) -> Mat<f64> {
        let hessian = &self.optimum.hessian;
        let k = hessian.nrows();
        let is_kept = |j: usize| self.problem.hyperparameters.is_free(j) && hessian[(j, j)].abs() > 1e-12;
        let units = Vec::from_iter(
            (0..k).map(|j| if is_kept(j) { hessian[(j, j)].abs().sqrt().recip() } else { 0.0 }),
        );
        let scaled =
            Mat::from_fn(k, k, |j, l| if j == l { 1.0 } else { hessian[(j, l)] * units[j] * units[l] });
        let Ok(eigen) = scaled.self_adjoint_eigen(Side::Lower) else { return Mat::full(k, k, f64::NAN) };
        let root =
            Mat::from_fn(k, k, |j, l| units[j] * eigen.U()[(j, l)] / eigen.S()[l].abs().max(1e-8).sqrt());
        &root * root.transpose()
    }

    /// The end of a fit's first search.
    pub fn new(problem: &Arc<Problem>, mut optimum: Optimum) -> Self {
        let is_separated = problem.initial.is_wholly_separated();
        let runaway =
            if optimum.is_minimum() || is_separated { Runaway::None } else { optimum.point.runaway };
        optimum.converged &= !is_separated;
        Self { problem: problem.clone(), optimum, runaway, is_firth: false }
    }

    /// The same hyperparameters with Firth's β. Its objective is NaN if that did not converge.
    pub fn with_firth(&self, beta: Vec<f64>, objective: f64) -> Self {
        let mut optimum = Optimum { beta, ..self.optimum.clone() };
        (optimum.point.objective, optimum.point.converged) = (objective, objective.is_finite());
        optimum.converged |= !self.problem.settings().is_searching;
        Self { problem: self.problem.clone(), optimum, runaway: self.runaway, is_firth: true }
    }

    /// Whether the first search fell without limit, and no other has found a minimum.
    pub fn has_run_away(&self) -> bool {
        self.runaway != Runaway::None && !self.optimum.is_minimum()
    }

    /// The trial at its optimum, for its place in a batch.
    pub fn trial(&self, place: usize) -> Trial<'_> {
        Trial { place, problem: &self.problem, rho: &self.optimum.rho, beta: &self.optimum.beta }
    }
}

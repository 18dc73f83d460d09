//! Where the search starts. One pass at a guess from y gives a weighted least-squares problem, and
//! that gives the columns to drop, the first ρ and its bounds, and the first β. For a family that is not scalar, the guess
//! is its null model.

use std::sync::{Arc, LazyLock, OnceLock};

use faer::{Col, ColRef, Mat, MatRef, Side};
use indexmap::IndexMap;
use rayon::prelude::*;

use super::{Hyperparameters, Totals};
use crate::{
    Error, Family, Result, Setting, Status,
    fit::Options,
    fitted::Fit,
    inference::{
        estimability::NullSpace,
        separation::{self, Separation},
    },
    likelihood::{Support, Weighting},
    linalg::{aliasing::aliased, products::select, triangles},
    message::message,
    model::Integration,
    model::{Outcome, Penalty, PenaltyGroup, Response, Terms, WorkingBasis},
};

/// A separated coefficient's variance grows by far more than this in a search, and no other's often does.
const LOST: f64 = 200.0;

/// The same, where that alone has to show separation.
const SURELY_LOST: f64 = 1e6;

/// If the first step promises more than this fall in the deviance for each row, H may well be indefinite at its end.
const FAR: f64 = 0.1;

/// A column that keeps less than this part of its sum of squares within the risk sets has only rounding error left.
const CANCELLED: f64 = 1e-12;

/// How far below its balance a penalty on a null space starts. The rest of its smooth can nearly stand in for that space, so
/// at the balance it is already on the criterion's plateau.
const LOOSE: f64 = 10.0;

/// Below this mean, the null model is a better first guess than one from y. A guess that is recentred holds up longer.
const RARE: f64 = 0.05;

/// The sums of a pass at a guess from y, in the design's own columns.
pub struct FirstPass<'a> {
    pub gram: MatRef<'a, f64>,
    pub score: &'a [f64],
    /// For the Cox model, the same before the risk sets' means were taken from the columns.
    pub uncentred: Option<MatRef<'a, f64>>,
}

impl FirstPass<'_> {
    /// A penalty's [`balance`]. Columns that a Cox model's strata explain have only rounding error to balance, until they are uncentred.
    fn balance(&self, basis: &WorkingBasis, terms: &Terms, penalty: &Penalty) -> (f64, f64) {
        let under = |gram| balance(|j| basis.information(gram, terms, j), penalty);
        let own = under(self.gram);
        let is_cancelled = |whole: &(f64, f64)| own.1.is_nan() || own.1 <= whole.1 + CANCELLED.ln();
        self.uncentred.map(under).filter(is_cancelled).unwrap_or(own)
    }
}

/// What the first pass gives a [`Problem`](super::Problem).
pub struct Start {
    pub basis: Arc<WorkingBasis>,
    pub hyperparameters: Hyperparameters,
    pub initial: InitialFit,
}

type Deferred<T> = LazyLock<T, Box<dyn FnOnce() -> T + Send>>;

/// The weighted least-squares fit to a guess from y.
pub struct InitialFit {
    /// The family, with any free parameters at their starting values.
    family: Family,
    /// The guesses for β, one from each pass.
    pub(super) guesses: Vec<Vec<f64>>,
    /// If the deviance is quadratic, a weakly penalised fit, which it is expanded about.
    pub centre: Vec<f64>,
    /// Whether the first guess is too far from the minimum for Newton's steps to be trusted.
    pub is_far: bool,
    /// For the Cox model, Newton's step from the first pass, which is at 0. It is no guess, since it would overshoot for a small
    /// group at high risk.
    pub step_from_zero: Option<Vec<f64>>,
    /// The number of coefficients that no penalty reaches.
    pub unpenalised: usize,
    /// The logarithm of the determinant of their XᵀWX, under the starting weights.
    pub fixed_log_det: f64,
    /// The diagonal of (XᵀWX + S)⁻¹, for the model's coefficients that stand for unpenalised ones.
    /// They are first needed after the search, which need not wait for them.
    variances: Deferred<Vec<(usize, f64)>>,
    /// The length of each working column, under the starting weights.
    lengths: Vec<f64>,
    separation: OnceLock<Option<Separation>>,
    /// The model coefficient that stands for each column dropped, with those of the columns that it is made of.
    pub aliased: IndexMap<usize, Vec<usize>>,
    /// The null vector of each column dropped.
    pub null_space: NullSpace,
}

impl Start {
    /// Solves the first pass's least-squares problem. Each later pass gives a further guess.
    pub fn new(
        outcome: &Outcome,
        mut basis: Arc<WorkingBasis>,
        passes: &[FirstPass],
        totals: &Totals,
        options: &Options,
    ) -> Result<Self> {
        let terms = outcome.terms();
        let response = outcome.response();
        let family = totals.starting.clone();
        if let (Some(label), true) = (terms.outside_labels().next(), response.has_sampling_weights) {
            let problem = message![
                "cannot be fitted with sampling weights, which weights on a 0/1 response are unless all are whole numbers: \
                 those need independent effects, of up to 150 levels, and ",
                Setting::Integration.to(Integration::Laplace)
            ];
            return Err(Error::input(label, problem));
        }

        let balances = || {
            let each = terms.penalties.iter().map(|penalty| passes[0].balance(&basis, terms, penalty));
            passes[0].gram.is_all_finite().then(|| Vec::from_iter(each))
        };
        let (mut gram, Some(balances)) = rayon::join(|| basis.mapped(passes[0].gram), balances) else {
            return Err(Error::Numerical { node: "start".into(), status: Status::not_finite(0) });
        };
        if let Some(uncentred) = passes[0].uncentred.map(|matrix| basis.mapped(matrix)) {
            for j in
                Vec::from_iter((0..basis.size()).filter(|&j| gram[(j, j)] <= CANCELLED * uncentred[(j, j)]))
            {
                gram.row_mut(j).fill(0.0);
                gram.col_mut(j).fill(0.0);
            }
        }
        let aliases = aliased(&gram, &basis.unpenalised);
        let null_space = NullSpace::new(outcome, &family, &basis, &gram, &aliases);
        let origins = |columns: Vec<usize>| columns.into_iter().map(|column| basis.origins[column]).collect();
        let aliased = aliases
            .iter()
            .map(|alias| (basis.origins[alias.column], origins(alias.partners(&gram))))
            .collect();
        if !aliases.is_empty() {
            basis = Arc::new(basis.without(&Vec::from_iter(aliases.iter().map(|alias| alias.column)), terms));
            gram = basis.mapped(passes[0].gram);
        }
        let unpenalised = &basis.unpenalised;
        if basis.size() == 0 && family.has_risk_sets() {
            return Err(Error::input(
                "formula",
                "has no term that varies among the rows at risk of any event",
            ));
        } else if response.count <= unpenalised.len() && (!aliases.is_empty() || !family.has_known_scale()) {
            let count = unpenalised.len() + aliases.len();
            let problem =
                format!("has {} rows, too few for {count} unpenalised coefficients", response.count);
            return Err(Error::input("data", problem));
        }

        let mut hyperparameters = Hyperparameters::default();
        let typical = Vec::from_iter(terms.penalties.iter().enumerate().map(|(j, penalty)| {
            let spread =
                basis.groups.iter().find(|group| group.penalties.contains(&j)).and_then(PenaltyGroup::spread);
            let (typical, overall) = balances[j];
            let typical = if penalty.selects { typical - LOOSE } else { typical };
            hyperparameters.add_smoothing(
                (&penalty.label, penalty.fixed),
                (typical, overall),
                spread,
                options,
            )
        }));
        let rho = hyperparameters.start();
        hyperparameters.add_parameters(response, totals);

        let score = |pass: &FirstPass| basis.mapped_score(pass.score);
        let balanced = factor(basis.penalty(&rho), &gram)?;
        let first_score = score(&passes[0]);
        let mut guesses = vec![solve(&balanced, &first_score)];
        let (mut is_far, mut step_from_zero) = (false, None);
        if let Some(constants) = &totals.constants {
            let null = basis.rotation.transpose() * terms.at_constants(constants.predictors());
            let step = ColRef::from_slice(&guesses[0]);
            is_far = first_score.transpose() * step > FAR * response.count as f64;
            let stepped = (!is_far).then(|| &null + step);
            guesses =
                stepped.into_iter().chain([null]).map(|guess| guess.iter().copied().collect()).collect();
        } else if family.has_risk_sets() {
            step_from_zero = Some(std::mem::replace(&mut guesses[0], vec![0.0; basis.size()]));
        } else if terms.has_intercept() {
            recentre(&mut guesses[0], first_score[0] / gram[(0, 0)], response);
        }
        for pass in &passes[1..] {
            let gram = basis.mapped(pass.gram);
            guesses.push(solve(&factor(basis.penalty(&rho), &gram)?, &score(pass)));
        }
        let centre = match family.is_quadratic() {
            true => solve(&factor(basis.penalty(&typical) * 1e-4, &gram)?, &first_score),
            false => Vec::new(),
        };
        let initial = InitialFit {
            family,
            guesses,
            centre,
            is_far,
            step_from_zero,
            unpenalised: unpenalised.len(),
            fixed_log_det: select(gram.as_ref(), unpenalised, unpenalised)
                .llt(Side::Lower)
                .map_or(f64::NAN, |fixed| {
                    fixed.L().diagonal().column_vector().iter().map(|pivot| 2.0 * pivot.ln()).sum()
                }),
            variances: {
                let basis = basis.clone();
                LazyLock::new(Box::new(move || variances(&basis, &balanced)))
            },
            lengths: gram.diagonal().column_vector().iter().map(|square| square.sqrt()).collect(),
            separation: OnceLock::new(),
            aliased,
            null_space,
        };

        let enough = many_events_each(unpenalised.len(), response.count);
        let is_due = !initial.family.is_scalar() || response.events < enough * unpenalised.len() as f64;
        if is_due {
            initial.test_for_separation(outcome, &basis)?;
        }
        Ok(Self { basis, hyperparameters, initial })
    }
}

impl InitialFit {
    pub(super) fn test_for_separation(&self, outcome: &Outcome, basis: &WorkingBasis) -> Result<bool> {
        let found = separation::find(&outcome.unpacked(), &self.family, basis, &self.lengths)?;
        Ok(self.separation.get_or_init(|| found).is_some())
    }

    pub fn is_tested_for_separation(&self) -> bool {
        self.separation.get().is_some()
    }

    pub fn separation(&self) -> Option<&Separation> {
        self.separation.get()?.as_ref()
    }

    pub fn is_wholly_separated(&self) -> bool {
        self.separation().is_some_and(|separation| separation.is_complete)
    }

    /// Does what was put off until after the search.
    pub fn complete(&self) {
        LazyLock::force(&self.variances);
    }

    /// Whether a fit knows far less of some unpenalised coefficient than the starting weights did.
    pub fn has_lost_information(&self, fit: &Fit) -> bool {
        self.variances.iter().any(|&(j, first)| fit.covariance[[j, j]] > LOST * fit.scale * first)
    }

    /// For a family that is not scalar, any separation that the inverse of a fit's H shows.
    pub fn shown_separation(&self, basis: &WorkingBasis, inverse: MatRef<f64>) -> Option<Separation> {
        let is_lost = |&&(j, first): &&(usize, f64)| {
            let row = basis.to_reported.row(j);
            let entries = Vec::from_iter(row.iter().enumerate().filter(|(_, weight)| **weight != 0.0));
            let terms = entries
                .iter()
                .flat_map(|(i, a)| entries.iter().map(move |(l, b)| *a * *b * inverse[(*i, *l)]));
            terms.sum::<f64>() > SURELY_LOST * first
        };
        let variances = if self.family.is_scalar() { &[][..] } else { &self.variances };
        Separation::shown_by(variances.iter().filter(is_lost).map(|&(j, _)| j).collect())
    }

    pub(super) fn guesses(&self, outcome: &Outcome, null_intercept: f64) -> Vec<Vec<f64>> {
        let response = outcome.response();
        let mut guesses = self.guesses.clone();
        if outcome.terms().has_intercept() && response.family.is_floored() {
            let mut flat = vec![0.0; guesses[0].len()];
            flat[0] = null_intercept;
            // A guess from y takes each 0 for a tenth or so, which is far off if events are rare.
            let is_better = response.mean < if is_recentred(response) { 0.1 * RARE } else { RARE };
            guesses.insert(if is_better { 0 } else { guesses.len() }, flat);
        }
        for (guess, separation) in guesses.iter_mut().zip(self.separation().into_iter().cycle()) {
            guess.iter_mut().zip(&separation.shift).for_each(|(beta, shift)| *beta += shift);
        }
        guesses
    }

    /// The logarithm of the weights in an XᵀWX over the starting weights, in the first column if there is one.
    pub fn log_weight_ratio(&self, gram: MatRef<f64>) -> f64 {
        self.lengths.first().map_or(0.0, |length| (gram[(0, 0)] / length.powi(2)).ln())
    }
}

/// With so many events for each unpenalised coefficient, separation is unusual, and its test is put off until the fit
/// gives cause for it. With more coefficients the test can take as long as the fit, and with more rows as long as a GPU's
/// fits of ten traits, so fewer events will do.
fn many_events_each(coefficients: usize, rows: usize) -> f64 {
    match (coefficients, rows) {
        (..=64, ..=100_000) => 100.0,
        (..=64, _) => 30.0,
        _ => 10.0,
    }
}

/// The variance under a factored Hessian of the model coefficient that stands for each unpenalised one.
fn variances(basis: &WorkingBasis, factor: &Mat<f64>) -> Vec<(usize, f64)> {
    let of_chunk = |working: &[usize]| {
        let origins = Vec::from_iter(working.iter().map(|&j| basis.origins[j]));
        let mut halves = Mat::from_fn(origins.len(), basis.size(), |i, j| basis.to_reported[(origins[i], j)]);
        factor.solve_lower_triangular_in_place(halves.as_mut().transpose_mut());
        Vec::from_iter(origins.into_iter().zip(halves.row_iter().map(|half| half.squared_norm_l2())))
    };
    basis.unpenalised.par_chunks(64).flat_map_iter(of_chunk).collect()
}

fn is_recentred(response: &Response) -> bool {
    let is_plain = response.weights.is_none() && !response.has_offset();
    let [controls, cases] = response.outcomes;
    response.family.support() == Support::Proportion && is_plain && controls.min(cases) >= 1.0
}

/// The first guess for cases and controls is a line through two working responses, which takes no account of how
/// rare cases are. This moves it from its `mean` to the null model's η, and stretches it towards Newton's step from
/// there. The whole step would overshoot for a small group at high risk.
fn recentre(guess: &mut [f64], mean: f64, response: &Response) {
    let family = &response.family;
    let [controls, cases] = response.outcomes;
    if !is_recentred(response) {
        return;
    }
    let [low, high] = [0.0, 1.0]
        .map(|y| family.terms(Weighting::Start, y, 1.0, 0.0))
        .map(|terms| terms.score / terms.weight);
    let null = family.start(response.mean, controls + cases);
    let stretch = (family.mean_and_slope(null).1 * (high - low)).recip().min(2.0);
    guess.iter_mut().for_each(|beta| *beta *= stretch);
    guess[0] += null - stretch * mean;
}

/// The ρ at which a penalty's diagonal balances that of XᵀWX: in the median column, which one in
/// large units cannot sway, and in their traces.
fn balance(diagonal: impl Fn(usize) -> f64, penalty: &Penalty) -> (f64, f64) {
    let columns = penalty.columns.iter().zip(penalty.root.col_iter());
    let mut pairs = Vec::from_iter(columns.map(|(&j, root)| (diagonal(j), root.squared_norm_l2())));
    // A penalty of low rank can be only rounding error in the median column.
    let least = 1e-14 * penalty.root.squared_norm_l2();
    if 2 * pairs.iter().filter(|pair| pair.1 < least).count() >= pairs.len() {
        pairs.retain(|pair| pair.1 >= least);
    }
    let mut ratios = Vec::from_iter(
        pairs.iter().map(|(data, penalty)| (data / penalty).ln()).filter(|ratio| ratio.is_finite()),
    );
    if ratios.is_empty() {
        return (0.0, 0.0);
    }
    ratios.sort_by(f64::total_cmp);
    let median = ratios[(ratios.len() - 1) / 2].midpoint(ratios[ratios.len() / 2]);
    (median, (pairs.iter().map(|pair| pair.0).sum::<f64>() / penalty.root.squared_norm_l2()).ln())
}

/// Puts the Cholesky factor of XᵀWX + S in the lower triangle of S.
fn factor(mut penalty: Mat<f64>, gram: &Mat<f64>) -> Result<Mat<f64>> {
    penalty += gram;
    triangles::factor(penalty.as_mut()).map(|()| penalty).map_err(|pivot| Error::Numerical {
        node: "start".into(),
        status: Status::not_positive_definite(0, pivot + 1, 1.0),
    })
}

fn solve(factor: &Mat<f64>, score: &Col<f64>) -> Vec<f64> {
    let mut solution = score.clone();
    triangles::substitute(factor.as_ref(), false, solution.as_mat_mut());
    triangles::substitute(factor.transpose(), true, solution.as_mat_mut());
    solution.iter().copied().collect()
}

//! Likelihood-ratio tests, for the terms whose Wald tests rest on too few events.
//!
//! Wald's test takes the deviance to be quadratic. Where a few events carry a term's evidence it is far from that, and
//! the p-value can be too small by orders of magnitude. The model is then fitted again without the term, at the same
//! smoothing parameters, by a penalty that holds the term's coefficients at 0.

mod screen;

use std::ops::Range;

use faer::Mat;
use ndarray::{Array1, Array2};
pub(super) use screen::doubtful;

use super::{
    Fit, Test,
    batch::Batch,
    optimize::Found,
    products::array,
    runner::{Purpose, Runner},
    start::Start,
    tails::tail,
};
use crate::{Error, Inputs, Resident, Result, model::Parts};

/// The log λ of a penalty that holds a term at 0, and minus that of one that leaves it alone.
const HELD: f64 = 300.0;

/// A smooth keeps Wood's p-value unless the quadratic makes that too small: at all if it is below `SMALL`, and
/// otherwise by a factor of `GROSS`.
const SMALL: f64 = 1e-3;
const GROSS: f64 = 5.0;

/// A term to be tested by a fit without it.
pub(super) struct Refit {
    /// Its place among the [`terms`].
    term: usize,
    /// The β to start from.
    guess: Vec<f64>,
    /// The rise in the penalised deviance if that were quadratic, over the scale.
    wald: f64,
    is_separated: bool,
    /// Takes a rise in the penalised deviance to a χ² statistic, allowing for the scale and any sampling weights.
    per_deviance: f64,
    null: NullDistribution,
}

/// That of a term's statistic.
struct NullDistribution {
    /// What twice the log of the marginal likelihood loses by the term's penalised part.
    complexity: f64,
    degrees_of_freedom: f64,
    /// The λ that were estimated. Each is infinite about half the time, and otherwise adds a degree of freedom.
    variances: usize,
    residual_df: Option<f64>,
}

/// The model's columns of each term that can be tested: the parametric coefficients, and then the smooths.
fn terms(parts: &Parts) -> impl Iterator<Item = Range<usize>> {
    (0..parts.parametric).map(|j| j..j + 1).chain(parts.smooths.iter().map(|span| span.columns.clone()))
}

/// Runs each fit's refits in turn, and puts their p-values in its summary.
pub(super) async fn calibrate(
    runner: &mut Runner,
    batch: &Batch,
    mut fits: Vec<(&Found, &mut Fit, &[Refit])>,
) -> Result<()> {
    let turns @ 1.. = fits.iter().map(|(_, _, refits)| refits.len()).max().unwrap_or(0) else {
        return Ok(());
    };
    let model = runner.model.clone();
    let start = fits[0].0.start.clone();
    let penalties = with_holds(&model.0, &start);
    let columns = start.penalties() + terms(&model.0).count();
    let mut program = None;
    for turn in 0..turns {
        let _band = runner.searches.band("likelihood ratio", turn + 1);
        let places = Vec::from_iter((0..fits.len()).filter(|&place| turn < fits[place].2.len()));
        let live = batch.only(places.iter().copied());
        let rhos = Vec::from_iter(places.iter().map(|&place| {
            let mut rho = fits[place].0.optimum.rho[..start.penalties()].to_vec();
            rho.resize(columns, -HELD);
            rho[start.penalties() + fits[place].2[turn].term] = HELD;
            rho
        }));
        let rho: Array2<f64> = live.stack(rhos.iter().map(Vec::as_slice));
        let guesses = live.stack(places.iter().map(|&place| &*fits[place].2[turn].guess));
        let inputs = live.with_rows(runner, penalties.clone().with("rho", rho).with("start", guesses));
        let optima = live.stack(places.iter().map(|&place| &*fits[place].0.optimum.rho));
        let inputs = start.with_other_parameters(inputs, &optima, "shape");
        let program = match &program {
            Some(program) => program,
            None => {
                program.insert(runner.program((Purpose::Refit, &live, start.coefficients()), &inputs).await?)
            }
        };
        let shares = match runner.run(program, inputs).await {
            // Only the graphs that take one fit fail as a whole.
            Err(Error::Numerical { .. }) if places.len() == 1 => vec![None],
            outputs => live.shares(outputs?).into_iter().map(Some).collect(),
        };
        for (place, share) in places.into_iter().zip(shares) {
            let (found, fit, refits) = &mut fits[place];
            let objective = match share {
                Some(share) if share.slice::<u8>("converged")?[0] != 0 => share.slice::<f64>("objective")?[0],
                _ => f64::NAN,
            };
            refits[turn].report(objective - found.optimum.point.state.objective, &model.0, fit);
        }
    }
    Ok(())
}

/// The map and the penalties, with one more penalty for each term, which is the identity on its coefficients.
fn with_holds(parts: &Parts, start: &Start) -> Inputs {
    let basis = &start.frame.basis;
    let held = Vec::from_iter(terms(parts).enumerate().flat_map(|(term, columns)| {
        basis.working(&columns).map(move |column| (start.penalties() + term, column))
    }));
    let identity = Mat::from_fn(held.len(), start.coefficients(), |i, j| f64::from(held[i].1 == j));
    let owners = basis.owners.iter().copied().chain(held.iter().map(|&(owner, _)| owner));
    let inputs = Inputs::new()
        .with("roots", &Resident::new(array(&faer::concat![[basis.roots], [identity]])))
        .with("owner", &Resident::new(Array1::from_iter(owners.map(|owner| owner as i64))));
    let unread = ["hessian", "root"]
        .into_iter()
        .chain(parts.groups.iter().flat_map(|_| ["all", "g_t", "d_blocks", "b_blocks"]));
    start.frame.with_map(inputs).keeping(unread)
}

impl Refit {
    /// `rise` is that of the penalised deviance. If the refit failed it is NaN, and then so is the p-value.
    fn report(&self, rise: f64, parts: &Parts, fit: &mut Fit) {
        let statistic = rise * self.per_deviance;
        let p = self.null.tail(statistic);
        if let Some(coefficient) = fit.parametric.get_mut(self.term) {
            coefficient.p = p;
            coefficient.test = Test::LikelihoodRatio;
            return;
        }
        let label = &parts.smooths[self.term - parts.parametric].label;
        let Some(smooth) = fit.smooths.iter_mut().find(|smooth| smooth.label == *label) else { return };
        // About the logarithm of the factor by which the quadratic makes the p-value too small.
        let error = 0.5 * (self.wald - rise / fit.scale);
        let is_misled = error > GROSS.ln() || (smooth.p < SMALL && error > 0.0 && p > smooth.p);
        if self.is_separated || is_misled || p.is_nan() {
            smooth.p = p;
            smooth.test = Test::LikelihoodRatio;
        }
    }
}

impl NullDistribution {
    fn tail(&self, statistic: f64) -> f64 {
        let mut weight = 0.5f64.powi(self.variances as i32);
        let mut p = 0.0;
        for finite in 0..=self.variances {
            let (q, df) = (statistic - self.complexity, self.degrees_of_freedom + finite as f64);
            p += weight * if df > 0.0 { tail(q, df, self.residual_df) } else { f64::from(q <= 0.0) };
            weight *= (self.variances - finite) as f64 / (finite + 1) as f64;
        }
        p
    }
}

//! The tests that a term is zero. Wood (2013) gives one for terms with an unpenalised part, in Biometrika 100,
//! 221–228, and one for the others, in 1005–1010.

use std::ops::Range;

use faer::{ColRef, Mat, Side, linalg::solvers::Solve};

use super::{posterior::Posterior, satterthwaite::Axis};
use crate::{
    linalg::{components::Components, products::select},
    stats::{tail, weighted_tail},
};

/// What a test finds.
pub struct Verdict {
    pub reference_df: f64,
    /// χ² if the scale is known, and F if not.
    pub statistic: f64,
    pub p: f64,
}

impl Verdict {
    pub fn new(rank: f64, chi_squared: f64, p: f64, residual_df: Option<f64>) -> Self {
        Self {
            reference_df: rank,
            statistic: if residual_df.is_some() { chi_squared / rank } else { chi_squared },
            p,
        }
    }
}

/// The test of a term with an unpenalised part.
pub fn smooth_test(posterior: &Posterior, term: Range<usize>, rank: f64) -> Option<Verdict> {
    let Components { variances, lengths, axes } = posterior.components(term.clone())?;
    let values = Vec::from_iter(variances.iter().map(|variance| variance * posterior.scale));
    let sound =
        values.iter().zip(lengths).take_while(|(value, _)| **value > f64::EPSILON.powf(0.9) * values[0]);
    let z = Vec::from_iter(sound.map(|(value, length)| length / value.sqrt()));

    let rank = rank.max(1.0).min(z.len() as f64);
    let integer_rank = rank as usize;
    let fraction = rank.fract();
    let last = *z.get(integer_rank.checked_sub(1)?)?;
    let next = z.get(integer_rank).copied().unwrap_or(0.0);
    let sum = z[..integer_rank].iter().map(|z| z * z).sum::<f64>() + fraction * next * next;
    let cross = (2.0 * fraction * (1.0 - fraction)).sqrt() * last * next;
    let axis = |i: usize| Axis {
        sum: axes.col(i).to_owned(),
        variance: values[i],
        weight: (rank - i as f64).min(1.0),
    };
    let below = posterior.df_by(|own| own.of_axes(term.start, (0..rank.ceil() as usize).map(axis)));
    let p = if fraction == 0.0 {
        tail(sum, rank, below)
    } else {
        let [larger, smaller] =
            [1.0, -1.0].map(|sign| (0.5 * (1.0 + fraction + sign * (1.0 - fraction * fraction).sqrt()), 1.0));
        let terms = [(1.0, integer_rank as f64 - 1.0), larger, smaller];
        let tail = |q: f64| weighted_tail(q, &terms[usize::from(integer_rank == 1)..], below);
        tail(sum + cross).midpoint(tail(sum - cross))
    };
    Some(Verdict::new(rank, sum, p, below))
}

/// A statistic that is a weighted sum of χ² on one degree of freedom, if its term is zero.
pub struct WeightedSum {
    statistic: f64,
    weights: Vec<f64>,
    /// The degrees of freedom of any scale that it is over.
    below: Option<f64>,
}

impl WeightedSum {
    fn p(&self) -> f64 {
        weighted_tail(
            self.statistic,
            &Vec::from_iter(self.weights.iter().map(|&weight| (weight, 1.0))),
            self.below,
        )
    }

    /// As mgcv reports it, with a degree of freedom for each weight.
    pub fn unscaled(self) -> Verdict {
        Verdict::new(self.weights.len() as f64, self.statistic, self.p(), self.below)
    }

    /// As the χ² that has its mean and variance, so that the statistic can be read against its degrees of freedom.
    pub fn matched(self) -> Verdict {
        let [sum, squares] =
            [1, 2].map(|power| self.weights.iter().map(|weight| weight.powi(power)).sum::<f64>());
        Verdict::new(sum * sum / squares, self.statistic * sum / squares, self.p(), self.below)
    }
}

/// The test of a term that is wholly penalised. Other random effects are taken as noise.
pub fn penalised_test(posterior: &Posterior, term: Range<usize>) -> Option<WeightedSum> {
    let (random, fixed) = posterior.others(&term);
    let term = Vec::from_iter(term);
    let information = posterior.with_noise(&random, None) + posterior.penalty();
    let across = select(information.as_ref(), &fixed, &term);
    let solved = select(information.as_ref(), &fixed, &fixed).llt(Side::Lower).ok()?.solve(&across);
    let precision = select(information.as_ref(), &term, &term) - across.transpose() * solved;

    // The estimates' covariance, if the term's true effects are zero.
    let reach = [&term[..], &fixed].concat();
    let inverse = select(posterior.inverse, &reach, &term);
    let shrunk = inverse.transpose() * select(posterior.penalty().as_ref(), &reach, &reach) * &inverse;
    let spread = (select(posterior.unscaled_covariance(), &term, &term) - shrunk)
        .self_adjoint_eigen(Side::Lower)
        .ok()?;
    let root =
        Mat::from_fn(term.len(), term.len(), |i, j| spread.U()[(i, j)] * spread.S()[j].max(0.0).sqrt());
    let values = (root.transpose() * &precision * &root).self_adjoint_eigenvalues(Side::Lower).ok()?;
    let threshold = f64::EPSILON.powf(0.8) * values.last()?;
    let weights = Vec::from_iter(values.into_iter().filter(|&value| value > threshold));

    let beta = ColRef::from_slice(&posterior.beta[term[0]..][..term.len()]);
    let statistic = beta.transpose() * &precision * beta / posterior.scale;
    // A random effect's own variance is what is tested, so its error does not count.
    let below = match posterior.is_random(term[0]) {
        true => posterior.residual_df,
        false => {
            let mean = posterior.scale * weights.iter().sum::<f64>();
            posterior.df_by(|own| own.of_form(term[0], precision.as_ref(), mean))
        }
    };
    Some(WeightedSum { statistic, weights, below })
}

//! One row's deviance and its derivatives. All is worked from η, since μ rounds to 0 or 1 long
//! before the likelihood does. `family.cuh` is the same, line for line.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use serde::Deserialize;

use super::{Distribution, Family, Link};

/// Weights that can vanish stop here, so that separated data leave the Hessian definite.
pub const LEAST_WEIGHT: f64 = 1e-10;

/// The weights W in XᵀWX. `family.cuh` numbers them in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Weights {
    /// Newton's: half the second derivative of the deviance.
    #[default]
    Observed,
    /// Their expectation.
    Fisher,
    /// Fisher's at an η guessed from y, with the score of a linear model about that guess.
    Start,
}

/// A row, before it is multiplied by its prior weight.
#[derive(Clone, Copy)]
pub struct Row {
    pub deviance: f64,
    /// −½ of the deviance's derivative in η.
    pub score: f64,
    pub observed: f64,
    pub fisher: f64,
    /// The derivative of `observed` in η.
    pub slope: f64,
}

/// The logarithm of a probability, and its first three derivatives in η.
type Jet = [f64; 4];

impl Family {
    /// The mean at a linear predictor.
    pub fn mean(&self, eta: f64) -> f64 {
        match self.link {
            Link::Identity => eta,
            Link::Log => eta.exp(),
            Link::Logit => 1.0 / (1.0 + (-eta).exp()),
            Link::Probit => 0.5 * libm::erfc(-eta * FRAC_1_SQRT_2),
            Link::Cloglog => -(-eta.exp()).exp_m1(),
            Link::Inverse => eta.recip(),
        }
    }

    /// dμ/dη.
    pub(crate) fn mean_slope(&self, eta: f64) -> f64 {
        match self.link {
            Link::Identity => 1.0,
            Link::Log => eta.exp(),
            Link::Logit => self.mean(eta) * self.mean(-eta),
            Link::Probit => (-0.5 * eta * eta).exp() / TAU.sqrt(),
            Link::Cloglog => (eta - eta.exp()).exp(),
            Link::Inverse => -eta.powi(-2),
        }
    }

    /// A row's deviance, score and weight. A prior weight of zero drops the row, whatever its y.
    #[inline(always)]
    pub(crate) fn terms(&self, weights: Weights, y: f64, prior: f64, eta: f64) -> [f64; 3] {
        if prior == 0.0 {
            return [0.0; 3];
        }
        let at = if weights == Weights::Start { self.guess(y, prior) } else { eta };
        let row = self.row(y, prior, at);
        let weight = if weights == Weights::Observed { row.observed } else { row.fisher };
        [row.deviance, row.score + weight * (at - eta), weight].map(|term| prior * term)
    }

    #[inline(always)]
    pub(crate) fn row(&self, y: f64, prior: f64, eta: f64) -> Row {
        match self.distribution {
            Distribution::Gaussian => {
                Row { deviance: (y - eta).powi(2), score: y - eta, observed: 1.0, fisher: 1.0, slope: 0.0 }
            }
            Distribution::Gamma if self.link == Link::Inverse => {
                let (excess, mu) = (y * eta - 1.0, eta.recip());
                let (deviance, weight) = (2.0 * (excess - (y * eta).ln()), mu * mu);
                Row {
                    deviance,
                    score: -excess * mu,
                    observed: weight,
                    fisher: weight,
                    slope: -2.0 * weight * mu,
                }
            }
            Distribution::Negbin => {
                let (theta, mu) = (self.shape.unwrap_or(f64::NAN), eta.exp());
                let (share, rest, gap) = (mu / (mu + theta), theta / (mu + theta), (y - mu) / (mu + theta));
                let log_ratio = if gap > -0.5 { gap.ln_1p() } else { ((y + theta) / (mu + theta)).ln() };
                let own = if y == 0.0 { 0.0 } else { y * (y.ln() - eta) };
                let (deviance, observed) =
                    (2.0 * (own - (y + theta) * log_ratio), (y + theta) * share * rest);
                Row {
                    deviance,
                    score: theta * gap,
                    observed,
                    fisher: theta * share,
                    slope: observed * (rest - share),
                }
                .floored(prior)
            }
            Distribution::Tweedie => {
                let [down, up] = [1.0, 2.0].map(|whole| whole - self.shape.unwrap_or(f64::NAN));
                // The exponential overflows where a row of 0 is nearly separated.
                let falling = if y == 0.0 { 0.0 } else { y * (down * eta).exp() };
                let (rising, z) = ((up * eta).exp(), eta - y.ln());
                let half = match y {
                    0.0 => rising / up,
                    _ => y.powf(up) * ((up * z).exp_m1() / up - (down * z).exp_m1() / down),
                };
                let (observed, slope) =
                    (up * rising - down * falling, up * up * rising - down * down * falling);
                Row { deviance: 2.0 * half, score: falling - rising, observed, fisher: rising, slope }
                    .floored(prior)
            }
            Distribution::Gamma => {
                let z = y.ln() - eta;
                let (score, ratio) = (z.exp_m1(), z.exp());
                Row { deviance: 2.0 * (score - z), score, observed: ratio, fisher: 1.0, slope: -ratio }
            }
            Distribution::Poisson => {
                let (mu, z) = (eta.exp(), eta - y.ln());
                let deviance = 2.0 * if y == 0.0 { mu } else { y * (z.exp_m1() - z) };
                Row { deviance, score: y - mu, observed: mu, fisher: mu, slope: mu }.floored(prior)
            }
            Distribution::Binomial => {
                let (yes, no) = self.log_probabilities(eta);
                let mix = |order: usize| y * yes[order] + (1.0 - y) * no[order];
                let best = if y == 0.0 || y == 1.0 { 0.0 } else { y * y.ln() + (1.0 - y) * (-y).ln_1p() };
                let (deviance, fisher) = (2.0 * (best - mix(0)), -yes[1] * no[1]);
                Row { deviance, score: mix(1), observed: -mix(2), fisher, slope: -mix(3) }.floored(prior)
            }
        }
    }

    /// The terms of Pearson's statistic, (y − μ)² / V, and of Fletcher's correction, (y − μ) V′ / V.
    pub(crate) fn residuals(&self, y: f64, eta: f64) -> [f64; 2] {
        let (mu, shape) = (self.mean(eta), self.shape.unwrap_or(f64::NAN));
        let (variance, derivative) = match self.distribution {
            Distribution::Gaussian => (1.0, 0.0),
            Distribution::Binomial => ((mu * (1.0 - mu)).max(f64::MIN_POSITIVE), 1.0 - 2.0 * mu),
            Distribution::Poisson => (mu.max(f64::MIN_POSITIVE), 1.0),
            Distribution::Gamma => (mu * mu, 2.0 * mu),
            Distribution::Negbin => ((mu + mu * mu / shape).max(f64::MIN_POSITIVE), 1.0 + 2.0 * mu / shape),
            Distribution::Tweedie => (mu.powf(shape).max(f64::MIN_POSITIVE), shape * mu.powf(shape - 1.0)),
        };
        [(y - mu).powi(2) / variance, (y - mu) * derivative / variance]
    }

    /// An η near y, but finite. Any such value serves, so probit borrows logit's.
    pub(crate) fn guess(&self, y: f64, prior: f64) -> f64 {
        let share = (prior * y + 0.5) / (prior + 1.0);
        match (self.distribution, self.link) {
            (_, Link::Identity) => y,
            (_, Link::Inverse) => y.recip(),
            (Distribution::Poisson | Distribution::Negbin, _) => (y + 0.1 / prior.max(1.0)).ln(),
            (Distribution::Tweedie, _) if y == 0.0 => 0.1f64.ln(),
            (_, Link::Log) => y.ln(),
            (_, Link::Logit) => (share / (1.0 - share)).ln(),
            (_, Link::Probit) => (share / (1.0 - share)).ln() / 1.8,
            (_, Link::Cloglog) => (-(-share).ln_1p()).ln(),
        }
    }

    /// log μ and log(1 − μ).
    #[inline(always)]
    fn log_probabilities(&self, eta: f64) -> (Jet, Jet) {
        match self.link {
            Link::Probit => {
                let no = log_normal_cdf(-eta);
                (log_normal_cdf(eta), [no[0], -no[1], no[2], -no[3]])
            }
            Link::Cloglog => {
                let t = eta.clamp(-700.0, 700.0).exp();
                let mu = -(-t).exp_m1();
                let first = t * (-t).exp() / mu;
                let second = first * (1.0 - t - first);
                ([mu.ln(), first, second, second * (1.0 - t - 2.0 * first) - first * t], [-t; 4])
            }
            _ => {
                let small = (-eta.abs()).exp();
                let (log_sum, likelier) = (small.ln_1p(), 1.0 / (1.0 + small));
                let (mu, rest) =
                    if eta > 0.0 { (likelier, small * likelier) } else { (small * likelier, likelier) };
                let (second, third) = (-mu * rest, mu * rest * (mu - rest));
                ([eta.min(0.0) - log_sum, rest, second, third], [-eta.max(0.0) - log_sum, -mu, second, third])
            }
        }
    }
}

impl Row {
    #[inline(always)]
    fn floored(self, prior: f64) -> Self {
        // A tiny rate with a huge exposure as its prior weight is not separation.
        let least = LEAST_WEIGHT / prior.max(1.0);
        if !(self.observed < 2.0 * least || self.fisher < 2.0 * least) {
            return self;
        }
        // A parabola joins the floor to the weight, since a search would stall at a corner.
        let bend = |weight: f64| (0.5 * weight / least).clamp(0.0, 1.0);
        let floor =
            |weight: f64| if weight < 2.0 * least { least * (1.0 + bend(weight).powi(2)) } else { weight };
        let slope = self.slope * bend(self.observed);
        Self { observed: floor(self.observed), fisher: floor(self.fisher), slope, ..self }
    }
}

/// log Φ(x), and its first three derivatives.
pub fn log_normal_cdf(x: f64) -> Jet {
    let log_density = -0.5 * (x * x + TAU.ln());
    // `ratio` is φ/Φ. Far below zero it nears −x, so a continued fraction gives their difference.
    let (value, ratio, excess) = if x < -8.0 {
        let excess = (1..=20).rev().fold(0.0, |rest, k| f64::from(k) / (rest - x));
        (log_density - (excess - x).ln(), excess - x, excess)
    } else {
        let tail = 0.5 * libm::erfc(x.abs() * FRAC_1_SQRT_2);
        let (cdf, value) = if x > 0.0 { (1.0 - tail, (-tail).ln_1p()) } else { (tail, tail.ln()) };
        let ratio = log_density.exp() / cdf;
        (value, ratio, x + ratio)
    };
    [value, ratio, -ratio * excess, ratio * (excess * (excess + ratio) - 1.0)]
}

#[cfg(test)]
mod tests {
    use super::super::FAMILIES;
    use super::*;

    fn families() -> impl Iterator<Item = Family> {
        FAMILIES.into_iter().map(|(distribution, link)| Family { distribution, link, shape: Some(1.3) })
    }

    #[test]
    fn each_quantity_is_the_derivative_of_the_one_before() {
        for family in families() {
            for (y, eta) in [(0.3, -9.0), (0.3, -1.2), (1.0, 0.4), (0.8, 2.0), (0.5, 8.0)] {
                let eta = if family.link == Link::Inverse { f64::abs(eta) } else { eta };
                let [below, at, above] = [-1e-5, 0.0, 1e-5].map(|step| family.row(y, 1.0, eta + step));
                let agrees = |part: fn(&Row) -> f64, want: f64| {
                    let got = (part(&above) - part(&below)) / 2e-5;
                    assert!(
                        (got - want).abs() <= 1e-6 * (1.0 + want.abs()),
                        "{family} at {eta}: {got}, {want}"
                    );
                };
                agrees(|row| row.deviance, -2.0 * at.score);
                agrees(|row| row.score, -at.observed);
                agrees(|row| row.observed, at.slope);
                let slope = (family.mean(eta + 1e-5) - family.mean(eta - 1e-5)) / 2e-5;
                assert!(
                    (family.mean_slope(eta) - slope).abs() <= 1e-6 * (1.0 + slope.abs()),
                    "{family} at {eta}"
                );
            }
        }
    }

    #[test]
    fn a_response_at_its_mean_has_no_deviance_and_fishers_weight() {
        for family in families() {
            let row = family.row(family.mean(0.7), 1.0, 0.7);
            assert!(row.deviance.abs() < 1e-14 && row.score.abs() < 1e-14, "{family}");
            assert!((row.observed - row.fisher).abs() < 1e-14, "{family}");
        }
    }

    #[test]
    fn a_count_of_0_stays_finite_however_low_its_mean() {
        for family in
            families().filter(|family| family.link == Link::Log && family.distribution != Distribution::Gamma)
        {
            let row = family.row(0.0, 1.0, -1e5);
            assert_eq!(
                [row.deviance, row.score, row.observed, row.slope],
                [0.0, 0.0, LEAST_WEIGHT, 0.0],
                "{family}"
            );
        }
    }

    #[test]
    fn the_slope_is_that_of_the_floored_weight() {
        let family: Family = "poisson".parse().unwrap();
        for eta in [-26.0, -23.1, -22.4, -22.2] {
            let [below, at, above] = [-1e-5, 0.0, 1e-5].map(|step| family.row(0.0, 1.0, eta + step));
            assert!(((above.observed - below.observed) / 2e-5 / at.slope - 1.0).abs() < 1e-6, "{eta}");
        }
    }

    #[test]
    fn binomial_tails_stay_finite_and_nan_is_kept() {
        for family in families() {
            assert!(family.row(1.0, 1.0, f64::NAN).deviance.is_nan(), "{family}");
        }
        for family in families().filter(|family| family.distribution == Distribution::Binomial) {
            for (y, eta) in [(0.0, 600.0), (1.0, 1e4), (0.0, -1e4), (1.0, -1e4)] {
                let row = family.row(y, 1.0, eta);
                assert!([row.deviance, row.score, row.fisher, row.slope].iter().all(|term| term.is_finite()));
                assert!(row.observed > 0.0);
            }
        }
    }
}

//! A proportion, whose prior weight is the number of trials.

use std::f64::consts::{FRAC_1_SQRT_2, TAU};

use libm::{erfc, lgamma};

use crate::{
    likelihood::{
        Curvature, Derivatives, Description, Dispersion, Likelihood, Observation, Observations, Row,
        Saturated, Scalar, Support,
    },
    stats::{Jet, log_normal_cdf},
};

/// The binomial likelihood, by its link.
#[derive(Clone, Copy, Debug)]
pub enum Binomial {
    Logit,
    Probit,
    Cloglog,
    Log,
}

pub const LINKS: [Binomial; 4] = [Binomial::Logit, Binomial::Probit, Binomial::Cloglog, Binomial::Log];

impl Binomial {
    /// log μ and log(1 − μ).
    #[inline(always)]
    fn log_probabilities(self, eta: f64) -> (Jet, Jet) {
        match self {
            Self::Logit => {
                let small = (-eta.abs()).exp();
                let log_sum = small.ln_1p();
                let likelier = 1.0 / (1.0 + small);
                let (mu, rest) =
                    if eta > 0.0 { (likelier, small * likelier) } else { (small * likelier, likelier) };
                let yes = Jet {
                    value: eta.min(0.0) - log_sum,
                    first: rest,
                    second: -mu * rest,
                    third: mu * rest * (mu - rest),
                };
                (yes, Jet { value: -eta.max(0.0) - log_sum, first: -mu, ..yes })
            }
            Self::Probit => {
                let no = log_normal_cdf(-eta);
                (log_normal_cdf(eta), Jet { first: -no.first, third: -no.third, ..no })
            }
            Self::Log => {
                let odds = (-eta).exp_m1().recip();
                let second = -odds * (1.0 + odds);
                let no = Jet {
                    value: (-eta.exp_m1()).ln(),
                    first: -odds,
                    second,
                    third: second * (1.0 + 2.0 * odds),
                };
                (Jet { value: eta, first: 1.0, second: 0.0, third: 0.0 }, no)
            }
            Self::Cloglog => {
                let t = eta.clamp(-700.0, 700.0).exp();
                let mu = -(-t).exp_m1();
                let first = t * (-t).exp() / mu;
                let second = first * (1.0 - t - first);
                let yes = Jet {
                    value: mu.ln(),
                    first,
                    second,
                    third: second * (1.0 - t - 2.0 * first) - first * t,
                };
                (yes, Jet { value: -t, first: -t, second: -t, third: -t })
            }
        }
    }
}

impl Likelihood for Binomial {
    fn describe(&self) -> Description {
        Description {
            dispersion: Dispersion::Checked { alternative: None },
            curvature: if matches!(self, Self::Logit) { Curvature::Canonical } else { Curvature::General },
            is_convex: true,
            eta: if matches!(self, Self::Log) {
                Support::Between(f64::NEG_INFINITY, 0.0)
            } else {
                Support::Real
            },
            deviance_shows_bad_data: true,
            ..Description::new("binomial", &format!("{self:?}").to_lowercase(), Support::Proportion)
        }
    }

    #[inline(always)]
    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>) {
        let y = row.y[0];
        let (yes, no) = self.log_probabilities(row.eta[0]);
        let mix = |yes: f64, no: f64| y * yes + (1.0 - y) * no;
        let best = if y == 0.0 || y == 1.0 { 0.0 } else { mix(y.ln(), (-y).ln_1p()) };
        out.set(Scalar {
            deviance: 2.0 * (best - mix(yes.value, no.value)),
            score: mix(yes.first, no.first),
            observed: -mix(yes.second, no.second),
            expected: -yes.first * no.first,
            slope: -mix(yes.third, no.third),
        });
    }

    /// Any η near y serves, so probit borrows logit's.
    fn start(&self, row: Row<'_>, eta: &mut [f64]) {
        let share = (row.prior * row.y[0] + 0.5) / (row.prior + 1.0);
        eta[0] = match self {
            Self::Logit => (share / (1.0 - share)).ln(),
            Self::Probit => (share / (1.0 - share)).ln() / 1.8,
            Self::Cloglog => (-(-share).ln_1p()).ln(),
            Self::Log => share.ln(),
        };
    }

    fn mean(&self, eta: &[f64], gradient: &mut [f64]) -> f64 {
        let eta = eta[0];
        let sigmoid = |eta: f64| 1.0 / (1.0 + (-eta).exp());
        let mean;
        (mean, gradient[0]) = match self {
            Self::Logit => (sigmoid(eta), sigmoid(eta) * sigmoid(-eta)),
            Self::Probit => (0.5 * erfc(-eta * FRAC_1_SQRT_2), (-0.5 * eta * eta).exp() / TAU.sqrt()),
            Self::Cloglog => (-(-eta.exp()).exp_m1(), (eta - eta.exp()).exp()),
            Self::Log => (eta.exp(), eta.exp()),
        };
        mean
    }

    fn cuda(&self) -> Option<String> {
        Some(format!("#define LINK {self:?}\n{}", include_str!("binomial.cuh")))
    }

    fn variance(&self, mean: f64, _: &[f64]) -> (f64, f64) {
        (mean * (1.0 - mean), 1.0 - 2.0 * mean)
    }

    fn saturated(&self, rows: Observations<'_>) -> Saturated {
        let times_log = |count: f64, chance: f64| if count == 0.0 { 0.0 } else { count * chance.ln() };
        let term = |Observation { y, prior, copies }| {
            let trials = (prior / copies).round_ties_even();
            let successes = (prior / copies * y).round_ties_even();
            let ways = lgamma(trials + 1.0) - lgamma(successes + 1.0) - lgamma(trials - successes + 1.0);
            copies * (ways + times_log(successes, y) + times_log(trials - successes, 1.0 - y))
        };
        let constant = rows.iter().filter(|row| row.y != 0.0 && row.y != 1.0).map(term).sum();
        Saturated { constant, nodes: Vec::new() }
    }

    fn tail(&self, depth: f64, _: &[f64]) -> f64 {
        match self {
            Self::Logit | Self::Cloglog | Self::Log => depth,
            Self::Probit => (2.0 * depth).sqrt() + 3.0,
        }
    }
}

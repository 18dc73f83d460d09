//! Quantile functions, which give NaN for arguments out of range.

use statrs::distribution::{Beta, ContinuousCDF, Gamma, Normal, StudentsT};

/// With more degrees of freedom or a larger shape than this, an expansion about the normal is right to a part in 10⁸.
const NEARLY_NORMAL: f64 = 1e4;

fn of<D: ContinuousCDF<f64, f64>, E>(distribution: Result<D, E>, p: f64) -> f64 {
    distribution
        .ok()
        .filter(|_| 0.0 < p && p < 1.0)
        .map_or(f64::NAN, |distribution| distribution.inverse_cdf(p))
}

pub fn normal(p: f64) -> f64 {
    of(Normal::new(0.0, 1.0), p)
}

pub fn student(p: f64, df: f64) -> f64 {
    let z = normal(p);
    match df > NEARLY_NORMAL {
        true => {
            z + z * (z * z + 1.0) / (4.0 * df) + z * (5.0 * z.powi(4) + 16.0 * z * z + 3.0) / (96.0 * df * df)
        }
        false => of(StudentsT::new(0.0, 1.0, df), p),
    }
}

/// For a scale of 1.
pub fn gamma(p: f64, shape: f64) -> f64 {
    let z = normal(p);
    let sd = shape.sqrt();
    match shape > NEARLY_NORMAL {
        true => shape + sd * z + (z * z - 1.0) / 3.0 + z * (z * z - 7.0) / (36.0 * sd),
        false => of(Gamma::new(shape, 1.0), p),
    }
}

pub fn beta(p: f64, a: f64, b: f64) -> f64 {
    of(Beta::new(a, b).ok().filter(|_| (a + b).is_finite()).ok_or(()), p)
}

/// Of some sorted values, by R's default rule.
pub fn of_sample(sorted: &[f64], p: f64) -> f64 {
    let Some(last) = sorted.len().checked_sub(1) else { return f64::NAN };
    let place = p.min(1.0) * last as f64;
    let below = (place + 1e-9) as usize;
    let share = (place - below as f64).max(0.0);
    sorted[below] + share * (sorted[last.min(below + 1)] - sorted[below])
}

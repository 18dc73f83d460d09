//! The test that a smooth is zero (Wood 2013, Biometrika 100, 221–228), and the tails that it needs.

use std::f64::consts::FRAC_PI_2;

use faer::{ColRef, Mat, MatRef, Side};
use statrs::function::{beta::checked_beta_reg, gamma::checked_gamma_ur};

/// P(χ² > q) on `df` degrees of freedom or, if the scale was estimated, the like for F.
pub(super) fn tail(q: f64, df: f64, residual_df: Option<f64>) -> f64 {
    match residual_df {
        _ if q.is_nan() => f64::NAN,
        _ if q <= 0.0 => 1.0,
        _ if q.is_infinite() => 0.0,
        None => checked_gamma_ur(df / 2.0, q / 2.0).unwrap_or(f64::NAN),
        Some(residual) => {
            checked_beta_reg(residual / 2.0, df / 2.0, residual / (residual + q)).unwrap_or(f64::NAN)
        }
    }
}

/// The reference degrees of freedom, the statistic and the p-value, from one term's blocks.
pub(super) fn smooth_test(
    beta: &[f64],
    gram: MatRef<f64>,
    covariance: MatRef<f64>,
    rank: f64,
    residual_df: Option<f64>,
) -> Option<[f64; 3]> {
    let (size, own) = (beta.len(), gram.self_adjoint_eigen(Side::Lower).ok()?);
    let root = Mat::from_fn(size, size, |i, j| own.S()[i].max(0.0).sqrt() * own.U()[(j, i)]);
    let eigen = (&root * covariance * root.transpose()).self_adjoint_eigen(Side::Lower).ok()?;
    let (values, parts) =
        (eigen.S().column_vector(), eigen.U().transpose() * (&root * ColRef::from_slice(beta)));
    let sound = (0..size).rev().take_while(|&i| values[i] > f64::EPSILON.powf(0.9) * values[size - 1]);
    let z: Vec<f64> = sound.map(|i| parts[i] / values[i].sqrt()).collect();

    let rank = rank.max(1.0).min(z.len() as f64);
    let (whole, fraction) = (rank as usize, rank.fract());
    let (last, next) = (*z.get(whole.checked_sub(1)?)?, z.get(whole).copied().unwrap_or(0.0));
    let sum = z[..whole].iter().map(|z| z * z).sum::<f64>() + fraction * next * next;
    let cross = (2.0 * fraction * (1.0 - fraction)).sqrt() * last * next;
    let p = if fraction == 0.0 {
        tail(sum, rank, residual_df)
    } else {
        let rounded = residual_df.map(|df| df.round().max(1.0));
        0.5 * (mixture_tail(sum + cross, whole, fraction, rounded)
            + mixture_tail(sum - cross, whole, fraction, rounded))
    };
    Some([rank, if residual_df.is_some() { sum / rank } else { sum }, p])
}

/// The tail of k − 1 independent χ²₁, plus two more with weights (1 + ν ± √(1 − ν²)) / 2.
///
/// That sum is a χ² on k + 1 degrees of freedom times an average of the weights, over a direction
/// that is uniform on the sphere. Averaging the plain tail over two angles keeps small p accurate.
fn mixture_tail(q: f64, k: usize, nu: f64, residual_df: Option<f64>) -> f64 {
    let midpoints = |count: usize| (0..count).map(move |i| FRAC_PI_2 * (i as f64 + 0.5) / count as f64);
    let on_circle = |share: f64, count: usize| {
        let weight = |angle: f64| {
            1.0 - share + 0.5 * share * (1.0 + nu + (1.0 - nu * nu).sqrt() * (2.0 * angle).cos())
        };
        midpoints(count).map(|angle| tail(q / weight(angle), k as f64 + 1.0, residual_df)).sum::<f64>()
            / count as f64
    };
    if k == 1 {
        return on_circle(1.0, 256);
    }
    // `tilt` is the angle out of the space of the unit weights.
    let density = |tilt: f64| tilt.sin() * tilt.cos().powi(k as i32 - 2);
    let total: f64 = midpoints(48).map(|tilt| density(tilt) * on_circle(tilt.sin().powi(2), 12)).sum();
    total / midpoints(48).map(density).sum::<f64>()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mixture_meets_the_plain_tails_at_whole_ranks() {
        for (k, q, residual_df) in
            [(1, 2.5, None), (2, 9.0, Some(12.0)), (5, 40.0, None), (30, 45.0, Some(200.0))]
        {
            for nu in [0.0, 1.0] {
                let ratio = mixture_tail(q, k, nu, residual_df) / tail(q, k as f64 + nu, residual_df);
                assert!((ratio - 1.0).abs() < 5e-3, "k = {k}, ν = {nu}: {ratio}");
            }
        }
        assert!((tail(1.959964f64.powi(2), 1.0, None) - 0.05).abs() < 1e-7);
        assert!((tail(2.228139f64.powi(2), 1.0, Some(10.0)) - 0.05).abs() < 1e-7);
    }
}

//! Gauss-Hermite rules for a standard normal variable, each with about 1.6 times the points of the last.

use std::sync::LazyLock;

use faer::{Mat, Side};

pub const SIZES: [usize; 8] = [3, 5, 9, 15, 25, 41, 67, 109];

/// The most points in a product of rules.
pub const MAX_POINTS: usize = 15usize.pow(3);

/// Each rule's nodes x, with the logarithm of each one's weight over e^(−x²/2).
pub static RULES: LazyLock<[Vec<[f64; 2]>; 8]> = LazyLock::new(|| SIZES.map(rule));

/// The orthonormal polynomials of this degree and of the one before.
fn polynomials(degree: usize, x: f64) -> [f64; 2] {
    let next = |[this, last]: [f64; 2], k: usize| {
        [(x * this - (k as f64).sqrt() * last) / (k as f64 + 1.0).sqrt(), this]
    };
    (0..degree).fold([1.0, 0.0], next)
}

/// The nodes are eigenvalues (Golub and Welsch 1969). The weights come from the polynomials, since the least are under 10⁻⁸⁰.
fn rule(size: usize) -> Vec<[f64; 2]> {
    let jacobi = Mat::from_fn(size, size, |i, j| if i == j + 1 { (i as f64).sqrt() } else { 0.0 });
    let node = |rough: f64| {
        let [value, last] = polynomials(size, rough);
        let x = rough - value / ((size as f64).sqrt() * last);
        [x, 0.5 * x * x - (size as f64 * polynomials(size, x)[1].powi(2)).ln()]
    };
    jacobi
        .self_adjoint_eigenvalues(Side::Lower)
        .expect("the matrix is finite")
        .into_iter()
        .map(node)
        .collect()
}

/// The same as CUDA source. Each rule's nodes follow those of the last.
pub fn header() -> String {
    let nodes =
        String::from_iter(RULES.iter().flatten().map(|[x, weight]| format!("{{{x:e}, {weight:e}}},")));
    let sizes = String::from_iter(SIZES.map(|size| format!("{size},")));
    format!(
        "constexpr int RULES = {}, MAX_POINTS = {MAX_POINTS};\n__device__ const int SIZES[] = {{{sizes}}};\n\
         __device__ const double NODES[][2] = {{{nodes}}};\n",
        SIZES.len()
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_rule_gives_the_normal_moments() {
        for (rule, (power, want)) in
            RULES.iter().flat_map(|rule| [(0, 1.0), (1, 0.0), (2, 1.0), (4, 3.0)].map(|own| (rule, own)))
        {
            let got: f64 = rule.iter().map(|[x, weight]| (weight - 0.5 * x * x).exp() * x.powi(power)).sum();
            assert!((got - want).abs() < 1e-13, "{} points give {got} for the power {power}", rule.len());
        }
    }
}

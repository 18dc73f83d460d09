//! The digamma function and its derivatives. `functions.cuh` has the twin.

use std::f64::consts::PI;

/// B₂ to B₁₄, which reach rounding from this x on.
const BERNOULLI: [f64; 7] =
    [1.0 / 6.0, -1.0 / 30.0, 1.0 / 42.0, -1.0 / 30.0, 5.0 / 66.0, -691.0 / 2730.0, 7.0 / 6.0];
const LARGE: f64 = 16.0;

/// The derivative of the digamma function of an order from 0 to 4.
pub fn polygamma(order: i32, mut x: f64) -> f64 {
    let sign = if order % 2 == 1 { 1.0 } else { -1.0 };
    if x <= 0.0 {
        let rest = x - x.round_ties_even();
        if rest == 0.0 {
            return if order % 2 == 1 { f64::INFINITY } else { f64::NAN };
        }
        // ψ(x) = ψ(1 − x) − π cot πx, and these are the derivatives of the cotangent.
        let c = (PI * rest).tan().recip();
        let s = 1.0 + c * c;
        let slopes = [c, -s, 2.0 * c * s, -2.0 * s * (1.0 + 3.0 * c * c), 8.0 * c * s * (2.0 + 3.0 * c * c)];
        return -sign * polygamma(order, 1.0 - x) - PI.powi(order + 1) * slopes[order as usize];
    }
    // But for its sign and a factorial it is Σ (x + k)^−(order + 1), whose tail Euler and Maclaurin's formula sums.
    let mut sum = 0.0;
    while x < LARGE {
        sum += x.recip().powi(order + 1);
        x += 1.0;
    }
    let power = x.recip().powi(order);
    let square = x.recip().powi(2);
    sum += if order > 0 { power / f64::from(order) } else { -x.ln() } + 0.5 * power / x;
    let mut term = 0.5 * power * square * f64::from(order + 1);
    for (k, bernoulli) in (1..).zip(BERNOULLI) {
        sum += bernoulli * term;
        term *=
            square * f64::from((2 * k + order) * (2 * k + order + 1)) / f64::from((2 * k + 1) * (2 * k + 2));
    }
    sign * f64::from((1..=order).product::<i32>()) * sum
}

#[cfg(test)]
mod tests {
    #[test]
    fn it_agrees_with_r() {
        // From `psigamma(x, 0:4)`.
        for (x, wanted) in [
            (
                1e-09,
                [
                    -1.00000000057722e+09,
                    9.99999999999999e+17,
                    -2.00000000000000e+27,
                    5.99999999999998e+36,
                    -2.39999999999999e+46,
                ],
            ),
            (
                0.3,
                [
                    -3.50252422220013e+00,
                    1.22453645461077e+01,
                    -7.52725365887260e+01,
                    7.43141764655050e+02,
                    -9.88346855549699e+03,
                ],
            ),
            (
                15.9,
                [
                    2.73454307017577e+00,
                    6.49122815990601e-02,
                    -4.21212869013970e-03,
                    5.46455266763766e-04,
                    -1.06303484956976e-04,
                ],
            ),
            (
                16.1,
                [
                    2.74744200551462e+00,
                    6.40806450424186e-02,
                    -4.10492754191006e-03,
                    5.25734152128346e-04,
                    -1.00964944672470e-04,
                ],
            ),
            (
                30000000.0,
                [
                    1.72167079229598e+01,
                    3.33333338888890e-08,
                    -1.11111114814815e-15,
                    7.40740777777785e-23,
                    -7.40740790123463e-30,
                ],
            ),
            (
                -2.25,
                [
                    4.15858356465797e+00,
                    1.93794105118691e+01,
                    1.23896949774060e+02,
                    1.55845502318872e+03,
                    2.44814799109026e+04,
                ],
            ),
        ] {
            for (order, want) in (0..).zip(wanted) {
                let got = super::polygamma(order, x);
                assert!((got / want - 1.0).abs() < 1e-13, "order {order} at {x}: {got}, not {want}");
            }
        }
    }
}

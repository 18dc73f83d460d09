//! The leading eigenpairs of a symmetric operator, by subspace iteration.
//!
//! A thin plate's eigenvalues fall fast, so few steps are needed. Unlike Lanczos's method, this finds both of a
//! repeated pair, which points on a grid have.

use faer::{Col, Mat, Side};

use super::sample::Twister;

/// The `count` eigenpairs whose values are largest in size, in decreasing order of signed value.
pub fn leading(
    size: usize,
    count: usize,
    apply: impl Fn(&Mat<f64>) -> Mat<f64>,
) -> Option<(Col<f64>, Mat<f64>)> {
    let width = size.min(2 * count + 10);
    let mut twister = Twister::new();
    let mut images = Mat::from_fn(size, width, |_, _| f64::from(twister.word().cast_signed()));
    for _ in 0..200 {
        let frame = images.qr().compute_thin_Q();
        let applied = apply(&frame);
        let small = (frame.transpose() * &applied).self_adjoint_eigen(Side::Lower).ok()?;
        let values = small.S().column_vector();
        let mut order = Vec::from_iter(0..width);
        order.sort_by(|&a, &b| values[b].abs().total_cmp(&values[a].abs()));
        let rounding = 1e-13 * values[order[0]].abs();
        order[..count].sort_by(|&a, &b| values[b].total_cmp(&values[a]));
        let turn = Mat::from_fn(width, width, |i, j| small.U()[(i, order[j])]);
        let values = Col::from_fn(count, |j| values[order[j]]);
        let vectors = frame * turn.subcols(0, count);
        images = applied * turn;
        if (0..count).all(|j| {
            (images.col(j) - vectors.col(j) * values[j]).norm_l2() <= 1e-10 * values[j].abs() + rounding
        }) {
            return Some((values, vectors));
        }
    }
    None
}

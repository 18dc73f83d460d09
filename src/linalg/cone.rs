//! The directions that move no row to the wrong side: the cone of d with aᵢᵀd ≥ 0 for every row aᵢ.
//!
//! At the minimum of Σ max(0, 1 − aᵢᵀd)², the shortfalls rᵢ have Σ rᵢaᵢ = 0. So any direction in the cone leaves the rows
//! with rᵢ > 0 where they are, and lies in their null space. The search goes on in that space with the other rows, until
//! either no row falls short or no space is left.

use faer::{Col, Mat, MatRef, Side, linalg::solvers::Solve};

/// A row, or a singular value, that is below this part of its like is rounding error.
pub const ZERO: f64 = 1e-6;

/// A shortfall above this is no error of the minimisation. If any row falls short, one does so by at least 1.
const SHORT: f64 = 1e-3;

const MAX_NEWTON_STEPS: usize = 200;

pub struct Cone {
    /// Orthonormal columns that span it, with the directions that move no row.
    pub span: Mat<f64>,
    /// It moves each row that any direction in the cone can move, and by at least about 1.
    pub direction: Col<f64>,
}

impl Cone {
    /// A direction in its span that is in no special position, so it moves every row that any can.
    pub fn any_direction(&self) -> Col<f64> {
        &self.span * Col::from_fn(self.span.ncols(), |k| 1.0 + (k as f64 + 2.0).ln().sqrt().fract())
    }
}

/// The cone of the directions that also leave the `fixed` rows where they are. It is `None` if it holds only 0.
pub fn find(rows: MatRef<f64>, fixed: MatRef<f64>) -> Option<Cone> {
    let mut span = null_space(fixed)?;
    let lengths = Vec::from_iter(rows.row_iter().map(|row| row.norm_l2()));
    loop {
        let projected = rows * &span;
        let movable = pick(projected.as_ref(), |i| projected.row(i).norm_l2() > ZERO * lengths[i]);
        let direction = least_shortfall(movable.as_ref())?;
        let moves = &movable * &direction;
        let held = pick(movable.as_ref(), |i| moves[i] < 1.0 - SHORT);
        if held.nrows() == 0 {
            return Some(Cone { direction: &span * direction, span });
        }
        span = &span * null_space(held.as_ref())?;
    }
}

fn pick(rows: MatRef<f64>, is_wanted: impl Fn(usize) -> bool) -> Mat<f64> {
    let wanted = Vec::from_iter((0..rows.nrows()).filter(|&i| is_wanted(i)));
    Mat::from_fn(wanted.len(), rows.ncols(), |i, j| rows[(wanted[i], j)])
}

/// Orthonormal columns, or `None` if the rows have full rank.
fn null_space(rows: MatRef<f64>) -> Option<Mat<f64>> {
    let size = rows.ncols();
    if rows.nrows() == 0 {
        return Some(Mat::identity(size, size));
    }
    let eigen = (rows.transpose() * rows).self_adjoint_eigen(Side::Lower).ok()?;
    let nullity = (0..size).take_while(|&i| eigen.S()[i] <= ZERO * ZERO * eigen.S()[size - 1]).count();
    (nullity > 0).then(|| eigen.U().subcols(0, nullity).to_owned())
}

/// Minimises the sum of squared shortfalls by Newton's method, which is exact once the rows that fall short stay the same.
fn least_shortfall(rows: MatRef<f64>) -> Option<Col<f64>> {
    let mut direction = Col::zeros(rows.ncols());
    for _ in 0..MAX_NEWTON_STEPS {
        let shortfalls = Col::from_fn(rows.nrows(), |_| 1.0) - rows * &direction;
        if shortfalls.iter().all(|&shortfall| shortfall < SHORT) {
            return Some(direction);
        }
        let short = pick(rows, |i| shortfalls[i] > 0.0);
        let mut hessian = short.transpose() * &short;
        // The ridge only damps the step, in the directions that the rows leave free.
        let ridge = 1e-13 * hessian.diagonal().column_vector().sum();
        hessian.diagonal_mut().column_vector_mut().iter_mut().for_each(|entry| *entry += ridge);
        let descent = rows.transpose() * Col::from_fn(rows.nrows(), |i| shortfalls[i].max(0.0));
        let step = hessian.llt(Side::Lower).ok()?.solve(descent);
        let moves = rows * &step;
        if shortfalls
            .iter()
            .zip(moves.iter())
            .all(|(&shortfall, moved)| shortfall <= 0.0 || moved.abs() < 0.01 * SHORT)
        {
            return Some(direction);
        }
        direction += step * step_length(&shortfalls, &moves);
    }
    None
}

/// The length up to 1 at which the squared shortfalls are least, by bisection on their slope.
fn step_length(shortfalls: &Col<f64>, moves: &Col<f64>) -> f64 {
    let is_falling = |length: f64| {
        let pulls = shortfalls
            .iter()
            .zip(moves.iter())
            .map(|(shortfall, moved)| moved * (shortfall - length * moved).max(0.0));
        pulls.sum::<f64>() > 0.0
    };
    let mut low = 0.0;
    let mut high = 1.0;
    while high - low > 1e-3 * high && high > 1e-15 {
        let middle = f64::midpoint(low, high);
        *(if is_falling(middle) { &mut low } else { &mut high }) = middle;
    }
    high
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Some rows lie in a hidden subspace, and come in pairs of opposite signs. The rest are on one side of it.
    #[test]
    fn the_rows_that_can_move_do_and_no_other_does() {
        let rng = &mut fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let size = rng.usize(2..9);
            let free = rng.usize(0..size);
            let held = 20 * size;
            let movable = if free == 0 { 0 } else { rng.usize(1..60) };
            let mut draw = |rows: usize| Mat::from_fn(rows, size, |_, _| rng.f64() - 0.5);
            let values = draw(held + movable);
            let hidden = draw(size).qr().compute_Q();
            let rows = Mat::from_fn(held + movable, size, |i, j| match i < held {
                true => f64::from(j >= free) * values[(i / 2, j)] * if i % 2 == 0 { 1.0 } else { -1.0 },
                false if j == 0 => values[(i, j)].abs() + 1e-3,
                false => values[(i, j)],
            }) * hidden;
            let Some(cone) = find(rows.as_ref(), rows.subrows(0, 0)) else {
                assert_eq!(free, 0);
                continue;
            };
            let moves = &rows * &cone.direction;
            assert_eq!(cone.span.ncols(), free);
            assert!(
                moves.subrows(0, held).norm_max() < 1e-8
                    && moves.iter().skip(held).all(|&moved| moved > 0.99)
            );
        }
    }

    #[test]
    fn one_row_that_overlaps_is_enough() {
        let rows = |last: f64| {
            let points = [(-3.0, -1.0), (-1.0, -1.0), (0.0, -1.0), (1.0, 1.0), (2.0, 1.0), (last, 1.0)];
            Mat::from_fn(6, 2, |i, j| points[i].1 * [1.0, points[i].0][j])
        };
        let none = Mat::zeros(0, 2);
        assert!(find(rows(0.001).as_ref(), none.as_ref()).is_some());
        assert!(find(rows(-0.001).as_ref(), none.as_ref()).is_none());
    }
}

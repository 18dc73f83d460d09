//! The cubic splines: `cr` and `cc`, whose coefficients are their values at the knots, and `ps`.
//!
//! Their knots are in order.

use faer::{Col, Mat, Side, linalg::solvers::DenseSolveCore};

use super::{BSplines, Basis, Penalised, expanded, orthogonal_to};

pub fn cubic(knots: Vec<f64>) -> Option<Penalised> {
    let k = knots.len();
    let basis = Basis::Natural(knots.clone());
    let at_knots = expanded(&basis.at(std::slice::from_ref(&knots)).ok()?, k);
    let mut map = at_knots.subcols(0, k).partial_piv_lu().inverse();
    map.resize_with(at_knots.ncols(), k, |_, _| 0.0);
    Some(Penalised { basis, map, root: curvature(&knots, k - 2, k)?.0 })
}

pub fn cyclic(knots: Vec<f64>) -> Option<Penalised> {
    let k = knots.len();
    let count = k - 1;
    let period = knots[count] - knots[0];
    let before = knots[count - 3..count].iter().map(|knot| knot - period);
    let after = knots[1..4].iter().map(|knot| knot + period);
    let basis = Basis::Periodic(before.chain(knots.clone()).chain(after).collect());
    // The last three B-splines are the first three, a period later.
    let fold = Mat::from_fn(k + 2, count, |i, j| f64::from(i % count == j));
    let at_knots = expanded(&basis.at(&[knots[..count].to_vec()]).ok()?, count) * &fold;
    // Round a cycle the changes of slope add to zero, so one row of the root is redundant.
    let (root, factor) = curvature(&knots, count, count)?;
    let root = orthogonal_to(factor.transpose() * Col::<f64>::ones(count), 0).transpose() * root;
    Some(Penalised { basis, map: fold * at_knots.partial_piv_lu().inverse(), root })
}

/// The knots of k functions of some degree that cover a range, and a thousandth of it beyond each end.
pub fn even_knots([low, high]: [f64; 2], k: usize, degree: usize) -> Vec<f64> {
    let knot =
        |j: usize| low + (high - low) * (1.002 * (j as f64 - degree as f64) / (k - degree) as f64 - 0.001);
    (0..=k + degree).map(knot).collect()
}

pub fn p_spline(knots: Vec<f64>, degree: usize, differences: usize) -> Penalised {
    let k = knots.len() - degree - 1;
    let difference =
        |root: Mat<f64>, _| root.subrows(1, root.nrows() - 1) - root.subrows(0, root.nrows() - 1);
    let basis = match degree {
        3 => Basis::BSplines(knots),
        _ => Basis::OfDegree(BSplines { degree, knots, has_straight_tails: true }),
    };
    Penalised {
        basis,
        map: Mat::identity(k, k),
        root: (0..differences).fold(Mat::identity(k, k), difference),
    }
}

/// `count` values at even steps from the least of some sorted values to the greatest, interpolated linearly.
pub fn quantiles(sorted: &[f64], count: usize) -> Vec<f64> {
    let at = |position: usize| match (position / (count - 1), position % (count - 1)) {
        (i, 0) => sorted[i],
        (i, rest) => sorted[i] + (sorted[i + 1] - sorted[i]) * rest as f64 / (count - 1) as f64,
    };
    (0..count).map(|j| at(j * (sorted.len() - 1))).collect()
}

/// R such that ‖Rf‖² is ∫f″², for the `values` f at the knots, of which `bends` have a curvature. It is L⁻¹D, where D
/// gives the changes of slope, and L is returned too. The range is taken as 1, since the penalty is rescaled anyway.
fn curvature(knots: &[f64], bends: usize, values: usize) -> Option<(Mat<f64>, Mat<f64>)> {
    let gaps = knots.len() - 1;
    let gap = |i: usize| (knots[i % gaps + 1] - knots[i % gaps]) / (knots[gaps] - knots[0]);
    let mut differences = Mat::zeros(bends, values);
    let mut overlaps = Mat::zeros(bends, bends);
    for i in 0..bends {
        let left = gap(i).recip();
        let right = gap(i + 1).recip();
        (i..).zip([left, -left - right, right]).for_each(|(j, entry)| differences[(i, j % values)] = entry);
        overlaps[(i, i)] = (gap(i) + gap(i + 1)) / 3.0;
        if i + 1 < bends || bends == values {
            let next = (i + 1) % bends;
            overlaps[(i.max(next), i.min(next))] = gap(i + 1) / 6.0;
        }
    }
    let factor = overlaps.llt(Side::Lower).ok()?.L().to_owned();
    factor.solve_lower_triangular_in_place(&mut differences);
    Some((differences, factor))
}

//! A banded design that is close to one with curves, and far cheaper to pass over.
//!
//! Curves have no zeros to skip. But they are smooth, so a cubic spline with a few of their knots nearly spans them.

use faer::{Mat, linalg::solvers::SolveLstsq};
use rayon::prelude::*;

use super::{Design, Margin, Spline};
use crate::{Result, util::parallel};

/// A spline with this many knots more than it has curves to follow keeps them apart.
const SPARE_KNOTS: usize = 2;

impl Design {
    /// The number of columns that are curves.
    pub(crate) fn curve_columns(&self) -> usize {
        self.full_columns() - self.dense.ncols()
    }

    /// A design with splines in place of curves, at so many knots for each curve, and the matrix that it is multiplied
    /// by to come close to this one.
    pub(crate) fn proxy(&self, knots_each: usize) -> Result<(Self, Mat<f64>)> {
        let (curves, others) = self.split();
        let splines = curves.par_iter().map(|block| {
            let (margin, map) = block.margins[0].as_spline(knots_each * block.width + SPARE_KNOTS)?;
            Ok((vec![margin], block.first, map))
        });
        let others = others
            .iter()
            .map(|block| (block.margins.clone(), block.first, Mat::identity(block.width, block.width)));
        let mut blocks = Vec::from_iter(others.chain(splines.collect::<Result<Vec<_>>>()?));
        blocks.sort_by_key(|(margins, _, map)| (margins.len() == 1, map.nrows()));

        let dense = self.dense.ncols();
        let columns = dense + blocks.iter().map(|(.., map)| map.nrows()).sum::<usize>();
        let mut whole = Mat::from_fn(columns, self.columns(), |i, j| f64::from(i == j && j < dense));
        let mut proxy =
            Self { dense: self.dense.clone(), blocks: Vec::new(), is_of_formula: self.is_of_formula };
        for (margins, first, map) in blocks {
            whole.submatrix_mut(proxy.columns(), first, map.nrows(), map.ncols()).copy_from(&map);
            proxy = proxy.with_product(margins)?;
        }
        Ok((proxy, whole))
    }
}

impl Margin {
    /// A natural spline on at most `count` of the curves' knots, with the coefficients that follow each curve best.
    fn as_spline(&self, count: usize) -> Result<(Self, Mat<f64>)> {
        let knots = &self.knots[..];
        let chosen = spread(knots, count);
        let spline = Spline::natural(&chosen)?;
        let at_knots = Self::banded(&spline, knots)?;
        let mut basis = Mat::zeros(knots.len(), spline.columns());
        (0..knots.len()).for_each(|row| at_knots.each(row, |column, value| basis[(row, column)] = value));
        let values =
            Mat::from_fn(knots.len(), self.width, |i, j| self.pieces[(i + 1) * (4 * self.width + 1) + j]);
        let mut map = Mat::zeros(spline.columns(), self.width);
        map.subrows_mut(0, chosen.len()).copy_from(basis.subcols(0, chosen.len()).qr().solve_lstsq(values));

        let x = parallel::tabulate(self.rows, |row| {
            knots[self.index[row].max(1) as usize - 1] + self.values[row]
        });
        Ok((Self::banded(&spline, &x)?, map))
    }
}

/// At most `count` of some knots, with both ends. A thin plate's fourth derivative goes as the density of its knots, so
/// the error is even if the density of those chosen goes as the fourth root of that.
fn spread(knots: &[f64], count: usize) -> Vec<f64> {
    if knots.len() <= count {
        return knots.to_vec();
    }
    let gaps = Vec::from_iter(knots.windows(2).map(|pair| (pair[1] - pair[0]).powf(0.75)));
    let mut left: f64 = gaps.iter().sum();
    let mut since = 0.0;
    let mut chosen = vec![knots[0]];
    for (i, gap) in gaps.iter().enumerate() {
        since += gap;
        let wanted = count - chosen.len();
        let is_due = wanted > 1 && since >= left / wanted as f64;
        if is_due || gaps.len() - i <= wanted {
            chosen.push(knots[i + 1]);
            (left, since) = (left - since, 0.0);
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use crate::{model::Cohort, table::Table};

    #[test]
    fn a_proxy_comes_closer_with_more_knots_and_keeps_all_else() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut table = Table::new();
        for (name, levels, power) in [("even", 1e9, 1), ("skewed", 1e9, 3), ("few", 11.0, 1), ("f", 5.0, 1)] {
            let values = (0..3000).map(|_| (rng.f64() * levels).ceil().powi(power));
            table = table.with_numbers(name, values).unwrap();
        }
        let formula = "~ factor(f) + s(even) + s(skewed, k=15) + s(few)".parse().unwrap();
        let cohort = Cohort::new(&table, &formula, "gaussian".parse().unwrap(), None).unwrap();
        let design = cohort.terms().design();
        let exact = design.to_dense();
        for (knots_each, allowed) in [(1, 0.5), (3, 5e-3), (8, 2e-4)] {
            let (proxy, map) = design.proxy(knots_each).unwrap();
            let errors = proxy.to_dense().dot(&crate::linalg::products::array(&map)) - &exact;
            assert_eq!(proxy.curve_columns(), 0);
            for (j, (error, column)) in errors.columns().into_iter().zip(exact.columns()).enumerate() {
                let allowed = if (1..=design.curve_columns()).contains(&j) { allowed } else { 1e-15 };
                let error = (error.dot(&error) / column.dot(&column)).sqrt();
                assert!(error < allowed, "column {j} is out by {error} with {knots_each} knots each");
            }
        }
    }
}

//! Moves a smooth to cubic splines whose knots halve a round range, since its own knots are the covariates of single rows.
//!
//! Each function is fitted by least squares on a grid, one covariate at a time, so the coefficients and their covariance stay as they are.

use faer::{ColRef, Mat, MatRef};

use crate::{
    Error, Result,
    fitted::Estimates,
    model::{Basis, Covariate, Curves, Marginal, Term, expanded},
    stats::quantiles,
    util::rounding,
};

/// Intervals are halved until the error is below this many standard errors, or the design would have too many columns.
const TOLERANCE: f64 = 0.005;
const MAX_COLUMNS: usize = 1600;
const MAX_EACH: usize = 200;

/// The points of the grid in each interval.
const POINTS: usize = 3;

struct Axis {
    covariate: Covariate,
    is_periodic: bool,
    /// The ends of the intervals.
    breaks: Vec<f64>,
}

impl Axis {
    fn basis(&self) -> Basis {
        let breaks = &self.breaks;
        let beyond = |end: f64, next: f64| [1.0, 2.0, 3.0].map(|times| end + times * (end - next));
        let before = beyond(breaks[0], breaks[1]).into_iter().rev();
        let knots = before
            .chain(breaks.clone())
            .chain(beyond(breaks[breaks.len() - 1], breaks[breaks.len() - 2]))
            .collect();
        if self.is_periodic { Basis::Periodic(knots) } else { Basis::BSplines(knots) }
    }

    fn grid(&self) -> Vec<f64> {
        let within = |ends: &[f64]| {
            std::array::from_fn::<_, POINTS, _>(|i| {
                ends[0] + (ends[1] - ends[0]) * (i as f64 + 0.5) / POINTS as f64
            })
        };
        self.breaks.windows(2).flat_map(within).collect()
    }

    /// Halves the intervals with the largest errors, as far as it may. Says whether there were any.
    fn refine(&mut self, errors: &[f64], max_columns: usize) -> bool {
        let mut worst = Vec::from_iter((0..errors.len()).filter(|&i| errors[i] > TOLERANCE));
        worst.sort_by(|&a, &b| errors[b].total_cmp(&errors[a]));
        worst.truncate(max_columns.saturating_sub(self.breaks.len() + 2).min(errors.len().div_ceil(2)));
        self.breaks
            .extend(Vec::from_iter(worst.iter().map(|&i| self.breaks[i].midpoint(self.breaks[i + 1]))));
        self.breaks.sort_by(f64::total_cmp);
        !worst.is_empty()
    }
}

/// Takes values by point of a grid and then by function, and applies a matrix along each axis. The result is by function first.
fn along_each(values: &Mat<f64>, matrices: &[Mat<f64>]) -> Mat<f64> {
    let flat = matrices.iter().fold(
        Vec::from_iter(values.row_iter().flat_map(|row| row.iter().copied())),
        |flat, matrix| {
            let product =
                matrix * MatRef::from_row_major_slice(&flat, matrix.ncols(), flat.len() / matrix.ncols());
            product.col_iter().flat_map(|column| column.iter().copied()).collect()
        },
    );
    MatRef::from_column_major_slice(&flat, flat.len() / values.ncols(), values.ncols()).to_owned()
}

/// Returns the largest error, in standard errors. The term's coefficients start at `first`.
pub fn on_round_knots(term: &mut Term, estimates: &Estimates, first: usize) -> Result<f64> {
    let axis = |(covariate, basis): (&Covariate, &Basis)| {
        let (known, is_periodic) = (&covariate.quantiles, matches!(basis, Basis::Periodic(_)));
        let range = if let Basis::Periodic(knots) = basis {
            [knots[3], knots[knots.len() - 4]]
        } else {
            [known[0], known[known.len() - 1]]
        };
        let [low, high] = rounding::outwards(range);
        Axis {
            covariate: Covariate { quantiles: vec![low, high], ..covariate.clone() },
            is_periodic,
            breaks: vec![low, low.midpoint(high), high],
        }
    };
    let mut axes = Vec::from_iter(term.covariates().map(axis));
    if axes.is_empty() {
        return Ok(0.0);
    } else if axes.len() > 4 {
        return Err(Error::input(
            &term.label,
            "has over four variables, which is too many for a grid of round knots",
        ));
    }
    let max_columns =
        ((MAX_COLUMNS / term.cells.len()).max(100) as f64).powf(1.0 / axes.len() as f64) as usize;
    loop {
        let grids = Vec::from_iter(axes.iter().map(Axis::grid));
        let count: usize = grids.iter().map(Vec::len).product();
        let place = |j: usize, point: usize| {
            point / grids[j + 1..].iter().map(Vec::len).product::<usize>() % grids[j].len()
        };
        let values = term.functions_at(
            (0..axes.len()).map(|j| (0..count).map(|point| grids[j][place(j, point)]).collect()).collect(),
        )?;
        let mut bases = Vec::new();
        for (axis, grid) in axes.iter().zip(&grids) {
            bases.push(expanded(&axis.basis().at(&[grid])?, grid.len()));
        }
        let inverses = bases
            .iter()
            .map(|basis| basis.thin_svd().map(|svd| svd.pseudoinverse()))
            .collect::<Result<Vec<_>, _>>();
        let inverses = inverses.map_err(|_| Error::input(&term.label, "has a range that is not finite"))?;
        let misses = along_each(
            &values,
            &Vec::from_iter(bases.iter().zip(&inverses).map(|(basis, inverse)| basis * inverse)),
        ) - &values;
        let errors = in_standard_errors(term, estimates, first, &values, &misses);
        let kept = Vec::from_iter(
            axes.iter()
                .map(|axis| Marginal { covariates: vec![axis.covariate.clone()], basis: axis.basis() }),
        );
        let mut is_refined = false;
        for (j, axis) in axes.iter_mut().enumerate() {
            let mut worst = vec![0.0f64; axis.breaks.len() - 1];
            errors.iter().enumerate().for_each(|(point, error)| {
                worst[place(j, point) / POINTS] = error.max(worst[place(j, point) / POINTS])
            });
            // So few points as the first grid has could miss a bend altogether.
            worst.iter_mut().filter(|_| axis.breaks.len() < 9).for_each(|error| *error += 1.0);
            is_refined |= axis.refine(&worst, max_columns.min(MAX_EACH));
        }
        if !is_refined {
            let functions = along_each(&values, &inverses)
                .col_iter()
                .map(|function| function.iter().copied().collect())
                .collect();
            term.smooth = Some(Curves { margins: kept, functions });
            return Ok(errors.into_iter().fold(0.0, f64::max));
        }
    }
}

/// At each point, a bound on what the `misses` in the functions' `values` do to an estimate or to its error, in any cell.
fn in_standard_errors(
    term: &Term,
    estimates: &Estimates,
    first: usize,
    values: &Mat<f64>,
    misses: &Mat<f64>,
) -> Vec<f64> {
    let mut errors = vec![0.0f64; values.nrows()];
    for start in (0..term.cells.len()).map(|cell| first + cell * term.width()) {
        let covariance = estimates.covariance().submatrix(start, start, term.width(), term.width());
        let forms = |rows: &Mat<f64>| {
            Vec::from_iter(
                (rows * covariance).row_iter().zip(rows.row_iter()).map(|(a, b)| f64::abs(a * b.transpose())),
            )
        };
        let (variances, missed) = (forms(values), forms(misses));
        let moves = misses * ColRef::from_slice(&estimates.coefficients[start..][..term.width()]);
        // A line has no error where it crosses zero.
        let floor = quantiles::of_sample(&crate::util::parallel::sorted(&variances), 0.1);
        for (point, error) in errors.iter_mut().enumerate() {
            *error = error.max(((moves[point].powi(2) + missed[point]) / variances[point].max(floor)).sqrt());
        }
    }
    errors
}

//! The thin-plate regression spline, `tp`, in one or two dimensions (Wood 2003, JRSS B 65, 95–114).
//!
//! In one dimension each function is cubic between knots. Running sums give those cubics, so neither the knots'
//! matrix nor the rows' is ever formed.

use faer::{Col, Mat, MatRef, Side, c64};
use ndarray::{Array2, Array3};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Basis, Penalised, eigen, orthogonal_to, plane, sample};
use crate::{Result, design::Margin, util::parallel};

/// Some sums of radial functions, followed by 1 and each centred covariate.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ThinPlate {
    centre: Vec<f64>,
    /// The knots' coordinates, by dimension. They are centred, and in order.
    knots: Vec<Vec<f64>>,
    /// By function, the weight of each knot.
    weights: Vec<Vec<f64>>,
}

impl ThinPlate {
    /// `distinct` is the covariates at each distinct point, in order.
    pub(super) fn penalised(centre: Vec<f64>, distinct: &[Vec<f64>], k: usize) -> Option<Penalised> {
        let mut plate = Self { knots: knots(&centre, distinct), centre, weights: Vec::new() };
        let count = plate.knots[0].len();
        let leading = match &plate.knots[..] {
            [knots] => eigen::leading(count, k, |weights| {
                let cubics =
                    Vec::from_iter((0..weights.ncols()).map(|j| cubics(knots, weights.col_as_slice(j))));
                Mat::from_fn(count, cubics.len(), |i, j| cubics[j][i][0])
            }),
            _ => {
                let knots = plate.knots_in_the_plane();
                eigen::leading_of_matrix(count, k, |j, column| {
                    column.copy_from_slice(plane::matrix(&knots, &knots[j..=j]).col_as_slice(0))
                })
            }
        }?;
        let root;
        (plate.weights, root) = constrained(leading, &[&[vec![1.0; count]], &plate.knots[..]].concat(), k)?;
        Some(Penalised { basis: Basis::ThinPlate(plate), map: Mat::identity(k, k), root })
    }

    /// Whether its parts agree in size, and it has so many dimensions.
    pub(super) fn takes(&self, dimensions: usize) -> bool {
        let count = self.knots.first().map_or(0, Vec::len);
        (1..=2).contains(&dimensions)
            && [self.centre.len(), self.knots.len()] == [dimensions; 2]
            && count > 0
            && self.knots.iter().chain(&self.weights).all(|list| list.len() == count)
    }

    pub(super) fn at(&self, covariates: &[&[f64]]) -> Result<Margin> {
        match covariates {
            [x] => self.in_one_dimension(x),
            _ => Ok(Margin::dense(self.in_two_dimensions(covariates))),
        }
    }

    fn in_one_dimension(&self, x: &[f64]) -> Result<Margin> {
        let knots = &self.knots[0];
        let mut functions = Vec::from_iter(self.weights.iter().map(|weights| cubics(knots, weights)));
        functions.push(vec![[1.0, 0.0, 0.0, 0.0]; knots.len()]);
        functions.push(knots.iter().map(|&knot| [knot, 1.0, 0.0, 0.0]).collect());
        let table = Array3::from_shape_fn((knots.len() + 1, 4, functions.len()), |(piece, power, j)| {
            let is_tail = piece == 0 || piece == knots.len();
            if is_tail && power > 1 { 0.0 } else { functions[j][piece.max(1) - 1][power] }
        });
        Margin::curves(knots, table.view(), &parallel::map(x, |x| x - self.centre[0]))
    }

    fn in_two_dimensions(&self, covariates: &[&[f64]]) -> Array2<f64> {
        let rank = self.weights.len();
        let knots = self.knots_in_the_plane();
        let mut basis = Array2::zeros((covariates[0].len(), rank + 3));
        let lines = basis.as_slice_mut().expect("it is new").par_chunks_mut(rank + 3);
        let targets = lines.zip(covariates[0]).zip(covariates[1]).map(|((line, first), second)| {
            let point = c64::new(first - self.centre[0], second - self.centre[1]);
            let (sums, polynomials) = line.split_at_mut(rank);
            polynomials.copy_from_slice(&[1.0, point.re, point.im]);
            (point, sums)
        });
        let weights = self.weights.concat();
        let weights = MatRef::from_column_major_slice(&weights, knots.len(), rank);
        plane::sums(&mut targets.collect::<Vec<_>>(), &knots, weights);
        basis
    }

    fn knots_in_the_plane(&self) -> Vec<c64> {
        self.knots[0].iter().zip(&self.knots[1]).map(|(&first, &second)| c64::new(first, second)).collect()
    }
}

/// The centred coordinates of those `distinct` points that mgcv takes.
pub(super) fn knots(centre: &[f64], distinct: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let mut places = sample::places(distinct[0].len());
    places.sort_unstable();
    distinct.iter().zip(centre).map(|(x, centre)| places.iter().map(|&i| x[i] - centre).collect()).collect()
}

/// The sums of some eigenvectors that are orthogonal to some polynomials at the knots, and the root of their penalty among k functions.
pub(super) fn constrained(
    (values, vectors): (Col<f64>, Mat<f64>),
    polynomials: &[Vec<f64>],
    k: usize,
) -> Option<(Vec<Vec<f64>>, Mat<f64>)> {
    let mut free = Mat::<f64>::identity(values.nrows(), values.nrows());
    for polynomial in polynomials {
        let along = free.transpose() * (vectors.transpose() * faer::ColRef::from_slice(polynomial));
        free = &free * orthogonal_to(along, free.ncols() - 1);
    }
    let weights = &vectors * &free;
    let rank = free.ncols();
    let penalty = (free.transpose() * values.as_diagonal() * &free).self_adjoint_eigen(Side::Lower).ok()?;
    let size = |i: usize| penalty.S()[i].max(f64::EPSILON * penalty.S()[rank - 1]).sqrt();
    let root = Mat::from_fn(rank, k, |i, j| if j < rank { size(i) * penalty.U()[(j, i)] } else { 0.0 });
    Some(((0..rank).map(|j| weights.col_as_slice(j).to_vec()).collect(), root))
}

/// Σ weight · r³/12 just right of each knot, by power of the distance from that.
fn cubics(knots: &[f64], weights: &[f64]) -> Vec<[f64; 4]> {
    // The sums of weight · r⁰ to r³ over the knots on one side, when all are `step` further away.
    let moved = |[a, b, c, d]: [f64; 4], step: f64| {
        [a, b + step * a, c + step * (2.0 * b + step * a), d + step * (3.0 * c + step * (3.0 * b + step * a))]
    };
    let mut rights = vec![[0.0; 4]; knots.len()];
    let mut left = [0.0; 4];
    for i in (1..knots.len()).rev() {
        let [count, b, c, d] = rights[i];
        rights[i - 1] = moved([count + weights[i], b, c, d], knots[i] - knots[i - 1]);
    }
    let cubic = |(i, right): (usize, [f64; 4])| {
        left = moved(left, knots[i] - knots[i.max(1) - 1]);
        left[0] += weights[i];
        [left[3] + right[3], 3.0 * (left[2] - right[2]), 3.0 * (left[1] + right[1]), left[0] - right[0]]
            .map(|x| x / 12.0)
    };
    rights.into_iter().enumerate().map(cubic).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cubics_equal_the_plain_sums_inside_the_knots_and_beyond() {
        let x = Vec::from_iter((0..60).map(|i| f64::from(i).powf(1.7)));
        let made = ThinPlate::penalised(vec![380.0], std::slice::from_ref(&x), 7).unwrap();
        let (Basis::ThinPlate(plate), points) = (made.basis, vec![-90.0, 0.0, 3.3, 500.0, x[59], 1400.0])
        else {
            panic!()
        };
        let margin = plate.in_one_dimension(&points).unwrap();
        for (row, point) in points.iter().enumerate() {
            assert_eq!(margin.entry(row, 5).1, 1.0);
            assert!((margin.entry(row, 6).1 + plate.centre[0] - point).abs() < 1e-12);
            for (j, weights) in plate.weights.iter().enumerate() {
                let got = margin.entry(row, j).1;
                let want: f64 = x
                    .iter()
                    .zip(weights)
                    .map(|(knot, weight)| weight * (point - knot).abs().powi(3) / 12.0)
                    .sum();
                assert!((got - want).abs() < 1e-6, "at {point}: {got}, {want}");
            }
        }
    }
}

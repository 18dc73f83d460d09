//! Bases of one function of the distance to each knot: Gaussian processes, and the thin plates that `thin_plate.rs` has no quicker
//! way for.

use faer::{Mat, MatRef};
use ndarray::Array2;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{Basis, Penalised, eigen, thin_plate};
use crate::{design::Margin, linalg::simd::leave_vectors};

/// The rows that are evaluated together.
const TILE: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kernel {
    /// With the order of the derivatives that are penalised.
    ThinPlate(usize),
    /// With mgcv's number for its correlation function. A range of 0 stands for the greatest distance between knots.
    Process { model: u8, range: f64, power: f64, has_trend: bool },
}

/// Some sums of a radial function over knots, followed by some monomials.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Radial {
    kernel: Kernel,
    centre: Vec<f64>,
    /// The knots' coordinates, by dimension. They are centred.
    knots: Vec<Vec<f64>>,
    /// By function, the weight of each knot.
    weights: Vec<Vec<f64>>,
    /// Each monomial's power of each covariate.
    monomials: Vec<Vec<u8>>,
}

impl Kernel {
    /// From mgcv's `m`, unless that is out of range.
    pub fn of_process(model: f64, range: Option<f64>, power: Option<f64>) -> Option<Self> {
        let (range, power) = (range.unwrap_or(0.0).max(0.0), power.unwrap_or(1.0));
        let is_sound = [1.0, 2.0, 3.0, 4.0, 5.0].contains(&model.abs())
            && range.is_finite()
            && 0.0 < power
            && power <= 2.0;
        is_sound.then_some(Self::Process { model: model.abs() as u8, range, power, has_trend: model > 0.0 })
    }

    /// The number of functions of d variables that have no penalty.
    pub fn null_space(self, d: usize) -> usize {
        self.monomials(d).len()
    }

    /// mgcv's default `k`.
    pub fn usual_size(self, d: usize) -> usize {
        match self {
            Self::ThinPlate(_) => self.null_space(d) + [8, 27, 100][d.min(3) - 1],
            Self::Process { .. } => d + 1 + [10, 30, 100][d.min(3) - 1],
        }
    }

    fn monomials(self, d: usize) -> Vec<Vec<u8>> {
        let degree = match self {
            Self::ThinPlate(order) => order as u8 - 1,
            Self::Process { has_trend, .. } => has_trend.into(),
        };
        let extended = |all: Vec<Vec<u8>>, _| {
            let with_each =
                (0..=degree).flat_map(|power| all.iter().map(move |powers| [&powers[..], &[power]].concat()));
            with_each.filter(|powers| powers.iter().sum::<u8>() <= degree).collect()
        };
        (0..d).fold(vec![Vec::new()], extended)
    }

    /// A thin plate's constant factor is left out but for its sign, since its columns are scaled anyway.
    fn at(self, square: f64, d: usize) -> f64 {
        match self {
            Self::ThinPlate(_) if square == 0.0 => 0.0,
            Self::ThinPlate(order) => {
                let power = square.powi(order as i32 - d.div_ceil(2) as i32);
                let (flips, rest) =
                    if d.is_multiple_of(2) { (d / 2 + 1, square.ln()) } else { (d / 2, square.sqrt()) };
                power * if order % 2 == flips % 2 { rest } else { -rest }
            }
            Self::Process { model, range, power, .. } => {
                let r = square.sqrt() / range;
                match model {
                    1 => f64::from(r <= 1.0) * (1.0 - 1.5 * r + 0.5 * r.powi(3)),
                    2 => (-r.powf(power)).exp(),
                    3 => (-r).exp() * (1.0 + r),
                    4 => (-r).exp() * (1.0 + r + r * r / 3.0),
                    _ => (-r).exp() * (1.0 + r + 0.4 * r * r + r.powi(3) / 15.0),
                }
            }
        }
    }
}

fn square(a: &[impl AsRef<[f64]>], i: usize, b: &[Vec<f64>], j: usize) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a.as_ref()[i] - b[j]).powi(2)).sum()
}

fn monomial(powers: &[u8], points: &[Vec<f64>], i: usize) -> f64 {
    powers.iter().zip(points).map(|(&power, x)| x[i].powi(power.into())).product()
}

impl Radial {
    /// `distinct` is the covariates at each distinct point, in order.
    pub(super) fn penalised(
        mut kernel: Kernel,
        centre: Vec<f64>,
        distinct: &[Vec<f64>],
        k: usize,
    ) -> Option<Penalised> {
        let knots = thin_plate::knots(&centre, distinct);
        let (count, monomials) = (knots[0].len(), kernel.monomials(knots.len()));
        if let Kernel::Process { range: range @ 0.0, .. } = &mut kernel {
            let pairs = (0..count).flat_map(|i| (0..i).map(move |j| (i, j)));
            *range = pairs.map(|(i, j)| square(&knots, i, &knots, j)).fold(0.0, f64::max).sqrt();
        }
        let fill = |j, column: &mut [f64]| {
            leave_vectors();
            (0..count).for_each(|i| column[i] = kernel.at(square(&knots, i, &knots, j), knots.len()))
        };
        let leading = |wanted| eigen::leading_of_matrix(count, wanted, fill);
        let at_knots = |powers: &Vec<u8>| Vec::from_iter((0..count).map(|i| monomial(powers, &knots, i)));
        let (weights, root) = match kernel {
            Kernel::ThinPlate(_) => {
                thin_plate::constrained(leading(k)?, &Vec::from_iter(monomials.iter().map(at_knots)), k)?
            }
            Kernel::Process { .. } => thin_plate::constrained(leading(k - monomials.len())?, &[], k)?,
        };
        let basis = Basis::Radial(Self { kernel, centre, knots, weights, monomials });
        Some(Penalised { basis, map: Mat::identity(k, k), root })
    }

    pub(super) fn is_thin_plate(&self) -> bool {
        matches!(self.kernel, Kernel::ThinPlate(_))
    }

    /// Whether its parts agree in size, and it has so many dimensions.
    pub(super) fn takes(&self, dimensions: usize) -> bool {
        let count = self.knots.first().map_or(0, Vec::len);
        [self.centre.len(), self.knots.len()] == [dimensions; 2]
            && !matches!(self.kernel, Kernel::ThinPlate(100..))
            && count > 0
            && !self.monomials.is_empty()
            && self.knots.iter().chain(&self.weights).all(|list| list.len() == count)
    }

    pub(super) fn at(&self, covariates: &[&[f64]]) -> Margin {
        let (rank, count) = (self.weights.len(), self.knots[0].len());
        let width = rank + self.monomials.len();
        let weights = self.weights.concat();
        let weights = MatRef::from_row_major_slice(&weights, rank, count);
        let mut basis = Array2::zeros((covariates[0].len(), width));
        basis.as_slice_mut().expect("it is new").par_chunks_mut(TILE * width).enumerate().for_each(
            |(tile, lines)| {
                let rows = lines.len() / width;
                let centred = |(x, centre): (&&[f64], &f64)| {
                    Vec::from_iter(x[tile * TILE..][..rows].iter().map(|x| x - centre))
                };
                let points = Vec::from_iter(covariates.iter().zip(&self.centre).map(centred));
                leave_vectors();
                let sums = weights
                    * Mat::from_fn(count, rows, |j, i| {
                        self.kernel.at(square(&points, i, &self.knots, j), points.len())
                    });
                for (i, line) in lines.chunks_mut(width).enumerate() {
                    line[..rank].copy_from_slice(sums.col_as_slice(i));
                    line[rank..]
                        .iter_mut()
                        .zip(&self.monomials)
                        .for_each(|(to, powers)| *to = monomial(powers, &points, i));
                }
            },
        );
        Margin::dense(basis)
    }
}

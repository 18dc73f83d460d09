//! Sums over all the rows of some margins, from which a smooth takes its constraint and its scales.

use std::ops::Range;

use faer::{Col, MatRef};

use super::{BAND, Margin, tile::ROWS};
use crate::{
    linalg::{products::times, simd::vectorised},
    util::parallel::{self, GRAIN},
};

impl Margin {
    /// The sum of each column of a product.
    pub(crate) fn column_sums(margins: &[Self]) -> Col<f64> {
        match margins {
            [only] if !only.pieces.is_empty() => only.by_moments(|cubic| cubic),
            _ => Self::by_rows(margins, |value| value),
        }
    }

    /// The sum of the squares of each column.
    pub(crate) fn column_squares(&self) -> Col<f64> {
        if self.pieces.is_empty() {
            return Self::by_rows(std::slice::from_ref(self), |value| value * value);
        }
        self.by_moments(|cubic| {
            let mut square = [0.0; 7];
            (0..4).for_each(|i| (0..4).for_each(|j| square[i + j] += cubic[i] * cubic[j]));
            square
        })
    }

    /// The largest absolute row sum of a product, in which each margin is first multiplied by its map.
    pub(crate) fn largest_row_sum(margins: &[Self], maps: &[MatRef<f64>]) -> f64 {
        let mapped = Vec::from_iter(margins.iter().zip(maps).map(|(margin, &map)| Mapped::new(margin, map)));
        let largest = |rows: Range<usize>| {
            let mut sums = vec![1.0; rows.len()];
            mapped.iter().for_each(|margin| margin.scale_by_row_sums(rows.clone(), &mut sums));
            sums.into_iter().fold(0.0, f64::max)
        };
        parallel::reduce(0..margins[0].rows, GRAIN, &largest, &f64::max)
    }

    fn by_rows(margins: &[Self], term: impl Fn(f64) -> f64 + Sync) -> Col<f64> {
        let sums = |rows: Range<usize>| {
            let mut sums = vec![0.0; margins.iter().map(Self::width).product()];
            match margins {
                [only] if only.index.is_empty() => {
                    for line in only.of_rows(&rows).1.chunks(only.width) {
                        sums.iter_mut().zip(line).for_each(|(sum, &value)| *sum += term(value));
                    }
                }
                _ => rows.for_each(|row| {
                    Self::each_of_product(margins, row, &mut |j, value| sums[j] += term(value))
                }),
            }
            Col::from_iter(sums)
        };
        parallel::reduce(0..margins[0].rows, GRAIN, &sums, &|a, b| a + b)
    }

    /// Sums a polynomial `term` that is made from each cubic. The rows give only the powers of their places.
    fn by_moments<const N: usize>(&self, term: impl Fn([f64; 4]) -> [f64; N]) -> Col<f64> {
        let moments = |rows: Range<usize>| {
            let mut moments = vec![[0.0; N]; self.each_piece().len()];
            let (pieces, places) = self.of_rows(&rows);
            for (&piece, &t) in pieces.iter().zip(places) {
                let mut power = 1.0;
                for moment in &mut moments[piece as usize] {
                    (*moment, power) = (*moment + power, power * t);
                }
            }
            moments
        };
        let add = |mut sums: Vec<[f64; N]>, more: Vec<[f64; N]>| {
            sums.as_flattened_mut().iter_mut().zip(more.as_flattened()).for_each(|(sum, more)| *sum += more);
            sums
        };
        let moments = parallel::reduce(0..self.rows, 4 * GRAIN, &moments, &add);
        let mut sums = Col::zeros(self.width);
        for ((first, cubics), moments) in self.each_piece().zip(moments) {
            for j in 0..self.height {
                let term = term(std::array::from_fn(|power| cubics[(power, j)]));
                sums[first + j] += term.iter().zip(moments).map(|(term, moment)| term * moment).sum::<f64>();
            }
        }
        sums
    }

    /// Each piece's first column, and its cubics, with a row for each power.
    fn each_piece(&self) -> impl ExactSizeIterator<Item = (usize, MatRef<'_, f64>)> {
        self.pieces.chunks(4 * self.height + 1).map(|piece| {
            let (first, cubics) = piece.split_last().expect("no chunk is empty");
            (first.to_bits() as usize, MatRef::from_row_major_slice(cubics, 4, self.height))
        })
    }
}

/// A margin times a matrix.
struct Mapped<'a> {
    margin: &'a Margin,
    map: MatRef<'a, f64>,
    /// The product's cubics, if the margin has any: by piece, by band of columns, and by power.
    cubics: Vec<[[f64; BAND]; 4]>,
}

impl<'a> Mapped<'a> {
    fn new(margin: &'a Margin, map: MatRef<'a, f64>) -> Self {
        let bands = map.ncols().div_ceil(BAND);
        let cubics = margin.each_piece().flat_map(|(first, cubics)| {
            let mut mapped = cubics * map.subrows(first, margin.height);
            mapped.resize_with(4, bands * BAND, |_, _| 0.0);
            (0..bands).map(move |band| {
                std::array::from_fn(|power| std::array::from_fn(|j| mapped[(power, band * BAND + j)]))
            })
        });
        Self { margin, map, cubics: cubics.collect() }
    }

    /// Multiplies a number for each row by the sum of that row's absolute values.
    fn scale_by_row_sums(&self, rows: Range<usize>, products: &mut [f64]) {
        let (pieces, values) = self.margin.of_rows(&rows);
        let bands = self.map.ncols().div_ceil(BAND);
        if self.cubics.is_empty() {
            let chunks = values.chunks(ROWS * self.margin.width).zip(products.chunks_mut(ROWS));
            for (values, products) in chunks {
                let mapped =
                    times(MatRef::from_row_major_slice(values, products.len(), self.margin.width), self.map);
                let mut sums = [0.0; ROWS];
                for j in 0..mapped.ncols() {
                    sums.iter_mut().zip(mapped.col_as_slice(j)).for_each(|(sum, value)| *sum += value.abs());
                }
                products.iter_mut().zip(sums).for_each(|(product, sum)| *product *= sum);
            }
            return;
        }
        vectorised!(for ((product, &piece), &t) in products.iter_mut().zip(pieces).zip(values) {
            let mut sums = [0.0; BAND];
            for [a, b, c, d] in &self.cubics[piece as usize * bands..][..bands] {
                sums = std::array::from_fn(|j| sums[j] + (a[j] + t * (b[j] + t * (c[j] + t * d[j]))).abs());
            }
            *product *= sums.iter().sum::<f64>();
        });
    }
}

#[cfg(test)]
mod tests {
    use faer::Mat;
    use ndarray::{Array2, Array3};

    use super::*;
    use crate::design::{Design, Spline};

    #[test]
    fn the_sums_equal_those_of_the_plain_matrix() {
        let rows = 70_000;
        let knots = [0.1, 0.2, 0.45, 0.5, 0.8, 0.9];
        let mut rng = fastrand::Rng::with_seed(1);
        let x = Vec::from_iter((0..rows).map(|_| rng.f64()));
        let kinds = [
            Margin::banded(&Spline::natural(&knots).unwrap(), &x).unwrap(),
            Margin::curves(&knots, Array3::from_shape_fn((7, 4, 5), |_| rng.f64() - 0.3).view(), &x).unwrap(),
            Margin::dense(Array2::from_shape_fn((rows, 3), |_| rng.f64() - 0.3)),
        ];
        let plain = |margins: &[Margin]| {
            let design =
                Design::new(Array2::zeros((rows, 0))).with_product(margins.into()).unwrap().to_dense();
            Mat::from_fn(rows, design.ncols(), |i, j| design[[i, j]])
        };
        let is_close = |got: f64, want: f64| (got / want - 1.0).abs() < 1e-11;
        for margins in [&kinds[..1], &kinds[1..2], &kinds[2..], &kinds[..2]] {
            let matrix = plain(margins);
            let sums = Margin::column_sums(margins);
            assert!(sums.iter().zip(matrix.col_iter()).all(|(&got, column)| is_close(got, column.sum())));
            let first = plain(&margins[..1]);
            let want = first.col_iter().map(|column| column.squared_norm_l2());
            assert!(margins[0].column_squares().iter().zip(want).all(|(&got, want)| is_close(got, want)));

            let random_map = |margin: &Margin| Mat::from_fn(margin.width, 5, |_, _| rng.f64() - 0.5);
            let maps = Vec::from_iter(margins.iter().map(random_map));
            let mapped =
                matrix * maps.iter().fold(Mat::<f64>::identity(1, 1), |product, map| product.kron(map));
            let got = Margin::largest_row_sum(margins, &Vec::from_iter(maps.iter().map(Mat::as_ref)));
            assert!(is_close(got, mapped.row_iter().map(|row| row.norm_l1()).fold(0.0, f64::max)));
        }
    }
}

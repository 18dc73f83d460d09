//! Diagonalises several penalties together, so that log|Σ λⱼSⱼ| is a sum over some directions, whatever the λ.
//!
//! That can be done for any two, and for the margins of any tensor product. Whitened by their sum, such penalties commute, and so
//! share the eigenvectors of a mixture of them.

use faer::{Col, Mat, MatRef, Side};

use crate::linalg::products::times;

/// What is left off the diagonals may be this large, as a cosine. The determinant then errs by its square.
const OBLIQUE: f64 = 1e-6;

/// For each row of some stacked roots, a direction that the row's penalty reaches, with its eigenvalue there. `None` if no
/// directions suit them all.
///
/// `owners` has each row's penalty. With each of those scaled to a norm of 1, the columns should be orthogonal.
pub fn joint(roots: MatRef<f64>, owners: &[usize]) -> Option<Vec<(usize, f64)>> {
    let (rank, mut first) = (roots.ncols(), 0);
    let parts = Vec::from_iter(owners.chunk_by(|a, b| a == b).map(|rows| {
        first += rows.len();
        let own = roots.get(first - rows.len()..first, ..);
        (own, own.norm_l2())
    }));
    let square =
        |i: usize| parts.iter().map(|(own, norm)| (own.col(i).norm_l2() / norm).powi(2)).sum::<f64>();
    let lengths = Col::from_fn(rank, |i| square(i).sqrt());
    let whitened = |(own, norm): &(MatRef<f64>, f64)| {
        Mat::from_fn(own.nrows(), rank, |i, l| own[(i, l)] / (norm * lengths[l]))
    };
    let whitened = Vec::from_iter(parts.iter().map(whitened));
    let mixture =
        whitened.iter().zip(0..).map(|(own, j)| gram(own) * f64::from(j).sqrt()).reduce(|a, b| a + b)?;
    let eigen = mixture.self_adjoint_eigen(Side::Lower).ok()?;
    let mut spectrum = Vec::new();
    for (own, (_, norm)) in whitened.iter().zip(&parts) {
        // The lengths may go to any directions, since only their product counts.
        let restored = |(i, share): (usize, f64)| (i, share * (norm * lengths[i]).powi(2));
        spectrum
            .extend(diagonal(&gram(&times(own.as_ref(), eigen.U())), own.nrows())?.into_iter().map(restored));
    }
    Some(spectrum)
}

fn gram(matrix: &Mat<f64>) -> Mat<f64> {
    times(matrix.transpose(), matrix.as_ref())
}

/// The places and the values of a penalty's `rank` largest diagonal entries, if all else in it is rounding error.
fn diagonal(penalty: &Mat<f64>, rank: usize) -> Option<Vec<(usize, f64)>> {
    let mut entries = Vec::from_iter(penalty.diagonal().column_vector().iter().copied().enumerate());
    entries.sort_by(|a, b| b.1.total_cmp(&a.1));
    let (kept, rest) = entries.split_at_checked(rank)?;
    let least = kept.last()?.1;
    let is_apart = |&(i, a): &(usize, f64)| {
        kept.iter().all(|&(l, b)| i == l || penalty[(l, i)].powi(2) <= OBLIQUE.powi(2) * a * b)
    };
    let is_null = |&(_, value): &(usize, f64)| value <= OBLIQUE.powi(2) * least;
    (least > 0.0 && kept.iter().all(is_apart) && rest.iter().all(is_null)).then(|| kept.to_vec())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::{Model, WorkingBasis},
        table::Table,
    };

    /// Stacks some roots, each scaled to a norm of 1, on the right singular vectors of their range.
    fn stacked(roots: &[Mat<f64>]) -> (Mat<f64>, Vec<usize>) {
        let rows = Vec::from_iter(
            roots.iter().enumerate().flat_map(|(j, root)| (0..root.nrows()).map(move |i| (j, i))),
        );
        let all = Mat::from_fn(rows.len(), roots[0].ncols(), |i, l| {
            roots[rows[i].0][(rows[i].1, l)] / roots[rows[i].0].norm_l2()
        });
        let svd = all.svd().unwrap();
        let rank = svd.S().column_vector().iter().filter(|&&value| value > 1e-7).count();
        (all * svd.V().subcols(0, rank), rows.iter().map(|row| row.0).collect())
    }

    #[test]
    fn the_smooths_with_several_penalties_have_a_spectrum() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut table = Table::new();
        for (name, levels) in [("y", 99), ("a", 1 << 20), ("b", 1 << 20), ("c", 1 << 20), ("f", 4)] {
            table = table.with_numbers(name, (0..2000).map(|_| f64::from(rng.u32(1..=levels)))).unwrap();
        }
        for term in [
            "te(a, b, k=15)",
            "te(a, b, c, k=6)",
            "ti(a, b, bs=c('ps', 'tp'))",
            "te(a, b, by=factor(f), id=1)",
        ] {
            let formula = format!("y ~ {term}").parse().unwrap();
            let model = Model::from_formula(&table, &formula, "gaussian".parse().unwrap(), None).unwrap();
            let (_, _, eigenvalues) = WorkingBasis::new(model.terms()).unwrap().group_tables();
            assert!(!eigenvalues.is_empty() && eigenvalues.iter().all(|&value| value > 0.0), "{term}");
        }
    }

    #[test]
    fn two_penalties_or_a_tensor_product_have_a_spectrum_and_three_others_have_none() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut random = |rows, columns| Mat::from_fn(rows, columns, |_, _| rng.f64() - 0.5);
        let margins = [random(2, 4), random(3, 4), random(2, 4)];
        let (identity, mixed) = (Mat::<f64>::identity(4, 4), random(64, 64));
        let along = |j: usize| {
            let [a, b, c] = [0, 1, 2].map(|l| if l == j { &margins[j] } else { &identity });
            a.kron(b).kron(c) * &mixed
        };
        for roots in [vec![random(5, 9), random(7, 9)], vec![along(0), along(1), along(2)]] {
            let (roots, owners) = stacked(&roots);
            let spectrum = joint(roots.as_ref(), &owners).unwrap();
            for lambda in [[1.0, 1.0, 1.0], [1e8, 1.0, 1e-3], [1e-8, 30.0, 1e2]] {
                let mut totals = vec![0.0; roots.ncols()];
                spectrum.iter().zip(&owners).for_each(|(&(i, value), &j)| totals[i] += lambda[j] * value);
                let scaled = Mat::from_fn(roots.nrows(), roots.ncols(), |i, l| {
                    f64::sqrt(lambda[owners[i]]) * roots[(i, l)]
                });
                let want: f64 = scaled.singular_values().unwrap().iter().map(|value| 2.0 * value.ln()).sum();
                let got: f64 = totals.iter().map(|total| total.ln()).sum();
                assert!((got - want).abs() < 1e-7, "{lambda:?}: {got}, {want}");
            }
        }
        let (roots, owners) = stacked(&[random(5, 9), random(7, 9), random(6, 9)]);
        assert!(joint(roots.as_ref(), &owners).is_none());
    }
}

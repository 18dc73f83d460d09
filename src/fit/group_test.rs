//! [`penalised_test`](super::significance::penalised_test) for a random effect with many levels, in linear time.
//!
//! Its two matrices are each a diagonal plus a few columns' worth. The eigenvalues of their product are taken from
//! its diagonal part, then shifted and scaled so that the statistic's mean and variance are exact.

use std::collections::BTreeMap;

use faer::{Col, ColRef, Mat, Side, concat, linalg::solvers::Solve};

use super::{
    posterior::Posterior,
    significance::{report, select},
    tails::weighted_tail,
};

/// diag(`diagonal`) + `left` `right`ᵀ.
struct NearlyDiagonal {
    diagonal: Col<f64>,
    left: Mat<f64>,
    right: Mat<f64>,
}

impl NearlyDiagonal {
    fn apply(&self, matrix: faer::MatRef<f64>) -> Mat<f64> {
        self.diagonal.as_diagonal() * matrix + &self.left * (self.right.transpose() * matrix)
    }

    fn times(&self, other: &Self) -> Self {
        Self {
            diagonal: self.diagonal.as_diagonal() * &other.diagonal,
            left: concat![[self.left, self.apply(other.left.as_ref())]],
            right: concat![[other.diagonal.as_diagonal() * &self.right, other.right]],
        }
    }

    /// The diagonal of `left` `right`ᵀ.
    fn rest(&self) -> Col<f64> {
        let pairs = self.left.col_iter().zip(self.right.col_iter());
        pairs.fold(Col::zeros(self.diagonal.nrows()), |sum, (left, right)| sum + left.as_diagonal() * right)
    }

    /// Of the matrix and of its square.
    fn traces(&self) -> [f64; 2] {
        let (rest, core) = (self.rest(), self.right.transpose() * &self.left);
        let low: f64 = (0..core.nrows()).map(|j| core.row(j) * core.col(j)).sum();
        [self.diagonal.sum() + rest.sum(), self.diagonal.transpose() * (&self.diagonal + rest * 2.0) + low]
    }
}

pub(super) fn test(posterior: &Posterior, a: usize) -> Option<[f64; 3]> {
    let (precision, estimates) =
        (precision(posterior, a)?, ColRef::from_slice(&posterior.effects[a].estimates));
    let statistic = estimates.transpose() * precision.apply(estimates.as_mat()).col(0) / posterior.scale;
    let product = precision.times(&spread(posterior, a)?);

    // Weights within 1% of each other are merged.
    let mut bins = BTreeMap::<i64, (f64, f64)>::new();
    for &weight in product.diagonal.iter().filter(|&&weight| weight > 0.0) {
        let (sum, count) = bins.entry((100.0 * weight.ln()) as i64).or_default();
        (*sum, *count) = (*sum + weight, *count + 1.0);
    }
    let [mean, squares] = product.traces();
    let stretch = (squares / bins.values().map(|(sum, count)| sum * sum / count).sum::<f64>()).sqrt();
    let terms = Vec::from_iter(bins.values().map(|&(sum, count)| (stretch * sum / count, count)));
    let shift = mean - terms.iter().map(|(weight, count)| weight * count).sum::<f64>();
    let p = weighted_tail(statistic - shift, &terms, posterior.residual_df);
    Some(report(terms.iter().map(|term| term.1).sum(), statistic, p, posterior.residual_df))
}

fn precision(posterior: &Posterior, a: usize) -> Option<NearlyDiagonal> {
    let ((random, fixed), own) = (posterior.others(&(0..0)), &posterior.effects[a]);
    let (groups, columns) = (Vec::from_iter(0..own.estimates.len()), Vec::from_iter(0..posterior.beta.len()));
    let noise = posterior.times_variances(own.cross, &random);
    let (mut diagonal, mut cross) =
        (own.block.col(a).to_owned(), own.cross + &noise * select(posterior.gram, &random, &columns));
    for (c, other) in posterior.effects.iter().enumerate().filter(|(c, _)| *c != a) {
        let ratio = own.block.col(c) / other.precision;
        diagonal += ratio.as_diagonal() * own.block.col(c);
        cross += ratio.as_diagonal() * other.cross;
    }
    let (cross, all) = (
        select(cross.as_ref(), &groups, &fixed),
        posterior.with_noise(&random, Some(a)) + &posterior.penalty,
    );
    let solved = select(all.as_ref(), &fixed, &fixed).llt(Side::Lower).ok()?.solve(cross.transpose());
    Some(NearlyDiagonal {
        diagonal,
        left: concat![[noise, -solved.transpose()]],
        right: concat![[select(own.cross, &groups, &random), cross]],
    })
}

/// V − λV² − XSXᵀ, where V = Δ + LXᵀ is the effect's own part of H⁻¹, and X its part beside the border.
fn spread(posterior: &Posterior, a: usize) -> Option<NearlyDiagonal> {
    let (own, mut penalty) = (&posterior.effects[a], posterior.penalty.clone());
    posterior.others(&(0..0)).0.into_iter().for_each(|j| penalty[(j, j)] = 0.0);
    let (x, lambda) = (own.cross_inverse, own.precision);
    let left = posterior.inverse.llt(Side::Lower).ok()?.solve(x.transpose()).transpose().to_owned();
    let mut v = NearlyDiagonal { diagonal: own.block_inverse.col(a).to_owned(), left, right: x.to_owned() };
    v.diagonal -= v.rest();
    Some(NearlyDiagonal {
        diagonal: &v.diagonal - v.diagonal.as_diagonal() * &v.diagonal * lambda,
        left: concat![[&v.left - v.apply(v.left.as_ref()) * lambda - x * penalty, &v.left * -lambda]],
        right: concat![[x, v.diagonal.as_diagonal() * x]],
    })
}

#[cfg(test)]
mod tests {
    use crate::{Engine, GpuMode, fit, model::Model, table::Table};

    /// With weak effects, so that the p-values are not all zero, and with a random effect in the border too.
    #[tokio::test]
    async fn every_test_agrees_with_the_dense_one() {
        let (rng, rows) = (&mut fastrand::Rng::with_seed(4), 0..1200);
        let mut draw = |count: usize| Vec::from_iter((0..count).map(|_| 2.0 * rng.f64() - 1.0));
        let ([x, t, noise], effects) = ([1200; 3].map(&mut draw), draw(400));
        let (id, site) = (|i: usize| if i < 200 { 0 } else { i % 190 }, |i: usize| i % 7);
        let y = |i: usize| {
            0.1 * (3.0 * x[i]).sin()
                + 0.2 * effects[id(i)]
                + 0.3 * effects[200 + id(i)] * t[i]
                + 0.1 * effects[390 + site(i)]
                + noise[i]
        };
        let columns: [(&str, Vec<f64>); 5] = [
            ("y", rows.clone().map(y).collect()),
            ("id", rows.clone().map(|i| id(i) as f64).collect()),
            ("site", rows.map(|i| site(i) as f64).collect()),
            ("x", x.clone()),
            ("t", t.clone()),
        ];
        let table = columns
            .into_iter()
            .try_fold(Table::new(), |table, (name, values)| table.with_numbers(name, values))
            .unwrap();
        let formula = "y ~ s(factor(id), bs='re') + s(x) + s(t, factor(id), bs='re') + s(site, bs='re')"
            .parse()
            .unwrap();
        let with = async |few| {
            let model =
                Model::with_groups_above(few, &table, &formula, "gaussian".parse().unwrap(), None).unwrap();
            fit::fit(&Engine::new(GpuMode::Off).unwrap(), &model, &fit::Options::default()).await.unwrap()
        };
        let (grouped, dense) = (with(100).await, with(1000).await);
        assert_eq!((grouped.covariance.nrows(), dense.covariance.nrows()), (17, 397));
        for (got, want) in grouped.smooths.iter().zip(&dense.smooths) {
            let is_close = (got.edf - want.edf).abs() < 2e-3 && (got.p / want.p).ln().abs() < 0.02;
            assert!(is_close && got.label == want.label && want.p > 1e-9, "{got:?}, {want:?}");
        }
    }
}

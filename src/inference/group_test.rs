//! [`penalised_test`](super::wald::penalised_test) for a random effect with many levels, in linear time.
//!
//! Its two matrices are each a diagonal plus a few columns' worth. The eigenvalues of their product are taken from
//! its diagonal part, then shifted and scaled so that the statistic's mean and variance are exact.

use std::{collections::BTreeMap, ops::Range};

use faer::{
    Col, ColRef, Mat, MatRef, Side, concat,
    linalg::solvers::{Llt, Solve},
};

use super::{posterior::Posterior, wald::Verdict};
use crate::{
    linalg::{products::select, simd::leave_vectors},
    stats::weighted_tail,
    util::parallel,
};

/// The groups whose rows of the matrices exist at once on a thread. The test's few groups should span blocks too.
const BLOCK: usize = if cfg!(test) { 32 } else { 1024 };

/// Some groups' rows of the parts of diag(`diagonal`) + `left` `right`ᵀ.
struct NearlyDiagonal {
    diagonal: Col<f64>,
    left: Mat<f64>,
    right: Mat<f64>,
}

/// All that the test needs from the groups, for estimates b.
///
/// The precision P times the spread S is D + LKRᵀ. Here D is the product of their diagonals, L has P's left part
/// and then S's, and R their right parts. K is the identity, with `inner` in its upper right corner.
struct Sums {
    /// bᵀ diag(P) b.
    diagonal_form: f64,
    /// P's left and right parts times b.
    left_b: Col<f64>,
    right_b: Col<f64>,
    /// P's right part times S's left.
    inner: Mat<f64>,
    /// RᵀL and RᵀDL.
    cores: [Mat<f64>; 2],
    /// The traces of D and of its square.
    traces: [f64; 2],
    /// The sum and the number of D's elements that are within 1% of each other.
    bins: BTreeMap<i64, (f64, f64)>,
}

impl Sums {
    fn new(precision: &NearlyDiagonal, spread: &NearlyDiagonal, b: ColRef<f64>) -> Self {
        let p = precision.diagonal.as_diagonal();
        let s = spread.diagonal.as_diagonal();
        let diagonal = p * &spread.diagonal;
        let left = concat![[precision.left, p * &spread.left]];
        let right = concat![[s * &precision.right, spread.right]];
        let mut this = Self {
            diagonal_form: b.transpose() * (p * b),
            left_b: precision.left.transpose() * b,
            right_b: precision.right.transpose() * b,
            inner: precision.right.transpose() * &spread.left,
            cores: [right.transpose() * &left, right.transpose() * (diagonal.as_diagonal() * &left)],
            traces: [diagonal.sum(), diagonal.squared_norm_l2()],
            bins: BTreeMap::new(),
        };
        leave_vectors();
        for &weight in diagonal.iter().filter(|&&weight| weight > 0.0) {
            this.bin((100.0 * weight.ln()) as i64, (weight, 1.0));
        }
        this
    }

    fn bin(&mut self, bin: i64, more: (f64, f64)) {
        let (sum, count) = self.bins.entry(bin).or_default();
        (*sum, *count) = (*sum + more.0, *count + more.1);
    }

    fn add(mut self, other: Self) -> Self {
        self.diagonal_form += other.diagonal_form;
        self.left_b += other.left_b;
        self.right_b += other.right_b;
        self.inner += other.inner;
        for i in 0..2 {
            self.cores[i] += &other.cores[i];
            self.traces[i] += other.traces[i];
        }
        other.bins.into_iter().for_each(|(bin, more)| self.bin(bin, more));
        self
    }

    /// The traces of PS and of its square.
    fn product_traces(&self) -> [f64; 2] {
        let [core, weighted] = self.cores.each_ref().map(|core| {
            let mut product = core.clone();
            let (upper, lower) = self.inner.shape();
            let mut top = product.subrows_mut(0, upper);
            top += &self.inner * core.subrows(upper, lower);
            product
        });
        let trace = |matrix: &Mat<f64>| matrix.diagonal().column_vector().sum();
        let low: f64 = (0..core.nrows()).map(|j| core.row(j) * core.col(j)).sum();
        [self.traces[0] + trace(&core), self.traces[1] + 2.0 * trace(&weighted) + low]
    }
}

pub fn test(posterior: &Posterior, a: usize) -> Option<Verdict> {
    let precision = precision(posterior, a)?;
    let spread = spread(posterior, a)?;
    let estimates = &posterior.effects[a].estimates;
    let sums = |groups: Range<usize>| {
        Sums::new(&precision(&groups), &spread(&groups), ColRef::from_slice(&estimates[groups]))
    };
    let sums = parallel::reduce(0..estimates.len(), BLOCK, &sums, &Sums::add);
    let statistic = (sums.diagonal_form + sums.left_b.transpose() * &sums.right_b) / posterior.scale;

    let [mean, squares] = sums.product_traces();
    let bins = sums.bins;
    let stretch = (squares / bins.values().map(|(sum, count)| sum * sum / count).sum::<f64>()).sqrt();
    let terms = Vec::from_iter(bins.values().map(|&(sum, count)| (stretch * sum / count, count)));
    let shift = mean - terms.iter().map(|(weight, count)| weight * count).sum::<f64>();
    let p = weighted_tail(statistic - shift, &terms, posterior.residual_df);
    Some(Verdict::new(terms.iter().map(|term| term.1).sum(), statistic, p, posterior.residual_df))
}

fn precision(posterior: &Posterior, a: usize) -> Option<impl Fn(&Range<usize>) -> NearlyDiagonal + Sync> {
    let (random, fixed) = posterior.others(&(0..0));
    let effect = &posterior.effects[a];
    let random_rows = select(posterior.gram, &random, &Vec::from_iter(0..posterior.beta.len()));
    let information = posterior.with_noise(&random, Some(a)) + posterior.penalty();
    let factor = select(information.as_ref(), &fixed, &fixed).llt(Side::Lower).ok()?;
    Some(move |groups: &Range<usize>| {
        let block = part(effect.block, groups);
        let effect_cross = part(effect.cross, groups);
        let noise = posterior.times_variances(effect_cross.as_ref(), &random);
        let mut diagonal = block.col(a).to_owned();
        let mut cross = &effect_cross + &noise * &random_rows;
        for (c, other) in posterior.effects.iter().enumerate().filter(|(c, _)| *c != a) {
            let ratio = block.col(c) / other.precision;
            diagonal += ratio.as_diagonal() * block.col(c);
            cross += ratio.as_diagonal() * part(other.cross, groups);
        }
        let rows = Vec::from_iter(0..groups.len());
        let cross = select(cross.as_ref(), &rows, &fixed);
        NearlyDiagonal {
            diagonal,
            left: concat![[noise, -divided(&cross, &factor)]],
            right: concat![[select(effect_cross.as_ref(), &rows, &random), cross]],
        }
    })
}

/// V − λV² − XSXᵀ, where V = Δ + LXᵀ is the effect's own part of H⁻¹, and X its part beside the border.
fn spread(posterior: &Posterior, a: usize) -> Option<impl Fn(&Range<usize>) -> NearlyDiagonal + Sync> {
    let effect = &posterior.effects[a];
    let mut penalty = posterior.penalty().clone();
    posterior.others(&(0..0)).0.into_iter().for_each(|j| penalty[(j, j)] = 0.0);
    let factor = posterior.inverse.llt(Side::Lower).ok()?;
    let lambda = effect.precision;
    let inner = |groups: Range<usize>| {
        let x = part(effect.cross_inverse, &groups);
        x.transpose() * divided(&x, &factor)
    };
    let inner = parallel::reduce(0..effect.estimates.len(), BLOCK, &inner, &|a, b| a + b);
    Some(move |groups: &Range<usize>| {
        let x = part(effect.cross_inverse, groups);
        let l = divided(&x, &factor);
        let mut delta = effect.block_inverse.col(a).get(groups.clone()).to_owned();
        l.col_iter().zip(x.col_iter()).for_each(|(l, x)| delta -= l.as_diagonal() * x);
        let v_times_l = delta.as_diagonal() * &l + &l * &inner;
        NearlyDiagonal {
            diagonal: &delta - delta.as_diagonal() * &delta * lambda,
            left: concat![[&l - v_times_l * lambda - &x * &penalty, &l * -lambda]],
            right: concat![[x, delta.as_diagonal() * &x]],
        }
    })
}

/// A copy of some rows, laid out by columns, which are the longer.
fn part(matrix: MatRef<f64>, rows: &Range<usize>) -> Mat<f64> {
    Mat::from_fn(rows.len(), matrix.ncols(), |i, j| matrix[(rows.start + i, j)])
}

/// A matrix times the inverse of one that has been factored.
fn divided(matrix: &Mat<f64>, factor: &Llt<f64>) -> Mat<f64> {
    let mut quotient = matrix.clone();
    factor.solve_in_place(quotient.as_mut().transpose_mut());
    quotient
}

#[cfg(test)]
mod tests {
    use crate::{Engine, GpuMode, fit, model::Model, table::Table};

    /// With weak effects, so that the p-values are not all zero, and with a random effect in the border too.
    #[tokio::test]
    async fn every_test_agrees_with_the_dense_one() {
        let rng = &mut fastrand::Rng::with_seed(4);
        let rows = 0..1200;
        let mut draw = |count: usize| Vec::from_iter((0..count).map(|_| 2.0 * rng.f64() - 1.0));
        let [x, t, noise] = [1200; 3].map(&mut draw);
        let effects = draw(400);
        let id = |i: usize| if i < 200 { 0 } else { i % 190 };
        let site = |i: usize| i % 7;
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
        let grouped = with(100).await;
        let dense = with(1000).await;
        assert_eq!((grouped.covariance.nrows(), dense.covariance.nrows()), (17, 397));
        for (got, want) in grouped.smooths.iter().zip(&dense.smooths) {
            let is_close = (got.edf - want.edf).abs() < 2e-3 && (got.p / want.p).ln().abs() < 0.02;
            assert!(is_close && got.label == want.label && want.p > 1e-9, "{got:?}, {want:?}");
        }
    }
}

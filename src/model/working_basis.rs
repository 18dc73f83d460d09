//! The coefficients that the search works in, and log|S|₊.
//!
//! Penalties that share columns form a group. Each group's columns are rotated so that its null space
//! is whole columns, on which its roots are exactly zero. However large λ grows, its rounding then
//! cannot reach them. A rotation changes neither determinant.

use std::ops::Range;

use faer::{Col, ColRef, Mat, MatMut, MatRef, Side};
use indexmap::{IndexMap, IndexSet};
use petgraph::unionfind::UnionFind;

use super::{Penalty, Terms};
use crate::{
    Error, Result,
    linalg::products::{reach, times},
};

#[derive(Clone)]
pub(crate) struct WorkingBasis {
    /// From working coefficients to the model's.
    pub rotation: Mat<f64>,
    /// From working coefficients to the design's columns.
    pub map: Mat<f64>,
    /// From working coefficients to those that are reported, whose columns are not centred.
    pub to_reported: Mat<f64>,
    /// For each working coefficient, a model coefficient of the same term.
    pub origins: Vec<usize>,
    /// Every penalty's root, stacked.
    pub roots: Mat<f64>,
    /// The penalty of each row of `roots`.
    pub owners: Vec<usize>,
    pub groups: Vec<PenaltyGroup>,
}

#[derive(Clone)]
pub(crate) struct PenaltyGroup {
    pub penalties: Vec<usize>,
    /// The roots on the group's range, where together they have full column rank.
    roots: Mat<f64>,
    owners: Vec<usize>,
    /// The origin of each of those columns.
    columns: Vec<usize>,
}

/// log|S|₊ with its derivatives in ρ.
pub(crate) struct LogDet {
    pub value: f64,
    pub gradient: Vec<f64>,
    pub hessian: Mat<f64>,
}

impl WorkingBasis {
    pub fn new(terms: &Terms) -> Result<Self> {
        Ok(Self::rotated(terms.map.ncols(), &terms.penalties)?.with_maps(terms))
    }

    fn with_maps(mut self, terms: &Terms) -> Self {
        self.map = times(terms.map.as_ref(), self.rotation.as_ref());
        self.to_reported = self.rotation.clone();
        for &(column, centre) in &terms.centres {
            (0..self.size()).for_each(|j| self.to_reported[(0, j)] -= centre * self.rotation[(column, j)]);
        }
        self
    }

    /// The basis for some penalties on p coefficients, with its maps left empty.
    fn rotated(p: usize, penalties: &[Penalty]) -> Result<Self> {
        let mut sets = UnionFind::<usize>::new(p);
        for penalty in penalties {
            penalty.columns.iter().for_each(|&column| _ = sets.union(penalty.columns[0], column));
        }
        let mut members = IndexMap::<usize, Vec<usize>>::new();
        (0..penalties.len())
            .for_each(|j| members.entry(sets.find(penalties[j].columns[0])).or_default().push(j));

        let rows = penalties.iter().map(|penalty| penalty.root.nrows()).sum();
        let rotation = Mat::identity(p, p);
        let roots = Mat::zeros(rows, p);
        let mut basis = Self {
            rotation,
            map: Mat::new(),
            to_reported: Mat::new(),
            origins: (0..p).collect(),
            roots,
            owners: Vec::new(),
            groups: Vec::new(),
        };
        for (set, group) in members {
            let columns = (0..p).filter(|&column| sets.find(column) == set).collect();
            basis.add_group(penalties, group, &columns)?;
        }
        Ok(basis)
    }

    fn add_group(
        &mut self,
        penalties: &[Penalty],
        members: Vec<usize>,
        columns: &IndexSet<usize>,
    ) -> Result<()> {
        let rows = members.iter().flat_map(|&j| (0..penalties[j].root.nrows()).map(move |row| (j, row)));
        let (owners, rows): (Vec<_>, Vec<_>) = rows.unzip();
        // The range does not depend on λ, so it is found once, with the penalties on a par.
        let norms: Vec<f64> = penalties.iter().map(|penalty| penalty.root.norm_l2()).collect();
        let mut stacked = Mat::zeros(rows.len(), columns.len());
        for (i, (&j, row)) in owners.iter().zip(rows).enumerate() {
            let places = penalties[j].columns.iter().filter_map(|column| columns.get_index_of(column));
            places
                .enumerate()
                .for_each(|(local, place)| stacked[(i, place)] = penalties[j].root[(row, local)] / norms[j]);
        }
        // A ridge or a random effect's penalty is a multiple of the identity, and may be large.
        let size = columns.len();
        let length = stacked.col(0).norm_max();
        let is_ridge = || {
            (0..size).all(|j| reach(stacked.as_ref(), j).len() == 1 && stacked.col(j).norm_max() == length)
        };
        let has_all_rows =
            || IndexSet::<_>::from_iter((0..size).map(|j| reach(stacked.as_ref(), j).start)).len() == size;
        let (values, mut vectors) =
            if members.len() == 1 && stacked.nrows() == size && is_ridge() && has_all_rows() {
                (Col::from_fn(size, |_| length), Mat::identity(size, size))
            } else {
                let refused =
                    |_| Error::input(&penalties[members[0]].label, "has a penalty that is not finite");
                stacked
                    .svd()
                    .map(|svd| (svd.S().column_vector().to_owned(), svd.V().to_owned()))
                    .map_err(refused)?
            };
        let roots =
            if members.len() == 1 {
                Mat::from_fn(owners.len(), owners.len(), |i, j| {
                    if i == j { values[i] * norms[members[0]] } else { 0.0 }
                })
            } else {
                let rank = values.iter().take_while(|&&value| value > 1e-7 * values[0]).count();
                let rotated = &stacked * vectors.subcols(0, rank);
                Mat::from_fn(owners.len(), rank, |i, j| rotated[(i, j)] * norms[owners[i]])
            };
        settle(vectors.get_mut(.., roots.ncols()..));
        for (j, &column) in columns.iter().enumerate() {
            columns.iter().enumerate().for_each(|(i, &row)| self.rotation[(row, column)] = vectors[(i, j)]);
            if j < roots.ncols() {
                self.roots
                    .col_mut(column)
                    .subrows_mut(self.owners.len(), owners.len())
                    .copy_from(roots.col(j));
            }
        }
        self.owners.extend(&owners);
        let columns = columns.iter().copied().take(roots.ncols()).collect();
        self.groups.push(PenaltyGroup { penalties: members, roots, owners, columns });
        Ok(())
    }

    /// The number of working coefficients.
    pub fn size(&self) -> usize {
        self.origins.len()
    }

    /// The working coefficients that no penalty reaches.
    pub fn unpenalised(&self) -> Vec<usize> {
        (0..self.origins.len())
            .filter(|&j| self.roots.col_as_slice(j).iter().all(|&value| value == 0.0))
            .collect()
    }

    /// The working coefficients of a term.
    pub fn working(&self, columns: &Range<usize>) -> Range<usize> {
        let [first, end] =
            [columns.start, columns.end].map(|edge| self.origins.partition_point(|&origin| origin < edge));
        first..end
    }

    /// The working coefficients that a group's penalties reach.
    pub fn penalised(&self, group: &PenaltyGroup) -> Vec<usize> {
        group.columns.iter().map(|&column| self.working(&(column..column)).start).collect()
    }

    /// The basis with some unpenalised coefficients fixed at zero.
    pub fn without(&self, columns: &[usize], terms: &Terms) -> Self {
        let kept: Vec<_> = (0..self.size()).filter(|column| !columns.contains(column)).collect();
        let select =
            |matrix: &Mat<f64>| Mat::from_fn(matrix.nrows(), kept.len(), |i, j| matrix[(i, kept[j])]);
        let basis = Self {
            rotation: select(&self.rotation),
            map: Mat::new(),
            to_reported: Mat::new(),
            origins: kept.iter().map(|&column| self.origins[column]).collect(),
            roots: select(&self.roots),
            owners: self.owners.clone(),
            groups: self.groups.clone(),
        };
        basis.with_maps(terms)
    }

    /// S = Σ λⱼSⱼ.
    pub fn penalty(&self, rho: &[f64]) -> Mat<f64> {
        let mut penalty = Mat::zeros(self.origins.len(), self.origins.len());
        for group in &self.groups {
            let square = group.penalty(rho, |_| true);
            let places = self.penalised(group);
            for (j, &column) in places.iter().enumerate() {
                places
                    .iter()
                    .zip(square.col_as_slice(j))
                    .for_each(|(&row, &entry)| penalty[(row, column)] = entry);
            }
        }
        penalty
    }

    /// βᵀSβ.
    pub fn penalty_at(&self, rho: &[f64], beta: &[f64]) -> f64 {
        let parts = &self.roots * ColRef::from_slice(beta);
        parts.iter().zip(&self.owners).map(|(part, &j)| rho[j].exp() * part * part).sum()
    }

    /// About how many operations [`log_det`](Self::log_det) takes.
    pub fn cost(&self) -> usize {
        let overlapping = self.groups.iter().filter(|group| group.penalties.len() > 1);
        overlapping.map(|group| 4 * group.roots.nrows().pow(2) * group.roots.ncols()).sum()
    }

    pub fn log_det(&self, rho: &[f64]) -> LogDet {
        let mut total =
            LogDet { value: 0.0, gradient: vec![0.0; rho.len()], hessian: Mat::zeros(rho.len(), rho.len()) };
        self.groups.iter().for_each(|group| group.add_log_det(rho, &mut total));
        total
    }
}

impl PenaltyGroup {
    /// The ratio of a lone penalty's mean eigenvalue to its least.
    pub fn spread(&self) -> Option<f64> {
        let rank = self.roots.ncols();
        let min_eigenvalue = || self.roots[(rank - 1, rank - 1)].powi(2);
        (self.penalties.len() == 1).then(|| self.roots.squared_norm_l2() / rank as f64 / min_eigenvalue())
    }

    /// Σ λⱼSⱼ on the group's range, over the penalties that are wanted.
    pub fn penalty(&self, rho: &[f64], is_wanted: impl Fn(usize) -> bool) -> Mat<f64> {
        let rho =
            Vec::from_iter((0..rho.len()).map(|j| if is_wanted(j) { rho[j] } else { f64::NEG_INFINITY }));
        let root = scaled(self.roots.as_ref(), &self.owners, &rho);
        times(root.transpose(), root.as_ref())
    }

    fn add_log_det(&self, rho: &[f64], total: &mut LogDet) {
        let log_det = |root: MatRef<f64>| {
            root.diagonal().column_vector().iter().map(|x| 2.0 * x.abs().ln()).sum::<f64>()
        };
        if let [j] = self.penalties[..] {
            total.gradient[j] = self.roots.ncols() as f64;
            total.value += log_det(self.roots.as_ref()) + total.gradient[j] * rho[j];
            return;
        }
        let root = scaled(self.roots.as_ref(), &self.owners, rho);
        // With its rows in decreasing order and its columns pivoted, a QR factorisation errs in each
        // row by that row's own rounding. So a small λ keeps its digits beside a large one.
        let mut order: Vec<_> = (0..root.nrows()).map(|row| (root.row(row).norm_max(), row)).collect();
        order.sort_by(|a, b| b.0.total_cmp(&a.0));
        let qr = Mat::from_fn(root.nrows(), root.ncols(), |i, j| root[(order[i].1, j)]).col_piv_qr();
        total.value += log_det(qr.thin_R());
        let q = qr.compute_thin_Q();
        let projection = &q * q.transpose();
        let owner = |i: usize| self.owners[order[i].1];
        for i in 0..order.len() {
            total.gradient[owner(i)] += projection[(i, i)];
            total.hessian[(owner(i), owner(i))] += projection[(i, i)];
            (0..order.len()).for_each(|l| total.hessian[(owner(i), owner(l))] -= projection[(l, i)].powi(2));
        }
    }
}

/// Turns a null space to axes that depend on the space alone, and that go from its first coefficients to its last.
/// A factorisation's own axes rest on rounding, and so would the one that is dropped if terms overlap.
fn settle(mut null: MatMut<f64>) {
    if null.ncols() < 2 {
        return;
    }
    // With evenly spaced places, symmetric axes could tie.
    let places = Col::from_fn(null.nrows(), |i| (i as f64).sqrt());
    if let Ok(eigen) =
        (null.as_ref().transpose() * (places.as_diagonal() * &null)).self_adjoint_eigen(Side::Lower)
    {
        let turned = &null * eigen.U();
        null.copy_from(turned);
    }
}

fn scaled(roots: MatRef<f64>, owners: &[usize], rho: &[f64]) -> Mat<f64> {
    let factors: Vec<f64> = owners.iter().map(|&j| (0.5 * rho[j]).exp()).collect();
    Mat::from_fn(roots.nrows(), roots.ncols(), |i, j| factors[i] * roots[(i, j)])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two penalties that a hidden rotation makes diagonal, so that the answer is known.
    #[test]
    fn overlapping_penalties_keep_their_digits_when_lambdas_are_far_apart() {
        let hidden = Mat::from_fn(5, 5, |i, j| ((3 * i + 7 * j * j + i * j) as f64).sin()).qr().compute_Q();
        let penalty = |first: usize| Penalty {
            label: String::new(),
            columns: (0..5).collect(),
            root: hidden.subrows(first, 3).to_owned(),
            fixed: None,
        };
        let basis = WorkingBasis::rotated(5, &[penalty(0), penalty(1)]).unwrap();
        assert_eq!(basis.unpenalised().len(), 1);
        for rho in [[0.0, 1.0], [20.0, -20.0], [-25.0, 15.0f64]] {
            let found = basis.log_det(&rho);
            let both = rho[0].exp() + rho[1].exp();
            let share = rho[0].exp() / both;
            assert!((found.value - (rho[0] + rho[1] + 2.0 * both.ln())).abs() < 1e-10);
            assert!((found.gradient[0] - (1.0 + 2.0 * share)).abs() < 1e-10);
            assert!((found.hessian[(0, 1)] + 2.0 * share * (1.0 - share)).abs() < 1e-10);
        }
    }
}

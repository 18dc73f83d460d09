//! The coefficients that the search works in.
//!
//! Penalties that share columns form a group. Each group's columns are rotated so that its null space
//! is whole columns, on which its roots are exactly zero. However large λ grows, its rounding then
//! cannot reach them. A rotation changes neither determinant.

use std::ops::Range;

use faer::{Col, ColRef, Mat, MatMut, MatRef, Side};
use indexmap::{IndexMap, IndexSet};
use ndarray::{Array1, Array2, aview1};
use petgraph::unionfind::UnionFind;

use super::{Penalty, Terms, spectrum};
use crate::{
    Error, Result,
    linalg::{
        products::{Pattern, reach, select, times, transposed},
        simd::dot,
    },
};

#[derive(Clone)]
pub(crate) struct WorkingBasis {
    /// From working coefficients to the model's.
    pub rotation: Mat<f64>,
    /// From working coefficients to the design's columns.
    pub map: Mat<f64>,
    /// From working coefficients to those that are reported, whose columns are not centred.
    pub to_reported: Mat<f64>,
    patterns: Patterns,
    /// For each working coefficient, a model coefficient of the same term.
    pub origins: Vec<usize>,
    /// The working coefficients that no penalty reaches.
    pub unpenalised: Vec<usize>,
    /// Every penalty's root, stacked.
    pub roots: Mat<f64>,
    /// The penalty of each row of `roots`.
    pub owners: Vec<usize>,
    pub groups: Vec<PenaltyGroup>,
}

/// What the working coefficients can be turned into.
#[derive(Clone, Copy)]
pub(crate) enum Coordinates {
    Model,
    Reported,
}

/// Those of `map` and `roots`, and of the transposes of `rotation` and of `to_reported`, since every fit multiplies by them all.
#[derive(Clone, Default)]
struct Patterns {
    map: Pattern,
    roots: Pattern,
    rotation: Pattern,
    to_reported: Pattern,
    /// The design's columns that each of the model's coefficients reaches.
    reaches: Vec<Range<usize>>,
}

#[derive(Clone)]
pub(crate) struct PenaltyGroup {
    pub penalties: Vec<usize>,
    /// The roots on the group's range, where together they have full column rank.
    roots: Mat<f64>,
    owners: Vec<usize>,
    /// The origin of each of those columns.
    columns: Vec<usize>,
    /// Their [joint spectrum](spectrum::joint), if they are several and have one.
    spectrum: Option<Vec<(usize, f64)>>,
}

impl WorkingBasis {
    pub fn new(terms: &Terms) -> Result<Self> {
        Ok(Self::rotated(terms.map.ncols(), &terms.penalties)?.with_maps(terms))
    }

    fn with_maps(mut self, terms: &Terms) -> Self {
        self.map = times(terms.map.as_ref(), self.rotation.as_ref());
        self.unpenalised = (0..self.size()).filter(|&j| reach(self.roots.as_ref(), j).is_empty()).collect();
        self.to_reported = self.rotation.clone();
        for &(column, centre) in &terms.centres {
            let Some(intercept) = terms.intercept_for(column) else { continue };
            (0..self.size())
                .for_each(|j| self.to_reported[(intercept, j)] -= centre * self.rotation[(column, j)]);
        }
        let [rotation, to_reported] = [&self.rotation, &self.to_reported]
            .map(|matrix| Pattern::of(transposed(matrix.as_ref()).as_ref()));
        let reaches = (0..terms.map.ncols()).map(|j| reach(terms.map.as_ref(), j)).collect();
        let [map, roots] = [&self.map, &self.roots].map(|matrix| Pattern::of(matrix.as_ref()));
        Self { patterns: Patterns { reaches, map, roots, rotation, to_reported }, ..self }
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
            patterns: Patterns::default(),
            unpenalised: Vec::new(),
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
        // Smooths that share an `id` are rotated apart, so that each keeps its own coefficients.
        let first = &penalties[members[0]];
        let parts = if first.parts.len() > 1 { first.parts.clone() } else { vec![columns.len()] };
        let mut roots = Mat::zeros(owners.len(), 0);
        let mut range = Vec::new();
        let mut start = 0;
        for &size in &parts {
            let places = Vec::from_iter(start..start + size);
            start += size;
            let is_own = |&i: &usize| parts.len() == 1 || places.iter().any(|&j| stacked[(i, j)] != 0.0);
            let rows = Vec::from_iter((0..owners.len()).filter(is_own));
            let block = if parts.len() == 1 {
                std::mem::replace(&mut stacked, Mat::new())
            } else {
                select(stacked.as_ref(), &rows, &places)
            };
            let refused = || Error::input(&first.label, "has a penalty that is not finite");
            let (own, vectors) = rotate(&block, members.len() == 1).ok_or_else(refused)?;
            roots.resize_with(owners.len(), range.len() + own.ncols(), |_, _| 0.0);
            for (j, &column) in places.iter().map(|&place| &columns[place]).enumerate() {
                places
                    .iter()
                    .enumerate()
                    .for_each(|(i, &row)| self.rotation[(columns[row], column)] = vectors[(i, j)]);
                if j < own.ncols() {
                    for (&row, value) in rows.iter().zip(own.col_as_slice(j)) {
                        roots[(row, range.len())] = value * norms[owners[row]];
                        self.roots[(self.owners.len() + row, column)] = value * norms[owners[row]];
                    }
                    range.push(column);
                }
            }
        }
        self.owners.extend(&owners);
        let spectrum = (members.len() > 1).then(|| spectrum::joint(roots.as_ref(), &owners)).flatten();
        self.groups.push(PenaltyGroup { penalties: members, roots, owners, columns: range, spectrum });
        Ok(())
    }

    /// The number of working coefficients.
    pub fn size(&self) -> usize {
        self.origins.len()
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
            patterns: Patterns::default(),
            unpenalised: Vec::new(),
            origins: kept.iter().map(|&column| self.origins[column]).collect(),
            roots: select(&self.roots),
            owners: self.owners.clone(),
            groups: self.groups.clone(),
        };
        basis.with_maps(terms)
    }

    /// An XᵀWX of the design's columns, in the working coefficients.
    pub fn mapped(&self, gram: MatRef<f64>) -> Mat<f64> {
        let mut mapped = Mat::zeros(self.size(), self.size());
        self.patterns.map.sandwich(mapped.as_mut(), gram, self.map.as_ref(), 1.0);
        mapped
    }

    /// Some columns of working coefficients, in the design's.
    pub fn local(&self, working: MatRef<f64>) -> Mat<f64> {
        self.patterns.map.times(self.map.as_ref(), working)
    }

    /// The same for one column.
    pub fn local_column(&self, working: &[f64]) -> Col<f64> {
        self.local(ColRef::from_slice(working).as_mat()).col(0).to_owned()
    }

    /// A score of the design's columns, in the working coefficients.
    pub fn mapped_score(&self, score: &[f64]) -> Col<f64> {
        self.patterns.map.across(self.map.as_ref(), score)
    }

    /// The element of an XᵀWX's diagonal that one of the model's own coefficients has.
    pub fn information(&self, gram: MatRef<f64>, terms: &Terms, column: usize) -> f64 {
        let rows = self.patterns.reaches[column].clone();
        let function = &terms.map.col_as_slice(column)[rows.clone()];
        let line =
            |i: usize| gram.get(i, rows.clone()).try_as_row_major().expect("a pass gives C order").as_slice();
        let along = |(i, weight): (usize, &f64)| weight * dot(line(i), function);
        rows.clone().zip(function).map(along).sum()
    }

    /// `scale` times a covariance of the working coefficients, as that of some others.
    pub fn covariance(&self, of: Coordinates, working: MatRef<f64>, scale: f64) -> Array2<f64> {
        let (map, pattern) = match of {
            Coordinates::Model => (&self.rotation, &self.patterns.rotation),
            Coordinates::Reported => (&self.to_reported, &self.patterns.to_reported),
        };
        let p = map.nrows();
        let mut covariance = Array2::zeros((p, p));
        let elements = covariance.as_slice_mut().expect("it is new");
        pattern.sandwich(
            MatMut::from_column_major_slice_mut(elements, p, p),
            working,
            map.transpose(),
            scale,
        );
        covariance
    }

    /// The `roots`, each times its √λ, times a matrix.
    pub fn scaled_roots_times(&self, rho: &[f64], right: MatRef<f64>) -> Mat<f64> {
        let factors = Vec::from_iter(self.owners.iter().map(|&j| (0.5 * rho[j]).exp()));
        let mut product = self.patterns.roots.times(self.roots.as_ref(), right);
        for j in 0..product.ncols() {
            product.col_as_slice_mut(j).iter_mut().zip(&factors).for_each(|(entry, factor)| *entry *= factor);
        }
        product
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

    /// The ports `groups`, `columns` and `eigenvalues` of the op `penalty-log-det`.
    pub fn group_tables(&self) -> (Array2<i64>, Array1<i64>, Array1<f64>) {
        let mut groups = Array2::zeros((self.groups.iter().map(|group| group.penalties.len()).sum(), 5));
        let (mut columns, mut eigenvalues) = (Vec::new(), Vec::new());
        for group in &self.groups {
            let first = columns.len();
            let mut own = first;
            for rows in group.owners.chunk_by(|a, b| a == b) {
                let row = [own, rows.len(), first, group.owners.len(), group.columns.len()];
                groups.row_mut(rows[0]).assign(&aview1(&row.map(|size| size as i64)));
                own += rows.len();
            }
            match &group.spectrum {
                Some(spectrum) => {
                    columns.extend(spectrum.iter().map(|own| own.0 as i64));
                    eigenvalues.extend(spectrum.iter().map(|own| own.1));
                }
                None => columns.extend(self.penalised(group).into_iter().map(|column| column as i64)),
            }
            columns.resize(own, 0);
            eigenvalues.resize(own, 0.0);
        }
        (groups, columns.into(), eigenvalues.into())
    }
}

impl PenaltyGroup {
    /// The ratio of a lone penalty's mean eigenvalue to its least.
    pub fn spread(&self) -> Option<f64> {
        let rank = self.roots.ncols();
        let min_eigenvalue = || (0..rank).map(|j| self.roots[(j, j)].powi(2)).fold(f64::INFINITY, f64::min);
        (self.penalties.len() == 1).then(|| self.roots.squared_norm_l2() / rank as f64 / min_eigenvalue())
    }

    /// Σ λⱼSⱼ on the group's range, over the penalties that are wanted.
    pub fn penalty(&self, rho: &[f64], is_wanted: impl Fn(usize) -> bool) -> Mat<f64> {
        let rho =
            Vec::from_iter((0..rho.len()).map(|j| if is_wanted(j) { rho[j] } else { f64::NEG_INFINITY }));
        let root = scaled(self.roots.as_ref(), &self.owners, &rho);
        times(root.transpose(), root.as_ref())
    }
}

/// Some stacked roots on their range, where a lone penalty's is diagonal, and the rotation that puts that range first.
fn rotate(stacked: &Mat<f64>, is_lone: bool) -> Option<(Mat<f64>, Mat<f64>)> {
    // A ridge or a random effect's penalty is a multiple of the identity, and may be large.
    let (count, size) = stacked.shape();
    let length = stacked.col(0).norm_max();
    let is_ridge =
        || (0..size).all(|j| reach(stacked.as_ref(), j).len() == 1 && stacked.col(j).norm_max() == length);
    let has_all_rows =
        || IndexSet::<_>::from_iter((0..size).map(|j| reach(stacked.as_ref(), j).start)).len() == size;
    let (values, mut vectors) = if is_lone && count == size && is_ridge() && has_all_rows() {
        (Col::from_fn(size, |_| length), Mat::identity(size, size))
    } else {
        stacked.svd().map(|svd| (svd.S().column_vector().to_owned(), svd.V().to_owned())).ok()?
    };
    let roots = if is_lone {
        Mat::from_fn(count, count, |i, j| if i == j { values[i] } else { 0.0 })
    } else {
        stacked * vectors.subcols(0, values.iter().take_while(|&&value| value > 1e-7 * values[0]).count())
    };
    settle(vectors.get_mut(.., roots.ncols()..));
    Some((roots, vectors))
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

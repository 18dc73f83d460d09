//! Finds null vectors for a model file that has dropped coefficients but no `null_space`.
//!
//! The inverse of its covariance holds the weighted sum of the product of any two parametric columns that were kept.
//! An interaction's column is itself a product, so its sums with other columns are often among those. If they show
//! it to be a combination of kept columns, that is its null vector. This finds empty cells, but not a relation among
//! numeric columns, of which the file has no trace.

use std::collections::{BTreeMap, HashMap, HashSet};

use faer::{
    Col, Mat, MatRef, Side,
    linalg::solvers::{DenseSolveCore, Solve},
};

use super::predictor::Saved;
use crate::{
    inference::estimability::{KEEPS_RELATION, NullSpace, NullVector, ROUNDING, TAKES_PART},
    linalg::{aliasing::aliased, products::select},
    model::Term,
};

/// The sums come from an inverse, and are good to about this share of their size.
const ACCURACY: f64 = 1e-8;

/// A parametric column, or a product of them: indicators of some levels, times some numbers.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Monomial<'a> {
    levels: BTreeMap<String, &'a str>,
    numbers: Vec<String>,
}

impl<'a> Monomial<'a> {
    fn new(term: &'a Term, cell: u64) -> Self {
        let factors = term.factors.iter().map(|factor| factor.variable.to_string());
        let numbers = term.numbers.iter().map(ToString::to_string).collect();
        Self { levels: factors.zip(term.levels(cell)).collect(), numbers }
    }

    fn variables(&self) -> impl Iterator<Item = &String> {
        self.levels.keys().chain(&self.numbers)
    }

    /// The product, or `None` if it is 0 in every row, because the two ask for different levels of a factor.
    fn times(&self, other: &Self) -> Option<Self> {
        let conflicts = |(factor, level)| self.levels.get(factor).is_some_and(|ours| ours != level);
        if other.levels.iter().any(conflicts) {
            return None;
        }
        let mut product = self.clone();
        product.levels.extend(other.levels.clone());
        product.numbers.extend_from_slice(&other.numbers);
        product.numbers.sort();
        Some(product)
    }
}

/// The null vectors that the file shows, and the dropped coefficients for which it shows none.
pub(super) fn recover(model: &Saved) -> (NullSpace, Vec<usize>) {
    let terms = model.design.terms.iter().take_while(|term| term.smooth.is_none() && !term.random);
    let columns =
        Vec::from_iter(terms.flat_map(|term| term.cells.iter().map(move |&cell| Monomial::new(term, cell))));
    let (dropped, kept): (Vec<_>, Vec<_>) = (0..columns.len()).partition(|&j| model.estimates.is_dropped(j));
    if dropped.is_empty() {
        return (NullSpace::default(), dropped);
    }
    let Some(gram) = uncentred_gram(model, columns.len(), &kept) else {
        return (NullSpace::default(), dropped);
    };
    // Only a pair that shares a variable with a dropped column can stand for a product with it.
    let wanted: HashSet<_> = dropped.iter().flat_map(|&j| columns[j].variables()).collect();
    let is_wanted =
        Vec::from_iter(columns.iter().map(|column| column.variables().any(|name| wanted.contains(name))));
    let mut pairs = HashMap::new();
    for (end, &j) in kept.iter().enumerate() {
        let others = kept[..=end].iter().filter(|&&i| is_wanted[i] || is_wanted[j]);
        pairs.extend(others.filter_map(|&i| Some((columns[i].times(&columns[j])?, (i, j)))));
    }
    let sums = Sums { columns, kept, gram, pairs };

    let mut vectors = Vec::new();
    let mut unknown = Vec::new();
    for column in dropped {
        // An indicator whose mean is 0 has no rows.
        let is_empty = sums.columns[column].numbers.is_empty() && model.centres.contains(&(column, 0.0));
        let found = if is_empty { Some(Vec::new()) } else { sums.combination(column) };
        let found = found.or_else(|| sums.must_be_zero(column).then(Vec::new));
        match found {
            Some(multiples) => vectors.push(null_vector(model, column, &multiples)),
            None => unknown.push(column),
        }
    }
    (NullSpace(vectors), unknown)
}

struct Sums<'a> {
    columns: Vec<Monomial<'a>>,
    kept: Vec<usize>,
    /// XᵀWX, up to a factor, in the rows and columns that were kept.
    gram: Mat<f64>,
    /// Two kept columns that have each product.
    pairs: HashMap<Monomial<'a>, (usize, usize)>,
}

impl Sums<'_> {
    fn kept_before(&self, column: usize) -> &[usize] {
        &self.kept[..self.kept.partition_point(|&j| j < column)]
    }

    /// A dropped column is a combination of earlier ones, and is orthogonal to those of other cells. It is 0 if no
    /// other combination is orthogonal to them all.
    fn must_be_zero(&self, dropped: usize) -> bool {
        let earlier = self.kept_before(dropped);
        let is_disjoint = |&&j: &&usize| self.columns[dropped].times(&self.columns[j]).is_none();
        let disjoint = Vec::from_iter(self.kept.iter().filter(is_disjoint).copied());
        let cosines = Mat::from_fn(disjoint.len(), earlier.len(), |i, j| {
            let i = disjoint[i];
            let j = earlier[j];
            self.gram[(i, j)] / (self.gram[(i, i)] * self.gram[(j, j)]).sqrt()
        });
        (1..=disjoint.len()).contains(&earlier.len())
            && cosines.singular_values().is_ok_and(|values| values.iter().all(|&value| value > TAKES_PART))
    }

    /// The multiples of earlier columns that make a dropped one, if the sums show them.
    fn combination(&self, dropped: usize) -> Option<Vec<(usize, f64)>> {
        let column = &self.columns[dropped];
        let sum_with = |j: usize| match column.times(&self.columns[j]) {
            Some(product) => self.pairs.get(&product).map(|&pair| self.gram[pair]),
            None => Some(0.0),
        };
        let earlier = self.kept_before(dropped);
        let (known, sums): (Vec<_>, Vec<_>) = earlier.iter().filter_map(|&j| Some((j, sum_with(j)?))).unzip();
        let sums = Col::from_iter(sums);
        let multiples = select(self.gram.as_ref(), &known, &known).llt(Side::Lower).ok()?.solve(&sums);
        let explained: f64 = sums.transpose() * &multiples;

        let square = self.pairs.get(&column.times(column)?);
        let size = square.map_or(explained, |&(i, j)| (self.gram[(i, i)] * self.gram[(j, j)]).sqrt());
        let is_exact = square.is_some_and(|&pair| (self.gram[pair] - explained).abs() < ACCURACY * size);
        let takes_part =
            |&(j, multiple): &(usize, f64)| multiple.powi(2) * self.gram[(j, j)] > TAKES_PART.powi(2) * size;
        // It was dropped for being a combination of the earlier columns, so with all of those there is nothing to check.
        (is_exact || known.len() == earlier.len())
            .then(|| known.into_iter().zip(multiples.iter().copied()).filter(takes_part).collect())
    }
}

fn null_vector(model: &Saved, dropped: usize, multiples: &[(usize, f64)]) -> NullVector {
    // The columns are products of each other, so the exact multiples are mostly whole.
    let exact = |value: f64| {
        if (value - value.round()).abs() < TAKES_PART * value.abs() { value.round() } else { value }
    };
    let mut entries = BTreeMap::from_iter(multiples.iter().map(|&(j, multiple)| (j, -exact(multiple))));
    entries.insert(dropped, 1.0);
    let confounded = entries.keys().copied().collect();
    let shifts =
        Vec::from_iter(model.centres.iter().filter_map(|(j, centre)| Some(centre * entries.get(j)?)));
    if !shifts.is_empty() {
        *entries.entry(0).or_default() += shifts.iter().sum::<f64>();
    }
    let centring_error = ROUNDING * shifts.iter().map(|shift| shift.abs()).sum::<f64>();
    let is_whole = multiples.iter().all(|&(_, multiple)| exact(multiple).fract() == 0.0);
    let tolerance = if is_whole { centring_error } else { centring_error + KEEPS_RELATION };
    NullVector { range: None, dropped, entries: entries.into_iter().collect(), tolerance, confounded }
}

/// XᵀWX over the scale, for the `kept` among the first `count` columns, as they were before centring.
fn uncentred_gram(model: &Saved, count: usize, kept: &[usize]) -> Option<Mat<f64>> {
    let covariance = model.estimates.covariance().to_owned();
    // A smooth that lost an unpenalised part has a singular covariance. Leaving out some of its coefficients only
    // changes its basis.
    let mut independent = Vec::from_iter(0..covariance.nrows());
    for alias in aliased(&covariance, &independent).iter().rev() {
        independent.remove(alias.column);
    }
    if !independent.starts_with(kept) {
        return None;
    }
    let mut hessian =
        select(covariance.as_ref(), &independent, &independent).llt(Side::Lower).ok()?.inverse();
    hessian += explained_by_groups(model, &independent, hessian.as_ref())?;

    // An uncentred column is the centred one plus its mean times the intercept.
    let mut uncentre = Mat::zeros(independent.len(), count);
    kept.iter().enumerate().for_each(|(i, &j)| uncentre[(i, j)] = 1.0);
    for &(j, centre) in model.centres.iter().filter(|(j, _)| kept.contains(j)) {
        uncentre[(0, j)] = centre;
    }
    Some(uncentre.transpose() * hessian * &uncentre)
}

/// What eliminating the groups' random effects took from the Hessian, to leave the inverse covariance `precision`.
fn explained_by_groups(model: &Saved, columns: &[usize], precision: MatRef<f64>) -> Option<Mat<f64>> {
    let estimates = &model.estimates;
    let effects = Vec::from_iter(0..model.design.grouped.len());
    let d = effects.len();
    let p = estimates.coefficients.len();
    let mut total = Mat::zeros(columns.len(), columns.len());
    if d > 0 && p > 0 {
        for (cross, block) in
            estimates.group_cross.chunks(d * p).zip(estimates.group_covariance.chunks(d * d))
        {
            let cross = select(MatRef::from_row_major_slice(cross, d, p), &effects, columns);
            let regression = &cross * precision;
            let conditional = MatRef::from_row_major_slice(block, d, d) - &regression * cross.transpose();
            total += regression.transpose() * conditional.llt(Side::Lower).ok()?.solve(&regression);
        }
    }
    Some(total)
}

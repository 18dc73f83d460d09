//! `bs="fs"`: a curve for each level of a factor, whose coefficients are independent random effects.

use faer::{Col, Mat, MatRef, Side, concat, linalg::solvers::Solve};

use super::{
    random::{Effect, Random},
    smooth::marginal,
    term::{Marginal, Rows, Smooth},
};
use crate::{
    Error, Result,
    model::{
        basis::{Penalised, expanded, orthogonal_to},
        formula::{Variable, margin::Margin, smooth as spec},
    },
};

/// Leaves the factor, which is the last variable unless another has labels, and returns the others.
pub(super) fn take_covariates(
    spec: &spec::Smooth,
    variables: &mut Vec<Variable>,
    rows: Rows,
) -> Result<Vec<Variable>> {
    let are_factors =
        variables.iter().map(|variable| variable.is_factor(rows.table)).collect::<Result<Vec<_>>>()?;
    if are_factors.iter().filter(|&&is_factor| is_factor).count() > 1 {
        return Err(Error::input(spec.label(), "has several factors, and takes one"));
    }
    let factor =
        variables.remove(are_factors.iter().position(|&is_factor| is_factor).unwrap_or(variables.len() - 1));
    Ok(std::mem::replace(variables, vec![factor]))
}

/// Gives a random effect its functions. The first have the identity as their penalty, and are orthogonal over the rows to the
/// last, which have none. Those are orthonormal, and end with the constant.
pub(super) fn add(
    mut random: Random,
    spec: &spec::Smooth,
    variables: Vec<Variable>,
    rows: Rows,
) -> Result<Random> {
    let margin = Margin { variables, ..spec.margins[0].clone() };
    let (Penalised { basis, map, root }, margin, covariates) = marginal(&[&margin], spec.form, rows)?;
    let n = rows.rows.len() as f64;
    let x = expanded(&margin, rows.rows.len()) * &map;
    let gram = x.transpose() * &x / n;
    let crowded =
        || Error::input(spec.label(), "has values too close together, or too far apart, for its basis");

    let (svd, rank) = (root.svd().map_err(|_| crowded())?, root.nrows());
    let (range, null) = svd.V().split_at_col(rank);
    let rough = Mat::from_fn(range.nrows(), rank, |i, j| range[(i, j)] / svd.S()[j]);
    let factor = (null.transpose() * &gram * null).llt(Side::Lower).map_err(|_| crowded())?;
    let null = null * factor.solve(factor.L());
    let rough = &rough - &null * (null.transpose() * &gram * &rough);
    let constant = null.transpose() * (x.transpose() * Col::full(x.nrows(), 1.0 / n));
    let null = concat![[&null * orthogonal_to(constant.clone(), 0), (&null * constant).as_mat()]];
    let size =
        |columns: MatRef<f64>| (columns.transpose() * &gram * columns).diagonal().column_vector().sum();
    let functions = map * concat![[&rough / size(rough.as_ref()).sqrt(), null]];

    let functions = Vec::from_iter((0..functions.ncols()).map(|j| functions.col_as_slice(j).to_vec()));
    let numbered = |j: usize| Effect { label: format!("{}{j}", spec.label()), ..random.effect.clone() };
    random.others = (2..=1 + functions.len() - rank).map(numbered).collect();
    random.effect = numbered(1);
    random.term.smooth = Some(Smooth { margins: vec![Marginal { covariates, basis }], functions });
    random.evaluated.margins = vec![margin];
    Ok(random)
}

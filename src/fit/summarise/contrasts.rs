//! Keeps each coefficient the same contrast in every trait.
//!
//! A trait's own rows may leave a level or a cell empty. Another column is then dropped, and each coefficient in its
//! null vector comes to mean something else: with no reference level, the others are compared with the last.

use faer::Mat;
use indexmap::IndexSet;

use crate::{
    Concern, Result, Warning,
    fitted::Fit,
    inference::estimability::NullSpace,
    linalg::aliasing::aliased,
    model::{Outcome, Terms, WorkingBasis},
};

/// The most names in the warning.
const MAX_NAMED: usize = 8;

/// Effective degrees of freedom below this are rounding error.
const NO_EDF: f64 = 1e-9;

/// Makes NaN of whatever the shared design identifies, but this trait's rows do not.
pub fn keep_shared(fit: &mut Fit, outcome: &Outcome, null_space: &NullSpace) -> Result<()> {
    let terms = outcome.terms();
    let Some(cohort) = outcome.cohort().filter(|_| outcome.lacks_rows()) else {
        return Ok(());
    };
    let mut lost = IndexSet::new();
    if !null_space.is_empty() {
        let shared = cohort.aliased_columns(|| aliased_in_all_rows(terms))?;
        let unshared = null_space.0.iter().filter(|vector| !shared.contains(&vector.dropped));
        lost.extend(unshared.flat_map(|vector| vector.confounded.iter().copied()));
        lost.sort_unstable();
    }
    for (coefficient, _) in
        fit.parametric.iter_mut().zip(&terms.parametric).filter(|(_, j)| lost.contains(*j))
    {
        coefficient.estimate = f64::NAN;
        coefficient.se = f64::NAN;
        coefficient.p = f64::NAN;
    }
    for &j in &lost {
        fit.beta[j] = f64::NAN;
        fit.covariance.row_mut(j).fill(f64::NAN);
        fit.covariance.column_mut(j).fill(f64::NAN);
    }
    let mut names = IndexSet::<_>::from_iter(lost.iter().map(|&j| terms.names[j].clone()));
    for smooth in &mut fit.smooths {
        let span = terms.smooths.iter().find(|span| span.label == smooth.label);
        let has_column = |j: &usize| span.is_some_and(|span| span.columns.contains(j));
        // A term that is all penalised has no null vector even if it has no rows.
        let has_no_rows = smooth.edf.abs() < NO_EDF && !smooth.p.is_finite() || smooth.edf == 0.0;
        if has_no_rows || lost.iter().any(has_column) {
            smooth.edf = f64::NAN;
            smooth.reference_df = f64::NAN;
            smooth.statistic = f64::NAN;
            smooth.p = f64::NAN;
            let penalties = terms.penalties.iter().filter(|penalty| has_column(&penalty.columns[0]));
            for label in penalties.map(|penalty| &penalty.label).chain([&smooth.label]) {
                let values = [fit.sp.get_mut(label), fit.variances.get_mut(label)];
                values.into_iter().flatten().for_each(|value| *value = f64::NAN);
            }
            names.insert(smooth.label.clone());
        }
    }
    if !names.is_empty() {
        let more = if names.len() > MAX_NAMED {
            format!(" and {} more", names.len() - MAX_NAMED)
        } else {
            "".into()
        };
        let shown = Vec::from_iter(names.iter().map(String::as_str).take(MAX_NAMED)).join("`, `");
        let text = format!("the trait's own rows cannot identify `{shown}`{more}, left as NA");
        fit.warnings.insert(0, Warning::new(Concern::Unidentified, names, text));
    }
    Ok(())
}

/// The coefficients that are dropped when no row is missing. Few runs need them, so they are found on the host.
fn aliased_in_all_rows(terms: &Terms) -> Result<Vec<usize>> {
    let basis = WorkingBasis::new(terms)?;
    let free = &basis.unpenalised;
    // For each of the design's columns, the unpenalised coefficients that reach it, with their values there.
    let mut by_column = vec![Vec::new(); terms.design.columns()];
    for (k, &j) in free.iter().enumerate() {
        let mut local = vec![0.0; terms.map.nrows()];
        for (i, &weight) in basis.rotation.col(j).iter().enumerate().filter(|(_, weight)| **weight != 0.0) {
            local.iter_mut().zip(terms.map.col(i).iter()).for_each(|(sum, value)| *sum += weight * value);
        }
        for (column, value) in local.into_iter().enumerate().filter(|(_, value)| *value != 0.0) {
            by_column[column % terms.design.columns()].push((k, value));
        }
    }

    // Sums over blocks keep the rounding error far below what counts as collinear.
    const BLOCK: usize = 1 << 12;
    let rows = terms.design.rows();
    let mut gram = Mat::<f64>::zeros(free.len(), free.len());
    let mut block = gram.clone();
    let mut values = vec![0.0; free.len()];
    let mut non_zeros = Vec::new();
    for row in 0..rows {
        values.fill(0.0);
        terms.design.each_in_row(row, |column, x| {
            by_column[column].iter().for_each(|&(k, value)| values[k] += x * value);
        });
        non_zeros.clear();
        non_zeros.extend(values.iter().copied().enumerate().filter(|entry| entry.1 != 0.0));
        // `aliased` reads only the upper triangle.
        for (end, &(j, b)) in non_zeros.iter().enumerate() {
            let column = block.col_as_slice_mut(j);
            non_zeros[..=end].iter().for_each(|&(i, a)| column[i] += a * b);
        }
        if (row + 1) % BLOCK == 0 || row + 1 == rows {
            gram += &block;
            block.fill(0.0);
        }
    }
    let predictors = Vec::from_iter(free.iter().map(|&j| terms.predictor_of(basis.origins[j])));
    let gram =
        Mat::from_fn(
            free.len(),
            free.len(),
            |i, j| if predictors[i] == predictors[j] { gram[(i, j)] } else { 0.0 },
        );
    let aliases = aliased(&gram, &Vec::from_iter(0..free.len()));
    Ok(aliases.iter().map(|alias| basis.origins[free[alias.column]]).collect())
}

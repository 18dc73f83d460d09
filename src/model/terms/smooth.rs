//! Smooth terms: a product of margins, with mgcv's scaling of the penalties, its constraint, and `by`.

use faer::{Col, Mat};

use super::{
    Built,
    term::{Covariate, Marginal, Rows, Smooth, Term},
};
use crate::{
    Error, Result,
    design::Margin,
    model::{
        Penalty, Span,
        basis::{Basis, Penalised, expanded, orthogonal_to, quantiles},
        formula::{
            margin,
            smooth::{self as spec, Form},
        },
    },
    util::limits::MAX_COEFFICIENTS,
};

/// The term with only its `by`, which is cheap, and the number of coefficients that it will have.
pub(super) fn start(spec: &spec::Smooth, rows: Rows) -> Result<(Built, usize)> {
    let mut built = Built::new(Term::new(spec.label()));
    match &spec.by {
        Some(by) if by.is_factor(rows.table)? => {
            let (factor, codes) = rows.factor(by, &mut built.warnings)?;
            // As in mgcv, an ordered factor's first level has no smooth, so the others' are differences from it.
            built.term.cells = (by.is_ordered().into()..factor.levels.len() as u64).collect();
            if built.term.cells.is_empty() {
                return Err(Error::input(
                    by.to_string(),
                    "has one level in the rows used, and an ordered `by` needs two",
                ));
            }
            built.term.factors.push(factor);
            built.evaluated = built.term.at_levels(&[codes], rows)?;
        }
        by => built.term.numbers.extend(by.clone()),
    }
    built.evaluated.scale = rows.product(&built.term.numbers)?;
    let count = spec.coefficients(is_centred(spec, &built.term)).saturating_mul(built.term.cells.len());
    if count > MAX_COEFFICIENTS {
        return Err(Error::input(
            spec.label(),
            format!("would have {count} coefficients, and a model can have {MAX_COEFFICIENTS}"),
        ));
    }
    Ok((built, count))
}

fn is_centred(spec: &spec::Smooth, term: &Term) -> bool {
    spec.is_centred(!term.factors.is_empty())
}

/// Adds the bases and the penalties. The bases are placed for the covariates of all the smooths that are `linked` to it, which
/// include itself.
pub(super) fn finish(
    spec: &spec::Smooth,
    linked: &[&spec::Smooth],
    selects: bool,
    mut built: Built,
    rows: Rows,
) -> Result<Built> {
    let pooled = |j: usize| Vec::from_iter(linked.iter().map(|smooth| &smooth.margins[j]));
    let made =
        (0..spec.margins.len()).map(|j| marginal(&pooled(j), spec.form, rows)).collect::<Result<Vec<_>>>()?;
    let (bases, mut margins, mut covariates): (Vec<_>, Vec<_>, Vec<_>) = made.into_iter().collect();
    let (mut sums, norm) = survey(&margins, &bases, rows)?;
    if linked.len() > 1 {
        for (j, own) in spec.margins.iter().enumerate() {
            let values =
                own.variables.iter().map(|variable| rows.values(variable)).collect::<Result<Vec<_>>>()?;
            margins[j] = bases[j].basis.at(&values)?;
            covariates[j]
                .iter_mut()
                .zip(&own.variables)
                .for_each(|(covariate, own)| covariate.variable = own.clone());
        }
        sums = survey(&margins, &bases, rows)?.0;
    }
    let kronecker = |part: &dyn Fn(usize, &Penalised) -> Mat<f64>| {
        bases
            .iter()
            .enumerate()
            .fold(Mat::identity(1, 1), |product: Mat<f64>, (i, margin)| product.kron(part(i, margin)))
    };
    let map = kronecker(&|_, margin| margin.map.clone());
    let constraint = match is_centred(spec, &built.term) {
        true => orthogonal_to(map.transpose() * sums, 0),
        false => Mat::identity(map.ncols(), map.ncols()),
    };
    let roots = bases.iter().zip(&spec.sp).enumerate().map(|(j, (Penalised { root, .. }, &fixed))| {
        let size = (root.transpose() * root).col_iter().map(|column| column.norm_l1()).fold(0.0, f64::max);
        let root = kronecker(&|i, margin| {
            if i == j { root.clone() } else { Mat::identity(margin.map.ncols(), margin.map.ncols()) }
        });
        (narrowed(root * &constraint * (norm / size.sqrt())), fixed)
    });
    let mut roots = Vec::from_iter(roots);
    let of_curvature = roots.len();
    if selects && roots.iter().all(|(_, fixed)| *fixed != Some(0.0)) {
        roots.extend(null_space(&roots).map(|null| (null, None)));
    }

    let map = map * constraint;
    let term = &mut built.term;
    let kept = bases
        .into_iter()
        .zip(covariates)
        .map(|(margin, covariates)| Marginal { covariates, basis: margin.basis });
    let functions = || Ok((0..map.ncols()).map(|j| map.col_as_slice(j).to_vec()).collect());
    let functions = rows.ranks().lead("a smooth's functions", functions)?;
    (term.smooth, built.evaluated.margins) = (Some(Smooth { margins: kept.collect(), functions }), margins);
    for (place, &cell) in term.cells.iter().enumerate() {
        let label = term.label_in(cell);
        let columns = place * map.ncols()..(place + 1) * map.ncols();
        built.names.extend(columns.clone().map(|_| label.clone()));
        let penalised = roots.iter().enumerate().filter(|(_, (_, fixed))| *fixed != Some(0.0));
        built.penalties.extend(penalised.map(|(j, (root, fixed))| {
            let label = if roots.len() > 1 { format!("{label}{}", j + 1) } else { label.clone() };
            Penalty {
                selects: j >= of_curvature,
                id: spec.id.clone().map(|id| (id, j)),
                ..Penalty::new(label, columns.clone().collect(), root.clone(), *fixed)
            }
        }));
        built.spans.push(Span { label, columns, precision: None });
    }
    built.penalties = rows.ranks().lead("a smooth's penalties", || Ok(built.penalties))?;
    Ok(built)
}

/// A root with no more rows than columns. That of a penalty of full rank has one too many once it is constrained.
fn narrowed(root: Mat<f64>) -> Mat<f64> {
    if root.nrows() > root.ncols() { root.qr().thin_R().to_owned() } else { root }
}

/// Orthonormal rows that span what some penalties all leave alone, unless that is nothing.
fn null_space(roots: &[(Mat<f64>, Option<f64>)]) -> Option<Mat<f64>> {
    let on_a_par = roots.iter().map(|(root, _)| root / root.norm_l2());
    let stacked = on_a_par.reduce(|above, below| faer::concat![[above], [below]])?;
    let svd = stacked.svd().ok()?;
    let values = svd.S().column_vector();
    // A lone penalty's rows are its rank, however small its least eigenvalue.
    let rank = values.iter().filter(|&&value| roots.len() == 1 || value > 1e-7 * values[0]).count();
    (rank < stacked.ncols()).then(|| svd.V().get(.., rank..).transpose().to_owned())
}

/// The basis of some margins that are alike but for their variables, and its values at those, one margin's after another's.
pub(super) fn marginal(
    pooled: &[&margin::Margin],
    form: Form,
    rows: Rows,
) -> Result<(Penalised, Margin, Vec<Covariate>)> {
    let spec = pooled[0];
    let mut values =
        spec.variables.iter().map(|variable| rows.values(variable)).collect::<Result<Vec<_>>>()?;
    for other in &pooled[1..] {
        for (values, variable) in values.iter_mut().zip(&other.variables) {
            values.to_mut().extend_from_slice(&rows.values(variable)?);
        }
    }
    let (mut penalised, margin, kept) = Penalised::new(spec, &values, rows.ranks())?;
    drop(values);
    if form == Form::Ti {
        let (sums, _) = survey(std::slice::from_ref(&margin), std::slice::from_ref(&penalised), rows)?;
        penalised.transform(&orthogonal_to(penalised.map.transpose() * sums, 0));
    }
    // In a product the coefficients must be values of the function, for the other margins' penalties to mean anything.
    if form != Form::S
        && kept.len() == 1
        && !matches!(penalised.basis, Basis::Natural(_) | Basis::Periodic(_))
    {
        let points = quantiles(&[kept[0][0], kept[0][kept[0].len() - 1]], penalised.map.ncols());
        let at_points = expanded(&penalised.basis.at(&[points])?, penalised.map.ncols()) * &penalised.map;
        if let Ok(svd) = at_points.svd()
            && svd.S()[penalised.map.ncols() - 1] > 1e-10 * svd.S()[0]
        {
            penalised.transform(&svd.pseudoinverse());
        }
    }
    let covariates = spec.variables.iter().cloned().zip(kept);
    let covariates = covariates.map(|(variable, quantiles)| Covariate { variable, quantiles });
    Ok((penalised, margin, covariates.collect()))
}

/// The column sums of a product's local basis, and the largest absolute row sum of its basis.
fn survey(margins: &[Margin], bases: &[Penalised], rows: Rows) -> Result<(Col<f64>, f64)> {
    let maps = Vec::from_iter(bases.iter().map(|basis| basis.map.as_ref()));
    let sums = Margin::column_sums(margins);
    let norm = Margin::largest_row_sum(margins, &maps);
    let sums = rows.ranks().sums("a basis's sums", sums.iter().copied().collect())?;
    Ok((Col::from_iter(sums), rows.ranks().reduce("a basis's norm", norm, f64::max)?))
}

//! Random effects. Those of the factor with the most levels may leave the design, to be solved group by group.

use faer::Mat;
use ndarray::Array2;
use rayon::prelude::*;

use super::{
    Built, Penalty, Span,
    formula::smooth::Smooth,
    term::{Evaluated, Rows, Term},
};
use crate::{
    Error, Result,
    bulk::{self, Deal},
};

/// With more levels than this, the Arrow-Schur nodes are the faster.
pub(super) const FEW_LEVELS: usize = 150;

/// One variance, with its effects.
#[derive(Clone, Debug)]
pub(crate) struct Effect {
    pub label: String,
    /// What mgcv multiplies the identity by, to make its penalty.
    pub precision: f64,
    pub fixed: Option<f64>,
}

/// The random effects of one factor, over rows that are sorted by it.
#[derive(Debug)]
pub(crate) struct Groups {
    /// For each column of `z`.
    pub effects: Vec<Effect>,
    pub z: Array2<f64>,
    /// Each group's first row, and then the number of rows.
    pub starts: Vec<i64>,
    /// Where each row was before sorting.
    pub order: Vec<usize>,
}

pub(super) struct Random {
    pub term: Term,
    pub evaluated: Evaluated,
    pub effect: Effect,
    pub warnings: Vec<String>,
}

/// One term, or one for each level of a `by` factor. Only combinations of levels that occur have an effect.
pub(super) fn build(spec: &Smooth, rows: Rows) -> Result<Vec<Random>> {
    let (mut term, mut codes, mut warnings) =
        (Term { random: true, ..Term::new(spec.label()) }, Vec::new(), Vec::new());
    let (variables, label) = (&spec.margins[0].variables, spec.label());
    for variable in variables {
        // An identifier may be made of digits, and is no less one for that.
        let has_labels =
            variables.len() == 1 && variable.column().is_some_and(|name| rows.table.labels(name).is_ok());
        let is_factor = has_labels || variable.is_factor(rows.table)?;
        let is_identifier = variables.len() == 1
            && !is_factor
            && !rows.ranks().any("fractions", rows.values(variable)?.iter().any(|x| x.fract() != 0.0))?;
        if is_identifier {
            warnings.push(format!("in `{label}`, the whole numbers of `{variable}` are taken for levels, as by factor({variable})"));
        }
        if is_factor || is_identifier {
            let (factor, own) = rows.factor(variable, &mut warnings)?;
            term.factors.push(factor);
            codes.push(own);
        } else {
            term.numbers.push(variable.clone());
        }
    }
    if term.factors.is_empty() && variables.len() > 1 {
        return Err(Error::input(
            label,
            "has only numeric variables: put the one that names the groups in factor()",
        ));
    } else if term
        .factors
        .iter()
        .try_fold(1u64, |count, factor| count.checked_mul(factor.levels.len() as u64))
        .is_none()
    {
        return Err(Error::input(label, "has too many combinations of levels"));
    }
    let cells = term.cells_of(&codes);
    if let [only] = &term.factors[..] {
        term.cells = (0..only.levels.len() as u64).collect();
    } else if !term.factors.is_empty() {
        let distinct = |mut cells: Vec<u64>| {
            cells.par_sort_unstable();
            cells.dedup();
            cells
        };
        term.cells = distinct(rows.ranks().gather("the cells", distinct(cells.clone()))?.concat());
    }
    let largest =
        rows.product(&term.numbers)?.map_or(1.0, |z| z.iter().fold(0.0, |most, z| z.abs().max(most)));
    let largest = rows.ranks().reduce("the largest slope", largest, f64::max)?;
    if !(largest * largest).is_normal() {
        return Err(Error::input(label, "is zero in every row used, or is out of range"));
    }

    let copies = match &spec.by {
        Some(by) if by.is_factor(rows.table)? => {
            let levels = rows.factor(by, &mut warnings)?.0.levels;
            if levels.len() > FEW_LEVELS {
                return Err(Error::input(
                    label,
                    format!("would have {} variances, and can have {FEW_LEVELS}", levels.len()),
                ));
            }
            levels.iter().map(|level| (format!("{label}{level}"), Some(by.indicator(level)))).collect()
        }
        by => vec![(label, by.clone())],
    };
    let copy = |(label, by): (String, Option<_>)| {
        let term = Term {
            label: label.clone(),
            numbers: term.numbers.iter().cloned().chain(by).collect(),
            ..term.clone()
        };
        let evaluated = term.in_cells(&cells, rows)?;
        Ok(Random {
            term,
            evaluated,
            effect: Effect { label, precision: largest * largest, fixed: spec.sp[0] },
            warnings: warnings.clone(),
        })
    };
    copies.into_iter().map(copy).collect()
}

impl Random {
    /// As columns of the design, whose rows are in this `order` if one is given.
    pub fn into_built(mut self, order: Option<&[usize]>) -> Built {
        let (Effect { label, precision, fixed }, count) = (self.effect, self.term.cells.len());
        if let Some(order) = order {
            let Evaluated { places, scale, .. } = &mut self.evaluated;
            if !places.is_empty() {
                *places = bulk::map(order, |&row| places[row]);
            }
            scale.iter_mut().for_each(|scale| *scale = bulk::map(order, |&row| scale[row]));
        }
        let root = Mat::<f64>::identity(count, count) * precision.sqrt();
        Built {
            names: vec![label.clone(); count],
            penalties: vec![Penalty { label: label.clone(), columns: (0..count).collect(), root, fixed }],
            spans: vec![Span { label, columns: 0..count, precision: Some(precision) }],
            evaluated: self.evaluated,
            warnings: self.warnings,
            term: self.term,
        }
    }
}

/// The rows in order of their places, and where each place starts among them, with their number last.
///
/// It is a counting sort of each of some piles of neighbouring places.
fn sort(places: &[u32], count: usize) -> (Vec<usize>, Vec<i64>) {
    let span = count.div_ceil(Deal::piles_for(places.len())).next_power_of_two();
    let deal = Deal::new(bulk::map(places, |&place| (place as usize >> span.ilog2()) as u8));
    let mut dealt = deal.apply(|row| (row, places[row] as usize & (span - 1)));
    let (mut order, mut starts) = (vec![0; places.len()], vec![0; count + 1]);
    let piles = (deal.cut(&mut dealt), deal.cut(&mut order), starts[1..].par_chunks_mut(span));
    piles.into_par_iter().for_each(|(dealt, order, sizes)| {
        dealt.iter().for_each(|&(_, place)| sizes[place] += 1);
        let firsts = sizes.iter().scan(0, |sum, &size| Some(std::mem::replace(sum, *sum + size as usize)));
        let mut next = Vec::from_iter(firsts);
        for &(row, place) in &*dealt {
            order[next[place]] = row;
            next[place] += 1;
        }
    });
    (0..count).for_each(|group| starts[group + 1] += starts[group]);
    (order, starts)
}

impl Groups {
    /// Sorts the rows of terms that have the same places, which are below `count`.
    pub fn new(terms: &[&Evaluated], count: usize, effects: Vec<Effect>) -> Self {
        let (order, starts) = sort(&terms[0].places, count);
        let mut z = Array2::ones((order.len(), terms.len()));
        let blocks = z.as_slice_mut().expect("it is new").par_chunks_mut(bulk::GRAIN * terms.len());
        blocks.zip(order.par_chunks(bulk::GRAIN)).for_each(|(block, order)| {
            for (a, scale) in terms.iter().enumerate().filter_map(|(a, term)| Some((a, term.scale.as_ref()?)))
            {
                block.chunks_exact_mut(terms.len()).zip(order).for_each(|(line, &row)| line[a] = scale[row]);
            }
        });
        Self { effects, z, starts, order }
    }

    pub fn count(&self) -> usize {
        self.starts.len() - 1
    }

    /// Puts a value for each sorted row back in the first order.
    pub fn unsorted<T: Copy>(&self, sorted: &[T]) -> Vec<T> {
        let mut values = sorted.to_vec();
        self.order.iter().zip(sorted).for_each(|(&row, &value)| values[row] = value);
        values
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn rows_are_sorted_stably_whatever_the_number_of_groups() {
        let mut rng = fastrand::Rng::with_seed(1);
        for (rows, count) in [(0, 1), (5, 9), (70_000, 1), (70_000, 33), (70_000, 200_000), (1_100_000, 1025)]
        {
            let places = Vec::from_iter((0..rows).map(|_| rng.u32(..count)));
            let ((order, starts), mut want) = (super::sort(&places, count as usize), Vec::from_iter(0..rows));
            want.sort_by_key(|&row| places[row]);
            assert_eq!(order, want);
            let start = |group| want.partition_point(|&row| places[row] < group) as i64;
            assert_eq!(starts, Vec::from_iter((0..=count).map(start)));
        }
    }
}

//! The samples of rows that every fit is checked on. One is sorted into bins along each smooth's covariates, in which residuals
//! show what its basis has missed. The other shows which Wald tests are in doubt.

use super::{Built, Evaluated, Rows, Term};
use crate::{Result, design::Design};

/// The rows that every fit checks its bases on.
const SAMPLED_ROWS: usize = 4096;

/// The rows that it checks its tests on. They are taken in runs, which share their lines of the cache.
const ROWS_IN_RUNS: usize = 2048;
const RUN: usize = 8;

/// The bins for each coefficient, in a coarse test and in a fine one.
const RESOLUTIONS: [usize; 2] = [4, 16];

/// Some rows of a design, with their bins.
#[derive(Debug, Default)]
pub(crate) struct Probe {
    pub rows: Vec<usize>,
    pub smooths: Vec<Bins>,
    /// Those rows of the design, side by side, since every fit reads them.
    pub design: Option<Design>,
    /// The [`Runs`] of a response that has all the rows, and those rows of the design.
    runs: Option<(Vec<usize>, Design)>,
}

/// One in each `stride` of the runs of a response's rows.
pub(crate) struct Runs {
    pub stride: usize,
    pub rows: Vec<usize>,
}

impl Runs {
    /// Of so many `rows` on this rank, and `count` on all.
    pub fn new(rows: usize, count: usize) -> Self {
        // An odd stride does not keep step with rows that come in regular groups.
        let stride = (count / ROWS_IN_RUNS) | 1;
        Self {
            stride,
            rows: (0..rows).step_by(stride * RUN).flat_map(|first| first..rows.min(first + RUN)).collect(),
        }
    }
}

/// Those of one smooth, or of its part in one level of a `by`.
#[derive(Debug)]
pub(crate) struct Bins {
    pub label: String,
    pub predictor: usize,
    /// The number of its coefficients.
    pub width: usize,
    /// The number of bins at each resolution.
    pub counts: [usize; 2],
    pub members: Vec<Member>,
}

#[derive(Debug)]
pub(crate) struct Member {
    /// Its place among the rows.
    pub place: usize,
    /// Its bin at each resolution.
    pub bins: [u32; 2],
    /// About the share of the fit's rows that lie below it in the first covariate.
    pub share: f32,
    /// Any numeric `by`.
    pub scale: f64,
}

impl Probe {
    /// `count` is the rows of all ranks.
    pub(super) fn new(terms: &[Built], all: Rows, count: usize) -> Result<Self> {
        // An odd stride does not keep step with rows that come in regular groups.
        let rows = Vec::from_iter((0..all.rows.len()).step_by((count / SAMPLED_ROWS) | 1));
        let sampled = Vec::from_iter(rows.iter().map(|&row| all.rows[row]));
        let mut smooths = Vec::new();
        for Built { term, evaluated, .. } in terms {
            let source = term.shares.map_or(evaluated, |source| &terms[source].evaluated);
            smooths.extend(Bins::of(term, source, &rows, Rows { rows: &sampled, ..all })?);
        }
        Ok(Self { rows, smooths, design: None, runs: None })
    }

    pub(super) fn with_design(self, design: &Design, count: usize) -> Self {
        let Runs { stride, rows } = Runs::new(design.rows(), count);
        let (of_bins, of_runs) = rayon::join(
            || (!self.smooths.is_empty()).then(|| design.gather(&self.rows)),
            || (stride > 1).then(|| design.gather(&rows)),
        );
        Self { design: of_bins, runs: of_runs.map(|design| (rows, design)), ..self }
    }

    /// These rows of the design, if it has them side by side.
    pub fn gathered(&self, rows: &[usize]) -> Option<&Design> {
        self.runs.as_ref().filter(|runs| runs.0 == rows).map(|runs| &runs.1)
    }
}

impl Bins {
    /// `places` are those of the `rows` in `evaluated`.
    pub fn of(term: &Term, evaluated: &Evaluated, places: &[usize], rows: Rows) -> Result<Vec<Self>> {
        if term.smooth.is_none() || term.random {
            return Ok(Vec::new());
        }
        let mut shares = vec![[0.0; 3]; places.len()];
        for (j, (covariate, _)) in term.covariates().take(3).enumerate() {
            let steps = &covariate.quantiles;
            for (shares, &x) in shares.iter_mut().zip(&*rows.values(&covariate.variable)?) {
                let step = steps.partition_point(|&end| end < x).clamp(1, steps.len() - 1) - 1;
                let within = ((x - steps[step]) / (steps[step + 1] - steps[step]).max(f64::MIN_POSITIVE))
                    .clamp(0.0, 1.0);
                shares[j] = ((step as f64 + within) / (steps.len() - 1) as f64) as f32;
            }
        }
        let dimensions = term.covariates().count().min(3);
        let across = RESOLUTIONS.map(|resolution| {
            ((resolution * (term.width() + 1)) as f64).powf(1.0 / dimensions as f64).ceil() as u32
        });
        let bin = |shares: &[f32], across: u32| {
            shares
                .iter()
                .fold(0, |bin, share| bin * across + ((share * across as f32) as u32).min(across - 1))
        };
        let mut all = Vec::from_iter(term.cells.iter().map(|&cell| Self {
            label: term.label_in(cell),
            predictor: term.predictor,
            width: term.width(),
            counts: across.map(|across| (across as usize).pow(dimensions as u32)),
            members: Vec::new(),
        }));
        for (place, (&row, shares)) in places.iter().zip(shares).enumerate() {
            let scale = evaluated.scale.as_ref().map_or(1.0, |scale| scale[row]);
            let cell = all.get_mut(evaluated.places.get(row).map_or(0, |&cell| cell as usize));
            let bins = across.map(|across| bin(&shares[..dimensions], across));
            cell.into_iter()
                .for_each(|own| own.members.push(Member { place, bins, share: shares[0], scale }));
        }
        Ok(all)
    }
}

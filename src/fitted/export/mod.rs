//! A copy of a model that holds nothing of any one person, and so may leave a secure environment.

mod resample;

use faer::{Col, Mat};
use indexmap::IndexSet;

use super::{
    Estimates, Predictor,
    predictor::{FORMAT, Saved},
};
use crate::{
    Error, Result,
    inference::estimability::{NullSpace, NullVector},
    linalg::products::select,
    model::{Term, Typical},
    util::rounding,
};

/// A model that can be shared, and how it differs from the one that it was made from.
#[derive(Debug)]
#[non_exhaustive]
pub struct Export {
    /// It predicts for the population.
    pub model: Predictor,
    /// The random effects that were left out.
    pub removed: Vec<String>,
    /// The most that any smooth or its standard error moved within its range, in standard errors.
    pub largest_change: f64,
}

impl Predictor {
    /// Leaves out every random effect, and puts round numbers in the place of every knot, range and event time.
    ///
    /// It refuses a model in which a level of a fixed term or of the response has fewer than `min_count` rows, since the level's coefficient would show
    /// their responses. No step of a baseline hazard has fewer events than that.
    pub fn export(&self, min_count: usize) -> Result<Export> {
        let mut saved = Saved::clone(&self.saved);
        let unknown = || {
            Error::input(
                "model",
                "does not say how many rows each level has, since it is from an earlier release: fit and save it again",
            )
        };
        let covariates = saved.design.covariates.as_mut().ok_or_else(unknown)?;
        if let Some(column) = &covariates.identifier {
            return Err(Error::input(
                column,
                "is an ID, whose levels an export cannot hold: make it a random effect",
            ));
        } else if let Some((label, count)) = covariates.rarest.take().filter(|(_, count)| *count < min_count)
        {
            let problem = format!(
                "has a level with only {count} rows, and an export needs {min_count}: merge its rare levels, or make it a random effect"
            );
            return Err(Error::input(label, problem));
        }
        for typical in covariates.typical.values_mut() {
            if let Typical::Numbers { range, .. } = typical {
                *range = rounding::outwards(*range);
            }
        }
        let removed = IndexSet::<_>::from_iter(
            saved.design.all().filter(|term| term.random).map(|term| term.label.clone()),
        );
        let fixed = || self.saved.design.spans().filter(|(term, _)| !term.random);
        let kept = Vec::from_iter(fixed().flat_map(|(_, columns)| columns));
        let mut largest_change = 0.0f64;
        let mut terms = Vec::new();
        for (term, columns) in fixed() {
            let mut term = Term { shares: None, ..term.clone() };
            largest_change = largest_change.max(resample::on_round_knots(
                &mut term,
                &self.saved.estimates,
                columns.start,
            )?);
            terms.push(term);
        }
        let count = self.saved.estimates.coefficients.len();
        let sparse =
            || Error::input("strata", format!("has one with too few events for steps of {min_count}"));
        let rounded = saved.baseline.take().map(|baseline| {
            baseline.rounded(min_count, count, &restating(&self.saved.estimates, &kept)).ok_or_else(sparse)
        });
        saved.baseline = rounded.transpose()?;

        // The label of a term's part names a level.
        let is_kept = |label: &String| !removed.iter().any(|gone| label.starts_with(gone));
        [&mut saved.edf, &mut saved.sp]
            .into_iter()
            .for_each(|by_label| by_label.retain(|label, _| is_kept(label)));
        let design = &mut saved.design;
        (design.terms, design.grouped, design.levels, design.observed) =
            (terms, Vec::new(), Vec::new(), None);
        // A subset may name people.
        design.formula =
            Vec::from_iter(design.formula.lines().filter(|line| !line.starts_with("subset:"))).join("\n");
        let in_terms =
            design.terms.iter_mut().chain(saved.baseline.iter_mut().map(|baseline| &mut baseline.strata));
        let others = design
            .offsets
            .iter_mut()
            .chain(design.further_offsets.iter_mut().flatten())
            .chain(&mut design.score);
        in_terms.flat_map(Term::variables_mut).chain(others).try_for_each(|variable| variable.round())?;
        let place = |j: usize| kept.binary_search(&j).ok();
        saved.centres = saved.centres.iter().filter_map(|&(j, centre)| Some((place(j)?, centre))).collect();
        saved.estimates = only(&self.saved.estimates, &kept).into();
        (saved.fitgraph_model, saved.criteria) = (FORMAT, None);
        let model = Self::checked(saved, Some(&self.family))
            .map_err(|_| Error::input("model", "has nothing left without its random effects"))?;
        Ok(Export { model, removed: removed.into_iter().collect(), largest_change })
    }
}

/// A baseline hazard moves with the frailties too. Their regression on the `kept` coefficients goes into its sums, and
/// the rest is an error of its own.
fn restating<'a>(estimates: &'a Estimates, kept: &'a [usize]) -> impl Fn(Col<f64>) -> (Vec<f64>, f64) + 'a {
    let covariance = estimates.covariance();
    let has_both = (1..covariance.nrows()).contains(&kept.len());
    // An aliased coefficient has no variance, and a separated one a huge one.
    let units = Col::from_fn(kept.len(), |i| covariance[(kept[i], kept[i])].sqrt().recip());
    let units = Col::from_fn(kept.len(), |i| if units[i].is_finite() { units[i] } else { 0.0 });
    let scaled =
        Mat::from_fn(kept.len(), kept.len(), |i, j| units[i] * covariance[(kept[i], kept[j])] * units[j]);
    let inverse = has_both.then(|| scaled.thin_svd().ok()).flatten().map(|svd| svd.pseudoinverse());
    move |mut sums| {
        let own = Vec::from_iter(kept.iter().map(|&j| std::mem::take(&mut sums[j])));
        let Some(inverse) = &inverse else { return (own, 0.0) };
        let pull = covariance * &sums;
        let on_kept = Col::from_fn(kept.len(), |i| units[i] * pull[kept[i]]);
        let slopes = inverse * &on_kept;
        let unexplained = sums.transpose() * &pull - on_kept.transpose() * &slopes;
        ((0..kept.len()).map(|i| own[i] + units[i] * slopes[i]).collect(), unexplained.max(0.0).sqrt())
    }
}

/// Those of some coefficients, which are in order.
fn only(estimates: &Estimates, kept: &[usize]) -> Estimates {
    let place = |j: usize| kept.binary_search(&j).ok();
    let moved = |vector: &NullVector| {
        Some(NullVector {
            dropped: place(vector.dropped)?,
            entries: vector.entries.iter().filter_map(|&(j, entry)| Some((place(j)?, entry))).collect(),
            range: vector.range.map(rounding::outwards),
            confounded: vector.confounded.iter().filter_map(|&j| place(j)).collect(),
            ..*vector
        })
    };
    Estimates {
        coefficients: kept.iter().map(|&j| estimates.coefficients[j]).collect(),
        covariance: kept
            .iter()
            .flat_map(|&i| kept.iter().map(move |&j| estimates.covariance()[(i, j)]))
            .collect(),
        null_space: NullSpace(estimates.null_space.0.iter().filter_map(moved).collect()),
        satterthwaite: estimates
            .satterthwaite
            .as_ref()
            .map(|own| own.restated(|slope| select(slope, kept, kept))),
        ..Estimates::default()
    }
}

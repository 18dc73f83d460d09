//! Predictions for new rows. They run `fitted.toml`, as a fit's own fitted values do.

use std::{ops::Range, sync::Arc};

use faer::Mat;
use futures_util::future::BoxFuture;
use indexmap::{IndexMap, IndexSet};

use super::{Centred, Fitted, Predictor, predictor::Saved};
use crate::{
    Concern, Engine, Error, Inputs, Report, Result, Warning,
    design::Design,
    inference::{
        intervals::{self, USUAL_LEVEL},
        satterthwaite::bounded,
    },
    linalg::products::array,
    model::{Basis, Coefficients, Evaluated, Groups, Layout, LevelRows, Rows, Term, by_column},
    table::Table,
    util::parallel,
};

/// What a prediction should give beyond the defaults.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Wanted {
    /// The level of the intervals, if not 0.95.
    pub level: Option<f64>,
    /// Whether to give the exponential of the first predictor, as `exp_eta`, with its interval.
    pub exponentiate: bool,
    /// Whether to give each term's part of η. The default is not to.
    pub terms: bool,
    /// The probabilities at which to give the response's quantiles, for a family that has those.
    pub quantiles: Vec<f64>,
    /// For the Cox model, the times at which to give survival and the risk of an event.
    pub times: Vec<f64>,
    /// The time that those are known to have been reached without an event. The default is the start.
    pub from: Option<f64>,
}

/// A value for each row of a table. It is NaN in the rows that are `missing` or `unidentified`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Prediction {
    /// The linear predictor and the mean.
    pub fitted: Fitted,
    /// If asked for, each term's part of η, and the standard error of that. The offset is no term.
    pub terms: IndexMap<String, [Vec<f64>; 2]>,
    /// The rows in which a value that the model needs is missing or not finite.
    pub missing: usize,
    /// The other rows that have no prediction, because the fit's data cannot identify one: they are in a cell that was
    /// empty, or they break a relation among columns that held in every row.
    pub unidentified: usize,
    /// For each smooth, the rows beyond the range that was fitted, if there are any.
    pub extrapolated: IndexMap<String, usize>,
    /// For each random effect, the rows at a level that was not fitted, if there are any. There it is 0.
    pub new_levels: IndexMap<String, usize>,
    /// The prediction's counts of rows in words, and whatever else the user should know.
    pub warnings: Vec<Warning>,
    /// What ran, where, and why.
    pub execution: Report,
}

impl Prediction {
    /// Its values under their headings: the estimates with their errors, any terms' parts, and then the intervals.
    pub fn columns(&self) -> Vec<(String, &[f64])> {
        let all = self.fitted.columns().into_iter().map(|(name, values)| (name.to_owned(), values));
        let mut all = Vec::from_iter(all);
        let first_end = all.iter().position(|(name, _)| name == "eta_low").unwrap_or(all.len());
        // The prefixes keep a term's label apart from every other heading.
        let parts = self.terms.iter().flat_map(|(label, [values, errors])| {
            [(format!("term:{label}"), &**values), (format!("se:{label}"), &**errors)]
        });
        all.splice(first_end..first_end, parts);
        all
    }
}

/// The terms at a table's complete rows, which are sorted by group.
pub(super) struct NewRows {
    pub rows: Vec<usize>,
    count: usize,
    pub terms: Vec<Evaluated>,
    pub groups: Option<Groups>,
    pub levels: LevelRows,
    /// By predictor.
    pub offsets: Vec<Option<Vec<f64>>>,
    pub score: Option<Vec<f64>>,
    /// Each row's stratum, if there are several.
    pub strata: Vec<u32>,
    /// The places in `rows` of the rows that the fit's data cannot identify.
    unidentified: Vec<usize>,
}

impl Predictor {
    /// Predicts for each row of a table. A level that a fixed factor did not have in the fit is an error.
    pub fn predict<'a>(
        &'a self,
        engine: &'a Engine,
        table: impl Into<Arc<Table>>,
        wanted: &'a Wanted,
    ) -> BoxFuture<'a, Result<Prediction>> {
        self.boxed(engine, table.into(), wanted)
    }

    /// Boxes the prediction. It is not generic, so that the future is compiled here and not in each caller.
    fn boxed<'a>(
        &'a self,
        engine: &'a Engine,
        table: Arc<Table>,
        wanted: &'a Wanted,
    ) -> BoxFuture<'a, Result<Prediction>> {
        Box::pin(self.run(engine, table, wanted))
    }

    /// Refuses what the model cannot give.
    pub(super) fn check_wanted(&self, wanted: &Wanted) -> Result<()> {
        wanted.level.map(intervals::check_level).transpose()?;
        let from = wanted.from.unwrap_or(f64::MIN);
        if let Some(p) = wanted.quantiles.iter().find(|&&p| !(0.0 < p && p < 1.0)) {
            Err(Error::input("quantiles", format!("has {p}, but each must be above 0 and below 1")))
        } else if !wanted.quantiles.is_empty() && !self.family.description().has_quantiles {
            let problem = "has no quantiles, unlike gaulss, gammals, betar, scat, and a likelihood file with a `quantile`";
            Err(Error::input(self.family.name(), problem))
        } else if self.saved.baseline.is_none() && !wanted.times.is_empty() {
            Err(Error::input(
                "times",
                format!("are only for the Cox model, and this one is {}", self.family.name()),
            ))
        } else if let Some(time) = wanted.times.iter().find(|&&time| !(time.is_finite() && time >= from)) {
            Err(Error::input(
                "times",
                format!("has {time}, but each must be finite, and not before the time that they are from"),
            ))
        } else if wanted.exponentiate {
            self.ratio_name(0).map(drop)
        } else {
            Ok(())
        }
    }

    /// All that is predicted for some rows, but for their terms' parts. `dfs` has any degrees of freedom that are a row's own.
    fn values(&self, centred: &Centred, rows: &NewRows, dfs: &[f64], wanted: &Wanted) -> Fitted {
        let Saved { centres, baseline, residual_df, .. } = &*self.saved;
        let level = wanted.level.unwrap_or(USUAL_LEVEL);
        let reach = intervals::reach(level, *residual_df);
        let own_reach = |&df: &f64| {
            if df.is_nan() { reach } else { intervals::reach(level, bounded(*residual_df, Some(df))) }
        };
        let reaches = parallel::map(dfs, own_reach);
        let spread = |values: &[f64]| rows.spread(|i| values[i]);
        let mut fitted =
            Fitted::new(&self.family, centred, centres, rows.score.as_deref(), &wanted.quantiles, spread);
        fitted.add_intervals(&self.family, |row| reaches.get(row).copied().unwrap_or(reach));
        for end in ["", "_low", "_high"].into_iter().filter(|_| wanted.exponentiate) {
            let eta = fitted.others.get(&format!("eta{end}")).unwrap_or(&fitted.eta);
            fitted.others.insert(format!("exp_eta{end}"), eta.iter().map(|eta| eta.exp()).collect());
        }
        let from = wanted.from.unwrap_or(f64::MIN);
        let curves = baseline
            .iter()
            .flat_map(|baseline| baseline.predict(centred, &rows.strata, from, &wanted.times, reach));
        fitted.others.extend(curves.map(|(name, values)| (name, spread(&values))));
        fitted
    }

    async fn run(&self, engine: &Engine, table: Arc<Table>, wanted: &Wanted) -> Result<Prediction> {
        self.check_wanted(wanted)?;
        let this = self.clone();
        let (mut new, mut prediction) =
            engine.compute_as("evaluate the terms", move || this.evaluate(&table)).await?;

        let this = self.clone();
        let build = move || {
            let (design, map) =
                this.saved.design.design(new.terms.clone(), new.rows.len(), &this.saved.centres)?;
            this.find_unidentified(&design, &map, &mut new, &mut prediction);
            let design = Arc::new(design);
            Ok((this.job(&new, design.clone(), &map), (design, map), Arc::new(new), prediction))
        };
        let ((name, inputs), (design, map), new, mut prediction) =
            engine.compute_as("build the design", build).await?;
        let library = engine.library();
        let outputs = engine.run(&library.graph(name)?.with_family(&self.family), inputs).await?;
        prediction.execution.add(outputs.report());
        let slopes = self.variance_slopes(engine, &new, (&design, &map)).await?;
        slopes.iter().for_each(|slopes| prediction.execution.add(slopes.report()));
        let (this, rows, asked) = (self.clone(), new.clone(), wanted.clone());
        let finish = move || {
            let centred = Centred::new(&design, map.as_ref(), &this.saved.estimates, &outputs)?;
            let dfs = match slopes {
                Some(slopes) => this.dfs_of_rows(&rows, slopes.slice("variance")?, &centred.variance),
                None => Vec::new(),
            };
            Ok(this.values(&centred.with_levels(&rows.levels), &rows, &dfs, &asked))
        };
        prediction.fitted = engine.compute(finish).await?;
        for time in &wanted.times {
            let Fitted { eta, others, .. } = &prediction.fitted;
            let pairs = eta.iter().zip(&others[&format!("survival:{time}")]);
            if let count @ 1.. = pairs.filter(|(eta, survival)| eta.is_finite() && survival.is_nan()).count()
            {
                let text = format!(
                    "no survival to {time} for {count} of {} rows, since no one in their stratum was followed so long",
                    new.count
                );
                prediction.warnings.push(Warning::general(Concern::Extrapolation, text));
            }
        }
        let allowed = self.family.description().eta.range();
        let outside =
            prediction.fitted.eta.iter().filter(|eta| eta.is_finite() && !allowed.contains(eta)).count();
        if outside > 0 {
            let link = self.family.link();
            let text = format!(
                "the {link} link gives a mean that the family cannot have in {outside} of {} rows",
                new.count
            );
            prediction.warnings.push(Warning::general(Concern::Extrapolation, text));
        }

        let formulas = self.family.description().formulas();
        let spans = Vec::from_iter(
            self.spans().enumerate().filter(|(_, (term, _))| wanted.terms && term.predictor < formulas),
        );
        // Each column of a basis such as `poly(x, 3)` is a term of its own.
        for parts in spans.chunk_by(|a, b| a.1.0.label == b.1.0.label) {
            let (index, (term, first)) = parts[0];
            let own = index..index + parts.len();
            let this = self.clone();
            let rows = new.clone();
            let part = move || {
                let terms = &this.saved.design.terms[own.clone()];
                let (design, map) =
                    Layout::new(terms.iter().zip(rows.terms[own].to_vec()), rows.rows.len())?.finish()?;
                Ok(with_design(this.saved.estimates.inputs(first, map.ncols()), design.into(), &map))
            };
            let outputs = engine.run(&library.graph("fitted")?, engine.compute(part).await?).await?;
            prediction.execution.add(outputs.report());
            let eta = outputs.slice::<f64>("eta")?;
            let variance = outputs.slice::<f64>("variance")?;
            let is_split = term.smooth.is_some() && !term.factors.is_empty();
            let places = &new.terms[index].places;
            for (place, &cell) in (0..).zip(&term.cells).take(if is_split { usize::MAX } else { 1 }) {
                let in_cell = |i: usize, value: f64| if is_split && places[i] != place { 0.0 } else { value };
                let se = new.spread(|i| in_cell(i, variance[i].abs().sqrt()));
                prediction.terms.insert(term.label_in(cell), [new.spread(|i| in_cell(i, eta[i])), se]);
            }
        }
        if wanted.terms {
            self.finish_terms(&new, &mut prediction.terms);
        }
        Ok(prediction)
    }

    /// Undoes the centring in each intercept, and adds the groups' effects.
    fn finish_terms(&self, new: &NewRows, terms: &mut IndexMap<String, [Vec<f64>; 2]>) {
        let estimates = &self.saved.estimates;
        let grouped = &self.saved.design.grouped;
        for Coefficients { columns, intercept } in self.saved.design.predictors() {
            let Some((j, intercept)) =
                intercept.and_then(|j| Some((j, terms.get_mut(&self.term_of(j)?.label)?)))
            else {
                continue;
            };
            let centres = self.saved.centres.iter().filter(|(j, _)| columns.contains(j));
            let weights = Vec::from_iter(centres.map(|&(j, centre)| (j, -centre)).chain([(j, 1.0)]));
            let sum = |term: &dyn Fn(usize) -> f64| {
                weights.iter().map(|&(j, weight)| weight * term(j)).sum::<f64>()
            };
            let variance = sum(&|i| sum(&|j| estimates.covariance()[(i, j)]));
            *intercept =
                [sum(&|j| estimates.coefficients[j]), variance.sqrt()].map(|value| new.spread(|_| value));
        }
        let of_levels = Vec::from_iter(estimates.of_levels(&self.saved.design.levels));
        for own in of_levels.chunk_by(|a, b| a.0.label == b.0.label) {
            let ((term, placed, Range { start, .. }), end) = (&own[0], own[own.len() - 1].2.end);
            let part = |i: usize| {
                let z = &new.levels.z.row(i).to_slice().expect("it is in C order")[placed.first..];
                placed.combine(new.levels.levels[placed.factor][i] as usize, *start, &z[*start..end])
            };
            terms.insert(term.label.clone(), [0, 1].map(|which| new.spread(|i| part(i)[which])));
        }
        let Some(groups) = &new.groups else { return };
        let group = |i: usize| groups.starts.partition_point(|&start| start <= i as i64) - 1;
        for (a, term) in grouped.iter().enumerate() {
            let part =
                |i: usize| estimates.effect(group(i), a, grouped.len()).map(|value| value * groups.z[[i, a]]);
            terms.insert(term.label.clone(), [new.spread(|i| part(i)[0]), new.spread(|i| part(i)[1].abs())]);
        }
    }

    /// Evaluates the terms at a table's complete rows, and starts the prediction with its counts.
    pub(super) fn evaluate(&self, table: &Table) -> Result<(NewRows, Prediction)> {
        let design = &self.saved.design;
        table.check_columns(self.columns())?;
        let mut are_complete = vec![true; table.rows()];
        self.variables().try_for_each(|variable| variable.clear_missing(table, &mut are_complete))?;
        let mut rows = parallel::positions(&are_complete, |&is_complete| is_complete);
        for variable in
            self.terms().flat_map(Term::numeric).chain(design.each_offsets().flatten()).chain(&design.score)
        {
            let values = variable.numbers(table)?;
            rows.retain(|&row| values[row].is_finite());
        }
        let is_excluded = |term: &Term| self.excluded.contains(&term.label);
        let at = |terms: &[Term], rows: &[usize]| {
            let one = |term: &Term| {
                if is_excluded(term) {
                    Ok(term.absent(rows.len()))
                } else {
                    term.evaluate(Rows { table, rows })
                }
            };
            terms.iter().map(one).collect::<Result<Vec<_>>>()
        };
        // One more group takes the rows at new levels. An effect that is left out has the groups of one that is not.
        let mut grouped = at(&design.grouped, &rows)?;
        if let Some(kept) = design.grouped.iter().position(|term| !is_excluded(term)) {
            for place in (0..grouped.len()).filter(|&place| is_excluded(&design.grouped[place])) {
                grouped[place] = Evaluated { scale: Some(vec![0.0; rows.len()]), ..grouped[kept].clone() };
            }
        }
        let groups = design
            .grouped
            .first()
            .map(|term| Groups::new(&Vec::from_iter(&grouped), term.cells.len() + 1, vec![]).0);
        if let Some(groups) = &groups {
            rows = groups.order.iter().map(|&i| rows[i]).collect();
        }
        let terms = at(&design.terms, &rows)?;
        let of_levels = design.levels.iter().map(|terms| at(terms, &rows)).collect::<Result<Vec<_>>>()?;
        let levels = LevelRows::new(&Vec::from_iter(
            design.levels.iter().zip(&of_levels).map(|(terms, at)| Vec::from_iter(terms.iter().zip(at))),
        ));
        let used = Rows { table, rows: &rows };
        let total = |offsets: &Vec<_>| -> Result<Option<Vec<f64>>> {
            let columns = offsets.iter().map(|offset| used.numbers(offset)).collect::<Result<Vec<_>>>()?;
            Ok(columns.into_iter().reduce(|a, b| a.iter().zip(b).map(|(a, b)| a + b).collect()))
        };
        let mut offsets = design.each_offsets().map(total).collect::<Result<Vec<_>>>()?;
        offsets.resize(self.family.predictors(), None);
        let score = design.score.as_ref().map(|score| used.numbers(score)).transpose()?;

        let strata =
            self.strata().map(|strata| strata.evaluate(used)).transpose()?.unwrap_or_default().places;
        let mut extrapolated = IndexMap::new();
        let mut new_levels = IndexMap::new();
        for (term, evaluated) in design
            .all()
            .zip(terms.iter().chain(&grouped).chain(of_levels.iter().flatten()))
            .filter(|(term, _)| !is_excluded(term))
        {
            let unseen =
                evaluated.places.iter().filter(|&&place| term.random && place as usize == term.cells.len());
            new_levels.insert(term.label.clone(), unseen.count());
            let mut beyond = vec![false; rows.len()];
            for (covariate, _) in term.covariates().filter(|(_, basis)| !matches!(basis, Basis::Periodic(_)))
            {
                let range = covariate.quantiles[0]..=covariate.quantiles[covariate.quantiles.len() - 1];
                let values = used.numbers(&covariate.variable)?;
                beyond.iter_mut().zip(values).for_each(|(beyond, x)| *beyond |= !range.contains(&x));
            }
            extrapolated.insert(term.label.clone(), beyond.into_iter().filter(|&beyond| beyond).count());
        }
        extrapolated.retain(|_, count| *count > 0);
        new_levels.retain(|_, count| *count > 0);
        let count = table.rows();
        let missing = table.rows() - rows.len();
        let mut warnings = table.warnings().to_vec();
        if !self.saved.converged {
            warnings.push(Warning::general(Concern::NotConverged, "the model's fit had not converged"));
        }
        if missing > 0 {
            let text = format!(
                "no prediction for {missing} of {count} rows, which have a value that is missing or not finite"
            );
            warnings.push(Warning::general(Concern::MissingValues, text));
        }
        warnings.extend(extrapolated.iter().map(|(label, affected)| {
            let text = format!(
                "`{label}` is continued beyond the range that was fitted, in {affected} of {count} rows"
            );
            Warning::new(Concern::Extrapolation, [label], text)
        }));
        warnings.extend(new_levels.iter().map(|(label, affected)| {
            let text = format!(
                "`{label}` has a new level, and so the population's value, in {affected} of {count} rows"
            );
            Warning::new(Concern::NewLevel, [label], text)
        }));
        let (fitted, execution) = Default::default();
        let prediction = Prediction {
            fitted,
            terms: IndexMap::new(),
            missing,
            unidentified: 0,
            extrapolated,
            new_levels,
            warnings,
            execution,
        };
        Ok((
            NewRows { rows, count, terms, groups, levels, offsets, score, strata, unidentified: Vec::new() },
            prediction,
        ))
    }

    pub(super) fn find_unidentified(
        &self,
        design: &Design,
        map: &Mat<f64>,
        new: &mut NewRows,
        prediction: &mut Prediction,
    ) {
        let (null_space, unknown) = self.null_space();
        let needed: Vec<_>;
        (new.unidentified, needed) = null_space.unidentified_rows(design, map.as_ref()).into_iter().unzip();
        prediction.unidentified = new.unidentified.len();
        if let Some(first) = new.unidentified.iter().map(|&i| new.rows[i] + 1).min() {
            let labels = self.labels_of(needed);
            let text = format!(
                "no prediction for {} of {} rows, such as row {first}, which the fit's data cannot identify: \
                 they had no such combination of values for `{}`",
                prediction.unidentified,
                new.count,
                labels.join("`, `")
            );
            prediction.warnings.push(Warning::new(Concern::Unidentified, labels, text));
        }
        if !unknown.is_empty() {
            let labels = self.labels_of(unknown);
            let text = format!(
                "`{}` was collinear with earlier terms, but the model file does not say how, so rows that break \
                 the relation cannot be found: fit and save the model again",
                labels.join("`, `")
            );
            prediction.warnings.push(Warning::new(Concern::Collinear, labels, text));
        }
    }

    /// The labels of the terms that have these coefficients.
    fn labels_of(&self, coefficients: Vec<usize>) -> Vec<&str> {
        let label = |j: usize| Some(&*self.term_of(j)?.label);
        Vec::from_iter(IndexSet::<_>::from_iter(coefficients.into_iter().filter_map(label)))
    }

    /// The graph that gives η for the new rows, and its inputs.
    fn job(&self, new: &NewRows, design: Arc<Design>, map: &Mat<f64>) -> (&'static str, Inputs) {
        let groups = new.groups.as_ref();
        let (name, inputs) = self.saved.estimates.job(groups);
        let offsets = Vec::from_iter(new.offsets.iter().map(Option::as_ref));
        let offset = offsets.iter().any(Option::is_some).then(|| by_column(&offsets, new.rows.len()));
        let inputs = with_design(inputs, design, map).with_optional("offset", offset);
        let predictors = Vec::from_iter(self.saved.design.grouped.iter().map(Term::predictor));
        let inputs = inputs
            .with_optional("z", groups.map(|groups| groups.z_for(self.family.predictors(), &predictors)));
        (name, inputs.with_optional("starts", groups.map(Groups::starts)))
    }
}

fn with_design(inputs: Inputs, design: Arc<Design>, map: &Mat<f64>) -> Inputs {
    inputs.with("x", design).with("map", array(map))
}

impl NewRows {
    /// From a value for each complete row to one for each of the table's.
    pub fn spread(&self, value: impl Fn(usize) -> f64) -> Vec<f64> {
        let mut values = vec![f64::NAN; self.count];
        self.rows.iter().enumerate().for_each(|(i, &row)| values[row] = value(i));
        self.unidentified.iter().for_each(|&i| values[self.rows[i]] = f64::NAN);
        values
    }
}

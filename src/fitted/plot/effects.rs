//! Each term of a fitted model, on the scale of its predictor.

use std::{collections::HashSet, ops::Range};

use bytemuck::Zeroable;
use faer::{ColRef, Mat};

use super::{Estimate, POINTS};
use crate::{
    Error, Result,
    cells::splines::{self, Span},
    fitted::{Predictor, summary::number},
    inference::{estimability::NullSpace, survival::Drift},
    likelihood::SharedCurve,
    model::{Term, Typical},
    stats::quantiles,
    table::Table,
};

/// A factor with more levels than this has them drawn by rank and without their names.
const MAX_NAMED: usize = 16;

/// The levels whose own curves are drawn.
const MAX_CURVES: usize = 6;

type Panel = super::Panel<Estimate>;
type Content = super::Content<Estimate>;

impl Predictor {
    /// A panel for each term that is wanted, and for any curves within the likelihood if `all` are.
    pub(super) fn effect_panels(&self, is_wanted: &dyn Fn(&Term) -> bool, all: bool) -> Result<Vec<Panel>> {
        let estimates = &self.saved.estimates;
        let mut panels = Vec::new();
        let mut slopes = Vec::new();
        let (null_space, unknown) = self.null_space();
        let confounded: HashSet<usize> = null_space.confounded().flatten().copied().chain(unknown).collect();
        let spans = Vec::from_iter(self.spans().filter(|(term, _)| is_wanted(term)));
        let mut others = Vec::new();
        for parts in spans.chunk_by(|a, b| a.0.label == b.0.label) {
            let is_identified = (parts[0].1..parts[0].1 + parts.len()).all(|j| !confounded.contains(&j));
            match is_identified.then(|| self.of_basis(parts)).flatten() {
                Some(panel) => panels.push(panel),
                None => others.extend_from_slice(parts),
            }
        }
        for (term, first) in others {
            let estimate = |i: usize| {
                (!confounded.contains(&(first + i))).then(|| self.along(Mat::ones(1, 1), first + i)[0])
            };
            if term.smooth.is_some() {
                for (place, &cell) in term.cells.iter().enumerate() {
                    let start = first + place * term.width();
                    let mut panel =
                        self.smooth(term, term.label_in(cell), &|basis| self.along(basis, start))?;
                    self.mark_confounded(&mut panel, term, start..start + term.width(), &null_space);
                    panels.push(panel);
                }
            } else if !term.factors.is_empty() {
                panels.push(levels(term, estimate));
            } else if !term.numbers.is_empty() {
                slopes.push((term.column_name(), estimate(0)));
            }
        }
        panels.extend(
            self.outside()
                .filter(|(term, _)| term.smooth.is_none() && is_wanted(term))
                .map(|(term, at)| levels(term, |level| Some(at(level, 0).into()))),
        );
        for (term, placed, own) in estimates
            .of_levels(&self.saved.design.levels)
            .filter(|(term, ..)| term.smooth.is_some() && is_wanted(term))
        {
            let count = term.cells.len().min(MAX_CURVES);
            for level in (0..count).map(|i| i * term.cells.len() / count) {
                let along = |basis: Mat<f64>| {
                    basis
                        .row_iter()
                        .map(|row| {
                            placed.combine(level, own.start, &Vec::from_iter(row.iter().copied())).into()
                        })
                        .collect()
                };
                panels.push(self.smooth(term, term.label_in(term.cells[level]), &along)?);
            }
        }
        let description = self.family.description();
        let mut first = estimates.coefficients.len() - (self.family.predictors() - description.formulas());
        for curve in description.curves.iter().filter(|_| all) {
            panels.push(self.shared_curve(curve, first));
            first += curve.size();
        }
        // Slopes have their own units, so only those of about one size share an axis.
        let size = |(_, slope): &(String, Option<Estimate>)| {
            slope.map(|Estimate { value, se, .. }| ((value.abs() + 2.0 * se).log10() / 1.5).floor() as i64)
        };
        slopes.sort_by_key(|slope| std::cmp::Reverse(size(slope)));
        let alike = slopes.chunk_by(|a, b| size(a) == size(b)).flat_map(|alike| alike.chunks(MAX_NAMED));
        panels.extend(alike.map(|some| Panel { title: "Slopes".into(), content: dots(some.into()) }));
        Ok(panels)
    }

    /// A term such as `ns(x, 3)` as one curve, or an ordered factor as its levels.
    fn of_basis(&self, parts: &[(&Term, usize)]) -> Option<Panel> {
        let (term, first) = parts[0];
        let ([variable], [], [_, _, ..]) = (&term.numbers[..], &term.factors[..], parts) else { return None };
        let [column] = variable.columns()[..] else { return None };
        let along = |table: Table| {
            let columns = parts
                .iter()
                .map(|(part, _)| part.numbers[0].numbers(&table).ok())
                .collect::<Option<Vec<_>>>()?;
            let centre =
                |j: usize| self.saved.centres.iter().find(|own| own.0 == first + j).map_or(0.0, |own| own.1);
            let basis = Mat::from_fn(table.rows(), parts.len(), |i, j| columns[j][i] - centre(j));
            basis.is_all_finite().then(|| self.along(basis, first))
        };
        let content = match self.typical(column)? {
            Typical::Numbers { range: [low, high], .. } => {
                let x =
                    Vec::from_iter((0..POINTS).map(|i| low + (high - low) * i as f64 / (POINTS - 1) as f64));
                let curves =
                    vec![(String::new(), along(Table::new().with_numbers(column, x.clone()).ok()?)?)];
                Content::Curves { axis: column.into(), x, ticks: Vec::new(), curves }
            }
            Typical::Levels { levels, .. } => {
                let estimates =
                    along(Table::new().with_labels(column, levels.iter().map(String::as_str)).ok()?)?;
                dots(levels.iter().cloned().zip(estimates.into_iter().map(Some)).collect())
            }
        };
        Some(Panel { title: term.label.clone(), content })
    }

    /// For the Cox model, each term's effect in some periods.
    pub(super) fn drift_panels(&self) -> Result<Vec<Panel>> {
        let refusal =
            || Error::input("model", format!("is {}, and only a Cox model has hazards", self.family.name()));
        let panel = |Drift { label, constant, periods }: &Drift| {
            let curves = vec![
                (
                    "by period".into(),
                    periods.iter().map(|&[_, estimate, se]| [estimate, se].into()).collect(),
                ),
                ("as fitted".into(), vec![[*constant, 0.0].into(); periods.len()]),
            ];
            let x = periods.iter().map(|period| period[0]).collect();
            Panel {
                title: label.clone(),
                content: Content::Curves { axis: "time".into(), x, ticks: Vec::new(), curves },
            }
        };
        let drifts = self
            .saved
            .baseline
            .as_ref()
            .ok_or_else(refusal)?
            .drifts
            .iter()
            .filter(|drift| !drift.periods.is_empty());
        Ok(drifts.map(panel).collect())
    }

    /// A smooth that only overlaps another term of the same variable, as in `x + s(x)`, keeps its curve, since the
    /// two add up to an effect that is identified. One that is confounded with anything else loses it.
    fn mark_confounded(&self, panel: &mut Panel, term: &Term, columns: Range<usize>, null_space: &NullSpace) {
        let shares_variable =
            |other: &&Term| other.numeric().any(|theirs| term.numeric().any(|ours| ours == theirs));
        for set in null_space.confounded().filter(|set| set.iter().any(|j| columns.contains(j))) {
            let mut others = set.iter().filter(|j| !columns.contains(j)).filter_map(|&j| self.term_of(j));
            match others.find(shares_variable).map(|other| format!(", overlaps {}", other.label)) {
                Some(note) if panel.title.contains(&note) => {}
                Some(note) => panel.title += &note,
                None => panel.content = Content::Unidentified,
            }
        }
    }

    /// A curve within the likelihood, whose coefficients start at `first`.
    fn shared_curve(&self, curve: &SharedCurve, first: usize) -> Panel {
        let SharedCurve { label, axis, knots } = curve;
        let size = curve.size();
        let mut spans = vec![Span::zeroed(); splines::spans(size)];
        splines::tabulate(knots, &vec![0.0; size], &mut spans);
        let x = Vec::from_iter(
            (0..POINTS).map(|i| knots[0] + (knots[size + 3] - knots[0]) * i as f64 / (POINTS - 1) as f64),
        );
        let entry = |i: usize, j: usize| {
            let s = splines::locate(&spans, x[i]);
            let piece = (j + 4).checked_sub(s).and_then(|place| spans[s].basis.get(place));
            piece.map_or(0.0, |piece| piece.about(x[i] - spans[s].origin).0[0])
        };
        let curves = vec![(String::new(), self.along(Mat::from_fn(POINTS, size, entry), first))];
        Panel {
            title: self.titled(label),
            content: Content::Curves { axis: axis.clone(), x, ticks: Vec::new(), curves },
        }
    }

    /// The estimate at each row of a basis, whose coefficients start at `first`.
    fn along(&self, basis: Mat<f64>, first: usize) -> Vec<Estimate> {
        let estimates = &self.saved.estimates;
        let width = basis.ncols();
        let spread = &basis * estimates.covariance().submatrix(first, first, width, width);
        let point = |i: usize| {
            let value = basis.row(i) * ColRef::from_slice(&estimates.coefficients[first..][..width]);
            let se = f64::abs(spread.row(i) * basis.row(i).transpose()).sqrt();
            Estimate { value, se, df: self.df_of(first, basis.row(i).transpose(), se) }
        };
        (0..basis.nrows()).map(point).collect()
    }

    fn titled(&self, label: &str) -> String {
        self.saved.edf.get(label).map_or(label.into(), |edf| format!("{label}, edf {edf:.2}"))
    }

    /// A curve along the first covariate. With more, there is one at each of three values of the second, with the
    /// others at their medians.
    fn smooth(&self, term: &Term, label: String, along: &dyn Fn(Mat<f64>) -> Vec<Estimate>) -> Result<Panel> {
        let covariates = Vec::from_iter(term.covariates().map(|(covariate, _)| covariate));
        let quantile = |i: usize, share: f64| quantiles::of_sample(&covariates[i].quantiles, share);
        let low = quantile(0, 0.0);
        let high = quantile(0, 1.0);
        let x = Vec::from_iter((0..POINTS).map(|i| low + (high - low) * i as f64 / (POINTS - 1) as f64));

        let curve = |&share: &f64| {
            let values = (0..covariates.len()).map(|i| {
                if i == 0 { x.clone() } else { vec![quantile(i, if i == 1 { share } else { 0.5 }); POINTS] }
            });
            let basis = term.functions_at(values.collect())?;
            let name = covariates.get(1).map_or(String::new(), |second| {
                format!("{} = {}", second.variable, number(quantile(1, share), 3))
            });
            Ok((name, along(basis)))
        };
        let mut shares = if covariates.len() > 1 { vec![0.1, 0.5, 0.9] } else { vec![0.5] };
        shares.dedup_by_key(|share| quantile(covariates.len().min(2) - 1, *share));
        let curves = shares.iter().map(curve).collect::<Result<_>>()?;
        let title = self.titled(&label);
        let axis = covariates[0].variable.to_string();
        let ticks = covariates[0].quantiles.clone();
        Ok(Panel { title, content: Content::Curves { axis, x, ticks, curves } })
    }
}

fn dots(dots: Vec<(String, Option<Estimate>)>) -> Content {
    Content::Dots { axis: "coefficient".into(), dots }
}

fn levels(term: &Term, estimate: impl Fn(usize) -> Option<Estimate>) -> Panel {
    let title = term.effect.as_ref().map_or(term.column_name(), |name| format!("{name} in {}", term.label));
    let count = term.cells.len();
    if count <= MAX_NAMED {
        let name = |cell: u64| Vec::from_iter(term.levels(cell)).join(":");
        let reference = (term.factors.len() == 1 && term.cells[0] > 0)
            .then(|| (format!("{} (reference)", name(0)), Some([0.0; 2].into())));
        let others = term.cells.iter().enumerate().map(|(i, &cell)| (name(cell), estimate(i)));
        return Panel { title, content: dots(reference.into_iter().chain(others).collect()) };
    }
    let mut estimates = Vec::from_iter((0..count).filter_map(estimate));
    let axis = match count - estimates.len() {
        0 => format!("{count} levels, by rank"),
        lost if estimates.len() > 1 => format!("{} levels, by rank; {lost} not identified", estimates.len()),
        _ => return Panel { title, content: Content::Unidentified },
    };
    let count = estimates.len();
    estimates.sort_by(|a, b| a.value.total_cmp(&b.value));
    let ranks = Vec::from_iter((0..count.min(POINTS)).map(|i| i * (count - 1) / (count.min(POINTS) - 1)));
    let (x, curve) = ranks.iter().map(|&rank| ((rank + 1) as f64, estimates[rank])).unzip();
    Panel { title, content: Content::Curves { axis, x, ticks: vec![], curves: vec![(String::new(), curve)] } }
}

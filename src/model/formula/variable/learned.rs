//! What functions such as `scale()` and `ns()` learn from the rows of a fit, and keep for any other rows.

use faer::{Col, Mat};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::{
    call::{Points, Rule, Spline},
    ranks::Polyline,
};
use crate::{
    model::basis::{BSplines, orthogonal_to},
    stats::quantiles,
    util::parallel,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Learned {
    /// A statistic; a centre and a scale; a polynomial's shifts and then its norms; knots with the boundary; or breaks.
    Numbers(Vec<f64>),
    /// The function itself.
    Curve(Polyline),
    /// Those of an ordered factor, whose contrasts are polynomials.
    Levels(Vec<String>),
}

type Function<'a> = Box<dyn Fn(f64) -> f64 + Send + Sync + 'a>;

impl Rule<'_> {
    /// `sorted` has its argument's finite values, and `source` those of its [source](Self::source).
    pub fn learn(&self, sorted: &[f64], source: &[f64]) -> Result<Learned, String> {
        let (&[low, ..], &[.., high], [_, ..]) = (sorted, sorted, source) else {
            return Err("has no value in the rows used".into());
        };
        let count = sorted.len() as f64;
        let mean = sorted.iter().sum::<f64>() / count;
        let spread =
            |about: f64| (sorted.iter().map(|x| (x - about).powi(2)).sum::<f64>() / (count - 1.0)).sqrt();
        let at = |of: &[f64], probabilities: &[f64]| {
            Vec::from_iter(probabilities.iter().map(|&p| quantiles::of_sample(of, p)))
        };
        let numbers = match self {
            Self::RankNormal => return Ok(Learned::Curve(Polyline::of_normal_scores(sorted))),
            Self::Mean => vec![mean],
            Self::Deviation => vec![spread(mean)],
            Self::Quantile(p) => at(sorted, &[*p]),
            Self::Scale { scale: None, .. } if low == high => {
                return Err("is the same in every row used".into());
            }
            Self::Scale { centre, scale } => {
                let centre = centre.unwrap_or(mean);
                vec![centre, scale.unwrap_or_else(|| spread(centre))]
            }
            Self::Polynomial { is_raw: true, .. } => Vec::new(),
            Self::Polynomial { degree, .. } => match sorted.chunk_by(|a, b| a == b).count() {
                distinct if distinct <= *degree => {
                    return Err(format!("has {distinct} distinct values, too few for a degree of {degree}"));
                }
                _ => recurrence(sorted, *degree),
            },
            Self::Spline(spline) => {
                let [low, high] = spline.boundary.unwrap_or([low, high]);
                let inside =
                    &sorted[sorted.partition_point(|&x| x < low)..sorted.partition_point(|&x| x <= high)];
                let inner = match &spline.knots {
                    Points::Given(knots) => knots.clone(),
                    Points::Quantiles(_, probabilities) => at(source, probabilities),
                    Points::Even(parts) => {
                        at(inside, &Vec::from_iter((1..*parts).map(|j| j as f64 / *parts as f64)))
                    }
                };
                if !(low < high && inner.iter().all(|&knot| low < knot && knot < high)) {
                    return Err(format!("needs knots strictly between {low} and {high}, but has {inner:?}"));
                }
                [vec![low], inner, vec![high]].concat()
            }
            Self::Cut(cut) => {
                let breaks = match &cut.breaks {
                    Points::Given(_) => return Ok(Learned::Numbers(Vec::new())),
                    Points::Quantiles(_, probabilities) => at(source, probabilities),
                    Points::Even(parts) => {
                        let beyond = |j: usize| 1e-3 * (f64::from(j == *parts) - f64::from(j == 0));
                        (0..=*parts)
                            .map(|j| low + (high - low) * (j as f64 / *parts as f64 + beyond(j)))
                            .collect()
                    }
                };
                if !breaks.is_sorted_by(|a, b| a < b) {
                    return Err(format!(
                        "has breaks that coincide, {breaks:?}, since so many values are tied"
                    ));
                }
                breaks
            }
        };
        match numbers.iter().all(|number| number.is_finite()) {
            true => Ok(Learned::Numbers(numbers)),
            false => Err("has too few values, or too large ones".into()),
        }
    }

    /// One of its columns, unless a damaged file has left it with something else than it needs.
    pub fn function<'a>(&self, learned: &'a Learned, column: usize) -> Option<Function<'a>> {
        let numbers = match learned {
            Learned::Curve(curve) => return curve.is_sound().then(|| Box::new(|x| curve.at(x)) as _),
            Learned::Numbers(numbers) if column < self.width() => &numbers[..],
            Learned::Numbers(_) | Learned::Levels(_) => return None,
        };
        Some(match (self, numbers) {
            (Self::Mean | Self::Deviation | Self::Quantile(_), &[value]) => Box::new(move |_| value),
            (Self::Scale { .. }, &[centre, scale]) => Box::new(move |x| (x - centre) / scale),
            (Self::Polynomial { is_raw: true, .. }, _) => Box::new(move |x| x.powi(column as i32 + 1)),
            (Self::Polynomial { degree, .. }, _) if numbers.len() == 2 * degree + 1 => {
                Box::new(move |x| orthonormal(numbers, column + 1, x))
            }
            (Self::Spline(spline), [_, inner @ .., _]) => {
                let (basis, map) = spline.basis(numbers[0], inner, numbers[numbers.len() - 1])?;
                let coefficients = (column < map.ncols()).then(|| map.col_as_slice(column).to_vec())?;
                Box::new(move |x| {
                    let (first, values) = basis.at(x);
                    values.iter().zip(&coefficients[first..]).map(|(value, weight)| value * weight).sum()
                })
            }
            _ => return None,
        })
    }
}

impl Spline<'_> {
    /// Its B-splines, and the matrix from R's columns to those.
    fn basis(&self, low: f64, inner: &[f64], high: f64) -> Option<(BSplines, Mat<f64>)> {
        let ends = |end: f64| vec![end; self.degree + 1];
        let knots = [ends(low), inner.to_vec(), ends(high)].concat();
        let basis = BSplines { degree: self.degree, knots, has_straight_tails: self.is_natural };
        let (count, dropped) = (basis.is_sound().then(|| basis.count())?, usize::from(!self.has_intercept));
        let mut map = Mat::from_fn(count, count - dropped, |i, j| f64::from(i == j + dropped));
        for end in [low, high].into_iter().filter(|_| self.is_natural) {
            let (first, bends) = basis.derivatives(end, 2);
            let bends = Col::from_fn(count, |i| bends.get(i.wrapping_sub(first)).copied().unwrap_or(0.0));
            // Adding zero clears the sign of a zero, which would turn the reflection round.
            let along = Col::from_iter((map.transpose() * bends).iter().map(|value| value + 0.0));
            map = &map * orthogonal_to(along, 0);
        }
        Some((basis, map))
    }
}

/// The shifts and then the norms of Stieltjes's recurrence, for the polynomials that are orthonormal over some points.
pub fn recurrence(points: &[f64], degree: usize) -> Vec<f64> {
    let mut norms = vec![(points.len() as f64).sqrt()];
    let mut shifts = Vec::new();
    let mut values = vec![[0.0, norms[0].recip()]; points.len()];
    for j in 0..degree {
        let shift: f64 = points.iter().zip(&values).map(|(x, [_, now])| x * now * now).sum();
        let each = values.par_iter_mut().zip(points).with_min_len(parallel::GRAIN);
        each.for_each(|(pair, x)| *pair = [pair[1], (x - shift) * pair[1] - norms[j] * pair[0]]);
        let norm = values.iter().map(|[_, now]| now * now).sum::<f64>().sqrt();
        values.iter_mut().for_each(|[_, now]| *now /= norm);
        shifts.push(shift);
        norms.push(norm);
    }
    [shifts, norms].concat()
}

/// The polynomial of some degree from a [`recurrence`].
pub fn orthonormal(recurrence: &[f64], degree: usize, x: f64) -> f64 {
    let (shifts, norms) = recurrence.split_at(recurrence.len() / 2);
    let step =
        |[before, now]: [f64; 2], j: usize| [now, ((x - shifts[j]) * now - norms[j] * before) / norms[j + 1]];
    (0..degree).fold([0.0, norms[0].recip()], step)[1]
}

//! Gives a term to one of several predictors, with mgcv's labels: `s.1(age)` and `sexmale.1` are in the second.

use faer::Mat;

use super::{Built, Penalty, Span, Term, random::Random};
use crate::likelihood::SharedCurve;

fn relabel(label: &mut String, predictor: usize, is_smooth: bool) {
    if predictor > 0 {
        let place = label.find('(').filter(|&place| is_smooth && place > 0).unwrap_or(label.len());
        label.insert_str(place, &format!(".{predictor}"));
    }
}

impl Built {
    pub(super) fn in_predictor(mut self, predictor: usize) -> Self {
        let is_smooth = !self.spans.is_empty();
        let spans = self.spans.iter_mut().map(|span| &mut span.label);
        let penalties = self.penalties.iter_mut().map(|penalty| &mut penalty.label);
        let labels = self.names.iter_mut().chain([&mut self.term.label]).chain(spans).chain(penalties);
        labels.for_each(|label| relabel(label, predictor, is_smooth));
        self.term.predictor = predictor;
        self
    }

    /// A copy with no rows, which will use this one's columns.
    pub(super) fn shared(&mut self) -> Self {
        let evaluated = std::mem::take(&mut self.evaluated);
        let copy = self.clone();
        self.evaluated = evaluated;
        copy
    }

    /// A term for each coefficient of a curve, which are the predictors from `first` on. Its penalty is on their second
    /// differences, with zeros beyond each end, so it shrinks the curve towards none at all.
    pub(super) fn of_curve(curve: &SharedCurve, first: usize) -> Vec<Self> {
        let SharedCurve { label, .. } = curve;
        let size = curve.size();
        let coefficient = |j: usize| Self {
            names: vec![label.clone()],
            ..Self::new(Term { predictor: first + j, ..Term::new(label.clone()) })
        };
        let mut terms = Vec::from_iter((0..size).map(coefficient));
        let root = Mat::from_fn(size, size, |i, j| [-2.0, 1.0].get(i.abs_diff(j)).copied().unwrap_or(0.0));
        terms[0].spans.push(Span { label: label.clone(), columns: 0..size, precision: None });
        terms[0].penalties.push(Penalty::new(label.clone(), (0..size).collect(), root, None));
        terms
    }
}

impl Random {
    pub(super) fn in_predictor(mut self, predictor: usize) -> Self {
        [&mut self.term.label, &mut self.effect.label]
            .into_iter()
            .for_each(|label| relabel(label, predictor, true));
        (self.term.predictor, self.effect.predictor) = (predictor, predictor);
        self
    }
}

//! What the search is over. It sees only a vector ρ of logarithms and their bounds, and this says what each one means.

use std::ops::{Index, Range};

use super::Totals;
use crate::{
    fit::Options,
    likelihood::Support,
    model::Response,
    ops::reml::{Bounds, factor_entry},
};

/// How far a log λ may fall below where its penalty balances XᵀWX, and rise above that.
const BELOW: f64 = 60.0;
const ABOVE: f64 = 22.0;

/// How far the logarithm of a family's parameter may go from its usual start, beyond the scale of the response.
const PARAMETER_REACH: f64 = 15.0;

/// How many of its units one that may be any number can go. In a logarithm, that is far past any limit.
const FREE_REACH: f64 = 60.0;

/// The entries of ρ, in the order of their kinds. The scale φ is not among them, since it is profiled out.
#[derive(Default)]
pub struct Hyperparameters(Vec<Hyperparameter>);

pub struct Hyperparameter {
    pub label: String,
    pub kind: Kind,
    /// The logarithm that the search starts from.
    pub start: f64,
    pub bounds: Bounds,
    /// For a λ, about the logarithm at which its penalty balances XᵀWX, or its own if it is fixed.
    pub balance: f64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// The λ of one of the design's penalties.
    Smoothing,
    /// The λ of one of the groups' effects, whose precision is λ times this unit.
    Precision { unit: f64 },
    /// An entry of a covariance factor that may have either sign, which is this unit times sinh ρ.
    Free { unit: f64 },
    /// One of the family's parameters, which is ρ times this unit or, if that is 0, e^ρ.
    Parameter { unit: f64 },
}

impl Hyperparameter {
    /// A λ, which the formula or the options may fix, or an earlier fit suggest.
    fn lambda(
        label: &str,
        kind: Kind,
        fixed: Option<f64>,
        typical: f64,
        bounds: Bounds,
        options: &Options,
    ) -> Self {
        let earlier =
            options.start.as_ref().and_then(|earlier| earlier.saved.sp.get(label)).filter(|sp| **sp > 0.0);
        let (start, bounds) = match options.sp.get(label).copied().or(fixed).map(f64::ln) {
            Some(rho) => (rho, Bounds { low: rho, high: rho }),
            None => (earlier.map_or(typical, |sp| bounds.clamp(sp.ln())), bounds),
        };
        Self::new(label.into(), kind, start, bounds)
    }

    fn parameter(label: String, unit: f64, start: f64, bounds: Bounds) -> Self {
        Self::new(label, Kind::Parameter { unit }, start, bounds)
    }

    fn new(label: String, kind: Kind, start: f64, bounds: Bounds) -> Self {
        Self { label, kind, start, bounds, balance: bounds.high.min(bounds.low + BELOW) }
    }

    pub fn unit(&self) -> f64 {
        match self.kind {
            Kind::Precision { unit } | Kind::Free { unit } | Kind::Parameter { unit } => unit,
            Kind::Smoothing => 1.0,
        }
    }

    pub fn is_free_entry(&self) -> bool {
        matches!(self.kind, Kind::Free { .. })
    }
}

impl Hyperparameters {
    /// A penalty that balances XᵀWX at `typical` in its median column, and at `overall` in its trace. `spread` is the
    /// ratio of its mean eigenvalue to its least, if no other overlaps it. Returns where it would start by default.
    pub fn add_smoothing(
        &mut self,
        (label, fixed): (&str, Option<f64>),
        (typical, overall): (f64, f64),
        spread: Option<f64>,
        options: &Options,
    ) -> f64 {
        // A lone penalty is diagonal, and may grow until its least eigenvalue swamps the data.
        // Overlapping ones stop before the rounding of one can swamp another.
        let bounds =
            Bounds { low: typical.min(overall) - BELOW, high: overall + ABOVE + spread.map_or(0.0, f64::ln) };
        let typical = typical.min(bounds.high);
        self.insert(Hyperparameter::lambda(label, Kind::Smoothing, fixed, typical, bounds, options));
        typical
    }

    /// An effect whose groups each have this much `information`, on average.
    pub fn add_precision(
        &mut self,
        label: &str,
        fixed: Option<f64>,
        unit: f64,
        information: f64,
        options: &Options,
    ) {
        let typical = Some((information / unit).ln()).filter(|typical| typical.is_finite()).unwrap_or(0.0);
        let bounds = Bounds { low: typical - BELOW, high: typical + ABOVE };
        self.insert(Hyperparameter::lambda(label, Kind::Precision { unit }, fixed, typical, bounds, options));
    }

    /// A free entry of a covariance factor, for an effect whose levels each have this much `information`, on average.
    pub fn add_free_entry(&mut self, label: &str, is_diagonal: bool, information: f64) {
        let unit = Some(information.sqrt().recip()).filter(|unit| unit.is_normal()).unwrap_or(1.0);
        let bounds = Bounds { low: -0.5 * BELOW, high: 0.5 * BELOW };
        self.insert(Hyperparameter {
            label: label.into(),
            kind: Kind::Free { unit },
            start: f64::from(is_diagonal),
            bounds,
            balance: f64::NEG_INFINITY,
        });
    }

    /// Keeps the entry of a covariance factor that was added last from being over this size, unless it is fixed.
    pub fn limit_last_entry(&mut self, size: f64) {
        let place = self.outside().end - 1;
        let entry = &mut self.0[place];
        let Bounds { low, high } = entry.bounds;
        entry.bounds = match entry.kind {
            Kind::Free { unit } => Bounds { low: -(size / unit).asinh(), high: (size / unit).asinh() },
            _ => Bounds { low: low.max(-(entry.unit() * size * size).ln()).min(high), high },
        };
        entry.start = entry.bounds.clamp(entry.start);
    }

    /// Any parameters that a response's family leaves free.
    pub fn add_parameters(&mut self, response: &Response, Totals { starting, constants, .. }: &Totals) {
        let parameters =
            starting.description().parameters.iter().filter(|_| response.family.has_free_parameters());
        for (j, (parameter, value)) in parameters.zip(starting.values()).enumerate() {
            let label = parameter.name.clone();
            if parameter.support == Support::Real {
                // Steps and tolerances are sized for a logarithm, and this parameter may be in the data's units.
                let spread = constants.as_ref().map_or(1.0, |constants| constants.spreads[j]);
                let unit = spread.min(value.abs().max(1.0)).max(f64::MIN_POSITIVE);
                let start = value / unit;
                let bounds = Bounds { low: start - FREE_REACH, high: start + FREE_REACH };
                self.0.push(Hyperparameter::parameter(label, unit, start, bounds));
                continue;
            }
            let usual = parameter.start.unwrap_or(*value).ln();
            let allowed = parameter.support.range();
            let bounds = Bounds {
                low: (usual - PARAMETER_REACH).max((allowed.start() * (1.0 + 1e-9)).ln()),
                high: (usual + response.mean.abs().max(1.0).ln() + PARAMETER_REACH)
                    .min(allowed.end().ln() - 1e-9),
            };
            let start = bounds.clamp(value.ln());
            self.0.push(Hyperparameter::parameter(label, 0.0, start, bounds));
        }
    }

    fn insert(&mut self, lambda: Hyperparameter) {
        self.0.insert(self.outside().end, lambda);
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Hyperparameter> {
        self.0.iter()
    }

    /// The places of the design's smoothing parameters.
    pub fn smoothing(&self) -> Range<usize> {
        0..self.0.partition_point(|entry| entry.kind == Kind::Smoothing)
    }

    /// The places of every λ: the design's, and then those of the other random effects.
    pub fn lambdas(&self) -> impl Iterator<Item = usize> {
        (0..self.outside().end).filter(|&j| !self.0[j].is_free_entry())
    }

    /// The places of those of the random effects outside the design.
    pub fn outside(&self) -> Range<usize> {
        self.smoothing().end..self.0.partition_point(|entry| !matches!(entry.kind, Kind::Parameter { .. }))
    }

    /// The places of the family's parameters.
    pub fn parameters(&self) -> Range<usize> {
        self.outside().end..self.0.len()
    }

    pub fn is_free(&self, place: usize) -> bool {
        self.0[place].bounds.is_free()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn bounds(&self) -> Vec<Bounds> {
        self.0.iter().map(|entry| entry.bounds).collect()
    }

    pub fn start(&self) -> Vec<f64> {
        self.0.iter().map(|entry| entry.start).collect()
    }

    /// The penalty on each of the groups' effects.
    pub fn precisions(&self, rho: &[f64]) -> Vec<f64> {
        self.outside().map(|j| self.0[j].unit() * rho[j].exp()).collect()
    }

    /// The entries of the levels' covariance factor.
    pub fn factor_entries(&self, rho: &[f64]) -> Vec<f64> {
        self.outside().map(|j| factor_entry(rho[j], self.0[j].unit(), self.0[j].is_free_entry())).collect()
    }

    /// The value of each of the family's parameters that is estimated.
    pub fn parameter_values(&self, rho: &[f64]) -> Vec<f64> {
        let value = |j: usize| if self.0[j].unit() == 0.0 { rho[j].exp() } else { self.0[j].unit() * rho[j] };
        self.parameters().map(value).collect()
    }
}

impl Index<usize> for Hyperparameters {
    type Output = Hyperparameter;

    fn index(&self, place: usize) -> &Hyperparameter {
        &self.0[place]
    }
}

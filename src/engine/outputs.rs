//! What a run returns.

use indexmap::IndexMap;
use ndarray::{ArrayView, Dimension};

use super::{Report, Ridge};
use crate::{Element, Error, Result, Status, Value, error::nearest, graph::Role, plan::Plan};

/// A graph's outputs by name, and the report of the run that made them.
#[derive(Clone, Debug)]
pub struct Outputs {
    values: IndexMap<String, Value>,
    pub(super) report: Report,
}

impl Outputs {
    /// Reads the results that start an arena. A `retry` that gave up is an error, if it is fatal.
    pub(super) fn collect(plan: &Plan, results: &[u8], mut report: Report) -> Result<Self> {
        let bytes = |id: usize| &results[plan.buffers[id].place.clone().expect("results are in the arena")];
        for ledger in &plan.ledgers {
            let failures: Vec<Status> = bytemuck::pod_collect_to_vec(bytes(ledger.failure));
            if let Some(&status) = failures.iter().find(|status| ledger.fatal && !status.is_fine()) {
                return Err(Error::Numerical { node: ledger.path.clone(), status });
            }
            let fits: Vec<[f64; 2]> = bytemuck::pod_collect_to_vec(bytes(ledger.ridges));
            for [escalations, largest] in fits.into_iter().filter(|fit| fit[0] > 0.0) {
                let ridge = report.ridges.entry(ledger.path.clone()).or_default();
                ridge.add(&Ridge { escalations: escalations as u64, largest });
            }
        }
        let outputs = plan
            .buffers
            .iter()
            .enumerate()
            .filter(|(_, buffer)| buffer.role == Role::Output && buffer.place.is_some());
        let values =
            outputs.map(|(id, buffer)| (buffer.name.clone(), Value::from_bytes(&buffer.layout, bytes(id))));
        Ok(Self { values: values.collect(), report })
    }

    /// An output, which can be given to another run as it is.
    pub fn value(&self, name: &str) -> Result<&Value> {
        let hint = || nearest(name, self.values.keys().map(String::as_str));
        self.values.get(name).ok_or_else(|| Error::input(name, format!("is not an output{}", hint())))
    }

    /// An output as an array, such as `let gram: ArrayView3<f64> = outputs.array("gram")?`.
    pub fn array<T: Element, D: Dimension>(&self, name: &str) -> Result<ArrayView<'_, T, D>> {
        let value = self.value(name)?;
        let view = value.view().and_then(|view| view.into_dimensionality().ok());
        view.ok_or_else(|| {
            Error::input(name, format!("is {}, and was asked for as another type", value.layout()))
        })
    }

    /// An output's elements, in C order.
    pub fn slice<T: Element>(&self, name: &str) -> Result<&[T]> {
        Ok(self.array::<T, ndarray::IxDyn>(name)?.to_slice().expect("values are kept in C order"))
    }

    /// Each output, in the order declared.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.values.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// What ran, where, and why.
    pub fn report(&self) -> &Report {
        &self.report
    }
}

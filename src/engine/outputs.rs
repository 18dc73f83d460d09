//! What a run returns.

use indexmap::IndexMap;
use ndarray::{ArrayView, Dimension};

use super::{Report, Resident, Ridge};
use crate::{
    Element, Error, Result, Status, Value,
    error::nearest,
    graph::Role,
    plan::{Node, Plan},
    trace::Recorder,
};

/// A graph's outputs by name, and the report of the run that made them.
#[derive(Clone, Debug)]
pub struct Outputs {
    values: IndexMap<String, Value>,
    kept: IndexMap<String, Resident>,
    pub(super) report: Report,
}

/// The bytes of each of the results that start an arena.
pub(super) fn in_arena<'a>(plan: &Plan, arena: &'a [u8]) -> impl Fn(usize) -> &'a [u8] {
    move |id| &arena[plan.buffers[id].place.clone().expect("results are in the arena")]
}

impl Outputs {
    /// Outputs with no values yet, given each result's bytes. A broken check is an error, and so is a fatal `retry` that gave up.
    pub(super) fn checked<'a>(
        plan: &Plan,
        bytes: impl Fn(usize) -> &'a [u8],
        kept: IndexMap<String, Resident>,
        mut report: Report,
        recorder: &Recorder,
    ) -> Result<Self> {
        for check in &plan.checks {
            if let element @ 0.. = bytemuck::pod_read_unaligned::<i64>(bytes(check.verdict)) {
                let writes = |node: &&Node| node.ports.iter().any(|port| port.2 == check.verdict);
                if let Some(node) = plan.nodes.iter().rfind(writes) {
                    recorder.broke_down(&node.path, format_args!("it refused `{}`", check.input));
                }
                return Err(check.broken(element as usize, &plan.buffers[check.buffer].layout.shape));
            }
        }
        for ledger in &plan.ledgers {
            let mut failures = bytes(ledger.failure)
                .chunks_exact(size_of::<Status>())
                .map(bytemuck::pod_read_unaligned::<Status>);
            if let Some(status) = failures.find(|status| !status.is_fine()) {
                recorder.broke_down(&ledger.path, status);
                if ledger.fatal {
                    return Err(Error::Numerical { node: ledger.path.clone(), status });
                }
            }
            let fits = bytes(ledger.ridges).chunks_exact(16).map(bytemuck::pod_read_unaligned::<[f64; 2]>);
            for [escalations, largest] in fits.filter(|fit| fit[0] > 0.0) {
                let ridge = report.ridges.entry(ledger.path.clone()).or_default();
                ridge.add(&Ridge { escalations: escalations as u64, largest });
            }
        }
        Ok(Self { values: IndexMap::new(), kept, report })
    }

    /// Copies the values from the results that start an arena.
    pub(super) fn read_from(self, plan: &Plan, arena: &[u8]) -> Self {
        self.with_values(plan, |id| Value::from_bytes(&plan.buffers[id].layout, in_arena(plan, arena)(id)))
    }

    pub(super) fn with_values(self, plan: &Plan, value: impl Fn(usize) -> Value) -> Self {
        let outputs = plan
            .buffers
            .iter()
            .enumerate()
            .filter(|(_, buffer)| buffer.role == Role::Output && buffer.place.is_some());
        let values = outputs.map(|(id, buffer)| (buffer.name.clone(), value(id)));
        Self { values: values.collect(), ..self }
    }

    /// An output, which can be given to another run as it is.
    pub fn value(&self, name: &str) -> Result<&Value> {
        if self.kept.contains_key(name) {
            return Err(Error::input(name, "was kept on its device, so it has no host value"));
        }
        let hint = || nearest(name, self.values.keys().map(String::as_str));
        self.values.get(name).ok_or_else(|| Error::input(name, format!("is not an output{}", hint())))
    }

    /// An output that the run was told to [keep](super::Inputs::keeping) on its device.
    pub fn resident(&self, name: &str) -> Result<&Resident> {
        self.kept.get(name).ok_or_else(|| Error::input(name, "is not an output that was kept"))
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

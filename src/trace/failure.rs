//! What failed, at which node, and after which ridges.

use std::collections::HashMap;

use serde::Serialize;

use super::{Breakdown, Kind, Label, PROGRAMS, Trace};

const ESCALATE: &str = "ridge-escalate";

/// How the traced work failed.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Failure {
    /// The [header's](super::Header::failure) account of it.
    pub cause: String,
    /// The last node to break down. If none did, and no trait failed, it is the last work to end.
    pub node: Option<String>,
    /// What was wrong, if that node broke down.
    pub problem: Option<String>,
    /// The bands that it lay within, the outermost first.
    pub bands: Vec<String>,
    /// The ridges that it was tried with or, if it takes none, the last that its run tried before it.
    pub ridges: Vec<f64>,
    /// Its last run.
    span: Option<usize>,
}

impl Failure {
    pub(super) fn of(trace: &Trace) -> Option<Self> {
        let cause = trace.header.failure.clone()?;
        let breakdown = trace.header.breakdown.as_ref();
        let span = match breakdown {
            Some(breakdown) => last_attempt(trace, breakdown),
            None if trace.header.efforts.iter().any(|effort| effort.has_failed) => None,
            None => last_work(trace),
        };
        let ridges = span.zip(breakdown).and_then(|(span, breakdown)| ridges(trace, span, &breakdown.path));
        let label = span.map(|id| trace.label(&trace.spans[id]));
        let node = label.map(|label| label.path.as_ref().unwrap_or(&label.name));
        let bands = span.into_iter().flat_map(|id| trace.bands_around(id));
        let mut bands = Vec::from_iter(bands.map(|band| trace.name(&trace.spans[band])));
        bands.reverse();
        Some(Self {
            cause,
            node: node.or(breakdown.map(|breakdown| &breakdown.path)).cloned(),
            problem: breakdown.map(|breakdown| breakdown.problem.clone()),
            bands,
            ridges: ridges.unwrap_or_default(),
            span,
        })
    }
}

/// The last node to end or, if none ran, the host's last work.
fn last_work(trace: &Trace) -> Option<usize> {
    let kind = |id: usize| trace.label(&trace.spans[id]).kind;
    let work =
        (0..trace.spans.len()).filter(|&id| matches!(kind(id), Kind::Node | Kind::Host | Kind::Compile));
    work.max_by_key(|&id| (kind(id) == Kind::Node, trace.spans[id].end))
}

/// The last run of the node that broke down. For a `retry`, that is the last of its body.
fn last_attempt(trace: &Trace, Breakdown { path, time, .. }: &Breakdown) -> Option<usize> {
    trace.spans.iter().rposition(|span| {
        let label = trace.label(span);
        span.end <= *time && is_inside(label, path) && label.op.as_deref() != Some(ESCALATE)
    })
}

/// A ladder from the run that `attempt` is in: the tallest of the `retry` at this path, or else the last before it.
fn ridges(trace: &Trace, attempt: usize, path: &str) -> Option<Vec<f64>> {
    let is_run = |&band: &usize| trace.header.lanes[trace.spans[band].lane as usize].name == PROGRAMS;
    let run_of = |id: usize| trace.bands_around(id).filter(is_run).last();
    let run = run_of(attempt)?;
    // By `retry`, the ridges of its present entry. Its last escalation gives up, and leaves the ridge as it was.
    let mut ladders = HashMap::<&str, Vec<f64>>::new();
    let (mut tallest, mut last) = (None::<Vec<f64>>, None);
    for (id, span) in trace.spans.iter().enumerate().skip(run) {
        let label = trace.label(span);
        let Some((region, _)) = label.path.as_ref().and_then(|path| path.rsplit_once('/')) else { continue };
        match label.op.as_deref() {
            Some("ridge-reset") if run_of(id) == Some(run) => drop(ladders.remove(region)),
            Some(ESCALATE) if run_of(id) == Some(run) => {
                let ladder = ladders.entry(region).or_default();
                let highest = ladder.last().copied().unwrap_or(0.0);
                ladder.extend(value_at(trace, span.end).filter(|&ridge| ridge > highest));
                if region == path && tallest.as_ref().is_none_or(|tallest| tallest.len() < ladder.len()) {
                    tallest = Some(ladder.clone());
                } else if id < attempt && !ladder.is_empty() {
                    last = Some(ladder.clone());
                }
            }
            _ => {}
        }
    }
    tallest.or(last)
}

fn is_inside(label: &Label, path: &str) -> bool {
    let rest = label.path.as_ref().and_then(|own| own.strip_prefix(path));
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// What the node that ended at this time wrote to its watched buffer.
fn value_at(trace: &Trace, time: u64) -> Option<f64> {
    let from = trace.samples.partition_point(|sample| sample.time < time);
    let mut samples = trace.samples[from..].iter().take_while(|sample| sample.time == time);
    Some(samples.find(|sample| trace.header.labels[sample.label as usize].kind == Kind::Counter)?.value)
}

//! Chrome's trace format, which Perfetto opens. A device is a process there, and a lane is a thread.

use std::io::{self, Write};

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{Header, Kind, Label, Lane, Sample, Span, Trace};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct File {
    trace_events: Vec<Event>,
    other_data: Header,
}

/// As much of an event as is read back.
#[derive(Deserialize)]
struct Event {
    ph: char,
    #[serde(default)]
    tid: u32,
    #[serde(default)]
    ts: f64,
    #[serde(default)]
    dur: f64,
    #[serde(default)]
    args: Args,
    /// Every entry of a counter's `args` is drawn, so its label and its band have to stand outside them.
    label: Option<u32>,
    within: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Args {
    span: Option<usize>,
    number: Option<u32>,
    within: Option<u32>,
    after: Vec<u32>,
    value: Option<f64>,
}

/// Perfetto takes 0 to mean the idle process, so processes and threads are numbered from 1.
fn process(device: Option<u32>) -> u32 {
    device.map_or(1, |device| device + 2)
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}

/// The events come first, because Perfetto stops reading at a key that it does not know.
pub(super) fn write(trace: &Trace, mut out: impl Write) -> io::Result<()> {
    let header = &trace.header;
    let mut separator = r#"{"traceEvents":["#;
    let mut emit = |event: Value| writeln!(out, "{}{event}", std::mem::replace(&mut separator, ","));
    let devices = (0..).zip(&header.devices).map(|(id, device)| (Some(id), device.name.as_str()));
    for (device, name) in [(None, "Iterations")].into_iter().chain(devices) {
        emit(json!({"ph": "M", "name": "process_name", "pid": process(device), "args": {"name": name}}))?;
    }
    for (tid, Lane { device, name }) in (1..).zip(&header.lanes) {
        let pid = process(*device);
        emit(json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}))?;
    }
    let track = |span: &Span| (process(header.lanes[span.lane as usize].device), span.lane + 1);
    let mut flows = 1..;
    for (id, span) in trace.spans.iter().enumerate() {
        let label = trace.label(span);
        let (pid, tid) = track(span);
        let name = trace.name(span);
        let (ph, extent) = if label.kind == Kind::Mark {
            ("i", ("s", json!("t")))
        } else {
            ("X", ("dur", json!(microseconds(span.time()))))
        };
        emit(json!({
            "ph": ph, "name": name, "cat": label.kind, "pid": pid, "tid": tid, "ts": microseconds(span.start),
            extent.0: extent.1, "label": span.label, "args": args(id, span, label),
        }))?;
        for (&before, flow) in span.after.iter().zip(&mut flows) {
            // Spans touch, so an arrow's ends are put in their middles, where there is no doubt whose they are.
            for (ph, end) in [("s", &trace.spans[before as usize]), ("f", span)] {
                let (pid, tid) = track(end);
                let ts = microseconds(end.start.midpoint(end.end));
                emit(json!({
                    "ph": ph, "name": "after", "cat": "dependency", "id": flow, "bp": "e", "pid": pid, "tid": tid, "ts": ts,
                }))?;
            }
        }
    }
    for sample in &trace.samples {
        let Label { name, kind, device, .. } = &header.labels[sample.label as usize];
        let mut event = json!({
            "ph": "C", "name": name, "pid": process((*kind != Kind::Counter).then_some(*device)),
            "ts": microseconds(sample.time), "label": sample.label, "args": {"value": sample.value},
        });
        // Perfetto draws a track for each `id`.
        if let Some(band) = sample.within {
            (event["within"], event["id"]) = (json!(band), json!(trace.name(&trace.spans[band as usize])));
        }
        emit(event)?;
    }
    writeln!(out, r#"],"displayTimeUnit":"ns","otherData":{}}}"#, json!(header))
}

fn args(id: usize, span: &Span, label: &Label) -> Map<String, Value> {
    let args = [
        ("span", json!(id)),
        ("number", json!(span.number)),
        ("within", json!(span.within)),
        ("after", json!((!span.after.is_empty()).then_some(&span.after[..]))),
        ("path", json!(label.path)),
        ("op", json!(label.op)),
        ("bytes", json!((label.bytes > 0).then_some(label.bytes))),
        ("flops", json!((label.flops > 0).then_some(label.flops))),
    ];
    args.into_iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)).collect()
}

impl TryFrom<File> for Trace {
    type Error = String;

    fn try_from(file: File) -> Result<Self, String> {
        let mut trace = Self { header: file.other_data, ..Self::default() };
        // The other events only repeat what these and the header say.
        for (number, event) in (1..).zip(file.trace_events).filter(|(_, event)| "XiC".contains(event.ph)) {
            let refused = |problem: &str| format!("event {number} {problem}");
            let label = event.label.ok_or_else(|| refused("has no `label`"))?;
            if event.ts < 0.0 || event.dur < 0.0 {
                return Err(refused("has a negative time"));
            }
            let [start, time] = [event.ts, event.dur].map(|microseconds| (microseconds * 1e3).round() as u64);
            let Args { span, number, within, after, value } = event.args;
            if event.ph == 'C' {
                let value = value.ok_or_else(|| refused("has no `value`"))?;
                trace.samples.push(Sample { label, time: start, value, within: event.within });
            } else if span == Some(trace.spans.len()) {
                trace
                    .spans
                    .push((event.tid.wrapping_sub(1), label, start, time, number, within, after).into());
            } else {
                return Err(refused(&format!(
                    "should be span {}: some are missing or moved",
                    trace.spans.len()
                )));
            }
        }
        Ok(trace)
    }
}

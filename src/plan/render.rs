//! A plan as a table, as JSON, and as a Graphviz drawing.

use std::{
    fmt::{self, Formatter, Write},
    time::Duration,
};

use serde_json::json;

use super::{Entry, Kind, Plan};

impl Plan {
    /// The plan in Graphviz's DOT. Regions are boxes, and a wait for another stream is a dashed edge.
    pub fn to_dot(&self) -> String {
        let mut dot =
            format!("digraph plan {{\nlabel={}; labelloc=t; node [shape=box];\n", quoted(&self.heading()));
        self.draw(&mut dot, &self.entries(), "n").expect("a string can always be written");
        dot + "}\n"
    }

    /// The plan as an object, whose `tasks` are the lines of its table.
    pub fn to_json(&self) -> serde_json::Value {
        let task = |Line { id, after, entry }: Line| {
            let Entry { name, device, stream, seconds, .. } = entry;
            json!({ "id": id, "device": device, "stream": stream, "seconds": seconds, "after": after, "work": action(entry), "name": name })
        };
        json!({
            "graph": self.name,
            "reason": self.placement.reason,
            "seconds": self.seconds(),
            "arena_bytes": self.arena_bytes(),
            "resident_bytes": self.resident_bytes(),
            "tasks": Vec::from_iter(lines(&self.entries(), "").into_iter().map(task)),
        })
    }

    fn draw(&self, dot: &mut String, entries: &[Entry], prefix: &str) -> fmt::Result {
        for (i, entry) in entries.iter().enumerate() {
            let id = format!("{prefix}{i}");
            let Entry { name, stream, .. } = entry;
            let device = short(&entry.device);
            let label = quoted(&format!(
                "{name}\n{}\n{device}, stream {stream}, {}",
                action(entry),
                time(entry.seconds)
            ));
            if entry.blocks.is_empty() {
                writeln!(dot, "{id} [label={label}];")?;
            } else {
                writeln!(dot, "subgraph cluster_{id} {{\nlabel=\"\"; {id} [label={label}, shape=hexagon];")?;
                for (side, block) in entry.blocks.iter().enumerate() {
                    self.draw(dot, block, &format!("{id}_{side}_"))?;
                    for (first, _) in block.iter().enumerate().filter(|(_, inner)| inner.after.is_empty()) {
                        writeln!(
                            dot,
                            "{id} -> {id}_{side}_{first} [style=dotted, label={:?}];",
                            ["", "else"][side]
                        )?;
                    }
                }
                writeln!(dot, "}}")?;
            }
            for &before in &entry.after {
                let style = if (&entries[before].device, entries[before].stream) == (&entry.device, *stream) {
                    "solid"
                } else {
                    "dashed"
                };
                writeln!(dot, "{prefix}{before} -> {id} [style={style}];")?;
            }
        }
        Ok(())
    }

    fn heading(&self) -> String {
        let arena = self.arena_bytes();
        let resident = self.resident_bytes();
        let memory =
            format!("{} bytes: {arena} of arena and {resident} of data", arena.saturating_add(resident));
        let name = &self.name;
        let nodes = self.nodes.len();
        let time = time(self.seconds());
        let device = &self.placement.device;
        let reason = &self.placement.reason;
        let split = self.split.as_ref().map(ToString::to_string).unwrap_or_default();
        format!(
            "{name}: {nodes} nodes, about {time} a run\nDevice: {device}\nReason: {reason}\nPeak memory: {memory}{split}"
        )
    }
}

/// An entry, with its number and those of the entries that it follows.
struct Line<'a> {
    id: String,
    after: Vec<String>,
    entry: &'a Entry,
}

fn lines<'a>(entries: &'a [Entry], prefix: &str) -> Vec<Line<'a>> {
    let mut all = Vec::new();
    for (i, entry) in entries.iter().enumerate() {
        let after = entry.after.iter().map(|before| format!("{prefix}{before}")).collect();
        all.push(Line { id: format!("{prefix}{i}"), after, entry });
        for (block, side) in entry.blocks.iter().zip([".", ".else."]) {
            all.extend(lines(block, &format!("{prefix}{i}{side}")));
        }
    }
    all
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut rows = vec![["Task", "Device", "Stream", "Estimate", "After", "Work"].map(String::from)];
        for Line { id, after, entry } in lines(&self.entries(), "") {
            let work = format!("{}: {}", action(entry), entry.name);
            rows.push([
                id,
                short(&entry.device).into(),
                entry.stream.to_string(),
                time(entry.seconds),
                after.join(" "),
                work,
            ]);
        }
        let width = |j: usize| rows.iter().map(|row| row[j].chars().count()).fold(0, usize::max);
        let [a, b, c, d, e] = std::array::from_fn(width);
        writeln!(f, "{}", self.heading())?;
        rows.iter().try_for_each(|[task, device, stream, estimate, after, work]| {
            write!(f, "\n{task:a$}  {device:b$}  {stream:>c$}  {estimate:>d$}  {after:e$}  {work}")
        })
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// `cuda:0`, without the name of the card.
fn short(device: &str) -> &str {
    device.split(" (").next().unwrap_or_default()
}

fn action(entry: &Entry) -> String {
    match &entry.kind {
        Kind::Op(name) => name.clone(),
        Kind::Upload => "upload".into(),
        Kind::Download => "download".into(),
        Kind::Transfer(from) => format!("transfer from {}", short(from)),
        Kind::Segment => "segment".into(),
        Kind::Rows => "each tile of the rows".into(),
        Kind::If => "if".into(),
        Kind::While(cap) => format!("while, at most {cap} trips"),
    }
}

fn time(seconds: f64) -> String {
    format!("{:.1?}", Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX))
}

/// Users name nodes, so nothing in a label may be read as DOT.
fn quoted(text: &str) -> String {
    format!(
        "\"{}\"",
        text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;").replace('\n', "\\n")
    )
}

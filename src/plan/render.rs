//! A plan as a table, and as a Graphviz drawing.

use std::{
    fmt::{self, Formatter, Write},
    time::Duration,
};

use super::{Entry, Kind, Plan};

impl Plan {
    /// The plan in Graphviz's DOT. Regions are boxes, and a wait for another stream is a dashed edge.
    pub fn to_dot(&self) -> String {
        let mut dot =
            format!("digraph plan {{\nlabel={}; labelloc=t; node [shape=box];\n", quoted(&self.heading()));
        self.draw(&mut dot, &self.entries(), "n").expect("a string can always be written");
        dot + "}\n"
    }

    fn draw(&self, dot: &mut String, entries: &[Entry], prefix: &str) -> fmt::Result {
        for (i, entry) in entries.iter().enumerate() {
            let id = format!("{prefix}{i}");
            let Entry { name, stream, .. } = entry;
            let device = self.short_device();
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
                let style = if entries[before].stream == *stream { "solid" } else { "dashed" };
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

    /// `cuda:0`, without the name of the card.
    fn short_device(&self) -> &str {
        self.placement.device.split(" (").next().unwrap_or_default()
    }

    fn list(&self, rows: &mut Vec<[String; 6]>, entries: &[Entry], prefix: &str) {
        for (i, entry) in entries.iter().enumerate() {
            let after: Vec<_> = entry.after.iter().map(|before| format!("{prefix}{before}")).collect();
            let what = format!("{}: {}", action(entry), entry.name);
            let device = self.short_device().into();
            rows.push([
                format!("{prefix}{i}"),
                device,
                entry.stream.to_string(),
                time(entry.seconds),
                after.join(" "),
                what,
            ]);
            for (block, side) in entry.blocks.iter().zip([".", ".else."]) {
                self.list(rows, block, &format!("{prefix}{i}{side}"));
            }
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let mut rows = vec![["Task", "Device", "Stream", "Estimate", "After", "Work"].map(String::from)];
        self.list(&mut rows, &self.entries(), "");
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

fn action(entry: &Entry) -> String {
    match &entry.kind {
        Kind::Op(name) => name.clone(),
        Kind::Upload => "upload".into(),
        Kind::Download => "download".into(),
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

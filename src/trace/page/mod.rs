//! A trace as one HTML page. The scripts only draw: every figure is worked out here.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};

use super::{Analysis, Header, Sample, Span, Trace, critical, idle};

/// The page's scripts, each after those that it imports. They are joined into one module, so no two share a name.
const SCRIPTS: [&str; 15] = [
    include_str!("data.js"),
    include_str!("format.js"),
    include_str!("rows.js"),
    include_str!("paint.js"),
    include_str!("search.js"),
    include_str!("timeline.js"),
    include_str!("pointer.js"),
    include_str!("keys.js"),
    include_str!("details.js"),
    include_str!("failure.js"),
    include_str!("table.js"),
    include_str!("tables.js"),
    include_str!("curves.js"),
    include_str!("graph.js"),
    include_str!("main.js"),
];

const TRACE_TAG: &str = r#"<script id="trace" type="application/json">"#;

/// A trace as a page holds it. [`Trace`] is not itself deserialised, since that would skip the checks of its indices.
#[derive(Deserialize)]
pub(super) struct File {
    header: Header,
    spans: Vec<Span>,
    samples: Vec<Sample>,
}

impl From<File> for Trace {
    fn from(File { header, spans, samples }: File) -> Self {
        Self { header, spans, samples }
    }
}

/// `Findings` in `types.d.ts` has the same shape.
#[derive(Serialize)]
struct Findings {
    analysis: Analysis,
    /// The start, length and span of each piece of the critical path, one after another.
    path: Vec<u64>,
    /// For each device that ran nodes, the start, length and cause of each idle stretch, one after another.
    idle: Vec<(u32, Vec<u64>)>,
    causes: [&'static str; 7],
}

pub(super) fn write(trace: &Trace, mut out: impl Write) -> io::Result<()> {
    let flat = |start: u64, end: u64, what: usize| [start, end - start, what as u64];
    let idle = |device| {
        let stretches = idle::stretches(trace, device).into_iter().filter(|stretch| stretch.2 > 0);
        (device, stretches.flat_map(|(start, end, cause)| flat(start, end, cause)).collect())
    };
    let findings = Findings {
        analysis: trace.analyse(),
        path: critical::path(trace)
            .iter()
            .flat_map(|piece| flat(piece.start, piece.end, piece.span))
            .collect(),
        idle: trace.working_devices().map(idle).collect(),
        causes: idle::CAUSES,
    };
    // A script's imports are one paragraph.
    let paragraphs = SCRIPTS.iter().flat_map(|script| script.split_inclusive("\n\n"));
    let script: String = paragraphs.filter(|paragraph| !paragraph.starts_with("import ")).collect();
    let html = include_str!("index.html")
        .replace("<!-- style -->", concat!("<style>\n", include_str!("style.css"), "</style>"));
    let (before, after) = html.split_once("<!-- scripts -->").expect("the page has a place for its scripts");
    writeln!(out, "{before}{TRACE_TAG}{}</script>", inert(trace)?)?;
    writeln!(out, r#"<script id="findings" type="application/json">{}</script>"#, inert(&findings)?)?;
    write!(out, "<script type=\"module\">\n{script}</script>{after}")
}

/// JSON with no `<`, so that no name can end its element or open a comment.
fn inert(value: &impl Serialize) -> serde_json::Result<String> {
    Ok(serde_json::to_string(value)?.replace('<', "\\u003c"))
}

/// The trace in a page, as JSON.
pub(super) fn embedded(html: &str) -> Result<&str, String> {
    let (_, rest) = html.split_once(TRACE_TAG).ok_or("is a page with no trace in it, or is cut short")?;
    let closed = rest.split_once("</script>").filter(|(_, rest)| rest.contains("</html>"));
    Ok(closed.ok_or("the trace is cut short: the page has no end")?.0)
}

//! Files of each format's first version, as the first release wrote them. Every later release must read them, so
//! nothing in `tests/fixtures/v1` is ever made again.

use std::{fs, path::PathBuf};

use fitgraph::{Inputs, design::Design, fit::Predictor, graph::Graph, trace::Trace};
use ndarray::array;
use serde_json::Value;

use crate::{
    cli::fitgraph,
    support::{assert_close, assert_near, cpu},
};

pub const V1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1");

fn path(name: &str) -> PathBuf {
    [V1, name].iter().collect()
}

fn text(name: &str) -> String {
    fs::read_to_string(path(name)).unwrap()
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[tokio::test]
async fn a_graph_with_every_key_is_read_whole_and_runs() {
    let graph = Graph::read(&path("graph/every-key.toml")).unwrap();
    assert_eq!(graph.to_toml().parse::<toml::Table>(), text("graph/every-key.toml").parse());

    // XᵀWX is [[3, 3], [3, 5]], which takes (4, -6) to `right`.
    let inputs = || {
        let x = Design::new(array![[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]]);
        Inputs::new().with("x", x).with("weights", array![1.0, 1.0, 1.0]).with("right", array![-6.0, -18.0])
    };
    let shifted = (graph.clone().set("small", 1).unwrap(), inputs().with("shift", array![13.0, 0.0]));
    for ((graph, inputs), halved, marks) in
        [((graph, inputs()), [0.5, -0.75], [2.0; 5]), (shifted, [17.0 / 16.0, -0.375], [-1.0; 5])]
    {
        let outputs = cpu().run(&graph, inputs).await.unwrap();
        for (name, want) in [
            ("direct", &[4.0, -6.0][..]),
            ("iterative", &[4.0, -6.0]),
            ("halved", &halved),
            ("marks", &marks),
        ] {
            assert_close(name, outputs.slice::<f64>(name).unwrap().into(), want.into(), 1e-12);
        }
    }
}

#[test]
fn models_of_every_kind_of_term_are_read_whole_and_predict_as_they_did() {
    let folder = tempfile::tempdir().unwrap();
    let [out, again] = ["out.csv", "again.json"].map(|name| folder.path().join(name));
    for name in ["smooths", "groups"] {
        let (model, rows) = (format!("model/{name}.json"), format!("{V1}/rows.csv"));
        Predictor::load(&path(&model)).unwrap().save(&again).unwrap();
        assert!(json(&fs::read_to_string(&again).unwrap()) == json(&text(&model)), "{name}");

        let args = ["predict", &format!("{V1}/{model}"), &rows, "--terms", "--out", out.to_str().unwrap()];
        let (code, _, errors) = fitgraph(&args);
        assert_eq!(code, 0, "{errors}");
        let [got, want] = [out.clone(), path(&format!("{name}-predictions.csv"))].map(|file| {
            let reader = csv::ReaderBuilder::new().has_headers(false).from_path(file).unwrap();
            Vec::from_iter(reader.into_records().map(Result::unwrap))
        });
        // Later columns come after those that it had.
        let [got, want] = [&got, &want]
            .map(|all| Vec::from_iter(all.iter().flat_map(|record| record.iter().take(want[0].len()))));
        assert_eq!(got.len(), want.len());
        for (got, want) in got.into_iter().zip(want) {
            match want.parse::<f64>() {
                Ok(want) => assert_near(name, got.parse().unwrap(), want, 1e-10 * (1.0 + want.abs())),
                Err(_) => assert_eq!(got, want),
            }
        }
    }
}

/// Whether all of `want` is in `got`, whose objects may have further keys.
fn holds(got: &Value, want: &Value) -> bool {
    match (got, want) {
        (Value::Array(got), Value::Array(want)) => {
            got.len() == want.len() && got.iter().zip(want).all(|(got, want)| holds(got, want))
        }
        (Value::Object(got), Value::Object(want)) => {
            want.iter().all(|(key, want)| got.get(key).is_some_and(|got| holds(got, want)))
        }
        _ => got == want,
    }
}

/// It is the trace of that graph with no `shift`.
#[test]
fn a_trace_is_read_whole_from_either_file_and_analysed_as_it_was() {
    let [trace, page] = ["trace/run.json", "trace/run.html"].map(|name| Trace::read(path(name)).unwrap());
    assert!(trace == page);
    let again = tempfile::Builder::new().suffix(".json").tempfile().unwrap();
    trace.write(&again).unwrap();
    assert!(json(&fs::read_to_string(&again).unwrap()) == json(&text("trace/run.json")));

    let (analysis, want) = (trace.analyse(), json(&text("run-analysis.json")));
    let halvings = analysis.iterations.iter().find(|share| share.name == "halving").unwrap();
    assert_eq!(halvings.count, 3);
    let got = serde_json::json!(analysis);
    for key in ["time", "critical_path", "idle", "kernels", "iterations", "peak_memory"] {
        assert!(!want[key].is_null() && holds(&got[key], &want[key]), "{key}: {}", got[key]);
    }
}

/// Each also has a key of a type that this release does not know, which must not take the blame.
#[test]
fn a_newer_version_of_each_format_is_refused_by_its_number() {
    let folder = tempfile::tempdir().unwrap();
    let [newer, out] = ["newer", "out.svg"].map(|name| folder.path().join(name).display().to_string());
    let (graph, model, trace) = (&["plan", "--inputs", V1][..], &["plot", "--out", &out][..], &["trace"][..]);
    for (name, command, old, new) in [
        ("graph/every-key.toml", graph, "format = 1\nname = ", "format = 9\nname.first = "),
        ("model/groups.json", model, r#""fitgraph_model":1,"family""#, r#""fitgraph_model":9,"edf""#),
        ("trace/run.json", trace, r#""format":1,"title""#, r#""format":9,"end""#),
        ("trace/run.html", trace, r#""format":1,"title""#, r#""format":9,"end""#),
    ] {
        fs::write(&newer, text(name).replacen(old, new, 1)).unwrap();
        let (code, _, message) = fitgraph(&[command, &[&newer]].concat());
        assert!(code == 2 && message.contains("format 9, and this release reads"), "{name}: {message}");
    }
}

//! Trace files and their analysis, through the command line.

use std::{fs, path::Path, process::Command};

use fitgraph::trace::Trace;
use serde_json::{Value, json};

use crate::support::{CACHE, Damage};

const COHORT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/simulated-cohort.csv");

/// Arguments are split at spaces, so a formula here has none.
fn command(folder: &Path, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_fitgraph"));
    command.current_dir(folder).args(args.split(' ').map(|arg| arg.replace("COHORT", COHORT)));
    command.env("FITGRAPH_GPU", "off").env("FITGRAPH_CACHE", CACHE).env("CUDA_VISIBLE_DEVICES", "");
    command
}

/// Standard output or, if it is to fail, standard error.
#[track_caller]
fn fitgraph(folder: &Path, args: &str, code: i32) -> String {
    let output = command(folder, args).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(code), "{args}: {stderr}");
    if code == 0 { stdout } else { stderr }
}

fn read(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

/// An invented trace of 100 ns, whose analysis can be worked out by hand. `slow` and `quick` both need the
/// upload, and `last` needs both. `stray` is another run's, and ends just before `last` starts.
fn invented(slow: u64) -> Trace {
    let label = |name: &str, kind: &str, device: u32| {
        let op = (kind == "node").then_some(name);
        json!({"name": name, "kind": kind, "op": op, "device": device, "flops": 600, "bytes": 60, "details": []})
    };
    let spans = [
        ("job", "host", 0, 0, 20, vec![]),
        ("read", "host", 0, 2, 10, vec![]),
        ("nvrtc", "compile", 0, 20, 15, vec![]),
        ("upload", "transfer", 1, 40, 10, vec![]),
        ("slow", "node", 1, 50, slow, vec![3]),
        ("quick", "node", 2, 50, 10, vec![3]),
        ("stray", "node", 3, 60, 23, vec![]),
        ("last", "node", 1, 85, 5, vec![4, 5]),
        ("wait", "wait", 0, 45, 47, vec![]),
    ];
    let lane = |device: u32, name: &str| json!({"device": device, "name": name});
    let header = json!({
        "format": 1, "title": "invented\u{1b}[2J", "failure": null, "end": 100, "dropped": 0, "lost_runs": 0,
        "devices": [{"name": "cpu"}, {"name": "gpu", "ceiling": {"flops": 80e9, "bytes": 4e9}}],
        "lanes": [lane(0, "main"), lane(1, "stream 0"), lane(1, "stream 1"), lane(1, "stream 2")],
        "labels": Vec::from_iter(spans.iter().map(|span| label(span.0, span.1, (span.3 >= 40).into()))),
        "graphs": [],
    });
    let spans =
        spans.iter().enumerate().map(|(i, span)| json!([span.2, i, span.3, span.4, null, null, span.5]));
    from_json(json!({"header": header, "spans": Vec::from_iter(spans), "samples": []}))
}

fn from_json(trace: Value) -> Trace {
    let page = tempfile::NamedTempFile::new().unwrap();
    fs::write(&page, format!(r#"<script id="trace" type="application/json">{trace}</script></html>"#))
        .unwrap();
    Trace::read(&page).unwrap()
}

#[test]
fn the_analysis_of_an_invented_trace_is_as_worked_by_hand() {
    let analysis = invented(30).analyse();
    let path = Vec::from_iter(analysis.critical_path.iter().map(|share| (share.name.as_str(), share.time)));
    let want =
        [("slow", 30), ("between spans", 20), ("nvrtc", 15), ("job", 10), ("read", 10), ("upload", 10)];
    assert_eq!(path, [&want[..], &[("last", 5)]].concat());
    let [idle] = &analysis.idle[..] else { panic!("only the GPU ran nodes") };
    assert_eq!([idle.busy, idle.transfer, idle.compile, idle.dependency, idle.host], [38, 10, 15, 4, 33]);
    let slow = &analysis.kernels[0];
    assert_eq!(
        (slow.bytes_per_second, slow.flops_per_second, slow.of_ceiling),
        (2e9, 20e9, Some([0.5, 0.25]))
    );
    assert!(analysis.verdict.starts_with("Of 100 ns, 30% went to “slow”"), "{}", analysis.verdict);
}

/// A split run lasts from 10 to 70, and two other bands overlap in it. Its devices' nodes end at 30 and at 60. After it, the
/// second device works alone, and the first is not waiting for that.
#[test]
fn waits_and_own_shares_are_as_worked_by_hand() {
    let label = |name: &str, kind: &str, device: u32, devices: &[u32]| json!({"name": name, "kind": kind, "device": device, "devices": devices, "flops": 0, "bytes": 8, "details": []});
    let labels = [
        label("run", "band", 0, &[1, 2]),
        label("left", "band", 0, &[]),
        label("right", "band", 0, &[]),
        label("quick", "node", 1, &[]),
        label("slow", "node", 2, &[]),
        label("bring", "transfer", 1, &[2, 1]),
    ];
    let spans = [(0, 10, 60), (1, 20, 20), (2, 30, 20), (3, 10, 20), (4, 10, 50), (5, 60, 5), (4, 80, 10)]
        .map(|(label, start, time)| {
            json!([0, label, start, time, null, matches!(label, 1 | 2).then_some(0), []])
        });
    let header = json!({
        "format": 1, "title": "", "end": 100, "dropped": 0, "lost_runs": 0, "labels": labels, "graphs": [],
        "devices": [{"name": "cpu"}, {"name": "cuda:0 (a)"}, {"name": "cuda:1 (a)"}], "lanes": [{"name": "all"}],
    });
    let analysis = from_json(json!({"header": header, "spans": spans, "samples": []})).analyse();
    assert_eq!(Vec::from_iter(analysis.iterations.iter().map(|share| share.own)), [30, 15, 15]);
    assert_eq!(Vec::from_iter(analysis.idle.iter().map(|idle| [idle.busy, idle.peer])), [[20, 30], [60, 5]]);
    assert!(analysis.verdict.ends_with("cuda:0 spent 30% of it waiting for cuda:1."), "{}", analysis.verdict);
    let [crossing] = &analysis.crossings[..] else { panic!("one copy crossed") };
    assert_eq!((&*crossing.from, &*crossing.to, crossing.bytes), ("cuda:1 (a)", "cuda:0 (a)", 8));
}

#[test]
fn two_traces_are_compared_and_no_name_can_drive_the_terminal() {
    let folder = tempfile::tempdir().unwrap();
    invented(30).write(folder.path().join("a.json")).unwrap();
    invented(15).write(folder.path().join("b.html")).unwrap();
    let text = fitgraph(folder.path(), "trace a.json b.html", 0);
    let first_kernel = text.lines().skip_while(|line| *line != "Kernels").nth(2).unwrap();
    assert_eq!(
        Vec::from_iter(first_kernel.split_whitespace()).join(" "),
        "30 ns 15 ns -15 ns 0.50× 1 → 1 slow"
    );
    assert!(!(text + &fitgraph(folder.path(), "trace a.json", 0)).contains('\u{1b}'));
}

#[test]
fn a_fits_trace_is_chromes_format_and_survives_conversion() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, fit) = (folder.path(), "fit COHORT --formula y~s(bmi,bs='cr') --family binomial");
    let [traced, plain] = ["--json --trace fit.json", "--json"].map(|options| {
        serde_json::from_str::<Value>(&fitgraph(folder, &format!("{fit} {options}"), 0)).unwrap()
    });
    assert!(plain["beta"].is_array() && traced["beta"] == plain["beta"], "tracing changed the fit");
    let file = read(&folder.join("fit.json"));
    assert_eq!(file.as_object().unwrap().keys().next().unwrap(), "traceEvents");
    let events = |ph: &str| {
        Vec::from_iter(file["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == ph))
    };
    let (names, spans) = (events("M"), events("X"));
    for span in &spans {
        assert!(
            names.iter().any(|name| (&name["pid"], &name["tid"]) == (&span["pid"], &span["tid"])),
            "{span}"
        );
    }
    let (starts, ends) = (events("s"), events("f"));
    let needs: usize = spans.iter().filter_map(|span| Some(span["args"]["after"].as_array()?.len())).sum();
    assert!(needs > 100 && starts.len() == needs);
    for (start, end) in starts.iter().zip(&ends) {
        assert!(start["id"] == end["id"] && start["ts"].as_f64() < end["ts"].as_f64(), "{start} {end}");
    }
    for counter in ["memory", "deviance", "ridge", "REML"] {
        assert!(events("C").iter().any(|event| event["name"] == counter), "{counter}");
    }

    fitgraph(folder, "trace fit.json --out fit.html", 0);
    fitgraph(folder, "trace fit.html --out again.json", 0);
    assert!(file == read(&folder.join("again.json")));
    let text = fitgraph(folder, "trace fit.html", 0);
    for part in ["Critical path", "read the data", "PIRLS", "GFLOP/s", "objective/pirls-pass"] {
        assert!(text.contains(part), "{part} is not in {text}");
    }
    let analysis: Value = serde_json::from_str(&fitgraph(folder, "trace fit.json --json", 0)).unwrap();
    assert_eq!(analysis["time"], file["otherData"]["end"]);
}

#[test]
fn a_trace_holds_no_value_of_any_row_even_when_the_error_quotes_one() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, secrets) = (folder.path(), ["7654321", "Zebulon", "31415926"]);
    let rows = (0..60).map(|i| format!("{},7654321.{i},Zebulon{}\n", i % 5, i % 3));
    let table = rows.fold("y,x,name\n".to_owned(), |table, row| table + &row);
    fs::write(folder.join("good.csv"), &table).unwrap();
    fs::write(folder.join("bad.csv"), table + "-31415926,1,Zebulon0\n").unwrap();
    let fit = |name: &str| format!("fit {name}.csv --formula y~x+name --family poisson --trace {name}.html");
    fitgraph(folder, &fit("good"), 0);
    assert!(fitgraph(folder, &fit("bad"), 2).contains(secrets[2]));
    for name in ["good.html", "bad.html"] {
        let text = fs::read_to_string(folder.join(name)).unwrap();
        // A time could have these digits by chance, but none has a decimal point or a sign.
        assert!(!["7654321.", secrets[1], "-31415926"].iter().any(|secret| text.contains(secret)), "{name}");
    }
    assert!(fitgraph(folder, "trace bad.html", 0).contains("did not succeed: its input was refused"));
    fitgraph(folder, "fit good.csv --formula y~x --gpu required --trace gpu.json", 3);
    assert!(fitgraph(folder, "trace gpu.json", 0).contains("the GPU is required"));
}

#[test]
fn a_bad_place_for_a_trace_is_refused_first_and_nothing_is_lost() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("folder.html")).unwrap();
    fs::write(folder.path().join("kept.json"), "kept").unwrap();
    for (options, want) in [
        ("--trace fit.txt", "must end in .html or .json"),
        ("--trace folder.html", "is a folder"),
        ("--trace absent/fit.html", "its folder cannot be written to"),
        ("--trace ./kept.json --fitted=kept.json", "uses that file for something else"),
    ] {
        let error = fitgraph(folder.path(), &format!("fit COHORT --formula y~age {options}"), 2);
        assert!(error.contains(want), "{error}");
    }
    assert_eq!(fs::read_to_string(folder.path().join("kept.json")).unwrap(), "kept");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn a_malformed_or_truncated_trace_exits_2_with_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    let refusal = |text: &str| {
        fs::write(folder.path().join("bad.json"), text).unwrap();
        fitgraph(folder.path(), "trace bad.json --out never.html", 2)
    };
    for name in ["good.json", "good.html"] {
        invented(30).write(folder.path().join(name)).unwrap();
        let text = fs::read_to_string(folder.path().join(name)).unwrap();
        for part in [0.01, 0.3, 0.6, 0.999] {
            let error = refusal(&text[..text.floor_char_boundary((part * text.len() as f64) as usize)]);
            assert!(error.contains("cut short"), "{error}");
        }
    }
    assert!(refusal("").contains("is empty") && refusal("y,x\n1,2\n").contains("line 1 column 1"));
    assert!(refusal(r#"{"traceEvents": []}"#).contains("is not a trace that fitgraph wrote"));

    fn last(file: &mut Value) -> &mut Value {
        file["traceEvents"].as_array_mut().unwrap().last_mut().unwrap()
    }
    let damages: [Damage<Value>; 9] = [
        (|file| file["otherData"] = json!({"format": 2}), "has trace format 2, and this release reads 1"),
        (|file| file["otherData"]["lanes"][0]["device"] = json!(7), "lane 0 refers to device 7"),
        (
            |file| file["otherData"]["devices"][1]["ceiling"]["bytes"] = json!(0),
            "ceiling that is not positive",
        ),
        (|file| last(file)["label"] = json!(99), "span 8 refers to label 99"),
        (|file| last(file)["args"]["after"] = json!([8]), "span 8 refers to earlier span 8"),
        (|file| last(file)["args"]["span"] = json!(9), "should be span 8"),
        (|file| last(file)["dur"] = json!(-1), "has a negative time"),
        (|file| last(file)["dur"] = json!(1e300), "ends after the trace does"),
        (|file| last(file)["ts"] = json!("soon"), "invalid type: string"),
    ];
    for (damage, want) in damages {
        let mut file = read(&folder.path().join("good.json"));
        damage(&mut file);
        let error = refusal(&file.to_string());
        assert!(error.contains(want), "{error}");
    }
    assert!(!folder.path().join("never.html").exists());
}

//! The command when it is interrupted or killed, when its disk is full, and when nobody reads it.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::process::ExitStatusExt,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    time::Duration,
};

use ndarray::{Array2, Array3};
use ndarray_npy::write_npy;
use tempfile::TempDir;

use crate::{cli::COHORT, support::CACHE};

const FIT: &str = "fit data.csv --family binomial --formula 'y ~ s(age, k=20) + s(bmi)'";

/// Each way to write a file, of which all are over a block long.
const WRITERS: [&str; 7] = [
    "FIT --save model.json",
    "FIT --fitted fitted.csv",
    "FIT --trace trace.json",
    "predict model.json data.csv --out predicted.csv",
    "plot model.json --out effects.svg",
    "trace trace.json --out trace.html",
    "run solve --inputs . --outputs .",
];

/// The shell does `first`, and then becomes the command.
fn command(folder: &Path, first: &str, args: &str) -> Command {
    let (mut shell, args) = (Command::new("sh"), args.replace("FIT", FIT));
    // A suite that runs as a background job inherits Ctrl-C as ignored.
    let script = format!("{first}\nexec env --default-signal=INT \"$0\" {args}");
    shell.args(["-c", &script, env!("CARGO_BIN_EXE_fitgraph")]);
    shell.current_dir(folder).env("FITGRAPH_GPU", "off").env("FITGRAPH_CACHE", CACHE);
    shell.env("CUDA_VISIBLE_DEVICES", "");
    shell
}

fn run(folder: &TempDir, first: &str, args: &str) -> (Output, String) {
    let output = command(folder.path(), first, args).output().unwrap();
    let errors = String::from_utf8(output.stderr.clone()).unwrap();
    (output, errors)
}

/// A folder with inputs, and with an earlier result of each writer.
fn with_results() -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(COHORT, folder.path().join("data.csv")).unwrap();
    write_npy(folder.path().join("matrix.npy"), &Array3::<f64>::ones((500, 1, 1))).unwrap();
    write_npy(folder.path().join("right.npy"), &Array2::<f64>::ones((500, 1))).unwrap();
    for writer in WRITERS {
        let (output, errors) = run(&folder, "", writer);
        assert!(output.status.success(), "{writer}: {errors}");
    }
    folder
}

fn contents(folder: &TempDir) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.filter_map(|path| Some((path.clone(), fs::read(path).ok()?))).collect()
}

/// A limit on the size of files stands in for a full disk. Its signal kills a process in mid-write, unless that is ignored.
#[test]
fn a_full_disk_or_a_kill_leaves_every_earlier_file_and_no_other() {
    let folder = with_results();
    let before = contents(&folder);
    for writer in WRITERS {
        let (output, errors) = run(&folder, "ulimit -f 1; trap '' XFSZ", writer);
        assert_eq!(output.status.code(), Some(1), "{writer}: {errors}");
        assert!(errors.starts_with("error: ") && errors.contains("too large"), "{writer}: {errors}");
        assert!(contents(&folder) == before, "{writer}");

        assert_eq!(run(&folder, "ulimit -f 1; ulimit -c 0", writer).0.status.signal(), Some(25), "{writer}");
        assert!(contents(&folder) == before, "{writer}");
    }
    let (output, errors) = run(&folder, "", "FIT > /dev/full");
    assert!(output.status.code() == Some(1) && errors.contains("No space"), "{errors}");
}

#[test]
fn a_full_disk_keeps_the_traits_that_have_finished() {
    let (folder, traits) =
        (with_results(), "fit data.csv --formula '~ s(age)' --results traits.csv --traits");
    assert!(run(&folder, "", &format!("{traits} bmi")).0.status.success());
    let results = || fs::read_to_string(folder.path().join("traits.csv")).unwrap();
    let (before, all) = (results(), format!("{traits} bmi,sbp,prs,y"));
    let (output, errors) = run(&folder, "ulimit -f 1; trap '' XFSZ", &all);
    assert!(output.status.code() == Some(1) && errors.contains("too large"), "{errors}");
    assert!(results().starts_with(&before));

    assert!(run(&folder, "", &all).0.status.success());
    let is_kept = before.lines().all(|line| results().contains(line));
    assert!(is_kept && results().lines().count() == 5, "{}", results());
}

#[test]
fn a_disk_that_fills_with_residuals_is_an_error_and_leaves_no_table() {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(COHORT.replace("cohort.csv", "people.csv"), folder.path().join("data.csv")).unwrap();
    let scan =
        "fit data.csv --id eid --formula '~ age' --traits bmi,prs --results traits.csv --residuals own.tsv";
    let (output, errors) = run(&folder, "ulimit -f 20; trap '' XFSZ", scan);
    assert!(
        output.status.code() == Some(1) && errors.contains("own.tsv") && errors.contains("too large"),
        "{errors}"
    );
    assert!(!folder.path().join("own.tsv").exists());
}

#[test]
fn a_closed_pipe_is_quiet() {
    let folder = with_results();
    for args in [
        "--help",
        "FIT",
        "FIT --json --fitted /dev/stdout --save again.json",
        "fit data.csv --formula '~ s(age)' --traits bmi --results traits.csv",
        "predict model.json data.csv --out /dev/stdout --json",
        "plot model.json --out /dev/stdout",
        "trace trace.json",
        "run solve --inputs . --outputs .",
        "plan solve --inputs .",
        "devices",
    ] {
        let (_, unread) = std::io::pipe().unwrap();
        let output = command(folder.path(), "", args).stdout(unread).output().unwrap();
        assert_eq!(
            (output.status.code(), &*String::from_utf8(output.stderr).unwrap()),
            (Some(0), ""),
            "{args}"
        );
    }
    assert!(folder.path().join("again.json").is_file());
}

/// Sends a signal once the process has used half a second of CPU time, and gives the one that ended it.
fn interrupt(mut child: Child, signal: i32) -> Option<i32> {
    let stat = format!("/proc/{}/stat", child.id());
    while fs::read_to_string(&stat).unwrap().split(' ').nth(13).unwrap().parse::<u32>().unwrap() < 50 {
        assert!(child.try_wait().unwrap().is_none());
        std::thread::sleep(Duration::from_millis(20));
    }
    Command::new("sh").args(["-c", &format!("kill -{signal} {}", child.id())]).status().unwrap();
    child.wait().unwrap().signal()
}

/// `benches/interrupt.py` times this.
#[test]
fn an_interrupted_fit_ends_by_the_signal_and_keeps_the_earlier_model() {
    let folder = with_results();
    let model = || fs::read(folder.path().join("model.json")).unwrap();
    let before = model();
    let slow = "fit data.csv --family binomial --formula 'y ~ te(age, bmi, prs, k=12)' --save model.json";
    for args in [slow.into(), format!("{slow} --trace stopped.json")] {
        assert_eq!(interrupt(command(folder.path(), "", &args).spawn().unwrap(), 2), Some(2), "{args}");
        assert!(model() == before);
    }
    assert!(run(&folder, "", "trace stopped.json").0.status.success());
}

#[test]
fn an_interrupted_run_writes_its_trace() {
    let folder = tempfile::tempdir().unwrap();
    let endless = include_str!("../../benches/page/spans.toml").replace("cap = 25000", "cap = 4000000000");
    fs::write(folder.path().join("endless.toml"), endless).unwrap();
    for signal in [2, 15] {
        let args = "run endless.toml --inputs . --outputs out --trace stopped.json --trace-limit 1000";
        let child = command(folder.path(), "", args).stderr(Stdio::null()).spawn().unwrap();
        assert_eq!(interrupt(child, signal), Some(signal));
        let text = String::from_utf8(run(&folder, "", "trace stopped.json").0.stdout).unwrap();
        assert!(
            ["it was interrupted", "dropped", "spans/trip/copy"].iter().all(|part| text.contains(part)),
            "{text}"
        );
        fs::remove_file(folder.path().join("stopped.json")).unwrap();
    }
}

//! The command line under a launcher.

use std::process::{Command, Output};

use crate::{cli::COHORT, support::CACHE};

const FIT: [&str; 4] = ["fit", COHORT, "--formula", "y ~ sex"];

/// The exit code, standard output and standard error.
fn run(command: &mut Command) -> (i32, String, String) {
    command.env("CUDA_VISIBLE_DEVICES", "").env("FITGRAPH_CACHE", CACHE).env_remove("FITGRAPH_GPU");
    let Output { status, stdout, stderr } = command.output().unwrap();
    (status.code().unwrap(), String::from_utf8(stdout).unwrap(), String::from_utf8(stderr).unwrap())
}

fn fitgraph() -> Command {
    Command::new(env!("CARGO_BIN_EXE_fitgraph"))
}

#[track_caller]
fn assert_fails((code, stdout, stderr): (i32, String, String), want: i32, cause: &str) {
    assert_eq!((code, stderr.matches("error: ").count()), (want, 1), "{stderr}");
    assert!(stderr.contains(cause) && (want != 2 || stdout.is_empty()), "{stderr}");
}

#[test]
fn work_is_not_repeated_under_a_launcher_unless_that_is_asked_for() {
    for variable in ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"] {
        assert_fails(run(fitgraph().args(FIT).env(variable, "3")), 2, "one of 3 processes");
        assert_eq!(run(fitgraph().args(FIT).env(variable, "1")).0, 0);
    }
    assert_eq!(run(fitgraph().args(FIT).arg("--no-mpi").env("PMI_SIZE", "3")).0, 0);
    let predict = ["predict", "model.json", COHORT, "--out", "out.csv"];
    assert_fails(run(fitgraph().args(predict).env("PMI_SIZE", "3")), 2, "only `fitgraph fit` can be shared");
    assert_fails(run(fitgraph().args(predict).arg("--mpi")), 2, "--mpi is only for `fitgraph fit`");
}

#[test]
#[cfg(not(feature = "mpi"))]
fn a_build_without_mpi_says_so() {
    assert_fails(run(fitgraph().args(FIT).arg("--mpi")), 2, "built with `--features mpi`");
}

/// These need Open MPI's `mpirun`.
#[cfg(feature = "mpi")]
mod mpi {
    use std::{fs, path::Path};

    use fitgraph::ranks::Mpi;
    use ndarray::{Array1, Array2};
    use ndarray_npy::write_npy;
    use serde_json::Value;

    use super::*;
    use crate::support::{MPI_ON_ONE_MACHINE, assert_close, assert_near};

    const FORMULA: &str = "y ~ sex + s(age) + s(bmi, bs='cr') + s(prs, bs='cr') + s(centre, bs='re')";

    /// Starts a rank in each folder.
    fn mpirun(program: &Path, folders: [&Path; 3], args: &[&str]) -> (i32, String, String) {
        let mut command = Command::new("mpirun");
        command.args(["--bind-to", "none"]).envs(MPI_ON_ONE_MACHINE);
        for (rank, folder) in folders.into_iter().enumerate() {
            command
                .args((rank > 0).then_some(":"))
                .args(["-n", "1", "--wdir"])
                .arg(folder)
                .arg(program)
                .args(args);
        }
        run(&mut command)
    }

    fn fit(folders: [&Path; 3], args: &[&str]) -> (i32, String, String) {
        mpirun(fitgraph().get_program().as_ref(), folders, &[&["fit", "--mpi"], args].concat())
    }

    /// Returns the ranks' JSON.
    fn assert_agree(folder: &Path, args: &[&str], more: &[&str]) -> Value {
        let one =
            run(fitgraph().current_dir(folder).arg("fit").args(args).args(["--json", "--fitted", "one.csv"]));
        let three = fit([folder; 3], &[args, more, &["--json", "--fitted", "three.csv"]].concat());
        assert_eq!((one.0, three.0, &three.2), (0, 0, &one.2));
        let [want, got] = [one.1, three.1].map(|text| serde_json::from_str::<Value>(&text).unwrap());
        ["n", "dropped", "warnings", "converged"].iter().for_each(|key| assert_eq!(got[key], want[key]));
        for key in ["reml", "aic", "deviance", "null_deviance", "edf_total"] {
            let want = want[key].as_f64().unwrap();
            assert_near(key, got[key].as_f64().unwrap(), want, 1e-8 * want.abs());
        }
        let [one, three] =
            ["one.csv", "three.csv"].map(|name| fs::read_to_string(folder.join(name)).unwrap());
        assert_eq!(three.lines().next(), one.lines().next());
        for i in 0..5 {
            let field = |line: &str| line.rsplit(',').nth(i).unwrap().parse::<f64>().unwrap();
            let [got, want] = [&three, &one].map(|text| Array1::from_iter(text.lines().skip(1).map(field)));
            assert_close("a fitted column", got.view(), want.view(), 1e-8);
        }
        got
    }

    #[test]
    fn three_ranks_give_the_fit_and_the_files_of_one_process() {
        let folder = tempfile::tempdir().unwrap();
        let args = [COHORT, "--formula", FORMULA, "--family", "binomial"];
        let json = assert_agree(folder.path(), &args, &["--save", "model.json", "--trace", "trace.json"]);
        let rows =
            Vec::from_iter(json["ranks"].as_array().unwrap().iter().map(|own| own["rows"].as_u64().unwrap()));
        assert!(
            rows.iter().sum::<u64>() == 3000 && rows.iter().all(|own| own.abs_diff(1000) < 50),
            "{rows:?}"
        );
        for name in ["trace.json", "trace.rank1.json", "trace.rank2.json"] {
            assert_eq!(run(fitgraph().arg("trace").arg(folder.path().join(name))).0, 0, "{name}");
        }
        let predict = ["predict", "model.json", COHORT, "--out", "new.csv"];
        assert_eq!(run(fitgraph().current_dir(&folder).args(predict)).0, 0);
        let (_, summary, _) = fit([folder.path(); 3], &args);
        assert_eq!(
            ["Fitted in", "Rank 2 on "].map(|text| summary.matches(text).count()),
            [1, 1],
            "{summary}"
        );
    }

    #[test]
    fn three_ranks_fit_matrices() {
        let folder = tempfile::tempdir().unwrap();
        let x = Array2::from_shape_fn((50, 3), |(i, j)| (0.1 * (i * j) as f64).cos());
        let y = Array1::from_shape_fn(50, |i| if i == 30 { f64::NAN } else { (i % 7) as f64 });
        write_npy(folder.path().join("X.npy"), &x).and(write_npy(folder.path().join("y.npy"), &y)).unwrap();
        assert_agree(folder.path(), &["--matrices", ".", "--family", "poisson"], &[]);
    }

    #[test]
    fn a_failure_on_one_rank_ends_all_with_its_cause_and_its_code() {
        let [full, empty] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let (full, empty, text) = (full.path(), empty.path(), fs::read_to_string(COHORT).unwrap());
        fs::write(full.join("data.csv"), &text).unwrap();
        let failed = fit([full, full, empty], &["data.csv", "--formula", "y ~ sex"]);
        assert!(failed.2.contains("error: rank 2 on "), "{}", failed.2);
        assert_fails(failed, 2, "data.csv: No such file");

        fs::write(full.join("data.csv"), text + "1,2\n").unwrap();
        assert_fails(
            fit([full; 3], &["data.csv", "--formula", "y ~ sex"]),
            2,
            "error: data.csv: line 3002 has 2 fields",
        );
        assert_fails(fit([full; 3], &[&FIT[1..], &["--gpu", "required"]].concat()), 3, "no CUDA");
        assert_fails(fit([full; 3], &[&FIT[1..], &["--fitted", "/dev/full"]].concat()), 1, "No space left");
        assert_fails(fit([full; 3], &["/dev/stdin", "--formula", "y ~ sex"]), 2, "must be a plain file");
    }

    /// It starts itself again, as three ranks.
    #[test]
    fn messages_of_any_lengths_arrive_whole() {
        if std::env::var_os("OMPI_COMM_WORLD_SIZE").is_none() {
            let (this, name) =
                (std::env::current_exe().unwrap(), "mpi::messages_of_any_lengths_arrive_whole");
            let (code, stdout, stderr) = mpirun(&this, [Path::new("."); 3], &[name]);
            return assert_eq!((code, stdout.matches("1 passed").count()), (0, 3), "{stdout}{stderr}");
        }
        let mpi = Mpi::start().unwrap();
        let message =
            |rank: usize| Vec::from_iter((0..[1_000_003, 0, 300_000][rank]).map(|i| (i % 251 + rank) as u8));
        let ranks = mpi.ranks();
        assert!(ranks.gather("bytes", message(ranks.rank())).unwrap() == [0, 1, 2].map(message));
    }
}

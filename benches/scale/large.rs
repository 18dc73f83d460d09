//! Many copies of some rows, against one copy with that many as its weight.

use std::{iter::repeat_n, path::Path, process::Command, time::Instant};

use fitgraph::{
    Engine, GpuMode,
    fit::{Fit, Options, fit},
    model::{Formula, Matrices, Model},
    table::Table,
};
use ndarray::{Array1, Array2};
use rayon::prelude::*;

use crate::{random, support::Result};

const COPIES: usize = 100;

/// The simulated cohort of 500,000 rows, and its model of 14 smooths.
pub async fn copies() -> Result<usize> {
    let (folder, script) =
        (tempfile::tempdir()?, Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/cohort.py"));
    let path = folder.path().join("cohort.csv");
    Command::new("python3").arg("-B").arg(script).arg("500000").arg(&path).output()?;
    let smooths = ["age", "bmi", "sbp", "prs"].map(|name| format!(" + s({name}, bs='cr', k=20)")).concat();
    let components: String = (1..=10).map(|j| format!(" + s(pc{j}, bs='cr', k=10)")).collect();
    let formula: Formula = format!("y ~ sex + centre{smooths}{components}").parse()?;
    let one = Table::read(&path, formula.columns(), &Default::default())?;

    let mut many = Table::new();
    for name in formula.columns() {
        many = match one.numbers(name) {
            Ok(values) => many.with_numbers(name, values.repeat(COPIES))?,
            Err(_) => many.with_labels(name, Vec::from_iter(one.labels(name)?.flatten()).repeat(COPIES))?,
        };
    }
    let weights = repeat_n(COPIES as f64, one.rows());
    let one = Model::from_formula(
        &one.with_numbers("weight", weights)?,
        &formula,
        "binomial".parse()?,
        Some("weight"),
    )?;
    let started = Instant::now();
    let many = Model::from_formula(&{ many }, &formula, "binomial".parse()?, None)?;
    println!("The design of {COPIES} cohorts took {:.1?} to build.", started.elapsed());
    compare("cohort", &one, &many).await
}

/// A number of rows that divides no power of two, so that an offset that wraps finds other rows.
pub async fn dense() -> Result<usize> {
    let [n, p] = [200_003, 120];
    let (x, noise) = (random(1, (n, p)), random(2, (n, 1)));
    let y = Array1::from_shape_fn(n, |i| f64::from(0.3 * x[[i, 0]] - 0.2 * x[[i, p - 1]] > noise[[i, 0]]));
    let mut all = Array2::zeros((COPIES * n, p));
    let lines = x.as_slice().expect("it is in C order");
    all.as_slice_mut().expect("it is new").par_chunks_mut(n * p).for_each(|copy| copy.copy_from_slice(lines));
    let (mut many, mut one) = (Matrices::new(all, y.to_vec().repeat(COPIES).into()), Matrices::new(x, y));
    one.weights = Some(Array1::from_elem(n, COPIES as f64));
    one.penalties.push(Array2::from_diag(&Array1::from_shape_fn(p, |j| f64::from(j % (p - 1) > 0))));
    many.penalties = one.penalties.clone();
    let name = format!("dense, {:.2} × 2³¹ elements", (COPIES * n * p) as f64 / 2f64.powi(31));
    compare(
        &name,
        &Model::from_matrices(one, "binomial".parse()?)?,
        &Model::from_matrices(many, "binomial".parse()?)?,
    )
    .await
}

/// First at the one copy's smoothing parameters, and then with a search of its own.
async fn compare(name: &str, one: &Model, many: &Model) -> Result<usize> {
    let (engine, mut options) = (Engine::new(GpuMode::Required)?, Options::default());
    let want = fit(&engine, one, &options).await?;
    let searched = fit(&engine, many, &options).await?;
    options.sp = want.sp.clone();
    let (want, got) = (fit(&engine, one, &options).await?, fit(&engine, many, &options).await?);

    let gap = |got: &mut dyn Iterator<Item = &f64>, want: Vec<f64>| {
        let size = want.iter().fold(0.0f64, |size, own| size.max(own.abs()));
        got.zip(want).map(|(got, want)| (got - want).abs() / size).max_by(f64::total_cmp).unwrap_or(f64::NAN)
    };
    let summary = |fit: &Fit| vec![fit.deviance / want.deviance, fit.edf_total / want.edf_total];
    let gaps = [
        gap(&mut got.beta.iter(), want.beta.clone()),
        gap(&mut got.covariance.iter(), want.covariance.iter().copied().collect()),
        gap(&mut summary(&got).iter(), summary(&want)),
    ];
    let (report, rows) = (&searched.execution, got.n);
    println!(
        "{name}, {rows} rows: β differs by {:.0e}, its covariance by {:.0e}, the deviance and edf by {:.0e}.\n\
         With its own search it took {:.1?}, of which {:.1?} uploaded {:.1} GB, and edf is {:.3} against {:.3}.",
        gaps[0],
        gaps[1],
        gaps[2],
        searched.elapsed,
        report.uploading,
        report.bytes_to_device as f64 / 1e9,
        searched.edf_total,
        want.edf_total,
    );
    Ok(usize::from(!(got.converged && searched.converged && gaps.iter().all(|&gap| gap <= 1e-8))))
}

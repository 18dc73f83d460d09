//! A whole REML fit on the GPU, beside resident PyTorch: `cargo bench --bench fit [ROWS]…`.
//!
//! The model is the simulated cohort's, as a formula and as the very matrices that PyTorch fits. Each time is the
//! median of warm fits in one process. fitgraph's is all of `fit` but the upload of the rows, so unlike PyTorch's it
//! includes planning, allocation and the tests of the terms. It exits 1 if the default precision misses the target.

#[expect(dead_code, reason = "it times fits, not programs")]
mod support;

use fitgraph::{
    Engine, GpuMode, Precision,
    fit::{self, Fit, Options},
    model::{Formula, Matrices, Model},
    table::Table,
};
use support::{Result, is_chosen, peer_ms};

const ROWS: [usize; 2] = [500_000, 2_000_000];
const TARGET: f64 = 5.0;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let wide = ["age", "bmi", "sbp", "prs"].map(|name| format!(" + s({name}, bs='cr', k=20)")).concat();
    let narrow: String = (1..=10).map(|j| format!(" + s(pc{j}, bs='cr', k=10)")).collect();
    let (formula, family): (Formula, _) =
        (format!("y ~ sex + centre{wide}{narrow}").parse()?, "binomial".parse()?);

    println!(
        "| Rows | Given as | PyTorch, ms | Its passes | Precision | fitgraph, ms | Its passes | Ratio |"
    );
    println!("|---|---|---|---|---|---|---|---|");
    let mut missed = 0;
    for rows in ROWS.into_iter().filter(|rows| is_chosen(&rows.to_string())) {
        let folder = tempfile::tempdir()?;
        let answer = peer_ms("whole_fit.py", [folder.path().display().to_string(), rows.to_string()])?;
        let [peer, peer_passes, deviance, edf] = answer[..] else {
            return Err("the peer gave no fit".into());
        };
        let table =
            Table::read(&folder.path().join("cohort.parquet"), formula.columns(), &Default::default())?;
        let models = [
            ("a formula", Model::from_formula(&table, &formula, family, None)?),
            ("matrices", Model::from_matrices(Matrices::read(folder.path())?, family)?),
        ];
        for ((name, model), precision) in
            models.iter().flat_map(|own| [(own, Precision::Auto), (own, Precision::Double)])
        {
            let (ours, fit) =
                warm_ms(&Engine::builder(GpuMode::Required).precision(precision).build()?, model).await?;
            if !(fit.converged
                && (fit.deviance - deviance).abs() < 0.02
                && (fit.edf_total - edf).abs() < 0.01)
            {
                return Err(format!(
                    "PyTorch has deviance {deviance} and edf {edf}, but fitgraph has\n{fit}"
                )
                .into());
            }
            let (report, ratio) = (&fit.execution, peer / ours);
            let (used, passes) = (report.precision, report.ops["pirls-pass"] + report.ops["leverage"]);
            println!(
                "| {rows} | {name} | {peer:.1} | {peer_passes} | {used} | {ours:.1} | {passes} | {ratio:.2} |"
            );
            missed += usize::from(precision == Precision::Auto && ratio < TARGET);
        }
        if let Ok(out) = std::env::var("OUT") {
            for (name, model) in &models {
                let e =
                    Engine::builder(GpuMode::Required).recorder(fitgraph::trace::Recorder::new()).build()?;
                for _ in 0..3 {
                    fit::fit(&e, model, &Options::default()).await?;
                }
                e.trace().await.write(format!("{out}/{}.json", name.len()))?;
            }
        } // TEMP
    }
    if missed == 0 { Ok(()) } else { Err(format!("{missed} fits missed the target").into()) }
}

/// The median of seven fits after one to warm up, and the last of them.
async fn warm_ms(engine: &Engine, model: &Model) -> Result<(f64, Fit)> {
    let (mut last, mut times) = (fit::fit(engine, model, &Options::default()).await?, Vec::new());
    for _ in 0..7 {
        last = fit::fit(engine, model, &Options::default()).await?;
        times.push((last.elapsed - last.execution.uploading).as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    Ok((times[3], last))
}

//! What generality costs: `cargo bench --bench likelihoods`, on a GPU, or with `FITGRAPH_GPU=off` on the CPU.
//!
//! A likelihood file is timed beside the same family built in, two predictors beside one with as many coefficients, and
//! Cox's model beside a binomial one of the same terms.
//! Each time is the median of warm fits of 500,000 simulated rows, without the upload. It exits 1 if any misses its target.

#[expect(dead_code, reason = "it leaves out the uploads")]
#[path = "support/fits.rs"]
mod fits;
#[expect(dead_code, reason = "it times fits, not programs")]
mod support;

use std::process::Command;

use fitgraph::{
    Engine, Family, GpuMode,
    model::{Formula, Model},
    table::Table,
};
use fits::warm_ms;
use support::Result;

const FILE_TARGET: f64 = 1.3;
const PREDICTORS_TARGET: f64 = 2.0;
const COX_TARGET: f64 = 3.0;

/// Families that are built in, with their log densities.
const DENSITIES: [(&str, &str); 3] = [
    ("binomial", "y * eta - softplus(eta)"),
    ("binomial(probit)", "log_normcdf((2 * y - 1) * eta)"),
    ("poisson", "y * eta - exp(eta) - lfactorial(y)"),
];

fn smooths(names: &str, k: usize) -> String {
    names.split(' ').map(|name| format!(" + s({name}, bs='cr', k={k})")).collect()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("cohort.parquet");
    if !Command::new("python3").args(["benches/cohort.py", "500000"]).arg(&path).status()?.success() {
        return Err("benches/cohort.py failed".into());
    }
    let components = smooths("pc1 pc2 pc3 pc4 pc5 pc6 pc7 pc8 pc9 pc10", 10);
    let right = format!("~ sex + centre{}{components}", smooths("age bmi sbp prs", 20));
    let cohort: Formula = format!("y {right}").parse()?;
    let table = Table::read(&path, cohort.columns(), &Default::default())?;
    let is_off = std::env::var("FITGRAPH_GPU").is_ok_and(|mode| mode == "off");
    let engine = Engine::new(if is_off { GpuMode::Off } else { GpuMode::Required })?;
    let time = async |formula: &Formula, family: Family| {
        let model = Model::from_formula(&table, formula, family, None)?;
        warm_ms(&engine, &model, if is_off { 3 } else { 7 })
            .await
            .map(|(times, fit)| (times.without_uploads, fit))
    };

    println!("| Fit | ms | Its peer | ms | Ratio | Target |\n|---|---|---|---|---|---|");
    let mut missed = 0;
    let mut report = |[name, peer]: [&str; 2], [ours, theirs]: [f64; 2], target: f64| {
        println!("| {name} | {ours:.1} | {peer} | {theirs:.1} | {:.2} | {target} |", ours / theirs);
        missed += usize::from(ours > target * theirs);
    };
    for (name, density) in DENSITIES {
        let text = format!(
            "fitgraph_likelihood = 1\nname = 'file'\ndata = ['y']\npredictors = ['eta']\nloglik = '{density}'"
        );
        let (ours, got) = time(&cohort, Family::from_toml(&text)?).await?;
        let (theirs, want) = time(&cohort, name.parse()?).await?;
        if !(got.converged && (got.reml - want.reml).abs() < 1e-3) {
            return Err(format!("the file of {name} gives\n{got}\nand not\n{want}").into());
        }
        report([&format!("`{density}`"), &format!("`{name}`")], [ours, theirs], FILE_TARGET);
    }

    // The rows' digits serve as times that have nothing to do with the terms: whole days, and then times that hardly tie.
    let (theirs, _) = time(&cohort, "binomial".parse()?).await?;
    for (name, times) in
        [("days", "floor(3652 * abs(sin(1e4 * pc9)))"), ("no ties", "abs(sin(1e4 * pc9 + pc8))")]
    {
        let (ours, got) = time(&format!("Surv({times}, y) {right}").parse()?, "cox".parse()?).await?;
        if !got.converged {
            return Err(got.to_string().into());
        }
        report([&format!("`cox`, {name}"), "`binomial`"], [ours, theirs], COX_TARGET);
    }

    let terms = format!("~ sex{}", smooths("age bmi prs pc1", 10));
    let two = format!("sbp {terms}").parse::<Formula>()?.with_predictor(&terms)?;
    let one = format!("y {terms} + pc5 + pc6{}", smooths("sbp pc2 pc3 pc4", 10)).parse()?;
    let (ours, got) = time(&two, "gaulss".parse()?).await?;
    let (theirs, peer) = time(&one, "binomial".parse()?).await?;
    if !(got.converged && peer.converged && got.beta.len() == peer.beta.len()) {
        return Err(format!("these are not like fits:\n{got}\n{peer}").into());
    }
    let name = format!("`gaulss`, {} coefficients", got.beta.len());
    report([&name, "`binomial`, as many"], [ours, theirs], PREDICTORS_TARGET);
    if missed == 0 { Ok(()) } else { Err(format!("{missed} fits missed their targets").into()) }
}

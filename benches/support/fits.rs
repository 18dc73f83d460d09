//! Timing a whole fit.

use fitgraph::{
    Engine, Result,
    fit::{Fit, Options, fit},
    model::Model,
};

/// All but the uploads, as the median of some fits after one to warm up. It also gives the last of them.
pub async fn warm_ms(engine: &Engine, model: &Model, count: usize) -> Result<(f64, Fit)> {
    let (mut last, mut times) = (fit(engine, model, &Options::default()).await?, Vec::new());
    for _ in 0..count {
        last = fit(engine, model, &Options::default()).await?;
        times.push((last.elapsed - last.execution.uploading).as_secs_f64() * 1e3);
    }
    times.sort_by(f64::total_cmp);
    Ok((times[count / 2], last))
}

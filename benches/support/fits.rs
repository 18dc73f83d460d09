//! Timing a whole fit.

use fitgraph::{
    Engine, Result,
    fit::{Fit, Options, fit},
    model::Model,
};

/// The medians of some fits, in milliseconds.
pub struct Times {
    pub without_uploads: f64,
    pub whole: f64,
}

/// Makes one fit to warm up, and times so many more. It also gives the last of them.
pub async fn warm_ms(engine: &Engine, model: &Model, count: usize) -> Result<(Times, Fit)> {
    let (mut last, mut times) = (fit(engine, model, &Options::default()).await?, [Vec::new(), Vec::new()]);
    for _ in 0..count {
        last = fit(engine, model, &Options::default()).await?;
        times[0].push(last.elapsed - last.execution.uploading);
        times[1].push(last.elapsed);
    }
    let [without_uploads, whole] =
        times.map(|mut times| times.select_nth_unstable(count / 2).1.as_secs_f64() * 1e3);
    Ok((Times { without_uploads, whole }, last))
}

//! Timing a program, and asking a peer for its times.

use std::{error::Error, path::Path, process::Command, time::Instant};

use fitgraph::{Inputs, Program};

pub type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Whether the command line names this case, or names none.
pub fn is_chosen(case: &str) -> bool {
    let chosen = Vec::from_iter(std::env::args().skip(1).filter(|arg| !arg.starts_with("--")));
    chosen.is_empty() || chosen.iter().any(|name| name == case)
}

/// Of 15 runs after 3 to warm up, as for the peers.
pub async fn median_ms(program: &Program) -> Result<f64> {
    let mut times = Vec::new();
    for _ in 0..18 {
        let started = Instant::now();
        program.run(Inputs::new()).await?;
        times.push(started.elapsed().as_secs_f64() * 1e3);
    }
    times[3..].sort_by(f64::total_cmp);
    Ok(times[10])
}

/// Runs a script in `benches/peers`, which prints a list of times.
pub fn peer_ms(script: &str, args: impl IntoIterator<Item = String>) -> Result<Vec<f64>> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("benches/peers").join(script);
    let output = Command::new("python3").arg("-B").arg(path).args(args).output()?;
    if !output.status.success() {
        return Err(format!("{script} failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(serde_json::from_slice(&output.stdout)?)
}

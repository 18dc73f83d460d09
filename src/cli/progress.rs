//! The line that shows how long work is going. It is drawn only on a terminal, and clears itself when dropped.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use fitgraph::fit::Iteration;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// The percentage that is done when the data has been read, when the search starts, and when it ends.
pub const READ: u64 = 10;
const STARTED: u64 = 25;
pub const COMPUTED: u64 = 90;

/// The gradient at which the search stops.
const GRADIENT_TOLERANCE: f64 = 1e-5;

pub fn start() -> ProgressBar {
    let bar = ProgressBar::new(100).with_style(style("{wide_msg}")).with_finish(ProgressFinish::AndClear);
    if !super::ranks::is_first() {
        bar.set_draw_target(indicatif::ProgressDrawTarget::hidden());
    }
    bar.enable_steady_tick(Duration::from_millis(100));
    bar.with_message("reading")
}

fn style(ending: &str) -> ProgressStyle {
    let style = ProgressStyle::with_template(&format!("{{spinner}} [{{bar:24}}] {{elapsed}} {ending}"));
    style.expect("it is well formed").progress_chars("=> ")
}

/// Makes the bar count traits, of which some may be done already.
pub fn count_traits(bar: &ProgressBar, done: usize, total: usize) {
    bar.set_style(style("{pos} of {len} traits, {eta} left"));
    bar.set_length(total as u64);
    bar.set_position(done as u64);
    bar.reset_eta();
}

pub fn reach(bar: &ProgressBar, position: u64, doing: &'static str) {
    bar.set_position(position);
    bar.set_message(doing);
}

/// The number of steps is not known ahead, so the bar follows the gradient's logarithm.
pub fn of_search(bar: ProgressBar) -> Arc<dyn Fn(Iteration) + Send + Sync> {
    let first = OnceLock::new();
    Arc::new(move |at| {
        let first: f64 = *first.get_or_init(|| at.gradient);
        let share = ((first / at.gradient).ln() / (first / GRADIENT_TOLERANCE).ln()).clamp(0.0, 1.0);
        bar.set_position(bar.position().max(STARTED + (share * (COMPUTED - STARTED) as f64) as u64));
        bar.set_message(format!("step {}: REML {:.3}, gradient {:.1e}", at.steps, at.reml, at.gradient));
    })
}

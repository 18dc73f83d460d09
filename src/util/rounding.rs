//! Round numbers, which stand in for values that are people's own.

/// The largest of 1, 2 and 5 times a power of ten that is no more than a size.
pub fn step_below(size: f64) -> f64 {
    let power = 10f64.powf(size.log10().floor());
    power * [5.0, 2.0].into_iter().find(|times| times * power <= size).unwrap_or(1.0)
}

/// So many of a round step, with no digits from rounding error.
pub fn multiple(count: f64, step: f64) -> f64 {
    if step < 1.0 { count / step.recip().round() + 0.0 } else { count * step + 0.0 }
}

/// The nearest multiple of a round step that is no more than a unit.
pub fn to_unit(value: f64, unit: f64) -> f64 {
    let step = step_below(unit);
    multiple((value / step).round(), step)
}

/// A range whose ends have moved out to multiples of about a tenth of it.
pub fn outwards([low, high]: [f64; 2]) -> [f64; 2] {
    let step = step_below((high - low) / 5.0);
    if step.is_normal() {
        [(low / step).floor(), (high / step).ceil()].map(|count| multiple(count, step))
    } else {
        [low, high]
    }
}

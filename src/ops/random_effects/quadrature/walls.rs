//! A rule for one effect whose posterior is a normal cut off by walls, as that of a group of only controls is if effects are large.
//!
//! Gauss-Hermite's error hardly falls until its nodes are as close as a wall is thick. This is the trapezoid rule in
//! τ = ½ (asinh(y − L) + asinh(y + L)), with the walls at y = ±L. Its nodes crowd at each, so its error falls geometrically, with a
//! rate that depends only on the logarithm of their steepness. `walls.cuh` is its twin.

use std::f64::consts::TAU;

/// How far a standard normal effect can be from 0, or from its mode.
const REACH: f64 = 6.5;

/// A wall is where the deviance has risen by this, to within an eighth. Its thickness is that of twice the rise, at its slope.
const RISE: f64 = 2.0;
const MAX_BISECTIONS: usize = 60;

pub struct Walls {
    /// The effect is `centre` + `thickness` × y.
    centre: f64,
    thickness: f64,
    half_gap: f64,
    /// The ends of τ.
    ends: [f64; 2],
}

impl Walls {
    /// Looks on each side of an effect that is near its mode. `deviance` gives its value at an effect, and its slope.
    pub fn find(mode: f64, mut deviance: impl FnMut(f64) -> [f64; 2]) -> Self {
        let (level, ends) = (deviance(mode)[0] + RISE, [mode.min(0.0) - REACH, mode.max(0.0) + REACH]);
        let (mut found, mut steepest) = ([f64::NAN; 2], RISE);
        for (wall, end) in found.iter_mut().zip(ends) {
            let (mut inside, mut outside) = (mode, end);
            if deviance(end)[0] < level {
                continue;
            }
            for _ in 0..MAX_BISECTIONS {
                *wall = inside.midpoint(outside);
                let [value, slope] = deviance(*wall);
                if (value - level).abs() < RISE / 8.0 {
                    steepest = steepest.max(slope.abs());
                    break;
                }
                *(if value < level { &mut inside } else { &mut outside }) = *wall;
            }
        }
        // One wall stands for two that coincide.
        let [low, high] = [found[0].min(found[1]), found[0].max(found[1])]
            .map(|wall| if wall.is_nan() { mode } else { wall });
        let (centre, thickness) = (low.midpoint(high), 2.0 * RISE / steepest);
        let half_gap = (high - centre) / thickness;
        let tau = |y: f64| (y - half_gap).asinh().midpoint((y + half_gap).asinh());
        Self { centre, thickness, half_gap, ends: ends.map(|end| tau((end - centre) / thickness)) }
    }

    /// One of so many nodes, with the logarithm of its weight over √(2π).
    pub fn node(&self, place: usize, size: usize) -> [f64; 2] {
        let step = (self.ends[1] - self.ends[0]) / (size - 1) as f64;
        let tau = self.ends[0] + step * place as f64;
        let y = tau.tanh() * tau.cosh().hypot(self.half_gap);
        let density = (y - self.half_gap).hypot(1.0).recip().midpoint((y + self.half_gap).hypot(1.0).recip());
        [self.centre + self.thickness * y, (step * self.thickness / (density * TAU.sqrt())).ln()]
    }
}

#[cfg(test)]
mod tests {
    use statrs::distribution::{ContinuousCDF, Normal};

    use super::*;

    /// A probit's mean over a normal effect is a probit, and so is the chance of lying between two that are far apart.
    #[test]
    fn few_nodes_integrate_any_probit() {
        let normal = |x: f64| Normal::standard().cdf(x);
        let cases = [3.0, 30.0, 300.0].map(|sd| [(sd, -50.0, 1.0), (sd, -50.0, 3.0), (sd, 2.0, 50.0)]);
        for (sd, low, high) in cases.into_iter().flatten().chain([(300.0, 0.9, 1.1), (30.0, -1.0, 2.0)]) {
            let likelihood = |u: f64| normal(sd * (u - low)) * normal(sd * (high - u));
            let deviance = |u: f64| -2.0 * likelihood(u).ln();
            let mode = 0f64.clamp(low + 2.0 / sd, high - 2.0 / sd);
            let walls = Walls::find(mode, |u| [deviance(u), (deviance(u + 1e-7) - deviance(u)) / 1e-7]);
            let mass = |[u, log_weight]: [f64; 2]| (log_weight - 0.5 * u * u).exp() * likelihood(u);
            let got: f64 = (0..67).map(|place| mass(walls.node(place, 67))).sum();
            let want = normal(high * sd / sd.hypot(1.0)) - normal(low * sd / sd.hypot(1.0));
            assert!((got / want - 1.0).abs() < 1e-4, "{got}, not {want}, for {sd} from {low} to {high}");
        }
    }
}

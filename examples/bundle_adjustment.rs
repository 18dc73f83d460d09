//! Bundle adjustment of a simulated aerial survey, by Levenberg-Marquardt on `sparse-schur`.
//!
//! Each point is a block of 3 unknowns. Each camera has 6 in the border, and a point meets only the four that see it.

use std::f64::consts::TAU;

use fastrand::Rng;
use fitgraph::{Engine, GpuMode, Inputs, Resident, Result, block_on, ops::Pattern};
use ndarray::{Array1, arr0};

/// The cameras stand on a grid, one unit apart, and look down from this height.
const GRID: [usize; 2] = [40, 25];
const HEIGHT: f64 = 2.0;
const CAMERAS: usize = GRID[0] * GRID[1];
const POINTS: usize = 200_000;

/// The error of a place in an image, and of each camera's own record of its position and angles.
const BLUR: f64 = 1e-3;
const DRIFT: f64 = 0.02;

/// A point's place in one camera's image.
struct Sighting {
    point: usize,
    camera: usize,
    image: [f64; 2],
}

struct Survey {
    sightings: Vec<Sighting>,
    /// The points' coordinates, and then each camera's position and angles.
    truth: Array1<f64>,
    /// A rough guess at those. For the cameras it is their records, which fix the frame of reference.
    guess: Array1<f64>,
}

impl Sighting {
    fn unknowns(&self) -> [usize; 9] {
        std::array::from_fn(|i| if i < 3 { 3 * self.point + i } else { 3 * POINTS + 6 * self.camera + i - 3 })
    }

    /// The errors in units of their standard deviation, given the values of its unknowns.
    fn residuals(&self, own: [f64; 9]) -> [f64; 2] {
        let mut ray = [0, 1, 2].map(|axis| own[axis] - own[3 + axis]);
        for (axis, angle) in own[6..].iter().enumerate() {
            let ((sin, cos), i, j) = (angle.sin_cos(), (axis + 1) % 3, (axis + 2) % 3);
            (ray[i], ray[j]) = (cos * ray[i] - sin * ray[j], sin * ray[i] + cos * ray[j]);
        }
        [0, 1].map(|axis| (ray[axis] / ray[2] - self.image[axis]) / BLUR)
    }
}

impl Survey {
    fn simulated(rng: &mut Rng) -> Self {
        let ground = |rng: &mut Rng| {
            [rng.f64() * (GRID[0] - 1) as f64, rng.f64() * (GRID[1] - 1) as f64, 0.5 * rng.f64()]
        };
        let points = Vec::from_iter((0..POINTS).map(|_| ground(rng)));
        let cameras =
            (0..CAMERAS).flat_map(|i| [(i % GRID[0]) as f64, (i / GRID[0]) as f64, HEIGHT, 0.0, 0.0, 0.0]);
        let truth = Array1::from_iter(points.iter().flatten().copied().chain(cameras));
        let mut normal = || (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos();
        let mut sightings = Vec::new();
        for (point, [x, y, _]) in points.into_iter().enumerate() {
            for camera in
                [0, 1, GRID[0], GRID[0] + 1].map(|corner| corner + x as usize + GRID[0] * y as usize)
            {
                let blank = Sighting { point, camera, image: [0.0; 2] };
                let exact = blank.residuals(blank.unknowns().map(|unknown| truth[unknown]));
                sightings.push(Sighting { image: exact.map(|exact| BLUR * (exact + normal())), ..blank });
            }
        }
        Self { sightings, guess: truth.mapv(|value| value + DRIFT * normal()), truth }
    }

    fn pattern(&self) -> Result<Pattern> {
        let mut later = vec![Vec::new(); POINTS + CAMERAS];
        self.sightings.iter().for_each(|seen| later[seen.point].push((POINTS + seen.camera) as u32));
        Pattern::new(&[vec![3; POINTS], vec![6; CAMERAS]].concat(), CAMERAS, later)
    }

    /// The sum of squares, with the gradient of its half, and Gauss and Newton's Hessian at the pattern's entries.
    fn linearise(&self, pattern: &Pattern, at: &Array1<f64>) -> (f64, Array1<f64>, Array1<f64>) {
        let (mut squares, mut gradient, mut values) =
            (0.0, Array1::zeros(at.len()), Array1::zeros(pattern.entries()));
        let entry = |one, other| pattern.entry(one, other).expect("the pattern has each sighting");
        let dot = |a: [f64; 2], b: [f64; 2]| a[0] * b[0] + a[1] * b[1];
        for sighting in &self.sightings {
            let unknowns = sighting.unknowns();
            let own = unknowns.map(|unknown| at[unknown]);
            let residuals = sighting.residuals(own);
            let slopes: [_; 9] = std::array::from_fn(|i| {
                let moved =
                    sighting.residuals(std::array::from_fn(|j| own[j] + if j == i { 1e-7 } else { 0.0 }));
                [0, 1].map(|axis| (moved[axis] - residuals[axis]) / 1e-7)
            });
            squares += dot(residuals, residuals);
            for i in 0..9 {
                gradient[unknowns[i]] += dot(slopes[i], residuals);
                (0..=i).for_each(|j| values[entry(unknowns[i], unknowns[j])] += dot(slopes[i], slopes[j]));
            }
        }
        for unknown in 3 * POINTS..at.len() {
            let residual = (at[unknown] - self.guess[unknown]) / DRIFT;
            squares += residual * residual;
            gradient[unknown] += residual / DRIFT;
            values[entry(unknown, unknown)] += DRIFT.powi(-2);
        }
        (squares, gradient, values)
    }
}

fn main() -> Result<()> {
    let engine = Engine::new(std::env::var("FITGRAPH_GPU").map_or(Ok(GpuMode::Auto), |mode| mode.parse())?)?;
    let survey = Survey::simulated(&mut Rng::with_seed(1));
    let (pattern, mut at, mut damping) = (survey.pattern()?, survey.guess.clone(), 1.0);
    let system = |(_, gradient, values): &(f64, Array1<f64>, Array1<f64>), damping: f64| {
        let ridges = Inputs::new().with("ridge_t", arr0(damping)).with("ridge_beta", arr0(damping));
        ridges.with("gradient", gradient.view()).with("values", values.view())
    };
    let mut linear = survey.linearise(&pattern, &at);
    let inputs = pattern
        .arrays()
        .into_iter()
        .fold(system(&linear, damping), |inputs, (name, array)| inputs.with(name, &Resident::new(array)));
    let program = block_on(engine.prepare(&engine.library().graph("sparse-schur")?, inputs, 5))?;

    for iteration in 1..=20 {
        let outputs = block_on(program.run(system(&linear, damping)))?;
        let trial = &at + &outputs.array::<f64, ndarray::Ix1>("step")?;
        let next = survey.linearise(&pattern, &trial);
        let fall = linear.0 - next.0;
        println!("{iteration}: sum of squares {:.1}, with damping {damping:.0e}", next.0);
        damping *= if fall > 0.0 { 0.1 } else { 10.0 };
        if fall > 0.0 {
            (at, linear) = (trial, next);
        }
        if fall.abs() < 1.0 {
            break;
        }
    }

    // At the minimum, the sum of squares is χ², with a degree of freedom for each measurement beyond the unknowns.
    let ratio = linear.0 / (2 * survey.sightings.len() - 3 * POINTS) as f64;
    let error = |at: &Array1<f64>| (at - &survey.truth).pow2().mean().unwrap_or(f64::NAN).sqrt();
    println!("χ² is {ratio:.4} of its degrees of freedom, on {}", program.preparation().devices[0]);
    println!("The error has gone from {:.4} to {:.4}", error(&survey.guess), error(&at));
    assert!((ratio - 1.0).abs() < 0.01 && error(&at) < 0.5 * error(&survey.guess));
    Ok(())
}

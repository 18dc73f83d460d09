//! The marginal-slope model against its definition, and against its own differences.

use std::f64::consts::{SQRT_2, TAU};

use fastrand::Rng;
use fitgraph::{Engine, Error, Inputs, Outputs};
use ndarray::{Array1, Array2, ArrayView1, ArrayView2, ArrayView3, array, s};

use crate::support::*;

#[derive(Clone)]
pub struct Rows {
    /// q, b, z and y for each.
    rows: Array2<f64>,
    knots: [Array1<f64>; 2],
    /// The warp and the link.
    splines: [Array1<f64>; 2],
}

fn cdf(x: f64) -> f64 {
    0.5 * libm::erfc(-x / SQRT_2)
}

fn b_spline(knots: &[f64], x: f64) -> f64 {
    let last = knots.len() - 1;
    if !(knots[0]..knots[last]).contains(&x) || last == 1 {
        return (knots[0]..knots[last]).contains(&x).into();
    }
    let rising = (x - knots[0]) / (knots[last - 1] - knots[0]) * b_spline(&knots[..last], x);
    rising + (knots[last] - x) / (knots[last] - knots[1]) * b_spline(&knots[1..], x)
}

impl Rows {
    /// Ordinary rows, and those with rare outcomes and with flat, steep and falling slopes.
    pub fn new() -> Self {
        let rng = &mut Rng::with_seed(4);
        let pairs = [-20.0, -7.0, -1.3, 0.0, 0.4, 6.0]
            .map(|q| [0.0, 1e-9, 0.02, -0.6, 1.5, -4.0, 30.0].map(|b| [q, b]));
        let rows =
            pairs.as_flattened().iter().map(|&[q, b]| [q, b, 6.0 * rng.f64() - 3.0, rng.bool().into()]);
        let knots = [
            array![-3.0, -2.2, -1.0, -0.8, 0.0, 1.1, 2.0, 2.4, 3.5],
            array![-8.0, -3.0, -1.5, 0.0, 0.7, 2.0, 4.0],
        ];
        Self {
            rows: Vec::from_iter(rows).into(),
            knots,
            splines: [0.2 * random(rng, 5), 0.4 * random(rng, 3)],
        }
    }

    fn with_knots(&self, inputs: Inputs) -> Inputs {
        inputs.with("warp_knots", self.knots[0].view()).with("link_knots", self.knots[1].view())
    }

    pub fn inputs(&self) -> Inputs {
        let inputs = self
            .with_knots(Inputs::new())
            .with("warp", self.splines[0].view())
            .with("link", self.splines[1].view());
        ["q", "b", "z", "y"]
            .iter()
            .zip(self.rows.columns())
            .fold(inputs, |inputs, (name, column)| inputs.with(name, column))
    }

    async fn run(&self, engine: &Engine) -> fitgraph::Result<Outputs> {
        engine.run(&engine.library().graph("marginal-slope-rows").unwrap(), self.inputs()).await
    }

    fn eta(&self, a: f64, b: f64, z: f64) -> f64 {
        let curve = |which: usize, x: f64| -> f64 {
            let knots = self.knots[which].as_slice().unwrap().windows(5);
            knots.zip(&self.splines[which]).map(|(knots, coefficient)| coefficient * b_spline(knots, x)).sum()
        };
        a + b * z + b * curve(0, z) + curve(1, a + b * z)
    }

    /// With one of q, b, the warp and the link moved.
    fn moved(&self, variable: usize, by: f64) -> Self {
        let (mut moved, warps) = (self.clone(), self.splines[0].len());
        match variable {
            0 | 1 => moved.rows.column_mut(variable).mapv_inplace(|value| value + by),
            _ if variable < 2 + warps => moved.splines[0][variable - 2] += by,
            _ => moved.splines[1][variable - 2 - warps] += by,
        }
        moved
    }

    /// The whole model's inputs, for rows simulated from it, and its true coefficients.
    pub async fn simulate(engine: &Engine, n: usize) -> (Inputs, Array1<f64>) {
        let (rng, truth) = (&mut Rng::with_seed(5), array![-0.4, 0.9, 0.7, 0.3, 0.4, -0.5]);
        let [x_q, x_b] = [(); 2].map(|()| {
            Array2::from_shape_fn((n, 2), |(_, j)| if j == 0 { 1.0 } else { 2.0 * rng.f64() - 1.0 })
        });
        let z = Array1::from_shape_simple_fn(n, || {
            (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (TAU * rng.f64()).cos()
        });
        let (q, b) = (x_q.dot(&truth.slice(s![..2])), x_b.dot(&truth.slice(s![2..4])));
        let knots = [array![-1.0, 0.0, 0.5, 1.0, 2.0], array![-2.5, -1.5, -1.0, -0.5, 0.5]];
        let rows = Array2::from_shape_fn((n, 4), |(i, j)| [q[i], b[i], z[i], 0.0][j]);
        let model = Self { rows, knots, splines: [array![truth[4]], array![truth[5]]] };
        let intercepts = model.run(engine).await.unwrap();
        let a = intercepts.slice::<f64>("intercept").unwrap();
        let y = Array1::from_shape_fn(n, |i| f64::from(rng.f64() < cdf(model.eta(a[i], b[i], z[i]))));
        let inputs = Inputs::new().with("x_q", x_q).with("x_b", x_b).with("z", z).with("y", y);
        (model.with_knots(inputs).with("start", Array1::<f64>::zeros(6)), truth)
    }
}

async fn the_intercept_and_the_loss_meet_their_definitions(engine: Engine) {
    let bare = Rows {
        knots: [(); 2].map(|()| array![0.0, 1.0, 2.0, 3.0]),
        splines: Default::default(),
        ..Rows::new()
    };
    for model in [Rows::new(), bare] {
        let outputs = model.run(&engine).await.unwrap();
        let [intercept, loss] = ["intercept", "loss"].map(|name| outputs.slice::<f64>(name).unwrap());
        for (i, row) in model.rows.rows().into_iter().enumerate() {
            let ([q, b, z, y], a) = ([0, 1, 2, 3].map(|j| row[j]), intercept[i]);
            let (side, step) = (-q.signum(), 5e-4);
            let risk = |z: f64| (-0.5 * z * z).exp() * cdf(side * model.eta(a, b, z));
            let average =
                (-50_000..50_000).map(|i| risk(f64::from(i) * step)).sum::<f64>() * step / TAU.sqrt();
            assert_near(&format!("the average of {row}"), average / cdf(side * q), 1.0, 1e-10);
            let chance = cdf((2.0 * y - 1.0) * model.eta(a, b, z));
            assert!(
                chance < 1e-300 || (loss[i] + chance.ln()).abs() < 1e-12 * (1.0 + loss[i]),
                "the loss of {row}"
            );
        }
    }
}

async fn the_derivatives_match_differences(engine: Engine) {
    let (model, step) = (Rows::new(), 1e-6);
    let at = model.run(&engine).await.unwrap();
    let (gradient, hessian): (ArrayView2<f64>, ArrayView3<f64>) =
        (at.array("gradient").unwrap(), at.array("hessian").unwrap());
    for x in 0..gradient.ncols() {
        let (up, down) = (
            model.moved(x, step).run(&engine).await.unwrap(),
            model.moved(x, -step).run(&engine).await.unwrap(),
        );
        for (name, want) in
            [("loss", gradient.slice(s![.., x..=x])), ("gradient", hessian.slice(s![.., x, ..]))]
        {
            let [up, down] = [&up, &down].map(|outputs| outputs.slice::<f64>(name).unwrap());
            for (((i, y), &want), (up, down)) in want.indexed_iter().zip(up.iter().zip(down)) {
                let what = format!("the slope of {name} {y} in variable {x}, for {}", model.rows.row(i));
                assert_near(
                    &what,
                    (up - down) / (2.0 * step),
                    want,
                    1e-5 * (1.0 + want.abs()) + 1e-6 * up.abs(),
                );
            }
        }
    }
}

async fn a_bad_row_has_a_status_and_bad_data_is_refused(engine: Engine) {
    let mut model = Rows::new();
    (model.rows[[1, 0]], model.rows[[2, 1]], model.rows[[3, 2]], model.rows[[4, 0]]) =
        (f64::NAN, f64::INFINITY, f64::NAN, 40.0);
    model.rows[[5, 1]] = 1e100;
    let outputs = model.run(&engine).await.unwrap();
    assert_eq!(outputs.slice::<u8>("status").unwrap()[..7], [0, 1, 1, 1, 1, 2, 0]);
    for name in ["intercept", "loss", "gradient", "hessian"] {
        let values = outputs.slice::<f64>(name).unwrap();
        let mut rows = values.chunks(values.len() / model.rows.nrows()).enumerate();
        assert!(rows.all(|(i, row)| row.iter().all(|value| value.is_nan() == (1..6).contains(&i))), "{name}");
    }
    let wild = Rows::new().moved(3, f64::NAN).run(&engine).await.unwrap();
    assert!(wild.slice::<u8>("status").unwrap().iter().all(|&status| status == 1));
    let none = Rows { rows: Array2::zeros((0, 4)), ..Rows::new() }.run(&engine).await.unwrap();
    assert_eq!(none.array::<f64, ndarray::Ix3>("hessian").unwrap().dim(), (0, 10, 10));

    let damages: [Damage<Rows>; 4] = [
        (|model| model.rows[[7, 3]] = 2.0, "`y` is wrong at element 7: each must be 0 or 1"),
        (|model| model.knots[0][3] = -1.0, "`warp_knots` is wrong at element 3"),
        (|model| model.knots[1][2] = f64::NAN, "`link_knots` is wrong at element 2"),
        (
            |model| model.splines[1] = array![0.1],
            "`link_knots` is f64[7], but must be f64[l + 4], where `link` has l = 1",
        ),
    ];
    for (damage, want) in damages {
        let mut model = Rows::new();
        damage(&mut model);
        let error = model.run(&engine).await.unwrap_err();
        assert!(matches!(error, Error::Input { .. }) && error.to_string().contains(want), "{error}");
    }
}

async fn a_fit_recovers_its_coefficients_and_their_curvature(engine: Engine) {
    let ((inputs, truth), graph) =
        (Rows::simulate(&engine, 4000).await, engine.library().graph("marginal-slope").unwrap());
    let fit = engine.run(&graph, inputs.clone()).await.unwrap();
    assert_eq!(fit.slice::<u8>("converged").unwrap(), [1]);
    let (theta, covariance): (ArrayView1<f64>, ArrayView2<f64>) =
        (fit.array("theta").unwrap(), fit.array("covariance").unwrap());
    let (information, error) = (invert(covariance).0, &theta - &truth);
    assert!(
        error.dot(&information.dot(&error)) < 22.5,
        "{theta} is beyond the 99.9% point of χ² on 6 degrees"
    );

    // With a vast tolerance, a run takes one Newton step. From nearby, only the true Hessian undoes a move.
    let (hasty, nearby) = (graph.set("tolerance", 1e9).unwrap(), &theta + 1e-4);
    let again = engine.run(&hasty, inputs.with("start", nearby)).await.unwrap();
    assert_close("one step", again.array("theta").unwrap(), theta, 1e-6);
}

on_cpu_and_gpu!(
    the_intercept_and_the_loss_meet_their_definitions,
    the_derivatives_match_differences,
    a_bad_row_has_a_status_and_bad_data_is_refused,
    a_fit_recovers_its_coefficients_and_their_curvature,
);

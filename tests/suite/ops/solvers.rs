//! Cases for the small steps of PIRLS, REML, the ridge's ladder and conjugate gradients.

use fitgraph::Status;
use ndarray::{Array1, Array2, Array3, Array4, Axis, s, stack};

use super::{
    algebra::{at, by_fit, fine},
    harness::{Case, Draw},
};

/// The fits and the coefficients, with some vectors of those.
fn vectors<const N: usize>(draw: &mut Draw) -> ([usize; 2], [Array2<f64>; N]) {
    let sizes @ [fits, p] = draw.dims([(3, 9), (13, 301)]);
    (sizes, [(); N].map(|()| draw.values((fits, p))))
}

fn dots(a: &Array2<f64>, b: &Array2<f64>) -> Array1<f64> {
    (a * b).sum_axis(Axis(1))
}

fn scaled(factors: &Array1<f64>, vectors: &Array2<f64>) -> Array2<f64> {
    vectors * &factors.view().insert_axis(Axis(1))
}

fn flags(fits: usize, set: impl Fn(usize) -> bool) -> Array1<u8> {
    Array1::from_shape_fn(fits, |fit| set(fit).into())
}

pub fn quadratic_pass(draw: &mut Draw) -> Vec<Case> {
    let ([fits, q], [pilot, beta, pilot_score]) = vectors(draw);
    let (gram, shift, pilot_deviance) = (draw.definite(fits, q), &beta - &pilot, draw.values(fits) + 1e3);
    let bent = by_fit(fits, q, |fit| at(&gram, fit).dot(&shift.row(fit)));
    let deviance = &pilot_deviance - 2.0 * dots(&shift, &pilot_score) + dots(&shift, &bent);
    let case = Case::new("quadratic-pass")
        .writes("deviance", deviance)
        .writes("distance", dots(&shift, &bent))
        .writes("score", &pilot_score - bent)
        .writes("shift", shift)
        .reads("beta", beta);
    vec![
        case.reads("pilot_beta", pilot)
            .reads("pilot_deviance", pilot_deviance)
            .reads("pilot_score", pilot_score)
            .reads("pilot_gram", gram),
    ]
}

/// The rows of the roots, the penalties, and which owns each row.
fn owners(draw: &mut Draw) -> (usize, usize, Array1<i64>) {
    let [r, m] = draw.dims([(11, 290), (3, 15)]);
    (r * m.min(1), m, Array1::from_shape_fn(r * m.min(1), |row| (row % m) as i64))
}

pub fn scale_roots(draw: &mut Draw) -> Vec<Case> {
    let (([fits, p], []), (r, m, owner)) = (vectors(draw), owners(draw));
    let (roots, rho) = (draw.values((r, p)), draw.values((fits, m)));
    let want = Array3::from_shape_fn((fits, r, p), |(fit, row, i)| {
        rho[[fit, row % m]].exp().sqrt() * roots[[row, i]]
    });
    vec![
        Case::new("scale-roots")
            .reads("roots", roots)
            .reads("owner", owner)
            .reads("rho", rho)
            .writes("scaled", want),
    ]
}

pub fn penalise(draw: &mut Draw) -> Vec<Case> {
    let (([fits, p], [score]), (r, ..)) = (vectors(draw), owners(draw));
    let (deviance, root, root_beta) = (draw.values(fits), draw.values((fits, r, p)), draw.values((fits, r)));
    let [gram, penalty] = [(); 2].map(|()| draw.values((fits, p, p)));
    let descent = &score - by_fit(fits, p, |fit| at(&root, fit).t().dot(&root_beta.row(fit)));
    let case = Case::new("penalise")
        .writes("objective", &deviance + dots(&root_beta, &root_beta))
        .writes("descent", descent);
    let hessian = &gram + &penalty;
    let case = case.reads("deviance", deviance).reads("score", score).reads("gram", gram);
    let case = case.reads("root", root).reads("root_beta", root_beta).reads("penalty", penalty);
    vec![case.clone().writes("hessian", hessian), case]
}

pub fn hold_columns(draw: &mut Draw) -> Vec<Case> {
    let ([fits, p], []) = vectors(draw);
    let held = Array2::from_shape_fn((fits, p), |(fit, i)| u8::from((fit + i) % 3 == 0));
    let before = draw.values((fits, p, p));
    let added =
        by_fit(fits, (p, p), |fit| Array2::from_diag(&held.row(fit).mapv(|held| 1e100 * f64::from(held))));
    let after = &before + added;
    vec![Case::new("hold-columns").within(0.0).reads("held", held).updates("penalty", before, after)]
}

pub fn reml_traces(draw: &mut Draw) -> Vec<Case> {
    let (([fits, p], [slope, step]), (r, m, owner)) = (vectors(draw), owners(draw));
    let (u, root_inverse, sandwich, log_det) =
        (draw.values((fits, r)), draw.values((fits, r, p)), draw.definite(fits, r), draw.values(fits));
    let owns = Array2::from_shape_fn((m, r), |(j, row)| f64::from(row % m == j));
    let beta_slopes = by_fit(fits, (m, p), |fit| -(&owns * &u.row(fit)).dot(&at(&root_inverse, fit)));
    let first: Array3<f64> = by_fit(fits, (m, 3), |fit| {
        stack![
            Axis(1),
            owns.dot(&u.row(fit).pow2()),
            owns.dot(&at(&sandwich, fit).diag()),
            at(&beta_slopes, fit).dot(&slope.row(fit))
        ]
    });
    let second: Array4<f64> = by_fit(fits, (m, m, 2), |fit| {
        let (own, sandwich) = (&owns * &u.row(fit), at(&sandwich, fit));
        stack![Axis(2), own.dot(&sandwich).dot(&own.t()), owns.dot(&sandwich.pow2()).dot(&owns.t())]
    });
    let case = Case::new("reml-traces").updates("log_det", log_det.clone(), log_det + dots(&slope, &step));
    let case = case
        .writes("first", first)
        .writes("second", second)
        .writes("beta_slopes", beta_slopes)
        .reads("owner", owner);
    vec![
        case.reads("root_beta", u)
            .reads("root_inverse", root_inverse)
            .reads("sandwich", sandwich)
            .reads("slope", slope)
            .reads("step", step),
    ]
}

pub fn search_begin(draw: &mut Draw) -> Vec<Case> {
    let ([fits, p], [start]) = vectors(draw);
    let case = Case::new("search-begin")
        .reads("start", start.clone())
        .writes("beta", start)
        .writes("step", Array2::<f64>::zeros((fits, p)));
    let case = case
        .writes("best", Array1::from_elem(fits, f64::INFINITY))
        .writes("iterations", Array1::<i64>::zeros(fits));
    vec![
        case.writes("searching", flags(fits, |_| true))
            .writes("halving", flags(fits, |_| true))
            .writes("converged", flags(fits, |_| false)),
    ]
}

pub fn search_try(draw: &mut Draw) -> Vec<Case> {
    let (_, [beta, step]) = vectors(draw);
    vec![Case::new("search-try").writes("trial", &beta + &step).reads("beta", beta).reads("step", step)]
}

/// The fits fall, rise and are NaN in turn.
pub fn search_judge(draw: &mut Draw) -> Vec<Case> {
    let ([fits, _], [trial, beta, step]) = vectors(draw);
    let (objective, fell) = (
        Array1::from_shape_fn(fits, |fit| [0.5, 2.0, f64::NAN][fit % 3]),
        flags(fits, |fit| fit % 3 == 0).mapv(f64::from),
    );
    let case = Case::new("search-judge").updates(
        "beta",
        beta.clone(),
        scaled(&fell, &trial) + scaled(&(1.0 - &fell), &beta),
    );
    let case = case.updates("step", step.clone(), scaled(&(0.5 + 0.5 * &fell), &step)).updates(
        "best",
        Array1::ones(fits),
        1.0 - 0.5 * &fell,
    );
    vec![
        case.updates("halving", flags(fits, |_| true), flags(fits, |fit| fit % 3 != 0))
            .reads("trial", trial)
            .reads("objective", objective),
    ]
}

/// Every other fit has a step small enough to be its last.
pub fn newton_test(draw: &mut Draw) -> Vec<Case> {
    let ([fits, p], [beta, step]) = vectors(draw);
    let step = scaled(&Array1::from_shape_fn(fits, |fit| [1e-5, 9.0][fit % 2]), &step);
    let (fall, done) = (dots(&step, &step), |fit: usize| fit.is_multiple_of(2) || p == 0);
    let (taken, hessian) = (flags(fits, done).mapv(f64::from), by_fit(fits, (p, p), |_| Array2::eye(p)));
    let case = Case::new("newton-test").with("tolerance", 1e-6).updates(
        "beta",
        beta.clone(),
        beta + scaled(&taken, &step),
    );
    let case = case.updates("best", Array1::ones(fits), 1.0 - taken * fall).updates(
        "iterations",
        Array1::<i64>::zeros(fits),
        Array1::ones(fits),
    );
    let case = case.updates("searching", flags(fits, |_| true), flags(fits, |fit| !done(fit))).updates(
        "halving",
        flags(fits, |_| false),
        flags(fits, |fit| !done(fit)),
    );
    vec![
        case.updates("converged", flags(fits, |_| false), flags(fits, done))
            .reads("descent", step.clone())
            .reads("step", step)
            .reads("hessian", hessian),
    ]
}

pub fn ridge_reset(draw: &mut Draw) -> Vec<Case> {
    let [fits] = draw.dims([(3, 70_001)]);
    let case = Case::new("ridge-reset")
        .writes("ridge", Array1::<f64>::zeros(fits))
        .writes("tries", Array1::<i64>::zeros(fits));
    vec![case.writes("again", flags(fits, |_| true))]
}

/// The fits fail for the first time, for the second, for the last, and not at all, in turn.
pub fn ridge_escalate(draw: &mut Draw) -> Vec<Case> {
    fn in_turn<T: Copy>(fits: usize, values: [T; 4]) -> Array1<T> {
        Array1::from_shape_fn(fits, |fit| values[fit % 4])
    }
    let ([fits], failed) = (draw.dims([(5, 70_001)]), Status::not_positive_definite(0, 2, 65536.0));
    let ledger = stack![Axis(1), in_turn(fits, [1.0, 1.0, 0.0, 0.0]), in_turn(fits, [1.0, 20.0, 0.0, 0.0])];
    let case =
        Case::new("ridge-escalate").reads("status", in_turn(fits, [failed, failed, failed, Status::FINE]));
    let case =
        case.updates("ridge", in_turn(fits, [0.0, 2.0, 3.0, 4.0]), in_turn(fits, [1.0, 20.0, 3.0, 4.0]));
    let case = case.updates("tries", in_turn(fits, [0i64, 1, 16, 1]), in_turn(fits, [1, 2, 16, 1])).updates(
        "ridges",
        Array2::zeros((fits, 2)),
        ledger,
    );
    let case = case.updates("again", flags(fits, |_| true), in_turn(fits, [1, 1, 0, 0]));
    vec![case.updates(
        "failure",
        fine(fits),
        in_turn(fits, [Status::FINE, Status::FINE, failed, Status::FINE]),
    )]
}

/// Long enough for several blocks of threads.
fn cg_vectors<const N: usize>(draw: &mut Draw) -> ([usize; 2], [Array2<f64>; N]) {
    let sizes @ [fits, p] = draw.dims([(3, 2), (1301, 700_001)]);
    (sizes, [(); N].map(|()| draw.values((fits, p))))
}

/// rᵀz now and at first, the last coefficient, and the scale.
fn state(fits: usize, values: [f64; 4]) -> Array2<f64> {
    Array2::from_shape_fn((fits, 4), |(_, i)| values[i])
}

pub fn cg_begin(draw: &mut Draw) -> Vec<Case> {
    let ([fits, p], [right]) = cg_vectors(draw);
    let case = Case::new("cg-begin")
        .reads("right", right.clone())
        .writes("residual", right)
        .writes("state", state(fits, [0.0, 0.0, 0.0, 1.0]));
    let case = case
        .writes("solution", Array2::<f64>::zeros((fits, p)))
        .writes("direction", Array2::<f64>::zeros((fits, p)));
    vec![
        case.writes("going", flags(fits, |_| true))
            .writes("iterations", Array1::<i64>::zeros(fits))
            .writes("status", fine(fits)),
    ]
}

pub fn cg_turn(draw: &mut Draw) -> Vec<Case> {
    let ([fits, p], [residual, direction, diagonal]) = cg_vectors(draw);
    let (diagonal, before) = (diagonal + 2.0, state(fits, [4.0, 9.0, 0.0, 1.0]));
    let (norm, mut after) = (dots(&residual, &(&residual / &diagonal)), before.clone());
    after.slice_mut(s![.., ..;2]).assign(&stack![Axis(1), norm, &norm / 4.0]);
    let case = Case::new("cg-turn")
        .with("tolerance", 1e-12)
        .with("most_iterations", 9)
        .updates("state", before, after);
    let case = case.updates(
        "direction",
        direction.clone(),
        &residual / &diagonal + scaled(&(norm / 4.0), &direction),
    );
    let case = case.updates("going", flags(fits, |_| true), flags(fits, |_| p > 0)).updates(
        "status",
        fine(fits),
        fine(fits),
    );
    let case =
        case.updates("iterations", Array1::<i64>::ones(fits), Array1::ones(fits)).reads("diagonal", diagonal);
    vec![case.reads("residual", residual.clone()).reads("preconditioned", residual)]
}

pub fn cg_advance(draw: &mut Draw) -> Vec<Case> {
    let ([fits, p], [solution, residual, direction]) = cg_vectors(draw);
    // With no elements, an iteration has converged before it comes to this step.
    let (image, going, before) =
        (3.0 * &direction, flags(fits, |_| p > 0), state(fits, [p as f64, 9.0, 0.0, 1.0]));
    let (length, mut after) =
        (p as f64 / dots(&direction, &image).mapv(|curvature| curvature.max(1e-300)), before.clone());
    after.column_mut(2).assign(&length);
    let case =
        Case::new("cg-advance").updates("solution", solution.clone(), solution + scaled(&length, &direction));
    let case = case
        .updates("residual", residual.clone(), residual - scaled(&length, &image))
        .updates("state", before, after);
    let case = case.updates("iterations", Array1::zeros(fits), going.mapv(i64::from)).updates(
        "going",
        going.clone(),
        going,
    );
    vec![case.updates("status", fine(fits), fine(fits)).reads("direction", direction).reads("image", image)]
}

//! Cases for the sparse arrow's ops, and for those that fill it from the rows.

use fitgraph::{Status, ops::Pattern};
use ndarray::{Array1, Array2, Array3, Axis, s};

use super::harness::{Case, Draw};
use crate::{
    levels::sparse::{Crossed, System, entries},
    support::{deviance, invert},
};

/// `levels/fits.rs` holds what this gives against differences of the criterion.
pub const IN_FITS: [&str; 1] = ["level-slopes"];

/// A case with so many of a pattern's arrays.
fn with_pattern(op: &str, pattern: &Pattern, count: usize) -> Case {
    let arrays = pattern.arrays().into_iter().take(count);
    arrays
        .fold(Case::new(op), |case, (name, value)| case.reads(name, value.view::<i32>().unwrap().to_owned()))
}

/// The same for each fit.
fn each<D: ndarray::Dimension>(fits: usize, one: ndarray::Array<f64, D>) -> ndarray::ArrayD<f64> {
    one.broadcast([&[fits], one.shape()].concat()).unwrap().to_owned()
}

/// A system, and its matrix once the blocks are eliminated: their factor, beside the Schur complement.
fn eliminated(draw: &mut Draw) -> (usize, System, Array2<f64>, usize) {
    let [fits, blocks, nested, border] = draw.dims([(3, 2), (9, 90), (2, 1), (5, 70)]);
    let system = System::new(&mut draw.rng, [blocks, nested, border]);
    let (mut matrix, local) = (system.matrix.clone(), system.pattern.unknowns() - system.pattern.border());
    for j in 0..local {
        let column = matrix.column(j).mapv(|value| value / matrix[[j, j]].sqrt());
        matrix.column_mut(j).assign(&column);
        for i in (j + 1..column.len()).filter(|&i| column[i] != 0.0) {
            matrix.slice_mut(s![i, j + 1..]).scaled_add(-column[i], &column.slice(s![j + 1..]));
        }
        matrix.slice_mut(s![j, j + 1..]).fill(0.0);
    }
    (fits, system, matrix, local)
}

fn factor(fits: usize, system: &System, eliminated: &Array2<f64>, local: usize) -> ndarray::ArrayD<f64> {
    let mut matrix = system.matrix.clone();
    matrix.slice_mut(s![.., ..local]).assign(&eliminated.slice(s![.., ..local]));
    each(fits, system.entries(&matrix))
}

pub fn forward(draw: &mut Draw) -> Vec<Case> {
    let (fits, system, matrix, local) = eliminated(draw);
    let log_det = (0..local).map(|j| 2.0 * matrix[[j, j]].ln()).sum::<f64>();
    let case =
        with_pattern("sparse-forward", &system.pattern, 5).reads("values", each(fits, system.values()));
    let case = case
        .writes("factor", factor(fits, &system, &matrix, local))
        .writes("log_det", Array1::from_elem(fits, log_det));
    vec![case.writes("status", Array1::from_elem(fits, Status::FINE))]
}

pub fn border(draw: &mut Draw) -> Vec<Case> {
    let (fits, system, matrix, local) = eliminated(draw);
    let k = system.pattern.border();
    let want = Array2::from_shape_fn((k, k), |(i, j)| {
        if i < j { 0.0 } else { matrix[[local + i, local + j]] + 0.5 * f64::from(i == j) }
    });
    let case = with_pattern("sparse-border", &system.pattern, 5)
        .reads("factor", factor(fits, &system, &matrix, local));
    vec![case.reads("ridge", Array1::from_elem(fits, 0.5)).writes("complement", each(fits, want))]
}

/// A solution, with what the forward half of its solve leaves of the right-hand side.
fn halves(draw: &mut Draw, matrix: &Array2<f64>, system: &System, local: usize) -> [Array2<f64>; 3] {
    let [m] = draw.dims([(3, 40)]);
    let solution = draw.values((matrix.nrows(), m));
    let right = system.matrix.dot(&solution);
    let mut half = right.clone();
    half.slice_mut(s![..local, ..]).assign(&matrix.slice(s![.., ..local]).t().dot(&solution));
    [solution, right, half]
}

pub fn reduce(draw: &mut Draw) -> Vec<Case> {
    let (fits, system, matrix, local) = eliminated(draw);
    let [solution, right, half] = halves(draw, &matrix, &system, local);
    let reduced = matrix.slice(s![local.., local..]).dot(&solution.slice(s![local.., ..]));
    let case = with_pattern("sparse-reduce", &system.pattern, 5)
        .reads("factor", factor(fits, &system, &matrix, local));
    vec![
        case.reads("right", each(fits, right))
            .writes("half", each(fits, half))
            .writes("reduced", each(fits, reduced)),
    ]
}

pub fn back(draw: &mut Draw) -> Vec<Case> {
    let (fits, system, matrix, local) = eliminated(draw);
    let [solution, _, half] = halves(draw, &matrix, &system, local);
    let case = with_pattern("sparse-back", &system.pattern, 5)
        .reads("factor", factor(fits, &system, &matrix, local));
    let case = case
        .reads("half", each(fits, half))
        .reads("border", each(fits, solution.slice(s![local.., ..]).to_owned()));
    vec![case.writes("solution", each(fits, solution))]
}

pub fn inverse(draw: &mut Draw) -> Vec<Case> {
    let (fits, system, matrix, local) = eliminated(draw);
    let ((inverse, _), more) = (invert(system.matrix.view()), draw.values((matrix.nrows(), 2)));
    let case = with_pattern("sparse-inverse", &system.pattern, 5)
        .reads("factor", factor(fits, &system, &matrix, local));
    let case = case.reads("border_inverse", each(fits, inverse.slice(s![local.., local..]).to_owned()));
    let with_more =
        case.clone().writes("inverse", each(fits, system.entries(&(&inverse + more.dot(&more.t())))));
    vec![
        case.writes("inverse", each(fits, system.entries(&inverse))),
        with_more.reads("left", each(fits, more.clone())).reads("right", each(fits, more)),
    ]
}

/// Some crossed rows, with their loadings by slot and by unknown.
fn crossed(draw: &mut Draw) -> (usize, Crossed, Array2<f64>, Array2<f64>) {
    let [fits, n, items] = draw.dims([(3, 2), (301, 2001), (5, 9)]);
    let (crossed, loadings) = (Crossed::new(&mut draw.rng, [n, items], 2), draw.values((n, 3)));
    let mut z = Array2::zeros((n, crossed.pattern.unknowns()));
    crossed
        .places
        .indexed_iter()
        .for_each(|((row, a), &place)| z[[row, place as usize]] = loadings[[row, a]]);
    (fits, crossed, loadings, z)
}

pub fn predictor(draw: &mut Draw) -> Vec<Case> {
    let (fits, crossed, loadings, z) = crossed(draw);
    let (effects, offset) = (draw.values((fits, z.ncols())), draw.values(z.nrows()));
    let case =
        Case::new("level-predictor").reads("places", crossed.places).reads("loadings", each(fits, loadings));
    vec![
        case.writes("eta", effects.dot(&z.t()) + &offset)
            .reads("effects", effects.insert_axis(Axis(2)))
            .reads("offset", offset),
    ]
}

pub fn sums(draw: &mut Draw) -> Vec<Case> {
    let (fits, crossed, loadings, z) = crossed(draw);
    let cases = draw.dims([(3, 45), (37, 131)]).map(|q| {
        let (design, [score, weight]) = (draw.design(z.nrows(), q), [(); 2].map(|()| draw.values(z.nrows())));
        let weighted = &z.t() * &weight;
        let case = with_pattern("level-sums", &crossed.pattern, 2).reads("places", crossed.places.clone());
        let case = case.reads("members", crossed.members.clone()).reads("spans", crossed.spans.clone());
        let case = case
            .writes("sums", each(fits, z.t().dot(&score).insert_axis(Axis(1))))
            .writes("cross", each(fits, weighted.dot(&design.to_dense())));
        let case = case.writes(
            "values",
            each(fits, entries(&crossed.pattern, &(weighted.dot(&z) + Array2::<f64>::eye(z.ncols())))),
        );
        case.reads("loadings", each(fits, loadings.clone()))
            .reads("x", design)
            .reads("score", each(fits, score))
            .reads("weight", each(fits, weight))
    });
    cases.into()
}

pub fn leverage(draw: &mut Draw) -> Vec<Case> {
    let (fits, crossed, loadings, z) = crossed(draw);
    let ((n, u), [q]) = (z.dim(), draw.dims([(37, 131)]));
    let (design, cross, root, before) =
        (draw.design(n, q), draw.values((u, q)), draw.values((u, 3)), draw.values(n));
    let (inverse, of_design) = (root.dot(&root.t()), design.to_dense().dot(&cross.t()));
    let all = z.dot(&inverse) + &of_design;
    let images = Array2::from_shape_fn((n, 3), |(row, a)| all[[row, crossed.places[[row, a]] as usize]]);
    let after = &before + ((all + of_design) * z).sum_axis(Axis(1));
    let case = with_pattern("level-leverage", &crossed.pattern, 2)
        .reads("inverse", each(fits, entries(&crossed.pattern, &inverse)));
    let case = case
        .reads("places", crossed.places)
        .reads("loadings", each(fits, loadings))
        .reads("x", design)
        .reads("cross", each(fits, cross));
    vec![case.updates("leverage", each(fits, before), each(fits, after)).writes("images", each(fits, images))]
}

/// Against the trapezoid rule on a fine grid. The op stops once its rules agree to a part in a thousand.
pub fn quadrature(draw: &mut Draw) -> Vec<Case> {
    let [fits, g, size] = draw.dims([(3, 2), (21, 40), (3, 70)]);
    let n = g * size;
    let (eta, y, z) = (draw.values(n), draw.values(n).mapv(|y| (2.0 * y + 2.0).floor()), draw.values(n));
    // Effects this large leave most groups all cases or all controls.
    let cases = Array1::from_shape_fn(n, |i| f64::from(i / size % 3 == 0 || i % 11 == 0));
    let (steep, far) = (z.mapv(|z| 12.0 + z), &eta - 10.0);
    let mut all = integrated("poisson", [fits, g], [&y, &eta, &z], &[&[1.0]]);
    all.extend(integrated("binomial", [fits, g], [&cases, &far, &steep], &[&[1.0], &[0.96, 0.28]]));
    all
}

/// A case for each direction of length 1. Effects that share a row's loading in those parts add up to one.
fn integrated(
    family: &str,
    [fits, g]: [usize; 2],
    [y, eta, z]: [&Array1<f64>; 3],
    directions: &[&[f64]],
) -> Vec<Case> {
    const STEP: f64 = 0.01;
    // A row's deviance, its mean and its weight. The textbook's deviance of a binary row loses its digits at such η.
    let terms = |i: usize, u: f64| match (family, eta[i] + z[i] * u) {
        ("poisson", eta) => [deviance(family, y[i], eta), eta.exp(), eta.exp()],
        (_, eta) => [
            2.0 * ((1.0 - 2.0 * y[i]) * eta).exp().ln_1p(),
            1.0 / (1.0 + (-eta).exp()),
            0.5 / (1.0 + eta.cosh()),
        ],
    };
    let (n, size) = (y.len(), y.len() / g.max(1));
    let (mut total, [mut score, mut weight]) = (0.0, [(); 2].map(|()| Array1::<f64>::zeros(n)));
    for rows in (0..g).map(|group| group * size..(group + 1) * size) {
        let grid = (-800..=800).map(|i| f64::from(i) * STEP);
        let density = |u: f64| (-0.5 * (u * u + rows.clone().map(|i| terms(i, u)[0]).sum::<f64>())).exp();
        let masses = Vec::from_iter(grid.map(|u| (u, density(u))).filter(|(_, mass)| *mass > 0.0));
        let whole: f64 = masses.iter().map(|(_, mass)| mass).sum();
        total -= 2.0 * (whole * STEP / std::f64::consts::TAU.sqrt()).ln();
        for (i, (u, mass)) in rows.flat_map(|i| masses.iter().map(move |point| (i, point))) {
            let [_, mean, own_weight] = terms(i, *u);
            score[i] += mass / whole * (y[i] - mean);
            weight[i] += mass / whole * own_weight;
        }
    }
    let case = |parts: &&[f64]| {
        let case = Case::new("group-quadrature")
            .with("family", family)
            .with("effects", parts.len() as i64)
            .within(1e-4)
            .reads("y", each(fits, y.clone()))
            .reads("eta", each(fits, eta.clone()))
            .reads("scaled", Array3::from_shape_fn((fits, n, parts.len()), |(_, i, a)| z[i] * parts[a]))
            .reads("starts", Array1::from_shape_fn(g + 1, |i| (i * size) as i64))
            .writes("score", each(fits, score.clone()))
            .writes("weight", each(fits, weight.clone()));
        if n > 0 { case.writes("deviance", Array1::from_elem(fits, total)) } else { case }
    };
    directions.iter().map(case).collect()
}

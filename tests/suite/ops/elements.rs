//! Cases for the ops that take or join elements.

use ndarray::{Array1, Axis, arr0, s};

use super::harness::{Case, Draw};

pub fn gather(draw: &mut Draw) -> Vec<Case> {
    let [fits, m, n, c] = draw.dims([(3, 2), (17, 5000), (301, 40_001), (5, 9)]);
    let indices = Vec::from_iter((0..n).filter(|_| m > 0).map(|_| draw.rng.usize(..m)));
    let case =
        Case::new("gather").reads("indices", Array1::from_iter(indices.iter().map(|&index| index as i64)));
    let (list, matrix) = (draw.values((fits, m)), draw.values((fits, m, c)));
    vec![
        case.clone().writes("to", list.select(Axis(1), &indices)).reads("from", list),
        case.with("rows", true).writes("to", matrix.select(Axis(1), &indices)).reads("from", matrix),
    ]
}

pub fn slice(draw: &mut Draw) -> Vec<Case> {
    let [fits, before, k, after] = draw.dims([(3, 2), (7, 5000), (301, 40_001), (5, 9)]);
    let from = draw.values((fits, before + k + after));
    let case = Case::new("slice").writes("to", from.slice(s![.., before..before + k]).to_owned());
    vec![case.reads("from", from).reads("start", arr0(before as i64))]
}

pub fn concatenate(draw: &mut Draw) -> Vec<Case> {
    let [fits, a, b] = draw.dims([(3, 2), (7, 5000), (301, 40_001)]);
    let [first, second] = [a, b].map(|length| draw.values((fits, length)));
    let case = Case::new("concatenate").writes("to", ndarray::concatenate![Axis(1), first, second]);
    vec![case.reads("first", first).reads("second", second)]
}

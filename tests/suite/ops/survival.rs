//! Cases for scans, for sums over lists, and for the Cox model's ties.

use ndarray::{Array1, Array2, Array3, Axis, s};

use super::harness::{Case, Draw};

pub fn scan(draw: &mut Draw) -> Vec<Case> {
    let [fits, m, c] = draw.dims([(3, 2), (1301, 70_001), (5, 9)]);
    let from = draw.values((fits, m, c));
    let heads = Array1::from_shape_fn(m, |i| u8::from(i % 97 == 5 || (i < 200 && draw.rng.u8(..) < 40)));
    let mut cases = Vec::new();
    for (reverse, heads) in [(false, None), (true, None), (false, Some(&heads)), (true, Some(&heads))] {
        let mut to = from.clone();
        for step in 1..m {
            let [place, last] = if reverse { [m - 1 - step, m - step] } else { [step, step - 1] };
            if heads.is_none_or(|heads| heads[place.max(last)] == 0) {
                let sums = to.index_axis(Axis(1), last).to_owned();
                to.index_axis_mut(Axis(1), place).scaled_add(1.0, &sums);
            }
        }
        let case = Case::new("scan").with("reverse", reverse);
        let case = heads.into_iter().fold(case, |case, heads| case.reads("heads", heads.clone()));
        if c > 0 {
            let [from, to] = [&from, &to].map(|all| all.slice(s![.., .., 0]).to_owned());
            cases.push(case.clone().reads("from", from).writes("to", to));
        }
        cases.push(case.with("rows", true).reads("from", from.clone()).writes("to", to));
    }
    cases
}

/// So many lists of indices below a bound, some empty, as a case's inputs and as vectors.
fn with_lists(draw: &mut Draw, op: &str, count: usize, bound: usize) -> (Case, Vec<Vec<usize>>) {
    let list = |_| Vec::from_iter((0..draw.rng.usize(..6).min(bound)).map(|_| draw.rng.usize(..bound)));
    let lists = Vec::from_iter((0..count).map(list));
    let mut starts = vec![0i64];
    lists.iter().for_each(|list| starts.push(starts[starts.len() - 1] + list.len() as i64));
    let indices = Array1::from_iter(lists.iter().flatten().map(|&index| index as i64));
    (Case::new(op).reads("indices", indices).reads("starts", Array1::from(starts)), lists)
}

pub fn segment_sums(draw: &mut Draw) -> Vec<Case> {
    let [fits, m, g, c] = draw.dims([(3, 2), (17, 5000), (301, 40_001), (5, 9)]);
    let (case, lists) = with_lists(draw, "segment-sums", g, m);
    let (list, matrix) = (draw.values((fits, m)), draw.values((fits, m, c)));
    let sums = Array2::from_shape_fn((fits, g), |(f, i)| lists[i].iter().map(|&k| list[[f, k]]).sum::<f64>());
    let rows = Array3::from_shape_fn((fits, g, c), |(f, i, j)| {
        lists[i].iter().map(|&k| matrix[[f, k, j]]).sum::<f64>()
    });
    vec![
        case.clone().reads("from", list).writes("to", sums),
        case.with("rows", true).reads("from", matrix).writes("to", rows),
    ]
}

pub fn segment_rows(draw: &mut Draw) -> Vec<Case> {
    let [fits, n, g, q] = draw.dims([(3, 2), (301, 20_001), (45, 3001), (37, 131)]);
    let (case, lists) = with_lists(draw, "segment-rows", g, n);
    let (design, values) = (draw.design(n, q), draw.values((fits, n)));
    let x = design.to_dense();
    let sum =
        |(f, i, j): (usize, usize, usize)| lists[i].iter().map(|&k| values[[f, k]] * x[[k, j]]).sum::<f64>();
    vec![
        case.writes("sums", Array3::from_shape_fn((fits, g, q), sum))
            .reads("x", design)
            .reads("values", values),
    ]
}

pub fn segment_dots(draw: &mut Draw) -> Vec<Case> {
    let [fits, n, g, q] = draw.dims([(3, 2), (301, 20_001), (45, 3001), (37, 131)]);
    let (case, lists) = with_lists(draw, "segment-dots", n, g);
    let (design, vectors) = (draw.design(n, q), draw.values((fits, g, q)));
    let x = design.to_dense();
    let dot = |(f, i): (usize, usize)| {
        lists[i].iter().map(|&k| x.row(i).dot(&vectors.slice(s![f, k, ..]))).sum::<f64>()
    };
    vec![
        case.writes("dots", Array2::from_shape_fn((fits, n), dot))
            .reads("x", design)
            .reads("vectors", vectors),
    ]
}

/// Each term adds its share to the one or two slots of its time.
pub fn cox_ties(draw: &mut Draw) -> Vec<Case> {
    let [fits, j] = draw.dims([(3, 2), (301, 20_001)]);
    let mut ties = Array1::<i32>::ones(j);
    for slot in (1..j).step_by(3) {
        [ties[slot - 1], ties[slot]] = [draw.rng.i32(2..80), 0];
    }
    let (masses, totals) = (draw.values(j) + 2.0, draw.values((fits, j)) + 2.0);
    let [leverages, own_forms, cross_forms] = [(); 3].map(|()| draw.values((fits, j)));
    let mut wanted = [(); 5].map(|()| Array2::<f64>::zeros((fits, j)));
    for ((fit, first), _) in totals.indexed_iter() {
        let places = [[fit, first], [fit, first + usize::from(ties[first] > 1)]];
        for k in 0..ties[first] {
            let shares = [ties[first] - k, k].map(|part| f64::from(part) / f64::from(ties[first]));
            let mixed = |of: &Array2<f64>| shares[0] * of[places[0]] + shares[1] * of[places[1]];
            let (mass, total) = (masses[first] / f64::from(ties[first]), mixed(&totals));
            let form = (0..2).map(|i| shares[i].powi(2) * own_forms[places[i]]).sum::<f64>()
                + 2.0 * shares[0] * shares[1] * cross_forms[places[0]];
            let pull = (2.0 * form / total - mixed(&leverages)) / total.powi(2);
            for (i, share) in shares.into_iter().enumerate() {
                let terms =
                    [total.ln(), 1.0 / total, share / total.powi(2), shares[1 - i] / total.powi(2), pull];
                wanted.iter_mut().zip(terms).for_each(|(sums, term)| sums[places[i]] += mass * share * term);
            }
        }
    }
    let case = Case::new("cox-ties").reads("ties", ties).reads("masses", masses).reads("totals", totals);
    let case =
        case.reads("leverages", leverages).reads("own_forms", own_forms).reads("cross_forms", cross_forms);
    let ports = ["logs", "hazards", "own", "cross", "pulls"].into_iter().zip(wanted);
    vec![ports.fold(case, |case, (port, want)| case.writes(port, want))]
}

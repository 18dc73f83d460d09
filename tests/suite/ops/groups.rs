//! Cases for the ops of grouped random effects.

use ndarray::{Array1, Array2, Array3, Array4, Axis, Zip, concatenate, s};

use super::harness::{Case, Draw};

/// Groups of every size, empty ones included, and one with a third of the rows.
struct Groups {
    case: Case,
    of: Vec<usize>,
    z: Array2<f64>,
    /// Fits, groups, effects and columns.
    sizes: [usize; 4],
}

fn groups(draw: &mut Draw, op: &str) -> [Groups; 2] {
    [[(3, 2), (301, 40_001), (45, 9001), (3, 2), (37, 5)], [(1, 1), (77, 3001), (101, 7), (1, 5), (3, 270)]]
        .map(|sizes| {
            let [fits, n, g, d, q] = draw.dims(sizes);
            let n = n * g.min(1);
            let mut of = Vec::from_iter((0..n).map(|i| if i % 3 == 0 { g / 2 } else { draw.rng.usize(..g) }));
            of.sort_unstable();
            let (starts, z) = (
                Array1::from_shape_fn(g + 1, |i| of.partition_point(|&own| own < i) as i64),
                draw.values((n, d)),
            );
            Groups {
                case: Case::new(op).reads("starts", starts).reads("z", z.clone()),
                of,
                z,
                sizes: [fits, g, d, q],
            }
        })
}

pub fn sums(draw: &mut Draw) -> Vec<Case> {
    let cases = groups(draw, "group-sums").map(|Groups { case, of, z, sizes: [fits, g, d, q] }| {
        let (design, [score, weight]) =
            (draw.design(of.len(), q), [(); 2].map(|()| draw.values((fits, of.len()))));
        let (x, mut sums) = (design.to_dense(), Array3::<f64>::zeros((fits, g, d)));
        let (mut gram, mut cross) = (Array4::zeros((fits, g, d, d)), Array4::zeros((fits, g, d, q)));
        for (fit, i, a) in ndarray::indices((fits, of.len(), d)) {
            sums[[fit, of[i], a]] += z[[i, a]] * score[[fit, i]];
            gram.slice_mut(s![fit, of[i], a, ..]).scaled_add(z[[i, a]] * weight[[fit, i]], &z.row(i));
            cross.slice_mut(s![fit, of[i], a, ..]).scaled_add(z[[i, a]] * weight[[fit, i]], &x.row(i));
        }
        let case = case.reads("score", score).writes("sums", sums);
        [
            case.clone(),
            case.reads("weight", weight).reads("x", design).writes("gram", gram).writes("cross", cross),
        ]
    });
    cases.concat()
}

pub fn predictor(draw: &mut Draw) -> Vec<Case> {
    let cases = groups(draw, "group-predictor").map(|Groups { case, of, z, sizes: [fits, g, d, _] }| {
        let (effects, offset) = (draw.values((fits, g, d)), draw.values(of.len()));
        let eta = Array2::from_shape_fn((fits, of.len()), |(fit, i)| {
            offset[i] + z.row(i).dot(&effects.slice(s![fit, of[i], ..]))
        });
        case.reads("effects", effects).reads("offset", offset).writes("eta", eta)
    });
    cases.into()
}

pub fn leverage(draw: &mut Draw) -> Vec<Case> {
    let cases = groups(draw, "group-leverage").map(|Groups { case, of, z, sizes: [fits, g, d, q] }| {
        let (design, before) = (draw.design(of.len(), q), draw.values((fits, of.len())));
        let (x, [cross, blocks]) = (design.to_dense(), [q, d].map(|width| draw.values((fits, g, d, width))));
        let after = Zip::indexed(&before).map_collect(|(fit, i), before| {
            let own = s![fit, of[i], .., ..];
            before + z.row(i).dot(&(2.0 * cross.slice(own).dot(&x.row(i)) + blocks.slice(own).dot(&z.row(i))))
        });
        case.reads("x", design)
            .reads("cross", cross)
            .reads("blocks", blocks)
            .updates("leverage", before, after)
    });
    cases.into()
}

fn parts(draw: &mut Draw) -> (Array2<f64>, Array3<f64>, Array2<f64>) {
    let [fits, p, g, d] = draw.dims([(3, 2), (5, 301), (45, 20_001), (3, 2)]);
    let (border, effects) = (draw.values((fits, p)), draw.values((fits, g, d)));
    let all = concatenate![Axis(1), border, effects.to_shape((fits, g * d)).unwrap()];
    (border, effects, all)
}

pub fn split(draw: &mut Draw) -> Vec<Case> {
    let (border, effects, all) = parts(draw);
    vec![Case::new("group-split").reads("all", all).writes("border", border).writes("effects", effects)]
}

pub fn join(draw: &mut Draw) -> Vec<Case> {
    let (border, effects, all) = parts(draw);
    vec![Case::new("group-join").reads("border", border).reads("effects", effects).writes("all", all)]
}

/// From μ, its variance V and the link's derivatives, with the slope by differences.
pub fn row_terms(draw: &mut Draw) -> Vec<Case> {
    let [fits, n] = draw.dims([(3, 2), (301, 20_001)]);
    let (weights, eta, shapes) =
        (draw.values((fits, n)).abs(), draw.values((fits, n)) + 1.5, 0.4 * draw.values(fits) + 1.5);
    let counts = draw.values((fits, n)).mapv(|u| (2.0 + 2.0 * u).round());
    // Each gives μ, μ′, μ″, V and V′.
    type Parts = fn(f64, f64) -> [f64; 5];
    let families: [(&str, Parts); 3] = [
        ("gamma(inverse)", |eta, _| [1.0 / eta, -eta.powi(-2), 2.0 * eta.powi(-3), eta.powi(-2), 2.0 / eta]),
        ("negbin", |eta, theta| {
            [
                eta.exp(),
                eta.exp(),
                eta.exp(),
                eta.exp() + (2.0 * eta).exp() / theta,
                1.0 + 2.0 * eta.exp() / theta,
            ]
        }),
        ("tweedie", |eta, power| {
            [eta.exp(), eta.exp(), eta.exp(), (power * eta).exp(), power * ((power - 1.0) * eta).exp()]
        }),
    ];
    let cases = families.map(|(family, parts)| {
        let y = &counts + f64::from(family.starts_with("gamma"));
        let terms = |which: usize, step: f64| {
            Zip::indexed(&y).and(&eta).and(&weights).map_collect(|(fit, _), y, eta, weight| {
                let [mu, first, second, v, slope] = parts(eta + step, shapes[fit]);
                weight
                    * [
                        (y - mu) * first / v,
                        (first * first + (y - mu) * (slope / v * first * first - second)) / v,
                    ][which]
            })
        };
        let slope = (8.0 * (terms(1, 1e-4) - terms(1, -1e-4)) - (terms(1, 2e-4) - terms(1, -2e-4))) / 12e-4;
        let case = Case::new("row-terms")
            .with("family", family)
            .reads("y", y.clone())
            .reads("weights", weights.clone());
        let case = case.reads("shape", shapes.clone()).reads("eta", eta.clone());
        [
            case.clone().writes("score", terms(0, 0.0)).writes("weight", terms(1, 0.0)),
            case.writes("slope", slope).within(1e-9),
        ]
    });
    cases.concat()
}

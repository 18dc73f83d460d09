//! Cases for the ops that read the rows of the data. The families are tested in `passes`, so these use Poisson's.

use ndarray::{Array1, Array2, Array3, ArrayView1, ArrayView2, Axis, concatenate, s};

use super::{
    algebra::{at, by_fit},
    harness::{Case, Dense, Draw},
};
use crate::support::deviance;

fn weighted(a: &Array2<f64>, weights: ArrayView1<f64>, b: &Array2<f64>) -> Array2<f64> {
    (&a.t() * &weights).dot(b)
}

/// Fits, rows and two widths, for each way in which a GPU lays out the cross-products.
fn cross_sizes(draw: &mut Draw) -> [[usize; 4]; 4] {
    let (fits, n) = ((3, 1), (301, 40_001));
    [
        [(2, 2), (1001, 200_001), (5, 32), (3, 16)],
        [fits, n, (45, 128), (9, 7)],
        [fits, n, (21, 64), (39, 64)],
        [fits, (131, 9001), (131, 260), (33, 140)],
    ]
    .map(|sizes| draw.dims(sizes))
}

pub fn weighted_gram(draw: &mut Draw) -> Vec<Case> {
    let cases = cross_sizes(draw).map(|[fits, n, q, _]| {
        let (design, weights) = (draw.design(n, q), draw.values((fits, n)));
        let x = design.to_dense();
        let gram = by_fit(fits, (q, q), |fit| weighted(&x, weights.row(fit), &x));
        Case::new("weighted-gram").reads("x", design).reads("weights", weights).writes("gram", gram)
    });
    cases.into()
}

pub fn transposed_product(draw: &mut Draw) -> Vec<Case> {
    let cases = cross_sizes(draw).map(|[fits, n, q, _]| {
        let (design, one, two) = (draw.design(n, q), draw.values((fits, n)), draw.values((fits, 2, n)));
        let x = design.to_dense();
        let both = by_fit(fits, 2 * q, |fit| at(&two, fit).dot(&x).flatten().into_owned());
        let case = Case::new("transposed-product").reads("x", design);
        [
            case.clone().writes("product", one.dot(&x)).reads("values", one),
            case.with("predictors", 2).writes("product", both).reads("values", two),
        ]
    });
    cases.concat()
}

pub fn weighted_cross(draw: &mut Draw) -> Vec<Case> {
    let cases = cross_sizes(draw).map(|[fits, n, q, m]| {
        let (design, y, weights) = (draw.design(n, q), draw.values((n, m)), draw.values((fits, n)));
        let x = design.to_dense();
        let [gram, cross] = [&x, &y]
            .map(|other| by_fit(fits, (q, other.ncols()), |fit| weighted(&x, weights.row(fit), other)));
        let case = Case::new("weighted-cross").reads("y", y).reads("weights", weights).writes("cross", cross);
        [case.clone().reads("x", Dense(x)), case.reads("x", design).writes("gram", gram)]
    });
    cases.concat()
}

pub fn joint_hessian(draw: &mut Draw) -> Vec<Case> {
    let cases = cross_sizes(draw).map(|[fits, n, a, b]| {
        let (designs, [w_aa, w_ab, w_bb]) =
            ([a, b].map(|q| draw.design(n, q)), [(); 3].map(|()| draw.values((fits, n))));
        let [x_a, x_b] = designs.each_ref().map(|design| design.to_dense());
        let hessian = by_fit(fits, (a + b, a + b), |fit| {
            let cross = weighted(&x_a, w_ab.row(fit), &x_b);
            let top = concatenate![Axis(1), weighted(&x_a, w_aa.row(fit), &x_a), cross];
            concatenate![Axis(0), top, concatenate![Axis(1), cross.t(), weighted(&x_b, w_bb.row(fit), &x_b)]]
        });
        let ([x_a, x_b], case) = (designs, Case::new("joint-hessian").writes("hessian", hessian));
        case.reads("x_a", x_a).reads("x_b", x_b).reads("w_aa", w_aa).reads("w_ab", w_ab).reads("w_bb", w_bb)
    });
    cases.into()
}

/// Rows of every length up to 12, in no order and with repeats, and one `long` one. Returns each entry too.
/// With an odd number of columns above 100, one value is far larger than any that a sample would find.
fn sparse(draw: &mut Draw, op: &str, [n, p]: [usize; 2], long: usize) -> (Case, Vec<(usize, usize, f64)>) {
    let length = |i: usize| {
        if p == 0 {
            0
        } else if i == 5 {
            long
        } else {
            (i + 1) % 13
        }
    };
    let mut entry = |i| (i, draw.rng.usize(..p), 2.0 * draw.rng.f64() - 1.0);
    let mut entries = Vec::from_iter((0..n).flat_map(|i| std::iter::repeat_n(i, length(i))).map(&mut entry));
    if let Some(outlier) = entries.get_mut(100).filter(|_| p > 100 && p % 2 == 1) {
        outlier.2 = 1000.0;
    }
    let offsets = Array1::from_shape_fn(n + 1, |i| entries.partition_point(|entry| entry.0 < i) as i64);
    let columns = Array1::from_iter(entries.iter().map(|entry| entry.1 as i32));
    let case = Case::new(op).reads("offsets", offsets).reads("columns", columns);
    (case.reads("values", Array1::from_iter(entries.iter().map(|entry| entry.2))), entries)
}

pub fn csr_product(draw: &mut Draw) -> Vec<Case> {
    let cases = [[(3, 2), (301, 100_001), (17, 50)], [(1, 1), (45, 30_001), (1001, 200_001)]].map(|sizes| {
        let [fits, n, p] = draw.dims(sizes);
        let ((case, entries), across, down) = (
            sparse(draw, "csr-product", [n, p], 7000),
            draw.values((fits, p)),
            draw.values((fits, n)) * 1e200,
        );
        let (mut image, mut sums) = (Array2::zeros((fits, n)), Array2::zeros((fits, p)));
        for (i, j, value) in entries {
            image.column_mut(i).scaled_add(value, &across.column(j));
            sums.column_mut(j).scaled_add(value, &down.column(i));
        }
        [
            case.clone().reads("vector", across).writes("image", image),
            case.with("transpose", true).reads("vector", down).writes("image", sums),
        ]
    });
    cases.concat()
}

pub fn csr_gram(draw: &mut Draw) -> Vec<Case> {
    let cases = [[(3, 2), (301, 50_001), (17, 20)], [(1, 1), (45, 20_001), (101, 700)]].map(|sizes| {
        let [fits, n, p] = draw.dims(sizes);
        let ((case, entries), weights) = (sparse(draw, "csr-gram", [n, p], 300), draw.values((fits, n)));
        let mut gram = Array3::zeros((fits, p, p));
        for row in entries.chunk_by(|a, b| a.0 == b.0) {
            for (a, b) in row.iter().flat_map(|a| row.iter().map(move |b| (a, b))) {
                gram.slice_mut(s![.., a.1, b.1]).scaled_add(a.2 * b.2, &weights.column(a.0));
            }
        }
        case.reads("weights", weights).writes("gram", gram)
    });
    cases.into()
}

pub fn kernel_product(draw: &mut Draw) -> Vec<Case> {
    let [fits, n, m, d] = draw.dims([(3, 1), (131, 2001), (301, 1501), (3, 2)]);
    let (mut points, centres, vector, range) =
        (draw.values((n, d)), draw.values((m, d)), draw.values((fits, m)), draw.values(fits) + 1.5);
    points.slice_mut(s![..n.min(m).min(9), ..]).assign(&centres.slice(s![..n.min(m).min(9), ..]));
    let distances = Array2::from_shape_fn((n, m), |(i, j)| {
        (0..d).map(|k| (points[[i, k]] - centres[[j, k]]).powi(2)).sum::<f64>().sqrt()
    });
    let case = |kernel: &str, of: fn(f64) -> f64| {
        let image =
            by_fit(fits, n, |fit| distances.mapv(|distance| of(distance / range[fit])).dot(&vector.row(fit)));
        let case = Case::new("kernel-product")
            .with("kernel", kernel)
            .reads("points", points.clone())
            .reads("centres", centres.clone());
        case.reads("vector", vector.clone()).reads("range", range.clone()).writes("image", image)
    };
    vec![
        case("matern(0.5)", |r| (-r).exp()),
        case("matern(1.5)", |r| (1.0 + 3f64.sqrt() * r) * (-(3f64.sqrt()) * r).exp()),
        case("matern(2.5)", |r| (1.0 + 5f64.sqrt() * r + 5.0 * r * r / 3.0) * (-(5f64.sqrt()) * r).exp()),
        case("thin-plate", |r| if r > 0.0 { r * r * r.ln() } else { 0.0 }),
        case("thin-plate(3)", |r| r * r * r),
    ]
}

/// A Poisson model's rows, already bound to a case.
struct Rows {
    case: Case,
    x: Array2<f64>,
    y: Array2<f64>,
    weights: Array2<f64>,
    offset: Array1<f64>,
    beta: Array2<f64>,
}

impl Rows {
    fn new(draw: &mut Draw, op: &str) -> Self {
        let [fits, n, q] = draw.dims([(3, 2), (301, 20_001), (37, 140)]);
        let (design, y, weights) = (
            draw.design(n, q),
            draw.values((fits, n)).mapv(|u| (2.0 + 2.0 * u).round()),
            draw.values((fits, n)).abs(),
        );
        let (x, offset, beta) =
            (design.to_dense(), draw.values(n), draw.values((fits, q)) / (1.0 + q as f64).sqrt());
        let case = Case::new(op).with("family", "poisson").reads("x", design).reads("y", y.clone());
        Self {
            case: case.reads("weights", weights.clone()).reads("offset", offset.clone()),
            x,
            y,
            weights,
            offset,
            beta,
        }
    }

    fn deviance(&self, fit: usize, beta: ArrayView1<f64>) -> f64 {
        let eta = self.x.dot(&beta) + &self.offset;
        eta.iter()
            .enumerate()
            .map(|(i, &eta)| self.weights[[fit, i]] * deviance("poisson", self.y[[fit, i]], eta))
            .sum()
    }

    fn means(&self) -> Array2<f64> {
        (self.beta.dot(&self.x.t()) + &self.offset).exp()
    }
}

pub fn screen_candidates(draw: &mut Draw) -> Vec<Case> {
    let (rows, [c]) = (Rows::new(draw, "screen-candidates"), draw.dims([(35, 70)]));
    let (fits, q) = rows.beta.dim();
    let (candidates, penalty) = (draw.values((fits, c, q)) / 9.0, draw.definite(fits, q));
    let objective = Array2::from_shape_fn((fits, c), |(fit, i)| {
        let beta = candidates.slice(s![fit, i, ..]);
        rows.deviance(fit, beta) + beta.dot(&at(&penalty, fit).dot(&beta))
    });
    vec![rows.case.reads("candidates", candidates).reads("penalty", penalty).writes("objective", objective)]
}

pub fn screen_steps(draw: &mut Draw) -> Vec<Case> {
    let (rows, [c]) = (Rows::new(draw, "screen-steps"), draw.dims([(5, 11)]));
    let (step, lengths) = (draw.values(rows.beta.dim()) / 9.0, draw.values(c));
    let objective = Array2::from_shape_fn((step.nrows(), c), |(fit, i)| {
        rows.deviance(fit, (lengths[i] * &step.row(fit) + rows.beta.row(fit)).view())
    });
    vec![
        rows.case
            .reads("beta", rows.beta)
            .reads("step", step)
            .reads("lengths", lengths)
            .writes("objective", objective),
    ]
}

pub fn best_atoms(draw: &mut Draw) -> Vec<Case> {
    let cases = [(false, (131, 700), (5, 9)), (true, (7, 30), (9, 40))].map(|(absolute, atoms, keep)| {
        let [n, q, m, keep] = draw.dims([(301, 5001), (37, 64), atoms, keep]);
        // Small whole numbers have exact products, and so many true ties.
        let [x, mut atoms] = [n, m].map(|rows| draw.values((rows, q)).mapv(|u| (3.0 * u).round()));
        atoms.iter_mut().skip(2 * q).take(1).for_each(|entry| *entry = f64::NAN);
        let (mut best, mut kept) = (Array2::from_elem((n, keep), -1), Array2::from_elem((n, keep), f64::NAN));
        for (i, scores) in x.dot(&atoms.t()).rows().into_iter().enumerate() {
            let (mut order, merit) = (Vec::from_iter((0..m).filter(|&j| !scores[j].is_nan())), |j: usize| {
                if absolute { scores[j].abs() } else { scores[j] }
            });
            order.sort_by_key(|&j| -merit(j) as i64);
            order
                .iter()
                .take(keep)
                .enumerate()
                .for_each(|(place, &j)| (best[[i, place]], kept[[i, place]]) = (j as i64, scores[j]));
        }
        Case::new("best-atoms")
            .with("absolute", absolute)
            .reads("x", Dense(x))
            .reads("atoms", atoms)
            .writes("best", best)
            .writes("scores", kept)
    });
    cases.into()
}

pub fn pirls_pass(draw: &mut Draw) -> Vec<Case> {
    let rows = Rows::new(draw, "pirls-pass");
    let ((fits, q), means) = (rows.beta.dim(), rows.means());
    let deviance = Array1::from_shape_fn(fits, |fit| rows.deviance(fit, rows.beta.row(fit)));
    let gram = by_fit(fits, (q, q), |fit| weighted(&rows.x, (&rows.weights * &means).row(fit), &rows.x));
    let score = ((&rows.y - means) * &rows.weights).dot(&rows.x);
    vec![
        rows.case
            .reads("beta", rows.beta)
            .writes("deviance", deviance)
            .writes("score", score)
            .writes("gram", gram),
    ]
}

pub fn log_det_slope(draw: &mut Draw) -> Vec<Case> {
    let rows = Rows::new(draw, "log-det-slope");
    let leverage = draw.values(rows.y.dim());
    let slope = (rows.means() * &rows.weights * &leverage).dot(&rows.x);
    vec![rows.case.reads("beta", rows.beta).reads("leverage", leverage).writes("slope", slope)]
}

pub fn linear_predictor(draw: &mut Draw) -> Vec<Case> {
    let Rows { x, offset, beta, .. } = Rows::new(draw, "");
    let eta = beta.dot(&x.t()) + &offset;
    vec![
        Case::new("linear-predictor")
            .reads("x", Dense(x))
            .reads("offset", offset)
            .reads("beta", beta)
            .writes("eta", eta),
    ]
}

pub fn leverage(draw: &mut Draw) -> Vec<Case> {
    let Rows { x, beta, .. } = Rows::new(draw, "");
    let (matrix, forms) =
        (draw.definite(beta.nrows(), x.ncols()), |v: ArrayView2<f64>| (x.dot(&v) * &x).sum_axis(Axis(1)));
    let leverage = by_fit(beta.nrows(), x.nrows(), |fit| forms(at(&matrix, fit)));
    vec![Case::new("leverage").reads("x", Dense(x)).reads("matrix", matrix).writes("leverage", leverage)]
}

pub fn residual_sums(draw: &mut Draw) -> Vec<Case> {
    let rows = Rows::new(draw, "");
    let (means, relative) = (rows.means(), &rows.y / rows.means() - 1.0);
    let sums = ndarray::stack![
        Axis(1),
        (relative.pow2() * &means * &rows.weights).sum_axis(Axis(1)),
        relative.sum_axis(Axis(1))
    ];
    let case = Case::new("residual-sums")
        .with("family", "poisson")
        .reads("y", rows.y)
        .reads("weights", rows.weights);
    vec![case.reads("eta", means.ln()).writes("sums", sums)]
}

pub fn expand_design(draw: &mut Draw) -> Vec<Case> {
    let [n, q] = draw.dims([(77, 3001), (37, 301)]);
    let x = draw.design(n, q);
    vec![Case::new("expand-design").writes("matrix", x.to_dense()).reads("x", x)]
}

/// By differences in log θ of a negative binomial's textbook deviance, score and observed weight.
pub fn parameter_slope(draw: &mut Draw) -> Vec<Case> {
    let rows = Rows::new(draw, "");
    let means = rows.means();
    let [leverage, pull] = [0; 2].map(|_| draw.values(means.dim()));
    let at = |steps: f64| {
        let theta = 2.5 * (2e-3 * steps).exp();
        let entropy = rows.y.mapv(|y| if y == 0.0 { 0.0 } else { y * y.ln() }) - &rows.y * means.ln();
        let ratio = (&rows.y + theta) / (&means + theta);
        let deviance = entropy - (&rows.y + theta) * ratio.ln();
        let score = theta * (&rows.y - &means) / (&means + theta);
        let observed = ratio * &means * theta / (&means + theta);
        let all = &deviance + 0.5 * (&leverage * observed + &pull * score);
        [all, deviance].map(|terms| (terms * &rows.weights).sum_axis(Axis(1)))
    };
    let [far_below, below, here, above, far_above] = [-2.0, -1.0, 0.0, 1.0, 2.0].map(at);
    let slope = (8.0 * (&above[0] - &below[0]) - (&far_above[0] - &far_below[0])) / 24e-3;
    let curvature =
        (16.0 * (&above[1] + &below[1]) - (&far_above[1] + &far_below[1]) - 30.0 * &here[1]) / 48e-6;
    let case = Case::new("parameter-slope").with("family", "negbin(2.5)").within(1e-7);
    let case = case.reads("y", rows.y).reads("weights", rows.weights).reads("eta", means.ln());
    vec![
        case.reads("leverage", leverage)
            .reads("pull", pull)
            .writes("slope", slope)
            .writes("curvature", curvature),
    ]
}

//! Cases for the Arrow-Schur and cubic-cell ops, one at a time. Their own test files go deeper.

use std::f64::consts::{SQRT_2, TAU};

use fitgraph::Status;
use ndarray::{Array1, Array2, Array3, Axis, arr0, array, s};

use super::{
    algebra::{at, by_fit, factors, fine},
    harness::{Case, Draw},
};
use crate::{
    cells::{brute_force, mixed_cells},
    support::invert,
};

/// One fit's blocks.
struct Blocks {
    sizes: [usize; 3],
    d: Array3<f64>,
    lower: Array3<f64>,
    b: Array3<f64>,
    g: Array2<f64>,
    /// Dᵢ⁻¹, Dᵢ⁻¹Bᵢ and Dᵢ⁻¹gᵢ.
    inverse: Array3<f64>,
    solved_b: Array3<f64>,
    solved_g: Array2<f64>,
}

impl Blocks {
    fn new(draw: &mut Draw) -> Self {
        let sizes @ [n, size, k] = draw.dims([(71, 5001), (3, 8), (9, 140)]);
        let ([d, lower], b, g) = (factors(draw, n, size), draw.values((n, size, k)), draw.values((n, size)));
        let inverse = by_fit(n, (size, size), |i| invert(at(&d, i)).0);
        let (solved_b, solved_g) = (
            by_fit(n, (size, k), |i| at(&inverse, i).dot(&at(&b, i))),
            by_fit(n, size, |i| at(&inverse, i).dot(&g.row(i))),
        );
        Self { sizes, d, lower, b, g, inverse, solved_b, solved_g }
    }

    fn case(&self, op: &str) -> Case {
        Case::new(op).reads("b_blocks", self.b.clone())
    }
}

/// The blocks' rows, one after another.
fn stacked(blocks: &Array3<f64>) -> Array2<f64> {
    let (n, d, k) = blocks.dim();
    blocks.to_shape((n * d, k)).unwrap().into_owned()
}

pub fn arrow_forward(draw: &mut Draw) -> Vec<Case> {
    let own = Blocks::new(draw);
    let (gram, reduced) =
        (stacked(&own.b).t().dot(&stacked(&own.solved_b)), stacked(&own.b).t().dot(&own.solved_g.flatten()));
    let log_det = own.d.outer_iter().map(|block| invert(block).1).sum::<f64>();
    let case = own
        .case("arrow-forward")
        .reads("d_blocks", &own.d - 0.75 * Array2::eye(own.sizes[1]))
        .reads("g_t", own.g);
    let case = case
        .reads("ridge", arr0(0.5))
        .reads("bump", arr0(0.25))
        .writes("ridge_used", arr0(0.75))
        .writes("factors", own.lower);
    let case = case
        .writes("block_status", fine(own.sizes[0]))
        .writes("status", arr0(Status::FINE))
        .writes("log_det", arr0(log_det))
        .writes("reduced", reduced);
    vec![
        case.clone().with("diagonal", true).writes("gram", gram.diag().to_owned()),
        case.writes("gram", gram),
    ]
}

/// A case with its inputs but for `gram`, and then YᵀY, S with its factor, and the right-hand side.
fn border(draw: &mut Draw, op: &str) -> (Case, [Array2<f64>; 3], Array1<f64>) {
    let [k] = draw.dims([(37, 300)]);
    let [schur, lower] = factors(draw, 1, k).map(|all| at(&all, 0).to_owned());
    let (gram, g, reduced) = (at(&factors(draw, 1, k)[0], 0).to_owned(), draw.values(k), draw.values(k));
    let case = Case::new(op)
        .reads("c", &schur + &gram - 0.5 * Array2::eye(k))
        .reads("ridge", arr0(0.5))
        .writes("ridge_used", arr0(0.5));
    (case.reads("g_beta", g.clone()).reads("reduced", reduced.clone()), [gram, schur, lower], reduced - g)
}

pub fn arrow_border(draw: &mut Draw) -> Vec<Case> {
    let (case, [gram, schur, lower], right) = border(draw, "arrow-border");
    let (inverse, log_det) = invert(schur.view());
    let case =
        case.reads("gram", gram).reads("blocks_log_det", arr0(2.0)).writes("log_det", arr0(2.0 + log_det));
    vec![
        case.writes("factor", lower)
            .writes("delta_beta", inverse.dot(&right))
            .writes("status", arr0(Status::FINE)),
    ]
}

pub fn arrow_border_diagonal(draw: &mut Draw) -> Vec<Case> {
    let (case, [gram, schur, _], right) = border(draw, "arrow-border-diagonal");
    vec![
        case.reads("gram", gram.diag().to_owned())
            .writes("diagonal", schur.diag().to_owned())
            .writes("right", right),
    ]
}

pub fn arrow_border_row(draw: &mut Draw) -> Vec<Case> {
    let own = Blocks::new(draw);
    let (c, x, g) = (draw.values([own.sizes[2]; 2]), draw.values(own.sizes[2]), draw.values(own.sizes[2]));
    let image = stacked(&own.b).t().dot(&own.g.flatten()) + c.dot(&x) + 0.5 * &x + &g;
    let case = own
        .case("arrow-border-row")
        .with("negate", true)
        .reads("delta_t", own.g)
        .reads("c", c)
        .reads("delta_beta", x);
    vec![case.reads("ridge", arr0(0.5)).reads("g_beta", g).writes("image", -image)]
}

pub fn arrow_back(draw: &mut Draw) -> Vec<Case> {
    let own = Blocks::new(draw);
    let border = draw.values(own.sizes[2]);
    let step = -(by_fit(own.sizes[0], own.sizes[1], |i| at(&own.solved_b, i).dot(&border)) + &own.solved_g);
    vec![
        own.case("arrow-back")
            .reads("factors", own.lower)
            .reads("g_t", own.g)
            .reads("delta_beta", border)
            .writes("delta_t", step),
    ]
}

pub fn arrow_inverse(draw: &mut Draw) -> Vec<Case> {
    let own = Blocks::new(draw);
    let ([n, d, k], border) = (own.sizes, at(&factors(draw, 1, own.sizes[2])[0], 0).to_owned());
    let cross = by_fit(n, (d, k), |i| -at(&own.solved_b, i).dot(&border));
    let local = by_fit(n, (d, d), |i| &at(&own.inverse, i) - at(&cross, i).dot(&at(&own.solved_b, i).t()));
    let case = own.case("arrow-inverse").reads("factors", own.lower).reads("border_inverse", border);
    vec![case.writes("cross_inverse", cross).writes("block_inverse", local)]
}

pub fn cell_moments(draw: &mut Draw) -> Vec<Case> {
    let ([n, degree], kinds) = (draw.dims([(131, 200_001), (5, 12)]), mixed_cells(10));
    let want = Vec::from_iter(kinds.iter().take(n).map(|&cell| brute_force(cell)));
    let case = Case::new("cubic-cell-moments")
        .with("max_degree", degree as i64)
        .reads("cells", Array2::from_shape_fn((n, 6), |(i, j)| kinds[i % 10][j]));
    vec![
        case.writes("moments", Array2::from_shape_fn((n, degree + 1), |(i, k)| want[i % 10][k][0]))
            .writes("status", Array1::<u8>::zeros(n)),
    ]
}

/// With no splines, η = q√(1 + b²) + bz.
pub fn slope_rows(draw: &mut Draw) -> Vec<Case> {
    let [n] = draw.dims([(131, 50_001)]);
    let [q, b, z, sign] = [(); 4].map(|()| draw.values(n));
    let (sign, unit) = (sign.signum(), (1.0 + b.pow2()).sqrt());
    let margin = &sign * (&q * &unit + &b * &z);
    let chance = margin.mapv(|m| 0.5 * libm::erfc(-m / SQRT_2));
    let (ratio, slopes) = (
        (-0.5 * margin.pow2()).exp() / TAU.sqrt() / &chance,
        ndarray::stack![Axis(1), unit, &q * &b / &unit + &z],
    );
    let gradient = Array2::from_shape_fn((n, 2), |(i, x)| -sign[i] * ratio[i] * slopes[[i, x]]);
    let hessian = Array3::from_shape_fn((n, 2, 2), |(i, x, y)| {
        let second = [0.0, b[i] / unit[i], q[i] / unit[i].powi(3)][x + y];
        ratio[i] * ((margin[i] + ratio[i]) * slopes[[i, x]] * slopes[[i, y]] - sign[i] * second)
    });
    let case = Case::new("marginal-slope-rows")
        .writes("intercept", &q * unit)
        .writes("loss", -chance.ln())
        .writes("gradient", gradient);
    let case = case
        .writes("hessian", hessian)
        .writes("status", Array1::<u8>::zeros(n))
        .reads("q", q)
        .reads("b", b)
        .reads("z", z);
    let case = ["warp", "link"].iter().fold(case.reads("y", 0.5 + 0.5 * sign), |case, name| {
        case.reads(name, Array1::<f64>::zeros(0)).reads(&format!("{name}_knots"), array![-1.0, 0.0, 1.0, 2.0])
    });
    vec![case]
}

pub fn slope_split(draw: &mut Draw) -> Vec<Case> {
    let [n, s, t, j, l] = draw.dims([(131, 100_001), (3, 9), (1, 4), (5, 300), (3, 7)]);
    let (x_q, x_b, theta) = (draw.values((n, s)), draw.values((n, t)), draw.values(s + t + j + l));
    let case = Case::new("marginal-slope-split")
        .writes("q", x_q.dot(&theta.slice(s![..s])))
        .writes("b", x_b.dot(&theta.slice(s![s..s + t])));
    let case = case
        .writes("warp", theta.slice(s![s + t..s + t + j]).to_owned())
        .writes("link", theta.slice(s![s + t + j..]).to_owned());
    vec![case.reads("x_q", x_q).reads("x_b", x_b).reads("theta", theta)]
}

pub fn slope_sums(draw: &mut Draw) -> Vec<Case> {
    let [n, s, t, m] = draw.dims([(131, 20_001), (3, 9), (1, 4), (5, 12)]);
    let (x_q, x_b, loss, gradient) =
        (draw.values((n, s)), draw.values((n, t)), draw.values(n).abs(), draw.values((n, m + 2)));
    let (hessian, p) = (draw.definite(n, m + 2), s + t + m);
    let (mut descent, mut information, mut jacobian) =
        (Array1::zeros(p), Array2::zeros((p, p)), Array2::zeros((m + 2, p)));
    jacobian.slice_mut(s![2.., s + t..]).assign(&Array2::eye(m));
    for i in 0..n {
        jacobian.slice_mut(s![0, ..s]).assign(&x_q.row(i));
        jacobian.slice_mut(s![1, s..s + t]).assign(&x_b.row(i));
        descent -= &jacobian.t().dot(&gradient.row(i));
        information += &jacobian.t().dot(&at(&hessian, i)).dot(&jacobian);
    }
    let case = Case::new("marginal-slope-sums")
        .writes::<f64, _>("descent", descent)
        .writes::<f64, _>("information", information)
        .writes("total", arr0(loss.sum()));
    vec![
        case.reads("x_q", x_q)
            .reads("x_b", x_b)
            .reads("loss", loss)
            .reads("gradient", gradient)
            .reads("hessian", hessian),
    ]
}

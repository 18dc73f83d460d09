//! Cases for the glue, the products and the factorisations.

use fitgraph::Status;
use ndarray::{
    Array, Array1, Array2, Array3, ArrayView2, Axis, Dimension, IntoDimension, RemoveAxis, Zip, arr0, s,
};

use super::harness::{Case, Draw};
use crate::support::invert;

/// Stacks one array for each fit, each of this shape.
pub fn by_fit<E: IntoDimension>(
    fits: usize,
    shape: E,
    own: impl Fn(usize) -> Array<f64, E::Dim>,
) -> Array<f64, <E::Dim as Dimension>::Larger>
where
    <E::Dim as Dimension>::Larger: RemoveAxis<Smaller = E::Dim>,
{
    let mut shape = Array::<f64, _>::zeros(shape.into_dimension()).insert_axis(Axis(0)).raw_dim();
    shape[0] = fits;
    let mut all = Array::zeros(shape);
    all.outer_iter_mut().enumerate().for_each(|(fit, mut part)| part.assign(&own(fit)));
    all
}

pub fn at(all: &Array3<f64>, fit: usize) -> ArrayView2<'_, f64> {
    all.index_axis(Axis(0), fit)
}

pub fn fine(fits: usize) -> Array1<Status> {
    Array1::from_elem(fits, Status::FINE)
}

/// Lower triangular factors that are well conditioned at any size, and the matrices that they are of.
pub fn factors(draw: &mut Draw, fits: usize, p: usize) -> [Array3<f64>; 2] {
    let mut lower = draw.values((fits, p, p));
    for ((_, i, j), entry) in lower.indexed_iter_mut() {
        *entry = if j < i { *entry / (p as f64).sqrt() } else { f64::from(i == j) * (2.0 + *entry) };
    }
    [by_fit(fits, (p, p), |fit| at(&lower, fit).dot(&at(&lower, fit).t())), lower]
}

/// With NaN above the diagonal, which must not be read.
fn lower_only(mut matrices: Array3<f64>) -> Array3<f64> {
    matrices.indexed_iter_mut().filter(|((_, i, j), _)| j > i).for_each(|(_, entry)| *entry = f64::NAN);
    matrices
}

/// One matrix, a few, and batches on each side of the size at which their kernel changes.
fn batches(draw: &mut Draw) -> [[usize; 2]; 6] {
    let wide = [(16, 20), (83, 189)];
    [
        [(1, 1), (37, 530)],
        [(3, 3), (5, 270)],
        [(19, 70_001), (7, 5)],
        [(17, 900), (33, 50)],
        [(515, 40), (6, 9)],
        wide,
    ]
    .map(|sizes| draw.dims(sizes))
}

pub fn fill(draw: &mut Draw) -> Vec<Case> {
    let ([n], case) = (draw.dims([(13, 1_000_003)]), || Case::new("fill").with("value", 3.0));
    vec![
        case().writes("to", Array2::from_elem((n, 2), 3.0)),
        case().writes("to", Array1::from_elem(n, 3i32)),
        case().writes("to", Array1::from_elem(n, 3u8)),
        case().writes("to", fine(n)),
    ]
}

pub fn copy(draw: &mut Draw) -> Vec<Case> {
    let [m, n] = draw.dims([(3, 1001), (5, 1003)]);
    let (values, bytes) = (draw.values((m, n)), Array1::from_shape_fn(n, |i| i as u8));
    vec![
        Case::new("copy").reads("from", values.clone()).writes("to", values),
        Case::new("copy").reads("from", bytes.clone()).writes("to", bytes),
    ]
}

pub fn map(draw: &mut Draw) -> Vec<Case> {
    let [f, i, j] = draw.dims([(3, 5), (301, 40_001), (7, 33)]);
    let (a, b, scale, cube) =
        (draw.values((i, j)), draw.values((i, j)), draw.values(j), draw.values((f, i, j)));
    let case = |formula: &str| Case::new("map").with("formula", formula);
    let over = |formula, indices: &str| case(formula).with("indices", indices);
    let extreme =
        |reduce: &str, formula, indices| over(formula, indices).with("reduce", reduce).reads("a", a.clone());
    let both = |formula, want: &dyn Fn(f64, f64) -> f64| {
        case(formula)
            .reads("a", a.clone())
            .reads("b", b.clone())
            .writes("out", Zip::from(&a).and(&b).map_collect(|&a, &b| want(a, b)))
    };
    let (mask, counts) =
        (Array1::from_shape_fn(f, |fit| u8::from(fit != 1)), Array1::from_shape_fn(f, |fit| fit as i64));
    let mut holed = a.clone();
    holed.iter_mut().skip(2).take(1).for_each(|entry| *entry = f64::NAN);
    let largest = |most: f64, &x: &f64| if x.is_nan() || x > most { x } else { most };
    vec![
        both("-a * (b - 2) / 4e-1 + pi", &|a, b| -a * (b - 2.0) / 0.4 + std::f64::consts::PI),
        both(
            "exp(a) + 2 * expm1(b) + 3 * log(2 + a) + 4 * log1p(abs(b)) + 5 * sqrt(1 + a) + pow(2 + a, b) + floor(9 * a)",
            &|a, b| {
                a.exp()
                    + 2.0 * b.exp_m1()
                    + 3.0 * (2.0 + a).ln()
                    + 4.0 * b.abs().ln_1p()
                    + 5.0 * (1.0 + a).sqrt()
                    + (2.0 + a).powf(b)
                    + (9.0 * a).floor()
            },
        ),
        both(
            "sin(a) + 2 * cos(b) + 3 * tanh(a) + lgamma(3 + a) + 4 * normcdf(b) + 5 * sigmoid(a) + softplus(9 * b)",
            &|a, b| {
                let cdf = 0.5 + 0.5 * libm::erf(b / 2f64.sqrt());
                a.sin()
                    + 2.0 * b.cos()
                    + 3.0 * a.tanh()
                    + libm::tgamma(3.0 + a).ln()
                    + 4.0 * cdf
                    + 5.0 / (1.0 + (-a).exp())
                    + (9.0 * b).exp().ln_1p()
            },
        ),
        both(
            "tan(a) + 2 * atan(b) + 3 * sinh(a) + 4 * cosh(b) + sign(a) * ceiling(5 * b) + -a^2 + log1mexp(1.01 + a) + dnorm(b)",
            &|a, b| {
                let trigonometric = a.tan() + 2.0 * b.atan() + 3.0 * a.sinh() + 4.0 * b.cosh();
                let density = (-0.5 * b * b).exp() / std::f64::consts::TAU.sqrt();
                trigonometric + a.signum() * (5.0 * b).ceil() - a * a
                    + (1.0 - (-1.01 - a).exp()).ln()
                    + density
            },
        ),
        // Each has a simple step, and a known value at ½. The last is reflected.
        both(
            "digamma(20 * a + 22) - digamma(20 * a + 21) + digamma(b - b + 0.5) + trigamma(b - b + 0.5) + trigamma(b / 3 - 1.5) - trigamma(b / 3 - 0.5)",
            &|a, b| {
                let at_half = -0.5772156649015329 - 4f64.ln() + std::f64::consts::PI.powi(2) / 2.0;
                1.0 / (20.0 * a + 21.0) + at_half + (b / 3.0 - 1.5).powi(-2)
            },
        ),
        both(
            "select(a < b && !(b >= 0.5) || a == b, max(a, -b), min(a, inf)) + (a > 0) + 2 * (b <= a) + 4 * (a != a) + isfinite(log(a))",
            &|a, b| {
                (if a < b && b < 0.5 { a.max(-b) } else { a })
                    + 2.0 * f64::from(a > 0.0)
                    + 2.0 * f64::from(b <= a)
            },
        ),
        over("a * b + c", "ij,j,->ji")
            .reads("a", a.clone())
            .reads("b", scale.clone())
            .reads("c", arr0(0.5))
            .writes("out", (&a * &scale + 0.5).reversed_axes()),
        case("out + 2 * a").reads("a", a.clone()).updates("out", b.clone(), &b + 2.0 * &a),
        case("300 * a").reads("a", holed.clone()).writes("out", holed.mapv(|a| (300.0 * a) as u8)),
        case("1e10 * a").reads("a", holed.clone()).writes("out", holed.mapv(|a| (1e10 * a) as i32)),
        over("out + a", "f->f").reads("a", mask.mapv(|_| 2u8)).reads("active", mask.clone()).updates(
            "out",
            counts.clone(),
            &counts + mask.mapv(|on| 2 * i64::from(on)),
        ),
        over("a * a", "ij->").reads("a", a.clone()).writes("out", arr0(a.pow2().sum())),
        over("a * b", "ij,j->i").reads("a", a.clone()).reads("b", scale.clone()).writes("out", a.dot(&scale)),
        over("a", "ij->j").reads("a", a.clone()).writes("out", a.sum_axis(Axis(0))),
        over("a * b", "fij,ij->fj")
            .reads("a", cube.clone())
            .reads("b", b.clone())
            .writes("out", (&cube * &b).sum_axis(Axis(1))),
        over("a", "fij->i").reads("a", cube.clone()).writes("out", cube.sum_axis(Axis(0)).sum_axis(Axis(1))),
        extreme("min", "a", "ij->i")
            .writes("out", a.fold_axis(Axis(1), f64::INFINITY, |least, &x| least.min(x))),
        extreme("max", "a > 0.99", "ij->j")
            .writes("out", a.map_axis(Axis(0), |column| u8::from(column.iter().any(|&x| x > 0.99)))),
        over("a", "ij->j")
            .with("reduce", "max")
            .reads("a", holed.clone())
            .writes("out", holed.fold_axis(Axis(0), f64::NEG_INFINITY, |most, x| largest(*most, x))),
    ]
}

pub fn product(draw: &mut Draw) -> Vec<Case> {
    let mut cases = Vec::new();
    let mut add = |indices: &str, [a, b, c]: [ndarray::ArrayD<f64>; 3]| {
        cases.push(Case::new("product").with("indices", indices).reads("a", a).reads("b", b).writes("c", c));
    };
    // Square, tall, and with few long sums.
    for sizes in [
        [(35, 700), (17, 611), (41, 650)],
        [(67, 30_001), (4, 64), (33, 10)],
        [(3, 9), (5, 7), (101, 200_001)],
    ] {
        let [i, k, j] = draw.dims(sizes);
        let (a, b, x, y) = (draw.values((i, j)), draw.values((j, k)), draw.values(j), draw.values(i));
        let (c, own) = (a.dot(&b), |view: ArrayView2<f64>| view.to_owned().into_dyn());
        for (first, a) in [("ij", a.view()), ("ji", a.t())] {
            for (second, b) in [("jk", b.view()), ("kj", b.t())] {
                add(&format!("{first},{second}->ik"), [a, b, c.view()].map(own));
            }
        }
        add("ij,jk->ki", [a.view(), b.view(), c.t()].map(own));
        add("ij,j->i", [own(a.view()), x.clone().into_dyn(), a.dot(&x).into_dyn()]);
        add("ij,i->j", [own(a.view()), y.clone().into_dyn(), a.t().dot(&y).into_dyn()]);
        add("j,j->", [x.clone().into_dyn(), x.clone().into_dyn(), arr0(x.dot(&x)).into_dyn()]);
    }
    for sizes in [[(5, 600), (9, 40), (11, 33), (7, 70)], [(33, 70_001), (2, 3), (3, 2), (5, 8)]] {
        let [f, i, k, j] = draw.dims(sizes);
        let (a, b, shared, x) =
            (draw.values((f, i, j)), draw.values((f, k, j)), draw.values((j, k)), draw.values((f, j)));
        let (each, a_dyn) =
            (by_fit(f, (i, k), |fit| at(&a, fit).dot(&at(&b, fit).t())), a.clone().into_dyn());
        add("fij,fkj->fik", [a_dyn.clone(), b.clone().into_dyn(), each.into_dyn()]);
        add(
            "fij,jk->fik",
            [
                a_dyn.clone(),
                shared.clone().into_dyn(),
                by_fit(f, (i, k), |fit| at(&a, fit).dot(&shared)).into_dyn(),
            ],
        );
        add(
            "fij,jk->fki",
            [
                a_dyn.clone(),
                shared.clone().into_dyn(),
                by_fit(f, (k, i), |fit| at(&a, fit).dot(&shared).reversed_axes()).into_dyn(),
            ],
        );
        add(
            "fij,fj->fi",
            [a_dyn, x.clone().into_dyn(), by_fit(f, i, |fit| at(&a, fit).dot(&x.row(fit))).into_dyn()],
        );
    }
    cases
}

pub fn cholesky(draw: &mut Draw) -> Vec<Case> {
    let cases = batches(draw).map(|[fits, p]| {
        let ([mut matrix, mut lower], ridge) = (factors(draw, fits, p), draw.values(fits).abs());
        let mut inverse = by_fit(fits, (p, p), |fit| invert(at(&matrix, fit)).0);
        let mut log_det = Array1::from_shape_fn(fits, |fit| 2.0 * at(&lower, fit).diag().ln().sum());
        (0..fits).for_each(|fit| {
            matrix.slice_mut(s![fit, .., ..]).diag_mut().mapv_inplace(|entry| entry / (1.0 + ridge[fit]))
        });
        let mut status = fine(fits);
        if fits > 2 && p > 3 {
            (matrix[[1, 3, 3]], matrix[[2, 3, 1]]) = (0.0, f64::INFINITY);
            matrix.slice_mut(s![1, 3, ..3]).fill(9.0);
            (status[1], status[2]) = (Status::not_positive_definite(1, 4, 1.0), Status::not_finite(2));
            lower.slice_mut(s![1..3, .., ..]).fill(f64::NAN);
            inverse.slice_mut(s![1..3, .., ..]).fill(f64::NAN);
            log_det.slice_mut(s![1..3]).fill(f64::NAN);
        }
        let case = Case::new("cholesky").reads("matrix", lower_only(matrix)).reads("ridge", ridge);
        let case = case.writes("factor", lower).writes("log_det", log_det).writes("status", status);
        [case.clone().writes("inverse", inverse), case]
    });
    let diagonal = |values: [f64; 2]| Array2::from_diag(&ndarray::arr1(&values));
    let uniform = Case::new("cholesky")
        .with("uniform", true)
        .reads("matrix", diagonal([0.0, 8.0]))
        .reads("ridge", arr0(0.125));
    let uniform = uniform
        .writes("factor", diagonal([1.0, 3.0]))
        .writes("log_det", arr0(9f64.ln()))
        .writes("status", arr0(Status::FINE));
    cases.into_iter().flatten().chain([uniform]).collect()
}

/// A case for several right-hand sides, and one for the first of them alone.
fn solves(draw: &mut Draw, case: Case, matrices: &Array3<f64>, spoilt: &[usize]) -> [Case; 2] {
    let (fits, p, _) = matrices.dim();
    let [m] = draw.dims([(3, if fits > 10 { 4 } else { 300 })]);
    let mut solution = draw.values((fits, p, m + 1));
    let right = by_fit(fits, (p, m + 1), |fit| at(matrices, fit).dot(&at(&solution, fit)));
    spoilt.iter().for_each(|&fit| solution.slice_mut(s![fit, .., ..]).fill(f64::NAN));
    let many = case.clone().with("many", true).reads("right", right.slice(s![.., .., 1..]).to_owned());
    let one = case.reads("right", right.slice(s![.., .., 0]).to_owned());
    [
        many.writes("solution", solution.slice(s![.., .., 1..]).to_owned()),
        one.writes("solution", solution.slice(s![.., .., 0]).to_owned()),
    ]
}

/// A mask, and the fits that it leaves as they were poisoned.
fn mask(fits: usize) -> (Array1<u8>, Vec<usize>) {
    (Array1::from_shape_fn(fits, |fit| u8::from(fit != 1)), (1..fits.min(2)).collect())
}

pub fn cholesky_solve(draw: &mut Draw) -> Vec<Case> {
    let cases = batches(draw).map(|[fits, p]| {
        let ([matrix, lower], (active, masked)) = (factors(draw, fits, p), mask(fits));
        let case = Case::new("cholesky-solve").reads("factor", lower);
        solves(draw, if fits > 1 { case.reads("active", active) } else { case }, &matrix, &masked)
    });
    cases.concat()
}

pub fn cholesky_inverse(draw: &mut Draw) -> Vec<Case> {
    let cases = batches(draw).map(|[fits, p]| {
        let ([matrix, lower], (active, masked)) = (factors(draw, fits, p), mask(fits));
        let inverse = by_fit(fits, (p, p), |fit| {
            invert(at(&matrix, fit)).0 * if masked.contains(&fit) { f64::NAN } else { 1.0 }
        });
        Case::new("cholesky-inverse")
            .reads("factor", lower)
            .reads("active", active)
            .writes("inverse", inverse)
    });
    cases.into()
}

pub fn triangular_solve(draw: &mut Draw) -> Vec<Case> {
    let mut cases = Vec::new();
    for [fits, p] in batches(draw) {
        let ([_, lower], mut status) = (factors(draw, fits, p), fine(fits));
        let (mut given, mut spoilt) = (lower_only(lower.clone()), Vec::new());
        if fits > 2 && p > 3 {
            (given[[1, 2, 2]], given[[2, 3, 3]], spoilt) = (0.0, f64::INFINITY, vec![1, 2]);
            (status[1], status[2]) = (Status::singular(1, 3), Status::not_finite(2));
        }
        let turned = |all: &Array3<f64>, turn: bool| {
            all.clone().permuted_axes(if turn { [0, 2, 1] } else { [0, 1, 2] })
        };
        for (upper, transpose) in [(false, false), (false, true), (true, false), (true, true)] {
            let case = Case::new("triangular-solve").with("upper", upper).with("transpose", transpose);
            let case = case.reads("matrix", turned(&given, upper)).writes("status", status.clone());
            cases.extend(solves(draw, case, &turned(&lower, upper != transpose), &spoilt));
        }
    }
    let stray = Case::new("triangular-solve")
        .reads("matrix", ndarray::array![[1.0, 0.0], [f64::NAN, 1.0]])
        .reads("right", Array1::<f64>::ones(2));
    cases.push(
        stray
            .writes("solution", Array1::from_elem(2, f64::NAN))
            .writes("status", arr0(Status::not_finite(0))),
    );
    cases
}

pub fn eigen(draw: &mut Draw) -> Vec<Case> {
    let cases = [[(1, 1), (37, 300)], [(19, 500), (7, 20)]].map(|sizes| {
        let [fits, p] = draw.dims(sizes);
        // A reflection is orthogonal, and this one's columns have their largest elements on the diagonal.
        let normals = draw.values((fits, p)).mapv(|x| (1.0 + 0.1 * x).copysign(x));
        let mut vectors = by_fit(fits, (p, p), |fit| {
            let normal = normals.slice(s![fit..=fit, ..]);
            if p < 7 {
                Array2::eye(p)
            } else {
                Array2::eye(p) - 2.0 / normal.pow2().sum() * normal.t().dot(&normal)
            }
        });
        let (mut values, mut status) =
            (Array2::from_shape_fn((fits, p), |(_, i)| i as f64 - 2.5), fine(fits));
        let mut matrix =
            by_fit(fits, (p, p), |fit| (&at(&vectors, fit) * &values.row(fit)).dot(&at(&vectors, fit).t()));
        if fits > 2 && p > 3 {
            (matrix[[2, 3, 1]], status[2]) = (f64::NAN, Status::not_finite(2));
            vectors.slice_mut(s![2, .., ..]).fill(f64::NAN);
            values.row_mut(2).fill(f64::NAN);
        }
        let case = Case::new("symmetric-eigen").reads("matrix", lower_only(matrix)).within(1e-11);
        case.writes("values", values).writes("vectors", vectors).writes("status", status)
    });
    cases.into()
}

//! The marginal-slope model with a warp of the score, of the link, or of both. Its rows come from [cubic cells](crate::cells).

use bytemuck::Zeroable;

use crate::{
    Error, Result,
    cells::{
        self,
        derivatives::{Expansion, loss},
        intercept, row,
        splines::{self, Span},
        third,
    },
    likelihood::{
        Columns, Curvature, Derivatives, Description, Likelihood, Row, SharedCurve, Support, pair, pairs,
    },
    linalg::simd::vectorised,
    stats::log_normal_cdf,
};

/// Each curve's knots run from minus this to this, which no score and hardly a probit goes beyond.
const REACH: f64 = 5.0;

/// A curve that is left out has its knots here, where they cut no cell.
const FAR: f64 = 1e3;

/// The coefficients that a curve may have.
const SIZES: std::ops::RangeInclusive<usize> = 4..=15;

/// As in `marginal-slope.toml`, it keeps finite the estimates of a level with no cases.
const RIDGE: f64 = 1e-11;

/// Each curve's label, and what it is a function of.
const CURVES: [(&str, &str); 2] = [("warp", "score"), ("link", "probit before the link")];

pub struct Warped {
    sizes: [usize; 2],
    tables: [Vec<Span>; 2],
}

fn knots(size: usize) -> Vec<f64> {
    let first = if size == 0 { FAR } else { -REACH };
    (0..size + 4).map(|i| first + i as f64 * (2.0 * REACH / (size + 3) as f64)).collect()
}

impl Warped {
    /// From arguments such as `warp = 8`.
    pub fn new(arguments: &[&str]) -> Result<Self> {
        let mut sizes = [0; 2];
        for argument in arguments {
            let (label, size) = argument.split_once('=').unwrap_or_default();
            let place = CURVES.iter().position(|curve| curve.0 == label.trim());
            let Some((place, size)) = place.zip(size.trim().parse().ok().filter(|size| SIZES.contains(size)))
            else {
                let problem = format!(
                    "is not a `warp` or a `link` with {} to {} coefficients",
                    SIZES.start(),
                    SIZES.end()
                );
                return Err(Error::input(*argument, problem));
            };
            sizes[place] = size;
        }
        let table = |size: usize| {
            let mut spans = vec![Span::zeroed(); splines::spans(size)];
            splines::tabulate(&knots(size), &vec![0.0; size], &mut spans);
            spans
        };
        Ok(Self { sizes, tables: sizes.map(table) })
    }

    /// Has `find` write `width` values for each row, given its intercept. They are NaN if that or `find` fails.
    fn by_row(
        &self,
        rows: Columns,
        width: usize,
        out: &mut [f64],
        mut find: impl FnMut(usize, Row, &row::Row, f64, &mut [f64]) -> Option<()>,
    ) {
        let [mut warp, mut link] = self.tables.clone();
        rows.by_row(width, out, |i, row, values| {
            let (of_warp, of_link) = row.eta[2..].split_at(self.sizes[0]);
            let heights = [splines::set_curve(of_warp, &mut warp), splines::set_curve(of_link, &mut link)];
            let model = row::Row { q: row.eta[0], b: row.eta[1], warp: &warp, link: &link };
            let reach = model.reach(heights).filter(|_| row.prior != 0.0);
            let a = reach.and_then(|reach| vectorised!(simd => intercept::solve(simd, &model, reach)));
            if a.and_then(|a| find(i, row, &model, a, values)).is_none() {
                values.fill(f64::NAN);
            }
        });
    }
}

impl Likelihood for Warped {
    fn describe(&self) -> Description {
        let curves = CURVES.into_iter().zip(self.sizes).filter(|(_, size)| *size > 0);
        let coefficients =
            curves.clone().flat_map(|((label, _), size)| (1..=size).map(move |j| format!("{label}{j}")));
        let curve = |((label, axis), size): ((&str, &str), _)| SharedCurve {
            label: label.into(),
            axis: axis.into(),
            knots: knots(size),
        };
        Description {
            links: ["q", "b"].map(String::from).into_iter().chain(coefficients).collect(),
            data: vec![Support::Proportion, Support::StandardNormal],
            curvature: Curvature::Canonical,
            is_log_density: true,
            has_score: true,
            curves: curves.map(curve).collect(),
            sums_slopes: true,
            predictions: vec!["mu".into(), "risk".into()],
            ..Description::new("marginal-slope", "", Support::Proportion)
        }
    }

    /// It leaves the slopes to [`summed_slopes`](Self::summed_slopes).
    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>) {
        let [y, eta] = [row.y, row.eta].map(|values| Vec::from_iter(values.chunks(1)));
        let mut values = vec![0.0; 1 + eta.len() + 2 * pairs(eta.len())];
        self.derivatives_by_column(Columns { y: &y, priors: None, eta: &eta, parameters: &[] }, &mut values);
        let Derivatives { deviance, score, observed, expected, slope } = out;
        let slots = [std::slice::from_mut(deviance), score, observed, expected].into_iter().flatten();
        slots.zip(values).for_each(|(slot, value)| *slot = value);
        slope.fill(f64::NAN);
    }

    fn derivatives_by_column(&self, rows: Columns<'_>, out: &mut [f64]) {
        let r = rows.eta.len();
        let mut scratch = vec![0.0; Expansion::scratch(r)];
        self.by_row(rows, 1 + r + 2 * pairs(r), out, |_, row, model, a, values| {
            let at = vectorised!(simd => Expansion::new(simd, model, a, row.y[1], &mut scratch))?;
            let loss = loss(at.eta, row.y[0]);
            let (first, weights) = values.split_at_mut(1 + r);
            first[0] = 2.0 * loss.value + RIDGE * (model.q * model.q + model.b * model.b);
            for x in 0..r {
                let ridge = if x < 2 { RIDGE } else { 0.0 };
                first[1 + x] = -loss.first * at.e_x[x] - ridge * row.eta[x];
                (0..=x).for_each(|y| weights[pair(x, y)] = at.hessian(&loss, x, y));
                weights[pair(x, x)] += ridge;
            }
            weights.copy_within(..pairs(r), pairs(r));
            Some(())
        });
    }

    fn summed_slopes(&self, rows: Columns<'_>, leverages: &[&[f64]], out: &mut [f64]) {
        let r = rows.eta.len();
        let mut scratch = vec![0.0; Expansion::scratch(r)];
        self.by_row(rows, r, out, |i, row, model, a, sums| {
            let h = Vec::from_iter((0..r * r).map(|xy| leverages[pair(xy / r, xy % r)][i]));
            let at = vectorised!(simd => Expansion::new(simd, model, a, row.y[1], &mut scratch))?;
            let loss = loss(at.eta, row.y[0]);
            vectorised!(simd => third::contract(simd, model, [a, row.y[1]], (&at, &loss), &h, sums))
        });
    }

    /// The curves have no effect where b is 0.
    fn start(&self, _: Row<'_>, eta: &mut [f64]) {
        eta.fill(0.0);
        eta[1] = 0.1;
    }

    fn predict(&self, rows: Columns<'_>, out: &mut [f64]) {
        self.by_row(rows, 2, out, |_, row, model, a, risks| {
            let probits = [model.at(a, row.y[1]).panel.eta.0[0], model.q];
            risks.copy_from_slice(&probits.map(|probit| log_normal_cdf(probit).value.exp()));
            Some(())
        });
    }

    fn cuda(&self) -> Option<String> {
        let [warps, links] = self.sizes;
        let constants = format!(
            "constexpr int WARPS = {warps}, LINKS = {links};\nconstexpr double REACH = {REACH}, FAR = {FAR}, RIDGE = {RIDGE:e};\n"
        );
        Some(cells::cuda() + &constants + include_str!("warped.cuh"))
    }
}

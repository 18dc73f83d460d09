//! One group's integral on the CPU. `kernel.cu` is its twin, which finds the rows' terms again where this keeps them.

use std::ops::Range;

use super::{
    MAX_EFFECTS, MAX_RANK, Moments,
    hermite::{MAX_POINTS, RULES, SIZES},
    walls::Walls,
};
use crate::{
    expression::RUN,
    likelihood::{ParameterDerivatives, Weighting, pair, pairs},
    linalg::simd::{add_scaled, dot},
    ops::{
        glm::response::Response,
        support::{of, of_mut},
    },
};

/// The search for the mode ends at a step that promises this fall, or after so many points.
const SETTLED: f64 = 1e-9;
const MAX_TRIALS: usize = 200;

/// A function that keeps less than this part of its variance beside the earlier ones makes no stand-in.
const DEPENDENT: f64 = 1e-10;

/// A point with less of the posterior than this is left out, since its terms may have overflowed.
const NEGLIGIBLE: f64 = 1e-30;

/// A posterior has walls if, so many of its standard deviations from the mode, its fall is a normal's times or over this factor.
const PROBE: f64 = 5.0;
const SKEWED: f64 = 3.0;

/// The first effect's rule then has the size of one that is so many further on than the others'.
const FINER: usize = 3;

/// Values of the effects. Any beyond the d that there are stay 0.
type Point = [f64; MAX_EFFECTS];
type StandIns = [f64; MAX_RANK];

/// One fit's inputs. Those of the inverse may be empty.
pub struct Given<'a> {
    pub response: Response<'a>,
    pub eta: &'a [f64],
    pub scaled: &'a [f64],
    pub leverage: &'a [f64],
    pub images: &'a [f64],
    pub spreads: &'a [f64],
    pub t: usize,
    pub layout: Moments,
    pub parameters: usize,
    pub tolerance: f64,
}

/// A group's part of each output, which is empty if that is not wanted. It adds to the `sums` of the totals.
pub struct Results<'a> {
    pub score: &'a mut [f64],
    pub weight: &'a mut [f64],
    pub shift: &'a mut [f64],
    pub slope: &'a mut [f64],
    pub loadings: &'a mut [f64],
    pub moments: &'a mut [f64],
    pub accuracy: &'a mut [f64],
    pub sums: &'a mut [f64],
}

/// Vectors that serve one group after another.
#[derive(Default)]
pub struct Room {
    loadings: Vec<Point>,
    points: Vec<Point>,
    /// Each point as standardised effects, with the logarithm of its weight.
    nodes: Vec<(Point, f64)>,
    /// Each point's share of the posterior.
    masses: Vec<f64>,
    stand_ins: Vec<StandIns>,
    /// The deviance, the score and the weight, of each row at each point.
    terms: [Vec<f64>; 3],
    run: Run,
}

/// Some pairs of a point and a row, laid out as rows, so that the likelihood takes many at a time.
#[derive(Default)]
struct Run {
    y: Vec<f64>,
    priors: Vec<f64>,
    eta: Vec<f64>,
    results: Vec<f64>,
}

pub struct Group<'a> {
    given: &'a Given<'a>,
    index: usize,
    rows: Range<usize>,
    room: &'a mut Room,
}

/// The normal approximation at the mode.
struct Mode {
    centre: Point,
    /// The Cholesky factor of its precision.
    root: [Point; MAX_EFFECTS],
    objective: f64,
}

fn inner(a: &Point, b: &Point) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

/// Solves with the transpose of a lower triangle.
fn substitute_back(root: &[Point; MAX_EFFECTS], mut x: Point) -> Point {
    for a in (0..MAX_EFFECTS).rev() {
        x[a] = (x[a] - (a + 1..MAX_EFFECTS).map(|c| root[c][a] * x[c]).sum::<f64>()) / root[a][a];
    }
    x
}

impl Mode {
    /// From standardised effects. The first of those moves only the first effect.
    fn point(&self, x: Point) -> Point {
        let step = substitute_back(&self.root, x);
        std::array::from_fn(|a| self.centre[a] + step[a])
    }
}

impl<'a> Group<'a> {
    pub fn new(given: &'a Given<'a>, index: usize, rows: Range<usize>, room: &'a mut Room) -> Self {
        let loadings = |row: usize| {
            std::array::from_fn(
                |a| if a < given.layout.effects { given.scaled[row * given.t + a] } else { 0.0 },
            )
        };
        room.loadings.clear();
        room.loadings.extend(rows.clone().map(loadings));
        Self { given, index, rows, room }
    }

    /// Gives `take` each run of the pairs, as a response and its η, with the place of the first and some room.
    fn each_run(
        &mut self,
        width: usize,
        mut take: impl FnMut(&Response, &[f64], usize, &mut [f64], &mut [Vec<f64>; 3]),
    ) {
        let Room { loadings, points, terms, run, .. } = &mut *self.room;
        let (response, rows) = (&self.given.response, &self.rows);
        let mut pairs = points
            .iter()
            .flat_map(|point| rows.clone().zip(&*loadings).map(move |(row, z)| (row, inner(z, point))));
        let (n, total) = (self.given.eta.len(), points.len() * rows.len());
        let columns = response.family.description().data.len();
        for first in (0..total).step_by(RUN) {
            let count = RUN.min(total - first);
            let Run { y, priors, eta, results } = run;
            for (vector, width) in [(&mut *y, columns), (priors, 1), (eta, 1), (results, width)] {
                vector.resize(width * count, 0.0);
            }
            for (i, (row, shift)) in pairs.by_ref().take(count).enumerate() {
                (priors[i], eta[i]) = (response.prior(row), self.given.eta[row] + shift);
                (0..columns).for_each(|j| y[j * count + i] = response.y[j * n + row]);
            }
            take(&response.with_rows(y, priors), eta, first, results, terms);
        }
    }

    /// Finds the terms at some points.
    fn evaluate_at(&mut self, points: impl IntoIterator<Item = Point>) {
        self.room.points.clear();
        self.room.points.extend(points);
        self.room.terms.iter_mut().for_each(Vec::clear);
        self.each_run(self.given.response.room(), |response, eta, _, room, terms| {
            let found = response.terms(Weighting::Observed, 0..eta.len(), &[eta], true, room);
            for (all, found) in terms.iter_mut().zip([found.deviances, found.scores, found.weights]) {
                all.extend_from_slice(found);
            }
        });
    }

    /// The deviance at a point, with the penalty on its effects.
    fn objective(&self, point: usize) -> f64 {
        let u = &self.room.points[point];
        of(&self.room.terms[0], point, self.rows.len()).iter().sum::<f64>() + inner(u, u)
    }

    /// Newton's method with step halving. A weight that is negative counts as 0.
    fn mode(&mut self) -> Mode {
        let mut best = Mode { centre: [0.0; 3], root: [[f64::NAN; 3]; 3], objective: f64::INFINITY };
        let mut step = [0.0; 3];
        for trial in 0..MAX_TRIALS {
            let centre = std::array::from_fn(|a| best.centre[a] + step[a]);
            self.evaluate_at([centre]);
            let objective = self.objective(0);
            if trial > 0
                && !(objective - best.objective).le(&(1e-14 * objective.abs().min(best.objective.abs())))
            {
                step = step.map(|step| 0.5 * step);
                continue;
            }
            let (mut descent, mut root) = (centre.map(|u| -u), [[0.0; 3]; 3]);
            let [_, scores, weights] = &self.room.terms;
            for (z, (score, weight)) in self.room.loadings.iter().zip(scores.iter().zip(weights)) {
                for a in 0..MAX_EFFECTS {
                    descent[a] += score * z[a];
                    (0..=a).for_each(|c| root[a][c] += weight.max(0.0) * z[a] * z[c]);
                }
            }
            for a in 0..MAX_EFFECTS {
                for c in 0..=a {
                    let rest = root[a][c] - (0..c).map(|b| root[a][b] * root[c][b]).sum::<f64>();
                    root[a][c] = if a == c { (1.0 + rest.max(0.0)).sqrt() } else { rest / root[c][c] };
                }
                descent[a] = (descent[a] - (0..a).map(|c| root[a][c] * descent[c]).sum::<f64>()) / root[a][a];
            }
            (best, step) = (Mode { centre, root, objective }, substitute_back(&root, descent));
            if !inner(&descent, &descent).gt(&SETTLED) {
                break;
            }
        }
        best
    }

    /// Whether the posterior is far from normal along the first effect.
    fn has_walls(&mut self, mode: &Mode) -> bool {
        self.evaluate_at([-PROBE, PROBE].map(|x| mode.point([x, 0.0, 0.0])));
        let fall = |side: usize| (self.objective(side) - mode.objective) / (PROBE * PROBE);
        !(0..2).all(|side| (SKEWED.recip()..SKEWED).contains(&fall(side)))
    }

    /// The walls along the first effect, on the line through a point.
    fn walls(&mut self, through: Point) -> Walls {
        Walls::find(through[0], |effect| {
            self.evaluate_at([[effect, through[1], through[2]]]);
            let Room { terms: [deviances, scores, _], loadings, .. } = &*self.room;
            [deviances.iter().sum(), scores.iter().zip(loadings).map(|(score, z)| -2.0 * score * z[0]).sum()]
        })
    }

    /// A product of Gauss-Hermite rules, but the first effect may have so many nodes `along` its walls.
    fn lay_nodes(&mut self, rule: &[[f64; 2]], along: Option<usize>, mode: &Mode) -> Vec<(Point, f64)> {
        let (d, unit, mut nodes) =
            (self.given.layout.effects, mode.root[0][0], std::mem::take(&mut self.room.nodes));
        nodes.clear();
        for line in 0..rule.len().pow(d as u32 - 1) {
            let (mut x, mut log_weight, mut rest) = ([0.0; 3], 0.0, line);
            for x in &mut x[1..d] {
                let [node, weight] = rule[rest % rule.len()];
                (*x, log_weight, rest) = (node, log_weight + weight, rest / rule.len());
            }
            let on_line = |[node, weight]: [f64; 2]| ([node, x[1], x[2]], log_weight + weight);
            let Some(size) = along else {
                nodes.extend(rule.iter().copied().map(on_line));
                continue;
            };
            let through = mode.point(x);
            let walls = self.walls(through);
            let standardised =
                |[effect, weight]: [f64; 2]| [(effect - through[0]) * unit, weight + unit.ln()];
            nodes.extend((0..size).map(|place| on_line(standardised(walls.node(place, size)))));
        }
        nodes
    }

    /// Applies such a rule, and returns the logarithm of the integral over Laplace's, with the mean and the mean square of each
    /// standardised effect.
    fn apply(&mut self, rule: &[[f64; 2]], along: Option<usize>, mode: &Mode) -> [f64; 7] {
        let nodes = self.lay_nodes(rule, along, mode);
        self.evaluate_at(nodes.iter().map(|node| mode.point(node.0)));
        self.room.masses.clear();
        let mut sums = [0.0; 7];
        for (point, &([a, b, c], log_weight)) in nodes.iter().enumerate() {
            let mass = Some((log_weight + 0.5 * (mode.objective - self.objective(point))).exp())
                .filter(|&mass| mass > NEGLIGIBLE);
            add_scaled(&mut sums, mass.unwrap_or(0.0), &[1.0, a, b, c, a * a, b * b, c * c]);
            self.room.masses.push(mass.unwrap_or(0.0));
        }
        self.room.nodes = nodes;
        self.room.masses.iter_mut().for_each(|mass| *mass /= sums[0]);
        std::array::from_fn(|i| if i == 0 { sums[0].ln() } else { sums[i] / sums[0] })
    }

    /// Each point that counts, with its mass.
    fn kept(&self) -> impl Iterator<Item = (usize, f64)> {
        self.room.masses.iter().copied().enumerate().filter(|(_, mass)| *mass != 0.0)
    }

    /// The rule's error in the curvature along the first effect: a density's squared slope and its curvature have one mean. Both
    /// rest on the walls, which hold too little mass for their error to show in the moments.
    fn curvature_error(&self) -> f64 {
        let (Room { points, loadings, terms: [_, scores, weights], .. }, m) = (&*self.room, self.rows.len());
        let excess = |point: usize| {
            let (mut slope, mut curvature) = (-points[point][0], 1.0);
            for (i, [z, ..]) in (point * m..).zip(loadings) {
                (slope, curvature) = (slope + scores[i] * z, curvature + weights[i] * z * z);
            }
            slope * slope - curvature
        };
        self.kept().map(|(point, mass)| mass * excess(point)).sum::<f64>().abs()
    }

    /// Sums the scores at each point in several ways, and makes those sums orthonormal.
    fn find_stand_ins(&mut self) {
        let (Moments { effects: d, rank }, m) = (self.given.layout, self.rows.len());
        let mut sums = std::mem::take(&mut self.room.stand_ins);
        sums.clear();
        sums.resize(self.room.masses.len(), [0.0; MAX_RANK]);
        let place = |i: usize| self.given.eta[self.rows.start + i] + inner(&self.room.loadings[i], &[1.0; 3]);
        let centre = (0..m).map(place).sum::<f64>() / m as f64;
        // The middle point is at or near the mode. Differences from there keep their digits if the effects are tiny.
        let scores = &self.room.terms[1];
        for (i, middle) in of(scores, sums.len() / 2, m).iter().enumerate() {
            let mut multiples = [0.0; MAX_RANK];
            (0..rank).for_each(|k| {
                multiples[k] =
                    if k < d { self.room.loadings[i][k] } else { multiples[k - d] * (place(i) - centre) }
            });
            self.kept().for_each(|(point, _)| {
                add_scaled(&mut sums[point][..rank], scores[point * m + i] - middle, &multiples)
            });
        }
        let mean = |of: &dyn Fn(usize) -> f64| self.kept().map(|(point, mass)| mass * of(point)).sum::<f64>();
        for k in 0..rank {
            let centre = mean(&|point| sums[point][k]);
            sums.iter_mut().for_each(|own| own[k] -= centre);
            let whole = mean(&|point| sums[point][k].powi(2));
            for earlier in 0..k {
                let shared = mean(&|point| sums[point][k] * sums[point][earlier]);
                sums.iter_mut().for_each(|own| own[k] -= shared * own[earlier]);
            }
            let left = mean(&|point| sums[point][k].powi(2));
            let scale = if left > DEPENDENT * whole { left.sqrt().recip() } else { 0.0 };
            sums.iter_mut().for_each(|own| own[k] *= scale);
        }
        self.room.stand_ins = sums;
    }

    /// Adds the slope of tr(VH) in each η, and returns that trace at each point.
    fn add_slopes(&mut self, slopes: &mut [f64]) -> Vec<f64> {
        let (Given { leverage, images, spreads, t, layout: Moments { rank, .. }, .. }, m) =
            (self.given, self.rows.len());
        let mut changes = Vec::new();
        self.each_run(self.given.response.room(), |response, eta, _, room, _| {
            response.slopes(0..eta.len(), &[eta], None, room);
            changes.extend_from_slice(&room[..eta.len()]);
        });
        let (leverage, spread) = (&leverage[self.rows.clone()], of(spreads, self.index, rank * rank));
        let Room { stand_ins, terms: [_, scores, weights], .. } = &*self.room;
        let trace = |(point, own): (usize, &StandIns)| {
            let form: f64 =
                (0..*rank).map(|k| own[k] * (dot(of(spread, k, *rank), &own[..*rank]) - own[k])).sum();
            dot(of(weights, point, m), leverage) - form
        };
        let traces = Vec::from_iter(stand_ins.iter().enumerate().map(trace));
        let mean: f64 = self.kept().map(|(point, mass)| mass * traces[point]).sum();
        for (point, mass) in self.kept() {
            for (i, slope) in slopes.iter_mut().enumerate() {
                let (pair, image) = (point * m + i, &images[(self.rows.start + i) * t..][..*rank]);
                let moved = 2.0 * weights[pair] * dot(image, &stand_ins[point][..*rank]);
                *slope +=
                    mass * ((traces[point] - mean) * scores[pair] + changes[pair] * leverage[i] - moved);
            }
        }
        traces
    }

    fn write_moments(&self, traces: &[f64], moments: &mut [f64]) {
        let layout @ Moments { effects: d, rank } = self.given.layout;
        let (mut values, mut means) = (Vec::new(), vec![0.0; layout.width()]);
        moments.fill(0.0);
        for (point, mass) in self.kept() {
            let u = &self.room.points[point];
            values.clear();
            values
                .extend([1.0].iter().chain(&u[..d]).copied().chain((0..d * d).map(|i| u[i / d] * u[i % d])));
            values.extend(
                [traces.get(point).unwrap_or(&0.0)].into_iter().chain(&self.room.stand_ins[point][..rank]),
            );
            add_scaled(&mut means, mass, &values);
            (0..layout.monomials())
                .for_each(|i| add_scaled(of_mut(moments, i, layout.width()), mass * values[1 + i], &values));
        }
        (0..layout.monomials()).for_each(|i| {
            add_scaled(&mut of_mut(moments, i, layout.width())[1..], -means[1 + i], &means[1..])
        });
    }

    /// Adds the slope and the curvature of half the marginal deviance, in the family's parameters.
    fn add_parameters(&mut self, sums: &mut [f64]) {
        let (count, m) = (self.given.parameters, self.rows.len());
        let width = count + pairs(count);
        let mut by_point = vec![0.0; self.room.points.len() * width];
        self.each_run(ParameterDerivatives::width(1, count), |response, eta, first, room, _| {
            let found = response.parameter_derivatives(0..eta.len(), &[eta], room);
            for (j, column) in
                found.deviance.chunks(eta.len()).chain(found.curvature.chunks(eta.len())).enumerate()
            {
                (first..).zip(column).for_each(|(pair, value)| by_point[pair / m * width + j] += 0.5 * value);
            }
        });
        let mean = |value: &dyn Fn(&[f64]) -> f64| {
            self.kept().map(|(point, mass)| mass * value(of(&by_point, point, width))).sum::<f64>()
        };
        let slopes = Vec::from_iter((0..count).map(|j| mean(&|own| own[j])));
        add_scaled(&mut sums[..count], 1.0, &slopes);
        for (j, l) in (0..count * count).map(|i| (i / count, i % count)) {
            sums[count + j * count + l] +=
                mean(&|own| own[count + pair(j, l)] - (own[j] - slopes[j]) * (own[l] - slopes[l]));
        }
    }

    pub fn integrate(
        mut self,
        Results { score, weight, shift, slope, loadings, moments, accuracy, sums }: Results,
    ) {
        let (Given { t, layout: Moments { effects: d, rank }, tolerance, .. }, m) =
            (self.given, self.rows.len());
        let mode = self.mode();
        let (mut last, mut used) = ([f64::INFINITY; 7], [0.0; 2]);
        let has_walls = self.has_walls(&mode);
        let rules = RULES.iter().zip(&SIZES[if has_walls { FINER } else { 0 }..]);
        for (rule, &size) in
            rules.take_while(|&(rule, size)| size * rule.len().pow(*d as u32 - 1) <= MAX_POINTS)
        {
            let found = self.apply(rule, has_walls.then_some(size), &mode);
            let change = found.iter().zip(last).map(|(new, old)| (new - old).abs()).fold(0.0, f64::max);
            (last, used) = (found, [size as f64, change]);
            let is_enough = change <= *tolerance && (!has_walls || self.curvature_error() <= *tolerance);
            if is_enough || !found[0].is_finite() {
                break;
            }
        }
        sums[0] +=
            mode.objective + 2.0 * ((0..MAX_EFFECTS).map(|a| mode.root[a][a].ln()).sum::<f64>() - last[0]);
        accuracy.iter_mut().zip(used).for_each(|(to, value)| *to = value);

        self.find_stand_ins();
        let Room { points, stand_ins, terms: [_, scores, weights], .. } = &*self.room;
        let mut mean = [0.0; 3];
        [&mut *score, weight, slope].into_iter().for_each(|sums| sums.fill(0.0));
        for (point, mass) in self.kept() {
            add_scaled(score, mass, of(scores, point, m));
            add_scaled(weight, mass, of(weights, point, m));
            add_scaled(&mut mean, mass, &points[point]);
        }
        loadings.copy_from_slice(&self.given.scaled[self.rows.start * t..self.rows.end * t]);
        for (i, line) in loadings.chunks_mut(*t).enumerate() {
            line[..*rank].fill(0.0);
            for (point, mass) in self.kept().filter(|_| weight[i] != 0.0) {
                add_scaled(
                    &mut line[..*rank],
                    mass * (scores[point * m + i] - score[i]) / weight[i],
                    &stand_ins[point],
                );
            }
        }
        shift.iter_mut().zip(&self.room.loadings).for_each(|(shift, z)| *shift = inner(z, &mean));
        let traces = if self.given.spreads.is_empty() { Vec::new() } else { self.add_slopes(slope) };
        if !moments.is_empty() {
            self.write_moments(&traces, moments);
        }
        if self.given.parameters > 0 {
            self.add_parameters(&mut sums[1..]);
        }
    }
}

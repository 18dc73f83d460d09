//! Where the search starts. One pass at a guess from y gives a weighted least-squares problem, and
//! that gives the columns to drop, the first ρ and its bounds, and the first β.

use std::sync::{Arc, OnceLock};

use faer::{
    Col, ColRef, Mat, MatRef, Side,
    linalg::solvers::{Llt, Solve},
};
use futures_util::future::{join, join_all};
use indexmap::IndexMap;
use ndarray::{Array1, Array2, s};
use rayon::prelude::*;

use super::{
    Fit, Options,
    aliasing::aliased,
    basis::{Basis, Group},
    batch::{Batch, Share},
    estimability::NullSpace,
    frame::Frame,
    likelihood::NullModel,
    products::{one_fit, reach, sandwich},
    rehearsal::foresee,
    runner::{Purpose, Runner},
    separation::{self, Separation},
};
use crate::{
    Error, Inputs, Outputs, Program, Resident, Result, Status,
    error::nearest,
    model::{Groups, Model, Penalty, Response, Subject},
    ops::{Distribution, Link, Weights},
};

/// With so many events for each unpenalised coefficient, separation is unusual, and its test is put off until the fit
/// gives cause for it. With more than a few coefficients the test can take as long as the fit, so fewer events will do.
const MANY_EVENTS_EACH: f64 = 100.0;
const FEW_COEFFICIENTS: usize = 64;
const SOME_EVENTS_EACH: f64 = 10.0;

/// A separated coefficient's variance grows by far more than this in a search, and no other's often does.
const LOST: f64 = 200.0;

/// Below this mean, the null model is a better first guess than one from y. A guess that is recentred holds up longer.
const RARE: f64 = 0.05;

/// How far ρ may fall below where its penalty balances XᵀWX, and rise above it.
const BELOW: f64 = 60.0;
const ABOVE: f64 = 22.0;

pub(super) struct Start {
    /// Without the columns that were dropped.
    pub frame: Arc<Frame>,
    /// Of the design's penalties, and then of the groups' effects.
    pub labels: Vec<String>,
    /// log λ for each of those, and then any log θ.
    pub rho: Vec<f64>,
    pub bounds: Vec<[f64; 2]>,
    /// For β, from y, with the groups' effects.
    guesses: Vec<Vec<f64>>,
    /// The diagonal of (XᵀWX + S)⁻¹, for the model's coefficients that stand for unpenalised ones.
    variances: Vec<(usize, f64)>,
    /// The length of each working column, under the starting weights.
    lengths: Vec<f64>,
    separation: OnceLock<Option<Separation>>,
    /// The model coefficient that stands for each column dropped, with those of the columns that it is made of.
    pub aliased: IndexMap<usize, Vec<usize>>,
    /// The null vector of each of those columns.
    pub null_space: NullSpace,
    /// For a Gaussian response, a weakly penalised fit.
    pub pilot: Vec<f64>,
    /// What each of the groups' effects multiplies its λ by.
    scales: Vec<f64>,
    /// The groups' blocks at the starting weights.
    pub blocks: Option<Outputs>,
}

/// Refuses options that do not suit the model.
pub(super) fn check(model: &Model, options: &Options) -> Result<()> {
    let (parts, family) = (&model.0, model.0.response.family);
    if family.lacks_shape() && family.distribution() == Distribution::Tweedie {
        return Err(Error::input("tweedie", "needs a fixed power between 1 and 2, as from --power 1.5"));
    }
    let effects = parts.groups.iter().flat_map(|groups| &groups.effects).map(|effect| &*effect.label);
    let known = Vec::from_iter(parts.penalties.iter().map(|penalty| &*penalty.label).chain(effects));
    for (label, sp) in &options.sp {
        if !known.contains(&label.as_str()) {
            let (hint, all) = (nearest(label, known.iter().copied()), known.join("`, `"));
            return Err(Error::input(label, format!("is not one of the model's penalties, `{all}`{hint}")));
        } else if !(sp.is_normal() && *sp > 0.0) {
            return Err(Error::input(
                label,
                format!("is given the smoothing parameter {sp}, which must be above 0"),
            ));
        }
    }
    match &options.start {
        Some(earlier)
            if !known.is_empty() && !known.iter().any(|&label| earlier.0.sp.contains_key(label)) =>
        {
            Err(Error::input("start", "has none of this model's smooths"))
        }
        _ => Ok(()),
    }
}

/// The start of each fit, or why it has none.
pub(super) async fn find(
    runner: &mut Runner,
    batch: &Batch,
    options: &Options,
) -> Result<Vec<Result<Start>>> {
    let (model, family) = (runner.model.clone(), runner.family);
    let earlier = options
        .start
        .as_ref()
        .map(|earlier| earlier.0.family)
        .filter(|own| own.distribution() == family.distribution());
    let theta = family.lacks_shape().then(|| earlier.and_then(|own| own.shape()).unwrap_or(1.0));
    let shapes =
        Inputs::new().with_optional("shape", theta.map(|theta| Array1::from_elem(batch.width, theta)));
    let rows = batch.with_rows(runner, shapes);
    let inputs = rows.clone().with("beta", Array2::<f64>::zeros((batch.width, model.0.design.columns())));
    let (engine, parts) = (runner.engine.clone(), model.0.clone());
    let frame = move || Ok(Arc::new(Frame::new(&parts, Basis::new(parts.map.ncols(), &parts.penalties)?)));
    let program = runner.program((Purpose::Start, batch, 0), &inputs);
    let (program, frame) = join(program, engine.compute_as("rotate the penalties", frame)).await;
    let (program, frame) = (program?, frame?);
    let foreseen = foresee(runner, batch, &frame);
    let (starts, foreseen) =
        join(from_passes(runner, batch, program, inputs, &frame, options), foreseen).await;
    runner.adopt(foreseen);

    let mut starts = starts?;
    for (start, subject) in starts.iter_mut().zip(&batch.subjects) {
        let Ok(start) = start else { continue };
        if let Some(groups) = &model.0.groups {
            let inputs = start.frame.with_map(rows.clone()).with("beta", one_fit(&start.guesses[0]));
            let blocks = runner.run_for((Purpose::Blocks, batch, start.coefficients()), inputs).await?;
            start.add_groups(groups, blocks, options)?;
        }
        if let Some(theta) = theta {
            let bounds = [-15.0, subject.response().mean.max(1.0).ln() + 15.0];
            start.rho.push(theta.ln().clamp(bounds[0], bounds[1]));
            start.bounds.push(bounds);
        }
    }
    Ok(starts)
}

/// `program` makes a pass at a guess from y.
async fn from_passes(
    runner: &mut Runner,
    batch: &Batch,
    program: Program,
    inputs: Inputs,
    frame: &Arc<Frame>,
    options: &Options,
) -> Result<Vec<Result<Start>>> {
    let first = runner.run(&program, inputs.clone()).await?;
    let mut passes = Vec::from_iter(batch.shares(first).into_iter().map(|share| vec![share]));
    // The first guess may give a row a negative mean, and a fit to a constant will not.
    if runner.family.link() == Link::Inverse {
        let means = batch.stack(batch.subjects.iter().map(|own| std::slice::from_ref(&own.response().mean)));
        let y =
            Array2::from_shape_fn((batch.width, runner.model.0.design.rows()), |(slot, _)| means[[slot, 0]]);
        let flat = runner.run(&program, inputs.with("y", &Resident::new(y))).await?;
        passes.iter_mut().zip(batch.shares(flat)).for_each(|(own, share)| own.push(share));
    }
    let starts = batch.subjects.iter().cloned().zip(passes).map(|(subject, passes)| {
        let (given, frame) = (options.clone(), frame.clone());
        runner.engine.compute_as("find a start", move || Start::new(&subject, frame, &given, &passes))
    });
    Ok(join_all(starts).await)
}

impl Start {
    fn new(subject: &Subject, mut frame: Arc<Frame>, options: &Options, passes: &[Share]) -> Result<Self> {
        let (parts, response, local_gram) = (&subject.model.0, subject.response(), passes[0].square("gram")?);
        if let (Some(groups), true) = (&parts.groups, response.has_sampling_weights) {
            let problem = "has too many levels to be fitted with sampling weights, which weights on a 0/1 response \
                are unless all are whole numbers";
            return Err(Error::input(&groups.effects[0].label, problem));
        } else if !local_gram.is_all_finite() {
            return Err(Error::Numerical { node: "start".into(), status: Status::not_finite(0) });
        }
        let (mut gram, whole) = (sandwich(local_gram, frame.map.as_ref()), &frame.basis);
        let aliases = aliased(&gram, &whole.unpenalised());
        let null_space = NullSpace::new(subject, whole, &gram, &aliases);
        let (dropped, partners): (Vec<_>, Vec<_>) =
            aliases.iter().map(|alias| (alias.column, alias.partners(&gram))).unzip();
        let origins = |columns: &[usize]| Vec::from_iter(columns.iter().map(|&column| whole.origins[column]));
        let aliased = origins(&dropped).into_iter().zip(partners.iter().map(|own| origins(own))).collect();
        if !dropped.is_empty() {
            let mut basis = whole.clone();
            basis.remove(&dropped);
            frame = Arc::new(Frame::new(parts, basis));
            gram = sandwich(local_gram, frame.map.as_ref());
        }
        let (rows, free, map) = (response.count, frame.basis.unpenalised().len(), &frame.map);
        if rows <= free && (!dropped.is_empty() || !response.family.has_known_scale()) {
            let problem =
                format!("has {rows} rows, too few for {} unpenalised coefficients", free + dropped.len());
            return Err(Error::input("data", problem));
        }

        let (labels, rho, bounds, guesses, variances, pilot, scales, blocks) = Default::default();
        let mut start = Self {
            frame: frame.clone(),
            labels,
            rho,
            bounds,
            guesses,
            variances,
            aliased,
            null_space,
            lengths: gram.diagonal().column_vector().iter().map(|square| square.sqrt()).collect(),
            separation: OnceLock::new(),
            pilot,
            scales,
            blocks,
        };
        let mut typicals = Vec::new();
        for (j, penalty) in parts.penalties.iter().enumerate() {
            let [typical, overall] = balance(local_gram, parts.map.as_ref(), penalty);
            // A lone penalty is diagonal, and may grow until its least eigenvalue swamps the data.
            // Overlapping ones stop before the rounding of one can swamp another.
            let spread =
                frame.basis.groups.iter().find(|group| group.penalties.contains(&j)).and_then(Group::spread);
            let highest = overall + ABOVE + spread.map_or(0.0, f64::ln);
            typicals.push(typical.min(highest));
            start.add(
                &penalty.label,
                penalty.fixed,
                typicals[j],
                [typical.min(overall) - BELOW, highest],
                options,
            );
        }

        let (listed, penalty) =
            (|column: ColRef<f64>| column.iter().copied().collect(), frame.basis.penalty(&start.rho));
        let score = |pass: &Share| -> Result<Col<f64>> {
            Ok(map.transpose() * ColRef::from_slice(pass.slice::<f64>("score")?))
        };
        let balanced = factor(&gram + &penalty)?;
        let first_score = score(&passes[0])?;
        start.guesses.push(listed(balanced.solve(&first_score).as_ref()));
        if parts.has_intercept {
            recentre(&mut start.guesses[0], first_score[0] / gram[(0, 0)], response);
        }
        for pass in &passes[1..] {
            let flat = factor(sandwich(pass.square("gram")?, map.as_ref()) + &penalty)?;
            start.guesses.push(listed(flat.solve(score(pass)?).as_ref()));
        }
        if response.family.distribution() == Distribution::Gaussian {
            start.pilot =
                listed(factor(&gram + frame.basis.penalty(&typicals) * 1e-4)?.solve(&first_score).as_ref());
        }
        let free = Vec::from_iter(frame.basis.unpenalised().into_iter().map(|j| frame.basis.origins[j]));
        let variances = |free: &[usize]| {
            let mut halves = Mat::from_fn(free.len(), gram.nrows(), |i, j| frame.to_model[(free[i], j)]);
            balanced.L().solve_lower_triangular_in_place(halves.as_mut().transpose_mut());
            Vec::from_iter(free.iter().copied().zip(halves.row_iter().map(|half| half.squared_norm_l2())))
        };
        let enough = if free.len() <= FEW_COEFFICIENTS { MANY_EVENTS_EACH } else { SOME_EVENTS_EACH };
        let is_due = response.events < enough * free.len() as f64;
        let (variances, test) = rayon::join(
            || free.par_chunks(64).flat_map_iter(variances).collect(),
            || is_due.then(|| start.test_for_separation(subject)),
        );
        test.transpose()?;
        Ok(Self { variances, ..start })
    }

    /// Whether the response is separated. Every rank must call it.
    pub fn test_for_separation(&self, subject: &Subject) -> Result<bool> {
        let found = separation::find(subject, &self.frame, &self.lengths)?;
        Ok(self.separation.get_or_init(|| found).is_some())
    }

    pub fn is_tested_for_separation(&self) -> bool {
        self.separation.get().is_some()
    }

    pub fn separation(&self) -> Option<&Separation> {
        self.separation.get()?.as_ref()
    }

    pub fn is_wholly_separated(&self) -> bool {
        self.separation().is_some_and(|separation| separation.is_complete)
    }

    /// Whether a fit knows far less of some unpenalised coefficient than the starting weights did.
    pub fn has_lost_information(&self, fit: &Fit) -> bool {
        self.variances.iter().any(|&(j, first)| fit.covariance[[j, j]] > LOST * fit.scale * first)
    }

    /// The β to start from. Each is tried in turn, until one gives every row a mean that it can have.
    pub fn guesses(&self, subject: &Subject, null: &NullModel) -> Vec<Vec<f64>> {
        let response = subject.response();
        let mut guesses = self.guesses.clone();
        if subject.model.0.has_intercept && separation::is_possible(response.family) {
            let mut flat = vec![0.0; guesses[0].len()];
            flat[0] = null.intercept;
            // A guess from y takes each 0 for a tenth or so, which is far off if events are rare.
            let is_better = response.mean < if is_recentred(response) { 0.1 * RARE } else { RARE };
            guesses.insert(if is_better { 0 } else { guesses.len() }, flat);
        }
        for (guess, separation) in guesses.iter_mut().zip(self.separation().into_iter().cycle()) {
            guess.iter_mut().zip(&separation.shift).for_each(|(beta, shift)| *beta += shift);
        }
        guesses
    }

    /// About the ρ at which a penalty balances XᵀWX, or its own ρ if that is fixed.
    pub fn balance(&self, penalty: usize) -> f64 {
        let [low, high] = self.bounds[penalty];
        high.min(low + BELOW)
    }

    /// The logarithm of the weights in an XᵀWX over the starting weights, in the first column.
    pub fn log_weight_ratio(&self, gram: MatRef<f64>) -> f64 {
        (gram[(0, 0)] / self.lengths[0].powi(2)).ln()
    }

    /// Whether a penalty's λ is to be estimated.
    pub fn is_free(&self, penalty: usize) -> bool {
        self.bounds[penalty][0] < self.bounds[penalty][1]
    }

    /// Adds a ρ, which the formula or the options may fix, or an earlier fit suggest.
    fn add(
        &mut self,
        label: &str,
        fixed: Option<f64>,
        typical: f64,
        [low, high]: [f64; 2],
        options: &Options,
    ) {
        let fixed =
            options.sp.get(label).copied().filter(|sp| sp.is_normal() && *sp > 0.0).or(fixed).map(f64::ln);
        let earlier =
            options.start.as_ref().and_then(|earlier| earlier.0.sp.get(label)).filter(|sp| **sp > 0.0);
        self.labels.push(label.into());
        self.rho.push(fixed.unwrap_or(earlier.map_or(typical, |sp| sp.ln().clamp(low, high))));
        self.bounds.push(fixed.map_or([low, high], |rho| [rho; 2]));
    }

    /// Adds the ρ and the effects of the groups, given their blocks at the starting weights.
    fn add_groups(&mut self, groups: &Groups, blocks: Outputs, options: &Options) -> Result<()> {
        let d = groups.effects.len();
        for (a, effect) in groups.effects.iter().enumerate() {
            let total: f64 = blocks.slice::<f64>("gram")?[a * (d + 1)..].iter().step_by(d * d).sum();
            let typical = Some((total / groups.count() as f64 / effect.precision).ln())
                .filter(|own| own.is_finite())
                .unwrap_or(0.0);
            self.add(&effect.label, effect.fixed, typical, [typical - BELOW, typical + ABOVE], options);
            self.scales.push(effect.precision);
        }
        self.guesses.iter_mut().for_each(|guess| guess.resize(guess.len() + groups.count() * d, 0.0));
        self.blocks = Some(blocks);
        Ok(())
    }

    /// The number of working coefficients, without the groups' effects.
    pub fn coefficients(&self) -> usize {
        self.frame.basis.origins.len()
    }

    /// The number of the design's penalties.
    pub fn penalties(&self) -> usize {
        self.labels.len() - self.scales.len()
    }

    /// The penalty on each of the groups' effects.
    pub fn precisions(&self, rho: &[f64]) -> Vec<f64> {
        self.scales.iter().zip(&rho[self.penalties()..]).map(|(scale, rho)| scale * rho.exp()).collect()
    }

    /// Adds the map and the penalties, and the inputs that depend on each fit's ρ, with any θ under this name.
    pub fn at<'a>(
        &self,
        batch: &Batch,
        inputs: Inputs,
        rho: impl Iterator<Item = &'a [f64]>,
        theta: &str,
    ) -> Inputs {
        let rho = batch.stack(rho);
        let inputs = self.frame.with_all(inputs).with("rho", rho.slice(s![.., ..self.penalties()]));
        self.with_other_parameters(inputs, &rho, theta)
    }

    /// Adds what a batch's ρ hold beyond the design's penalties: the groups' precision, and θ under this name.
    pub fn with_other_parameters(&self, inputs: Inputs, rho: &Array2<f64>, theta: &str) -> Inputs {
        // With groups there is only one fit.
        let precisions = Array1::from(self.precisions(&rho.row(0).to_vec()));
        let thetas = (rho.ncols() > self.labels.len()).then(|| rho.column(self.labels.len()).exp());
        inputs
            .with_optional("precision", Some(Array2::from_diag(&precisions)).filter(|own| !own.is_empty()))
            .with_optional(theta, thetas)
    }
}

fn is_recentred(response: &Response) -> bool {
    let is_plain = response.weights.is_none() && response.offset.is_none();
    let [controls, cases] = response.outcomes;
    response.family.distribution() == Distribution::Binomial && is_plain && controls.min(cases) >= 1.0
}

/// The first guess for cases and controls is a line through two working responses, which takes no account of how
/// rare cases are. This moves it from its `mean` to the null model's η, and stretches it towards Newton's step from
/// there. The whole step would overshoot for a small group at high risk.
fn recentre(guess: &mut [f64], mean: f64, response: &Response) {
    let (family, [controls, cases]) = (response.family, response.outcomes);
    if !is_recentred(response) {
        return;
    }
    let [low, high] = [0.0, 1.0]
        .map(|y| family.terms(Weights::Start, y, 1.0, 0.0))
        .map(|[_, score, weight]| score / weight);
    let null = family.guess(response.mean, controls + cases);
    let stretch = (family.mean_slope(null) * (high - low)).recip().min(2.0);
    guess.iter_mut().for_each(|beta| *beta *= stretch);
    guess[0] += null - stretch * mean;
}

/// The ρ at which a penalty's diagonal balances that of XᵀWX: in the median column, which one in
/// large units cannot sway, and in their traces.
fn balance(gram: MatRef<f64>, map: MatRef<f64>, penalty: &Penalty) -> [f64; 2] {
    let diagonal = |j: usize| {
        let rows = reach(map, j);
        let function = map.get(rows.clone(), j);
        function.transpose() * (gram.get(rows.clone(), rows) * function)
    };
    let columns = penalty.columns.iter().zip(penalty.root.col_iter());
    let pairs = Vec::from_iter(columns.map(|(&j, root)| (diagonal(j), root.squared_norm_l2())));
    let mut ratios =
        Vec::from_iter(pairs.iter().map(|(data, own)| (data / own).ln()).filter(|ratio| ratio.is_finite()));
    if ratios.is_empty() {
        return [0.0; 2];
    }
    ratios.sort_by(f64::total_cmp);
    let median = ratios[(ratios.len() - 1) / 2].midpoint(ratios[ratios.len() / 2]);
    [median, (pairs.iter().map(|pair| pair.0).sum::<f64>() / penalty.root.squared_norm_l2()).ln()]
}

fn factor(hessian: Mat<f64>) -> Result<Llt<f64>> {
    hessian.llt(Side::Lower).map_err(|faer::linalg::solvers::LltError::NonPositivePivot { index }| {
        Error::Numerical { node: "start".into(), status: Status::not_positive_definite(0, index + 1, 1.0) }
    })
}

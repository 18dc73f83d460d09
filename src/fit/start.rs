//! Where the search starts. One pass at a guess from y gives a weighted least-squares problem, and
//! that gives the columns to drop, the first ρ and its bounds, and the first β.

use faer::{
    Col, ColRef, Mat, Side,
    linalg::solvers::{Llt, Solve},
};
use ndarray::{Array1, Array2};

use super::{array, basis::Basis, one_fit, runner::Runner, square};
use crate::{
    Error, GpuMode, Inputs, Outputs, Resident, Result, Status,
    model::{Model, Penalty},
    ops::Distribution,
};

/// A column is dropped if those before it leave less than this part of its sum of squares.
const ALIASED: f64 = 1e-12;

pub(super) struct Start {
    pub basis: Basis,
    pub rho: Vec<f64>,
    pub bounds: Vec<[f64; 2]>,
    pub beta: Vec<f64>,
    /// From working coefficients to the model's, with its columns no longer centred.
    pub to_model: Mat<f64>,
    /// The diagonal of (XᵀWX + S)⁻¹, for the model's coefficients.
    pub variances: Vec<f64>,
    /// The model coefficients that stand for the columns dropped.
    pub aliased: Vec<usize>,
    /// From working coefficients to the design's columns.
    pub map: Resident,
    roots: Resident,
    owners: Resident,
    /// A weakly penalised fit, in the design's columns.
    pub pilot: Vec<f64>,
}

pub(super) async fn find(runner: &mut Runner, model: &Model) -> Result<Start> {
    if runner.engine.mode() == GpuMode::Auto {
        place_rows(runner, model).await?;
    }
    let graph = runner.graph("pass")?.set("weighting", "start")?;
    let inputs = runner.rows().with("beta", Array2::<f64>::zeros((1, model.0.design.columns())));
    let program = runner.prepare(&graph, inputs, 1).await?;
    let (outputs, model) = (runner.run(&program, Inputs::new()).await?, model.clone());
    runner.engine.compute_as("find a start", move || Start::new(&model, &outputs)).await
}

/// The first program to use the rows decides where they live. So that the whole fit is weighed and not just
/// its first pass, that program is `reml.toml`, with stand-ins for what is not known yet.
async fn place_rows(runner: &mut Runner, model: &Model) -> Result<()> {
    let (parts, zeros) = (&model.0, Array2::<f64>::zeros);
    let ((q, p), r) = (parts.map.shape(), parts.penalties.iter().map(|penalty| penalty.root.nrows()).sum());
    let inputs = runner
        .rows()
        .with("map", zeros((q, p)))
        .with("roots", zeros((r, p)))
        .with("owner", Array1::<i64>::zeros(r));
    let inputs = inputs.with("rho", zeros((1, parts.penalties.len()))).with("start", zeros((1, p)));
    // An estimate takes each run to make four passes. A typical fit makes about this many times that.
    let runs = match (parts.response.family.distribution(), r) {
        (Distribution::Gaussian, _) => 1,
        (_, 0) => 2,
        _ => 6,
    };
    runner.prepare(&runner.graph("reml")?, inputs, runs).await.map(drop)
}

impl Start {
    fn new(model: &Model, pass: &Outputs) -> Result<Self> {
        let (parts, local_gram) = (&model.0, square(pass, "gram")?);
        if !local_gram.is_all_finite() {
            return Err(Error::Numerical { node: "start".into(), status: Status::not_finite(0) });
        }
        let model_gram = parts.map.transpose() * local_gram * &parts.map;
        let mut basis = Basis::new(parts.map.ncols(), &parts.penalties)?;
        let rotated = |basis: &Basis| basis.rotation.transpose() * &model_gram * &basis.rotation;
        let dropped = aliased(&rotated(&basis), &basis.unpenalised());
        let aliased = dropped.iter().map(|&column| basis.origins[column]).collect();
        basis.remove(&dropped);
        let (rows, free) = (parts.response.rows.len(), basis.unpenalised().len());
        if rows <= free && (!dropped.is_empty() || !parts.response.family.has_known_scale()) {
            let problem =
                format!("has {rows} rows, too few for {} unpenalised coefficients", free + dropped.len());
            return Err(Error::input("data", problem));
        }

        let (mut rho, mut bounds) = (vec![0.0; parts.penalties.len()], vec![[0.0; 2]; parts.penalties.len()]);
        for (group, j) in
            basis.groups.iter().flat_map(|group| group.penalties.iter().map(move |&j| (group, j)))
        {
            let [typical, overall] = balance(&model_gram, &parts.penalties[j]);
            // A lone penalty is diagonal, and may grow until its least eigenvalue swamps the data.
            // Overlapping ones stop before the rounding of one can swamp another.
            let highest = overall + 22.0 + group.spread().map_or(0.0, f64::ln);
            (rho[j], bounds[j]) = (typical.min(highest), [typical.min(overall) - 25.0, highest]);
        }

        let (map, gram, penalty) = (&parts.map * &basis.rotation, rotated(&basis), basis.penalty(&rho));
        let score: Col<f64> = map.transpose() * ColRef::from_slice(pass.slice::<f64>("score")?);
        let (balanced, weak) = (factor(&gram + &penalty)?, factor(&gram + &penalty * 1e-4)?);
        let mut to_model = basis.rotation.clone();
        for &(column, centre) in &parts.centres {
            (0..to_model.ncols()).for_each(|j| to_model[(0, j)] -= centre * basis.rotation[(column, j)]);
        }
        let listed = |column: ColRef<f64>| column.iter().copied().collect();
        Ok(Self {
            beta: listed(balanced.solve(&score).as_ref()),
            variances: listed((&to_model * balanced.solve(to_model.transpose())).diagonal().column_vector()),
            to_model,
            pilot: listed((&map * weak.solve(&score)).as_ref()),
            map: Resident::new(array(&map)),
            roots: Resident::new(array(&basis.roots)),
            owners: Resident::new(basis.owners.iter().map(|&j| j as i64).collect::<Array1<_>>()),
            basis,
            rho,
            bounds,
            aliased,
        })
    }

    /// Adds the map and the penalties.
    pub fn penalised(&self, inputs: Inputs) -> Inputs {
        let inputs = inputs.with("map", &self.map).with("roots", &self.roots).with("owner", &self.owners);
        inputs.with("rho", one_fit(&self.rho))
    }
}

/// The ρ at which a penalty's diagonal balances that of XᵀWX: in the median column, which one in
/// large units cannot sway, and in their traces.
fn balance(gram: &Mat<f64>, penalty: &Penalty) -> [f64; 2] {
    let pairs = || {
        penalty
            .columns
            .iter()
            .zip(penalty.root.col_iter())
            .map(|(&j, root)| (gram[(j, j)], root.squared_norm_l2()))
    };
    let mut ratios: Vec<f64> =
        pairs().map(|(data, own)| (data / own).ln()).filter(|ratio| ratio.is_finite()).collect();
    if ratios.is_empty() {
        return [0.0; 2];
    }
    ratios.sort_by(f64::total_cmp);
    let median = ratios[(ratios.len() - 1) / 2].midpoint(ratios[ratios.len() / 2]);
    [median, (pairs().map(|pair| pair.0).sum::<f64>() / penalty.root.squared_norm_l2()).ln()]
}

fn factor(hessian: Mat<f64>) -> Result<Llt<f64>> {
    hessian.llt(Side::Lower).map_err(|faer::linalg::solvers::LltError::NonPositivePivot { index }| {
        Error::Numerical { node: "start".into(), status: Status::not_positive_definite(0, index + 1, 1.0) }
    })
}

/// The candidates that are combinations of those before them. Only unpenalised columns can be,
/// since a penalty pins down the rest.
fn aliased(gram: &Mat<f64>, candidates: &[usize]) -> Vec<usize> {
    // The rows of a Cholesky factor of the columns kept.
    let (mut kept, mut dropped) = (Vec::<(usize, Vec<f64>)>::new(), Vec::new());
    for &column in candidates {
        let mut row = Vec::<f64>::with_capacity(kept.len() + 1);
        for (earlier, above) in &kept {
            let known: f64 = row.iter().zip(above).map(|(a, b)| a * b).sum();
            row.push((gram[(column, *earlier)] - known) / above[row.len()]);
        }
        let left = gram[(column, column)] - row.iter().map(|x| x * x).sum::<f64>();
        if left > ALIASED * gram[(column, column)].abs() {
            row.push(left.sqrt());
            kept.push((column, row));
        } else {
            dropped.push(column);
        }
    }
    dropped
}

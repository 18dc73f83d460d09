//! log|S|₊ with its derivatives in ρ = log λ, as a sum over the groups of penalties that share columns.
//!
//! Row j of `groups` has the first row of penalty j among the `roots` and its number of rows, the same two for its group,
//! and the group's rank. From the group's first row on, `columns` lists that many columns, on which its roots have full
//! rank. The root of a lone penalty is diagonal on those.
//!
//! Any other group takes a factorisation for each ρ, unless its penalties are diagonal in some common directions. Then its
//! `eigenvalues` are not 0. Each of a penalty's rows has one, and in `columns` the number of its direction, which is below the rank.

use std::ops::Range;

use faer::{Col, Mat};

use crate::{
    device::{Arg, GpuSpec},
    graph::{CpuCall, Kernels, Op, Shapes, Signature},
    ops::support::{THREADS, of, of_mut, source},
};

/// A group's part of `log_det` goes to its first penalty. A table that does not fit the roots gives NaN.
pub struct PenaltyLogDet;

/// A row of `groups`.
struct Penalty {
    rows: Range<usize>,
    group: Range<usize>,
    rank: usize,
}

impl Penalty {
    /// `None` if any index is out of range.
    fn new(row: &[i64; 5], columns: &[i64], p: usize) -> Option<Self> {
        let [first, count, group, size, rank] = row.map(|value| usize::try_from(value).unwrap_or(usize::MAX));
        let penalty =
            Self { rows: first..first.checked_add(count)?, group: group..group.checked_add(size)?, rank };
        let columns = columns.get(penalty.group.clone())?.get(..rank)?;
        let is_inside = group <= first && penalty.rows.end <= penalty.group.end && rank <= p;
        (is_inside && columns.iter().all(|&column| (0..p as i64).contains(&column))).then_some(penalty)
    }
}

/// The logarithm of |EᵀE|, and the projection on the columns of E.
fn factor(root: &Mat<f64>) -> (f64, Mat<f64>) {
    // With its rows in decreasing order and its columns pivoted, a QR factorisation errs in each
    // row by that row's own rounding. So a small λ keeps its digits beside a large one.
    let sizes = Vec::from_iter(root.row_iter().map(|row| row.norm_max()));
    let mut order = Vec::from_iter(0..root.nrows());
    order.sort_by(|&a, &b| sizes[b].total_cmp(&sizes[a]));
    let qr = Mat::from_fn(root.nrows(), root.ncols(), |i, j| root[(order[i], j)]).col_piv_qr();
    let log_det = qr.thin_R().diagonal().column_vector().iter().map(|pivot| 2.0 * pivot.abs().ln()).sum();
    let mut q = Mat::zeros(root.nrows(), root.ncols());
    qr.compute_thin_Q().row_iter().zip(order).for_each(|(row, place)| q.row_mut(place).copy_from(row));
    (log_det, &q * q.transpose())
}

/// The logarithm of the determinant of some diagonal penalties' sum, and the share that each has of each direction. `row` gives
/// the direction of one of a penalty's rows, and its eigenvalue times λ.
fn add_up(members: &[(usize, &Penalty)], row: impl Fn(usize, usize) -> (usize, f64)) -> (f64, Mat<f64>) {
    let mut shares = Mat::zeros(members.len(), members[0].1.rank);
    for (a, (j, member)) in members.iter().enumerate() {
        for (direction, part) in member.rows.clone().map(|i| row(*j, i)) {
            if direction >= shares.ncols() {
                return (f64::NAN, shares);
            }
            shares[(a, direction)] = part;
        }
    }
    let totals = Col::from_fn(shares.ncols(), |i| shares.col(i).sum());
    (totals.iter().map(|total| total.ln()).sum(), shares * totals.map(|total| total.recip()).as_diagonal())
}

impl Op for PenaltyLogDet {
    fn signature(&self) -> Signature {
        Signature::new()
            .reads("roots", "f64[r, p]")
            .reads("groups", "i64[m, 5]")
            .reads("columns", "i64[r]")
            .reads("eigenvalues", "f64[r]?")
            .reads("rho", "f64[fits, m]")
            .reads("active", "u8[fits]?")
            .writes("log_det", "f64[fits, m]")
            .writes("gradient", "f64[fits, m]")
            .writes("hessian", "f64[fits, m, m]")
    }

    fn cpu(&self, mut call: CpuCall<'_>) {
        let [p, m] = call.dims(["p", "m"]);
        let [log_dets, gradients, hessians] =
            ["log_det", "gradient", "hessian"].map(|port| call.write::<f64>(port));
        let roots = call.read::<f64>("roots");
        let columns = call.read::<i64>("columns");
        let eigenvalues = call.optional::<f64>("eigenvalues").unwrap_or_default();
        let table = call.read::<i64>("groups").as_chunks().0;
        let penalties: Option<Vec<_>> = table.iter().map(|row| Penalty::new(row, columns, p)).collect();
        for fit in call.active_fits() {
            let rho = of(call.read::<f64>("rho"), fit, m);
            let [log_det, gradient] = [&mut *log_dets, &mut *gradients].map(|all| of_mut(all, fit, m));
            let hessian = of_mut(hessians, fit, m * m);
            log_det.fill(if penalties.is_some() { 0.0 } else { f64::NAN });
            gradient.fill(0.0);
            hessian.fill(0.0);
            let penalties = penalties.iter().flatten().enumerate();
            for (j, Penalty { rows, group, rank }) in
                penalties.clone().filter(|(_, own)| own.rows.start == own.group.start)
            {
                let entry =
                    |i: usize, l: usize| roots[(group.start + i) * p + columns[group.start + l] as usize];
                if rows == group {
                    gradient[j] = *rank as f64;
                    log_det[j] =
                        (0..*rank).map(|i| 2.0 * entry(i, i).abs().ln()).sum::<f64>() + gradient[j] * rho[j];
                    continue;
                }
                let members = Vec::from_iter(penalties.clone().filter(|(_, other)| other.group == *group));
                if eigenvalues.get(group.start).is_some_and(|&first| first != 0.0) {
                    let shares;
                    (log_det[j], shares) =
                        add_up(&members, |l, i| (columns[i] as usize, rho[l].exp() * eigenvalues[i]));
                    for (&(a, _), own) in members.iter().zip(shares.row_iter()) {
                        gradient[a] = own.sum();
                        members
                            .iter()
                            .zip(shares.row_iter())
                            .for_each(|(&(b, _), other)| hessian[a * m + b] = -(own * other.transpose()));
                        hessian[a * (m + 1)] += gradient[a];
                    }
                    continue;
                }
                let mut owners = vec![j; group.len()];
                for (l, member) in members {
                    member.rows.clone().for_each(|row| owners[row - group.start] = l);
                }
                let factors = Vec::from_iter(owners.iter().map(|&owner| (0.5 * rho[owner]).exp()));
                let projection;
                (log_det[j], projection) =
                    factor(&Mat::from_fn(group.len(), *rank, |i, l| factors[i] * entry(i, l)));
                for (i, &owner) in owners.iter().enumerate() {
                    gradient[owner] += projection[(i, i)];
                    hessian[owner * (m + 1)] += projection[(i, i)];
                    let shares = owners.iter().zip(projection.col_as_slice(i));
                    shares.for_each(|(other, share)| hessian[owner * m + other] -= share * share);
                }
            }
        }
    }

    fn cuda(&self, shapes: &Shapes, _: &GpuSpec) -> Option<Kernels> {
        let [fits, r, p, m] = shapes.dims(["fits", "r", "p", "m"]);
        let launch =
            source("penalty-log-det", include_str!("kernel.cu")).launch("log_dets", [m, 1, fits], THREADS);
        let launch = launch
            .args(["roots", "groups", "columns", "eigenvalues", "rho", "active"])
            .args(["log_det", "gradient", "hessian"]);
        Some(Kernels::new([launch.args([Arg::Workspace(0)]).args([r, p, m])], fits * r * (p + 1)))
    }
}

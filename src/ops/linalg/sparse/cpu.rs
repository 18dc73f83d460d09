//! The sparse products on the CPU. Those that scatter give each share of the rows its own sums.

use rayon::prelude::*;

use super::Sparse;
use crate::{
    graph::{CpuCall, Shapes},
    linalg::simd::add_scaled,
    ops::support::{grain, mirror, of, of_mut},
};

/// The number of shares, and the sums in each.
fn shares(op: Sparse, shapes: &Shapes) -> [usize; 2] {
    let [n, p, entries] = shapes.dims(["n", "p", "entries"]);
    let (size, terms) =
        if op == Sparse::Gram { (p.saturating_mul(p), entries / n.max(1) * entries) } else { (p, entries) };
    [(terms / (2 * size).max(1 << 15)).min((1 << 24) / size.max(1)).clamp(1, 32), size]
}

pub fn workspace(op: Sparse, shapes: &Shapes) -> usize {
    let [count, size] = shares(op, shapes);
    if op == Sparse::Product { 0 } else { (count - 1) * size }
}

pub fn run(op: Sparse, mut call: CpuCall<'_>) {
    let [n, p, entries] = call.dims(["n", "p", "entries"]);
    let [vectors, results] = op.ports();
    let offsets = call.read::<i64>("offsets");
    let columns = call.read::<i32>("columns");
    let values = call.read::<f64>("values");
    let vectors = call.read::<f64>(vectors);
    let results = call.write::<f64>(results);
    let partials = call.workspace();

    let is_sound = |row: usize| {
        let offset = offsets[row];
        let previous = offsets[row.saturating_sub(1)];
        let end = entries as i64;
        (previous..=end).contains(&offset) && (row > 0 || offset == 0) && (row < n || offset == end)
    };
    let bad_offset = (0..n + 1).into_par_iter().with_min_len(1 << 15).position_first(|row| !is_sound(row));
    let is_stray = |&column: &i32| column as usize >= p;
    let bad_run = columns
        .par_chunks(1 << 15)
        .position_first(|run| run.iter().fold(false, |any, column| any | is_stray(column)));
    call.refuse("bad_offset", bad_offset);
    call.refuse("bad_column", bad_run.and_then(|_| columns.iter().position(is_stray)));
    if bad_offset.or(bad_run).is_some() {
        return results.fill(f64::NAN);
    }

    let row = |i: usize| {
        (offsets[i] as usize..offsets[i + 1] as usize).map(|entry| (columns[entry] as usize, values[entry]))
    };
    for fit in call.active_fits() {
        if op == Sparse::Product {
            let vector = of(vectors, fit, p);
            let image = of_mut(results, fit, n).par_iter_mut();
            let image = image.with_min_len(grain(entries / n.max(1))).enumerate();
            image.for_each(|(i, image)| {
                *image = row(i).fold(0.0, |sum, (column, value)| sum + value * vector[column])
            });
            continue;
        }
        let [count, size] = shares(op, &call);
        let vector = of(vectors, fit, n);
        let total = of_mut(results, fit, size);
        rayon::iter::once(&mut *total).chain(partials.par_chunks_mut(size.max(1))).enumerate().for_each(
            |(share, sums)| {
                sums.fill(0.0);
                for (i, factor) in
                    vector.iter().enumerate().skip(share * n.div_ceil(count)).take(n.div_ceil(count))
                {
                    for (column, value) in row(i) {
                        if op == Sparse::Transposed {
                            sums[column] += factor * value;
                        } else {
                            let line = &mut sums[column * p..][..p];
                            let term = factor * value;
                            row(i).for_each(|(other, value)| line[other] += term * value);
                        }
                    }
                }
            },
        );
        partials.chunks(size.max(1)).for_each(|sums| add_scaled(total, 1.0, sums));
        if !total.iter().chain(vector).all(|x| x.is_finite()) {
            total.fill(f64::NAN);
        } else if op == Sparse::Gram {
            mirror(total, p);
        }
    }
}

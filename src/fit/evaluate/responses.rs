//! Lays out a batch's responses as `y` and `weights`, with a row for each fit and a column for each row of the design.
//!
//! For a GPU, traits go packed and are spread out there. Most are then a byte for each row, and not sixteen.

use ndarray::{Array1, Array2};
use rayon::prelude::*;

use crate::{
    Element, Input, Inputs, Resident,
    graph::{Graph, Step},
    model::{LACKING, Outcome},
};

/// Each fit's y, with the greatest value of its type in the rows that it lacks.
pub struct Packed {
    pub form: Form,
    pub inputs: Inputs,
}

/// The type of a packed y.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Bytes,
    Reals,
}

/// `y` and any `weights`, in the first of `width` rows.
pub fn plain(outcomes: &[Outcome], width: usize) -> (Resident, Option<Resident>) {
    let [columns, n] = [1 + outcomes[0].response().beside.len(), outcomes[0].terms().design.rows()];
    let y = stack_columns(outcomes, width, columns, |outcome, all| {
        let (first, rest) = all.split_at_mut(n);
        write_y(outcome, first, allowed(outcome));
        for (row, column) in rest.chunks_mut(n.max(1)).zip(&outcome.response().beside) {
            outcome.write(row, column.first().copied().unwrap_or(1.0), |i| column[i]);
        }
    });
    let y = match columns {
        1 => Resident::new(y),
        _ => Resident::new(y.into_shape_with_order((width, columns, n)).expect("it has that many elements")),
    };
    let write_weights = |outcome: &Outcome, row: &mut [f64]| match outcome.packed() {
        Some(packed) => row.iter_mut().zip(packed).for_each(|(weight, &y)| *weight = f64::from(y != LACKING)),
        None => outcome.write(row, 0.0, |i| outcome.response().prior(i)),
    };
    let weights = outcomes.iter().any(Outcome::has_weights).then(|| stack(outcomes, width, write_weights));
    (y, weights.map(Resident::new))
}

/// A y that its family allows, for the rows that it lacks.
fn allowed(outcome: &Outcome) -> f64 {
    match outcome.packed() {
        Some(packed) => packed.iter().find(|&&y| y != LACKING).map(|&y| y.into()),
        None => outcome.response().y.first().copied(),
    }
    .unwrap_or(1.0)
}

fn write_y(outcome: &Outcome, row: &mut [f64], lacking: f64) {
    let y = &outcome.response().y;
    match outcome.packed() {
        Some(packed) => row
            .iter_mut()
            .zip(packed)
            .for_each(|(to, &y)| *to = if y == LACKING { lacking } else { y.into() }),
        None => outcome.write(row, lacking, |i| y[i]),
    }
}

impl Packed {
    /// `None` if any has weights of its own.
    pub fn new(outcomes: &[Outcome], width: usize) -> Option<Self> {
        if outcomes.iter().any(|outcome| outcome.response().weights.is_some()) {
            return None;
        }
        let is_bytes = outcomes.iter().all(|outcome| outcome.packed().is_some());
        let copy =
            |outcome: &Outcome, row: &mut [u8]| row.copy_from_slice(outcome.packed().unwrap_or_default());
        let (form, packed): (_, Input) = match is_bytes {
            true => (Form::Bytes, stack(outcomes, width, copy).into()),
            false => (
                Form::Reals,
                stack(outcomes, width, |outcome, row| write_y(outcome, row, f64::INFINITY)).into(),
            ),
        };
        let allowed = Array1::from_shape_fn(width, |slot| outcomes.get(slot).map_or(0.0, allowed));
        Some(Self { form, inputs: Inputs::new().with("packed", packed).with("allowed", allowed) })
    }
}

impl Form {
    /// The graph that unpacks, with its other inputs' shapes. It names the design only so as to run where that is.
    pub fn job(self, shape @ [width, _]: [usize; 2]) -> (Graph, Inputs) {
        let (element, lacking, packed) = match self {
            Self::Bytes => ("u8", LACKING.into(), Input::shape::<u8>(&shape)),
            Self::Reals => ("f64", f64::INFINITY, Input::shape::<f64>(&shape)),
        };
        let shapes = Inputs::new().with("packed", packed).with("allowed", Input::shape::<f64>(&[width]));
        let y = Step::op("map")
            .with("formula", format!("select(a < {lacking}, a, b)"))
            .with("indices", "fn,f->fn");
        let weights = Step::op("map").with("formula", format!("a < {lacking}")).with("indices", "fn->fn");
        let graph = Graph::new("unpack")
            .input("x", "design[n, q]")
            .input("packed", &format!("{element}[fits, n]"))
            .input("allowed", "f64[fits]")
            .output("y", "f64[fits, n]")
            .output("weights", "f64[fits, n]")
            .step(y.reads(["a = packed", "b = allowed"]).writes(["out = y"]))
            .step(weights.reads(["a = packed"]).writes(["out = weights"]));
        (graph, shapes.keeping(["y", "weights"]))
    }
}

fn stack<T: Element>(
    outcomes: &[Outcome],
    width: usize,
    write: impl Fn(&Outcome, &mut [T]) + Sync,
) -> Array2<T> {
    stack_columns(outcomes, width, 1, write)
}

/// Each fit's row has so many columns, one after another.
fn stack_columns<T: Element>(
    outcomes: &[Outcome],
    width: usize,
    columns: usize,
    write: impl Fn(&Outcome, &mut [T]) + Sync,
) -> Array2<T> {
    let rows = columns * outcomes[0].terms().design.rows();
    let mut flat = bytemuck::zeroed_vec(width * rows);
    flat.par_chunks_mut(rows.max(1)).zip(outcomes).for_each(|(row, outcome)| write(outcome, row));
    Array2::from_shape_vec((width, rows), flat).expect("it has that many elements")
}

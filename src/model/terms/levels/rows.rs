//! The effects of a sparse arrow at some rows, for a fit and for a prediction alike.

use ndarray::Array2;
use rayon::prelude::*;

use crate::{
    model::{Evaluated, Term},
    util::parallel::GRAIN,
};

#[derive(Debug, Default)]
pub(crate) struct LevelRows {
    /// What each effect multiplies.
    pub z: Array2<f64>,
    /// For each factor, each row's level, which is past the last if it is new.
    pub levels: Vec<Vec<u32>>,
}

impl LevelRows {
    /// From each factor's terms. One that is [absent](Term::absent) multiplies 0.
    pub fn new(factors: &[Vec<(&Term, &Evaluated)>]) -> Self {
        let all = || factors.iter().flatten();
        let (n, t) =
            (all().next().map_or(0, |(_, at)| at.places.len()), all().map(|(term, _)| term.width()).sum());
        let mut z = Array2::zeros((n, t));
        let lines = z.as_slice_mut().expect("it is new").par_chunks_mut(usize::max(t, 1));
        lines.with_min_len(GRAIN).enumerate().for_each(|(row, mut line)| {
            for (term, at) in all() {
                let own = line.split_off_mut(..term.width()).expect("the terms fill it");
                let scale = at.scale.as_ref().map_or(1.0, |scale| scale[row]);
                match (&term.smooth, &at.margins[..]) {
                    _ if at.places[row] as usize == term.cells.len() => {}
                    (Some(smooth), [margin]) => margin.each(row, |column, value| {
                        own.iter_mut()
                            .zip(&smooth.functions)
                            .for_each(|(z, function)| *z += scale * value * function[column]);
                    }),
                    _ => own[0] = scale,
                }
            }
        });
        let levels = |own: &Vec<(&Term, &Evaluated)>| {
            Vec::from_iter(
                (0..n).map(|row| own.iter().map(|(_, at)| at.places[row]).fold(u32::MAX, u32::min)),
            )
        };
        Self { z, levels: factors.iter().map(levels).collect() }
    }
}

//! Keeps a trait of small counts as a byte for each row of the design, so that many can be held at once.

use std::mem::take;

use super::Response;
use crate::linalg::simd::vectorised;

/// Stands in a packed trait for a row that it lacks.
pub(crate) const LACKING: u8 = u8::MAX;

/// Takes the rows out of a response if they fit in a byte each. `places` has each of the table's rows' place among the design's `count`.
pub(super) fn pack(response: &mut Response, places: &[usize], count: usize) -> Option<Vec<u8>> {
    let is_byte = |&y: &f64| y == f64::from((y as u8).min(LACKING - 1));
    if response.weights.is_some()
        || !response.beside.is_empty()
        || response.risk_sets.is_some()
        || response.clusters.is_some()
        || !(response.is_binary || response.y.iter().all(is_byte))
    {
        return None;
    }
    let mut packed = vec![LACKING; count];
    let rows = take(&mut response.rows).into_iter().zip(take(&mut response.y));
    rows.for_each(|(row, y)| packed[places[row]] = y as u8);
    response.offsets.iter_mut().flatten().for_each(|offset| *offset = Vec::new());
    Some(packed)
}

/// A column of zeros and ones, packed as it is read. One row of each can then be checked for all, which spares the dozen
/// sweeps over long columns that would take longer than a GPU's fit.
pub(super) struct Cases {
    pub packed: Vec<u8>,
    pub counts: [usize; 2],
    /// For each of the table's rows, whether it is the first of its kind.
    pub examples: Vec<bool>,
}

impl Cases {
    /// `None` unless the column has both values and no other, and has them only in the design's `rows`, if those are not just its own.
    pub fn new(column: &[f64], rows: Option<&[usize]>) -> Option<Self> {
        let mut bytes = vec![0; column.len()];
        vectorised!(for (byte, &y) in bytes.iter_mut().zip(column) {
            *byte = if y.is_nan() { LACKING } else { u8::from(y != 0.0) + u8::from((y != 0.0) & (y != 1.0)) };
        });
        let mut examples = vec![false; column.len()];
        for value in [0, 1] {
            examples[bytes.iter().position(|&byte| byte == value)?] = true;
        }
        let present = present(&bytes);
        let packed = match rows {
            Some(rows) => rows.iter().map(|&row| bytes[row]).collect(),
            None => bytes,
        };
        let counts = [0, 1].map(|value| count(&packed, value));
        (counts[0] + counts[1] == present).then_some(Self { packed, counts, examples })
    }
}

/// The places of some of a packed trait's rows, which are counted among those that it has, and ascend.
pub(super) fn places(packed: &[u8], rows: &[usize]) -> Vec<usize> {
    let (mut next, mut passed) = (0, 0);
    let place = |&row: &usize| {
        // So many places cannot have too many rows.
        while let Some(run) = packed.get(next..next + (row - passed)).filter(|run| run.len() > 16) {
            (next, passed) = (next + run.len(), passed + present(run));
        }
        let place = (next..packed.len()).filter(|&place| packed[place] != LACKING).nth(row - passed)?;
        (next, passed) = (place + 1, row + 1);
        Some(place)
    };
    rows.iter().map_while(place).collect()
}

fn present(packed: &[u8]) -> usize {
    packed.len() - count(packed, LACKING)
}

fn count(bytes: &[u8], value: u8) -> usize {
    // A sum that is itself a byte takes a whole vector of them at a time.
    let of_run = |run: &[u8]| run.iter().map(|&byte| u8::from(byte == value)).sum::<u8>();
    bytes.chunks(128).map(|run| usize::from(of_run(run))).sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{model::Cohort, table::Table};

    #[test]
    fn a_packed_trait_is_the_same_response_as_a_whole_one() {
        let rng = &mut fastrand::Rng::with_seed(1);
        let mut column = |lacking: f64, value: fn(f64) -> f64| {
            Vec::from_iter((0..5000).map(|_| if rng.f64() < lacking { f64::NAN } else { value(rng.f64()) }))
        };
        let cases = [
            ("binomial", 0.0, column(0.2, |u| f64::from(u < 0.9))),
            ("binomial", 0.1, column(0.0, |u| f64::from(u < 0.1))),
            ("poisson", 0.1, column(0.9, |u| f64::from(u < 0.9))),
            ("poisson", 0.0, column(0.2, |u| (3.0 * u).floor())),
        ];
        for (family, lacking, y) in cases {
            let table =
                Table::new().with_numbers("x", column(lacking, |u| u)).unwrap().with_numbers("y", y).unwrap();
            let cohort = Cohort::new(&table, &"~ x".parse().unwrap(), family.parse().unwrap(), None).unwrap();
            let values = || table.clone().take_trait("y").unwrap();
            let (packed, whole) =
                (cohort.packed_outcome(values(), 0).unwrap(), cohort.outcome(values(), 0).unwrap());
            assert!(packed.packed().is_some());
            assert_eq!(format!("{:?}", packed.unpacked().response()), format!("{:?}", whole.response()));
            let rows = Vec::from_iter((0..whole.rows()).filter(|row| row % 150 < 3));
            assert_eq!(packed.sample(rows.clone()).1, whole.sample(rows).1);
        }
    }

    #[test]
    fn other_values_and_other_rows_are_left_to_the_whole_check() {
        assert_eq!(Cases::new(&[1.0, f64::NAN, 0.0, 1.0], None).unwrap().counts, [1, 2]);
        assert!(Cases::new(&[1.0, 0.5, 0.0], None).is_none());
        assert!(Cases::new(&[1.0, 1.0, f64::NAN], None).is_none());
        assert!(Cases::new(&[1.0, 1.0, 0.0], Some(&[0, 2])).is_none());
    }
}

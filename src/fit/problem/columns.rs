//! Between the columns that a fit keeps and those that the graphs work in, which in a batch are all of them.

use super::Problem;

impl Problem {
    pub fn has_held_columns(&self) -> bool {
        self.solved.size() > self.basis.size()
    }

    /// For each of the graphs' columns, whether the fit has dropped it.
    pub fn held(&self) -> Vec<u8> {
        let mut held = vec![1; self.solved.size()];
        self.kept().for_each(|column| held[column] = 0);
        held
    }

    /// Some coefficients with a 0 for each that is held. Any effects of groups follow them, and are left as they are.
    pub fn widened(&self, unknowns: &[f64]) -> Vec<f64> {
        let mut wide = vec![0.0; self.solved.size()];
        self.kept().zip(unknowns).for_each(|(column, value)| wide[column] = *value);
        wide.extend(&unknowns[self.basis.size()..]);
        wide
    }

    /// The reverse of [`widened`](Self::widened).
    pub fn narrowed(&self, unknowns: &[f64]) -> Vec<f64> {
        self.kept()
            .map(|column| unknowns[column])
            .chain(unknowns[self.solved.size()..].iter().copied())
            .collect()
    }

    /// The kept columns of a matrix in C order.
    pub fn narrowed_rows(&self, matrix: &[f64]) -> Vec<f64> {
        matrix.chunks(self.solved.size()).flat_map(|row| self.kept().map(|column| row[column])).collect()
    }

    /// The kept rows and columns of a square matrix.
    pub fn narrowed_square(&self, matrix: &[f64]) -> Vec<f64> {
        let p = self.solved.size();
        self.kept().flat_map(|row| self.kept().map(move |column| matrix[row * p + column])).collect()
    }

    /// The graphs' column of each that the fit keeps.
    fn kept(&self) -> impl Iterator<Item = usize> {
        let has_held_columns = self.has_held_columns();
        self.basis
            .origins
            .iter()
            .enumerate()
            .map(move |(own, &origin)| if has_held_columns { origin } else { own })
    }
}

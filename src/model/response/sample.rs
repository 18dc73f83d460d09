//! Some rows of a response, copied into the columns that a likelihood takes, for work on the host.

use super::Response;
use crate::likelihood::Columns;

pub(crate) struct Sample {
    pub rows: Vec<usize>,
    pub(in crate::model) y: Vec<Vec<f64>>,
    pub priors: Vec<f64>,
    /// Each predictor's, which may be all 0.
    pub offsets: Vec<Vec<f64>>,
}

impl Response {
    pub fn sample(&self, rows: impl IntoIterator<Item = usize>) -> Sample {
        let rows = Vec::from_iter(rows);
        let gathered = |column: Option<&Vec<f64>>, otherwise: f64| match column {
            Some(column) => rows.iter().map(|&row| column[row]).collect(),
            None => vec![otherwise; rows.len()],
        };
        Sample {
            y: [&self.y].into_iter().chain(&self.beside).map(|column| gathered(Some(column), 0.0)).collect(),
            priors: gathered(self.weights.as_ref(), 1.0),
            offsets: self.offsets.iter().map(|offset| gathered(offset.as_ref(), 0.0)).collect(),
            rows,
        }
    }
}

impl Sample {
    /// Has `work` take its rows at some predictors, each of which is a function of its number and of a place in the sample.
    pub fn at<T>(
        &self,
        eta: impl Fn(usize, usize) -> f64,
        parameters: &[f64],
        work: impl FnOnce(Columns) -> T,
    ) -> T {
        let column = |(a, offsets): (usize, &Vec<f64>)| {
            Vec::from_iter(offsets.iter().enumerate().map(|(i, offset)| offset + eta(a, i)))
        };
        let etas = Vec::from_iter(self.offsets.iter().enumerate().map(column));
        let [y, eta] = [&self.y, &etas].map(|columns| Vec::from_iter(columns.iter().map(Vec::as_slice)));
        work(Columns { y: &y, priors: Some(&self.priors), eta: &eta, parameters })
    }
}

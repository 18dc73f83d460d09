//! The degrees of freedom of what a fitted model estimates. With random effects, each value of the population has its own.

use std::sync::Arc;

use faer::{ColRef, Mat};
use ndarray::{Array2, Array3};

use super::{Predictor, predict::NewRows};
use crate::{
    Engine, Inputs, Outputs, Result, design::Design, inference::satterthwaite::bounded,
    linalg::products::array, model::Term,
};

impl Predictor {
    /// For a sum of the coefficients from `first` on, which has this standard error. It is `None` if the scale is known.
    pub(super) fn df_of(&self, first: usize, sum: ColRef<f64>, se: f64) -> Option<f64> {
        let own = self.saved.estimates.satterthwaite.as_ref();
        bounded(self.saved.residual_df, own.map(|own| own.of_sum(first, sum, se * se)))
    }

    /// Whether each random effect is left out of a row, or is at a new level there.
    fn is_of_population(&self, new: &NewRows, row: usize) -> bool {
        let recipe = &self.saved.design;
        let is_new = |term: &Term, places: &[u32]| places.get(row) == Some(&(term.cells.len() as u32));
        recipe.terms.iter().zip(&new.terms).all(|(term, at)| !term.random || is_new(term, &at.places))
            && new.groups.iter().all(|groups| row as i64 >= groups.starts[groups.count() - 1])
            && recipe.levels.iter().zip(&new.levels.levels).all(|(terms, places)| is_new(&terms[0], places))
    }

    /// Finds the slopes of each row's variance in the hyperparameters, if any row needs those.
    pub(super) async fn variance_slopes(
        &self,
        engine: &Engine,
        new: &NewRows,
        (design, map): (&Arc<Design>, &Mat<f64>),
    ) -> Result<Option<Outputs>> {
        let is_needed = || (0..new.rows.len()).any(|row| self.is_of_population(new, row));
        let Some(own) = self.saved.estimates.satterthwaite.as_ref().filter(|_| is_needed()) else {
            return Ok(None);
        };
        let (slopes, p) = (Vec::from_iter(own.slopes()), map.ncols());
        let inputs = Inputs::new()
            .with("x", design.clone())
            .with("map", array(map))
            .with("beta", Array2::<f64>::zeros((slopes.len(), p)))
            .with("covariance", Array3::from_shape_fn((slopes.len(), p, p), |(a, i, j)| slopes[a][(j, i)]));
        engine.run(&engine.library().graph("fitted")?, inputs).await.map(Some)
    }

    /// From those, and each row's variance, its degrees of freedom. A row with a level's own effect has NaN.
    pub(super) fn dfs_of_rows(&self, new: &NewRows, slopes: &[f64], variances: &[f64]) -> Vec<f64> {
        new.spread(|row| {
            let own = self.saved.estimates.satterthwaite.as_ref().filter(|_| self.is_of_population(new, row));
            let changes = slopes[row..].iter().step_by(new.rows.len()).map(|slope| slope / variances[row]);
            own.map_or(f64::NAN, |own| own.of_changes(changes))
        })
    }
}

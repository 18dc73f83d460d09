//! Plots of residuals. Most are means in bins, which show a pattern in a million rows, or in cases and controls.

use super::Compared;
use crate::{
    fitted::{
        Figure, Predictor,
        plot::{Content, Panel},
    },
    likelihood::Columns,
    model::Bins,
    stats::quantiles,
};

const BINS: usize = 40;

/// The most points in a plot of single rows.
const POINTS: usize = 1500;

/// The mean of the standardised residuals in even bins of some rows, which are each a place, a score and its variance.
fn binned(title: String, axis: &str, mut rows: Vec<[f64; 3]>) -> Panel {
    rows.sort_by(|a, b| a[0].total_cmp(&b[0]));
    let reach = quantiles::normal(0.975);
    let bin = |rows: &[[f64; 3]]| {
        let [place, score, variance] = [0, 1, 2].map(|j| rows.iter().map(|row| row[j]).sum::<f64>());
        let count = rows.len() as f64;
        (place / count, [0.0, -reach, reach].map(|by| (score / variance.sqrt() + by) / count.sqrt()))
    };
    let bins = rows.chunks(rows.len().div_ceil(BINS).max(5)).map(bin);
    let (x, curve) = bins.filter(|(_, band)| band[0].is_finite()).unzip();
    Panel {
        title,
        content: Content::Curves {
            axis: axis.into(),
            x,
            ticks: Vec::new(),
            curves: vec![(String::new(), curve)],
        },
    }
}

impl Predictor {
    pub(super) fn residual_plots(&self, compared: &Compared, bins: &[Bins], scale: f64) -> Figure {
        let Compared { response, etas, scores } = compared;
        let n = response.y.len();
        let at = |a: usize, row: usize, place: f64, by: f64| {
            [place, by * scores.scores[a][row], scale * by * by * scores.weights[a][row]]
        };
        let mut panels = vec![binned(
            "Mean residual by eta".into(),
            "eta",
            (0..n).map(|row| at(0, row, etas[0][row], 1.0)).collect(),
        )];

        let sample = Vec::from_iter((0..n).step_by((n / POINTS) | 1));
        if let Some((kind, mut residuals)) = self.normal_residuals(compared, &sample, scale) {
            let points =
                sample.iter().zip(&residuals).map(|(&row, &residual)| [etas[0][row], residual]).collect();
            panels.push(Panel::of_points("Residuals", ["eta", kind], points, Some([0.0; 2])));
            residuals.sort_by(f64::total_cmp);
            let count = residuals.len() as f64;
            let points = residuals
                .iter()
                .enumerate()
                .map(|(i, &residual)| [quantiles::normal((i as f64 + 0.5) / count), residual]);
            panels.push(Panel::of_points(
                "Normal quantiles",
                ["expected", kind],
                points.collect(),
                Some([0.0, 1.0]),
            ));
        }
        for own in bins {
            let rows = own
                .members
                .iter()
                .map(|member| at(own.predictor, member.place, 100.0 * f64::from(member.share), member.scale));
            panels.push(binned(
                format!("Mean residual along {}", own.label),
                "percentile of its first variable",
                rows.collect(),
            ));
        }
        self.figure_of("Standardised residuals, with 95% intervals for their means".into(), panels, true)
    }

    /// Some rows' residuals that are about standard normal if the model holds. Cases, controls and events have none.
    fn normal_residuals(
        &self,
        compared: &Compared,
        rows: &[usize],
        scale: f64,
    ) -> Option<(&'static str, Vec<f64>)> {
        let Compared { response, etas, scores } = compared;
        if self.family.is_scalar() && !response.is_binary {
            let signed = |&row: &usize| {
                (scores.deviances[row].max(0.0) / scale)
                    .sqrt()
                    .copysign(response.y[row] - self.family.mean(etas[0][row]))
            };
            return Some(("deviance residual", rows.iter().map(signed).collect()));
        }
        // Dunn and Smyth's, by bisection for the normal deviate at which the row is its own quantile.
        let deviate = |&row: &usize| {
            let y = Vec::from_iter(
                [&response.y].into_iter().chain(&response.beside).map(|column| &column[row..=row]),
            );
            let eta = Vec::from_iter(etas.iter().map(|column| &column[row..=row]));
            let columns = Columns { y: &y, priors: None, eta: &eta, parameters: self.family.values() };
            (0..12).fold(0.0, |z: f64, halvings| {
                let mut quantile = [0.0];
                self.family.likelihood().quantile(
                    columns,
                    0.5 * libm::erfc(-z * std::f64::consts::FRAC_1_SQRT_2),
                    &mut quantile,
                );
                z + (3.0 * 0.5f64.powi(halvings)).copysign(y[0][0] - quantile[0])
            })
        };
        self.family
            .description()
            .has_quantiles
            .then(|| ("quantile residual", rows.iter().map(deviate).collect()))
    }
}

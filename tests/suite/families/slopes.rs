//! The marginal-slope family: its score, and its warp. The data are simulated.

use fastrand::Rng;
use fitgraph::{
    Engine, Family, Result,
    fit::Wanted,
    model::{Formula, Model},
    table::Table,
};
use ndarray::ArrayView1;

use super::{fits::assert_is_at_a_minimum, normal, normal_cdf};
use crate::{fits::fitted, support::*};

/// The risk at a score whose effect stalls in the middle of its range.
fn risk(z: f64) -> f64 {
    normal_cdf(-0.5 + 0.7 * (z - 0.8 * (1.5 * z).sin() * (-0.15 * z * z).exp()))
}

fn cohort(rows: usize) -> Table {
    let rng = &mut Rng::with_seed(9);
    let z = Vec::from_iter((0..rows).map(|_| normal(rng)));
    let table = Table::new().with_numbers("y", z.iter().map(|&z| f64::from(rng.f64() < risk(z)))).unwrap();
    table.with_numbers("skewed", z.iter().map(|z| z.exp())).unwrap().with_numbers("z", z).unwrap()
}

fn model(table: &Table, family: Family, score: &str) -> Result<Model> {
    Model::from_formula(table, &"y ~ 1".parse::<Formula>()?.with_score(score)?, family, None)
}

async fn a_warp_is_recovered_at_a_minimum_of_the_criterion(engine: Engine) {
    let table = cohort(3000);
    let fit =
        fitted(&engine, &model(&table, "marginal-slope(warp = 8)".parse().unwrap(), "z").unwrap()).await;
    let plain = fitted(&cpu(), &model(&table, "marginal-slope".parse().unwrap(), "z").unwrap()).await;
    assert!(fit.aic < plain.aic - 20.0, "{} against {}", fit.aic, plain.aic);

    let grid = Vec::from_iter((-8..=8).map(|step| 0.25 * f64::from(step)));
    let scores = Table::new().with_numbers("z", grid.clone()).unwrap();
    let got =
        fit.predictor.as_ref().unwrap().predict(&cpu(), scores, &Wanted::default()).await.unwrap().fitted;
    for (i, z) in grid.into_iter().enumerate() {
        assert_near(&format!("the risk at {z}"), got.mu[i], risk(z), 3.0 * got.mu_se[i].min(0.03));
    }
    assert_is_at_a_minimum(&fit, |family| model(&table, family, "z").unwrap()).await;
}

cases!(a_warp_is_recovered_at_a_minimum_of_the_criterion: cpu_builder().build().unwrap();
    on_gpu: gpu_builder().build().unwrap());

#[tokio::test]
async fn a_skewed_score_is_refused_until_it_is_ranked() {
    let (table, family) = (cohort(5000), || "marginal-slope".parse().unwrap());
    let refusal = model(&table, family(), "skewed").unwrap_err().to_string();
    assert!(refusal.contains("rank_normal(skewed)"), "{refusal}");

    let mut fits = Vec::new();
    for score in ["rank_normal(skewed)", "rank_normal(z)", "z"] {
        fits.push(fitted(&cpu(), &model(&table, family(), score).unwrap()).await);
    }
    assert_close("ranked", ArrayView1::from(&fits[0].beta), ArrayView1::from(&fits[1].beta), 1e-5);
    assert_close("beta", ArrayView1::from(&fits[0].beta), ArrayView1::from(&fits[2].beta), 0.05);

    // New rows are ranked among those that were fitted, and not among themselves.
    let [one, others] =
        [vec![1.0], vec![1.0, 7.0, 9.0]].map(|scores| Table::new().with_numbers("skewed", scores).unwrap());
    let predictor = fits[0].predictor.as_ref().unwrap();
    let first =
        async |table: Table| predictor.predict(&cpu(), table, &Wanted::default()).await.unwrap().fitted.mu[0];
    assert_eq!(first(one).await, first(others).await);
}

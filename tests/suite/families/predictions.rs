//! What comes after a fit: predictions on each family's own scale, saved models and plots.

use fitgraph::{
    fit::{Fitted, Predictor, Wanted},
    table::Table,
};
use ndarray::{Array1, ArrayView1};

use super::{KINDS, Kind, cohort, model};
use crate::{fits::fitted, support::*};

async fn predictor(table: &Table, kind: Kind) -> Predictor {
    fitted(&cpu(), &model(table, kind, " + effect", None).unwrap()).await.predictor.unwrap()
}

async fn predicted(table: &Table, kind: Kind, quantiles: &[f64]) -> fitgraph::Result<Fitted> {
    let mut wanted = Wanted::default();
    wanted.quantiles = quantiles.into();
    Ok(predictor(table, kind).await.predict(&cpu(), table.clone(), &wanted).await?.fitted)
}

#[tokio::test]
async fn a_saved_model_predicts_its_own_fitted_values() {
    let (table, folder) = (cohort(1500, 1), tempfile::tempdir().unwrap());
    let path = folder.path().join("model.json");
    for (kind, more) in KINDS.map(|kind| (kind, "")).into_iter().chain([(KINDS[0], " + s(id, bs='re')")]) {
        let fit = fitted(&cpu(), &model(&table, kind, more, None).unwrap()).await;
        fit.predictor.unwrap().save(&path).unwrap();
        let loaded = Predictor::load(&path).unwrap();
        assert_eq!((loaded.family(), loaded.family().text()), (&fit.family, fit.family.text()));
        let got = loaded.predict(&cpu(), table.clone(), &Wanted::default()).await.unwrap().fitted;
        let want = fit.fitted.unwrap();
        assert_eq!(want.columns()[got.columns().len()].0, "y");
        for ((name, got), (_, want)) in got.columns().into_iter().zip(want.columns()) {
            assert_close(&format!("{}: {name}", kind.0), got.into(), want.into(), 1e-8);
        }
    }
}

#[tokio::test]
async fn each_quantile_has_its_share_of_the_rows_below_it() {
    let table = cohort(8000, 1);
    for kind in [KINDS[0], KINDS[1], KINDS[5], KINDS[6]] {
        let y = model(&table, kind, "", None).unwrap().y().to_owned();
        let got = predicted(&table, kind, &[0.1, 0.5, 0.97]).await.unwrap();
        for p in [0.1, 0.5, 0.97] {
            let below =
                y.iter().zip(&got.others[&format!("q{p}")]).filter(|(y, quantile)| y < quantile).count();
            assert_near(&format!("{}: {p}", kind.0), below as f64 / 8000.0, p, 0.025);
        }
    }
    let refusal = predicted(&table, KINDS[4], &[0.5]).await.unwrap_err().to_string();
    assert!(refusal.contains("quantile"), "{refusal}");
}

#[tokio::test]
async fn a_normal_quantile_is_the_mean_and_so_many_sds() {
    let got = predicted(&cohort(1500, 1), KINDS[0], &[0.975]).await.unwrap();
    let [mean, log_sd, sd_se] = [&got.eta, &got.others["eta.1"], &got.others["sd_se"]].map(ArrayView1::from);
    let want = &mean + 1.959963984540054 * log_sd.exp();
    assert_close("quantile", ArrayView1::from(&got.others["q0.975"]), want.view(), 1e-13);
    assert_close("error", sd_se, (log_sd.exp() * ArrayView1::from(&got.others["eta.1_se"])).view(), 1e-6);
}

#[tokio::test]
async fn the_chances_of_the_classes_add_to_one_and_match_their_shares() {
    let table = cohort(3000, 1);
    for (kind, classes) in [(KINDS[3], 3), (KINDS[4], 4)] {
        let y = model(&table, kind, "", None).unwrap().y().to_owned();
        let (got, mut total) = (predicted(&table, kind, &[]).await.unwrap(), Array1::<f64>::zeros(3000));
        for class in 0..classes {
            let chances = ArrayView1::from(&got.others[&format!("p:{class}")]);
            let count = y.iter().filter(|&&y| y == f64::from(class)).count();
            assert_near(kind.0, chances.sum(), count as f64, 10.0);
            total += &chances;
        }
        assert_close(kind.0, total.view(), Array1::ones(3000).view(), 1e-12);
    }
}

#[tokio::test]
async fn a_plot_has_the_terms_of_every_predictor() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("effects.svg");
    predictor(&cohort(1500, 1), KINDS[0]).await.plot(&path).unwrap();
    let page = std::fs::read_to_string(path).unwrap();
    assert!(page.contains("s(x)") && page.contains("s.1(u)"), "{page}");
}

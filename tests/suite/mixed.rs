//! Random effects with many levels, against closed forms and the same models given as dense matrices.

use fastrand::Rng;
use fitgraph::{
    Engine,
    fit::Wanted,
    model::{Matrices, Model},
    table::Table,
};
use ndarray::{Array1, Array2, ArrayView1, Axis, s};

use crate::{
    fits::{eta, fitted, model},
    support::*,
};

fn people(ids: &[usize]) -> Table {
    let names = Vec::from_iter(ids.iter().map(|id| format!("p{id:05}")));
    Table::new().with_labels("id", names.iter().map(String::as_str)).unwrap()
}

async fn a_balanced_design_gives_the_analysis_of_variance(engine: Engine) {
    let (rng, [each, groups]) = (&mut Rng::with_seed(1), [4, 3000]);
    let y = random(rng, (each, groups)) + 0.1 * random(rng, groups) + 5.0;
    let means = y.mean_axis(Axis(0)).unwrap();
    let (within, between) = (y.var_axis(Axis(0), 1.0).mean().unwrap(), each as f64 * means.var(1.0));
    let table =
        people(&Vec::from_iter((0..each * groups).map(|i| i % groups))).with_numbers("y", y.clone()).unwrap();
    let fit = fitted(&engine, &model(&table, "y ~ s(id, bs='re')", "gaussian", None).unwrap()).await;

    assert!(
        fit.execution.ops.contains_key("arrow-forward")
            && fit.covariance.len() == 1
            && fit.beta.len() == 1 + groups
    );
    assert_near("within", fit.scale, within, 1e-6);
    assert_near("between", fit.variances["s(id)"], (between - within) / each as f64, 1e-6);
    assert_near("error", fit.parametric[0].se, (between / y.len() as f64).sqrt(), 1e-7);
    let shrunk = (&means - fit.beta[0]) * (1.0 - within / between) + fit.beta[0];
    assert_close("effects", eta(&fit).slice(s![groups..2 * groups]), shrunk.view(), 1e-6);

    let new =
        fit.predictor.unwrap().predict(&engine, people(&[99_999, 7]), &Wanted::default()).await.unwrap();
    assert_near("a new level", new.fitted.eta[0], fit.beta[0], 1e-12);
    assert_near("its error", new.fitted.eta_se[0], fit.parametric[0].se, 1e-12);
    assert_near("a known one", new.fitted.eta[1], shrunk[7], 1e-5);
    assert_eq!(new.new_levels["s(id)"], 1);
}

async fn intercepts_and_slopes_equal_the_dense_fit(engine: Engine) {
    const GROUPS: usize = 160;
    for family in ["gaussian", "binomial(probit)", "negbin"] {
        let rng = &mut Rng::with_seed(2);
        let ids = Vec::from_iter(
            (0..1500).map(|i| if i < GROUPS { i } else { rng.usize(..GROUPS) * (i % 5).min(1) }),
        );
        let (t, effects, weights) = (
            random(rng, ids.len()),
            random(rng, (GROUPS, 2)),
            Array1::from_shape_fn(ids.len(), |i| (1 + i % 2) as f64),
        );
        let mean = |i: usize| 0.4 + effects[[ids[i], 0]] + (0.5 + effects[[ids[i], 1]]) * t[i];
        let y = Array1::from_shape_fn(ids.len(), |i| {
            response(rng, &family.replace("negbin", "poisson"), mean(i))
                * if family == "negbin" { 4.0 } else { 1.0 }
        });
        let columns = [("y", &y), ("t", &t), ("w", &weights)];
        let table = columns
            .into_iter()
            .fold(people(&ids), |table, (name, values)| table.with_numbers(name, values.clone()).unwrap());
        let grouped = fitted(
            &engine,
            &crate::fits::by_laplace(&table, "y ~ t + s(id, bs='re') + s(t, id, bs='re')", family, Some("w"))
                .unwrap(),
        )
        .await;

        let part = |j: usize| (j + GROUPS - 2) / GROUPS;
        let x = Array2::from_shape_fn((ids.len(), 2 + 2 * GROUPS), |(i, j)| match part(j) {
            0 => t[i].powi(j as i32),
            own => f64::from(ids[i] == (j - 2) % GROUPS) * t[i].powi(own as i32 - 1),
        });
        let mut matrices = Matrices::new(x, y);
        matrices.weights = Some(weights);
        matrices.penalties.extend([1, 2].map(|own| {
            Array2::from_diag(&Array1::from_shape_fn(2 + 2 * GROUPS, |j| f64::from(part(j) == own)))
        }));
        let dense = fitted(&engine, &Model::from_matrices(matrices, family.parse().unwrap()).unwrap()).await;

        assert_near(family, grouped.reml, dense.reml, 1e-6);
        assert_near(family, grouped.edf_total, dense.edf_total, 2e-3);
        assert_close(family, ArrayView1::from(&grouped.beta), ArrayView1::from(&dense.beta), 1e-4);
        let [got, want] =
            [&grouped, &dense].map(|fit| ArrayView1::from(&fit.fitted.as_ref().unwrap().eta_se));
        assert_close(family, got, want, 1e-4);
    }
}

on_every_backend!(
    a_balanced_design_gives_the_analysis_of_variance,
    intercepts_and_slopes_equal_the_dense_fit
);

#[tokio::test]
async fn whole_numbers_are_taken_for_levels_with_a_warning() {
    let rng = &mut Rng::with_seed(3);
    let (ids, y) = (Vec::from_iter((0..600).map(|i| i % 200)), random(rng, 600));
    let table = people(&ids)
        .with_numbers("code", ids.iter().map(|&id| id as f64))
        .unwrap()
        .with_numbers("y", y)
        .unwrap();
    let with = async |formula| fitted(&cpu(), &model(&table, formula, "gaussian", None).unwrap()).await;
    let (coded, named) = (with("y ~ s(code, bs='re')").await, with("y ~ s(id, bs='re')").await);
    assert_eq!(coded.reml, named.reml);
    assert!(coded.warnings[0].contains("`code` are taken for levels") && named.warnings.is_empty());

    let new = Table::new().with_labels("code", ["007", "stranger"]).unwrap();
    let prediction =
        coded.predictor.as_ref().unwrap().predict(&cpu(), new, &Wanted::default()).await.unwrap();
    assert_eq!(prediction.new_levels["s(code)"], 1);
    assert_near("a padded number", prediction.fitted.eta[0], eta(&coded)[7], 1e-12);
    let alone = people(&[0, 1, 2]).with_numbers("y", [1.0, 5.0, 2.0]).unwrap();
    assert!(
        model(&alone, "y ~ s(id, bs='re')", "gaussian", None)
            .unwrap_err()
            .to_string()
            .contains("one row in each")
    );
}

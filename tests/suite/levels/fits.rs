//! Whole fits: against the dense structure, against integrals on a grid, at their criterion's minimum, and by every route.

use fitgraph::{
    Concern, Engine,
    fit::{Fit, Predictor, Wanted},
    table::Table,
};
use ndarray::{Array1, Array2, ArrayView1};

use super::visits;
use crate::{
    calibration::fit_all,
    families::assert_is_at_a_minimum,
    fits::{by_laplace, eta, fitted, model},
    support::*,
};

fn errors(fit: &Fit) -> ArrayView1<'_, f64> {
    ArrayView1::from(&fit.fitted.as_ref().unwrap().eta_se)
}

#[tokio::test]
async fn crossed_and_nested_fits_equal_the_dense_ones() {
    let table = visits(1020, 3);
    for (response, family) in [("y", "gaussian"), ("case", "binomial(probit)"), ("count", "negbin")] {
        let formula =
            format!("{response} ~ s(x, bs='cr') + (1 | id) + (1 | family) + (1 | item) + (1 | site)");
        let sparse = fitted(&cpu(), &by_laplace(&table, &formula, family, None).unwrap()).await;
        // In two halves with one variance, `family` has few enough levels to stay in the design.
        let formula =
            format!("{response} ~ s(x, bs='cr') + s(id, bs='re') + s(item, bs='re') + s(site, bs='re')");
        let halves = "+ s(factor(floor(family / 2)), by=factor(family - 2 * floor(family / 2)), bs='re')";
        let model = by_laplace(&table, &(formula + halves), family, None).unwrap();
        let mut options = fitgraph::fit::Options::default();
        options.fitted = true;
        let labels =
            Vec::from_iter(model.terms().penalties().iter().map(|penalty| penalty.label().to_owned()));
        options.sp = labels[labels.len() - 2..]
            .iter()
            .map(|label| (label.clone(), sparse.sp["(1 | family)"]))
            .collect();
        let dense = fitgraph::fit::fit(&cpu(), &model, &options).await.unwrap();
        assert_eq!(
            [&sparse, &dense].map(|fit| fit.execution.ops.contains_key("sparse-border")),
            [true, false]
        );
        assert_near(family, sparse.reml, dense.reml, 1e-5);
        assert_near(family, sparse.edf_total, dense.edf_total, 0.02);
        assert_close(family, eta(&sparse), eta(&dense), 1e-4);
        assert_close(family, errors(&sparse), errors(&dense), 1e-3);
        // Hardly any of these pairs have met, so a level's covariance with the mean of the other factor stands for theirs.
        let items = Vec::from_iter(table.numbers("item").unwrap().iter().map(|item| (item + 5.0) % 200.0));
        let others = ["x", "id", "family", "site"]
            .into_iter()
            .fold(Table::new().with_numbers("item", items).unwrap(), |others, name| {
                others.with_numbers(name, table.numbers(name).unwrap().to_vec()).unwrap()
            });
        let predict = async |fit: &Fit| {
            let predictor = fit.predictor.as_ref().unwrap();
            Array1::from(
                predictor.predict(&cpu(), others.clone(), &Wanted::default()).await.unwrap().fitted.eta_se,
            )
        };
        let gaps = (predict(&sparse).await / predict(&dense).await - 1.0).abs();
        assert!(gaps.mean().unwrap() < 0.01, "{family}: {gaps}");
        assert_near(family, sparse.parametric[0].se, dense.parametric[0].se, 1e-5);
    }
}

#[tokio::test]
async fn each_fit_is_at_a_minimum_of_its_criterion() {
    let table = visits(400, 4);
    for (formula, family) in [
        ("y ~ s(x, bs='cr') + (time | id) + (1 | item)", "gaussian"),
        ("y ~ s(x, bs='cr') + s(time, id, bs='fs', k=4)", "gaussian"),
        ("I(count + 0.5) ~ s(x, bs='cr') + (time | id) + (1 | family)", "gamma"),
        ("case ~ s(x, bs='cr') + (1 | id) + (1 | family) + (1 | item)", "binomial"),
        ("case ~ s(x, bs='cr') + (time || id)", "binomial(probit)"),
    ] {
        let model = || model(&table, formula, family, None).unwrap();
        assert_is_at_a_minimum(&fitted(&cpu(), &model()).await, |_| model()).await;
    }
}

/// With the variance fixed, the criterion is the marginal likelihood with Laplace's method for the coefficients.
async fn quadrature_gives_the_marginal_likelihood_and_its_curvature(engine: Engine) {
    let table = visits(200, 9);
    let fit = fitted(
        &engine,
        &model(&table, "case ~ x + time + s(id, bs='re', sp=0.2)", "binomial", None).unwrap(),
    )
    .await;
    let [y, x, time] = ["case", "x", "time"].map(|name| table.numbers(name).unwrap());
    let minus_log = |beta: Array1<f64>| {
        let density = |person: usize, u: f64| {
            let eta = |i: usize| beta[0] + beta[1] * x[i] + beta[2] * time[i] + 5f64.sqrt() * u;
            (-0.5
                * (u * u
                    + (9 * person..9 * person + 9).map(|i| deviance("binomial", y[i], eta(i))).sum::<f64>()))
            .exp()
        };
        let integral = |person| (-80..=80).map(|i| density(person, f64::from(i) / 10.0)).sum::<f64>() / 10.0;
        -(0..200).map(|person| (integral(person) / std::f64::consts::TAU.sqrt()).ln()).sum::<f64>()
    };
    let beta = Array1::from(fit.beta[..3].to_vec());
    let at = |steps: [(usize, f64); 2]| {
        let mut moved = beta.clone();
        steps.into_iter().for_each(|(j, by)| moved[j] += 1e-3 * by);
        minus_log(moved)
    };
    let bend = |(j, l)| {
        [(1.0, 1.0), (-1.0, -1.0), (1.0, -1.0), (-1.0, 1.0)]
            .map(|(a, b)| a * b * at([(j, a), (l, b)]))
            .iter()
            .sum::<f64>()
            / 4e-6
    };
    let (covariance, log_det) = invert(Array2::from_shape_fn((3, 3), bend).view());
    for (j, term) in fit.parametric.iter().enumerate() {
        assert_near(
            "the slope, in errors",
            term.se * (at([(j, 1.0), (j, 0.0)]) - at([(j, -1.0), (j, 0.0)])) / 2e-3,
            0.0,
            1e-3,
        );
        assert_near("the error", term.se / covariance[[j, j]].sqrt(), 1.0, 1e-3);
    }
    assert_near(
        "reml",
        fit.reml,
        minus_log(beta.clone()) + 0.5 * log_det - 1.5 * std::f64::consts::TAU.ln(),
        5e-3,
    );
}

#[tokio::test]
async fn a_response_that_hardly_changes_within_a_group_converges_or_says_why_not() {
    let column = |is_case: fn(usize, usize) -> bool| (0..1600).map(move |i| f64::from(is_case(i / 4, i % 4)));
    let table = [
        ("fixed", column(|id, _| id % 2 == 0)),
        ("onset", column(|id, visit| visit + 3 > id % 9)),
        ("steady", column(|id, visit| (id % 2 == 0) != (id % 13 == 0 && id / 13 % 4 == visit))),
    ]
    .into_iter()
    .fold(visits(400, 4), |table, (name, values)| table.with_numbers(name, values).unwrap());
    let model = |formula| model(&table, formula, "binomial", None).unwrap();
    let steady = || model("steady ~ s(x, bs='cr') + (1 | id)");
    assert_is_at_a_minimum(&fitted(&cpu(), &steady()).await, |_| steady()).await;
    for formula in ["fixed ~ x + (1 | id)", "onset ~ floor(time) + s(x, bs='cr') + (1 | id)"] {
        let fit = fitgraph::fit::fit(&cpu(), &model(formula), &Default::default()).await.unwrap();
        let concerns = Vec::from_iter(fit.warnings.iter().map(|warning| warning.concern));
        assert!(!fit.converged && concerns == [Concern::Separation], "{formula}: {:?}", fit.warnings);
        assert!(fit.parametric.iter().all(|term| term.p.is_nan()));
    }
    // So far out, the coefficients and their errors only grow in proportion to the effects.
    let error = async |sd: f64| {
        let formula = format!("onset ~ floor(time) + x + s(id, bs='re', sp={})", sd.powi(-2));
        let model = crate::fits::model(&table, &formula, "binomial", None).unwrap();
        fitted(&cpu(), &model).await.parametric[0].se / sd
    };
    assert_near("the error, for its effects", error(100.0).await / error(60.0).await, 1.0, 0.01);
}

const KINDS: [(&str, &str); 5] = [
    ("y ~ s(x) + (time | id) + (1 | family) + (time | site) + (1 | item)", "gaussian"),
    ("y ~ x + s(time, id, bs='fs', k=4)", "gaussian"),
    ("case ~ s(x) + (1 | id) + (1 | item)", "binomial"),
    ("count ~ x + (time | id)", "negbin"),
    ("grade ~ x + (1 | id)", "ocat"),
];

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_each_fit_equals_the_cpus() {
    let (engine, table) = (gpu_builder().build().unwrap(), std::sync::Arc::new(visits(400, 4)));
    let mut checks = tokio::task::JoinSet::new();
    for (formula, family) in KINDS {
        let (engine, model) = (engine.clone(), model(&table, formula, family, None).unwrap());
        checks.spawn(async move {
            let [got, want] = [fitted(&engine, &model).await, fitted(&cpu(), &model).await];
            assert_near(formula, got.reml, want.reml, 1e-4);
            assert_close(formula, eta(&got), eta(&want), 1e-4);
            assert_close(formula, errors(&got), errors(&want), 1e-3);
        });
    }
    checks.join_all().await;
}

#[tokio::test]
async fn a_saved_model_predicts_its_own_fitted_values_from_its_terms() {
    let (table, folder) = (visits(400, 4), tempfile::tempdir().unwrap());
    let path = folder.path().join("model.json");
    for (formula, family) in KINDS {
        let fit = fitted(&cpu(), &model(&table, formula, family, None).unwrap()).await;
        fit.predictor.as_ref().unwrap().save(&path).unwrap();
        let (loaded, mut wanted) = (Predictor::load(&path).unwrap(), Wanted::default());
        wanted.terms = true;
        let got = loaded.predict(&cpu(), table.clone(), &wanted).await.unwrap();
        assert_close(formula, ArrayView1::from(&got.fitted.eta), eta(&fit), 1e-10);
        assert_close(formula, ArrayView1::from(&got.fitted.eta_se), errors(&fit), 1e-8);
        let total = got
            .terms
            .values()
            .fold(Array1::<f64>::zeros(1600), |sum, [part, _]| sum + ArrayView1::from(part));
        assert_close(formula, total.view(), eta(&fit), 1e-10);
        loaded.plot(&folder.path().join("effects.svg")).unwrap();
    }
}

#[tokio::test]
async fn an_excluded_term_leaves_the_others_and_needs_no_column() {
    let table = visits(400, 4);
    for (terms, excluded, has_id) in [
        ("(time | id) + (1 | site)", &["id", "1|site"][..], false),
        ("(time || id) + (1 | site)", &["(1 | id)"], true),
        ("(time || id) + (time | site)", &["(0+time|id)", "site"], true),
    ] {
        let model = fitted(&cpu(), &model(&table, &format!("y ~ x + {terms}"), "gaussian", None).unwrap())
            .await
            .predictor
            .unwrap();
        let mut wanted = Wanted::default();
        wanted.terms = true;
        let whole = model.predict(&cpu(), table.clone(), &wanted).await.unwrap();
        let model = excluded.iter().try_fold(model, |model, name| model.excluding(name)).unwrap();
        assert_eq!(model.columns().any(|name| name == "id"), has_id);
        let few = model.columns().fold(Table::new(), |few, name| {
            few.with_numbers(name, table.numbers(name).unwrap().to_vec()).unwrap()
        });
        let got = model.predict(&cpu(), few, &wanted).await.unwrap();
        let kept = Vec::from_iter(
            got.terms.iter().filter(|(_, [part, _])| part[0] != 0.0).map(|(label, _)| &whole.terms[label][0]),
        );
        assert_eq!((kept.len() + excluded.len(), got.new_levels.len()), (whole.terms.len(), 0), "{terms}");
        let want =
            kept.into_iter().fold(Array1::<f64>::zeros(1600), |sum, part| sum + ArrayView1::from(part));
        assert_close(terms, ArrayView1::from(&got.fitted.eta), want.view(), 1e-10);
    }
}

async fn traits_are_fitted_as_they_are_alone(engine: Engine) {
    let mut table = visits(400, 4);
    let names = ["a", "b", "c"].map(String::from);
    for (k, name) in names.iter().enumerate() {
        let cases = table.numbers("grade").unwrap().iter().enumerate();
        let cases = Vec::from_iter(
            cases.map(|(i, &grade)| if k == 1 && i % 9 < 5 { f64::NAN } else { f64::from(grade > k as f64) }),
        );
        table = table.with_numbers(name, cases).unwrap();
    }
    let terms = "~ x + (1 | id) + (1 | item)";
    for (name, together) in fit_all(&engine, &table, terms, None, &names).await {
        let alone =
            fitted(&cpu(), &model(&table, &format!("{name} {terms}"), "binomial", None).unwrap()).await;
        assert_near(&name, together.reml, alone.reml, 2e-3);
        assert_near(&name, together.parametric[1].se, alone.parametric[1].se, 1e-4);
    }
}

cases!(quadrature_gives_the_marginal_likelihood_and_its_curvature: cpu_builder().build().unwrap(); on_gpu: gpu_builder().build().unwrap());
cases!(traits_are_fitted_as_they_are_alone: cpu_builder().build().unwrap(); on_gpu: gpu_builder().build().unwrap());

#[tokio::test]
async fn the_origin_and_the_unit_of_a_slope_change_no_fit() {
    let table = visits(300, 5);
    let fit = async |slope: &str| {
        fitted(&cpu(), &model(&table, &format!("y ~ time + ({slope} | id)"), "gaussian", None).unwrap()).await
    };
    let (got, want) = (fit("I(1e4 * time + 2e7)").await, fit("time").await);
    assert_near("reml", got.reml, want.reml, 1e-6);
    assert_close("eta", eta(&got), eta(&want), 1e-5);
    assert_near("sd", 1e4 * got.random["id"].sd[1].estimate, want.random["id"].sd[1].estimate, 1e-5);
}

#[tokio::test]
async fn a_singular_covariance_is_an_ordinary_result() {
    let table = visits(300, 5);
    for (response, family) in [("y", "gaussian"), ("case", "binomial")] {
        // Two levels cannot span three effects.
        let formula = format!("{response} ~ x + (x + time | floor(site / 3))");
        let fit = fitted(&cpu(), &model(&table, &formula, family, None).unwrap()).await;
        assert!(fit.random[0].is_singular && fit.warnings.is_empty(), "{fit}");
        assert!(fit.to_string().contains("on the boundary"));
    }
}

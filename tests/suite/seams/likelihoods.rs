//! Families that the crate does not have.

use std::collections::BTreeMap;

use fastrand::Rng;
use fitgraph::{
    Engine, Error, Family, GpuError, Inputs,
    fit::{Fit, Options, Predictor, Wanted, fit_traits},
    graph::Graph,
    likelihood::{Derivatives, Description, Likelihood, Parameter, Row, Support},
    model::{Cohort, Formula, Model},
    table::Table,
};
use ndarray::{Array2, Array3, ArrayView1};

use super::inverse_gaussian::InverseGaussian;
use crate::{
    fits::{eta, fitted},
    support::*,
};

const SMOOTHS: &str = "~ s(x, bs='cr') + s(z, bs='cr', k=6)";

fn family() -> Family {
    Family::new(InverseGaussian).unwrap()
}

/// Numbers that R can make too: with `i <- 1:n` and `u <- function(p, i) (i^2 * sqrt(p)) %% 1`.
fn table(n: usize) -> Table {
    let u = |prime: f64, i: usize| ((i * i) as f64 * prime.sqrt()).fract();
    let column = |of: &dyn Fn(usize) -> f64| Vec::from_iter((1..=n).map(of));
    let eta = |i| (4.0 * u(2.0, i)).sin() + u(3.0, i).powi(2) + 0.8 * u(5.0, i % 300);
    let noise = |i| u(7.0, i) + u(11.0, i) + u(13.0, i) - 1.5;
    let ids = Vec::from_iter((1..=n).map(|i| format!("g{:03}", i % 300)));
    let columns = [
        ("x", column(&|i| u(2.0, i))),
        ("z", column(&|i| u(3.0, i))),
        ("y", column(&|i| (eta(i) + 0.6 * noise(i)).exp())),
        ("other", column(&|i| (0.5 * eta(i) - 0.4 * noise(i)).exp())),
    ];
    let table = Table::new().with_labels("id", ids.iter().map(String::as_str)).unwrap();
    columns.into_iter().fold(table, |table, (name, values)| table.with_numbers(name, values).unwrap())
}

fn model(table: &Table, formula: &str) -> Model {
    Model::from_formula(table, &formula.parse().unwrap(), family(), None).unwrap()
}

/// Against mgcv 1.9-4's `gam(…, family = inverse.gaussian("log"), method = "REML")`. The second is large enough for the
/// surrogate, and the third has enough levels for Arrow-Schur.
async fn a_new_family_is_fitted_by_reml(engine: Engine) {
    for (rows, more, op, [reml, edf, scale, first_eta, first_se]) in [
        (1500, "", "pirls-pass", [2559.518260, 10.7403, 0.05354259, 2.0045647, 0.0380705]),
        (12000, "", "quadratic-pass", [20297.756098, 13.6124, 0.05169477, 2.0079455, 0.0154688]),
        (
            1500,
            " + s(id, bs='re')",
            "arrow-forward",
            [2375.240505, 241.8291, 0.02929436, 1.7159184, 0.1047072],
        ),
    ] {
        let fit = fitted(&engine, &model(&table(rows), &format!("y {SMOOTHS}{more}"))).await;
        assert!(fit.execution.ops.contains_key(op), "{op}");
        assert_near(op, fit.reml, reml, 1e-5);
        assert_near(op, fit.edf_total, edf, 2e-3);
        assert_near(op, fit.scale, scale, 1e-5 * scale);
        assert_near(op, eta(&fit)[0], first_eta, 1e-5);
        assert_near(op, fit.fitted.unwrap().eta_se[0], first_se, 1e-4 * first_se);
    }
}

async fn a_new_family_serves_many_traits_and_a_saved_model(engine: Engine) {
    let table = table(1500);
    let terms = format!("{SMOOTHS} + s(id, bs='re')");
    let cohort = Cohort::new(&table, &terms.parse().unwrap(), family(), None).unwrap();
    let traits = ["y", "other"].map(|name| table.clone().take_trait(name));
    let mut fits = BTreeMap::<String, Fit>::new();
    let keep = |name: &str, fit: fitgraph::Result<Fit>| fit.map(|fit| drop(fits.insert(name.into(), fit)));
    fit_traits(&engine, &cohort, traits.into_iter(), &Options::default(), keep).await.unwrap();

    let single = fitted(&engine, &model(&table, &format!("other {terms}"))).await;
    assert_near("reml", fits["other"].reml, single.reml, 1e-7);

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.json");
    single.predictor.as_ref().unwrap().save(&path).unwrap();
    let refusal = Predictor::load(&path).unwrap_err().to_string();
    assert!(refusal.contains("needs a family that is not built in"), "{refusal}");
    let loaded = Predictor::load_with(&path, &family()).unwrap();
    let predicted = loaded.predict(&engine, table, &Wanted::default()).await.unwrap().fitted.mu;
    assert_close("mu", ArrayView1::from(&predicted), eta(&single).exp().view(), 1e-10);
}

/// A Gaussian with predictors for its mean and for the logarithm of its standard deviation.
#[derive(Default)]
struct LocationScale {
    has_cuda: bool,
    unused: Vec<Parameter>,
}

impl Likelihood for LocationScale {
    fn describe(&self) -> Description {
        let links = vec!["identity".into(), "log".into()];
        Description {
            links,
            parameters: self.unused.clone(),
            ..Description::new("location-scale", "", Support::Real)
        }
    }

    fn derivatives(&self, row: Row<'_>, out: &mut Derivatives<'_>) {
        let w = (-2.0 * row.eta[1]).exp();
        let e = row.y[0] - row.eta[0];
        out.deviance = w * e * e + 2.0 * row.eta[1];
        out.score.copy_from_slice(&[w * e, w * e * e - 1.0]);
        out.observed.copy_from_slice(&[w, 2.0 * w * e, 2.0 * w * e * e]);
        out.expected.copy_from_slice(&[w, 0.0, 2.0]);
        out.slope.copy_from_slice(&[0.0, -2.0 * w, -2.0 * w, -4.0 * w * e, -4.0 * w * e, -4.0 * w * e * e]);
    }

    fn start(&self, row: Row<'_>, eta: &mut [f64]) {
        eta.copy_from_slice(&[row.y[0], 0.0]);
    }

    fn mean(&self, eta: &[f64], gradient: &mut [f64]) -> f64 {
        gradient.copy_from_slice(&[1.0, 0.0]);
        eta[0]
    }

    fn cuda(&self) -> Option<String> {
        let text = "
            inline Derivatives derivatives(const Row& row) {
                const double w = exp(-2 * row.eta[1]), e = row.y[0] - row.eta[0];
                return {w * e * e + 2 * row.eta[1], {w * e, w * e * e - 1}, {w, 2 * w * e, 2 * w * e * e}, {w, 0, 2},
                        {0, -2 * w, -2 * w, -4 * w * e, -4 * w * e, -4 * w * e * e}};
            }
            inline void start(const Row& row, double* eta) { eta[0] = row.y[0], eta[1] = 0; }
        ";
        self.has_cuda.then(|| text.into())
    }
}

fn row_terms(has_cuda: bool) -> Graph {
    crate::families::row_terms(&Family::new(LocationScale { has_cuda, ..Default::default() }).unwrap())
}

/// For two fits: y, the prior weights and η.
fn rows() -> (Array2<f64>, Array2<f64>, Array3<f64>) {
    let rng = &mut Rng::with_seed(1);
    let n = 5000;
    (random(rng, (2, n)), random(rng, (2, n)).mapv(|weight| weight.max(0.0)), random(rng, (2, 2, n)))
}

pub fn jobs() -> [(Graph, Inputs); 2] {
    let (y, weights, eta) = rows();
    let pass = cpu().library().graph("pass").unwrap().with_family(&family());
    let on_one_column = Inputs::new().with("x", Array2::<f64>::ones((5000, 1))).with("y", y.exp());
    [
        (row_terms(true), Inputs::new().with("y", y).with("weights", weights).with("eta", eta)),
        (pass, on_one_column.with("beta", Array2::<f64>::zeros((2, 1)))),
    ]
}

async fn each_term_of_two_predictors_is_in_its_place(engine: Engine) {
    let family = Family::new(LocationScale { has_cuda: true, ..Default::default() }).unwrap();
    crate::families::differences_match(&engine, family, 5000).await;
}

on_cpu_and_gpu!(
    a_new_family_is_fitted_by_reml,
    a_new_family_serves_many_traits_and_a_saved_model,
    each_term_of_two_predictors_is_in_its_place
);

#[tokio::test]
#[ignore = "needs a GPU"]
async fn on_gpu_a_family_with_no_cuda_form_is_refused() {
    let [(_, inputs), _] = jobs();
    let error = gpu_builder().build().unwrap().run(&row_terms(false), inputs).await.unwrap_err();
    assert!(matches!(error, Error::Gpu(GpuError::NoGpuForm { .. })), "{error}");
}

#[tokio::test]
async fn two_predictors_by_hand_give_the_fit_of_gaulss() {
    let formula = format!("y {SMOOTHS}").parse::<Formula>().unwrap().with_predictor(SMOOTHS).unwrap();
    let of = async |family| {
        fitted(&cpu(), &Model::from_formula(&table(1500), &formula, family, None).unwrap()).await
    };
    let got = of(Family::new(LocationScale::default()).unwrap()).await;
    assert_close("eta", eta(&got), eta(&of("gaulss".parse().unwrap()).await), 1e-5);
}

#[test]
fn a_parameter_must_start_where_it_has_a_logarithm() {
    for (support, start) in
        [(Support::Between(-2.0, 2.0), -1.0), (Support::NonNegative, 0.0), (Support::Between(1.0, 2.0), 3.0)]
    {
        let unused = vec![Parameter { name: "skew".into(), support, start: Some(start) }];
        let refusal = Family::new(LocationScale { has_cuda: false, unused }).unwrap_err().to_string();
        assert!(refusal.starts_with("`skew` starts at"), "{refusal}");
    }
}

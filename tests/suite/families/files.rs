//! Likelihood files, against the families that are built in, and on each device.

use fastrand::Rng;
use fitgraph::{
    Engine, Family, Inputs,
    fit::{Options, fit},
    model::Model,
    table::Table,
};
use ndarray::{Array2, ArrayView1};

use super::{differences_match, row_terms};
use crate::support::*;

const RESULTS: [&str; 4] = ["deviance", "score", "weight", "slope"];
const ROWS: usize = 4500;

pub fn file(predictors: &str, more: &str, loglik: &str) -> String {
    format!(
        "fitgraph_likelihood = 1\nname = 'mine'\ndata = ['y']\npredictors = [{predictors}]\n{more}\nloglik = '''\n{loglik}\n'''"
    )
}

async fn a_file_has_the_derivatives_of_the_same_family_built_in(engine: Engine) {
    let rng = &mut Rng::with_seed(1);
    let eta = 6.0 * random(rng, (2, ROWS));
    let binary = random(rng, (2, ROWS)).mapv(|u| f64::from(u > 0.0));
    let counts = random(rng, (2, ROWS)).mapv(|u| (9.0 * u).abs().floor());
    let weights = random(rng, (2, ROWS)).mapv(|u| u.max(0.0));
    for (name, y, loglik) in [
        ("binomial(probit)", &binary, "ifelse(y == 1, log(pnorm(eta)), log(1 - pnorm(eta)))"),
        ("binomial(cloglog)", &binary, "h = exp(eta); y * log(1 - exp(-h)) - (1 - y) * h"),
        (
            "negbin(2.5)",
            &counts,
            "size = 2.5; p = plogis(eta - log(size))\nlchoose(y + size - 1, y) + y * log(p) + size * log(1 - p)",
        ),
    ] {
        let inputs =
            Inputs::new().with("y", y.clone()).with("weights", weights.clone()).with("eta", eta.clone());
        let family = Family::from_toml(&file("'eta'", "", loglik)).unwrap();
        let got = engine.run(&row_terms(&family), inputs.clone()).await.unwrap();
        let want = cpu().run(&row_terms(&name.parse().unwrap()), inputs).await.unwrap();
        // A count's deviance leaves out its saturated likelihood.
        for result in &RESULTS[usize::from(*y == counts)..] {
            let [got, want] =
                [&got, &want].map(|outputs| ArrayView1::from(outputs.slice::<f64>(result).unwrap()));
            assert_close(&format!("{name}: {result}"), got, want, 1e-9);
        }
    }
}

/// Three predictors, through every function whose derivatives need a helper.
pub fn tangled() -> Family {
    let loglik = "shape = exp(b) * sigmoid(a)\n\
        lbeta(shape, 2 + c^2) + digamma(3 * a * b + 4) + trigamma(c / 3 - 0.5) + log1mexp(softplus(a - c)) +\n\
        log_normcdf(20 * a * y) + sqrt(max(b, 0) + 1) * tanh(c) + ifelse(y > 0, (y + 0.5)^a, abs(b))";
    Family::from_toml(&file("'a', 'b', 'c'", "", loglik)).unwrap()
}

async fn each_function_has_its_derivatives(engine: Engine) {
    differences_match(&engine, tangled(), 300).await;
}

async fn an_infinite_weight_leaves_the_score_finite(engine: Engine) {
    let family = Family::from_toml(&file("'eta'", "", "eta - eta^1.5")).unwrap();
    let one = |eta: f64| Array2::from_elem((1, 1), eta);
    let inputs = Inputs::new().with("y", one(5.0)).with("weights", one(1.0)).with("eta", one(0.0));
    let outputs = engine.run(&row_terms(&family), inputs).await.unwrap();
    assert_eq!(["score", "weight"].map(|name| outputs.slice::<f64>(name).unwrap()[0]), [1.0, f64::INFINITY]);
}

on_cpu_and_gpu!(
    an_infinite_weight_leaves_the_score_finite,
    a_file_has_the_derivatives_of_the_same_family_built_in,
    each_function_has_its_derivatives
);

#[test]
fn a_file_as_windows_saves_it_gives_the_same_code() {
    let text = include_str!("../../fixtures/seeds/likelihood/weibull.toml");
    let code = |text: &str| Family::from_toml(text).unwrap().likelihood().cuda().unwrap();
    assert_eq!(code(&format!("\u{feff}{}", text.replace('\n', "\r\n"))), code(text));
    assert!(!code(text).contains("log_shape") && !code(text).contains("hazard"));
}

#[test]
fn a_bad_file_is_refused_with_its_line_and_column() {
    let plain = |loglik: &str| file("'eta'", "", loglik);
    let deep = format!("{}eta{}", "(".repeat(33), ")".repeat(33));
    let many = Vec::from_iter((0..32).map(|i| format!("p{i}")));
    let tangled = (0..40).fold(format!("z = {}", many.join(" * ")), |text, i| {
        text + &format!("\nz{} = lgamma(z{}) * p{}", "_".repeat(i + 1), "_".repeat(i), i % 32)
    });
    for (text, want) in [
        (
            plain("z = y - eta # é\n  -z^2 + zz"),
            "at line 8, column 10: `zz` is not defined; did you mean `z`?",
        ),
        (plain("z = y - eta\n-z^2 + zz").replace('\n', "\r\n"), "at line 8, column 8: `zz`"),
        (plain("y * (eta +\n  * 2)"), "at line 8, column 3: expected a value, but found `*`"),
        (plain("y * eta\n- exp(eta)"), "at line 7, column 1: each line but the last must define a name"),
        (plain("y = 2\ny * eta"), "at line 7, column 1: `y` already has a meaning"),
        (plain("pnorm(eta, log.p = TRUE)"), "no argument has a name, such as `log.p`"),
        (plain("lgama(eta)"), "at line 7, column 1: there is no function `lgama`; did you mean `lgamma`?"),
        (plain("eta; asm(\"trap;\")"), "at line 7, column 1: each line"),
        (plain("y^2"), "at line 4, column 15: `loglik` does not depend on `eta`"),
        (plain("# nothing"), "at line 6, column 10: this is empty"),
        (plain(&deep), "over 32 levels deep"),
        (plain(&"eta + ".repeat(4000)), "is over 20000 bytes long"),
        (file(&format!("'{}'", many.join("', '")), "", &tangled), "takes over 200000 operations"),
        (file("'pi'", "", "pi"), "`pi` already has a meaning"),
        (file("", "", "y"), "has 0 predictors"),
        (file("'eta'", "valid = { z = 'positive' }", "eta"), "at line 5, column 11: `z` is not in `data`"),
        (file("'eta'", "parameter = { a = 1 }", "eta"), "at line 5, column 1: unknown field `parameter`"),
        (plain("eta").replace("= 1", "= 2"), "has format 2, and this release reads 1"),
    ] {
        let refusal = Family::from_toml(&text).unwrap_err().to_string();
        assert!(refusal.contains(want), "{refusal}\nis not\n{want}");
    }
}

#[tokio::test]
async fn data_that_a_file_does_not_allow_are_refused() {
    let family =
        Family::from_toml(&file("'eta'", "valid = { y = 'positive' }", "-y * exp(eta) + eta")).unwrap();
    let ones = Array2::<f64>::ones((1, 3));
    let inputs = Inputs::new()
        .with("y", ndarray::array![[1.0, 0.0, 2.0]])
        .with("weights", ones.clone())
        .with("eta", ones);
    let refusal = cpu().run(&row_terms(&family), inputs).await.unwrap_err().to_string();
    assert!(refusal.contains("above 0, for the mine family"), "{refusal}");
}

#[tokio::test]
async fn a_row_that_is_not_finite_at_the_start_is_named() {
    let family = Family::from_toml(&file("'eta'", "", "-(log(y) - eta)^2")).unwrap();
    let table = Table::new().with_numbers("y", [1.0, 2.0, -3.0, 4.0]).unwrap();
    let model = Model::from_formula(&table, &"y ~ 1".parse().unwrap(), family, None).unwrap();
    let refusal = fit(&cpu(), &model, &Options::default()).await.unwrap_err().to_string();
    assert!(refusal.contains("a log density that is not finite in row 3"), "{refusal}");
}

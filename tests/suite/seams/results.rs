//! What a front end other than the command line needs of a fit: typed warnings and remedies, and serde.

use fitgraph::{
    Concern, Setting,
    fit::{Fit, Wanted},
    table::Table,
};

use crate::{
    fits::{fitted, model},
    support::*,
};

fn table() -> Table {
    let x = || (0..60).map(f64::from);
    let table = Table::new().with_numbers("y", x().map(|x| (0.2 * x).sin() + 0.1 * (x * x).sin())).unwrap();
    let table = table.with_numbers("dose", x().map(|x| x % 7.0)).unwrap();
    let table = table.with_numbers("twice", x().map(|x| 2.0 * (x % 7.0))).unwrap();
    table.with_numbers("status", x().map(|x| 1.0 + x % 2.0)).unwrap().with_numbers("x", x()).unwrap()
}

async fn collinear() -> Fit {
    fitted(&cpu(), &model(&table(), "y ~ dose + twice + s(x, bs='cr', k=20)", "gaussian", None).unwrap())
        .await
}

#[tokio::test]
async fn a_warning_has_its_kind_and_its_columns_as_data() {
    let [warning] = &collinear().await.warnings[..] else { panic!("there is not one warning") };
    assert_eq!((warning.concern, &*warning.subjects[0]), (Concern::Collinear, "twice"));
}

#[test]
fn an_error_has_its_remedy_as_data_and_names_no_flag() {
    let error = model(&table(), "status ~ x", "binomial", None).unwrap_err();
    let message = error.message();
    let case = message.remedies().find(|remedy| remedy.setting == Setting::Case).unwrap();
    assert_eq!((case.column.as_deref(), case.value.as_deref()), (Some("status"), Some("2")));
    assert!(!error.to_string().contains("--") && *message == error.to_string(), "{error}");
}

#[tokio::test]
async fn a_fit_comes_back_whole_from_json() {
    let fit = collinear().await;
    assert!(fit.parametric[2].p.is_nan());
    let text = serde_json::to_string(&fit).unwrap();
    let back: Fit = serde_json::from_str(&text).unwrap();
    assert_eq!(serde_json::to_string(&back).unwrap(), text);
    assert_eq!(
        (back.to_string(), &back.covariance, &back.warnings),
        (fit.to_string(), &fit.covariance, &fit.warnings)
    );
    let predict = async |fit: Fit| {
        fit.predictor.unwrap().predict(&cpu(), table(), &Wanted::default()).await.unwrap().fitted.eta
    };
    assert_eq!(predict(back).await, predict(fit).await);
}

//! Variances that the family does not give: sampling weights, and overdispersion.

use fastrand::Rng;
use fitgraph::{
    Engine,
    fit::{Options, fit},
    table::Table,
};
use ndarray::ArrayView1;

use crate::{
    calibration::fit_all,
    fits::{fitted, model},
    hard::table,
    support::*,
};

const ROWS: usize = 3000;

/// `w` and `tiny` are the same weights in two units, and `whole` is those rounded up.
fn survey() -> Table {
    let rng = &mut Rng::with_seed(1);
    let x = random(rng, ROWS).to_vec();
    let w = random(rng, ROWS).map(|u| (2.0 + 2.0 * u).exp());
    let arm = Vec::from_iter((0..ROWS).map(|row| (row % 2) as f64));
    let id = Vec::from_iter((0..ROWS).map(|row| (row / 2) as f64));
    let y = Vec::from_iter(x.iter().map(|x| response(rng, "binomial", (3.0 * x).sin() - 1.0)));
    let [tiny, whole, w] = [&w * 1e-6, w.ceil(), w].map(|own| own.to_vec());
    table([("x", &*x), ("arm", &arm), ("id", &id), ("y", &y), ("w", &w), ("tiny", &tiny), ("whole", &whole)])
}

async fn fractional_weights_give_the_sandwich(engine: Engine) {
    let table = survey();
    let [y, w] = ["y", "w"].map(|name| table.numbers(name).unwrap());
    // The variance of an arm's log odds.
    let variance = |arm: usize| {
        let sum =
            |term: &dyn Fn(f64, f64) -> f64| (arm..ROWS).step_by(2).map(|i| term(y[i], w[i])).sum::<f64>();
        let risk = sum(&|y, w| w * y) / sum(&|_, w| w);
        sum(&|y, w| (w * (y - risk)).powi(2)) / sum(&|_, w| w * risk * (1.0 - risk)).powi(2)
    };
    let want = (variance(0) + variance(1)).sqrt();
    let alone = fitted(&engine, &model(&table, "y ~ arm", "binomial", Some("w")).unwrap()).await;
    let as_trait = fit_all(&engine, &table, "~ arm", Some("w"), &["y".into()]).await;
    for fit in [&alone, &as_trait["y"]] {
        assert_near("the standard error", fit.parametric[1].se, want, 1e-6);
        assert_eq!(fit.outcomes.unwrap()[1], y.iter().sum::<f64>());
        assert!(fit.to_string().contains("sampling weights"));
    }
    let counted = fitted(&engine, &model(&table, "y ~ arm", "binomial", Some("whole")).unwrap()).await;
    assert!(!counted.has_sampling_weights && counted.parametric[1].se < 0.3 * want);
}

async fn nothing_depends_on_the_unit_of_sampling_weights(engine: Engine) {
    let with = async |weights| {
        fitted(&engine, &model(&survey(), "y ~ arm + s(x)", "binomial", Some(weights)).unwrap()).await
    };
    let (got, want) = (with("tiny").await, with("w").await);
    assert_near("sp", got.sp["s(x)"] / want.sp["s(x)"], 1.0, 1e-6);
    assert_close("beta", ArrayView1::from(&got.beta), ArrayView1::from(&want.beta), 1e-7);
    assert_close("covariance", got.covariance.view(), want.covariance.view(), 1e-7);
}

async fn only_counts_that_vary_too_much_are_called_overdispersed(engine: Engine) {
    let rng = &mut Rng::with_seed(2);
    let x = random(rng, 500).to_vec();
    for (family, left) in [("binomial", "cbind(y, 200 - y)"), ("poisson", "y")] {
        for spread in [0.0, 0.1] {
            let mut draw = || {
                let risk = 0.06 + spread * (rng.f64() - 0.5);
                (0..200).filter(|_| rng.f64() < risk).count() as f64
            };
            let y = Vec::from_iter((0..500).map(|_| draw()));
            let model = model(&table([("x", &*x), ("y", &y)]), &format!("{left} ~ x"), family, None).unwrap();
            let fit = fitted(&engine, &model).await;
            assert_eq!(
                fit.warnings.iter().any(|warning| warning.contains("overdispersed")),
                spread > 0.0,
                "{fit}"
            );
            assert!(fit.to_string().contains(" on 498.00 degrees of freedom"), "{fit}");
        }
    }
}

on_cpu_and_gpu!(
    fractional_weights_give_the_sandwich,
    nothing_depends_on_the_unit_of_sampling_weights,
    only_counts_that_vary_too_much_are_called_overdispersed
);

#[tokio::test]
async fn sampling_weights_with_many_levels_are_refused() {
    let model = model(&survey(), "y ~ arm + s(factor(id), bs='re')", "binomial", Some("w")).unwrap();
    let error = fit(&cpu(), &model, &Options::default()).await.unwrap_err().to_string();
    assert!(error.contains("cannot be fitted with sampling weights"), "{error}");
}

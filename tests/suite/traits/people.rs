//! Simulated people with traits, their fits together and alone, and what it is for two of those to agree.

use std::{collections::BTreeMap, num::NonZero};

use fastrand::Rng;
use fitgraph::{
    Engine, Family, Report, Result,
    fit::{Fit, Options, fit_traits},
    model::Cohort,
    table::Table,
};
use ndarray::ArrayView1;

use crate::{fits::model, support::*};

/// Covariates, in which `z` is missing in every 50th row.
pub struct People {
    pub table: Table,
    rng: Rng,
    pub traits: Vec<String>,
}

impl People {
    pub fn new(n: usize) -> Self {
        let mut rng = Rng::with_seed(3);
        let [mut x, mut z, noise, exposure] = [0; 4].map(|_| random(&mut rng, n));
        (x[1], x[2]) = (-1.0, 1.0);
        z.iter_mut().step_by(50).for_each(|z| *z = f64::NAN);
        let table = Table::new().with_labels("sex", (0..n).map(|i| ["f", "m"][i % 2])).unwrap();
        let table = table.with_labels("site", (0..n).map(|i| ["a", "b", "c", "d", "e"][i % 5])).unwrap();
        let (ids, weights) = ((0..n).map(|i| (i % 211) as f64), (0..n).map(|i| (i % 7) as f64));
        let mut this = Self { table, rng, traits: Vec::new() };
        let columns = [("x", x), ("z", z), ("noise", noise), ("exposure", exposure), ("id", ids.collect())];
        columns
            .into_iter()
            .chain([("w", weights.collect())])
            .for_each(|(name, values)| this.set(name, values));
        this
    }

    pub fn set(&mut self, name: &str, values: impl IntoIterator<Item = f64>) {
        self.table = std::mem::take(&mut self.table).with_numbers(name, values).unwrap();
    }

    /// Adds a trait, which differs from those before it in its effects, and is missing in the rows that it `lacks`.
    pub fn add(&mut self, family: &str, lacks: impl Fn(usize) -> bool) {
        let (k, rng) = (self.traits.len() as f64, &mut self.rng);
        let mut draw = |(i, x): (usize, &f64)| {
            let eta = 0.3 * k * ((2.0 + k) * x).sin() + 0.2 * (i % 2) as f64 + 0.5 * ((i % 211) as f64).sin();
            let y = match family.split('(').next().unwrap() {
                "negbin" => (-eta.exp() * (2.0 + k) * rng.f64().ln()).floor(),
                "tweedie" => response(rng, "gamma", eta) * response(rng, "poisson", 0.0),
                "gamma" => response(rng, "gamma", 0.3 * eta),
                _ => response(rng, family, eta),
            };
            if lacks(i) { f64::NAN } else { y }
        };
        let values = Vec::from_iter(self.table.numbers("x").unwrap().iter().enumerate().map(&mut draw));
        let name = format!("t{}", self.traits.len());
        self.set(&name, values);
        self.traits.push(name);
    }

    pub async fn together(
        &self,
        engine: &Engine,
        [formula, family]: [&str; 2],
        weights: Option<&str>,
        batch: usize,
    ) -> Run {
        let family: Family = family.parse().unwrap();
        let cohort = Cohort::new(&self.table, &formula.parse().unwrap(), family, weights).unwrap();
        let (mut table, engine, mut options) = (self.table.clone(), engine.clone(), Options::default());
        let traits = Vec::from_iter(self.traits.iter().map(|name| table.take_trait(name)));
        (options.batch, options.fitted) = (NonZero::new(batch), true);
        // Spawning shows that the future is `Send`.
        let run = tokio::spawn(async move {
            let mut fits = BTreeMap::new();
            let finished = |name: &str, fit| {
                assert!(fits.insert(name.to_owned(), fit).is_none(), "{name} finished twice");
                Ok(())
            };
            let report = fit_traits(&engine, &cohort, traits.into_iter(), &options, finished).await;
            (fits, report)
        });
        let (fits, report) = run.await.unwrap();
        Run { report: report.unwrap(), fits }
    }

    pub async fn alone(&self, engine: &Engine, formula: &str, family: &str, weights: Option<&str>) -> Fit {
        crate::fits::fitted(engine, &model(&self.table, formula, family, weights).unwrap()).await
    }
}

pub struct Run {
    pub fits: BTreeMap<String, Result<Fit>>,
    pub report: Report,
}

impl Run {
    #[track_caller]
    pub fn of(&self, name: &str) -> &Fit {
        self.fits[name].as_ref().unwrap()
    }
}

/// What does not depend on how the terms are constrained or contrasted.
#[track_caller]
pub fn assert_same_model(what: &str, got: &Fit, want: &Fit, allowed: f64) {
    assert!(got.converged, "{what}: {:?}", got.warnings);
    let numbers = |fit: &Fit| {
        [fit.deviance, fit.null_deviance, fit.scale, fit.edf_total, fit.family.shape().unwrap_or(1.0)]
    };
    for (i, (got, want)) in numbers(got).into_iter().zip(numbers(want)).enumerate() {
        assert_near(&format!("{what}: number {i}"), got, want, allowed * want);
    }
}

#[track_caller]
pub fn assert_same(what: &str, got: &Fit, want: &Fit) {
    assert_same_model(what, got, want, 1e-6);
    assert_near(what, got.reml, want.reml, 1e-9 * want.reml.abs());
    assert_near(what, got.aic, want.aic, 1e-7 * want.aic.abs());
    let lost = |fit: &Fit| Vec::from_iter(fit.beta.iter().chain(&fit.covariance).map(|value| value.is_nan()));
    assert!(lost(got) == lost(want), "{what}: other coefficients are lost");
    let known = |value: &f64| if value.is_nan() { 0.0 } else { *value };
    let [beta, wanted] = [got, want].map(|fit| ArrayView1::from(&fit.beta).map(known));
    assert_close(what, beta.view(), wanted.view(), 1e-6);
    assert_close(what, got.covariance.map(known).view(), want.covariance.map(known).view(), 1e-5);
    assert_eq!(got.smooths.len(), want.smooths.len());
    // A smooth that has no rows has no test.
    for (got, want) in
        got.smooths.iter().zip(&want.smooths).filter(|(got, want)| !(got.p.is_nan() && want.p.is_nan()))
    {
        assert_near(&format!("{what}: {}", want.label), got.p, want.p, 1e-3 * want.p);
    }
}

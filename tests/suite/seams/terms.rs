//! A formula's design and penalties, in an embedder's own runs.

use fastrand::Rng;
use fitgraph::{
    Engine, Inputs,
    model::{Basis, Model},
    table::Table,
};
use ndarray::{Array2, ArrayView1, Axis};

use crate::{
    fits::{eta, fitted, model},
    support::*,
};

fn table(seed: u64, n: usize) -> Table {
    let rng = &mut Rng::with_seed(seed);
    let [x, z] = [0; 2].map(|_| random(rng, n));
    let y = Vec::from_iter((0..n).map(|i| response(rng, "poisson", 1.0 + (3.0 * x[i]).sin() + z[i] * z[i])));
    let table = Table::new().with_labels("g", (0..n).map(|i| ["a", "b", "c"][i % 3])).unwrap();
    table.with_numbers("x", x).unwrap().with_numbers("z", z).unwrap().with_numbers("y", y).unwrap()
}

fn smooths(table: &Table) -> Model {
    model(table, "y ~ g + s(x, bs='cr', k=7) + s(z, k=5)", "poisson", None).unwrap()
}

async fn the_shipped_pirls_on_a_formulas_terms_gives_its_fit(engine: Engine) {
    let model = smooths(&table(1, 900));
    let fit = fitted(&engine, &model).await;
    let terms = model.terms();
    let (roots, owner) = terms.roots();
    let rho = Array2::from_shape_fn((1, 2), |(_, j)| fit.sp[terms.penalties()[j].label()].ln());
    let inputs = Inputs::new()
        .with("x", terms.design())
        .with("map", terms.map())
        .with("y", model.y().insert_axis(Axis(0)))
        .with("roots", roots)
        .with("owner", owner)
        .with("rho", rho)
        .with("start", Array2::<f64>::zeros((1, model.coefficients())));
    let pirls = engine.library().graph("pirls").unwrap().with_family(model.family());
    let outputs = engine.run(&pirls, inputs).await.unwrap();
    let beta = ArrayView1::from(outputs.slice::<f64>("beta").unwrap());
    assert_close("eta", terms.design().to_dense().dot(&terms.map().dot(&beta)).view(), eta(&fit), 1e-8);

    let new = table(2, 40);
    let (design, map) = terms.at(&new).unwrap();
    let want = fit.predictor.unwrap().predict(&engine, new, &Default::default()).await.unwrap().fitted.eta;
    assert_close("new rows", design.to_dense().dot(&map.dot(&beta)).view(), ArrayView1::from(&want), 1e-8);
}

on_cpu_and_gpu!(the_shipped_pirls_on_a_formulas_terms_gives_its_fit);

#[test]
fn terms_show_their_coefficients_bases_and_penalties() {
    let model = smooths(&table(1, 200));
    let terms = model.terms();
    let spans = Vec::from_iter(terms.iter().map(|(term, columns)| (term.label(), columns)));
    assert_eq!(spans, [("(Intercept)", 0..1), ("g", 1..3), ("s(x)", 3..9), ("s(z)", 9..13)]);
    let (spline, _) = terms.iter().nth(2).unwrap();
    assert!(matches!(Vec::from_iter(spline.bases())[..], [Basis::Natural(knots)] if knots.len() == 7));

    let (roots, owner) = terms.roots();
    let penalty = &terms.penalties()[1];
    let rows = Vec::from_iter((0..owner.len()).filter(|&row| owner[row] == 1));
    let root = roots.select(Axis(0), &rows).select(Axis(1), penalty.columns());
    assert_eq!(penalty.columns(), [9, 10, 11, 12]);
    assert_close("S", penalty.matrix().view(), root.t().dot(&root).view(), 1e-14);
}

//! 32 cross-validation fits in flight at once, over one resident copy of the rows: 4 ridges × 8 folds.
//!
//! A fold is a set of weights. Each task fits on the rows outside it, and scores the rows inside it.

mod simulated;

use fitgraph::{Engine, Inputs, Resident, Result, design::Design};
use ndarray::{Array2, ArrayView1, array};
use tokio::task::JoinSet;

const FOLDS: usize = 8;
const RIDGES: [f64; 4] = [1.0, 1e2, 1e3, 1e4];

#[tokio::main]
async fn main() -> Result<()> {
    let engine = Engine::new(simulated::mode()?)?;
    let (x, eta) = simulated::rows(20_000);
    let y = simulated::draw(&eta, |eta, u| f64::from(u < 1.0 / (1.0 + (-eta).exp())));
    let (n, p) = x.dim();
    let weights = move |fold: usize, inside: bool| {
        Array2::from_shape_fn((1, n), |(_, i)| f64::from((i % FOLDS == fold) == inside))
    };

    let rows = Inputs::new().with("x", &Resident::new(Design::new(x))).with("y", &Resident::new(y));
    let (rows, zeros) = (rows.with("weights", weights(0, true)), Array2::<f64>::zeros((1, p)));
    let ridge = rows.clone().with("map", Array2::<f64>::eye(p)).with("roots", Array2::<f64>::eye(p));
    let ridge = ridge
        .with("owner", ndarray::Array1::<i64>::zeros(p))
        .with("rho", array![[0.0]])
        .with("start", zeros.view());
    let binomial = |name: &str| engine.library().graph(name)?.set("family", "binomial");
    let fit = engine.prepare(&binomial("pirls")?, ridge, 32).await?;
    let score = engine.prepare(&binomial("pass")?, rows.with("beta", zeros), 32).await?;

    let mut tasks = JoinSet::new();
    for (which, fold) in (0..RIDGES.len()).flat_map(|which| (0..FOLDS).map(move |fold| (which, fold))) {
        let (fit, score) = (fit.clone(), score.clone());
        tasks.spawn(async move {
            let fitted = fit
                .run(
                    Inputs::new()
                        .with("weights", weights(fold, false))
                        .with("rho", array![[RIDGES[which].ln()]]),
                )
                .await?;
            if which == 0 {
                simulated::assert_recovered(ArrayView1::from(fitted.slice("beta")?));
            }
            let held_out = Inputs::new()
                .with("weights", weights(fold, true))
                .with("beta", fitted.value("beta")?.clone());
            Result::<_>::Ok((which, score.run(held_out).await?.slice::<f64>("deviance")?[0]))
        });
    }
    let mut deviances = [0.0; RIDGES.len()];
    for result in tasks.join_all().await {
        let (which, deviance) = result?;
        deviances[which] += deviance;
    }
    println!("on {}:", fit.preparation().devices[0]);
    RIDGES
        .iter()
        .zip(deviances)
        .for_each(|(ridge, deviance)| println!("λ = {ridge:<6} held-out deviance {deviance:.1}"));
    assert!(deviances[0] < deviances[3]);
    Ok(())
}

//! A Newton loop driven by hand over a resident design, with no async runtime.
//!
//! The rows are uploaded once. Each step sends β, and gets back the deviance and the next step.

mod simulated;

use fitgraph::{
    Engine, Inputs, Resident, Result, block_on,
    design::Design,
    graph::{Graph, Step},
};
use ndarray::{Array2, ArrayView2};

fn main() -> Result<()> {
    let engine = Engine::new(simulated::mode()?)?;
    let (x, eta) = simulated::rows(20_000);
    let y = simulated::draw(&eta, |eta, u| f64::from(u < 1.0 / (1.0 + (-eta).exp())));

    let graph = Graph::new("newton")
        .input("x", "design[n, p]")
        .input("y", "f64[fits, n]")
        .input("beta", "f64[fits, p]")
        .output("deviance", "f64[fits]")
        .output("step", "f64[fits, p]")
        .local("score", "f64[fits, p]")
        .local("gram", "f64[fits, p, p]")
        .step(
            Step::call("pass")
                .with("family", "binomial")
                .reads(["x", "y", "beta"])
                .writes(["deviance", "score", "gram"]),
        )
        .step(Step::call("solve").reads(["matrix = gram", "right = score"]).writes(["solution = step"]));
    let mut beta = Array2::<f64>::zeros((1, x.ncols()));
    let inputs = Inputs::new().with("x", &Resident::new(Design::new(x))).with("y", &Resident::new(y));
    let program = block_on(engine.prepare(&graph, inputs.with("beta", beta.view()), 6))?;

    for iteration in 1..=6 {
        let outputs = block_on(program.run(Inputs::new().with("beta", beta.view())))?;
        let step: ArrayView2<f64> = outputs.array("step")?;
        beta += &step;
        println!("{iteration}: deviance {:.6}", outputs.slice::<f64>("deviance")?[0]);
    }
    println!("β = {beta:.3} on {}", program.preparation().devices[0]);
    simulated::assert_recovered(beta.row(0));
    Ok(())
}

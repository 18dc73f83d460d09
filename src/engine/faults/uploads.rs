//! Uploads that overlap other work: those of large resident data, and those of a run's inputs ahead of it.

use futures_util::future::join;
use ndarray::{Array1, array};

use super::{BASE, count_panics, kernels};
use crate::{
    Engine, Error, GpuMode, Inputs, Outputs, Resident, Result,
    device::cuda::{Card, Fault},
    engine::Builder,
    graph::{Graph, Step},
};

fn engine(card: &Card) -> Engine {
    Builder { mode: GpuMode::Required, ..BASE.clone() }.threads(3).devices([card.ordinal]).build().unwrap()
}

fn copying() -> Graph {
    let copy = Step::op("copy").reads(["from"]).writes(["to"]);
    Graph::new("g").input("from", "f64[n]").output("to", "f64[n]").step(copy)
}

/// Enough to go through the slots of pinned memory, of which the last is not full.
fn large() -> Array1<f64> {
    Array1::from_iter((0..(4 << 20) + 1001).map(f64::from))
}

async fn copy(engine: &Engine, from: &Resident) -> Result<Outputs> {
    engine.run(&copying(), Inputs::new().with("from", from)).await
}

#[tokio::test]
async fn large_data_arrives_whole_and_once_for_two_programs() {
    let (card, values) = (Card::new(None, kernels::builtin_body), large());
    let (engine, from) = (engine(&card), Resident::new(values.clone()));
    let both = <[_; 2]>::from(join(copy(&engine, &from), copy(&engine, &from)).await).map(Result::unwrap);
    assert!(both.iter().all(|outputs| outputs.slice::<f64>("to").ok() == values.as_slice()));
    let transfers = both.iter().filter_map(|outputs| outputs.report.transfers.get("from"));
    assert_eq!(transfers.map(|own| own.bytes_to_device).sum::<u64>(), 8 * values.len() as u64);
}

#[tokio::test]
async fn large_data_is_still_on_the_host_after_a_fault_in_its_upload() {
    count_panics();
    let (values, mut failures) = (large(), 0);
    // Each slot takes three calls, so this step meets each kind.
    for after in (0..).step_by(7) {
        let card = Card::new(Some(Fault { after, is_lasting: false }), kernels::builtin_body);
        let from = Resident::new(values.clone());
        let uploaded = engine(&card).upload(&copying(), Inputs::new().with("from", &from), 1).await;
        let Err(error) = uploaded else { break };
        assert!(matches!(error, Error::Gpu(_)) && card.handles() == 0, "{after}: {error}");
        let on_cpu = copy(&BASE.clone().build().unwrap(), &from).await.unwrap();
        assert_eq!(on_cpu.slice::<f64>("to").ok(), values.as_slice(), "{after}");
        failures += 1;
    }
    assert!(failures > 15, "{failures}");
}

#[tokio::test]
async fn a_run_has_its_own_inputs_whatever_its_program_was_bound_to() {
    let card = Card::new(None, kernels::builtin_body);
    let [first, second] = [array![1.0, 2.0], array![3.0, 4.0]].map(|from| Inputs::new().with("from", from));
    let program = engine(&card).prepare(&copying(), first.clone(), 4).await.unwrap();
    let run =
        async |inputs: &Inputs| program.run(inputs.clone()).await.unwrap().slice::<f64>("to").unwrap()[0];
    program.bind(second.clone()).await.unwrap();
    assert_eq!([run(&first).await, run(&second).await], [1.0, 3.0]);
    program.bind(first.clone()).await.unwrap();
    assert_eq!([run(&first).await, run(&second).await, run(&first).await], [1.0, 3.0, 1.0]);
}

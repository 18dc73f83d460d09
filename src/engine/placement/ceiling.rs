//! Finishes a trace with its devices' ceilings, which are measured once and kept on disk.
//!
//! The rates that placement uses are those of typical nodes. A ceiling is the best that a device can do.

use std::time::Instant;

use crate::{
    Result,
    device::Cpu,
    engine::{Engine, Inputs, Program},
    graph::{Graph, Step},
    trace::{Ceiling, Recorder, Trace},
};

/// The key of a device's ceiling in the cache.
pub(in crate::engine) fn key(name: &str) -> String {
    format!("ceiling of {name}, with {:?}", Cpu::model())
}

impl Engine {
    /// All that its [recorder](crate::engine::Builder::recorder) has kept so far. With none, that is empty.
    ///
    /// It first waits for the runs in flight, since a run hands in its nodes when it ends. One that was
    /// cancelled ends at its next trip. The first trace of a device also measures its ceiling.
    pub async fn trace(&self) -> Trace {
        let recorder = self.recorder().clone();
        recorder.runs_have_ended().await;
        let mut trace = self.0.cpu.run(move || Ok(recorder.trace())).await.unwrap_or_default();
        for id in Vec::from_iter(trace.working_devices()) {
            let device = &mut trace.header.devices[id as usize];
            // A trace is most wanted when something has failed, so it does not fail for lack of this.
            device.ceiling = self.ceiling(&device.hardware(), device.is_gpu()).await.ok().flatten();
        }
        trace
    }

    async fn ceiling(&self, name: &str, on_gpu: bool) -> Result<Option<Ceiling>> {
        let cache = self.0.settings.cache.clone();
        let key = key(name);
        let store = cache.clone();
        let entry = key.clone();
        let stored =
            self.0.cpu.run(move || Ok(store.read(&entry).and_then(|text| toml::from_slice(&text).ok())));
        if let Some(ceiling) = stored.await? {
            return Ok(Some(ceiling));
        }
        // Engines can share a recorder, and each can measure only its own devices.
        if name != if on_gpu { self.gpu().await?.card() } else { self.0.cpu.name() } {
            return Ok(None);
        }
        // One product is all arithmetic, and the other reads a matrix that is too large for a cache.
        let threads = self.0.cpu.threads();
        let (side, rows) = if on_gpu {
            (4096, 1 << 19)
        } else {
            (512 * threads.isqrt().clamp(2, 8), threads.clamp(2, 4) << 16)
        };
        let flops = self.best_rates(on_gpu, [side; 3]).await?.flops;
        let ceiling = Ceiling { flops, ..self.best_rates(on_gpu, [rows, 128, 1]).await? };
        let text = toml::to_string(&ceiling).expect("a ceiling is TOML");
        let store = move || {
            cache.write(&key, text.as_bytes());
            Ok(Some(ceiling))
        };
        self.0.cpu.run(store).await
    }

    /// Traces a few runs of a product of these sizes.
    async fn best_rates(&self, on_gpu: bool, [i, j, k]: [usize; 3]) -> Result<Ceiling> {
        let shapes = [("a", i, j), ("b", j, k), ("c", i, k)];
        let graph = shapes.iter().fold(Graph::new("ceiling"), |graph, (name, rows, columns)| {
            graph.local(name, &format!("f64[{rows}, {columns}]"))
        });
        let fills = ["to = a", "to = b"].map(|to| Step::op("fill").with("value", 0.3).writes([to]));
        let product = Step::op("product").with("indices", "ij,jk->ik").reads(["a", "b"]).writes(["c"]);
        let graph = fills.into_iter().chain(vec![product; 5]).fold(graph, Graph::step);

        let recorder = Recorder::new();
        let (plan, gpu) = self.plan_to_measure(on_gpu, &graph, &Inputs::new()).await?;
        let program = Program::new(self, &recorder, plan, gpu, Inputs::new(), Instant::now()).await?;
        program.run(Inputs::new()).await?;
        recorder.runs_have_ended().await;
        let kernels = recorder.trace().analyse().kernels;
        let best = kernels.iter().max_by(|a, b| a.flops_per_second.total_cmp(&b.flops_per_second));
        let best = best.expect("the products have run");
        Ok(Ceiling { flops: best.flops_per_second, bytes: best.bytes_per_second })
    }
}

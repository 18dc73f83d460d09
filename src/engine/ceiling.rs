//! Finishes a trace with its devices' ceilings, which are measured once and kept on disk.
//!
//! The rates that placement uses are those of typical nodes. A ceiling is the best that a device can do.

use std::time::Instant;

use super::{Engine, GpuMode, Inputs, Program};
use crate::{
    Result,
    device::Cpu,
    graph::{Graph, Step},
    trace::{Ceiling, Recorder, Trace},
};

/// The key of a device's ceiling in the cache.
pub(super) fn key(name: &str) -> String {
    format!("ceiling of {name}, with {:?}", Cpu::model())
}

impl Engine {
    /// All that its [recorder](super::Builder::recorder) has kept so far. With none, that is empty.
    ///
    /// It first waits for the runs in flight, since a run hands in its nodes when it ends. One that was
    /// cancelled ends at its next trip. The first trace of a device also measures its ceiling.
    pub async fn trace(&self) -> Trace {
        let mut trace = self.recorder().trace().await;
        for id in Vec::from_iter(trace.working_devices()) {
            let device = &mut trace.header.devices[id as usize];
            // A trace is most wanted when something has failed, so it does not fail for lack of this.
            device.ceiling = self.ceiling(&device.name, id != 0).await.ok().flatten();
        }
        trace
    }

    async fn ceiling(&self, name: &str, on_gpu: bool) -> Result<Option<Ceiling>> {
        let (cache, key) = (&self.0.settings.cache, key(name));
        if let Some(stored) = cache.read(&key).and_then(|text| toml::from_slice(&text).ok()) {
            return Ok(Some(stored));
        }
        // Engines can share a recorder, and each can measure only its own devices.
        let own =
            if on_gpu && self.mode() != GpuMode::Off { self.gpu().await?.name() } else { self.0.cpu.name() };
        if own != name {
            return Ok(None);
        }
        let ceiling = self.measure_ceiling(on_gpu).await?;
        cache.write(&key, toml::to_string(&ceiling).expect("a ceiling is TOML").as_bytes());
        Ok(Some(ceiling))
    }

    /// Traces a product that is all arithmetic, and one that reads a matrix too large for any cache.
    async fn measure_ceiling(&self, on_gpu: bool) -> Result<Ceiling> {
        let (side, rows) =
            if on_gpu { (4096, 1 << 19) } else { (512 * self.0.cpu.threads().isqrt().clamp(2, 8), 1 << 18) };
        let (square, column) = (format!("f64[{side}, {side}]"), format!("f64[{rows}]"));
        let product = |indices| Step::op("product").with("indices", indices).reads(["a", "b"]).writes(["c"]);
        let mut rates = [0.0f64; 2];
        let arithmetic = (product("ij,jk->ik"), [square.clone(), square.clone(), square]);
        let reading = (product("ij,j->i"), [format!("f64[{rows}, 128]"), "f64[128]".into(), column]);
        for (which, (product, [a, b, c])) in [arithmetic, reading].into_iter().enumerate() {
            let fill = |to| Step::op("fill").with("value", 0.3).writes([to]);
            let graph = Graph::new("ceiling").local("a", &a).local("b", &b).local("c", &c);
            let graph = graph.step(fill("to = a")).step(fill("to = b"));
            let graph = (0..5).fold(graph, |graph, _| graph.step(product.clone()));
            let (recorder, (plan, gpu)) =
                (Recorder::new(), self.plan_to_measure(on_gpu, &graph, &Inputs::new()).await?);
            Program::new(self, &recorder, plan, gpu, Inputs::new(), Instant::now())
                .await?
                .run(Inputs::new())
                .await?;
            for kernel in
                recorder.trace().await.analyse().kernels.iter().filter(|kernel| kernel.flops_per_second > 0.0)
            {
                rates[which] = rates[which].max([kernel.flops_per_second, kernel.bytes_per_second][which]);
            }
        }
        Ok(Ceiling { flops: rates[0], bytes: rates[1] })
    }
}

//! What work costs, and how fast a device does it.

use std::ops::Mul;

use serde::{Deserialize, Serialize};

/// The work in one run of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// Floating-point operations in dense matrix products.
    pub dense_flops: f64,
    /// All other floating-point operations, which run several times slower.
    pub scattered_flops: f64,
    /// Bytes read and written.
    pub bytes: f64,
}

impl Mul<f64> for Cost {
    type Output = Self;

    fn mul(self, times: f64) -> Self {
        let [dense_flops, scattered_flops, bytes] =
            [self.dense_flops, self.scattered_flops, self.bytes].map(|part| part * times);
        Self { dense_flops, scattered_flops, bytes }
    }
}

/// A device's speed, in seconds and in units a second.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Rates {
    /// The rate for [`Cost::dense_flops`].
    pub dense_flops: f64,
    /// The rate for [`Cost::scattered_flops`].
    pub scattered_flops: f64,
    /// The rate for [`Cost::bytes`].
    pub bandwidth: f64,
    /// The time of a node or a kernel that does nothing.
    pub launch_seconds: f64,
    /// The time to hand over a run and have its results back.
    pub run_seconds: f64,
    /// The bytes a second of an upload by one thread. A CPU has none.
    pub transfer: Option<f64>,
    /// The time to load the driver and create a context.
    pub start_seconds: f64,
    /// The time to compile one source.
    pub compile_seconds: f64,
}

impl Rates {
    /// An H100's rates, rounded.
    pub(crate) const NOMINAL_GPU: Self = Self {
        dense_flops: 20e12,
        scattered_flops: 1e12,
        bandwidth: 2.5e12,
        launch_seconds: 3e-6,
        run_seconds: 20e-6,
        transfer: Some(6e9),
        start_seconds: 0.5,
        compile_seconds: 0.3,
    };

    /// The rounded rates of so many server cores with AVX2.
    pub(crate) fn nominal_cpu(threads: usize) -> Self {
        let threads = threads as f64;
        Self {
            dense_flops: 20e9 * threads,
            scattered_flops: 3e9 * threads,
            bandwidth: 10e9 * threads.min(8.0),
            launch_seconds: 1e-6,
            run_seconds: 20e-6,
            transfer: None,
            start_seconds: 0.0,
            compile_seconds: 0.0,
        }
    }

    /// Whether a stored record can be believed.
    pub(crate) fn are_sound(&self) -> bool {
        let rates = [self.dense_flops, self.scattered_flops, self.bandwidth, self.transfer.unwrap_or(1.0)];
        let times = [self.launch_seconds, self.run_seconds, self.start_seconds, self.compile_seconds];
        rates.iter().all(|rate| rate.is_finite() && *rate > 0.0)
            && times.iter().all(|time| (0.0..1e3).contains(time))
    }

    /// The rates of a device on which every node and copy takes so many times as long.
    pub(crate) fn slowed(self, times: f64) -> Self {
        let [dense_flops, scattered_flops, bandwidth] =
            [self.dense_flops, self.scattered_flops, self.bandwidth].map(|rate| rate / times);
        let launch_seconds = self.launch_seconds * times;
        let transfer = self.transfer.map(|rate| rate / times);
        Self { dense_flops, scattered_flops, bandwidth, launch_seconds, transfer, ..self }
    }

    pub(crate) fn seconds(&self, cost: Cost, launches: usize) -> f64 {
        let arithmetic = cost.dense_flops / self.dense_flops + cost.scattered_flops / self.scattered_flops;
        launches as f64 * self.launch_seconds + arithmetic.max(cost.bytes / self.bandwidth)
    }

    pub(crate) fn copy_seconds(&self, bytes: usize) -> f64 {
        self.transfer.map_or(0.0, |rate| self.launch_seconds + bytes as f64 / rate)
    }
}

//! What work costs, and how fast a device does it.

use std::ops::{Add, Mul};

/// The work in one run of a node.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Cost {
    /// Floating-point operations.
    pub flops: f64,
    /// Bytes read and written.
    pub bytes: f64,
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { flops: self.flops + other.flops, bytes: self.bytes + other.bytes }
    }
}

impl Mul<f64> for Cost {
    type Output = Self;

    fn mul(self, times: f64) -> Self {
        Self { flops: self.flops * times, bytes: self.bytes * times }
    }
}

/// A device's speed on the fit's nodes.
///
/// These are fixed figures, rounded from an H100 and a Zen 3 core, so that the same input is always
/// placed the same way.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rates {
    flops: f64,
    bandwidth: f64,
    node_seconds: f64,
}

impl Rates {
    pub const GPU: Self = Self { flops: 10e12, bandwidth: 2e12, node_seconds: 10e-6 };
    /// Creating a context and compiling a fit's kernels.
    pub const GPU_START_SECONDS: f64 = 2.0;
    /// From pageable memory.
    pub const UPLOAD_BYTES_PER_SECOND: f64 = 6e9;

    pub fn cpu(threads: usize) -> Self {
        let threads = threads as f64;
        Self { flops: 10e9 * threads, bandwidth: 10e9 * threads.min(8.0), node_seconds: 1e-6 }
    }

    pub fn seconds(&self, cost: Cost) -> f64 {
        self.node_seconds + (cost.flops / self.flops).max(cost.bytes / self.bandwidth)
    }
}

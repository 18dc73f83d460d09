//! An account of what really ran, counted as it happened.

use std::time::{Duration, Instant};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::wall_time::Setup;
use crate::Precision;

/// Where the nodes ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Path {
    /// All on the CPU.
    #[default]
    Cpu,
    /// All on GPUs.
    Gpu,
    /// Some on each.
    Mixed,
}

/// The account of a run, of a program's preparation, or of several of those added together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Where the nodes ran.
    pub path: Path,
    /// Why the nodes ran where they did.
    pub reason: String,
    /// The devices, by name.
    pub devices: Vec<String>,
    /// How many nodes each device ran.
    #[serde(default)]
    pub placement: IndexMap<String, u64>,
    /// [`Precision::Mixed`] if any node steered by sums in less than float64.
    pub precision: Precision,
    /// Launches by the host. A CUDA graph is one, whatever it holds.
    pub launches: u64,
    /// The ops' kernels that ran.
    pub kernels: u64,
    /// The sources that had to be compiled, as they were not in the cache.
    pub compiles: u64,
    /// Times that the host waited for a GPU.
    pub host_syncs: u64,
    /// Bytes uploaded.
    pub bytes_to_device: u64,
    /// Bytes read back.
    pub bytes_to_host: u64,
    /// Bytes sent from one device to another.
    pub bytes_between_devices: u64,
    /// The copies of each buffer that was copied.
    pub transfers: IndexMap<String, Transfers>,
    /// How often each op ran.
    pub ops: IndexMap<String, u64>,
    /// Each `retry` region that raised its ridge.
    pub ridges: IndexMap<String, Ridge>,
    /// Each loop that its cap stopped while its flag was still set, and how often that happened.
    pub capped: IndexMap<String, u64>,
    /// The wall time spent choosing a device, creating a context and compiling kernels. Preparations that overlap count
    /// once, and no instant counts both here and in `uploading`.
    #[serde(skip)]
    pub starting: Duration,
    /// The wall time spent uploading resident data.
    #[serde(skip)]
    pub uploading: Duration,
    /// The time from a worker's taking up the run to its having the outputs on the host.
    #[serde(skip)]
    pub running: Duration,
    /// The intervals that `starting` and `uploading` measure.
    #[serde(skip)]
    pub(crate) setup: Setup,
}

/// The copies of one buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Transfers {
    /// Copies to a GPU.
    pub uploads: u64,
    /// The total size of the uploads.
    pub bytes_to_device: u64,
    /// Copies from a GPU.
    pub downloads: u64,
    /// The total size of the downloads.
    pub bytes_to_host: u64,
}

/// The ridges that one `retry` region used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Ridge {
    /// How often the ridge was raised, over all fits.
    pub escalations: u64,
    /// The largest ridge.
    pub largest: f64,
}

impl Ridge {
    pub(in crate::engine) fn add(&mut self, other: &Self) {
        self.escalations += other.escalations;
        self.largest = self.largest.max(other.largest);
    }
}

impl Report {
    /// Adds another account to this one. The first reason for each path is kept.
    pub fn add(&mut self, other: &Self) {
        if self.devices.is_empty() {
            (self.path, self.reason) = (other.path, other.reason.clone());
        } else if ![other.path, Path::Mixed].contains(&self.path) && !other.devices.is_empty() {
            (self.path, self.reason) = (Path::Mixed, format!("{}; then {}", self.reason, other.reason));
        }
        for device in &other.devices {
            if !self.devices.contains(device) {
                self.devices.push(device.clone());
            }
        }
        if other.precision == Precision::Mixed {
            self.precision = Precision::Mixed;
        }
        self.launches += other.launches;
        self.kernels += other.kernels;
        self.compiles += other.compiles;
        self.host_syncs += other.host_syncs;
        self.bytes_between_devices += other.bytes_between_devices;
        other.transfers.iter().for_each(|(buffer, transfers)| self.copied(buffer, *transfers));
        other
            .placement
            .iter()
            .for_each(|(device, nodes)| *self.placement.entry(device.clone()).or_default() += nodes);
        other.ops.iter().for_each(|(op, runs)| *self.ops.entry(op.clone()).or_default() += runs);
        other
            .ridges
            .iter()
            .for_each(|(region, ridge)| self.ridges.entry(region.clone()).or_default().add(ridge));
        other.capped.iter().for_each(|(region, &times)| self.hit_cap(region, times));
        self.add_setup(&other.setup);
        self.running += other.running;
    }

    pub(in crate::engine) fn hit_cap(&mut self, region: &str, times: u64) {
        *self.capped.entry(region.into()).or_default() += times;
    }

    pub(in crate::engine) fn prepared_since(&mut self, started: Instant) {
        self.add_setup(&Setup::preparing(started..Instant::now()));
    }

    pub(in crate::engine) fn uploaded_since(&mut self, started: Instant) {
        self.add_setup(&Setup::uploading(started..Instant::now()));
    }

    fn add_setup(&mut self, more: &Setup) {
        if !more.is_empty() {
            self.setup.add(more);
            self.starting = self.setup.start_time();
            self.uploading = self.setup.upload_time();
        }
    }

    pub(in crate::engine) fn uploaded(&mut self, buffer: &str, bytes: usize) {
        self.copied(buffer, Transfers { uploads: 1, bytes_to_device: bytes as u64, ..Transfers::default() });
    }

    pub(in crate::engine) fn downloaded(&mut self, buffer: &str, bytes: usize) {
        self.copied(buffer, Transfers { downloads: 1, bytes_to_host: bytes as u64, ..Transfers::default() });
    }

    fn copied(&mut self, buffer: &str, more: Transfers) {
        let transfers = self.transfers.entry(buffer.into()).or_default();
        transfers.uploads += more.uploads;
        transfers.bytes_to_device += more.bytes_to_device;
        transfers.downloads += more.downloads;
        transfers.bytes_to_host += more.bytes_to_host;
        self.bytes_to_device += more.bytes_to_device;
        self.bytes_to_host += more.bytes_to_host;
    }
}

//! How many batches of traits each device works on at once, and how wide they are.
//!
//! A runner works on one batch at a time. While it reads, uploads or summarises, or has few fits left unmasked, the
//! other runners keep the device busy. The sizes follow only the shapes, the options and the device's total memory.

use std::num::NonZero;

use futures_util::future::try_join_all;

use crate::{
    Engine, GpuMode, Report, Result,
    engine::{Device, Path},
    fit::{
        Options,
        evaluate::{Form, Runner},
        optimize::{expected_runs, usual_task},
    },
    plan::Target,
};

/// A GPU's passes share the design among groups of 64 active fits. With two groups, fewer are left part empty.
const GPU_WIDTH: usize = 128;

/// One searches while the other is on the host. Each ends with a few slow fits that take as long as many, so a third is a loss.
const GPU_RUNNERS: usize = 2;

/// Single fits spend more of their time on the host, so it takes more of them to keep a GPU busy.
const SINGLE_RUNNERS: usize = 8;

/// The CPU's passes take the fits one after another, so it gains from runners and not from width.
const CPU_WIDTH: usize = 4;

/// What the CPU's programs may take beside the design.
const CPU_BYTES: usize = 4_000_000_000;

/// What the responses of each device's runners may take on the host.
const HOST_BYTES: usize = 3_000_000_000;

/// What the host holds for a row of a fit: its number, y and the weight, and those two again for the device.
const ROW_BYTES: usize = 40;
/// The same for counts or cases with no weights, whose y is a byte.
const PACKED_ROW_BYTES: usize = 4;

/// The part of a GPU's memory that runners may take. The rest is left to the driver and to kernels.
const GPU_SHARE: f64 = 0.8;

/// In units of the largest program: what a runner needs for the programs that it keeps, and what for new ones.
const KEPT: usize = 3;
const PASSING: usize = 2;

pub fn widest(options: &Options, is_on_gpu: bool) -> usize {
    options.batch.map_or(if is_on_gpu { GPU_WIDTH } else { CPU_WIDTH }, NonZero::get)
}

/// The runners for this many traits, with each device's first before any second, and what placing the design took.
pub async fn open(
    engine: &Engine,
    mut devices: Vec<Runner>,
    count: usize,
    options: &Options,
) -> Result<(Vec<Runner>, Report)> {
    let place = async |device: &mut Runner| {
        device.upload(None, usual_task(device, &device.model.response), expected_runs(device) * count).await
    };
    try_join_all(devices.iter_mut().map(place)).await?;

    // Under `Auto`, a device that fell back to the CPU would only hold the GPUs up.
    let is_gpu = |device: &Runner| engine.mode() == GpuMode::Required || device.report.path != Path::Cpu;
    let mut report = Report::default();
    let any_gpu = devices.iter().any(is_gpu);
    let unused = Vec::from_iter(devices.extract_if(.., |device| any_gpu && !is_gpu(device)));
    let mut gpus = Vec::new();
    for device in &devices {
        report.add(&device.report);
        gpus.push(if any_gpu { Some(device.engine.gpu_device().await?) } else { None });
    }
    unused
        .iter()
        .for_each(|device| report.reason += &format!("; one device was left out: {}", device.report.reason));

    let mut runners = Vec::new();
    let per_device = count.div_ceil(devices.len());
    for (mut device, gpu) in devices.into_iter().zip(&gpus) {
        // Logical devices share their card.
        let name = |gpu: &Option<Device>| gpu.as_ref().map(|gpu| gpu.name.clone());
        let peers = gpus.iter().filter(|peer| name(peer) == name(gpu)).count();
        let gpu = gpu.clone();
        // Each Cox fit has risk sets of its own, and so shapes of its own.
        let widest = if device.model.family().has_risk_sets() {
            1
        } else {
            widest(options, gpu.is_some()).min(per_device)
        };
        device.make_proxy(widest).await?;
        let sized = engine
            .compute_as("size the batches", move || {
                Ok(for_device(&device, gpu, peers, widest, per_device.div_ceil(widest)))
            })
            .await?;
        runners.extend(sized.into_iter().enumerate());
    }
    runners.sort_by_key(|(number, _)| *number);
    Ok((runners.into_iter().map(|(_, runner)| runner).collect(), report))
}

/// One device's runners: the widest of which two fit, and as many as are of use. `peers` devices share its card.
fn for_device(
    device: &Runner,
    gpu: Option<Device>,
    peers: usize,
    widest: usize,
    batches: usize,
) -> Vec<Runner> {
    let design = &device.model.terms.design;
    let rows = design.rows();
    let fixed = design.structure().bytes();
    let (target, cap, memory) = match gpu.and_then(|gpu| gpu.spec.zip(gpu.memory_bytes)) {
        Some((spec, bytes)) => (
            Target::Gpu(spec),
            if widest == 1 { SINGLE_RUNNERS } else { GPU_RUNNERS },
            (GPU_SHARE * bytes as f64) as usize / peers,
        ),
        None => (Target::Cpu, rayon::current_num_threads().div_ceil(peers), fixed + CPU_BYTES / peers),
    };
    let spare = device.engine.memory_limit().map_or(memory, |limit| limit.min(memory)).saturating_sub(fixed);
    let columns = device.model.family().description().data.len();
    let is_packed = device.likely_form() == Some(Form::Bytes);
    let row_bytes = if is_packed && target != Target::Cpu { PACKED_ROW_BYTES } else { columns * ROW_BYTES };
    let runners = |width: usize| {
        let on_host = Some(HOST_BYTES / ((row_bytes * rows + device.structure.host_bytes()) * width).max(1))
            .filter(|&runners| runners > 0)?;
        let unit = device.arena_bytes(width, target).ok()?;
        // A batch's responses and weights lie beside its programs, and again where they are unpacked.
        let responses = (3 + columns) * size_of::<f64>() * width * rows;
        let count = (spare / ((KEPT + PASSING) * unit + responses)).min(on_host).min(cap);
        let kept = if device.model.family().has_risk_sets() { 0 } else { 2 * KEPT };
        let room = || (spare / count - PASSING * unit - responses).min(kept * unit);
        let wanted = if width == widest { count.min(batches) } else { count };
        (count >= cap.min(width).min(2))
            .then(|| (0..wanted).map(|_| device.for_batches(width, target != Target::Cpu, room())).collect())
    };
    let mut widths = std::iter::successors(Some(widest), |&width| (width > 1).then(|| width.div_ceil(2)));
    // With too little memory for that, each trait takes no more than a single fit would.
    widths.find_map(runners).unwrap_or_else(|| vec![device.for_batches(1, false, 0)])
}

//! `fitgraph devices`.

use fitgraph::{Error, GpuError, GpuMode, engine::Device};

use super::{Failure, args, print, tell};

pub async fn run(args: args::Devices) -> Result<(), Failure> {
    let compute = &args.compute;
    let listed = &args.compute.devices;
    let settings = || if args.remeasure { compute.settings().remeasure() } else { compute.settings() };
    let mut devices = vec![settings().build()?.cpu_device().await?];
    let ordinals = (0..).map_while(|i| if listed.is_empty() { Some(i) } else { listed.get(i).copied() });
    for ordinal in ordinals.take_while(|_| compute.gpu != GpuMode::Off) {
        match settings().devices([ordinal]).build()?.gpu_device().await {
            Ok(device) => devices.push(device),
            Err(Error::Gpu(GpuError::NoDevice { .. })) if listed.is_empty() && ordinal > 0 => break,
            Err(Error::Gpu(error)) if compute.gpu == GpuMode::Auto => {
                tell(&format!("warning: GPU {ordinal} cannot be used: {error}"));
                if matches!(error, GpuError::NoDriver | GpuError::NoDevice { .. }) && listed.is_empty() {
                    break;
                }
            }
            Err(error) => return Err(error.into()),
        }
    }
    let text = || devices.iter().map(describe).collect::<Vec<_>>().join("\n\n");
    Ok(print(&if args.json { format!("{:#}", serde_json::json!(devices)) } else { text() })?)
}

fn describe(device: &Device) -> String {
    let rates = &device.rates;
    let mut lines = vec![
        ("Dense arithmetic", format!("{:.0} GFLOP/s", rates.dense_flops / 1e9)),
        ("Scattered arithmetic", format!("{:.0} GFLOP/s", rates.scattered_flops / 1e9)),
        ("Reading", format!("{:.0} GB/s", rates.bandwidth / 1e9)),
        (
            "Overhead",
            format!("{:.1} µs a node, {:.0} µs a run", rates.launch_seconds * 1e6, rates.run_seconds * 1e6),
        ),
    ];
    if let (Some(spec), Some(memory), Some(driver), Some(transfer)) =
        (device.spec, device.memory_bytes, device.driver, rates.transfer)
    {
        lines.extend([
            ("Uploading", format!("{:.1} GB/s", transfer / 1e9)),
            (
                "Start-up",
                format!(
                    "{:.2} s, and {:.2} s for each source not yet compiled",
                    rates.start_seconds, rates.compile_seconds
                ),
            ),
            ("Memory", format!("{:.1} GB", memory as f64 / 1e9)),
            ("Hardware", format!("sm_{}, {} multiprocessors", spec.capability, spec.multiprocessors)),
            ("Driver", format!("CUDA {}.{}", driver / 1000, driver % 1000 / 10)),
        ]);
    }
    lines.iter().fold(device.name.clone(), |text, (label, value)| format!("{text}\n  {label:22}{value}"))
}

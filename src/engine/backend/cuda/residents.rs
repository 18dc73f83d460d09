//! Moves resident data to a GPU, and finds it there.

use std::{sync::Arc, time::Instant};

use crate::{
    Error, GpuError, Inputs, Report, Resident, Result, Value,
    device::cuda::{Context, Gpu, Memory, Owned, Stream},
    engine::inputs::Home,
    trace::{Kind, Label, Lane},
    value::window::parts,
};

/// The resident inputs with no home yet, once each.
pub fn unplaced(inputs: &Inputs) -> Vec<(&str, &Resident, Value)> {
    let mut found: Vec<(_, &Resident, _)> = Vec::new();
    for (name, resident) in inputs.residents() {
        if let Home::Unplaced(value) = resident.home()
            && !found.iter().any(|(_, earlier, _)| earlier.is(resident))
        {
            found.push((name, resident, value));
        }
    }
    found
}

pub fn unplaced_bytes(inputs: &Inputs) -> usize {
    unplaced(inputs).iter().map(|(_, _, value)| value.layout().bytes()).sum()
}

/// Uploads the resident inputs with no home yet: all of them or, on an error, none.
pub fn settle(
    context: &Context,
    gpu: &Arc<Gpu>,
    stream: &Stream,
    inputs: &Inputs,
    report: &mut Report,
) -> Result<()> {
    for (name, resident) in
        inputs.residents().filter(|(_, resident)| !matches!(resident.home(), Home::Unplaced(_)))
    {
        address(context, name, resident)?;
    }
    let started = Instant::now();
    let unplaced = unplaced(inputs);
    if unplaced.is_empty() {
        return Ok(());
    }
    let allocating = context.recorder.work("allocate");
    let rooms = unplaced.iter().map(|(_, _, value)| Memory::reused(context, value.layout().bytes()));
    let rooms = rooms.collect::<Result<Vec<_>, _>>()?;
    drop(allocating);
    let uploaded = unplaced.iter().zip(&rooms).try_for_each(|((name, _, value), memory)| {
        upload(context, stream, name, value, memory).map(|bytes| report.uploaded(name, bytes))
    });
    // Other runs may use the data at once, on other streams, or after an error the memory.
    let waiting = context.waiting();
    uploaded.and(stream.synchronize())?;
    drop(waiting);
    report.host_syncs += 1;
    report.uploaded_since(started);
    for ((_, resident, _), memory) in unplaced.into_iter().zip(rooms) {
        resident.settle(|_| Home::Device(Arc::new(Owned::new(gpu.clone(), memory))));
    }
    Ok(())
}

/// Starts the copies, and returns their bytes.
fn upload(
    context: &Context,
    stream: &Stream,
    name: &str,
    value: &Value,
    to: &Memory,
) -> Result<usize, GpuError> {
    let _span = tracing::debug_span!("upload", buffer = name).entered();
    let parts = parts(value, None);
    let device = context.traced_as;
    let bytes = parts.iter().map(|(_, bytes)| bytes.len()).sum();
    let _copy = context.recorder.open(|| {
        let label = Label {
            device,
            devices: vec![0, device],
            bytes: bytes as u64,
            ..Label::new(Kind::Transfer, format!("upload {name}"))
        };
        (Lane { device: Some(device), name: "uploads".into() }, label)
    });
    parts.iter().try_for_each(|(offset, bytes)| stream.upload(to, *offset, bytes)).map(|()| bytes)
}

pub fn address(context: &Context, name: &str, resident: &Resident) -> Result<u64> {
    match resident.home() {
        Home::Device(memory) if memory.is_in(context) => Ok(memory.address(0..0)),
        Home::Lent(memory) if memory.is_in(context) => Ok(memory.address(0..0)),
        _ => Err(Error::input(name, "is resident on another device than the GPU that this program runs on")),
    }
}

pub fn lent(inputs: &Inputs) -> Vec<Arc<Memory>> {
    let homes = inputs.residents().map(|(_, resident)| resident.home());
    homes.filter_map(|home| if let Home::Lent(memory) = home { Some(memory) } else { None }).collect()
}

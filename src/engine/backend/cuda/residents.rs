//! Moves resident data to a GPU, and finds it there.

use std::{sync::Arc, time::Instant};

use futures_util::future::OptionFuture;
use tracing::Instrument;

use super::staging;
use crate::{
    Error, Inputs, Report, Resident, Result, Value,
    device::cuda::{Context, Gpu, Memory, Owned, Stream},
    engine::inputs::Home,
    trace::{Kind, Label, Lane},
    value::window::parts,
};

/// The resident inputs with no home yet, once each.
fn unplaced(inputs: &Inputs) -> Vec<(&str, &Resident, Value)> {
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

/// Those that have no room here either.
pub fn without_room(context: &Context, inputs: &Inputs) -> impl Iterator<Item = Value> {
    unplaced(inputs).into_iter().filter(|(_, resident, _)| room(context, resident).is_none()).map(|own| own.2)
}

fn room(context: &Context, resident: &Resident) -> Option<Arc<Owned<Memory>>> {
    resident.room().filter(|room| room.is_in(context))
}

/// Room for each of the [`unplaced`]. While it is held, programs can be bound to them before they have arrived.
pub fn reserve(context: &Context, gpu: &Arc<Gpu>, inputs: &Inputs) -> Result<Vec<Arc<Owned<Memory>>>> {
    let reserve = |(_, resident, value): (_, &Resident, Value)| {
        if let Some(room) = room(context, resident) {
            return Ok(room);
        }
        let _allocating = context.recorder.work("allocate");
        let room = Arc::new(Owned::new(gpu.clone(), Memory::reused(context, value.layout().bytes())?));
        resident.reserve(&room);
        Ok(room)
    };
    unplaced(inputs).into_iter().map(reserve).collect()
}

/// Uploads the resident inputs with no home yet: all of them or, on an error, none. So many `threads` may help.
pub async fn settle(
    context: &Context,
    gpu: &Arc<Gpu>,
    stream: &Stream,
    inputs: &Inputs,
    threads: usize,
    report: &mut Report,
) -> Result<()> {
    let _turn = OptionFuture::from((!unplaced(inputs).is_empty()).then(|| gpu.uploading.lock())).await;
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
    let rooms = reserve(context, gpu, inputs)?;
    let uploaded = async {
        for ((name, _, value), memory) in unplaced.iter().zip(&rooms) {
            let span = tracing::debug_span!("upload", buffer = name);
            report.uploaded(
                name,
                upload(context, stream, (name, value), memory, threads).instrument(span).await?,
            );
        }
        Ok(())
    };
    let uploaded: Result<()> = uploaded.await;
    // Other runs may use the data at once, on other streams, or after an error the memory.
    let waiting = context.waiting();
    uploaded.and(stream.synchronize().map_err(Error::Gpu))?;
    drop(waiting);
    report.host_syncs += 1;
    report.uploaded_since(started);
    for ((_, resident, _), memory) in unplaced.into_iter().zip(rooms) {
        resident.settle(|_| Home::Device(memory));
    }
    Ok(())
}

/// Starts the copies, and returns their bytes.
async fn upload(
    context: &Context,
    stream: &Stream,
    (name, value): (&str, &Value),
    to: &Memory,
    threads: usize,
) -> Result<usize> {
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
    if bytes >= staging::MIN_BYTES && threads > 1 {
        staging::upload(context, stream, value, to, threads).await?;
    } else {
        parts.iter().try_for_each(|(offset, bytes)| stream.upload(to, *offset, bytes))?;
    }
    Ok(bytes)
}

pub fn address(context: &Context, name: &str, resident: &Resident) -> Result<u64> {
    match resident.home() {
        Home::Device(memory) if memory.is_in(context) => Ok(memory.address(0..0)),
        Home::Lent(memory) if memory.is_in(context) => Ok(memory.address(0..0)),
        Home::Unplaced(_) if let Some(room) = room(context, resident) => Ok(room.address(0..0)),
        _ => Err(Error::input(name, "is resident on another device than the GPU that this program runs on")),
    }
}

pub fn lent(inputs: &Inputs) -> Vec<Arc<Memory>> {
    let homes = inputs.residents().map(|(_, resident)| resident.home());
    homes.filter_map(|home| if let Home::Lent(memory) = home { Some(memory) } else { None }).collect()
}

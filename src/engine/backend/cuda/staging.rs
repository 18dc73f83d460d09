//! Uploads a large value through a few slots of pinned memory, which threads of their own fill.
//!
//! The driver would make those copies itself, on the GPU's thread alone, at a sixth of the speed of the bus. This way that
//! thread is also free to prepare programs.

use std::{collections::VecDeque, ops::Range, thread, time::Instant};

use crossbeam_channel::{Receiver, Sender, unbounded};

use crate::{
    Error, Result, Value,
    device::cuda::{Context, Event, Memory, Pinned, Stream},
    value::window::parts,
};

/// Below about this size, pinning the slots would take longer than they save. It is an estimate.
pub const MIN_BYTES: usize = 32 << 20;

const SLOT_BYTES: usize = 1 << 20;
const SLOTS: usize = 12;

/// Enough to fill most of the bus.
const MAX_THREADS: usize = 6;

struct Slot {
    pinned: Pinned,
    /// Happens once the device has read it.
    read: Event,
}

/// Some bytes of one of a value's [`parts`], and their offset on the device.
struct Chunk {
    part: usize,
    bytes: Range<usize>,
    offset: usize,
}

type Load = (Slot, Chunk);

/// Returns once the stream is idle. The threads are not the engine's, since those may all be waiting for the GPU.
pub async fn upload(
    context: &Context,
    stream: &Stream,
    value: &Value,
    to: &Memory,
    threads: usize,
) -> Result<()> {
    let slot = |_| Ok(Slot { pinned: Pinned::new(context, SLOT_BYTES, 0)?, read: Event::new(context)? });
    let mut slots = (0..SLOTS).map(slot).collect::<Result<VecDeque<_>>>()?;
    let ((to_fill, empty), (to_send, filled)) = (unbounded(), unbounded());
    let start = |_| {
        let (value, empty, to_send) = (value.clone(), empty.clone(), to_send.clone());
        let thread = thread::Builder::new().name("fitgraph-upload".into());
        thread
            .spawn(move || fill(&value, &empty, &to_send))
            .map_err(|error| Error::Internal(error.to_string()))
    };
    let mut chunks = chunks(value);
    let mut left = chunks.len();
    let mut order = |slots: &mut VecDeque<Slot>| {
        while !chunks.is_empty() && slots.front().map_or(Ok(false), |slot| slot.read.has_happened())? {
            slots.pop_front().zip(chunks.pop_front()).and_then(|load| to_fill.send(load).ok());
        }
        Ok::<_, Error>(())
    };
    order(&mut slots)?;
    let threads = (0..threads.min(MAX_THREADS)).map(start).collect::<Result<Vec<_>>>()?;
    let sent = async {
        while left > 0 {
            for (slot, Chunk { bytes, offset, .. }) in filled.try_iter() {
                let Slot { pinned, read } = slots.push_back_mut(slot);
                stream.copy(
                    to.address(offset..offset + bytes.len()),
                    pinned.address(0..bytes.len()),
                    bytes.len(),
                )?;
                stream.record(read)?;
                left -= 1;
                context.active.set(Instant::now());
            }
            order(&mut slots)?;
            context.give_way().await;
        }
        Ok(())
    };
    let sent: Result<()> = sent.await;
    drop(to_fill);
    threads.into_iter().for_each(|thread| drop(thread.join()));
    // Even after an error, the slots must outlive the copies from them.
    let arrived = stream.synchronize();
    sent.and(arrived.map_err(Error::Gpu))
}

fn chunks(value: &Value) -> VecDeque<Chunk> {
    let parts = parts(value, None);
    let each = parts.iter().enumerate().flat_map(|(part, (offset, bytes))| {
        let chunk = move |first: usize| Chunk {
            part,
            bytes: first..bytes.len().min(first + SLOT_BYTES),
            offset: offset + first,
        };
        (0..bytes.len()).step_by(SLOT_BYTES).map(chunk)
    });
    each.collect()
}

fn fill(value: &Value, empty: &Receiver<Load>, filled: &Sender<Load>) {
    let parts = parts(value, None);
    for (slot, chunk) in empty {
        let bytes = &parts[chunk.part].1[chunk.bytes.clone()];
        slot.pinned.with_bytes(0..bytes.len(), |room| room.copy_from_slice(bytes));
        filled.send((slot, chunk)).ok();
    }
}

//! The test device's allocations.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
};

use cudarc::driver::CudaSlice;

use super::{Call, Context, Handle, Result};
use crate::Value;

pub(crate) struct Memory {
    card: Handle,
    address: u64,
    bytes: usize,
    is_exposed: AtomicBool,
}

impl Memory {
    pub fn new(context: &Context, bytes: usize) -> Result<Self> {
        let card = context.card.open(Call::Allocate)?;
        Ok(Self { address: card.allocate(bytes), bytes, card, is_exposed: false.into() })
    }

    pub fn reused(context: &Context, bytes: usize) -> Result<Self> {
        Self::new(context, bytes)
    }

    pub fn lent<T>(_: &CudaSlice<T>, _: Arc<dyn std::any::Any + Send + Sync>) -> Self {
        unreachable!("only a real device has slices to lend")
    }

    pub fn ordinal(&self) -> usize {
        self.card.ordinal
    }

    pub fn is_in(&self, context: &Context) -> bool {
        self.card.ordinal == context.card.ordinal
    }

    pub fn address(&self, range: Range<usize>) -> u64 {
        assert!(range.start <= range.end && range.end <= self.bytes, "range outside an allocation");
        self.address + range.start as u64
    }

    pub fn expose(&self) -> u64 {
        self.is_exposed.store(true, Ordering::SeqCst);
        self.address
    }

    pub fn is_exposed(&self) -> bool {
        self.is_exposed.load(Ordering::SeqCst)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.card.free(self.address);
    }
}

pub(crate) struct Pinned(Memory, Arc<[AtomicU64]>);

impl Pinned {
    pub fn new(context: &Context, bytes: usize, signals: usize) -> Result<Self> {
        let signals = (0..signals).map(|_| AtomicU64::new(0)).collect();
        context.card.share(&signals);
        Ok(Self(Memory::new(context, bytes)?, signals))
    }

    pub fn address(&self, range: Range<usize>) -> u64 {
        self.0.address(range)
    }

    pub fn with_bytes<T>(&self, range: Range<usize>, visit: impl FnOnce(&mut [u8]) -> T) -> T {
        self.0.card.with_bytes(self.address(range.clone()), range.len(), visit)
    }

    pub fn signals(&self) -> &[AtomicU64] {
        &self.1
    }
}

pub(crate) struct Registered;

impl Registered {
    pub fn new(_: &Context, _: &Value) -> Self {
        Self
    }
}

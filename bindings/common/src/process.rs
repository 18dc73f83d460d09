//! A fork copies an engine but not its threads, so whatever waited for those would hang.

use std::{mem, ops::Deref, process, sync::OnceLock};

use crate::{Failure, Result};

/// Refuses any process but the first that did any work.
pub fn check_process() -> Result<()> {
    static FIRST: OnceLock<u32> = OnceLock::new();
    if *FIRST.get_or_init(process::id) == process::id() { Ok(()) } else { Err(Failure::Forked) }
}

/// Something of an engine's, which a fork leaks instead of dropping.
pub struct Guarded<T>(Option<T>);

impl<T> Guarded<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> Deref for Guarded<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only dropping takes it")
    }
}

impl<T> Drop for Guarded<T> {
    fn drop(&mut self) {
        if check_process().is_err() {
            mem::forget(self.0.take());
        }
    }
}

//! The `fitgraph` command.

use std::{env, process::ExitCode};

/// glibc maps each large array afresh, in small pages. This reuses memory, and asks for huge ones.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    fitgraph::cli::main(env::args_os().collect()).into()
}

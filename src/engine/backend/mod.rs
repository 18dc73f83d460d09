//! The executors: the CPU, one GPU, and the host's walk over a plan whose rows are split.

pub mod control;
pub mod cpu;
pub mod cuda;
pub mod split;

//! The native part of the Python package: the Rust client, behind futures of `concurrent.futures`.
//!
//! Python waits for such a future without the GIL, Ctrl-C interrupts that, and asyncio can await it. So the folder
//! `runnel` builds both forms of the API on the same calls.

mod client;
mod consumer;
mod runtime;
mod write;

/// Batches are allocated on one thread and freed on another, which is slow with glibc's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        client::{Client, connect},
        consumer::{Consumer, Message},
    };
}

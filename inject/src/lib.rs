//! The library that runs inside the profiled program. It only records; docs/architecture.md has its rules.
//!
//! Each group of modules below is a level, and uses only the groups above it.

// The tests are built without `entry`, from which everything else is reached.
#![cfg_attr(test, allow(dead_code, unused_imports))]

// Hashes, libc and the kernel.
mod key;
mod os;

// Bindings, which know nothing of the recording state.
mod cubin;
mod cuda;
mod launcher;
mod python;
mod pytorch;
mod unwind;

// The binding of CUPTI, which takes the driver's handles.
mod cupti;

// The queues to the writer.
mod sink;

// Who launched it, what was launched, under which NVTX ranges, and on which stream.
mod callsite;
mod kernels;
mod nvtx;
mod streams;

// What all collectors share.
mod recorder;

// The collectors. They read the recording state and never change it.
mod graphs;
mod memory;
mod progress;
mod sampling;
mod tracing;

// The collector that works through `tracing`.
mod counters;

// The owner of the collectors and of the recording state.
mod session;

// The writer thread.
mod output;

// Creates a session and starts its threads.
mod start;

// The exported symbols.
mod entry;

//! Turns single allocations and frees of GPU memory into the records that a trace keeps: what was alive at the peak and
//! at a failure, the totals over time, and each call site's lowest balance over time.
//!
//! The output grows with the logarithm of a run's length. The injected library runs a [`Ledger`] on its writer thread,
//! and the importer runs one over torch.profiler's events.
#![forbid(unsafe_code)]

mod blocks;
mod change;
mod device;
mod handles;
mod holders;
mod ledger;
mod levels;
mod mark;
mod padding;
mod pool;
mod staging;

pub use change::{Change, Phase, Requester};
pub use ledger::Ledger;

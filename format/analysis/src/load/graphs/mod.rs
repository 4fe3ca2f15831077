//! Gives the replays of a sampled recording their graphs' kernels, copies and memsets.
//!
//! Up to here a replay is one op, with the start and the duration that were estimated for the graph as a whole.

mod expand;
mod layout;
mod records;

pub use records::GraphLoader;

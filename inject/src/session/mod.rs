//! Owns the collectors and the recording state, and passes each callback and hooked call to the collector that wants it.

pub mod allocations;
pub mod api_callbacks;
mod attached_calls;
pub mod buffer_callbacks;
mod checkpoints;
pub mod control;
pub mod driver_calls;
pub mod graph_calls;
pub mod launch;
pub mod ranges;
mod resource_callbacks;
pub mod sampled_calls;
mod state;
pub mod stream_calls;
mod window;

pub use checkpoints::FINAL;
pub use state::{Departure, Session};
pub use window::Window;

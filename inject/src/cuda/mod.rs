//! The CUDA driver that the program has loaded.

mod context;
mod driver;
mod events;
mod launch;
mod memory;
mod pending_launch;
mod variables;

pub use context::Context;
pub use driver::{CuResult, Driver, Handle};
pub use events::{CudaEvent, Elapsed, Events};
pub use launch::Launch;
pub use memory::{MemoryFunction, MemoryOutcome, MemoryQueries};
pub use pending_launch::PendingLaunch;
pub use variables::CudaVariables;

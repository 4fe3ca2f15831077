//! The CUDA driver that the program has loaded.

mod calls;
mod context;
mod driver;
mod events;
mod followed;
mod graphs;
mod launch;
mod markers;
mod memory;
mod pending_launch;
mod stream_calls;
mod transfers;
mod variables;

pub use calls::{DriverCall, Request};
pub use context::Context;
pub use driver::{CuResult, Driver, Handle};
pub use events::{CudaEvent, Elapsed, Events};
pub use followed::{Followed, is_per_thread};
pub use graphs::{Graph, GraphCalls, NewParameters, Node, NodeKind, OwnExecutable, OwnKernel};
pub use launch::{Launch, PER_THREAD_STREAM, resolve_stream};
pub use markers::MarkerWrites;
pub use memory::{MemoryFunction, MemoryOutcome, MemoryQueries};
pub use pending_launch::PendingLaunch;
pub use stream_calls::{NOT_READY, StreamCall, StreamFunction, is_sticky};
pub use transfers::{Batch, CopyArguments, Operand, Pointers, Transfer};
pub use variables::CudaVariables;

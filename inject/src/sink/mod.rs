//! The queues that carry events to the writer, the ids that events refer to, and the recording state.

mod event;
mod ids;
mod memory_event;
mod queue;
mod ring;
mod status;

pub use event::{Event, HostCall, Replayed};
pub use memory_event::{AllocationSite, MemoryEvent, PackedChange};
pub use queue::{MAX_TEXT_BYTES, Sink};
pub use ring::ThreadRing;
pub use status::{Source, State, Status, WriteAccess};

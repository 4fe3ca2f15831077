//! The collector that knows how far each stream has come, so that a fault or a hang can be narrowed to a few launches.
//!
//! Progress shows in two ways: a stream reaches a marker, or one of the program's own waits returns. A marker is only
//! ever queued by the program's thread, within a call on that very stream, so it orders nothing that was not ordered.

mod collector;
mod last_look;
mod launches;
mod stream_calls;
mod watch;

pub use collector::Progress;
pub use watch::Watch;

//! What every collector builds on: the state of the process and of each thread, and the re-entry guard.

mod captures;
pub mod guard;
mod process;
mod spawn;
mod thread;

pub use process::Recorder;
pub use spawn::{is_own_thread, spawn};
pub use thread::Thread;

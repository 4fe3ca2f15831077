//! Finds, loads and calls libcupti, and reads its records.

pub mod api;
mod buffers;
mod clock;
pub mod counters;
mod decode;
mod library;
mod locate;
mod optional;

pub use api::Api;
pub use buffers::{FullBuffer, Pool, USABLE_BYTES};
pub use clock::Clock;
pub use decode::Execution;
pub use library::{Callback, Complete, Cupti, Request, Subscriber};
pub use locate::{load, load_counter_libraries};

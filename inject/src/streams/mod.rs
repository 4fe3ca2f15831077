//! What is known of the program's contexts, streams and blocking calls. It is shared between its threads and the watch.

mod stream;
mod table;
mod thread;

pub use stream::{Context, MAX_PERIOD, Stream};
pub use table::StreamTable;
pub use thread::{Kernel, ThreadProgress, Ticket, Wait, Waiting};

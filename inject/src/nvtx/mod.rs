//! NVTX's strings and payloads, and each thread's open ranges.

pub mod annotations;
mod message;
mod payload;
pub mod schemas;

pub use annotations::{Annotation, Annotations, Popped};
pub use message::{Attributes, Domain, Message, Registered};
pub use payload::{Payload, PayloadData};

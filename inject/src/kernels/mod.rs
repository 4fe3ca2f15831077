//! What was launched: kernel names, and the kinds of launch that sample mode times.

mod call_kinds;
mod kinds;
mod names;
mod schedule;

pub use call_kinds::{CallKind, CallKinds};
pub use kinds::{DueTiming, Kinds};
pub use names::KernelNames;
pub use schedule::{Budget, Need, Schedule};

//! Unwinds native stacks by the `.eh_frame` of the loaded binaries. It never calls the loader, and no read can fault.

mod binaries;
mod own_stack;
mod owner;
mod rule;

pub use binaries::{Binaries, count_unload, unloads};
pub use own_stack::OwnStack;
pub use owner::Owner;
pub use rule::{Registers, Rule};

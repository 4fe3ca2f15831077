//! The launcher proper. It sets the environment, starts the program on this machine, in a container or under sudo, and
//! collects what its processes wrote. It knows no subcommand.

pub mod alarm;
pub mod child;
pub mod collect;
pub mod dla;
pub mod docker;
pub mod gpu_memory;
pub mod library;
mod progress;
pub mod start_hint;
pub mod sudo;
pub mod supervise;
mod symbols;
pub mod venue;

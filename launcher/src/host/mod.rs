//! This process and this machine.

pub mod clock;
pub mod driver;
pub mod exit;
pub mod invocation;
pub mod options;
pub mod places;
pub mod processes;
pub mod shell;
pub mod signals;

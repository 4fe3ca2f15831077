//! This process and this machine.

pub mod clock;
pub mod driver;
pub mod exit;
mod huge_pages;
pub mod invocation;
pub mod options;
pub mod places;
pub mod shell;
pub mod signals;

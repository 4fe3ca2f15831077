//! The collector of GPU memory: every block of PyTorch's allocator, the driver's own allocations, and every failure.
//!
//! It only numbers the events and sends them. The writer thread books them in a ledger.

mod collector;
mod driver;
mod parameters;
mod tensors;

pub use collector::Memory;
pub use tensors::TensorReport;

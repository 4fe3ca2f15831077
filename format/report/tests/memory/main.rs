//! The memory view, the summary's memory and the advice on leaks, on made-up programs whose allocations are known.

mod failures;
mod leaks;
mod peak;
mod program;

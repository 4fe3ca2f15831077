//! One module for each subcommand. `command_line` puts them together, `counters` checks a request for `run` and `nvprof`,
//! and `workload` is what `demo` records.

pub mod attach;
pub mod command_line;
mod counters;
pub mod demo;
pub mod diff;
pub mod doctor;
pub mod export;
pub mod manual;
pub mod nvprof;
pub mod report;
pub mod run;
pub mod top;
pub mod try_changes;
pub mod workload;

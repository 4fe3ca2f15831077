//! Hardware counters. They are driven from the launch hooks, as CUPTI's counter APIs may fail inside its callbacks.

mod choice;
mod collector;
mod describe;
mod exclusive;
mod idle;
mod launch;
mod plan;
mod samplers;
mod stalls;
mod utilization;

pub use collector::Counters;
pub use describe::describe;

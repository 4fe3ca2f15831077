//! What `kerntap doctor` prints. Its tables describe the machine, so they need no recording.

mod check;
mod output;

pub use check::{Check, Status};
pub use output::{MetricName, write_checks, write_metric_names};

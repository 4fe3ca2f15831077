//! Safe wrappers of CUPTI's APIs for hardware counters.

mod call;
mod failure;
mod host;
mod pc_sampling;
mod pm_sampling;
mod range_profiler;

pub use failure::{Failure, OUT_OF_MEMORY};
pub use host::{Chip, Collection, Host};
pub use pc_sampling::{Batch, PcSampling};
pub use pm_sampling::PmSampling;
pub use range_profiler::Replay;

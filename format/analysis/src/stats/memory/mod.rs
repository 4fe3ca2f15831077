//! What fills the GPU's memory, what keeps growing, and why an allocation failed.

mod cause;
mod failures;
mod gpus;
mod growth;
mod rows;
mod step_clock;
mod summary;
mod usage;

pub use self::cause::{Evidence as FailureEvidence, FailureCause, FailureStats, OutOfMemory};
pub use self::growth::Leak;
pub use self::rows::{MemoryStats, category_name, memory};
pub use self::summary::{MemorySummary, has_memory, memory_by_gpu, memory_summary};

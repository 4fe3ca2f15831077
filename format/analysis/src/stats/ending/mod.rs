//! How a run ended, and after a fault or a hang, which launches and which rank may be the cause.

mod cause;
mod evidence;
mod history;
mod meeting;
mod mismatch;
mod order;
mod rank;
mod step;
mod suspects;
mod threads;

pub use self::cause::{EndCause, Ending, ending};
pub use self::evidence::Evidence as SuspectEvidence;
pub use self::meeting::{Meeting, RankState, RankStatus};
pub use self::mismatch::Mismatch;
pub use self::order::Deviation;
pub use self::rank::Collective;
pub use self::suspects::{GraphKernel, Standstill, SuspectState, Unfinished, standstills};
pub use self::threads::{BlockedThread, ThreadStack};

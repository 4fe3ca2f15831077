//! How a run ended, and after a fault or a hang, which launches and which rank may be the cause.

mod cause;
mod collectives;
mod evidence;
mod history;
mod order;
mod step;
mod suspects;
mod threads;

pub use self::cause::{EndCause, Ending, ending};
pub use self::collectives::{Collective, Meeting, Mismatch, RankState, RankStatus};
pub use self::evidence::Evidence as SuspectEvidence;
pub use self::order::Deviation;
pub use self::suspects::{GraphKernel, Standstill, SuspectState, Unfinished, standstills};
pub use self::threads::{BlockedThread, ThreadStack};

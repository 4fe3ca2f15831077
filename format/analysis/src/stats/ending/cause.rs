//! Why the run ended.

use kerntap_trace::Exit;

use super::meeting::{Meeting, meeting};
use super::step::StepFinder;
use super::suspects::{Standstill, standstills};
use crate::stats::memory::memory_summary;
use crate::{Process, Selection};

/// A process that ends badly during a stall was stuck if the stall has lasted this long, and this many times as long as
/// its steps and kernels take.
const LONG_STALL_NS: u64 = 1_000_000_000;
const LONG_STALL_RATIO: u64 = 4;
const SIGINT: u8 = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndCause {
    Exit,
    Signal,
    OutOfMemory,
    GpuFault,
    GpuStuck,
}

impl EndCause {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Exit => "exit",
            Self::Signal => "signal",
            Self::OutOfMemory => "out-of-memory",
            Self::GpuFault => "gpu-fault",
            Self::GpuStuck => "gpu-stuck",
        }
    }
}

pub struct Ending<'a> {
    /// Of the command, or if that is not known, of its processes.
    pub status: Option<u8>,
    pub signal: Option<u8>,
    /// `None` if the trace does not say, as while it is being recorded.
    pub cause: Option<EndCause>,
    /// The process that faulted, was stuck or ran out of memory.
    pub process: Option<&'a Process>,
    /// In which that happened. After another bad ending, that of the last launch.
    pub step: Option<usize>,
    /// A selected process is known to be still running.
    pub is_running: bool,
    /// After a fault or a hang, the first is that of `process`.
    pub standstills: Vec<Standstill<'a>>,
    /// Where each rank is, if any has stalled in a collective.
    pub meeting: Option<Meeting<'a>>,
}

impl Ending<'_> {
    /// The driver's name for the error.
    pub fn error(&self) -> Option<&str> {
        Some(&self.standstills.first()?.fault?.name)
    }

    pub fn is_failure(&self) -> bool {
        self.signal.is_some() || self.status.is_some_and(|status| status != 0)
    }

    /// Whether the stall is only a wait for a rank that is still launching work.
    fn is_healthy_wait(&self, standstill: &Standstill) -> bool {
        standstill.is_in_collective() && self.meeting.as_ref().is_some_and(Meeting::has_busy_rank)
    }

    fn is_hang(&self, standstill: &Standstill) -> bool {
        let process = standstill.process;
        let has_ended = process.complete || process.exit.or(process.command_exit).is_some() && !process.is_running;
        if standstill.is_stuck {
            return has_ended || !self.is_healthy_wait(standstill);
        }
        let ended_badly = match process.exit {
            Some(exit) => exit != Exit::Status(0),
            None => !process.is_running && (!process.complete || self.is_failure()),
        };
        // With nothing to compare the stall with, Ctrl-C may as well have hit a long computation.
        let is_interrupted = self.signal == Some(SIGINT) || self.status == Some(128 + SIGINT);
        let usual_ns = standstill.usual_ns.or((!is_interrupted).then_some(0));
        let is_long = usual_ns.is_some_and(|usual_ns| {
            let limit = usual_ns.max(standstill.longest_kernel_ns).saturating_mul(LONG_STALL_RATIO);
            standstill.stalled_ns >= limit.max(LONG_STALL_NS)
        });
        ended_badly && is_long && !self.is_healthy_wait(standstill)
    }
}

pub fn ending<'a>(selection: &Selection<'a>) -> Ending<'a> {
    let processes = || selection.parts.iter().map(|part| part.process);
    let exit = selection.profile.command_exit.or_else(|| {
        let exits: Option<Vec<Exit>> = processes().map(|process| process.exit).collect();
        exits?.into_iter().rev().max_by_key(|exit| *exit != Exit::Status(0))
    });
    let (status, signal, cause) = match exit {
        Some(Exit::Status(status)) => (Some(status), None, Some(EndCause::Exit)),
        Some(Exit::Signal(signal)) => (None, Some(signal), Some(EndCause::Signal)),
        None => (None, None, None),
    };
    let (standstills, is_running) = (standstills(selection), processes().any(|process| process.is_running));
    let meeting = if standstills.is_empty() { None } else { meeting(selection) };
    let mut ending = Ending { status, signal, cause, process: None, step: None, is_running, standstills, meeting };

    let has_failures = processes().flat_map(|process| &process.memory).any(|gpu| !gpu.failures.is_empty());
    let death = has_failures.then(|| memory_summary(selection)?.out_of_memory).flatten();
    let death = death.filter(|death| !death.failure.process.is_running);
    let hang = ending.standstills.iter().position(|standstill| ending.is_hang(standstill));
    // When one rank faults or runs out of memory, the others hang in their next collective.
    let (cause, process, step) = match (ending.standstills.first().filter(|first| first.fault.is_some()), death, hang) {
        (Some(first), ..) => (Some(EndCause::GpuFault), Some(first.process), first.step),
        (_, Some(death), _) => (Some(EndCause::OutOfMemory), Some(death.failure.process), death.failure.step),
        (.., Some(index)) => {
            ending.standstills[..=index].rotate_right(1);
            (Some(EndCause::GpuStuck), Some(ending.standstills[0].process), ending.standstills[0].step)
        }
        _ if ending.is_failure() => {
            let busiest = selection.parts.iter().rev().max_by_key(|part| part.process.ops.len());
            (cause, None, busiest.and_then(|part| StepFinder::new(part).at(u64::MAX)))
        }
        _ => (cause, None, None),
    };
    Ending { cause, process, step, ..ending }
}

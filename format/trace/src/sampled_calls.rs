//! What sample mode records of the driver's calls other than launches.

use bincode::{Decode, Encode};

use crate::columns::Row;
use crate::rows::{advance, step};
use crate::{Nanos, Origin, Place, ThreadId};

/// Defines an id, before its first use, for the calls of one function on one stream.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct SampledFunction {
    pub id: u32,
    /// Without its suffixes.
    pub name: String,
    /// A [`CallEffect`], as a number, so that a reader can pass over one that it does not know.
    pub effect: u8,
    pub place: Option<Place>,
}

/// What a [`SampledCall`] does on the GPU, which also says what its `target` is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum CallEffect {
    /// It allocates or loads code, was captured into a graph, or failed.
    None = 0,
    /// It queues a copy or a memset. The target is a [`WorkId`](crate::WorkId).
    Transfer = 1,
    /// A further copy of the batch in the thread's previous row.
    BatchedTransfer = 2,
    SynchronizeStream = 3,
    SynchronizeContext = 4,
    /// For these three, the target is a hash of the event's handle.
    SynchronizeEvent = 5,
    RecordEvent = 6,
    WaitForEvent = 7,
    /// It gives the start of the [`Launch`](crate::Launch) of the same thread and end, which held up the host.
    SlowLaunch = 8,
}

impl CallEffect {
    pub fn from_number(number: u8) -> Option<Self> {
        let all = [
            Self::None,
            Self::Transfer,
            Self::BatchedTransfer,
            Self::SynchronizeStream,
            Self::SynchronizeContext,
            Self::SynchronizeEvent,
            Self::RecordEvent,
            Self::WaitForEvent,
            Self::SlowLaunch,
        ];
        all.into_iter().find(|effect| *effect as u8 == number)
    }

    /// Whether the row stands for a call that `--api key` would record in a trace.
    pub fn is_key_call(self) -> bool {
        !matches!(self, Self::BatchedTransfer | Self::RecordEvent | Self::WaitForEvent | Self::SlowLaunch)
    }

    pub fn has_work(self) -> bool {
        matches!(self, Self::Transfer | Self::BatchedTransfer)
    }
}

/// One call in [`Mode::Sample`](crate::Mode::Sample). Only some have an origin. A [`Timing`](crate::Timing) refers to
/// it by its thread and its end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SampledCall {
    /// A [`SampledFunction::id`].
    pub function: u32,
    pub target: u32,
    pub thread: ThreadId,
    pub start: Nanos,
    pub end: Nanos,
    pub origin: Origin,
}

/// Calls that a long sampled recording counted but did not list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct UnlistedCalls {
    /// A [`SampledFunction::id`].
    pub function: u32,
    pub count: u64,
    pub total_ns: u64,
    pub min_ns: u64,
    pub max_ns: u64,
}

impl Row<8> for SampledCall {
    fn split(&self, before: &Self) -> [u64; 8] {
        let [site, sequence, node] = self.origin.split(&before.origin);
        [
            self.function.into(),
            self.target.into(),
            step(before.thread.0.into(), self.thread.0.into()),
            step(before.end.0, self.start.0),
            self.end.0.wrapping_sub(self.start.0),
            site,
            sequence,
            node,
        ]
    }

    fn join([function, target, thread, gap, duration, origin @ ..]: [u64; 8], before: &Self) -> Option<Self> {
        let start = advance(before.end.0, gap);
        Some(Self {
            function: function as u32,
            target: target as u32,
            thread: ThreadId(advance(before.thread.0.into(), thread) as u32),
            start: Nanos(start),
            end: Nanos(start.wrapping_add(duration)),
            origin: Origin::join(origin, &before.origin),
        })
    }
}

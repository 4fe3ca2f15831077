//! What travels through the channel to the writer.

use kerntap_trace::{
    CallEffect, Correlation, GraphNode, Job, Launch, Launched, Nanos, Origin, Place, RangeEvent, Record, Sample,
    SampledCall, ThreadId, ThreadSample, Timing, Utilization, WorkId,
};

use super::memory_event::MemoryEvent;
use crate::cupti::{Api, FullBuffer};

pub enum Event {
    /// From a CUPTI callback, with what the call has launched.
    Call(Api, HostCall, Correlation, Option<WorkId>),
    /// From a launch hook.
    Launch(Launch),
    /// From the hook of another call, in sample mode.
    SampledCall(SampledCall, CallEffect),
    /// What a call has launched, if that was not known when the call was sent.
    Launched(Launched),
    Memory(MemoryEvent),
    Timing(Timing),
    Activities(FullBuffer),
    Replayed(Box<Replayed>),
    /// With CUPTI's times.
    Utilizations(Vec<Utilization>),
    Range(RangeEvent),
    GraphNode(GraphNode),
    Sample(Sample),
    ThreadSample(ThreadSample),
    /// A record that others refer to, and the bytes that it has on the heap.
    Definition(Box<Record>, usize),
}

impl Event {
    /// For a call or a launch, which may come either way and must be put in order: when it returned.
    pub fn returned(&self) -> Option<Nanos> {
        match self {
            Self::Call(_, call, ..) => Some(call.end),
            Self::Launch(launch) => Some(launch.time),
            Self::SampledCall(call, _) => Some(call.end),
            _ => None,
        }
    }
}

// With the channel's stamp, an event fills one cache line.
const _: () = assert!(size_of::<Event>() <= 56);

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct HostCall {
    pub thread: ThreadId,
    pub start: Nanos,
    pub end: Nanos,
    pub origin: Origin,
}

/// A kernel that ran for its counters, and of which CUPTI has no record.
pub struct Replayed {
    pub job: Job,
    pub name: Vec<u8>,
    pub place: Place,
    pub correlation: Correlation,
}

//! The records that come by the million. Each is stored as numbers that are small when it resembles the row before.

use crate::columns::Row;
use crate::{Correlation, Nanos, Origin, SiteId, TextId, ThreadId, Utilization, WorkId};

/// One call of the runtime or the driver. A driver call inside a recorded runtime call is not recorded again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Call {
    pub name: TextId,
    pub thread: ThreadId,
    pub correlation: Correlation,
    pub start: Nanos,
    pub end: Nanos,
    pub origin: Origin,
}

/// In a trace, the [`Call`] with this id put a kernel or a graph on a stream. It is written whatever becomes of CUPTI's
/// own record. The work has a name and a place, and its grid and block are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Launched {
    pub correlation: Correlation,
    pub work: WorkId,
}

/// A graph node came to be: by capture, or as a copy of another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GraphNode {
    pub id: u64,
    /// Zero unless it is a copy, which has no thread, time or origin of its own.
    pub original: u64,
    pub thread: ThreadId,
    pub time: Nanos,
    pub origin: Origin,
}

/// Where a launching thread was, at a time when the process was making no CUDA call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sample {
    pub thread: ThreadId,
    pub time: Nanos,
    pub site: SiteId,
    /// Python's garbage collector was running.
    pub collecting: bool,
}

/// One execution on the GPU, with its times as the driver gave them, which may be zero or reversed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    pub work: WorkId,
    pub correlation: Correlation,
    pub start: Nanos,
    pub end: Nanos,
    /// CUPTI's id for the graph node that ran, or zero outside a graph.
    pub graph_node: u64,
}

/// One launch in [`Mode::Sample`](crate::Mode::Sample). Only some have an origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Launch {
    pub thread: ThreadId,
    /// When the call returned.
    pub time: Nanos,
    pub work: WorkId,
    pub origin: Origin,
}

/// What a pair of events measured around the [`Launch`] of this thread and time. With no time, it was around nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    pub thread: ThreadId,
    pub time: Nanos,
    pub elapsed_ns: u64,
    /// The host's time between the two events, which may be part of `elapsed_ns`. Zero if a gate kept it out.
    pub slack_ns: u64,
}

/// One NVTX event. Any event may have been dropped, and ranges may end that were never seen to begin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RangeEvent {
    pub kind: RangeKind,
    pub thread: ThreadId,
    pub time: Nanos,
    pub domain: TextId,
    /// [`TextId::NONE`] for a pop or an end.
    pub text: TextId,
    /// For a push or a pop, the depth from 0 in this thread and domain. For a start or an end, the range's id.
    pub key: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RangeKind {
    #[default]
    Mark = 0,
    Push = 1,
    Pop = 2,
    Start = 3,
    End = 4,
}

/// `to - from`, with the sign moved to the lowest bit.
pub(crate) fn step(from: u64, to: u64) -> u64 {
    let difference = to.wrapping_sub(from) as i64;
    ((difference << 1) ^ (difference >> 63)) as u64
}

/// Undoes [`step`].
pub(crate) fn advance(from: u64, step: u64) -> u64 {
    from.wrapping_add((step >> 1) ^ (step & 1).wrapping_neg())
}

impl Origin {
    pub(crate) fn split(&self, before: &Self) -> [u64; 3] {
        let sequence = step(before.sequence.into(), self.sequence.into());
        [self.site.0.into(), sequence, step(before.node.into(), self.node.into())]
    }

    pub(crate) fn join([site, sequence, node]: [u64; 3], before: &Self) -> Self {
        let sequence = advance(before.sequence.into(), sequence) as u32;
        Self { site: SiteId(site as u32), sequence, node: advance(before.node.into(), node) as u32 }
    }
}

impl Row<8> for Call {
    fn split(&self, before: &Self) -> [u64; 8] {
        let [site, sequence, node] = self.origin.split(&before.origin);
        [
            self.name.0.into(),
            step(before.thread.0.into(), self.thread.0.into()),
            step(before.correlation.0.into(), self.correlation.0.into()),
            step(before.end.0, self.start.0),
            self.end.0.wrapping_sub(self.start.0),
            site,
            sequence,
            node,
        ]
    }

    fn join([name, thread, correlation, gap, duration, origin @ ..]: [u64; 8], before: &Self) -> Option<Self> {
        let start = advance(before.end.0, gap);
        Some(Self {
            name: TextId(name as u32),
            thread: ThreadId(advance(before.thread.0.into(), thread) as u32),
            correlation: Correlation(advance(before.correlation.0.into(), correlation) as u32),
            start: Nanos(start),
            end: Nanos(start.wrapping_add(duration)),
            origin: Origin::join(origin, &before.origin),
        })
    }
}

impl Row<2> for Launched {
    fn split(&self, before: &Self) -> [u64; 2] {
        [step(before.correlation.0.into(), self.correlation.0.into()), self.work.0.into()]
    }

    fn join([correlation, work]: [u64; 2], before: &Self) -> Option<Self> {
        let correlation = Correlation(advance(before.correlation.0.into(), correlation) as u32);
        Some(Self { correlation, work: WorkId(work as u32) })
    }
}

impl Row<7> for GraphNode {
    fn split(&self, before: &Self) -> [u64; 7] {
        let [site, sequence, node] = self.origin.split(&before.origin);
        let (id, original) = (step(before.id, self.id), step(before.original, self.original));
        [id, original, self.thread.0.into(), step(before.time.0, self.time.0), site, sequence, node]
    }

    fn join([id, original, thread, time, origin @ ..]: [u64; 7], before: &Self) -> Option<Self> {
        Some(Self {
            id: advance(before.id, id),
            original: advance(before.original, original),
            thread: ThreadId(thread as u32),
            time: Nanos(advance(before.time.0, time)),
            origin: Origin::join(origin, &before.origin),
        })
    }
}

impl Row<6> for Launch {
    fn split(&self, before: &Self) -> [u64; 6] {
        let [site, sequence, node] = self.origin.split(&before.origin);
        let thread = step(before.thread.0.into(), self.thread.0.into());
        [self.work.0.into(), thread, step(before.time.0, self.time.0), site, sequence, node]
    }

    fn join([work, thread, time, origin @ ..]: [u64; 6], before: &Self) -> Option<Self> {
        Some(Self {
            thread: ThreadId(advance(before.thread.0.into(), thread) as u32),
            time: Nanos(advance(before.time.0, time)),
            work: WorkId(work as u32),
            origin: Origin::join(origin, &before.origin),
        })
    }
}

impl Row<4> for Timing {
    fn split(&self, before: &Self) -> [u64; 4] {
        [self.thread.0.into(), step(before.time.0, self.time.0), self.elapsed_ns, self.slack_ns]
    }

    fn join([thread, time, elapsed_ns, slack_ns]: [u64; 4], before: &Self) -> Option<Self> {
        Some(Self { thread: ThreadId(thread as u32), time: Nanos(advance(before.time.0, time)), elapsed_ns, slack_ns })
    }
}

impl Row<4> for Sample {
    fn split(&self, before: &Self) -> [u64; 4] {
        [self.thread.0.into(), step(before.time.0, self.time.0), self.site.0.into(), self.collecting.into()]
    }

    fn join([thread, time, site, collecting]: [u64; 4], before: &Self) -> Option<Self> {
        let time = Nanos(advance(before.time.0, time));
        Some(Self { thread: ThreadId(thread as u32), time, site: SiteId(site as u32), collecting: collecting != 0 })
    }
}

impl Row<5> for Activity {
    fn split(&self, before: &Self) -> [u64; 5] {
        [
            self.work.0.into(),
            step(before.correlation.0.into(), self.correlation.0.into()),
            step(before.end.0, self.start.0),
            self.end.0.wrapping_sub(self.start.0),
            step(before.graph_node, self.graph_node),
        ]
    }

    fn join([work, correlation, gap, duration, graph_node]: [u64; 5], before: &Self) -> Option<Self> {
        let start = advance(before.end.0, gap);
        Some(Self {
            work: WorkId(work as u32),
            correlation: Correlation(advance(before.correlation.0.into(), correlation) as u32),
            start: Nanos(start),
            end: Nanos(start.wrapping_add(duration)),
            graph_node: advance(before.graph_node, graph_node),
        })
    }
}

impl Row<6> for RangeEvent {
    fn split(&self, before: &Self) -> [u64; 6] {
        [
            self.kind as u64,
            step(before.thread.0.into(), self.thread.0.into()),
            step(before.time.0, self.time.0),
            self.domain.0.into(),
            self.text.0.into(),
            step(before.key, self.key),
        ]
    }

    fn join([kind, thread, time, domain, text, key]: [u64; 6], before: &Self) -> Option<Self> {
        use RangeKind::{End, Mark, Pop, Push, Start};
        Some(Self {
            kind: [Mark, Push, Pop, Start, End].into_iter().find(|known| *known as u64 == kind)?,
            thread: ThreadId(advance(before.thread.0.into(), thread) as u32),
            time: Nanos(advance(before.time.0, time)),
            domain: TextId(domain as u32),
            text: TextId(text as u32),
            key: advance(before.key, key),
        })
    }
}

impl Row<6> for Utilization {
    fn split(&self, before: &Self) -> [u64; 6] {
        let [tensor, read, write] =
            [self.tensor, self.dram_read, self.dram_write].map(|share| share.map_or(0, |share| u64::from(share) + 1));
        [
            self.device.into(),
            step(before.end.0, self.start.0),
            self.end.0.wrapping_sub(self.start.0),
            tensor,
            read,
            write,
        ]
    }

    fn join([device, gap, duration, shares @ ..]: [u64; 6], before: &Self) -> Option<Self> {
        let start = advance(before.end.0, gap);
        let [tensor, dram_read, dram_write] = shares.map(|share| share.checked_sub(1).map(|share| share as u16));
        Some(Self {
            device: device as u32,
            start: Nanos(start),
            end: Nanos(start.wrapping_add(duration)),
            tensor,
            dram_read,
            dram_write,
        })
    }
}

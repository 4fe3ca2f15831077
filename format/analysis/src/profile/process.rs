//! One process of a recording.

use foldhash::HashMap;
use kerntap_trace::{ApiClass, CounterKind, Device, Exit, Memory, SourceId, ThreadId};

use super::collectives::{CollectiveCall, Collectives};
use super::counters::Counters;
use super::ids::{LineId, NameId};
use super::progress::Progress;
use super::ranges::{PathId, Ranges};
use super::timeline::{Call, GpuEvent, LongDurations, Span};
use super::{Cause, ErrorBars, GpuMemory, LaunchDesc, LayerId, StackId, Tally, UtilizationSeries};

#[derive(Default)]
pub struct Process {
    pub host: String,
    pub pid: u32,
    pub rank: Option<u32>,
    pub command: Vec<String>,
    pub devices: Vec<Device>,
    /// When it first used CUDA, in nanoseconds since 1970.
    pub(crate) start_unix_ns: Option<u64>,
    /// It wrote its end record.
    pub complete: bool,
    /// For all or a part of its time it had no CUPTI, so that only a few of its launches were timed.
    pub is_sampled: bool,
    /// Sample mode recorded its other calls too, which the first releases did not.
    pub(crate) has_sampled_calls: bool,
    /// One entry for each GPU on which it allocated, by ordinal. Empty if memory was not recorded.
    pub memory: Vec<GpuMemory>,
    /// How it ended, if it had the chance to say so.
    pub(crate) exit: Option<Exit>,
    /// How the command that the launcher started has ended.
    pub(crate) command_exit: Option<Exit>,
    /// It was still running on this machine when its trace was read.
    pub is_running: bool,
    pub(crate) progress: Progress,
    /// It was already running when the recording began.
    pub is_attached: bool,
    /// From its first use of CUDA to its last record.
    pub(crate) recorded: std::ops::Range<u64>,
    /// When each window opened.
    pub(crate) windows: Vec<u64>,
    /// The times that a long sampled recording lists only because a step in them was slow, in order.
    pub(crate) slow_windows: Vec<Span>,
    pub(crate) thread_names: HashMap<ThreadId, NameId>,
    /// By start.
    pub(crate) ops: Vec<GpuEvent>,
    pub(crate) works: Vec<LaunchDesc>,
    /// The error per nanosecond of each entry of `works`. Entries past its end have none.
    pub(crate) error_bars: Vec<ErrorBars>,
    /// Executions of works that are not among `ops`, and lie in no step.
    pub(crate) unlisted: Vec<(u32, Tally)>,
    /// The works that are collectives, and have executions that sample mode did not time.
    pub(crate) untimed_collectives: foldhash::HashSet<u32>,
    pub(crate) collectives: Collectives,
    /// Calls that are not among `calls`.
    pub(crate) unlisted_calls: Vec<(NameId, Tally)>,
    /// The replays among `ops` whose nodes are known, but are not among `ops` themselves.
    pub(crate) folded: Vec<FoldedReplays>,
    /// In the order in which they were entered.
    pub(crate) calls: Vec<Call>,
    pub(crate) callers: Vec<Caller>,
    pub(crate) long_durations: LongDurations,
    pub(crate) ranges: Ranges,
    /// The layer that each path of `ranges` stands for.
    pub(crate) range_layers: Vec<Option<LayerId>>,
    /// For each path of `ranges`, the line that XLA gives it, and whether it is part of a backward pass.
    pub(crate) range_lines: Vec<(Option<LineId>, bool)>,
    /// By time.
    pub(crate) samples: Vec<Sample>,
    /// By correlation id. Only an imported file has any.
    pub(crate) extras: HashMap<u32, Extra>,
    /// Another tool recorded it.
    pub(crate) is_imported: bool,
    /// Imported from a tool that records every op or none, so that no shapes were learnt or are carried.
    pub(crate) is_resolved: bool,
    /// Some call has a line.
    pub(crate) has_python: bool,
    /// Of Python or of native code.
    pub(crate) has_lines: bool,
    /// By time.
    pub(crate) thread_samples: Vec<super::thread_sample::ThreadSample>,
    pub(crate) counters: Counters,
    /// It is filled in only by [`RecentRecords`](crate::RecentRecords).
    pub recency: Recency,
}

/// Each op of this work is a replay of a graph, which runs each of these nodes once.
pub(crate) struct FoldedReplays {
    pub work: u32,
    /// Sums then have the nodes in place of the replay. Otherwise they have both, and the time is the replay's.
    pub has_node_times: bool,
    /// The work of each node, with its execution in an average replay.
    pub nodes: Vec<(u32, Tally)>,
}

/// How the latest rows of a process relate to the present, and to the rest of its recording.
#[derive(Clone, Copy, Default)]
pub struct Recency {
    /// How long ago its last listed launch was made or its last GPU work ended.
    pub idle_ns: Option<u64>,
    /// How long ago it was last seen to make launches that sample mode counts and does not list.
    pub counted_ns: Option<u64>,
    /// No window of the recording is open.
    pub is_paused: bool,
    /// Its earlier rows were dropped.
    pub(crate) is_cut: bool,
    pub(crate) source: SourceId,
}

impl Process {
    /// The counters that it was asked for, whether or not it got them.
    pub fn counter_kind(&self) -> Option<CounterKind> {
        self.counters.kind
    }

    /// False for a helper that only initialized CUDA.
    pub fn has_gpu_work(&self) -> bool {
        !self.ops.is_empty() || !self.unlisted.is_empty()
    }

    /// It was sampled by a release that saw no copy, synchronization or allocation.
    pub fn has_only_launches(&self) -> bool {
        self.is_sampled && !self.has_sampled_calls
    }

    /// False for a long sampled recording, and for one that was paused, as the program then ran steps that it lacks.
    pub(crate) fn lists_every_step(&self) -> bool {
        self.unlisted.is_empty() && self.windows.len() <= 1
    }

    /// Whether any moment from `first` to `last` is listed only because a step was slow.
    #[inline]
    pub(crate) fn overlaps_slow_window(&self, first: u64, last: u64) -> bool {
        let next = self.slow_windows.partition_point(|window| window.end < first);
        self.slow_windows.get(next).is_some_and(|window| window.start <= last)
    }

    pub fn has_counters(&self) -> bool {
        self.counters.has_data()
    }

    /// For each GPU that was sampled.
    pub fn utilization(&self) -> &[UtilizationSeries] {
        &self.counters.utilization
    }

    #[inline]
    pub(crate) fn span(&self, op: &GpuEvent) -> Option<Span> {
        self.long_durations.span(op.start, op.duration)
    }

    #[inline]
    pub(crate) fn call_span(&self, call: &Call) -> Option<Span> {
        self.long_durations.span(call.start, call.duration)
    }

    #[inline]
    pub(crate) fn work(&self, op: &GpuEvent) -> &LaunchDesc {
        &self.works[op.work as usize]
    }

    #[inline]
    pub(crate) fn call(&self, op: &GpuEvent) -> Option<&Call> {
        self.calls.get(op.call as usize)
    }

    #[inline]
    pub(crate) fn caller(&self, call: &Call) -> &Caller {
        &self.callers[call.caller as usize]
    }

    /// False if the call only stands in for that of imported work, which is on no thread.
    #[inline]
    pub(crate) fn was_made(&self, call: &Call) -> bool {
        self.caller(call).thread != ThreadId::default() || self.call_span(call).is_some()
    }

    /// Whether it was recorded as a call, which a sampled launch is not.
    #[inline]
    pub(crate) fn was_seen(&self, call: &Call) -> bool {
        !self.caller(call).is_sampled && self.was_made(call)
    }

    /// The thread that launched the op, if sample mode recorded it.
    #[inline]
    pub(crate) fn sampled_thread(&self, op: &GpuEvent) -> Option<ThreadId> {
        let caller = self.caller(self.call(op)?);
        (caller.is_sampled || caller.class == Some(ApiClass::Copy) && self.work(op).estimated).then_some(caller.thread)
    }

    pub(crate) fn collective(&self, work: &LaunchDesc) -> Option<&CollectiveCall> {
        self.collectives.calls.get(work.collective? as usize)
    }

    /// Adds error bars to the tally if this launch's times are estimates.
    pub(crate) fn with_error_bars(&self, work: usize, tally: Tally) -> Tally {
        let error = self.error_bars.get(work).copied().unwrap_or_default();
        if self.works[work].estimated { tally.with_error_bars(error) } else { tally }
    }

    /// The ranges around a call. Those around `backward()` hold for the threads that it starts.
    pub(crate) fn ranges_around(&self, call: &Call) -> Option<PathId> {
        let Caller { thread, forward_thread, .. } = *self.caller(call);
        self.ranges.open_at(thread, call.start).or_else(|| self.ranges.open_at(forward_thread?, call.start))
    }

    /// For a call in a backward pass, the ranges around `backward()`, even if its own thread has ranges too.
    pub(crate) fn ranges_around_backward(&self, call: &Call) -> Option<PathId> {
        self.ranges.open_at(self.caller(call).forward_thread?, call.start)
    }

    pub fn device(&self, ordinal: u32) -> Option<&Device> {
        self.devices.iter().find(|device| device.ordinal == ordinal)
    }

    /// The GPU that some work ran on.
    pub(crate) fn device_of(&self, work: &LaunchDesc) -> Option<&Device> {
        self.device(work.device()?)
    }

    pub fn device_key(&self, ordinal: u32) -> DeviceKey<'_> {
        // An imported file may name no host, and its ranks may then be on different ones.
        let rank = self.rank.filter(|_| self.host.is_empty());
        let uuid = self.device(ordinal).and_then(|device| device.uuid);
        uuid.map_or(DeviceKey::Ordinal(&self.host, rank, ordinal), DeviceKey::Uuid)
    }

    /// `rank 3`, or `process 4121`.
    pub fn label(&self) -> String {
        self.rank.map_or_else(|| format!("process {}", self.pid), |rank| format!("rank {rank}"))
    }
}

/// A GPU, whichever process used it. Without a UUID, processes on one host are taken to number their GPUs alike.
#[derive(PartialEq, Eq, Hash)]
pub enum DeviceKey<'a> {
    Uuid([u8; 16]),
    Ordinal(&'a str, Option<u32>, u32),
}

/// What repeated API calls from one call site share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Caller {
    pub name: NameId,
    pub class: Option<ApiClass>,
    pub thread: ThreadId,
    /// In a backward pass, the thread that ran the forward pass.
    pub forward_thread: Option<ThreadId>,
    pub line: Option<LineId>,
    /// The calling thread's own Python stack. Autograd's threads usually have none.
    pub stack: Option<StackId>,
    /// The module, loss or optimizer that made the call; in a backward pass, that of the forward op.
    pub layer: LayerId,
    pub backward: bool,
    /// A backward pass went through an op that was launched from this stack.
    pub has_backward: bool,
    /// What the Python stack shows the host to be busy with.
    pub doing: Option<Cause>,
    pub learning_shapes: bool,
    /// A launch of which only the end is known.
    pub is_sampled: bool,
}

impl Caller {
    /// Backward work belongs to the thread that ran its forward pass.
    pub fn owning_thread(&self) -> ThreadId {
        self.forward_thread.unwrap_or(self.thread)
    }
}

/// What a launching thread was doing while no call was made.
#[derive(Clone, Copy)]
pub(crate) struct Sample {
    pub time: u64,
    pub thread: ThreadId,
    pub cause: Cause,
    pub line: Option<LineId>,
    pub stack: Option<StackId>,
}

/// What an imported file says of a copy or a memset, and a trace has no record for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Extra {
    /// The memory that a memset wrote.
    Filled(Memory),
    /// The device and the context that a copy between GPUs came from, and those that it went to.
    Peers([(u32, u32); 2]),
}

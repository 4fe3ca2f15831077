//! What is known of a collective beyond its kernel: its operation, its communicator and its size.

use foldhash::HashMap;
use kerntap_trace::ThreadId;

use super::Span;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum CollectiveOp {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    Broadcast,
    Reduce,
    Gather,
    Scatter,
    SendRecv,
    Send,
    Recv,
    /// Different operations between `ncclGroupStart` and `ncclGroupEnd`, which share a kernel.
    Grouped,
}

impl CollectiveOp {
    /// A name comes before any other that is a part of it.
    const NAMES: [(Self, &str); 12] = [
        (Self::AllReduce, "all-reduce"),
        (Self::AllGather, "all-gather"),
        (Self::ReduceScatter, "reduce-scatter"),
        (Self::AllToAll, "all-to-all"),
        (Self::Broadcast, "broadcast"),
        (Self::Reduce, "reduce"),
        (Self::Gather, "gather"),
        (Self::Scatter, "scatter"),
        (Self::SendRecv, "send-recv"),
        (Self::Send, "send"),
        (Self::Recv, "recv"),
        (Self::Grouped, "grouped"),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].1
    }

    /// From the name of a function of NCCL's or PyTorch's, such as `ncclAllGather` or `_allgather_base`.
    pub fn named_in(text: &str) -> Option<Self> {
        let letters = |text: &str| String::from_iter(text.chars().filter(char::is_ascii_alphabetic)).to_lowercase();
        let text = letters(text);
        Self::NAMES.iter().find(|(_, name)| text.contains(&letters(name))).map(|(op, _)| *op)
    }

    pub fn is_point_to_point(self) -> bool {
        matches!(self, Self::SendRecv | Self::Send | Self::Recv)
    }

    /// Whether its buffer has a part for each rank, of which NCCL gives the size of one.
    pub fn has_shards(self) -> bool {
        matches!(self, Self::AllGather | Self::ReduceScatter | Self::AllToAll | Self::Gather | Self::Scatter)
    }

    /// What the busiest link carries for each byte of the buffer, as nccl-tests has it.
    pub fn bus_factor(self, ranks: Option<u32>) -> Option<f64> {
        let others = || ranks.filter(|ranks| *ranks > 1).map(|ranks| f64::from(ranks - 1) / f64::from(ranks));
        match self {
            Self::AllReduce => others().map(|others| 2.0 * others),
            Self::Grouped => None,
            _ if self.has_shards() => others(),
            _ => Some(1.0),
        }
    }
}

/// What one communication kernel carries.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct CollectiveCall {
    pub op: Option<CollectiveOp>,
    /// The same in every rank: the hash of NCCL's communicator, or the name of PyTorch's process group.
    pub group: Option<String>,
    pub ranks: Option<u32>,
    /// The whole buffer.
    pub bytes: Option<u64>,
    /// One rank's part of the buffer if it has parts, and otherwise all of it.
    pub message_bytes: Option<u64>,
}

impl CollectiveCall {
    /// Fills in what follows from the size of its group.
    pub fn set_ranks(&mut self, ranks: Option<u32>) {
        self.ranks = self.ranks.or(ranks);
        let parts = if self.op.is_some_and(CollectiveOp::has_shards) { self.ranks } else { Some(1) };
        self.bytes = self.bytes.or_else(|| self.message_bytes?.checked_mul(parts?.into()));
    }
}

#[derive(Default)]
pub(crate) struct Collectives {
    /// A work's `collective` is an index into this.
    pub calls: Vec<CollectiveCall>,
    /// For each thread, by start, the calls of NCCL that launch kernels, each with an index into `calls`.
    pub spans: HashMap<ThreadId, Vec<(Span, u32)>>,
    /// The size of each communicator that the process has made or destroyed, where NCCL gave it.
    pub sizes: HashMap<String, Option<u32>>,
    /// The recording has every collective since the communicators were made, so their order numbers them.
    pub has_all: bool,
}

impl Collectives {
    /// The place among the thread's spans of the one that holds this time.
    pub fn place_at(&self, thread: ThreadId, time: u64) -> Option<usize> {
        let spans = self.spans.get(&thread)?;
        let place = spans.partition_point(|(span, _)| span.start <= time).checked_sub(1)?;
        (time <= spans[place].0.end).then_some(place)
    }

    /// The call of a kernel that this thread launched or captured at this time.
    pub fn at(&self, thread: ThreadId, time: u64) -> Option<u32> {
        self.place_at(thread, time).map(|place| self.spans[&thread][place].1)
    }
}

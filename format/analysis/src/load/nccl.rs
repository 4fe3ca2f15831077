//! Describes each communication kernel by the call of NCCL that launched or captured it.
//!
//! NCCL has an NVTX range around each call, with the communicator and the size in its payload. A call launches its
//! own kernel, except inside a group: there the outermost `ncclGroupEnd` launches for all of the group's calls.

use foldhash::{HashMap, HashSet};
use kerntap_trace::{RangeEvent, RangeKind, TextId, ThreadId};

use super::payloads::{Payload, Payloads};
use crate::interner::Interner;
use crate::profile::collectives::{CollectiveCall, CollectiveOp, Collectives};
use crate::{Process, Span};

pub const DOMAIN: &str = "NCCL";
const COMMUNICATOR: &str = "NCCL communicator ID";

#[derive(Clone, Copy, PartialEq, Eq)]
struct Message {
    op: CollectiveOp,
    communicator: Option<u64>,
    bytes: Option<u64>,
}

#[derive(Clone, Copy)]
enum Function {
    GroupStart,
    GroupEnd,
    MakesCommunicator,
    Collective(Message),
    Other,
}

impl Function {
    fn of(name: &str, payload: Option<Payload>) -> Self {
        match name {
            "ncclGroupStart" => Self::GroupStart,
            "ncclGroupEnd" => Self::GroupEnd,
            _ if name.starts_with("ncclCommInit") => Self::MakesCommunicator,
            _ => CollectiveOp::named_in(name).map_or(Self::Other, |op| {
                let integer = |name| payload?.integer(name);
                let bytes = integer("Message size [bytes]").or_else(|| integer("Bytes"));
                Self::Collective(Message { op, communicator: integer(COMMUNICATOR).filter(|hash| *hash != 0), bytes })
            }),
        }
    }
}

/// The messages that one call launches kernels for.
#[derive(Clone, Copy)]
struct Batch {
    count: usize,
    /// What they have in common, with the sum of their sizes.
    all: Message,
    /// The message, if they are all the same.
    each: Option<Message>,
    received_bytes: u64,
    has_several_communicators: bool,
}

impl Batch {
    fn of(message: Message) -> Self {
        let received_bytes = if message.op == CollectiveOp::Recv { message.bytes.unwrap_or(0) } else { 0 };
        Self { count: 1, all: message, each: Some(message), received_bytes, has_several_communicators: false }
    }

    fn with(self, message: Message) -> Self {
        let op = match (self.all.op, message.op) {
            (first, second) if first == second => first,
            (first, second) if first.is_point_to_point() && second.is_point_to_point() => CollectiveOp::SendRecv,
            _ => CollectiveOp::Grouped,
        };
        let bytes = self.all.bytes.zip(message.bytes).and_then(|(sum, bytes)| sum.checked_add(bytes));
        Self {
            count: self.count + 1,
            all: Message { op, bytes, ..self.all },
            each: self.each.filter(|each| *each == message),
            received_bytes: self.received_bytes.saturating_add(Self::of(message).received_bytes),
            has_several_communicators: self.has_several_communicators || self.all.communicator != message.communicator,
        }
    }

    /// Nothing says how NCCL has shared out messages that differ among several kernels.
    fn call_of_each_kernel(&self, kernels: usize) -> CollectiveCall {
        let Message { op, communicator, bytes } = self.all;
        let bytes = match self.each {
            Some(each) if kernels == self.count => each.bytes,
            // The parts of different operations cannot be added up without the size of the group.
            _ if kernels > 1 || self.has_several_communicators || op == CollectiveOp::Grouped => None,
            // A link carries both directions at once.
            _ => bytes.map(|all| self.received_bytes.max(all.saturating_sub(self.received_bytes))),
        };
        let group = communicator.filter(|_| !self.has_several_communicators).map(group_name);
        CollectiveCall { op: Some(op), group, message_bytes: bytes, ..CollectiveCall::default() }
    }
}

fn group_name(hash: u64) -> String {
    format!("{hash:016x}")
}

#[derive(Default)]
struct ThreadCalls {
    group_depth: u32,
    grouped: Option<Batch>,
    /// The depth of the last of `spans`, while it is open.
    open: Option<u64>,
    spans: Vec<(Span, Batch)>,
}

#[derive(Default)]
pub struct NcclCalls {
    functions: HashMap<TextId, Function>,
    threads: HashMap<ThreadId, ThreadCalls>,
    saw_creation: bool,
}

impl NcclCalls {
    pub fn is_empty(&self) -> bool {
        self.threads.is_empty()
    }

    /// Takes an event of NCCL's domain, with the name of its range.
    pub fn add(&mut self, event: &RangeEvent, name: &str, payloads: &Payloads) {
        if !matches!(event.kind, RangeKind::Push | RangeKind::Pop) {
            return;
        }
        let thread = self.threads.entry(event.thread).or_default();
        if thread.open.take_if(|depth| *depth >= event.key).is_some()
            && let Some((span, _)) = thread.spans.last_mut()
        {
            span.end = event.time.0.max(span.start);
        }
        if event.kind == RangeKind::Pop {
            return;
        }
        let function = self.functions.entry(event.text).or_insert_with(|| Function::of(name, payloads.of(event.text)));
        let launches = match *function {
            Function::GroupStart => {
                thread.group_depth = thread.group_depth.saturating_add(1);
                None
            }
            Function::GroupEnd => {
                thread.group_depth = thread.group_depth.saturating_sub(1);
                thread.grouped.take_if(|_| thread.group_depth == 0)
            }
            // A call that another call makes is part of that one.
            Function::Collective(message) if thread.open.is_none() => {
                if thread.group_depth > 0 {
                    thread.grouped = Some(thread.grouped.map_or(Batch::of(message), |batch| batch.with(message)));
                }
                Some(Batch::of(message))
            }
            Function::MakesCommunicator => {
                self.saw_creation = true;
                None
            }
            Function::Collective(_) | Function::Other => None,
        };
        if let Some(batch) = launches {
            thread.spans.push((Span { start: event.time.0, end: u64::MAX }, batch));
            thread.open = Some(event.key);
        }
    }

    /// `launches` has the thread and the time of each launch or capture of a communication kernel, on the relative clock.
    pub fn finish(
        self,
        launches: HashSet<(ThreadId, u64)>,
        payloads: &Payloads,
        relative: impl Fn(u64) -> u64,
    ) -> Collectives {
        let mut collectives = Collectives { has_all: self.saw_creation, ..Collectives::default() };
        let mut threads = Vec::from_iter(self.threads);
        threads.sort_by_key(|(thread, _)| thread.0);
        for (thread, calls) in &mut threads {
            calls.spans.sort_by_key(|(span, _)| span.start);
            let span = |(span, _): &(Span, _)| (Span { start: relative(span.start), end: relative(span.end) }, 0);
            collectives.spans.insert(*thread, calls.spans.iter().map(span).collect());
        }
        let mut kernels: HashMap<(ThreadId, usize), usize> = HashMap::default();
        for (thread, time) in launches {
            if let Some(place) = collectives.place_at(thread, time) {
                *kernels.entry((thread, place)).or_default() += 1;
            }
        }
        let mut calls = Interner::default();
        for (thread, ThreadCalls { spans, .. }) in threads {
            let described = collectives.spans.get_mut(&thread).into_iter().flatten();
            for (place, ((_, index), (_, batch))) in described.zip(spans).enumerate() {
                *index = calls.intern(batch.call_of_each_kernel(kernels.get(&(thread, place)).copied().unwrap_or(0)));
            }
        }
        collectives.calls = calls.into_values();

        for payload in payloads.in_domain(DOMAIN) {
            let Some(hash) = payload.integer(COMMUNICATOR) else { continue };
            // Splitting or shrinking a communicator gives the size of the old one.
            let is_derived = ["Color", "num_exclude"].iter().any(|name| payload.integer(name).is_some());
            if let Some(size) = payload.integer("No. of ranks").or_else(|| payload.integer("No. of devices")) {
                let known = collectives.sizes.entry(group_name(hash)).or_default();
                *known =
                    known.or(i32::try_from(size).ok().filter(|size| *size > 0 && !is_derived).map(|size| size as u32));
            }
        }
        collectives
    }
}

/// Gives each call the size of its communicator, whichever process has learnt it. That of a split one is the number of
/// processes that have it, provided that every rank of the job was recorded.
pub fn share_sizes(processes: &mut [Process]) {
    let mut groups: HashMap<String, (Option<u32>, u32)> = HashMap::default();
    for (group, size) in processes.iter().flat_map(|process| &process.collectives.sizes) {
        let (known, members) = groups.entry(group.clone()).or_default();
        (*known, *members) = ((*known).max(*size), *members + 1);
    }
    let has_every_rank = groups.values().max().is_some_and(|(size, members)| *size == Some(*members));
    for call in processes.iter_mut().flat_map(|process| &mut process.collectives.calls) {
        let found = call.group.as_ref().and_then(|group| groups.get(group));
        call.set_ranks(found.and_then(|(size, members)| size.or(has_every_rank.then_some(*members))));
    }
}

//! What torch.profiler says of collectives. Depending on its release, that is on the kernel, on a `record_param_comms`
//! op around the launch, or only in the name and the inputs of an annotation such as `nccl:all_reduce`.

use foldhash::HashMap;
use kerntap_trace::ThreadId;

use super::event::{Arguments, Event, id};
use crate::import::json::Value;
use crate::interner::Interner;
use crate::profile::collectives::{CollectiveCall, CollectiveOp};

/// A start, an end, and an index into the calls.
type Scope = (i64, i64, u32);

#[derive(Default)]
pub struct Collectives {
    calls: Interner<CollectiveCall>,
    /// By pid and thread: the ops, and the annotations, which say less.
    scopes: HashMap<(u32, ThreadId), [Vec<Scope>; 2]>,
}

impl Collectives {
    /// Returns an index for [`Collectives::call`].
    #[inline]
    pub fn of_kernel(&mut self, arguments: &Arguments) -> Option<u32> {
        described(arguments).map(|call| self.calls.intern(call))
    }

    #[inline]
    pub fn add_host_event(&mut self, name: &[u8], event: &Event, (start, end): (i64, i64)) {
        let from_annotation = || Some((1, annotated(name.strip_prefix(b"nccl:")?, &event.arguments)?));
        if let Some((list, call)) = described(&event.arguments).map(|call| (0, call)).or_else(from_annotation) {
            let scopes = self.scopes.entry((id(event.head.pid), event.thread())).or_default();
            scopes[list].push((start, end, self.calls.intern(call)));
        }
    }

    pub fn sort(&mut self) {
        self.scopes.values_mut().flatten().for_each(|scopes| scopes.sort_unstable());
    }

    /// The index of the call around a time. The scopes must be sorted.
    pub fn around(&self, pid: u32, thread: ThreadId, time: i64) -> Option<u32> {
        self.scopes.get(&(pid, thread))?.iter().find_map(|scopes| {
            let (_, end, index) = scopes[scopes.partition_point(|scope| scope.0 <= time).checked_sub(1)?];
            (time <= end).then_some(index)
        })
    }

    pub fn call(&self, index: u32) -> &CollectiveCall {
        &self.calls[index as usize]
    }
}

fn text(value: Value) -> String {
    String::from_utf8_lossy(&value.text()).into_owned()
}

#[inline]
fn described(arguments: &Arguments) -> Option<CollectiveCall> {
    if arguments.collective.0.is_empty() {
        return None;
    }
    let op = CollectiveOp::named_in(&text(arguments.collective))?;
    let bytes = |elements: Value| elements.number::<u64>()?.checked_mul(element_bytes(&text(arguments.dtype))?);
    let (input, output) = (bytes(arguments.elements_in), bytes(arguments.elements_out));
    let ranks = arguments.group_size.number::<u32>().filter(|ranks| *ranks > 0);
    // The ranks of an all-to-all may receive more or less than they send.
    let bytes = if op == CollectiveOp::AllToAll { input } else { input.max(output) };
    let parts = if op.has_shards() { ranks } else { Some(1) };
    Some(CollectiveCall {
        op: Some(op),
        group: Some(text(arguments.group)).filter(|name| !name.is_empty()),
        ranks,
        bytes,
        message_bytes: bytes.zip(parts).map(|(bytes, parts)| bytes / u64::from(parts)),
    })
}

fn annotated(name: &[u8], arguments: &Arguments) -> Option<CollectiveCall> {
    let op = CollectiveOp::named_in(str::from_utf8(name).ok()?)?;
    let size = |(sizes, kind): (Value, Value)| {
        sizes.items().try_fold(element_bytes(&text(kind))?, |bytes, side| bytes.checked_mul(side.number()?))
    };
    let inputs = arguments.sizes.items().zip(arguments.types.items()).map(size);
    let input = inputs.reduce(|sum, bytes| sum?.checked_add(bytes?)).flatten();
    let (bytes, message_bytes) = match op {
        CollectiveOp::AllGather | CollectiveOp::Gather => (None, input),
        CollectiveOp::Scatter => (None, None),
        _ => (input, input.filter(|_| !op.has_shards())),
    };
    Some(CollectiveCall { op: Some(op), bytes, message_bytes, ..CollectiveCall::default() })
}

/// From the name of a `ScalarType` or of a C++ type.
fn element_bytes(dtype: &str) -> Option<u64> {
    match dtype.trim_start_matches("c10::").to_lowercase().as_str() {
        "byte" | "char" | "bool" | "signed char" | "unsigned char" => Some(1),
        "half" | "bfloat16" | "short" | "short int" | "uint16" => Some(2),
        "float" | "int" | "uint32" => Some(4),
        "double" | "long" | "long int" | "uint64" | "complexfloat" => Some(8),
        "complexdouble" => Some(16),
        other => other.starts_with("float8").then_some(1),
    }
}

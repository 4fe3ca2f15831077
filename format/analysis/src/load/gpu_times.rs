//! Checks an imported file's GPU times against its host times and against the order of its streams.

use std::collections::BTreeMap;

use foldhash::HashMap;
use kerntap_trace::Place;

use crate::median::median;
use crate::profile::timeline::{GpuEvent, Packed, Union};
use crate::{KernelId, Process, Span};

const MILLISECOND: i64 = 1_000_000;
/// A GPU with a backlog is busy. If it is mostly idle though all work starts this long after its launch, its clock is off.
const AHEAD_WHILE_IDLE: i64 = 100 * MILLISECOND;
/// However busy the GPU is, no backlog is this long unless its kernels are long too.
const AHEAD_WHILE_BUSY: i64 = 10_000 * MILLISECOND;
/// CUPTI's mapping of the GPU's clock to the host's can be milliseconds off without harm.
const BEHIND: i64 = 50 * MILLISECOND;
/// With programmatic dependent launch, neighbours on a stream overlap by a few microseconds.
const MAX_OVERLAP_NS: u64 = 100_000;
/// A duration is suspect only if it is this many times the kernel's median.
const OUTLIER_RATIO: u64 = 10;
/// If more than one op in this many outlasts the next, the stream's ops really do run concurrently.
const CONCURRENT_ONE_IN: usize = 20;
/// Threads that share a stream may enqueue in another order than they entered their calls, but not by this much.
const MAX_REORDERING_NS: u64 = 1_000_000_000;

/// Moves the work of each GPU whose clock is far from the host's, so that its promptest launch starts as its call ends.
/// Returns how far ahead the worst clock was. The ops must still have correlation ids, and the calls be sorted by them.
pub fn align_clocks(process: &mut Process, device: impl Fn(&GpuEvent) -> Option<u32>) -> Option<i64> {
    let mut gpus: BTreeMap<_, (Vec<i64>, Vec<Span>)> = BTreeMap::new();
    for (op, span) in process.ops.iter().filter_map(|op| Some((op, process.span(op)?))) {
        let (delays, spans) = gpus.entry(device(op)).or_default();
        let call = process.calls.binary_search_by_key(&{ op.call }, |call| call.correlation).ok();
        if op.call != 0
            && let Some(call) = call.and_then(|call| process.call_span(&process.calls[call]))
        {
            // Work may start at any time during its call.
            delays.push(span.start.cast_signed().wrapping_sub(span.start.clamp(call.start, call.end).cast_signed()));
        }
        spans.push(span);
    }
    let offsets: BTreeMap<_, _> =
        gpus.into_iter().filter_map(|(gpu, (delays, spans))| Some((gpu, clock_offset(delays, spans)?))).collect();
    for op in &mut process.ops {
        if let Some(offset) = offsets.get(&device(op)) {
            op.start = op.start.saturating_add_signed(offset.saturating_neg());
        }
    }
    offsets.into_values().max_by_key(|offset| offset.unsigned_abs())
}

/// `delays` are from each launch to the start of its work.
fn clock_offset(mut delays: Vec<i64>, mut spans: Vec<Span>) -> Option<i64> {
    // One late kernel says nothing about the clock.
    if delays.len() < 3 {
        return None;
    }
    delays.sort_unstable();
    if delays[delays.len() / 2] < -BEHIND {
        return Some(delays[delays.len() / 100]);
    }
    let least = Some(delays[0]).filter(|least| *least > AHEAD_WHILE_IDLE)?;
    spans.sort_unstable_by_key(|span| span.start);
    let mut busy = Union::default();
    spans.iter().for_each(|span| busy.add(*span));
    let is_idle = busy.covered < busy.extent?.duration() / 2;
    let longest = spans.iter().map(|span| span.duration()).max()?;
    (is_idle || least > AHEAD_WHILE_BUSY && least as u64 / OUTLIER_RATIO > longest).then_some(least)
}

/// A stream runs one op at a time, in the order of their launches. Takes the times from the few ops that contradict this,
/// and returns how many they were. The ops must have been joined to their calls.
pub fn drop_impossible(
    process: &mut Process,
    describe: impl Fn(&GpuEvent) -> (Option<Place>, Option<KernelId>),
) -> u64 {
    let mut streams: HashMap<_, Vec<(Span, u32, usize)>> = HashMap::default();
    for (index, op) in process.ops.iter().enumerate() {
        if let Some((place, span)) = describe(op).0.zip(process.span(op)) {
            streams.entry(place).or_default().push((span, op.call, index));
        }
    }
    let mut impossible = Vec::new();
    for mut ops in streams.into_values() {
        let most = (ops.len() / CONCURRENT_ONE_IN).max(2);
        ops.sort_unstable_by_key(|(span, ..)| (span.start, std::cmp::Reverse(span.end)));
        // The nodes of a graph share one launch, and may run concurrently.
        let outlasts = |pair: &&[(Span, u32, usize)]| {
            let ((own, call, _), (next, next_call, _)) = (pair[0], pair[1]);
            own.end > next.end.saturating_add(MAX_OVERLAP_NS) && (call != next_call || call == GpuEvent::NO_CALL)
        };
        let long: Vec<_> = ops.windows(2).filter(outlasts).map(|pair| pair[0]).collect();
        if (1..=most).contains(&long.len()) {
            let kernel = |index: usize| describe(&process.ops[index]).1;
            let mut others: HashMap<_, Vec<u64>> = HashMap::default();
            let suspects: foldhash::HashSet<_> = long.iter().map(|(.., index)| *index).collect();
            for (span, _, index) in ops.iter().filter(|(.., index)| !suspects.contains(index)) {
                others.entry(kernel(*index)).or_default().push(span.duration());
            }
            let usual: HashMap<_, _> = others.into_iter().map(|(kernel, mut all)| (kernel, median(&mut all))).collect();
            for (span, _, index) in long {
                // A kernel that ran only once is compared with the longest of the others.
                let usual = usual.get(&kernel(index)).or_else(|| usual.values().max()).copied().flatten();
                impossible.extend(usual.filter(|usual| span.duration() / OUTLIER_RATIO > *usual).map(|_| index));
            }
        }
        ops.retain(|(_, call, _)| *call != GpuEvent::NO_CALL);
        ops.sort_by_key(|(_, call, _)| *call);
        let is_late = |pair: &&[(Span, u32, usize)]| pair[0].0.start > pair[1].0.end.saturating_add(MAX_REORDERING_NS);
        let late: Vec<_> = ops.windows(2).filter(is_late).map(|pair| pair[0].2).collect();
        if late.len() <= most {
            impossible.extend(late);
        }
    }
    impossible.sort_unstable();
    impossible.dedup();
    for index in &impossible {
        let launched = process.call(&process.ops[*index]).map(|call| call.start);
        let op = &mut process.ops[*index];
        (op.start, op.duration) = (launched.unwrap_or(op.start), Packed::UNKNOWN);
    }
    impossible.len() as u64
}

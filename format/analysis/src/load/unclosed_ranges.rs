//! Ends the NVTX ranges that were never closed, so that they do not hold all the work that follows them.

use std::cell::OnceCell;

use foldhash::{HashMap, HashSet};
use kerntap_trace::{Note, NoteId, ThreadId};

use super::range_names::Families;
use crate::interner::Interner;
use crate::profile::ranges::{Label, Range};
use crate::{NameId, Span};

/// The end of a range until it is closed.
pub const OPEN: u64 = u64::MAX;
/// A process that is killed may be in a recursion. So many open ranges of one name are taken for a missing pop anyway.
const MIN_REPEATS: usize = 8;
/// When a thread has so many pushes without a pop, whatever their names, each further one ends the one before.
const MAX_NESTED: usize = 8;

/// What the rest of a process's recording says about its ranges.
pub struct Context<'a> {
    /// The recording lasted until the program exited, so the program had its chance to close every range.
    pub saw_exit: bool,
    /// The start of the call in the middle of the recording.
    pub median_call: Option<u64>,
    /// When each kernel was launched, in any order.
    pub kernel_launches: &'a dyn Fn() -> Vec<u64>,
}

/// Releases without NVTX's payload extension did not see the pop of NCCL's calls that make a communicator. Such a call
/// has returned by the thread's next range, or the next launch. A call that hangs has neither, and stays open.
pub fn end_nccl_calls(ranges: &mut [Range], labels: &[Label], context: &Context, names: &Interner<String>) {
    let is_nccl_call = |label: Label| {
        label.domain.is_some_and(|domain| names[domain.0 as usize] == "NCCL")
            && names[label.name.0 as usize].starts_with("ncclComm")
    };
    let (launches, mut open) = (OnceCell::new(), HashMap::<ThreadId, usize>::default());
    for index in 0..ranges.len() {
        let Range { span: Span { start, end }, label, thread } = ranges[index];
        if !open.is_empty()
            && let Some(call) = open.remove(&thread)
        {
            ranges[call].span.end = ranges[call].span.end.min(start);
        }
        if end == OPEN && is_nccl_call(labels[label as usize]) {
            let launches = launches.get_or_init(|| {
                let mut times = (context.kernel_launches)();
                times.sort_unstable();
                times
            });
            let next = launches.get(launches.partition_point(|time| *time <= start));
            ranges[index].span.end = next.copied().unwrap_or(OPEN);
            open.insert(thread, index);
        }
    }
}

/// Ends each push without a pop where its thread next pushes the same name, or the same with another number. Without
/// that, a loop would nest one range deeper in each pass. Returns the ranges that it ended.
pub fn end_repeated_pushes(
    ranges: &mut [Range],
    is_pushed: &[bool],
    families: &Families,
    context: &Context,
) -> Vec<usize> {
    let mut repeats: HashMap<_, usize> = HashMap::default();
    for (range, _) in ranges.iter().zip(is_pushed).filter(|(range, is_pushed)| **is_pushed && range.span.end == OPEN) {
        *repeats.entry((range.thread, families.of(range))).or_default() += 1;
    }
    let mut ended = Vec::new();
    if repeats.is_empty() {
        return ended;
    }
    let mut stacks: HashMap<ThreadId, Vec<usize>> = HashMap::default();
    for index in (0..ranges.len()).filter(|index| is_pushed[*index]) {
        let (range, family) = (ranges[index], families.of(&ranges[index]));
        let stack = stacks.entry(range.thread).or_default();
        let same = stack.iter().position(|outer| families.of(&ranges[*outer]) == family);
        let kept = match same {
            Some(place) if context.saw_exit || repeats[&(range.thread, family)] >= MIN_REPEATS => place,
            _ if context.saw_exit && range.span.end == OPEN => stack.len().min(MAX_NESTED - 1),
            _ => stack.len().min(4 * MAX_NESTED),
        };
        for outer in stack.drain(kept..) {
            ranges[outer].span.end = range.span.start;
            ended.push(outer);
        }
        if range.span.end == OPEN {
            stack.push(index);
        }
    }
    ended
}

/// The ranges that stay open over most of the run, and of whose family none was ever closed. Where such a range was
/// meant to end is not known, so it is no layer.
pub fn never_closed(ranges: &[Range], families: &Families, context: &Context) -> Vec<usize> {
    let Some(median) = context.median_call.filter(|_| context.saw_exit) else { return Vec::new() };
    let is_early = |index: &usize| ranges[*index].span.end == OPEN && ranges[*index].span.start <= median;
    let mut found: Vec<usize> = (0..ranges.len()).filter(is_early).collect();
    if !found.is_empty() {
        let closed = ranges.iter().filter(|range| range.span.end != OPEN);
        let closed: HashSet<u32> = closed.map(|range| families.of(range)).collect();
        found.retain(|index| !closed.contains(&families.of(&ranges[*index])));
    }
    found
}

/// How often each name was left open, in all processes.
#[derive(Default)]
pub struct UnclosedRanges(HashMap<NameId, u64>);

impl UnclosedRanges {
    pub fn add(&mut self, name: NameId) {
        *self.0.entry(name).or_default() += 1;
    }

    /// Names the range that was left open most often.
    pub fn note(&self, names: &Interner<String>) -> Option<Note> {
        let (name, count) = self.0.iter().max_by_key(|(name, count)| (**count, std::cmp::Reverse(name.0)))?;
        let name: String = names[name.0 as usize].chars().take(80).collect();
        let times = if *count > 1 { format!(" {count} times") } else { String::new() };
        let others = match self.0.len() - 1 {
            0 => String::new(),
            1 => ", as was 1 other".to_owned(),
            others => format!(", as were {others} others"),
        };
        let message = format!(
            "the NVTX range \"{name}\" was left open{times}{others}, so its time may include later work\n\
             try: matching every push with a pop, in that range and in the ranges inside it"
        );
        Some(Note::new(NoteId::UnclosedRange, message))
    }
}

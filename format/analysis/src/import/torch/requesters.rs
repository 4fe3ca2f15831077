//! Finds the call site and the part of the training step for each allocation and free.

use foldhash::{HashMap, HashSet};
use kerntap_ledger::{Phase, Requester};
use kerntap_trace::{Record, SiteId, ThreadId};

use super::gather::Named;
use super::memory::MemoryEvent;
use super::origins::{Origins, Scope, What};
use super::stacks::{Frame, StackId, Stacks};
use crate::import::texts::Texts;

/// The events in order of time, each with its requester.
///
/// `optimizer_frame` is added to stacks in an optimizer's range, so that their blocks go to `(optimizer)` even if the file
/// has no frames.
pub fn with_requesters(
    mut events: Vec<MemoryEvent>,
    scopes: &[Scope],
    annotations: &[Named],
    optimizer_frame: Frame,
    stacks: &mut Stacks,
    texts: &Texts,
    send: &mut impl FnMut(Record),
) -> Vec<(MemoryEvent, Requester)> {
    events.sort_by_key(|event| event.time);
    let steps = annotations.iter().filter(|range| texts.get(range.name).starts_with(b"Optimizer.step#"));
    let optimizers = Intervals::new(steps.map(|range| (range.thread, range.start, range.end)));
    let differentiable = Intervals::new(differentiable_ops(scopes).map(|op| (op.thread, op.start, op.end)));
    let autograd_threads = autograd_threads(scopes);
    let mut origins = Origins::new(scopes.to_vec(), stacks, texts, send);
    let locate = |event: MemoryEvent| {
        let (thread, time) = (event.thread, event.time);
        let position = origins.position_at(time, thread);
        // An optimizer's closure runs the forward and the backward pass inside the optimizer's range.
        let phase = if position.is_backward || autograd_threads.contains(&thread) {
            Phase::Backward
        } else if position.is_in_module || differentiable.contains(thread, time) {
            Phase::Forward
        } else if optimizers.contains(thread, time) {
            Phase::Optimizer
        } else {
            Phase::Other
        };
        (event, position.stack, phase)
    };
    let located = Vec::from_iter(events.into_iter().map(locate));
    let requester = |(event, stack, phase): (MemoryEvent, StackId, Phase)| {
        let stack = if phase == Phase::Optimizer { stacks.push(stack, optimizer_frame) } else { stack };
        // The ledger tells blocks that have no site apart by their size.
        let has_site = !event.is_free() && stack != StackId::default();
        let site = if has_site { stacks.site(stack, None, send) } else { SiteId::default() };
        let by = Requester { thread: event.thread, site, forward_site: SiteId::default(), phase };
        (event, by)
    };
    located.into_iter().map(requester).collect()
}

/// The forward ops that made an autograd node. Every op has the number of the next node, so the last with a number made
/// that node, provided that the number was used up.
fn differentiable_ops(scopes: &[Scope]) -> impl Iterator<Item = &Scope> {
    let (mut last, mut run_backward) = (HashMap::<(ThreadId, u32), &Scope>::default(), HashSet::default());
    for scope in scopes {
        match scope.what {
            What::Op { sequence: Some(number), is_backward: true, .. } => _ = run_backward.insert(number),
            What::Op { sequence: Some(number), .. } => {
                let known = last.entry((scope.thread, number)).or_insert(scope);
                if scope.start > known.start {
                    *known = scope;
                }
            }
            _ => {}
        }
    }
    let is_used_up = |&(thread, number): &(ThreadId, u32)| {
        run_backward.contains(&number) || last.contains_key(&(thread, number.wrapping_add(1)))
    };
    Vec::from_iter(last.iter().filter(|(key, _)| is_used_up(key)).map(|(_, scope)| *scope)).into_iter()
}

/// The threads whose first op is a backward op. They are autograd's own, and also free blocks between two nodes.
fn autograd_threads(scopes: &[Scope]) -> HashSet<ThreadId> {
    let mut firsts = HashMap::default();
    for scope in scopes {
        if let What::Op { is_backward, .. } = scope.what {
            let op = (scope.start, !is_backward);
            let first = firsts.entry(scope.thread).or_insert(op);
            *first = op.min(*first);
        }
    }
    firsts.into_iter().filter(|(_, (_, is_forward))| !is_forward).map(|(thread, _)| thread).collect()
}

/// Intervals of time on threads, in order, with those that overlap merged.
struct Intervals(Vec<(ThreadId, i64, i64)>);

impl Intervals {
    fn new(intervals: impl Iterator<Item = (ThreadId, i64, i64)>) -> Self {
        let mut intervals = Vec::from_iter(intervals);
        intervals.sort_unstable();
        intervals.dedup_by(|(thread, start, end), (earlier_thread, _, earlier_end)| {
            let overlaps = thread == earlier_thread && start <= earlier_end;
            if overlaps {
                *earlier_end = (*end).max(*earlier_end);
            }
            overlaps
        });
        Self(intervals)
    }

    fn contains(&self, thread: ThreadId, time: i64) -> bool {
        let begun = &self.0[..self.0.partition_point(|(owner, start, _)| (*owner, *start) <= (thread, time))];
        begun.last().is_some_and(|(owner, _, end)| *owner == thread && time <= *end)
    }
}

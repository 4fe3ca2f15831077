//! Joins GPU work to the calls that launched it.

use super::order::sort_nearly_sorted;
use crate::in_parallel;
use crate::profile::timeline::{Call, GpuEvent, Packed};

/// CUPTI's mapping of the GPU's clock to the host's can be milliseconds off while its durations are right.
const EARLY_TOLERANCE: u64 = 50_000_000;
/// A killed process may have written a kernel well after the last call that it wrote.
const LATE_TOLERANCE: u64 = 600_000_000_000;

/// Replaces each op's correlation id by its call's index. Discards the times that cannot be right, and
/// returns how many they were.
pub fn join(ops: &mut [GpuEvent], calls: &[Call], end: u64) -> u64 {
    let middle = ops.len() / 2;
    let (first, second) = ops.split_at_mut(middle);
    let misplaced = in_parallel(|| join_run(first, calls, end), || join_run(second, calls, end));
    // An op with neither a time nor a call starts with the one before it, which the second half could not know.
    let last_start = first.last().map_or(0, |op| op.start);
    for op in second.iter_mut().take_while(|op| op.call == GpuEvent::NO_CALL && { op.duration } == Packed::UNKNOWN) {
        op.start = last_start;
    }
    misplaced.0 + misplaced.1
}

fn join_run(ops: &mut [GpuEvent], calls: &[Call], end: u64) -> u64 {
    let (mut hint, mut misplaced, mut last_start) = (0, 0, 0);
    for op in ops {
        // Ops come nearly in the order of their calls, so the next few calls are tried before all are searched.
        let correlation = op.call;
        let nearby = calls[hint..].iter().take(4).position(|call| call.correlation == correlation).map(|at| hint + at);
        let found = nearby.or_else(|| calls.binary_search_by_key(&correlation, |call| call.correlation).ok());
        // The driver calls of one runtime call may share an id. The launch then follows those that load its code.
        let shares_id = |call: &Call| call.correlation == correlation;
        let last = |at: usize| match &calls[at + 1..] {
            later @ [next, ..] if shares_id(next) => at + later.partition_point(shares_id),
            _ => at,
        };
        let found = found.filter(|_| correlation != 0).map(last);
        op.call = found.map_or(GpuEvent::NO_CALL, |index| index as u32);
        hint = found.unwrap_or(hint);
        let launched = found.map(|index| calls[index].start);
        let plausible = launched.unwrap_or(0).saturating_sub(EARLY_TOLERANCE)..=end.saturating_add(LATE_TOLERANCE);
        if { op.duration } != Packed::UNKNOWN && !plausible.contains(&{ op.start }) {
            op.duration = Packed::UNKNOWN;
            misplaced += 1;
        }
        if { op.duration } == Packed::UNKNOWN {
            op.start = launched.unwrap_or(last_start);
        }
        last_start = op.start;
    }
    misplaced
}

/// After the join, for a file whose correlation ids do not give the order in which its calls were entered.
pub fn order_by_start(ops: &mut [GpuEvent], calls: &mut [Call]) {
    let mut order: Vec<u32> = (0..calls.len() as u32).collect();
    sort_nearly_sorted(&mut order, |index| (calls[*index as usize].start, *index));
    let mut places = vec![0; calls.len()];
    (0..).zip(order).for_each(|(place, index)| places[index as usize] = place);
    ops.iter_mut().for_each(|op| op.call = places.get(op.call as usize).copied().unwrap_or(GpuEvent::NO_CALL));
    // In place, as a copy of the calls would be a large part of the report's memory.
    for index in 0..calls.len() {
        while places[index] as usize != index {
            let place = places[index] as usize;
            calls.swap(index, place);
            places.swap(index, place);
        }
    }
}

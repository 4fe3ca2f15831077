//! Carries the shapes that were learnt over a few steps to all the others.

use foldhash::HashMap;

use crate::interner::Interner;
use crate::{LaunchDesc, NameId, Process};

/// Later work gets the shapes of the same work at the same place in its layer's and
/// line's run of launches, else of the same work anywhere. Where that could be more than one op, or nothing like it was
/// seen, it gets none.
pub fn carry(process: &mut Process, works: &mut Interner<LaunchDesc>) {
    if works.iter().all(|work| work.op.is_none()) {
        return;
    }
    let plain: Vec<u32> = (0..works.len()).map(|index| works.intern(LaunchDesc { op: None, ..works[index] })).collect();
    let mut learnt: HashMap<(Option<u32>, u32), Option<u32>> = HashMap::default();
    let mut runs = HashMap::default();
    let mut keys = |work: u32| {
        let LaunchDesc { place, layer, line, backward, .. } = works[work as usize];
        let (context, position) = runs.entry(place).or_insert((None, 0));
        *position =
            if context.replace((layer, line, backward)) == Some((layer, line, backward)) { *position + 1 } else { 0 };
        [Some(*position), None].map(|position| (position, plain[work as usize]))
    };
    for op in &process.ops {
        if works[op.work as usize].op.is_none() {
            continue;
        }
        for key in keys(op.work) {
            // An op's first call may begin with launches that set it up, so the latest call says which launch is first.
            let described = |work: u32| works[work as usize].op.map(|(description, _)| description);
            let known = learnt.entry(key).or_insert(Some(op.work));
            *known = known.filter(|known| described(*known) == described(op.work)).map(|_| op.work);
        }
    }
    for op in &mut process.ops {
        let carried = keys(op.work).iter().find_map(|key| *learnt.get(key)?);
        if let Some(carried) = carried
            && works[op.work as usize].op.is_none()
        {
            op.work = carried;
        }
    }
    mark_first_launches(process, works);
}

/// The launch that was an op's first while it was learnt may only have set it up, and never come again. So where a
/// layer's and line's run of launches has an op without a first, its earliest is.
fn mark_first_launches(process: &mut Process, works: &mut Interner<LaunchDesc>) {
    let mut runs: HashMap<_, (_, HashMap<NameId, Option<usize>>)> = HashMap::default();
    let mut unmarked = Vec::new();
    for (index, op) in process.ops.iter().enumerate() {
        let LaunchDesc { place, layer, line, backward, op, .. } = works[op.work as usize];
        let (context, earliest) = runs.entry(place).or_insert_with(|| (None, HashMap::default()));
        // An op that is written in Python launches from several lines.
        let (here, description) = ((layer, line, backward), op.map(|(description, _)| description));
        if context.replace((here, description)).is_some_and(|last| last.0 != here && last.1 != description) {
            unmarked.extend(earliest.drain().filter_map(|(_, index)| index));
        }
        if let Some((description, is_first)) = op {
            let unmarked_launch = earliest.entry(description).or_insert(Some(index));
            if is_first {
                *unmarked_launch = None;
            }
        }
    }
    for index in runs.into_values().flat_map(|(_, earliest)| earliest.into_values().flatten()).chain(unmarked) {
        let work = works[process.ops[index].work as usize];
        process.ops[index].work = works.intern(LaunchDesc { op: work.op.map(|(text, _)| (text, true)), ..work });
    }
}

/// One call, such as a graph's launch, may run many things. Only the earliest is the first of its op.
pub fn count_calls_once(process: &mut Process, works: &mut Interner<LaunchDesc>) {
    let mut has_run = vec![false; process.calls.len()];
    for op in &mut process.ops {
        if has_run.get_mut(op.call as usize).is_some_and(|has_run| std::mem::replace(has_run, true)) {
            let work = works[op.work as usize];
            op.work = works.intern(LaunchDesc { op: work.op.map(|(text, _)| (text, false)), ..work });
        }
    }
}

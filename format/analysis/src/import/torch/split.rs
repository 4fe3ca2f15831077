//! Splits a file that was merged from several processes' files.
//!
//! Host events have their process's pid. GPU events have only their GPU and a correlation id, which every process counts
//! by itself.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;

use super::gather::{Events, Execution};

pub struct Split {
    /// By pid.
    pub processes: BTreeMap<u32, Events>,
    /// GPU events whose correlation id does not settle which process launched them.
    pub guessed: u64,
}

/// A process is a pid that made CUDA calls. If there is only one, all events are its own.
pub fn split(events: Events, first_pid: u32) -> Split {
    let pids: BTreeSet<u32> = events.calls.iter().map(|call| call.pid).collect();
    let main = pids.first().copied().unwrap_or(first_pid);
    if pids.len() < 2 {
        return Split { processes: [(main, events)].into(), guessed: 0 };
    }
    // `None` stands for an id that several processes used.
    let mut callers = HashMap::default();
    for call in events.calls.iter().filter(|call| call.correlation.0 != 0) {
        _ = callers.entry(call.correlation).or_insert(Some(call.pid)).take_if(|pid| *pid != call.pid);
    }
    let caller = |execution: &Execution| callers.get(&execution.correlation).copied().flatten();
    let owners = gpu_owners(&events.executions, &pids, caller);

    let mut processes: BTreeMap<u32, Events> = pids.iter().map(|pid| (*pid, Events::default())).collect();
    let mut guessed = 0;
    for execution in events.executions {
        guessed += u64::from(caller(&execution).is_none());
        let pid = caller(&execution).or(owners.get(&execution.gpu).copied()).unwrap_or(execution.follows_pid);
        processes.entry(if pids.contains(&pid) { pid } else { main }).or_default().executions.push(execution);
    }
    for call in events.calls {
        processes.entry(call.pid).or_default().calls.push(call);
    }
    for range in events.annotations.into_iter().filter(|range| pids.contains(&range.pid)) {
        processes.entry(range.pid).or_default().annotations.push(range);
    }
    for scope in events.scopes.into_iter().filter(|scope| pids.contains(&scope.pid)) {
        processes.entry(scope.pid).or_default().scopes.push(scope);
    }
    for event in events.memory.into_iter().filter(|event| pids.contains(&event.pid)) {
        processes.entry(event.pid).or_default().memory.push(event);
    }
    Split { processes, guessed }
}

/// The process of each GPU, if each process has GPUs of its own.
fn gpu_owners(
    executions: &[Execution],
    pids: &BTreeSet<u32>,
    caller: impl Fn(&Execution) -> Option<u32>,
) -> BTreeMap<(u32, u32), u32> {
    // A matching correlation id outweighs any number of events that merely follow a process's in the file.
    let mut votes: BTreeMap<_, BTreeMap<u32, (u64, u64)>> = BTreeMap::new();
    for execution in executions {
        let votes = votes.entry(execution.gpu).or_default();
        match caller(execution) {
            Some(pid) => votes.entry(pid).or_default().0 += 1,
            None => votes.entry(execution.follows_pid).or_default().1 += 1,
        }
    }
    let winner = |votes: &BTreeMap<u32, _>| votes.iter().max_by_key(|(_, count)| **count).map(|(pid, _)| *pid);
    let owners: BTreeMap<_, _> = votes.iter().filter_map(|(gpu, votes)| Some((*gpu, winner(votes)?))).collect();
    if owners.values().copied().collect::<BTreeSet<_>>() == *pids {
        owners
    } else if votes.len() == pids.len() {
        // Launchers start their workers in the order of the GPUs.
        votes.into_keys().zip(pids.iter().copied()).collect()
    } else {
        BTreeMap::new()
    }
}

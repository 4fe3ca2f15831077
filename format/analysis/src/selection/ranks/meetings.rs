//! Where ranks wait for one another, and how much of that is waiting.
//!
//! A collective ends at about the same time for all, so the rank that is in it for the shortest time came last, and
//! its time is the transfer. That needs no common clock. Telling which spans are one collective needs a rough one,
//! unless the recording has all of a communicator's collectives, which every rank calls in the same order.

use std::collections::VecDeque;
use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use kerntap_trace::ApiClass;

use crate::kernel::Role;
use crate::median::median;
use crate::profile::collectives::CollectiveOp;
use crate::selection::Part;
use crate::{CopyDirection, GpuOpKind, KernelId, Profile, Span};

/// How far the clocks of two ranks may still differ.
const SLACK_NS: i64 = 50_000;
/// A simulated collective may be out by this, and by one part in so many of the time since its launch.
const SIMULATION_ERROR_NS: u64 = 100_000;
const SIMULATION_ERROR_PART: u64 = 5;
/// Ranks leave a collective on the host less evenly than one on the GPU.
const HOST_SPREAD_NS: u64 = 2_000_000;
/// A round trip that fewer of the ranks' own coincide with is the program's own work on the host.
const MIN_HOST_MATCH_PERCENT: usize = 70;
/// To align two ranks, shifts of up to this many collectives are tried in both directions, on this many of each rank's.
const MAX_SHIFT: isize = 256;
const COMPARED: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Kind {
    /// With a hash of what is known of its call, and is the same in all ranks.
    Kernel(KernelId, Option<u64>),
    /// Data leaves the GPU, and as much comes back: gloo, or MPI through the host.
    RoundTrip(u64),
}

/// One rank's part in one collective.
#[derive(Clone, Copy)]
pub struct Visit {
    kind: Kind,
    pub span: Span,
    /// The call that began it.
    pub call: u32,
    /// For a kernel, its index among the process's ops.
    pub op: Option<usize>,
    /// If it is numbered or sampled: how many collectives of its kind came before it, and how many there are.
    turn: Option<(u32, u32)>,
    /// Its turn counts from the creation of its communicator.
    is_numbered: bool,
    /// How far its span may be out, as it was simulated.
    error_ns: u64,
    /// `None` if no other rank's part was found.
    pub transfer_ns: Option<u64>,
}

/// By start.
pub fn visits(profile: &Profile, part: &Part, device: Option<u32>) -> Vec<Visit> {
    let process = part.process;
    let (mut kernels, mut trips) = (Vec::new(), Vec::new());
    let mut away: HashMap<u64, VecDeque<(u64, u32)>> = HashMap::default();
    let mut launched: HashMap<Kind, Vec<(u32, usize)>> = HashMap::default();
    for (index, op) in process.ops.iter().enumerate() {
        let work = process.work(op);
        // Sample mode measures each collective itself. Any other estimate of one is borrowed from another call.
        let is_simulated = work.estimated && process.has_sampled_calls && process.sampled_thread(op).is_some();
        let is_own_launch =
            || process.call(op).is_some_and(|call| process.caller(call).class != Some(ApiClass::GraphLaunch));
        if work.device() != device || work.estimated && !(is_simulated && is_own_launch()) {
            continue;
        }
        let collective = work.kernel().filter(|id| profile.kernel(*id).class.role == Role::Collective);
        // Other ranks need not have listed the same slowdowns, and their collectives would then be counted differently.
        let returned = || Some(process.call_span(process.call(op)?)?.end);
        if collective.is_some() && returned().is_some_and(|time| process.overlaps_slow_window(time, time)) {
            continue;
        }
        // Only two of a group's ranks take part in a send and its receive.
        let call = process.collective(work).filter(|call| !call.op.is_some_and(CollectiveOp::is_point_to_point));
        let shared = call.map(|call| {
            let bytes = call.bytes.filter(|_| call.op != Some(CollectiveOp::AllToAll));
            FixedState::default().hash_one((&call.group, call.op, bytes))
        });
        let is_numbered = call.is_some_and(|call| call.group.is_some()) && process.collectives.has_all;
        if let Some(id) = collective.filter(|_| is_simulated || is_numbered) {
            launched.entry(Kind::Kernel(id, shared)).or_default().push((op.call, index));
        }
        let Some(span) = process.span(op) else { continue };
        match work.job {
            GpuOpKind::Kernel { id, .. } if collective.is_some() => {
                let queued_ns = process.call(op).map_or(0, |call| span.end.saturating_sub(call.start));
                let error_ns = if is_simulated { SIMULATION_ERROR_NS + queued_ns / SIMULATION_ERROR_PART } else { 0 };
                kernels.push(Visit {
                    kind: Kind::Kernel(id, shared),
                    span,
                    call: op.call,
                    op: Some(index),
                    is_numbered,
                    turn: None,
                    error_ns,
                    transfer_ns: None,
                });
            }
            GpuOpKind::Copy { direction: CopyDirection::DeviceToHost, bytes, .. } if process.rank.is_some() => {
                away.entry(bytes).or_default().push_back((span.end, op.call));
            }
            GpuOpKind::Copy { direction: CopyDirection::HostToDevice, bytes, .. } => {
                let left = away.get_mut(&bytes).and_then(|queue| queue.pop_front_if(|(left, _)| *left <= span.start));
                let visit = |(start, call)| Visit {
                    kind: Kind::RoundTrip(bytes),
                    span: Span { start, end: span.start },
                    call,
                    op: None,
                    is_numbered: false,
                    turn: None,
                    error_ns: 0,
                    transfer_ns: None,
                };
                trips.extend(left.map(visit));
            }
            _ => {}
        }
    }
    launched.values_mut().for_each(|calls| calls.sort_unstable());
    for visit in &mut kernels {
        let turn =
            |calls: &Vec<_>| Some((calls.binary_search(&(visit.call, visit.op?)).ok()? as u32, calls.len() as u32));
        visit.turn = launched.get(&visit.kind).and_then(turn);
    }
    trips.sort_by_key(|visit| visit.span.start);
    if kernels.is_empty() { trips } else { kernels }
}

/// How far the second rank's clock is ahead of the first's, going by when their collectives end.
pub fn clock_offset(first: &[Visit], second: &[Visit]) -> Option<i64> {
    // A short recording has too few collectives of each size to align by, so only numbered ones are told apart.
    let kind_of = |visit: &Visit| match visit.kind {
        Kind::Kernel(kernel, _) if !visit.is_numbered => Kind::Kernel(kernel, None),
        kind => kind,
    };
    let mut counts: HashMap<Kind, usize> = HashMap::default();
    first.iter().for_each(|visit| *counts.entry(kind_of(visit)).or_default() += 1);
    let (_, kind) = counts
        .into_iter()
        .map(|(kind, count)| (count, kind))
        .filter(|(_, kind)| second.iter().any(|visit| kind_of(visit) == *kind))
        .max()?;
    let ends = |visits: &[Visit]| {
        visits.iter().filter(|visit| kind_of(visit) == kind).map(|visit| visit.span.end as i64).collect::<Vec<_>>()
    };
    let (first, second) = (ends(first), ends(second));
    let needed = first.len().min(second.len()).min(COMPARED).div_ceil(2);
    // The ranks' steps vary together, so the right pairing is the one whose differences vary least.
    let judge = |shift: isize| {
        let pairs = first.iter().skip((-shift).max(0) as usize).zip(second.iter().skip(shift.max(0) as usize));
        let mut differences: Vec<i64> = pairs.take(COMPARED).map(|(first, second)| second - first).collect();
        let middle = Some(differences.len() / 2).filter(|_| differences.len() >= needed)?;
        let offset = *differences.select_nth_unstable(middle).1;
        let spread = median(&mut differences.iter().map(|difference| difference.abs_diff(offset)).collect::<Vec<_>>())?;
        Some((spread, shift == 0 && first.len() == second.len(), offset))
    };
    let candidates: Vec<_> = (-MAX_SHIFT..=MAX_SHIFT).filter_map(judge).collect();
    let least = candidates.iter().map(|(spread, ..)| *spread).min()?;
    // Steps that hardly vary fit at any shift. Then equal counts are taken to match, and else the clocks to be close.
    let close = candidates.into_iter().filter(|(spread, ..)| *spread <= 2 * least + SLACK_NS as u64 / 10);
    close.min_by_key(|(_, is_one_to_one, offset)| (!is_one_to_one, offset.abs())).map(|(.., offset)| offset)
}

/// Fills in each visit's transfer. Each rank comes with how far its clock is ahead.
pub fn pair_up(ranks: &mut [(Vec<Visit>, i64)]) {
    // Ranks that have launched equally many of a kind are paired in order, where the order is known. Simulated times are
    // too rough to tell one collective from the next.
    let mut totals: HashMap<Kind, Option<u32>> = HashMap::default();
    for visit in ranks.iter().flat_map(|(visits, _)| visits) {
        let total = visit.turn.map(|(_, total)| total);
        totals.entry(visit.kind).or_insert(total).take_if(|known| Some(*known) != total);
    }
    let group = |visit: &Visit| (visit.kind, totals[&visit.kind].and(visit.turn));
    let each = ranks.iter().enumerate().flat_map(|(rank, (visits, offset))| {
        visits.iter().enumerate().map(move |(index, visit)| (group(visit), visit.span.end as i64 - offset, rank, index))
    });
    let mut by_end: Vec<_> = each.collect();
    by_end.sort_unstable();
    let (mut from, mut present) = (0, vec![usize::MAX; ranks.len()]);
    while let Some(&(group @ (kind, turn), first_end, first_rank, first_index)) = by_end.get(from) {
        let error = |rank: usize, index: usize| ranks[rank].0[index].error_ns as i64;
        let latest_start = first_end + SLACK_NS + error(first_rank, first_index);
        let duration = |rank: usize, index: usize| ranks[rank].0[index].span.duration();
        let is_numbered = turn.is_some() && ranks[first_rank].0[first_index].is_numbered;
        // No rank can finish a collective before all have arrived, but for a broadcast's root and the like.
        let joins = |&&(its_group, end, rank, index): &&(_, i64, usize, usize)| {
            its_group == group
                && (is_numbered && ranks[rank].0[index].is_numbered
                    || end - duration(rank, index) as i64 - error(rank, index) <= latest_start)
                && std::mem::replace(&mut present[rank], from) != from
        };
        let members = &by_end[from..][..by_end[from..].iter().take_while(joins).count().max(1)];
        let durations = || members.iter().map(|&(.., rank, index)| duration(rank, index));
        let spread = members[members.len() - 1].1.abs_diff(first_end);
        let ends_together =
            matches!(kind, Kind::Kernel(..)) || spread <= HOST_SPREAD_NS.max(durations().max().unwrap_or(0) / 4);
        let transfer = durations().min().filter(|_| members.len() > 1 && ends_together);
        members.iter().for_each(|&(.., rank, index)| ranks[rank].0[index].transfer_ns = transfer);
        from += members.len();
    }
    for (visits, _) in ranks {
        let mut matched: HashMap<Kind, (usize, usize)> = HashMap::default();
        for visit in visits.iter() {
            let (found, all) = matched.entry(visit.kind).or_default();
            (*found, *all) = (*found + usize::from(visit.transfer_ns.is_some()), *all + 1);
        }
        let is_collective = |kind: Kind| {
            matches!(kind, Kind::Kernel(..)) || 100 * matched[&kind].0 >= MIN_HOST_MATCH_PERCENT * matched[&kind].1
        };
        visits.retain(|visit| is_collective(visit.kind));
    }
}

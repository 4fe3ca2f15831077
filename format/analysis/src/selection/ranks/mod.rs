//! The ranks of a job side by side: who waits, and who is waited for.

mod meetings;

use std::collections::{BTreeMap, BTreeSet};

use self::meetings::Visit;
use super::{Part, splits};
use crate::kernel::Role;
use crate::median::median;
use crate::profile::timeline::{GpuEvent, Union};
use crate::{LaunchDesc, Process, Profile, Span};

/// A rank that is late by less is lost in the noise: this share of a step, and this share of the time in which its GPU
/// waits for the host, as equal processes differ by that much.
const MIN_LATE_PERCENT: u64 = 5;
const HOST_DRIFT_PERCENT: u64 = 10;

/// One process on one GPU. With steps, the times are the mean for one; without, for the whole recording.
#[derive(Clone)]
pub struct Rank<'a> {
    pub process: &'a Process,
    pub device: Option<u32>,
    pub steps: usize,
    pub step_ns: Option<u64>,
    pub compute_ns: Option<u64>,
    /// Time in collectives before the last rank arrives.
    pub wait_ns: Option<u64>,
    /// Time in collectives after all ranks have arrived.
    pub transfer_ns: Option<u64>,
    /// Time in collectives that were not matched across ranks, which could be waiting or transfer.
    pub unpaired_ns: Option<u64>,
    /// How late this rank reaches collectives: the other ranks' median wait minus its own.
    pub late_ns: Option<u64>,
    pub is_straggler: Option<bool>,
    /// How far its clock is ahead of the first rank's.
    pub clock_offset_ns: Option<i64>,
    /// That of its median step.
    usual_wait_ns: Option<u64>,
    /// The index of each op that was paired with another rank's, and its time after the last rank arrived.
    pub(crate) transfers: Vec<(usize, u64)>,
}

impl Rank<'_> {
    /// "rank 3", or what else tells it from the others.
    pub fn label(&self) -> String {
        let device = self.device.filter(|_| self.process.rank.is_none());
        self.process.label() + &device.map(|device| format!(" on GPU {device}")).unwrap_or_default()
    }
}

/// Those with a rank or with collective kernels, in the order of the parts.
pub(super) fn ranks<'a>(profile: &Profile, parts: &[Part<'a>]) -> Vec<Rank<'a>> {
    let devices = |part: &Part| part.process.works.iter().map(LaunchDesc::device).collect::<BTreeSet<_>>();
    let lanes: Vec<_> =
        parts.iter().flat_map(|part| devices(part).into_iter().map(move |device| (part, device))).collect();
    // Most recordings have a single rank, and so no collectives to match.
    let visits = |(part, device): &(&Part, _)| {
        if lanes.len() > 1 || part.process.rank.is_some() {
            meetings::visits(profile, part, *device)
        } else {
            Vec::new()
        }
    };
    let lanes = lanes.iter().map(|lane| (*lane, visits(lane)));
    let (lanes, visits): (Vec<_>, Vec<_>) =
        lanes.filter(|((part, _), visits)| part.process.rank.is_some() || !visits.is_empty()).unzip();

    let mut offsets: Vec<Option<i64>> = Vec::new();
    for (index, (part, _)) in lanes.iter().enumerate() {
        // The ranks of one host have one clock.
        let host = &part.process.host;
        let sibling = lanes[..index].iter().position(|(other, _)| {
            std::ptr::eq(other.process, part.process) || !host.is_empty() && other.process.host == *host
        });
        let own = || if index == 0 { Some(0) } else { meetings::clock_offset(&visits[0], &visits[index]) };
        offsets.push(sibling.and_then(|sibling| offsets[sibling]).or_else(own));
    }
    let mut met: Vec<_> =
        visits.into_iter().zip(&offsets).map(|(visits, offset)| (visits, offset.unwrap_or(0))).collect();
    meetings::pair_up(&mut met);

    let each = lanes.into_iter().zip(met).zip(offsets);
    let mut ranks: Vec<Rank> =
        each.map(|(((part, device), (visits, _)), offset)| describe(profile, part, device, &visits, offset)).collect();
    name_stragglers(&mut ranks);
    ranks
}

fn describe<'a>(
    profile: &Profile,
    whole: &Part<'a>,
    device: Option<u32>,
    visits: &[Visit],
    offset: Option<i64>,
) -> Rank<'a> {
    let compared = (whole.steps.len() > 0).then(|| whole.compared());
    let part = compared.as_ref().unwrap_or(whole);
    let timed: Vec<_> = splits(profile, part, device).filter_map(|(step, split)| Some((step, split?))).collect();
    let steps = timed.len().max(1) as u64;
    let mean = |times: &mut dyn Iterator<Item = u64>| times.reduce(u64::saturating_add).map(|sum| sum / steps);

    // Collectives may overlap, so each step has a union of its waits, and one of all its time in them.
    let mut by_step: BTreeMap<Option<usize>, [Union; 2]> =
        timed.iter().map(|(step, _)| (Some(*step), Default::default())).collect();
    if timed.is_empty() {
        by_step.insert(None, Default::default());
    }
    let (mut is_known, mut unpaired) = (false, Union::default());
    for visit in visits {
        // A collective with no launch record belongs to the step in which it starts.
        let by_time = || {
            let ended = |(step, _): &(usize, _)| part.steps.span(*step).is_some_and(|span| span.end < visit.span.start);
            let (step, _) = timed.get(timed.partition_point(ended))?;
            part.steps.span(*step).is_some_and(|span| span.start < visit.span.start).then_some(*step)
        };
        let step = if visit.call == GpuEvent::NO_CALL { by_time() } else { part.steps.of_call(visit.call) };
        let step = step.filter(|_| !timed.is_empty());
        if visit.transfer_ns.is_none() && by_step.contains_key(&step) {
            unpaired.add(visit.span);
        }
        let Some((transfer, [waiting, all])) = visit.transfer_ns.zip(by_step.get_mut(&step)) else { continue };
        waiting.add(Span { start: visit.span.start, end: visit.span.end - transfer });
        all.add(visit.span);
        is_known = true;
    }
    let waits = || by_step.values().filter(|_| is_known).map(|[waiting, _]| waiting.covered);
    Rank {
        process: part.process,
        device,
        steps: timed.len(),
        step_ns: mean(&mut timed.iter().map(|(_, split)| split.wall_ns)),
        compute_ns: mean(&mut timed.iter().map(|(_, split)| split.compute_ns))
            .or_else(|| compute_ns(profile, part, device)),
        wait_ns: mean(&mut waits()),
        transfer_ns: mean(
            &mut by_step.values().filter(|_| is_known).map(|[waiting, all]| all.covered - waiting.covered),
        ),
        unpaired_ns: unpaired.extent.map(|_| unpaired.covered / steps).or(is_known.then_some(0)),
        transfers: visits.iter().filter_map(|visit| visit.op.zip(visit.transfer_ns)).collect(),
        late_ns: None,
        is_straggler: None,
        clock_offset_ns: offset,
        usual_wait_ns: median(&mut waits().collect::<Vec<_>>()),
    }
}

fn compute_ns(profile: &Profile, part: &Part, device: Option<u32>) -> Option<u64> {
    let process = part.process;
    let computes = |work: &LaunchDesc| {
        work.device() == device && work.kernel().is_some_and(|id| profile.kernel(id).class.role != Role::Collective)
    };
    let mut union = Union::default();
    part.ops()
        .filter(|op| computes(process.work(op)))
        .filter_map(|op| process.span(op))
        .for_each(|span| union.add(span));
    union.extent.map(|_| union.covered)
}

/// A straggler waits much less than most others, on average and in its usual step.
fn name_stragglers(ranks: &mut [Rank]) {
    let sorted = |time: fn(&Rank) -> Option<u64>| {
        let mut times: Vec<u64> = ranks.iter().filter_map(time).collect();
        times.sort_unstable();
        times
    };
    let (means, usuals) = (sorted(|rank| rank.wait_ns), sorted(|rank| rank.usual_wait_ns));
    // For one that waits less than it, this is the upper median of the others.
    let lead = |all: &[u64], own: Option<u64>| Some(all.get(all.len().div_ceil(2))?.saturating_sub(own?));
    for rank in ranks {
        rank.late_ns = lead(&means, rank.wait_ns);
        let busy = [rank.compute_ns, rank.wait_ns, rank.transfer_ns].into_iter().flatten().fold(0, u64::saturating_add);
        let whole = rank.step_ns.unwrap_or(busy);
        let noise = whole / 100 * MIN_LATE_PERCENT + whole.saturating_sub(busy) / 100 * HOST_DRIFT_PERCENT;
        let late = rank.late_ns.zip(lead(&usuals, rank.usual_wait_ns)).map(|(mean, usual)| mean.min(usual));
        rank.is_straggler = late.map(|late| late > noise);
    }
}

//! What a selection adds up to.

use foldhash::HashMap;

use crate::profile::timeline::{GpuEvent, Union};
use crate::selection::Part;
use crate::{Device, Process, Selection, Span, Tally};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Totals {
    pub kernels: u64,
    pub kernel_ns: Option<u64>,
    /// The union of kernels, copies and memsets on each device, added up.
    pub busy_ns: Option<u64>,
    /// From the first to the last of them on each device, less what counters held up, added up.
    pub span_ns: Option<u64>,
    pub estimated: bool,
    /// Of `kernel_ns`.
    pub error_percent: Option<f64>,
}

pub fn totals(selection: &Selection) -> Totals {
    let mut numbers = HashMap::default();
    let mut number = |key| {
        let next = numbers.len();
        *numbers.entry(key).or_insert(next)
    };
    let devices: Vec<Vec<usize>> = (selection.parts.iter().map(|part| part.process))
        .map(|process| {
            let ordinals = process.works.iter().map(|work| work.place.map_or(0, |place| place.device));
            ordinals.map(|ordinal| number(process.device_key(ordinal))).collect()
        })
        .collect();

    let mut unions = vec![Union::default(); numbers.len()];
    let mut held_up = 0u64;
    let mut add = |(index, op): (usize, &GpuEvent)| {
        let process = selection.parts[index].process;
        if let Some(span) = process.span(op) {
            let union = &mut unions[devices[index][op.work as usize]];
            if let Some(extent) = union.extent.filter(|extent| extent.end < span.start) {
                let gap = Span { start: extent.end, end: span.start };
                held_up = held_up.saturating_add(process.counters.disturbances.time_within(gap));
            }
            union.add(span);
        }
    };
    match &selection.parts[..] {
        [only] => only.ops().for_each(|op| add((0, op))),
        _ => selection.merged(Part::ops).for_each(add),
    }
    let (mut kernels, mut all, mut unlisted) = <(Tally, Tally, Tally)>::default();
    for (_, work, tally) in selection.works() {
        all.merge(tally);
        if work.kernel().is_some() {
            kernels.merge(tally);
        }
    }
    selection.parts.iter().flat_map(Part::unlisted).for_each(|(_, tally)| unlisted.merge(tally));
    let sum = |of: fn(&Union) -> u64| all.total_ns().map(|_| unions.iter().map(of).fold(0, u64::saturating_add));
    let busy_ns = sum(|union| union.covered).map(|busy| busy.saturating_add(unlisted.known_ns()));
    Totals {
        kernels: kernels.count,
        kernel_ns: all.total_ns().and(kernels.total_ns()),
        busy_ns,
        span_ns: sum(|union| union.extent.map_or(0, |extent| extent.duration()))
            .map(|span| span.saturating_sub(held_up))
            .max(busy_ns),
        estimated: all.is_estimate(),
        error_percent: kernels.error_percent(),
    }
}

/// The GPUs that were used, each once.
pub fn devices<'a>(selection: &Selection<'a>) -> Vec<(&'a Process, &'a Device)> {
    let mut seen = foldhash::HashSet::default();
    let mut found = Vec::new();
    for process in selection.parts.iter().map(|part| part.process) {
        for device in &process.devices {
            let used = process.works.iter().any(|work| work.place.is_none_or(|place| place.device == device.ordinal));
            if used && seen.insert(process.device_key(device.ordinal)) {
                found.push((process, device));
            }
        }
    }
    found
}

/// Each process, in the profile's order, with its kernels.
pub fn processes<'a>(selection: &Selection<'a>) -> Vec<(&'a Process, Tally)> {
    let tally = |part: &Part<'a>| {
        let mut kernels = Tally::default();
        let tallies = part.process.works.iter().zip(part.tallies());
        tallies.filter(|(work, _)| work.kernel().is_some()).for_each(|(_, tally)| kernels.merge(*tally));
        (part.process, kernels)
    };
    selection.parts.iter().map(tally).collect()
}

//! Why warps waited, by kernel and by layer.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Credit, Credits, Subject};
use crate::metrics::StallReason;
use crate::profile::counters::{StallKey, StallSamples};
use crate::selection::Part;
use crate::{CounterKind, NameId, Profile, Selection, Tally};

#[derive(Clone, Default)]
pub struct StallMix {
    /// For each reason its samples, and how many it would have if every launch had been sampled.
    reasons: BTreeMap<NameId, (f64, f64)>,
    /// It has a share of some kernel's samples by time, as they do not say which launch they came from.
    pub apportioned: bool,
}

pub struct Stall<'a> {
    pub reason: StallReason<'a>,
    /// Of all samples, those of warps that were not waiting included.
    pub percent: f64,
    pub samples: u64,
}

impl Credit for StallMix {
    fn merge(&mut self, other: &Self) {
        for (reason, (samples, weight)) in &other.reasons {
            let known = self.reasons.entry(*reason).or_default();
            *known = (known.0 + samples, known.1 + weight);
        }
        self.apportioned |= other.apportioned;
    }
}

impl StallMix {
    fn of(samples: &StallSamples, share: f64, weight: f64, apportioned: bool) -> Self {
        let reasons = samples.by_reason.iter().map(|(reason, count)| (*reason, (count * share, count * weight)));
        Self { reasons: reasons.collect(), apportioned }
    }

    /// The largest first, but `selected`, which is no stall, last.
    pub fn stalls<'a>(&self, profile: &'a Profile) -> Vec<Stall<'a>> {
        let all: f64 = self.reasons.values().map(|(_, weight)| weight).sum();
        let stall = |(reason, (samples, weight)): (&NameId, &(f64, f64))| Stall {
            reason: StallReason::named(profile.name(*reason)),
            percent: 100.0 * weight / all,
            samples: samples.round() as u64,
        };
        let mut stalls: Vec<_> = self.reasons.iter().map(stall).collect();
        stalls.sort_by(|a, b| b.reason.is_stall().cmp(&a.reason.is_stall()).then(b.percent.total_cmp(&a.percent)));
        stalls
    }

    pub fn samples(&self) -> u64 {
        self.reasons.values().map(|(samples, _)| samples).sum::<f64>().round() as u64
    }
}

pub fn stalls(selection: &Selection) -> Credits<StallMix> {
    let mut credits = Credits::default();
    for part in selection.parts.iter().filter(|part| !part.process.counters.stalls.is_empty()) {
        credit(selection, part, &mut credits);
    }
    credits
}

fn credit(selection: &Selection, part: &Part, credits: &mut Credits<StallMix>) {
    let (process, counters) = (part.process, &part.process.counters);
    let is_exact = counters.kind == Some(CounterKind::ExactStalls);
    let keys: Vec<_> = process.works.iter().map(|work| StallKey::of(work, is_exact)).collect();
    let by_key = |tallies: &[Tally]| {
        let mut sums: HashMap<StallKey, Tally> = HashMap::default();
        for (key, tally) in keys.iter().zip(tallies) {
            if let Some(key) = key {
                sums.entry(*key).or_default().merge(*tally);
            }
        }
        sums
    };
    let mut unfiltered = vec![Tally::default(); process.works.len()];
    process.ops.iter().for_each(|op| unfiltered[op.work as usize].add(process.span(op)));
    process.unlisted.iter().for_each(|(work, tally)| unfiltered[*work as usize].merge(*tally));
    let (whole, selected) = (by_key(&unfiltered), by_key(part.tallies()));

    for ((work, key), tally) in process.works.iter().zip(&keys).zip(part.tallies()) {
        let Some((key, samples)) = key.and_then(|key| counters.stalls.get_key_value(&key)) else { continue };
        let (whole, selected, count) = (whole[key], selected[key], tally.count as f64);
        let (share, weight) = match whole.known_ns() {
            _ if is_exact => (count / selected.count as f64, count / samples.launches as f64),
            0 => (count / whole.count as f64, count / whole.count as f64),
            all => (tally.known_ns() as f64 / all as f64, tally.known_ns() as f64 / all as f64),
        };
        if weight > 0.0 {
            for subject in Subject::of(selection.profile, work) {
                let apportioned = !is_exact && (subject.layer().is_some() || selected.count < whole.count);
                credits.0.entry(subject).or_default().merge(&StallMix::of(samples, share, weight, apportioned));
            }
        }
    }

    // The kernels of a graph that was timed whole have samples, but no launches, layers or steps.
    let filter = &selection.filter;
    for (key, samples) in counters.stalls.iter().filter(|(key, _)| !whole.contains_key(key)) {
        let name = &selection.profile.kernel(key.kernel).name.full;
        if filter.layer.is_none()
            && !part.has_step_filter()
            && part.device.is_none_or(|device| device == key.device)
            && filter.kernels.as_ref().is_none_or(|pattern| pattern.is_match(name))
        {
            credits.0.entry(Subject::Kernel(key.kernel)).or_default().merge(&StallMix::of(samples, 1.0, 1.0, false));
        }
    }
}

//! Gathers one process's counter records.

use foldhash::HashMap;
use kerntap_trace::{self as trace, TextId};

use super::limits::{MAX_DEVICES, MAX_DURATION};
use super::shared::Shared;
use crate::profile::counters::{Counters, Measurement, StallKey};
use crate::profile::utilization::{UtilizationSample, UtilizationSeries};
use crate::{NameId, Process, Span};

#[derive(Default)]
pub struct CounterLoader {
    counters: Counters,
    /// Exact stalls, by correlation id.
    by_launch: HashMap<u32, Vec<(NameId, u64)>>,
}

/// What has a name whose definition is lost is left out.
fn named<T>(values: Vec<(TextId, T)>, texts: &HashMap<TextId, NameId>) -> impl Iterator<Item = (NameId, T)> {
    values.into_iter().filter_map(|(id, value)| Some((*texts.get(&id)?, value)))
}

impl CounterLoader {
    pub fn ask(&mut self, asked: trace::CountersAsked) {
        (self.counters.kind, self.counters.metrics) = (Some(asked.kind), asked.metrics);
    }

    pub fn add_stalls(&mut self, stalls: trace::Stalls, texts: &HashMap<TextId, NameId>, shared: &mut Shared) {
        let samples = named(stalls.samples, texts).filter(|(_, count)| *count > 0);
        match (stalls.launch, texts.get(&stalls.kernel)) {
            (Some(launch), _) => self.by_launch.entry(launch.0).or_default().extend(samples),
            (None, Some(name)) => {
                let key = StallKey { device: stalls.device, kernel: shared.kernel(*name), site: None };
                for (reason, count) in samples {
                    *self.counters.stalls.entry(key).or_default().by_reason.entry(reason).or_default() += count as f64;
                }
            }
            (None, None) => {}
        }
    }

    pub fn add_measurement(&mut self, measured: trace::Measurement, texts: &HashMap<TextId, NameId>) {
        let trace::Measurement { launch, passes, mut metrics, values } = measured;
        metrics.sort_unstable();
        metrics.dedup();
        let values = named(values, texts).map(|(name, bits)| (name, f64::from_bits(bits))).collect();
        self.counters.measurements.insert(launch.0, Measurement { passes, metrics, values });
    }

    pub fn add_utilization(&mut self, sample: trace::Utilization) {
        let (all, span) = (&mut self.counters.utilization, Span { start: sample.start.0, end: sample.end.0 });
        if span.start == 0 || span.end <= span.start || span.duration() >= MAX_DURATION {
            return;
        }
        let place = all.iter().position(|series| series.device == sample.device).unwrap_or(all.len());
        if place == all.len() && place < MAX_DEVICES {
            all.push(UtilizationSeries::new(sample.device));
        }
        let percents =
            [sample.tensor, sample.dram_read, sample.dram_write].map(|share| Some(f32::from(share?) / 100.0));
        if let Some(series) = all.get_mut(place) {
            series.add(UtilizationSample::new(span, percents));
        }
    }

    /// The process's ops must have their layers.
    pub fn finish(mut self, process: &mut Process, relative: impl Fn(u64) -> u64) {
        self.counters.disturbances = std::mem::take(&mut process.counters.disturbances);
        for series in &mut self.counters.utilization {
            series.samples.retain_mut(|UtilizationSample { span, .. }| {
                *span = Span { start: relative(span.start), end: relative(span.end) };
                span.duration() > 0
            });
        }
        if !self.by_launch.is_empty() {
            for op in &process.ops {
                let Some((call, key)) = process.call(op).zip(StallKey::of(process.work(op), true)) else { continue };
                let (samples, index) = (self.by_launch.remove(&{ call.correlation }), op.call as usize);
                // A launch that was too short for any sample still counts as one that was measured.
                if samples.is_some() || self.counters.disturbances.has_launch_among(index..index + 1) {
                    let known = self.counters.stalls.entry(key).or_default();
                    known.launches += 1;
                    for (reason, count) in samples.into_iter().flatten() {
                        *known.by_reason.entry(reason).or_default() += count as f64;
                    }
                }
            }
        }
        self.counters.stalls.retain(|_, samples| !samples.by_reason.is_empty());
        process.counters = self.counters;
    }
}

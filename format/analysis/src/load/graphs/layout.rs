//! The nodes that a graph runs, and their durations as estimated from the replays that ran as an instrumented clone.

use kerntap_trace::GraphTimes;

use crate::load::call_sites::{Captured, Owner};
use crate::load::limits::MAX_DURATION;
use crate::profile::{ErrorBars, Tally};
use crate::{GpuOpKind, LaunchDesc, LayerId, NameId, Process, Span};

/// A replay is estimated from this many measurements, the nearest in time.
const NEAREST: usize = 7;
const MIN_DURATION_NS: u64 = 100;
/// The errors that do not average out: a share of a node's time, and so much for each execution. A copy or a memset
/// runs on another engine than the timestamps, and on a branch a timestamp may wait for another branch's kernel.
const BIAS_SHARE: f64 = 0.03;
const KERNEL_BIAS_NS: f64 = 200.0;
const OTHER_BIAS_NS: f64 = 2000.0;
/// The spread that is assumed of a single measurement.
const SINGLE_SPREAD: f64 = 0.1;
/// A whole replay may take this share more than its nodes one after another, or less than its longest path, and this
/// much more for its launch. Beyond that, it did not run as the measured replays did.
const WHOLE_TOLERANCE: f64 = 0.25;
const LAUNCH_NS: f64 = 20_000.0;

pub struct Node {
    /// `None` if it runs nothing on the GPU.
    pub job: Option<GpuOpKind>,
    /// Where it was captured, and the layer that owns that call site.
    pub capture: Option<(Captured, Option<LayerId>)>,
    pub fused_layers: Option<NameId>,
    /// The places of earlier nodes.
    pub dependencies: Vec<usize>,
}

impl Node {
    /// As in a trace, a node belongs where it was captured, and otherwise where its graph was launched.
    pub fn describe(&self, replay: LaunchDesc, process: &Process) -> Option<LaunchDesc> {
        let mut work = LaunchDesc { job: self.job?, op: None, fused_layers: self.fused_layers, ..replay };
        let Some((Captured { call_site, thread, time }, owner)) = self.capture else { return Some(work) };
        work.collective = process.collectives.at(thread, time);
        let path = process.ranges.open_at(thread, time).map(|path| path.0 as usize);
        let range = || *process.range_layers.get(path?)?;
        if let Some(layer) = owner.or_else(|| range().filter(|_| call_site.owner == Owner::Nobody)) {
            (work.layer, work.launched_by) = (layer, layer);
        }
        if call_site.line.is_some() {
            (work.line, work.backward, work.op) = (call_site.line, call_site.backward, call_site.op);
        }
        if let Some(&(line, backward)) = path.and_then(|path| process.range_lines.get(path)) {
            (work.line, work.backward) = (line.or(work.line), backward || work.backward);
        }
        Some(work)
    }
}

/// A replay in which each node starts as soon as those before it have ended.
#[derive(Default)]
pub struct Timeline {
    /// The start and the duration of each node that has a job.
    pub nodes: Vec<(u64, u64)>,
    pub duration: u64,
}

pub struct Layout {
    pub nodes: Vec<Node>,
    /// By time.
    measurements: Vec<GraphTimes>,
    /// For each measurement, the listed replays that are nearest to it, with their times as a whole.
    replays: Vec<Tally>,
}

impl Layout {
    pub fn new(nodes: Vec<Node>, mut measurements: Vec<GraphTimes>) -> Self {
        measurements.retain(|times| times.elapsed_ns.len() == nodes.len());
        // A clone's first launch may wait for its own upload.
        if 2 * measurements.iter().filter(|times| !times.is_first_launch).count() >= measurements.len() {
            measurements.retain(|times| !times.is_first_launch);
        }
        measurements.sort_by_key(|times| times.time);
        Self { nodes, replays: vec![Tally::default(); measurements.len()], measurements }
    }

    pub fn has_times(&self) -> bool {
        !self.measurements.is_empty()
    }

    pub fn places_with_jobs(&self) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(|place| self.nodes[*place].job.is_some())
    }

    pub fn nearest_measurement(&self, time: u64) -> usize {
        let later = self.measurements.partition_point(|times| times.time.0 <= time);
        let candidates = later.saturating_sub(1)..self.measurements.len().min(later + 1);
        candidates.min_by_key(|index| self.measurements[*index].time.0.abs_diff(time)).unwrap_or(0)
    }

    pub fn count_replay(&mut self, time: u64, whole: Option<Span>) {
        let nearest = self.nearest_measurement(time);
        if let Some(replays) = self.replays.get_mut(nearest) {
            replays.add(whole);
        }
    }

    /// A node's duration around a measurement. The GPU's clock may move in steps of a microsecond, so this is a mean,
    /// and the timestamps' own time is taken off afterwards.
    fn duration(&self, place: usize, measurement: usize) -> u64 {
        let width = NEAREST.min(self.measurements.len());
        let first = measurement.saturating_sub(NEAREST / 2).min(self.measurements.len() - width);
        let near = &self.measurements[first..][..width];
        let elapsed = trimmed_mean(near.iter().map(|times| times.elapsed_ns[place]));
        elapsed.saturating_sub(trimmed_mean(near.iter().map(|times| times.overhead_ns))).max(MIN_DURATION_NS)
    }

    pub fn timeline(&self, measurement: usize) -> Timeline {
        let (mut timeline, mut ends) = (Timeline::default(), Vec::<u64>::with_capacity(self.nodes.len()));
        for (place, node) in self.nodes.iter().enumerate() {
            let start = node.dependencies.iter().map(|earlier| ends[*earlier]).max().unwrap_or(0);
            let duration = node.job.map(|_| self.duration(place, measurement));
            timeline.nodes.extend(duration.map(|duration| (start, duration)));
            ends.push((start + duration.unwrap_or(0)).min(MAX_DURATION));
        }
        Timeline { duration: ends.into_iter().max().unwrap_or(0), ..timeline }
    }

    /// By what share of the nodes' time the replays that were timed whole disagree with them. That happens when the
    /// kernels' times depend on data that changes between two measurements.
    fn unexplained_share(&self) -> f64 {
        let (mut unexplained, mut all) = (0.0, 0.0);
        for (measurement, replays) in self.replays.iter().enumerate() {
            let Some(whole) = replays.mean_ns() else { continue };
            let timeline = self.timeline(measurement);
            let (path, sum) = (timeline.duration as f64, timeline.nodes.iter().map(|(_, ns)| *ns as f64).sum::<f64>());
            if whole > sum * (1.0 + WHOLE_TOLERANCE) + LAUNCH_NS || whole < path * (1.0 - WHOLE_TOLERANCE) {
                unexplained += (whole - sum).max(path - whole) * replays.count as f64;
            }
            all += sum * replays.count as f64;
        }
        unexplained / all.max(1.0)
    }

    /// For each node that has a job, its mean duration over the listed replays, and the error of that.
    pub fn means(&self) -> Vec<(u64, ErrorBars)> {
        let count = self.measurements.len() as f64;
        let is_listed = self.replays.iter().any(|replays| replays.count > 0);
        let weights: Vec<f64> =
            self.replays.iter().map(|replays| if is_listed { replays.count as f64 } else { 1.0 }).collect();
        let all_weights: f64 = weights.iter().sum();
        let has_branches =
            self.nodes.iter().enumerate().skip(1).any(|(place, node)| !node.dependencies.contains(&(place - 1)));
        let bias_share = BIAS_SHARE + self.unexplained_share();
        let mean_and_error = |place: usize| {
            let weighted = weights.iter().enumerate().filter(|(_, weight)| **weight > 0.0);
            let mean =
                weighted.map(|(index, weight)| self.duration(place, index) as f64 * weight).sum::<f64>() / all_weights;
            let measured =
                self.measurements.iter().map(|times| times.elapsed_ns[place] as f64 - times.overhead_ns as f64);
            let squares: f64 = measured.map(|duration| (duration - mean).powi(2)).sum();
            let spread_squared = if count < 2.0 { (SINGLE_SPREAD * mean).powi(2) } else { squares / (count - 1.0) };
            let is_plain = matches!(self.nodes[place].job, Some(GpuOpKind::Kernel { .. })) && !has_branches;
            let bias = bias_share * mean + if is_plain { KERNEL_BIAS_NS } else { OTHER_BIAS_NS };
            // The measurements come ever more rarely, so the later half of them carries nearly all the weight.
            (mean.round() as u64, ErrorBars { variance: spread_squared / (count / 2.0).max(1.0), bias })
        };
        if self.has_times() { self.places_with_jobs().map(mean_and_error).collect() } else { Vec::new() }
    }
}

/// Leaves out the highest and the lowest of three or more, as one may hold another process's turn on the GPU.
fn trimmed_mean(values: impl Iterator<Item = u64>) -> u64 {
    let (mut count, mut sum, mut lowest, mut highest) = (0, 0, u64::MAX, 0);
    for value in values.map(|value| value.min(MAX_DURATION)) {
        (count, sum, lowest, highest) = (count + 1, sum + value, lowest.min(value), highest.max(value));
    }
    if count < 3 { sum / count.max(1) } else { (sum - lowest - highest) / (count - 2) }
}

#[cfg(test)]
mod tests {
    use kerntap_trace::Nanos;

    use super::*;

    #[test]
    fn branches_overlap_and_one_interrupted_measurement_is_left_out() {
        let node = |dependencies: &[usize]| Node {
            fused_layers: None,
            job: Some(GpuOpKind::Memset { bytes: 1 }),
            capture: None,
            dependencies: dependencies.to_vec(),
        };
        let measurement = |time| GraphTimes {
            time: Nanos(time),
            overhead_ns: 700,
            elapsed_ns: vec![1700, if time == 2 { 900_000 } else { 5700 }, 2700, 1700],
            ..GraphTimes::default()
        };
        let layout =
            Layout::new(vec![node(&[]), node(&[0]), node(&[0]), node(&[1, 2])], (0..5).map(measurement).collect());
        let timeline = layout.timeline(2);
        assert_eq!(timeline.nodes, [(0, 1000), (1000, 5000), (1000, 2000), (6000, 1000)]);
        assert_eq!(timeline.duration, 7000);
    }

    #[test]
    fn replays_that_take_longer_than_their_nodes_widen_the_error() {
        let bias = |whole_ns| {
            let node = Node {
                job: Some(GpuOpKind::Memset { bytes: 1 }),
                capture: None,
                fused_layers: None,
                dependencies: Vec::new(),
            };
            let mut layout =
                Layout::new(vec![node], vec![GraphTimes { elapsed_ns: vec![1_000_000], ..GraphTimes::default() }]);
            layout.count_replay(0, Some(Span { start: 0, end: whole_ns }));
            layout.means()[0].1.bias.round()
        };
        assert_eq!([1_100_000, 3_000_000, 400_000].map(bias), [32_000.0, 2_032_000.0, 632_000.0]);
    }
}

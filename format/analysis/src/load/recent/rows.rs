//! The latest rows of one process. All kinds are cut at the same time, so that what is left is a whole stretch.

use std::collections::{BTreeMap, VecDeque};

use foldhash::{HashMap, HashSet};
use kerntap_trace::{
    Activity, Call, Correlation, Launch, Launched, Nanos, Origin, RangeEvent, Record, Sample, SampledCall, TextId,
    ThreadId, Timing, WorkId,
};

/// The longest burst of launches with stacks that sample mode makes.
const MAX_EXEMPLARS: usize = 1 << 16;
const EARLIER_TIMINGS_PER_WORK: usize = 3;
const MAX_BASELINES: usize = 256;

#[derive(Clone, Default)]
pub struct Rows {
    calls: VecDeque<Call>,
    launched: VecDeque<Launched>,
    activities: VecDeque<Activity>,
    launches: VecDeque<Launch>,
    sampled_calls: VecDeque<SampledCall>,
    ranges: VecDeque<RangeEvent>,
    samples: VecDeque<Sample>,
    timings: HashMap<(ThreadId, Nanos), Timing>,
    /// The timings around nothing.
    baselines: VecDeque<Timing>,
    /// Sample mode reads stacks and times kernels only now and then, so the latest of both outlive the cut. A launch
    /// without a stack marks the end of each burst.
    pub exemplars: VecDeque<Launch>,
    pub exemplar_calls: VecDeque<SampledCall>,
    pub earlier_timings: BTreeMap<WorkId, VecDeque<Timing>>,
    /// `None` while no row has been dropped.
    pub cut_at: Option<Nanos>,
    /// When the last launch was made or the last GPU work ended.
    pub last_work: Option<Nanos>,
}

pub fn keep_last<T>(list: &mut VecDeque<T>, count: usize) {
    list.drain(..list.len().saturating_sub(count));
}

/// The oldest row that fits, if some do not.
fn oldest_kept<T>(list: &VecDeque<T>, limit: usize) -> Option<&T> {
    list.get(list.len().checked_sub(limit + 1)? + 1)
}

impl Rows {
    /// Records of other kinds are ignored.
    pub fn add(&mut self, record: Record) {
        match record {
            Record::Calls(rows) => self.calls.extend(rows),
            Record::Launched(rows) => {
                // A launch follows its call, and shows that the program is at work before the GPU has finished it.
                let call =
                    rows.last().and_then(|last| self.calls.iter().rfind(|call| call.correlation == last.correlation));
                self.last_work = self.last_work.max(call.map(|call| call.start));
                self.launched.extend(rows);
            }
            Record::Activities(rows) => {
                let timed = rows.iter().filter(|row| row.start.0 > 0 && row.start <= row.end);
                self.last_work = self.last_work.max(timed.map(|row| row.end).max());
                self.activities.extend(rows);
            }
            Record::Launches(rows) => {
                self.last_work = self.last_work.max(rows.iter().map(|row| row.time).max());
                self.launches.extend(rows);
            }
            Record::SampledCalls(rows) => self.sampled_calls.extend(rows),
            Record::Ranges(rows) => self.ranges.extend(rows),
            Record::Samples(rows) => self.samples.extend(rows),
            Record::Timings(rows) => {
                let (baselines, timings): (Vec<_>, Vec<_>) = rows.into_iter().partition(|row| row.time.0 == 0);
                self.baselines.extend(baselines);
                keep_last(&mut self.baselines, MAX_BASELINES);
                self.timings.extend(timings.into_iter().map(|row| ((row.thread, row.time), row)));
            }
            _ => {}
        }
    }

    /// For when later rows of these kinds were skipped without being decoded.
    pub fn clear_timeline(&mut self) {
        (self.calls, self.launched, self.activities, self.ranges) = Default::default();
    }

    pub fn timeline_start(&self) -> Option<Nanos> {
        self.calls.front().map(|call| call.start).or(self.ranges.front().map(|event| event.time))
    }

    pub fn first_work(&self) -> Option<Nanos> {
        self.calls.front().map(|call| call.start).or(self.launches.front().map(|launch| launch.time))
    }

    pub fn exceeds(&self, limit: usize) -> bool {
        self.launches.len().max(self.samples.len()).max(self.timings.len()).max(self.sampled_calls.len() / 2) > limit
    }

    /// Keeps about `limit` launches. A launch may have further calls and a range around it.
    pub fn trim(&mut self, limit: usize) {
        // The host can be far ahead of the GPU, so GPU work is cut by the time at which it was launched.
        let launch_time = |activity: &Activity| {
            self.calls.iter().find(|call| call.correlation == activity.correlation).map(|call| call.start)
        };
        let cuts = [
            oldest_kept(&self.calls, 2 * limit).map(|call| call.start),
            oldest_kept(&self.activities, limit).and_then(launch_time),
            oldest_kept(&self.launches, limit).map(|launch| launch.time),
            oldest_kept(&self.sampled_calls, 2 * limit).map(|call| call.end),
            oldest_kept(&self.ranges, 2 * limit).map(|event| event.time),
        ];
        if let Some(time) = cuts.into_iter().flatten().max() {
            self.cut(time);
        }
        // These bounds hold whatever the times in the rows are.
        keep_last(&mut self.calls, 4 * limit);
        keep_last(&mut self.launched, 4 * limit);
        keep_last(&mut self.activities, 2 * limit);
        keep_last(&mut self.launches, limit);
        keep_last(&mut self.sampled_calls, 2 * limit);
        keep_last(&mut self.ranges, 4 * limit);
        keep_last(&mut self.samples, limit);
        if self.timings.len() > limit {
            let calls = self.sampled_calls.iter().map(|call| (call.thread, call.end));
            let listed: HashSet<_> =
                self.launches.iter().map(|launch| (launch.thread, launch.time)).chain(calls).collect();
            self.timings.retain(|key, _| listed.contains(key));
        }
    }

    /// Drops what was launched before this time.
    pub fn cut(&mut self, time: Nanos) {
        self.cut_at = self.cut_at.max(Some(time));
        self.calls.retain(|call| call.start >= time);
        let earlier = |one: Correlation, other: Correlation| if one.is_after(other) { other } else { one };
        let first = self.calls.iter().map(|call| call.correlation).filter(|id| id.0 != 0).reduce(earlier);
        let has_call = |id: Correlation| first.is_some_and(|first| !first.is_after(id));
        self.launched.retain(|row| has_call(row.correlation));
        self.activities.retain(|row| match first {
            Some(_) if row.correlation.0 != 0 => has_call(row.correlation),
            _ => row.start >= time,
        });
        self.ranges.retain(|event| event.time >= time);
        self.samples.retain(|sample| sample.time >= time);

        let has_stack = |launch: &Launch| launch.origin != Origin::default();
        self.launches.retain(|launch| {
            if launch.time >= time {
                return true;
            }
            if has_stack(launch) || self.exemplars.back().is_some_and(has_stack) {
                self.exemplars.push_back(*launch);
            }
            if let Some(timing) = self.timings.get(&(launch.thread, launch.time)) {
                let earlier = self.earlier_timings.entry(launch.work).or_default();
                earlier.push_back(*timing);
                keep_last(earlier, EARLIER_TIMINGS_PER_WORK);
            }
            false
        });
        keep_last(&mut self.exemplars, MAX_EXEMPLARS);
        // A long call has a stack outside a burst too, but the launches that came before it are not kept.
        let burst_end = self.exemplars.back().map(|launch| launch.time);
        let is_in_burst = self.exemplars.back().is_some_and(has_stack);
        self.sampled_calls.retain(|call| {
            if call.end >= time {
                return true;
            }
            if call.origin != Origin::default() && (is_in_burst || Some(call.end) <= burst_end) {
                self.exemplar_calls.push_back(*call);
            }
            // The row of a slow launch has the launch's timing, and no target.
            if let Some(timing) = self.timings.get(&(call.thread, call.end)).filter(|_| call.target != 0) {
                let earlier = self.earlier_timings.entry(WorkId(call.target)).or_default();
                earlier.push_back(*timing);
                keep_last(earlier, EARLIER_TIMINGS_PER_WORK);
            }
            false
        });
        keep_last(&mut self.exemplar_calls, MAX_EXEMPLARS);
        self.timings.retain(|(_, launched), _| *launched >= time);
    }

    pub fn used_texts(&self) -> HashSet<TextId> {
        let of_ranges = self.ranges.iter().flat_map(|event| [event.domain, event.text]);
        self.calls.iter().map(|call| call.name).chain(of_ranges).collect()
    }

    pub fn used_works(&self) -> HashSet<WorkId> {
        let traced = self.activities.iter().map(|row| row.work).chain(self.launched.iter().map(|row| row.work));
        let transfers = self.sampled_calls.iter().map(|call| WorkId(call.target));
        traced.chain(transfers).chain(self.launches.iter().chain(&self.exemplars).map(|launch| launch.work)).collect()
    }

    pub fn into_records(self) -> [Record; 8] {
        [
            Record::Ranges(self.ranges.into()),
            Record::Samples(self.samples.into()),
            Record::Calls(self.calls.into()),
            Record::Activities(self.activities.into()),
            Record::Launched(self.launched.into()),
            Record::SampledCalls(self.sampled_calls.into()),
            Record::Launches(self.launches.into()),
            Record::Timings(self.baselines.into_iter().chain(self.timings.into_values()).collect()),
        ]
    }
}

#[cfg(test)]
mod tests {
    use kerntap_trace::SiteId;

    use super::*;

    #[test]
    fn gpu_work_is_cut_with_the_calls_that_launched_it() {
        let mut rows = Rows::default();
        for id in 1..=1000 {
            let (correlation, start) = (Correlation(id), Nanos(id.into()));
            rows.add(Record::Calls(vec![Call { correlation, start, end: start, ..Call::default() }]));
            // A graph of four nodes, which runs long after it is launched.
            let start = Nanos(start.0 + 5000);
            rows.add(Record::Activities(vec![Activity { correlation, start, end: start, ..Activity::default() }; 4]));
            rows.trim(40);
        }
        assert_eq!((rows.calls.len(), rows.activities.len(), rows.cut_at), (10, 40, Some(Nanos(991))));
    }

    #[test]
    fn sampled_stacks_and_timings_outlive_the_cut() {
        let mut rows = Rows::default();
        for time in 1..=1000 {
            let origin = Origin { site: SiteId((time <= 5).into()), ..Origin::default() };
            rows.add(Record::Launches(vec![Launch { time: Nanos(time), origin, ..Launch::default() }]));
            if time % 100 == 0 {
                rows.add(Record::Timings(vec![Timing { time: Nanos(time), elapsed_ns: time, ..Timing::default() }]));
            }
            rows.trim(40);
        }
        assert_eq!((rows.launches.len(), rows.exemplars.len(), rows.timings.len()), (40, 6, 1));
        let earlier = rows.earlier_timings[&WorkId(0)].iter().map(|timing| timing.elapsed_ns);
        assert!(earlier.eq([700, 800, 900]));
    }
}

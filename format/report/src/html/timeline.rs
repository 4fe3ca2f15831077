//! The timeline's tracks. A run that is too long for a page is shown from its start, as far as it fits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::io;

use kerntap_analysis::events::{ApiCall, Execution, ProcessEvents, Step, events_by_process};
use kerntap_analysis::stats::{self, HostSite};
use kerntap_analysis::{Profile, Selection, Span, UtilizationSample};
use serde_json::{Value, json};

use super::descriptions::{Thing, describe};
use super::events::{Columns, Event, lay_out};
use super::memory;
use super::overview::place;
use super::pack::pack;
use super::texts::Texts;
use crate::escape::inert;

/// What a browser unpacks in well under a second: a million kernels, their launches, and a range around each.
const MAX_EVENTS: usize = 3_200_000;
/// Descriptions are JSON, which costs far more than an event.
const MAX_DESCRIPTIONS: usize = 100_000;
/// A stream that has less of its process's GPU time is minor. Up to so many of those keep tracks of their own.
const MINOR_STREAM_PERCENT: u128 = 3;
const MAX_MINOR_STREAMS: usize = 4;
/// Of the stretches in which a GPU waits for the host, the page keeps this many of the longest.
const MAX_HOST_EVENTS: usize = 200_000;
/// A process keeps this many, however many processes share the page.
const MIN_HOST_EVENTS: usize = 200;

/// The tracks and their events, packed, in at most `room` bytes.
pub fn blocks(selection: &Selection, room: usize) -> io::Result<[String; 2]> {
    let mut starts = Vec::new();
    let whole = extent(selection, &mut starts);
    let memory = memory::over_time(selection);
    let mut kept = starts.len().min(MAX_EVENTS);
    loop {
        let until = (kept < starts.len()).then(|| *starts.select_nth_unstable(kept).1);
        let mut builder = Builder::new(selection.profile, whole, until);
        let host_events = MAX_HOST_EVENTS / events_by_process(selection).count().max(1);
        for process_events in events_by_process(selection) {
            let waits = builder.longest_waits(selection, process_events, host_events.max(MIN_HOST_EVENTS));
            builder.add_process(process_events, selection.filter.device, waits);
        }
        builder.add_dla();
        let crowding = builder.descriptions.len() as f64 / MAX_DESCRIPTIONS as f64;
        let blocks = builder.finish(&memory)?;
        let excess = crowding.max((blocks[0].len() + blocks[1].len()) as f64 / room.max(1) as f64);
        if excess <= 1.0 || kept == 0 {
            return Ok(blocks);
        }
        kept = (0.95 * kept as f64 / excess) as usize;
    }
}

/// The time that the selected work, calls and steps cover. Leaves in `starts` those of all events in that time.
fn extent(selection: &Selection, starts: &mut Vec<u64>) -> Span {
    let mut whole = Span { start: u64::MAX, end: 0 };
    // Ranges have no step, so they widen only the time of the whole recording.
    let is_whole = !selection.filter.narrows_steps();
    for process_events in events_by_process(selection) {
        let spans = executions(process_events).map(|(_, span)| span).chain(calls(process_events).map(|(_, span)| span));
        let ranges = process_events.all_annotations().map(|range| range.span).take_while(|_| is_whole);
        for span in spans.chain(process_events.steps().filter_map(|step| step.gpu)).chain(ranges) {
            whole = Span { start: whole.start.min(span.start), end: whole.end.max(span.end) };
            starts.push(span.start);
        }
    }
    // The peak or a failure may come before the first CUDA call, or after the last.
    if is_whole && !selection.filter.narrows_work() {
        for gpu in stats::memory_by_gpu(selection) {
            for time in gpu.failures.iter().map(|failure| failure.time).chain(gpu.peak_time) {
                whole = Span { start: whole.start.min(time), end: whole.end.max(time) };
            }
        }
    }
    whole.start = whole.start.min(whole.end);
    for process_events in events_by_process(selection) {
        let samples = process_events.process.utilization().iter().flat_map(|series| &series.samples);
        let ranges = process_events.all_annotations().map(|range| range.span).take_while(|_| !is_whole);
        let spans = samples.flat_map(|sample| [sample.span; LEVELS.len()]).chain(ranges);
        starts.extend(spans.filter(|span| overlaps(*span, whole)).map(|span| span.start));
    }
    whole
}

/// Without those of a sampled recording, which have no place in time.
fn executions(process_events: ProcessEvents<'_>) -> impl Iterator<Item = (Execution<'_>, Span)> {
    let is_sampled = process_events.process.is_sampled;
    process_events.executions().filter_map(move |one| Some((one, if is_sampled { one.measured() } else { one.span }?)))
}

fn calls(process_events: ProcessEvents) -> impl Iterator<Item = (ApiCall, Span)> {
    process_events.calls().filter_map(|call| Some((call, call.span()?)))
}

fn overlaps(span: Span, window: Span) -> bool {
    span.start <= window.end && span.end >= window.start
}

type Level = fn(&UtilizationSample) -> Option<f64>;

const LEVELS: [(&str, Level); 2] =
    [("tensor cores", UtilizationSample::tensor_percent), ("DRAM", UtilizationSample::dram_percent)];

struct Builder<'a> {
    profile: &'a Profile,
    whole: Span,
    /// What starts then or later is left out.
    until: Option<u64>,
    texts: Texts,
    known: HashMap<Thing, u32>,
    descriptions: Vec<Value>,
    tracks: Vec<Value>,
    columns: Columns,
    /// For each call of the process at hand, one more than its place among all events.
    launches: Vec<u32>,
    too_deep: usize,
    /// The longest wait for the host that was left out.
    omitted_wait_ns: Option<u64>,
}

impl<'a> Builder<'a> {
    fn new(profile: &'a Profile, whole: Span, until: Option<u64>) -> Self {
        let (texts, known, descriptions, tracks, columns, launches) = Default::default();
        Self {
            profile,
            whole,
            until,
            texts,
            known,
            descriptions,
            tracks,
            columns,
            launches,
            too_deep: 0,
            omitted_wait_ns: None,
        }
    }

    fn shows(&self, span: Span) -> bool {
        overlaps(span, self.whole) && self.until.is_none_or(|until| span.start < until)
    }

    fn event(&mut self, span: Span, thing: Thing, link: u32) -> Option<Event> {
        self.shows(span).then(|| {
            let what = *self.known.entry(thing).or_insert_with(|| {
                self.descriptions.push(describe(self.profile, thing, &mut self.texts));
                self.descriptions.len() as u32 - 1
            });
            Event { span, what, link, call: None }
        })
    }

    fn level(&self, span: Span, percent: f64) -> Option<Event> {
        self.shows(span).then(|| Event { span, what: (10.0 * percent).round() as u32, link: 0, call: None })
    }

    fn add_track(&mut self, group: &str, kind: &str, name: &str, events: Vec<Event>) {
        let (lanes, omitted) = lay_out(events);
        self.too_deep += omitted;
        for lane in &lanes {
            for (place, call) in (self.columns.events + 1..).zip(lane).filter_map(|(at, one)| Some((at, one.call?))) {
                self.launches.resize(self.launches.len().max(call as usize + 1), 0);
                self.launches[call as usize] = place;
            }
            self.columns.add(lane);
        }
        let lengths: Vec<_> = lanes.iter().map(Vec::len).collect();
        let track = json!({"group": inert(group), "kind": kind, "name": inert(name), "lanes": lengths});
        if !lanes.is_empty() {
            self.tracks.push(track);
        }
    }

    /// At most `limit` of the stretches in which the process's GPU waited for the host.
    fn longest_waits(
        &mut self,
        selection: &Selection,
        process_events: ProcessEvents,
        limit: usize,
    ) -> Vec<(Span, HostSite)> {
        let mut omitted_ns = self.omitted_wait_ns;
        let mut thin_out = |waits: &mut Vec<(Span, HostSite)>| {
            if waits.len() > limit {
                let (_, (longest, _), _) =
                    waits.select_nth_unstable_by_key(limit, |(span, _)| Reverse(span.duration()));
                omitted_ns = omitted_ns.max(Some(longest.duration()));
                waits.truncate(limit);
            }
        };
        let mut waits = Vec::new();
        stats::host_while_idle(selection, process_events, |span, site| {
            if self.shows(span) {
                waits.push((span, site));
            }
            if waits.len() > 2 * limit {
                thin_out(&mut waits);
            }
        });
        thin_out(&mut waits);
        self.omitted_wait_ns = omitted_ns;
        waits
    }

    fn add_process(&mut self, process_events: ProcessEvents, only_device: Option<u32>, waits: Vec<(Span, HostSite)>) {
        let (profile, process) = (self.profile, process_events.process);
        let group = &place(process, None);
        self.launches.clear();
        let step = |Step { number, phase, gpu, .. }| {
            self.event(gpu?, Thing::Step(phase.as_str(), process.is_sampled), number as u32)
        };
        let steps = process_events.steps().filter_map(step).collect();
        self.add_track(group, "step", "Steps", steps);

        let mut threads: BTreeMap<u32, [Vec<Event>; 3]> = BTreeMap::new();
        for range in process_events.all_annotations() {
            let thing = Thing::Range(range.folded_name.unwrap_or(range.name), range.domain);
            let mut event = self.event(range.span, thing, 0);
            // Ranges whose names were folded share a description, and link to their own names.
            if let Some(event) = event.as_mut()
                && range.folded_name.is_some()
            {
                event.link = self.texts.id(profile.name(range.name)) as u32 + 1;
            }
            threads.entry(range.thread).or_default()[usize::from(range.is_mark)].extend(event);
        }
        for (call, span) in calls(process_events) {
            let event = self.event(span, Thing::Call(call.name, call.line), call.correlation.unwrap_or(0));
            threads.entry(call.thread).or_default()[2]
                .extend(event.map(|one| Event { call: Some(call.index as u32), ..one }));
        }
        for (thread, lists) in threads {
            let name =
                process_events.thread_name(thread).map_or(format!("thread {thread}"), |id| profile.name(id).to_owned());
            for ((kind, title), events) in
                [("range", "NVTX"), ("range", "Marks"), ("call", "API")].into_iter().zip(lists)
            {
                self.add_track(group, kind, &format!("{title} · {name}"), events);
            }
        }

        let mut streams: BTreeMap<_, Vec<Event>> = BTreeMap::new();
        for (one, span) in executions(process_events) {
            let launch = one.launch.and_then(|call| self.launches.get(call.index).copied()).unwrap_or(0);
            let stream = one.work.place.map(|place| (place.device, place.context, place.stream));
            streams.entry(stream).or_default().extend(self.event(span, Thing::Work(*one.work), launch));
        }
        let streams = name_streams(streams);
        let busiest = (0..streams.len()).rev().max_by_key(|index| busy_ns(&streams[*index].1));
        for (index, (name, events)) in streams.into_iter().enumerate() {
            // The page paints this track into the blanks of the one that follows it.
            if Some(index) == busiest && !events.is_empty() {
                let waits = waits.iter().filter_map(|(span, site)| self.event(*span, Thing::Host(*site), 0)).collect();
                self.add_track(group, "host", &name, waits);
            }
            self.add_track(group, "work", &name, events);
        }
        for series in process.utilization().iter().filter(|series| only_device.is_none_or(|only| only == series.device))
        {
            for (name, percent) in LEVELS {
                let events = series.samples.iter().filter_map(|one| self.level(one.span, percent(one)?)).collect();
                self.add_track(group, "level", &format!("GPU {} · {name}", series.device), events);
            }
        }
    }

    fn add_dla(&mut self) {
        for core in &self.profile.dla {
            let events = core.intervals.iter().filter_map(|part| self.level(part.span(), part.active_percent()?));
            let (group, events) = (format!("{}, the whole system", core.host), events.collect());
            self.add_track(&group, "level", &format!("DLA core {}", core.core), events);
        }
    }

    fn finish(self, memory: &[Value]) -> io::Result<[String; 2]> {
        let mut tracks = json!({
            "start": self.whole.start, "end": self.whole.end, "until": self.until, "tooDeep": self.too_deep,
            "omittedWaitNs": self.omitted_wait_ns, "memory": memory,
        });
        // `json!` would copy these.
        tracks["tracks"] = self.tracks.into();
        tracks["descriptions"] = self.descriptions.into();
        tracks["texts"] = self.texts.into_list().into();
        Ok([pack(&serde_json::to_vec(&tracks)?)?, pack(&self.columns.into_bytes())?])
    }
}

fn busy_ns(events: &[Event]) -> u128 {
    events.iter().map(|event| u128::from(event.span.duration())).sum()
}

/// PyTorch takes streams in turn from a pool of 32, so where there are many, those that do little share a track.
fn name_streams(streams: BTreeMap<Option<(u32, u32, u32)>, Vec<Event>>) -> Vec<(String, Vec<Event>)> {
    let all: u128 = streams.values().map(|events| busy_ns(events)).sum();
    let is_minor = |events: &Vec<Event>| busy_ns(events) * 100 < all * MINOR_STREAM_PERCENT;
    let minor = streams.values().filter(|events| is_minor(events)).count();
    let (mut named, mut rest) = (Vec::new(), Vec::new());
    for (stream, events) in streams {
        match stream {
            _ if minor > MAX_MINOR_STREAMS && is_minor(&events) => rest.extend(events),
            Some((device, _, stream @ 1..)) => named.push((format!("GPU {device} · stream {stream}"), events)),
            Some((device, ..)) => named.push((format!("GPU {device}"), events)),
            None => named.push(("GPU".to_owned(), events)),
        }
    }
    named.push((format!("{minor} little-used streams"), rest));
    named
}

#[cfg(test)]
mod tests {
    use base64::Engine;
    use kerntap_analysis::{Filter, load};

    use super::*;

    fn unpack(block: &str) -> Value {
        let bytes = base64::engine::general_purpose::STANDARD.decode(block).unwrap();
        serde_json::from_reader(flate2::read::GzDecoder::new(&bytes[..])).unwrap()
    }

    #[test]
    fn a_timeline_is_cut_to_its_room_and_says_where() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/traces/resnet50.ktap");
        let profile = load(&[path], |_, _| {}).unwrap();
        let selection = Selection::new(&profile, &Filter::default());
        assert_eq!(unpack(&blocks(&selection, usize::MAX).unwrap()[0])["until"], Value::Null);

        let [tracks, events] = blocks(&selection, 150_000).unwrap();
        assert!((75_000..=150_000).contains(&(tracks.len() + events.len())));
        let times = ["start", "until", "end"].map(|key| unpack(&tracks)[key].as_u64().unwrap());
        assert!(times[0] < times[1] && times[1] < times[2]);
    }
}

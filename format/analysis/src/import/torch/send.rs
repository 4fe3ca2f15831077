//! Turns what was gathered into the records of one cycle of a process.

use std::cmp::Reverse;
use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use kerntap_trace::{
    Activity, Call, Job, Process, RangeEvent, RangeKind, Record, Sample, TextId, ThreadName, Window, Work, WorkId,
};

use super::gather::{Events, Gathered, Named};
use super::origins::Origins;
use super::process::{Cycle, Identity, ImportedProcess};
use super::repair::unlisted_device;
use super::requesters::with_requesters;
use super::stacks::{Frame, StackId};
use crate::import::Sink;
use crate::profile::collectives::CollectiveCall;

/// In nanoseconds since 1970, a time in 2001. Earlier ones count from a base.
const WALL_CLOCK: i64 = 1_000_000_000_000_000_000;
const BATCH: usize = 4096;
/// When no CUDA call is made for this long, Python's stack is sampled from the file's events, as the recorder samples it.
const MIN_SILENCE: i64 = 1_000_000;
const MIN_SAMPLE_PERIOD: i64 = 250_000;
const MAX_SAMPLES_PER_SILENCE: i64 = 100;

pub fn send(
    process: &mut ImportedProcess,
    identity: Identity,
    mut events: Events,
    mut cycle: Cycle,
    file: &Gathered,
    sink: &mut Sink,
) {
    let (sent_texts, sent_works) = (process.texts.count(), process.works.len());
    process.adopt(&mut events, &mut cycle, file);
    let (source, pid, clock, (first, last)) = (process.source, identity.pid, process.clock(&cycle), cycle.extent);
    let is_earliest = process.cycles.iter().all(|other| process.clock(other)(other.extent.0) > clock(first));
    let base_time = cycle.base_time.or(process.cycles.iter().find_map(|other| other.base_time));
    process.cycles.push(cycle);
    let ImportedProcess { texts, stacks, works, devices, memory: sent_memory, .. } = process;
    let extras = sink.extras.entry(source).or_default();
    extras.collectives.extend(collectives(&events, file));
    let Events { executions, mut calls, mut annotations, scopes, memory } = events;

    let send = &mut |record| (sink.record)(source, record);
    if is_earliest {
        let lacks_base = base_time.is_none() && first < WALL_CLOCK;
        (extras.is_resolved, extras.base_time, extras.lacks_base) = (true, base_time, lacks_base);
        send(Record::Process(Process {
            host: identity.host,
            // Its times are the wall clock's, which is all that it shares with another file.
            boot_id: source.0.to_le_bytes().into(),
            pid,
            command: Vec::from_iter(file.process_names.get(&pid).map(|name| file.texts.get(*name).to_vec())),
            environment: identity.environment,
            start: clock(first),
            start_unix: base_time.unwrap_or(0).saturating_add_signed(first),
            driver_version: file.driver_version,
            ..Process::default()
        }));
    }
    send(Record::Window(Window::Opened(clock(first))));
    let unlisted = works[sent_works..].iter().filter_map(|(_, place)| unlisted_device(&file.devices, place.device));
    for device in file.devices.iter().cloned().chain(unlisted) {
        if devices.insert(device.ordinal) {
            send(Record::Device(device));
        }
    }
    let loader_frame =
        Frame::Function { file: texts.id(b"torch/utils/data/dataloader.py"), function: texts.id(b"__next__"), line: 0 };
    let optimizer_frame =
        Frame::Function { file: texts.id(b"torch/optim/optimizer.py"), function: texts.id(b"step"), line: 0 };
    let thread_names = file.thread_names.iter().filter(|((owner, _), _)| *owner == pid);
    let thread_names: Vec<_> =
        thread_names.map(|((_, thread), name)| (*thread, texts.id(file.texts.get(*name)))).collect();
    texts.records(sent_texts).for_each(&mut *send);
    for (thread, name) in thread_names {
        send(Record::ThreadName(ThreadName { thread, name, from_nvtx: false }));
    }

    if !memory.is_empty() {
        let memory = with_requesters(memory, &scopes, &annotations, optimizer_frame, stacks, texts, send);
        sent_memory.send(&memory, clock, clock(last), send);
    }

    annotations.sort_by_key(|range| (range.start, Reverse(range.end)));
    let is_wait = |range: &&Named| texts.get(range.name).starts_with(b"enumerate(DataLoader)");
    let mut waits: HashMap<_, VecDeque<_>> = HashMap::default();
    for wait in annotations.iter().filter(is_wait) {
        waits.entry(wait.thread).or_default().push_back((wait.start, wait.end));
    }
    let in_loader = stacks.push(StackId::default(), loader_frame);
    let in_loader = stacks.site(in_loader, None, send);
    for (key, Named { start, end, thread, name, .. }) in (0..).zip(annotations) {
        let event = |kind, time| RangeEvent { kind, thread, time: clock(time), domain: TextId::NONE, text: name, key };
        send(Record::Ranges(vec![event(RangeKind::Start, start), event(RangeKind::End, end)]));
    }

    // Calls and ops are timed by different clocks, so a call's middle is the surest to lie within its op.
    let middle = |call: &Named| call.start.midpoint(call.end.max(call.start));
    calls.sort_by_key(middle);
    let launches: HashSet<_> = executions.iter().map(|execution| execution.correlation).collect();
    let mut origins = Origins::new(scopes, stacks, texts, send);
    let mut silent_since = None;
    for batch in calls.chunks(BATCH) {
        let call = |call @ &Named { start, end, thread, name, correlation, .. }: &Named| {
            let since = silent_since.unwrap_or(start);
            silent_since = Some(end.max(since));
            for (from, to) in sample_periods(since, start) {
                let time = from.midpoint(to);
                // A wait for the data loader has its own samples.
                let next_wait =
                    |waits: &VecDeque<(i64, i64)>| waits.get(waits.partition_point(|wait| wait.1 < from)).copied();
                let is_waiting = waits.get(&thread).and_then(next_wait).is_some_and(|(began, _)| began <= to);
                if !is_waiting && let Some(site) = origins.python_at(time, thread, send) {
                    send(Record::Samples(vec![Sample { thread, time: clock(to - 1), site, collecting: false }]));
                }
            }
            let is_launch = launches.contains(&correlation);
            let origin = origins.at(middle(call), thread, is_launch, send);
            // A sample stands for the time since the one before, so these three set the wait apart.
            let has_ended = |(_, ended): &mut (i64, i64)| is_launch && *ended < start;
            while let Some((began, ended)) = waits.get_mut(&thread).and_then(|waits| waits.pop_front_if(has_ended)) {
                let sample = |(time, site)| Sample { thread, time: clock(time), site, collecting: false };
                let until = waits[&thread].front().map_or(start, |(next, _)| start.min(*next)) - 1;
                send(Record::Samples(
                    [(began, origin.site), (ended, in_loader), (until, origin.site)].map(sample).into(),
                ));
            }
            Call { name, thread, correlation, start: clock(start), end: clock(end), origin }
        };
        let batch = batch.iter().map(call).collect();
        send(Record::Calls(batch));
    }

    let id = |index: u32| WorkId::new(index + 1, matches!(works[index as usize].0, Job::Kernel { .. }));
    for (index, &(job, place)) in (0..).zip(works.iter()).skip(sent_works) {
        send(Record::Work(Work { id: id(index), job, place: Some(place) }));
    }
    for batch in executions.chunks(BATCH) {
        let activities = batch.iter().map(|execution| {
            let (start, end) = execution.times.map(|(start, end)| (clock(start), clock(end))).unwrap_or_default();
            Activity { work: id(execution.work), correlation: execution.correlation, start, end, graph_node: 0 }
        });
        send(Record::Activities(activities.collect()));
    }
    send(Record::Window(Window::Closed(clock(last))));
    send(Record::End(clock(last)));
}

/// By the correlation id of the launch. What a kernel says of itself comes last, and so takes the place of the rest.
fn collectives(events: &Events, file: &Gathered) -> impl Iterator<Item = (u32, CollectiveCall)> {
    let around = events.calls.iter().filter_map(|call| {
        let middle = call.start.midpoint(call.end.max(call.start));
        Some((call.correlation.0, file.collectives.around(call.pid, call.thread, middle)?))
    });
    let own = events.executions.iter().filter_map(|kernel| Some((kernel.correlation.0, kernel.collective?)));
    let all = around.chain(own).filter(|(correlation, _)| *correlation != 0);
    all.map(|(correlation, index)| (correlation, file.collectives.call(index).clone()))
}

/// Cuts a silence into the periods that get one sample each.
fn sample_periods(from: i64, to: i64) -> impl Iterator<Item = (i64, i64)> {
    let length = to.saturating_sub(from);
    let count = if length < MIN_SILENCE { 0 } else { (length / MIN_SAMPLE_PERIOD).min(MAX_SAMPLES_PER_SILENCE) };
    let edge = move |index: i64| if index == count { to } else { from + length / count * index };
    (0..count).map(move |index| (edge(index), edge(index + 1)))
}

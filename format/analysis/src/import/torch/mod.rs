//! torch.profiler's JSON, which is Chrome's trace format as Kineto writes it, and JAX's form of the same.

mod collectives;
mod describe;
mod event;
mod gather;
mod jax;
mod memory;
mod origins;
mod parse;
mod process;
mod repair;
mod requesters;
mod send;
mod split;
mod stacks;

use std::io;
use std::path::Path;

use foldhash::{HashMap, HashSet};
use kerntap_trace::Job;

use kerntap_trace::NoteId;

use self::gather::{Events, Gathered};
use self::parse::{Parser, Skipped};
use self::process::{Cycle, Identity, ImportedProcess};
use super::Sink;
use super::json::{Failure, Stream, past_limit};
use super::text::Text;

/// The processes of the files that were read so far.
#[derive(Default)]
pub struct Processes {
    by_identity: HashMap<Identity, Vec<ImportedProcess>>,
    /// JAX's `perfetto_trace.json.gz` repeats a host's file under a name that does not say which.
    jax_fingerprints: HashSet<u64>,
}

/// Blanks may go on for longer than the start that is looked at.
pub fn may_read(start: &[u8]) -> bool {
    !start.is_empty() && matches!(start.trim_ascii_start().first(), Some(b'{' | b'[') | None)
}

/// Whether the start of a JSON file shows that it is a trace, and not a program's settings.
pub fn starts_like_a_trace(start: &[u8]) -> bool {
    let keys = ["\"traceEvents\"", "\"deviceProperties\"", "\"distributedInfo\"", "\"ph\""];
    keys.iter().any(|key| memchr::memmem::find(start, key.as_bytes()).is_some())
}

pub fn read(path: &Path, sink: &mut Sink) -> io::Result<bool> {
    let Some(mut file) = parse(path, sink)? else { return Ok(false) };
    file.exported.check()?;
    if file.is_jax {
        file.host = jax::host(path);
        // These name the rows of a viewer, such as `/host:CPU`, and not the program.
        file.process_names.clear();
    }
    let mut events = std::mem::take(&mut file.events);
    let untimed = file.untimed + repair::forget_zero_times(&mut events) as u64;
    if untimed > 0 {
        let message = format!("{untimed} host events in {path:?} have no timestamps and were skipped");
        sink.note(NoteId::BadTimestamps, message);
    }
    let has_kernels = file.works.iter().any(|(job, _)| matches!(job, Job::Kernel { .. }));
    let launches = if has_kernels { 0 } else { repair::kernel_launches(&events.calls, &file).count() };
    if launches > 0 {
        sink.note_missing_kernels(path, launches as u64);
    } else if events.executions.is_empty() {
        let advice = if file.is_jax {
            "try: jax.block_until_ready on the results, before the trace stops"
        } else {
            "try: torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA])"
        };
        sink.note(NoteId::NoGpuWork, format!("{path:?} contains no GPU work\n{advice}"));
    }
    file.collectives.sort();
    let split = split::split(events, file.pids.first().copied().unwrap_or(0));
    if file.pids.len() > 1 && !file.is_export {
        let outcome = match (split.processes.len(), split.guessed) {
            (1, _) => "and is read as one process because at most one of them made CUDA calls".to_owned(),
            (_, 0) => "and does not say which rank each one is".to_owned(),
            (_, guessed) => {
                format!(
                    "and {guessed} GPU records were assigned to a process by their GPU or their position in the file"
                )
            }
        };
        let count = file.pids.len();
        let advice = "try: the files that it was merged from";
        sink.note(NoteId::Merged, format!("{path:?} has the events of {count} processes, {outcome}\n{advice}"));
    }
    if split.processes.len() > 1 && !file.is_export {
        file.environment.clear();
    }
    for (pid, events) in split.processes {
        add_cycle(path, pid, events, &mut file, sink);
    }
    Ok(true)
}

/// `None` if the file is JSON of another kind.
fn parse(path: &Path, sink: &mut Sink) -> io::Result<Option<Gathered>> {
    let mut parser = Parser::new(Stream::new(Text::open(path)?), sink.progress);
    let outcome = parser.run();
    let Parser { gathered, skipped, .. } = parser;
    let before_any_event = |why: &str| {
        let advice = "try: copying it again after the tool that writes it has finished";
        Err(io::Error::other(format!("it {why}, before the first torch.profiler event\n{advice}")))
    };
    let why = match (outcome, gathered.is_empty()) {
        (Err(Failure::Refused(error)), _) => return Err(error),
        (Err(Failure::TooLarge(what)), true) => return Err(past_limit(&what)),
        (Err(Failure::Damaged(why)), true) => return before_any_event(&why),
        (Ok(()), true) => {
            return skipped
                .first_byte
                .map_or(Ok(None), |at| before_any_event(&format!("is not valid JSON at byte {at}")));
        }
        (Err(Failure::TooLarge(what)), false) => Some(format!("has {what}")),
        (Err(Failure::Damaged(why)), false) => Some(why),
        (Ok(()), false) => None,
    };
    let (work, calls) = (gathered.events.executions.len(), gathered.events.calls.len());
    let ended = why.map(|why| {
        format!("{why}: only the part before that was read, with {work} GPU records and {calls} CUDA calls")
    });
    let damage: Vec<_> = describe_skipped(&skipped).into_iter().chain(ended).collect();
    if !damage.is_empty() {
        sink.note(NoteId::Damaged, format!("{path:?} {}", damage.join("; it also ")));
    }
    Ok(Some(gathered))
}

fn describe_skipped(skipped: &Skipped) -> Option<String> {
    let counted = |(count, noun): (u64, &str)| {
        (count > 0).then(|| format!("{count} malformed {noun}{}", if count == 1 { "" } else { "s" }))
    };
    let counts = [(skipped.events, "event"), (skipped.fields, "top-level field")];
    let counts: Vec<_> = counts.into_iter().filter_map(counted).collect();
    let outcome =
        if skipped.events + skipped.fields == 1 { "which was skipped, at" } else { "which were skipped, from" };
    Some(format!("has {}, {outcome} byte {}", counts.join(" and "), skipped.first_byte?))
}

/// Adds one file's events to the process that they continue, or to a new one. A copy of an earlier file adds nothing.
fn add_cycle(path: &Path, pid: u32, mut events: Events, file: &mut Gathered, sink: &mut Sink) {
    repair::pair_uncorrelated_kernels(&mut events, file);
    let identity = Identity { host: file.host.clone(), pid, environment: file.environment.clone() };
    let cycle = Cycle::new(path, &events, file);
    if file.is_jax && !sink.processes.jax_fingerprints.insert(cycle.fingerprint) {
        return;
    }
    let mut known = sink.processes.by_identity.remove(&identity).unwrap_or_default();
    if !known.iter().flat_map(|process| &process.cycles).any(|other| cycle.is_copy_of(other)) {
        let continued = known.iter().position(|process| !process.cycles.iter().any(|other| cycle.overlaps(other)));
        if continued.is_none() {
            if let Some(other) = known.iter().flat_map(|process| &process.cycles).find(|other| cycle.overlaps(other)) {
                let message = format!(
                    "{:?} and {path:?} have the same pid and cover the same time, so their work may be counted \
                     twice\n\
                     try: passing only one of them, if both come from the same process",
                    other.path
                );
                sink.note(NoteId::OverlappingFiles, message);
            }
            known.push(ImportedProcess::new());
        }
        let index = continued.unwrap_or(known.len() - 1);
        std::mem::take(&mut file.exported).send(known[index].source, sink);
        send::send(&mut known[index], identity.clone(), events, cycle, file, sink);
    }
    sink.processes.by_identity.insert(identity, known);
}

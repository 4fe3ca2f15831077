//! The text of one file of events, and the numbers of its tracks.

use std::fmt;
use std::io::{self, Write};

use foldhash::HashSet;
use kerntap_analysis::Span;
use kerntap_analysis::events::ProcessEvents;
use serde::Serialize;
use serde_json::json;

use crate::export::Progress;
use crate::export::gpus::Gpus;
use crate::render::json::encode;

/// Above every pid and thread id that Linux gives out.
const FIRST_MADE_UP: u32 = 1 << 23;

#[derive(Clone, Copy)]
pub struct Track {
    pub pid: u32,
    pub tid: u32,
}

pub struct TraceFile<'a> {
    out: &'a mut dyn Write,
    progress: Progress<'a>,
    pub gpus: Gpus<'a>,
    separator: &'static str,
    pids: HashSet<u32>,
    tracks: HashSet<(u32, u32)>,
    made_up: u32,
    /// Readers join by correlation id alone, so each process's ids follow those of the one before.
    correlation_base: u64,
    last_correlation: u64,
}

/// Nanoseconds, written as microseconds without rounding.
struct Micros(u64);

impl fmt::Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

pub fn quoted(value: &impl Serialize) -> io::Result<String> {
    let mut text = Vec::new();
    encode(value, &mut text)?;
    String::from_utf8(text).map_err(io::Error::other)
}

/// `"key": value, ` if there is a value.
pub struct Arg<T>(pub &'static str, pub Option<T>);

impl<T: fmt::Display> fmt::Display for Arg<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(value) = &self.1 {
            write!(f, "\"{}\":{value},", self.0)?;
        }
        Ok(())
    }
}

impl<'a> TraceFile<'a> {
    pub fn new(out: &'a mut dyn Write, processes: &[ProcessEvents<'a>], progress: Progress<'a>) -> Self {
        let (mut gpus, mut pids) = (Gpus::default(), HashSet::default());
        for process_events in processes {
            let ordinals =
                process_events.devices().into_iter().chain(process_events.memory().map(|(ordinal, _)| ordinal));
            pids.extend(ordinals.map(|ordinal| gpus.number(process_events.process, ordinal)));
        }
        let (tracks, made_up) = (HashSet::default(), FIRST_MADE_UP);
        Self { out, progress, gpus, separator: "\n", pids, tracks, made_up, correlation_base: 0, last_correlation: 0 }
    }

    pub fn member(&mut self, key: &str, value: &impl Serialize) -> io::Result<()> {
        write!(self.out, "\n \"{key}\": {},", quoted(value)?)
    }

    /// Ends the file.
    pub fn events(mut self, write: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        write!(self.out, "\n \"traceEvents\": [")?;
        write(&mut self)?;
        writeln!(self.out, "\n]}}")
    }

    pub fn correlation(&mut self, own: u32) -> u64 {
        let id = self.correlation_base + u64::from(own);
        self.last_correlation = self.last_correlation.max(id);
        id
    }

    pub fn next_process(&mut self) {
        self.correlation_base = self.last_correlation;
    }

    /// The wanted number, unless a GPU or another process has it.
    pub fn new_pid(&mut self, mut wanted: u32) -> u32 {
        while !self.pids.insert(wanted) {
            wanted = self.make_up();
        }
        wanted
    }

    pub fn name_process(&mut self, pid: u32, name: &str, label: &str, order: u32) -> io::Result<()> {
        let track = Track { pid, tid: 0 };
        self.metadata(track, "process_name", &json!({"name": name}))?;
        self.metadata(track, "process_labels", &json!({"labels": label}))?;
        self.metadata(track, "process_sort_index", &json!({"sort_index": order}))
    }

    /// It has the wanted number, unless another track of the process has it.
    pub fn new_track(&mut self, pid: u32, wanted: Option<u32>, name: &str, order: u32) -> io::Result<Track> {
        let mut tid = wanted.unwrap_or_else(|| self.make_up());
        while !self.tracks.insert((pid, tid)) {
            tid = self.make_up();
        }
        let track = Track { pid, tid };
        self.metadata(track, "thread_name", &json!({"name": name}))?;
        self.metadata(track, "thread_sort_index", &json!({"sort_index": order}))?;
        Ok(track)
    }

    fn make_up(&mut self) -> u32 {
        self.made_up += 1;
        self.made_up
    }

    fn metadata(&mut self, track: Track, name: &str, args: &impl Serialize) -> io::Result<()> {
        self.event('M', track, 0, format_args!("\"name\":\"{name}\",\"args\":{}", quoted(args)?))
    }

    /// `rest` is further members, as JSON.
    pub fn event(&mut self, phase: char, track: Track, time: u64, rest: fmt::Arguments) -> io::Result<()> {
        (self.progress)()?;
        let (Track { pid, tid }, before) = (track, std::mem::replace(&mut self.separator, ",\n"));
        write!(self.out, "{before}{{\"ph\":\"{phase}\",\"pid\":{pid},\"tid\":{tid},\"ts\":{},{rest}}}", Micros(time))
    }

    pub fn slice(&mut self, track: Track, span: Span, rest: fmt::Arguments) -> io::Result<()> {
        self.event('X', track, span.start, format_args!("\"dur\":{},{rest}", Micros(span.duration())))
    }

    /// For a mark, and for what has no duration that is known.
    pub fn instant(&mut self, track: Track, time: u64, rest: fmt::Arguments) -> io::Result<()> {
        self.event('i', track, time, format_args!("\"s\":\"t\",{rest}"))
    }

    pub fn arrow_from(&mut self, track: Track, time: u64, id: u64) -> io::Result<()> {
        self.event('s', track, time, format_args!("\"cat\":\"ac2g\",\"name\":\"ac2g\",\"id\":{id}"))
    }

    pub fn arrow_to(&mut self, track: Track, time: u64, id: u64) -> io::Result<()> {
        self.event('f', track, time, format_args!("\"cat\":\"ac2g\",\"name\":\"ac2g\",\"id\":{id},\"bp\":\"e\""))
    }
}

/// Kineto's readers expect a key to be absent if its value is not known.
pub fn without_nulls(mut object: serde_json::Value) -> serde_json::Value {
    if let Some(members) = object.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    object
}

//! A thread's ranges and names.
//!
//! A range may open before CUDA starts or while the window is closed. The thread then keeps it, and sends it with its
//! next recorded event, so that the kernels under it are still its own.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};

use kerntap_trace::{Nanos, RangeEvent, RangeKind, Record, TextId, ThreadId, ThreadName};

use super::message::{Domain, Message, same_domain};
use super::payload::Payload;
use crate::launcher::config;
use crate::sink::{Event, Sink};

/// Bounds the memory of a program that pushes and never pops. Beyond it, the outer half of the names are forgotten.
const MAX_OPEN_TEXTS: usize = 1024;
const MAX_KEPT: usize = 256;
const MAX_KEPT_TEXT: usize = 4096;

/// The ids of the kept start/end ranges. Any thread may end one, and takes its id out of here.
static KEPT_IDS: [AtomicU64; 1024] = [const { AtomicU64::new(0) }; 1024];

#[derive(Default)]
pub struct Annotations {
    /// How many pushed ranges are open, for each domain that has any. A count lets ranges nest to any depth, so a
    /// missing pop costs no memory and loses no later range.
    depths: Vec<(Domain, u64)>,
    /// The names of the open ranges, outermost first. They are kept only if counters choose launches by their layer.
    texts: Vec<(Domain, Box<[u8]>)>,
    kept: Vec<Kept>,
}

pub struct Popped {
    pub depth: u64,
    /// Whether the start of the range was sent, so that its end must be too.
    pub was_sent: bool,
}

/// What has not been sent yet.
struct Kept {
    annotation: Annotation,
    text: Vec<u8>,
    payload: Option<Payload<'static>>,
}

#[derive(Clone, Copy)]
pub enum Annotation {
    Range { kind: RangeKind, time: Nanos, domain: Domain, key: u64 },
    ThreadName(ThreadId),
}

fn kept_id(id: u64) -> &'static AtomicU64 {
    &KEPT_IDS[id as usize % KEPT_IDS.len()]
}

/// True if the range was kept, and nobody else has taken it.
pub fn take_kept_id(id: u64) -> bool {
    kept_id(id).compare_exchange(id, 0, AcqRel, Acquire).is_ok()
}

impl Annotations {
    /// Outermost first.
    pub fn open_texts(&self) -> impl Iterator<Item = &[u8]> {
        self.texts.iter().map(|(_, text)| &**text)
    }

    #[inline]
    pub fn catch_up(&mut self, sink: &Sink, thread: ThreadId) {
        if !self.kept.is_empty() {
            self.send_kept(sink, thread);
        }
    }

    #[cold]
    fn send_kept(&mut self, sink: &Sink, thread: ThreadId) {
        for Kept { annotation, text, payload } in self.kept.drain(..) {
            if !matches!(annotation, Annotation::Range { kind: RangeKind::Start, key, .. } if !take_kept_id(key)) {
                send(sink, thread, annotation, Some(&Message::Text(text.into())), payload.as_ref());
            }
        }
    }

    /// Opens a range, and returns its depth.
    #[inline]
    pub fn push(&mut self, domain: Domain, message: &Message) -> u64 {
        let Self { depths, texts, .. } = self;
        let index = depths.iter().position(|(open, _)| same_domain(*open, domain)).unwrap_or_else(|| {
            depths.push((domain, 0));
            depths.len() - 1
        });
        let depth = depths[index].1;
        depths[index].1 += 1;
        let request = config::if_read().and_then(|config| config.settings.counters.as_ref());
        if request.is_some_and(|request| request.kind.chooses_launches()) {
            if texts.len() == MAX_OPEN_TEXTS {
                texts.drain(..MAX_OPEN_TEXTS / 2);
            }
            texts.push((domain, message.bytes().iter().take(MAX_KEPT_TEXT).copied().collect()));
        }
        depth
    }

    /// Closes the domain's innermost range. `None` if none is open.
    #[inline]
    pub fn pop(&mut self, domain: Domain) -> Option<Popped> {
        let Self { depths, texts, kept } = self;
        let index = depths.iter().position(|(open, _)| same_domain(*open, domain))?;
        depths[index].1 -= 1;
        let depth = depths[index].1;
        if depth == 0 {
            depths.swap_remove(index);
        }
        if let Some(index) = texts.iter().rposition(|(open, _)| same_domain(*open, domain)) {
            texts.remove(index);
        }
        let is_this = |kept: &Kept| matches!(kept.annotation, Annotation::Range { kind: RangeKind::Push, domain: d, key, .. } if same_domain(d, domain) && key == depth);
        let unsent = kept.iter().rposition(is_this);
        if let Some(index) = unsent {
            kept.remove(index);
        }
        Some(Popped { depth, was_sent: unsent.is_none() })
    }

    /// Holds an event back until the thread next records one.
    pub fn keep(&mut self, annotation: Annotation, message: &Message, payload: Option<&Payload>) {
        if let Annotation::Range { kind: RangeKind::Start, key, .. } = annotation {
            kept_id(key).store(key, Release);
        }

        self.kept.retain(|kept| match kept.annotation {
            Annotation::Range { kind: RangeKind::Start, key, .. } => kept_id(key).load(Acquire) == key,
            _ => true,
        });
        if self.kept.len() < MAX_KEPT {
            let text = message.bytes();
            let text = text[..text.len().min(MAX_KEPT_TEXT)].to_vec();
            self.kept.push(Kept { annotation, text, payload: payload.map(Payload::to_owned) });
        }
    }
}

#[inline]
pub fn send(
    sink: &Sink,
    thread: ThreadId,
    annotation: Annotation,
    message: Option<&Message>,
    payload: Option<&Payload>,
) -> Option<()> {
    let with_payload = |message| payload?.intern(sink, message);
    let text = message.map_or(Some(TextId::NONE), |message| with_payload(message).or_else(|| intern(sink, message)))?;
    match annotation {
        Annotation::ThreadName(thread) => {
            sink.define(Record::ThreadName(ThreadName { thread, name: text, from_nvtx: true }), 0)?
        }
        Annotation::Range { kind, time, domain, key } => {
            let domain = domain.map_or(Some(TextId::NONE), |domain| intern(sink, &Message::Registered(domain)))?;
            sink.send(Event::Range(RangeEvent { kind, thread, time, domain, text, key }));
        }
    }
    Some(())
}

#[inline]
fn intern(sink: &Sink, message: &Message) -> Option<TextId> {
    match message.key() {
        Some(key) => sink.intern_by_key(key, message.bytes()),
        None => sink.intern(message.bytes()),
    }
}

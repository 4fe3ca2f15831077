//! Records the program's NVTX calls.

use std::ffi::c_int;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use kerntap_trace::{RangeKind, ThreadId};

use super::state::Session;
use crate::nvtx::{Annotation, Domain, Message, Payload, Popped, annotations};
use crate::os;
use crate::recorder::Thread;

#[inline]
fn send_or_keep(thread: &mut Thread, annotation: Annotation, message: &Message, payload: Option<&Payload>) {
    if let Some(session) = Session::recording() {
        annotations::send(session.sink(), thread.prepare_event(&session.recorder), annotation, Some(message), payload);
        return;
    }
    thread.annotations.keep(annotation, message, payload);
}

/// The end of a range whose beginning was sent is sent too, even if the window has closed since.
#[inline]
fn send_end(thread: &mut Thread, kind: RangeKind, domain: Domain, key: u64) {
    if let Some(session) = Session::current() {
        annotations::send(
            session.sink(),
            thread.id(&session.recorder),
            Annotation::Range { kind, time: os::now(), domain, key },
            None,
            None,
        );
    }
}

pub fn mark(thread: &mut Thread, domain: Domain, message: Message) {
    if Session::recording().is_some() {
        send_or_keep(
            thread,
            Annotation::Range { kind: RangeKind::Mark, time: os::now(), domain, key: 0 },
            &message,
            None,
        );
    }
}

pub fn name_thread(thread: &mut Thread, id: ThreadId, name: Message) {
    send_or_keep(thread, Annotation::ThreadName(id), &name, None);
}

/// Returns the new range's depth.
pub fn push(thread: &mut Thread, domain: Domain, message: Message, payload: Option<Payload>) -> c_int {
    let depth = thread.annotations.push(domain, &message);
    send_or_keep(
        thread,
        Annotation::Range { kind: RangeKind::Push, time: os::now(), domain, key: depth },
        &message,
        payload.as_ref(),
    );
    depth.try_into().unwrap_or(c_int::MAX)
}

/// Returns the ended range's depth, or -1 if none was open.
pub fn pop(thread: &mut Thread, domain: Domain) -> c_int {
    let Some(Popped { depth, was_sent }) = thread.annotations.pop(domain) else { return -1 };
    if was_sent {
        send_end(thread, RangeKind::Pop, domain, depth);
    }
    depth.try_into().unwrap_or(c_int::MAX)
}

/// Records the payload at the end of a range, in or outside the window: NCCL gives a new communicator's size there.
pub fn describe_end(payload: Option<Payload>) {
    if let Some((payload, session)) = payload.zip(Session::current())
        && !session.status().has_ended()
    {
        payload.intern(session.sink(), &Message::Text(Default::default()));
    }
}

pub fn start(thread: &mut Thread, domain: Domain, message: Message) -> u64 {
    static LAST_ID: AtomicU64 = AtomicU64::new(0);
    let id = LAST_ID.fetch_add(1, Relaxed) + 1;
    send_or_keep(
        thread,
        Annotation::Range { kind: RangeKind::Start, time: os::now(), domain, key: id },
        &message,
        None,
    );
    id
}

pub fn end(thread: &mut Thread, id: u64) {
    if !annotations::take_kept_id(id) {
        send_end(thread, RangeKind::End, None, id);
    }
}

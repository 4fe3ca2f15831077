//! Finds the call site of a thread that has no Python frame, from its native stack.
//!
//! In the steady state that is one lookup for each frame in the thread's table of unwind rules, and one for the site.
//! Only addresses are recorded. The launcher turns them into functions and lines.

use foldhash::HashMap;
use kerntap_trace::{Nanos, NativeBinary, NativeSite, Record, SiteId};
use parking_lot::Mutex;

use super::native_frames::{Cursor, Frame, Frames};
use crate::key::Key;
use crate::os;
use crate::sink::Sink;
use crate::unwind::{self, Binaries, OwnStack, Owner};

/// After so many stacks in a row without the user's code, the thread counts as a library's own.
const LIBRARY_STACKS: u32 = 64;
/// Such a thread is still unwound at one call in so many, in case it is given the user's code to run.
const LIBRARY_PERIOD: u32 = 1024;
/// A thread's tables are emptied at this size.
const MAX_ENTRIES: usize = 1 << 15;
/// An attached process has no hook on `dlclose`. Replacing a library takes longer than this, so they are checked after
/// such a pause.
const RELOAD_NS: u64 = 50_000;

#[derive(Default)]
pub struct NativeSites {
    binaries: Mutex<Binaries>,
}

/// One thread's part.
#[derive(Default)]
pub struct NativeState {
    stack: Option<OwnStack>,
    frames: Frames,
    /// By the hash of the user's frames.
    sites: HashMap<u64, SiteId>,
    unloads: u32,
    calls_without_user: u32,
    last_walk: Nanos,
}

impl NativeSites {
    /// The site, and whether it is new. `None` if none of the user's code is on the stack.
    #[inline]
    pub fn find(&self, sink: &Sink, state: &mut NativeState) -> Option<(SiteId, bool)> {
        state.calls_without_user = state.calls_without_user.wrapping_add(1);
        if state.calls_without_user > LIBRARY_STACKS && !state.calls_without_user.is_multiple_of(LIBRARY_PERIOD) {
            return None;
        }
        self.walk(sink, state)
    }

    pub fn finish(&self) {
        if let Some(mut binaries) = self.binaries.try_lock() {
            *binaries = Binaries::default();
        }
    }

    #[inline(never)]
    fn walk(&self, sink: &Sink, state: &mut NativeState) -> Option<(SiteId, bool)> {
        if sink.config.link.is_attached() {
            self.notice_unloads(state);
        }
        let unloads = unwind::unloads();
        if state.unloads != unloads || state.frames.len().max(state.sites.len()) >= MAX_ENTRIES {
            state.unloads = unloads;
            state.frames.clear();
            state.sites.clear();
        }
        let (mut hash, mut cursor) = (0u64, Cursor::default());
        let is_on_own_stack = state.stack.get_or_insert_with(OwnStack::find).walk(|pc| {
            let frame = state.frames.next(&mut cursor, pc, move || self.learn(pc));
            if frame.is_users {
                hash = (hash.rotate_left(23) ^ pc as u64).wrapping_mul(0xd6e8_feb8_6659_fd93);
            }
            frame.rule
        });
        if hash != 0 || !is_on_own_stack {
            state.calls_without_user = 0;
        }
        match state.sites.get(&hash) {
            Some(site) => Some((*site, false)),
            None if hash == 0 => None,
            None => self.resolve(sink, state, hash),
        }
    }

    fn notice_unloads(&self, state: &mut NativeState) {
        let now = os::now();
        let pause = now.0.saturating_sub(std::mem::replace(&mut state.last_walk, now).0);
        if pause > RELOAD_NS && self.binaries.lock().has_lost_a_library() {
            unwind::count_unload();
        }
    }

    #[cold]
    #[inline(never)]
    fn learn(&self, pc: usize) -> Frame {
        let mut binaries = self.binaries.lock();
        let Some(loaded) = binaries.find(pc) else { return Frame::default() };
        Frame { rule: loaded.rule(pc), is_users: loaded.owner == Owner::User }
    }

    #[cold]
    #[inline(never)]
    fn resolve(&self, sink: &Sink, state: &mut NativeState, hash: u64) -> Option<(SiteId, bool)> {
        let (mut calls, mut cursor) = (Vec::new(), Cursor::default());
        state.stack.as_ref()?.walk(|pc| {
            let frame = state.frames.next(&mut cursor, pc, move || self.learn(pc));
            calls.extend(frame.is_users.then_some(pc));
            frame.rule
        });
        let frames = calls.into_iter().map(|pc| self.locate(sink, pc)).collect::<Option<Vec<_>>>()?;
        let key = Key::of(("native", &frames));
        let known = sink.ids.find(key).map(SiteId);
        let id = known.unwrap_or_else(|| SiteId(sink.ids.fresh()));
        if known.is_none() {
            let bytes = size_of_val(&frames[..]);
            sink.define(Record::NativeSite(NativeSite { id, frames }), bytes)?;
            sink.ids.publish(key, id.0);
        }
        state.sites.insert(hash, id);
        Some((id, known.is_none()))
    }

    /// The id of the binary, and the address in its file.
    fn locate(&self, sink: &Sink, pc: usize) -> Option<(u32, u64)> {
        let (binary, bias) = self.binaries.lock().find(pc).map(|loaded| (loaded.binary.clone(), loaded.bias))?;
        let key = Key::of(("binary", &binary));
        let id = sink.ids.find(key).or_else(|| {
            let (id, bytes) = (sink.ids.fresh(), binary.path.len());
            sink.define(Record::NativeBinary(NativeBinary { id, binary }), bytes)?;
            sink.ids.publish(key, id);
            Some(id)
        })?;
        Some((id, pc.wrapping_sub(bias) as u64))
    }
}

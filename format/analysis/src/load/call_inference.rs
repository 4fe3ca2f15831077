//! Infers the call sites of a sampled recording's copies and synchronizations, where they have no stack of their own.
//!
//! Such a call is taken to be where the same function was last called after the same launch or call.

use foldhash::HashMap;
use kerntap_trace::ThreadId;

use super::call_sites::CallSite;
use crate::loop_map::LoopMap;

/// At this size the table is cleared, which bounds its memory.
const MAX_KNOWN: usize = 1 << 18;

/// What a thread has done, and where.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Previous {
    Launch(u32, CallSite),
    Call(u32, CallSite),
}

#[derive(Default)]
pub struct CallInference {
    previous: LoopMap<ThreadId, Option<Previous>>,
    by_previous: HashMap<(Option<Previous>, u32), CallSite>,
    /// `None` for a function that has been called from several sites.
    by_function: HashMap<(ThreadId, u32), Option<CallSite>>,
}

impl CallInference {
    #[inline]
    pub fn saw_launch(&mut self, thread: ThreadId, kernel: u32, call_site: CallSite) {
        *self.previous.or_default(thread) = Some(Previous::Launch(kernel, CallSite { op: None, ..call_site }));
    }

    /// `own` is the call's site if its stack was read. A thread's calls and launches must come in order.
    pub fn resolve(&mut self, thread: ThreadId, function: u32, own: Option<CallSite>) -> CallSite {
        let key = (*self.previous.or_default(thread), function);
        // An op's shapes are carried apart from this, and mark the steps in which they were learnt.
        let plain = match own.map(|own| CallSite { op: None, ..own }) {
            Some(plain) => {
                if self.by_previous.len() >= MAX_KNOWN {
                    self.by_previous.clear();
                }
                self.by_previous.insert(key, plain);
                self.by_function.entry((thread, function)).or_insert(Some(plain)).take_if(|known| *known != plain);
                plain
            }
            None => {
                let only_site = || *self.by_function.get(&(thread, function))?;
                self.by_previous.get(&key).copied().or_else(only_site).unwrap_or_default()
            }
        };
        *self.previous.or_default(thread) = Some(Previous::Call(function, plain));
        own.unwrap_or(plain)
    }
}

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

impl Previous {
    /// The same whichever functions have led to its line, as a loop may be called from several places.
    fn without_stack(self) -> Self {
        match self {
            Self::Launch(kernel, site) => Self::Launch(kernel, CallSite { stack: None, ..site }),
            Self::Call(function, site) => Self::Call(function, CallSite { stack: None, ..site }),
        }
    }
}

#[derive(Default)]
pub struct CallInference {
    previous: LoopMap<ThreadId, Option<Previous>>,
    by_previous: HashMap<(Option<Previous>, u32, Option<u32>), CallSite>,
    /// `None` for a function that has been called from several sites.
    by_function: HashMap<(ThreadId, u32), Option<CallSite>>,
}

impl CallInference {
    #[inline]
    pub fn saw_launch(&mut self, thread: ThreadId, kernel: u32, call_site: CallSite) {
        *self.previous.or_default(thread) = Some(Previous::Launch(kernel, CallSite { op: None, ..call_site }));
    }

    /// `own` is the call's site if its stack was read, and `work` the id of what it copies or sets. A thread's calls and
    /// launches must come in order.
    pub fn resolve(
        &mut self,
        thread: ThreadId,
        (function, work): (u32, Option<u32>),
        own: Option<CallSite>,
    ) -> CallSite {
        let previous = *self.previous.or_default(thread);
        // The most specific first.
        let keys = [(previous, work), (previous, None), (previous.map(Previous::without_stack), None)];
        let keys = keys.map(|(previous, work)| (previous, function, work));
        // An op's shapes are carried apart from this, and mark the steps in which they were learnt.
        let plain = match own.map(|own| CallSite { op: None, ..own }) {
            Some(plain) => {
                if self.by_previous.len() >= MAX_KNOWN {
                    self.by_previous.clear();
                }
                self.by_previous.extend(keys.map(|key| (key, plain)));
                self.by_function.entry((thread, function)).or_insert(Some(plain)).take_if(|known| *known != plain);
                plain
            }
            // The thread runs code that no stack was read in.
            None if matches!(previous, Some(Previous::Launch(_, site)) if site == CallSite::default()) => {
                CallSite::default()
            }
            None => {
                let only_site = || *self.by_function.get(&(thread, function))?;
                keys.iter().find_map(|key| self.by_previous.get(key).copied()).or_else(only_site).unwrap_or_default()
            }
        };
        *self.previous.or_default(thread) = Some(Previous::Call(function, plain));
        own.unwrap_or(plain)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::LineId;

    #[test]
    fn copies_after_the_same_launch_are_told_apart_by_their_size() {
        let (mut inference, thread) = (CallInference::default(), ThreadId(1));
        let at = |line| CallSite { line: Some(LineId(line)), ..CallSite::default() };
        let mut copy_after = |launch, work, own| {
            inference.saw_launch(thread, 0, launch);
            inference.resolve(thread, (9, Some(work)), own)
        };
        copy_after(at(1), 8, Some(at(2)));
        copy_after(at(1), 4, Some(at(3)));
        assert_eq!([8, 4, 16].map(|work| copy_after(at(1), work, None)), [at(2), at(3), at(3)]);
        copy_after(CallSite::default(), 8, Some(at(4)));
        assert_eq!(copy_after(CallSite::default(), 8, None), CallSite::default());
    }
}

//! In a sampled recording only bursts of launches have a stack. This infers the call sites of the others.
//!
//! A loop makes the same launches again, so each launch without a stack is matched to an exemplar, a launch that had
//! one. The next launch is expected to match the exemplar's successor. If its kernel differs, the longest matching history
//! of kernels selects a new exemplar.

use std::collections::VecDeque;

use foldhash::HashMap;
use kerntap_trace::ThreadId;

use super::call_sites::CallSite;
use crate::interner::Interner;
use crate::loop_map::LoopMap;

/// The lengths of history that are compared. The longest spans the equal blocks of a large model.
const LENGTHS: [usize; 7] = [4096, 1024, 256, 64, 16, 4, 1];
/// At this many exemplars the tables are cleared, which bounds their memory.
const MAX_EXEMPLARS: usize = 1 << 18;
const BASE: u64 = 0x9e37_79b9_7f4a_7c15;

/// A launch that had a stack.
struct Exemplar {
    kernel: u32,
    call_site: u32,
    /// The next launch of its thread, if that had a stack too.
    next: Option<u32>,
    /// An earlier exemplar that followed the same call sites: the same launch in the previous iteration.
    twin: Option<u32>,
}

#[derive(Default)]
struct ThreadHistory {
    kernels: History,
    sites: History,
    /// The exemplar of the thread's last launch, and whether that is the launch itself.
    last: Option<(u32, bool)>,
}

#[derive(Default)]
pub struct SiteInference {
    exemplars: Vec<Exemplar>,
    sites: Interner<CallSite>,
    by_kernels: HashMap<u64, u32>,
    by_sites: HashMap<u64, u32>,
    threads: LoopMap<ThreadId, ThreadHistory>,
}

impl SiteInference {
    /// Launches must come in the order in which each thread made them.
    pub fn learn(&mut self, thread: ThreadId, kernel: u32, call_site: CallSite) {
        if self.exemplars.len() == MAX_EXEMPLARS {
            *self = Self::default();
        }
        let (history, index) = (self.threads.or_default(thread), self.exemplars.len() as u32);
        // An op's shapes are carried apart from this, and mark the steps in which they were learnt.
        let call_site = self.sites.intern(CallSite { op: None, ..call_site });
        history.kernels.push(kernel);
        history.sites.push(call_site);
        self.by_kernels.extend(history.kernels.keys().map(|key| (key, index)));
        let twin = history.sites.keys().map(|key| self.by_sites.insert(key, index)).fold(None, Option::or);
        if let Some((previous, true)) = history.last.replace((index, true)) {
            self.exemplars[previous as usize].next = Some(index);
        }
        self.exemplars.push(Exemplar { kernel, call_site, next: None, twin });
    }

    #[inline]
    pub fn infer(&mut self, thread: ThreadId, kernel: u32) -> CallSite {
        if self.exemplars.is_empty() {
            return CallSite::default();
        }
        let (history, exemplars) = (self.threads.or_default(thread), &self.exemplars);
        history.kernels.push(kernel);
        let twins =
            std::iter::successors(history.last.map(|(last, _)| last), |exemplar| exemplars[*exemplar as usize].twin);
        let expected = twins.take(LENGTHS.len()).find_map(|exemplar| exemplars[exemplar as usize].next);
        let found = (expected.filter(|exemplar| exemplars[*exemplar as usize].kernel == kernel))
            .or_else(|| history.kernels.keys().find_map(|key| self.by_kernels.get(&key).copied()));
        history.last = found.or(expected).map(|exemplar| (exemplar, false));
        let call_site = found.map(|exemplar| exemplars[exemplar as usize].call_site);
        history.sites.push(call_site.unwrap_or(u32::MAX));
        call_site.map_or_else(CallSite::default, |call_site| self.sites[call_site as usize])
    }
}

/// Rolling hashes of the most recent values, one for each of [`LENGTHS`].
#[derive(Default)]
struct History {
    /// The polynomial hash of all values up to each of the last ones.
    prefixes: VecDeque<u64>,
}

impl History {
    #[inline]
    fn push(&mut self, value: u32) {
        if self.prefixes.is_empty() {
            self.prefixes.push_back(0);
        } else if self.prefixes.len() > LENGTHS[0] {
            self.prefixes.pop_front();
        }
        let last = self.prefixes.back().copied().unwrap_or(0);
        let scrambled = (u64::from(value) + 1).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(29);
        self.prefixes.push_back(last.wrapping_mul(BASE).wrapping_add(scrambled));
    }

    /// The longest first.
    fn keys(&self) -> impl Iterator<Item = u64> {
        let last = self.prefixes.len() - 1;
        LENGTHS.into_iter().filter(move |length| *length <= last).map(move |length| {
            let before = self.prefixes[last - length].wrapping_mul(BASE.wrapping_pow(length as u32));
            self.prefixes[last].wrapping_sub(before) ^ length as u64
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::LineId;

    /// Learns so many launches of a loop of (kernel, line), and counts how many of the next turns' get a wrong line.
    fn mistakes(turn: &[(u32, u32)], learnt: usize, interruption: &[u32]) -> usize {
        let (mut site_inference, thread) = (SiteInference::default(), ThreadId(1));
        let mut launches = turn.iter().cycle();
        for (kernel, line) in launches.by_ref().take(learnt) {
            site_inference.learn(thread, *kernel, CallSite { line: Some(LineId(*line)), ..CallSite::default() });
        }
        for kernel in interruption {
            site_inference.infer(thread, *kernel);
        }
        launches
            .take(20 * turn.len())
            .filter(|(kernel, line)| site_inference.infer(thread, *kernel).line != Some(LineId(*line)))
            .count()
    }

    #[test]
    fn equal_blocks_keep_their_own_places() {
        let blocks = (0..300).map(|line| (line % 3, line));
        let turn: Vec<_> = [(7, 1000)].into_iter().chain(blocks).chain([(8, 1001); 9]).collect();
        for learnt in [2 * turn.len() + 1, 3 * turn.len() - 4, 1000] {
            assert_eq!(mistakes(&turn, learnt, &[]), 0);
            assert!(mistakes(&turn, learnt, &[2, 2, 99, 0]) < turn.len());
        }
    }

    #[test]
    fn one_kernel_for_every_layer_is_still_told_apart() {
        assert_eq!(mistakes(&[(0, 1), (0, 2), (0, 2), (0, 3), (0, 4)], 2048, &[]), 0);
    }
}

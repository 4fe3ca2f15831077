//! A process's calls as a sequence of tokens, from which each loop that is found claims its steps.

use std::ops::Range;

use kerntap_trace::ThreadId;

use crate::profile::StackId;
use crate::{LayerId, Process};

/// Gives launches without times some weight, so that their number decides.
const MIN_WALL_NS: f64 = 100.0;
/// A kernel may be compiled again for another size or layout. So beside a token's longest wait, one more is taken for
/// start-up for each so many of its occurrences, up to this many in all.
const OCCURRENCES_FOR_A_WAIT: usize = 16;
const START_UP_WAITS: usize = 3;

/// One call from Python, inside which a loop is part of a larger whole.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PythonCall {
    Model(StackId),
    /// A call into native code, such as a jitted function or an inference engine.
    Native(StackId),
}

#[derive(Clone, Default)]
pub struct Token {
    /// The first thread that launches it, and whether others do too. Backward work counts as its forward thread's.
    pub thread: ThreadId,
    pub has_other_threads: bool,
    /// A hash of what it launches and of the user's line, whatever way it took through libraries.
    pub purpose: u64,
    pub call: Option<PythonCall>,
    /// It is a module's forward work, and this is that module.
    pub in_model: bool,
    pub layer: Option<LayerId>,
    pub backward: bool,
    /// A backward pass later went through what it launched.
    pub has_backward: bool,
    pub starts_optimizer: bool,
    pub is_graph: bool,
    pub has_kernels: bool,
    /// A graph may have these beside backward ones.
    pub has_forward_kernels: bool,
    pub uploads: bool,
    pub downloads: bool,
    /// A compiler launched it, to tune a kernel.
    pub is_tuning: bool,
    pub is_marked: bool,
    /// Sample mode gives a copy the place of the last copy after the same kernel, which is wrong where the loop changes.
    pub has_guessed_place: bool,
    /// How many streams it uses in turn, each equally often.
    pub streams: u32,
    /// The mean time of one occurrence on the GPU, and by how much one advances the run.
    pub gpu_ns: f64,
    pub wall_ns: f64,
}

impl Token {
    /// Whether several of the program's own threads launch it.
    pub fn is_shared_work(&self) -> bool {
        self.has_other_threads && !self.backward && !self.is_tuning
    }

    pub fn is_on_other_thread_than(&self, other: &Self) -> bool {
        self.thread != other.thread && !(self.has_other_threads && other.has_other_threads)
    }
}

/// The token of each call. A launch that repeats the one before it is part of the same occurrence.
pub struct Sequence {
    pub tokens: Vec<Token>,
    pub entries: Vec<u32>,
    /// Each graph launch, with a hash of what the graph runs.
    pub graphs: Vec<(u32, u64)>,
    /// False if neither synchronizations nor copies were recorded.
    pub shows_waits: bool,
}

pub const NO_LAUNCH: u32 = u32::MAX;
pub const SYNC: u32 = u32::MAX - 1;
/// The call lies in a step of a loop that has been found.
const CLAIMED: u32 = u32::MAX - 2;
pub const REPEAT: u32 = 1 << 31;

impl Sequence {
    /// The same calls, one thread's after another's. Its places are no longer the process's calls.
    pub fn by_thread(&self, process: &Process) -> Self {
        let mut order = Vec::from_iter(0..self.end());
        order.sort_by_key(|call| process.caller(&process.calls[*call as usize]).thread.0);
        let entries = order.into_iter().map(|call| self.entries[call as usize]).collect();
        Self { tokens: self.tokens.clone(), entries, graphs: Vec::new(), ..*self }
    }

    pub fn end(&self) -> u32 {
        self.entries.len() as u32
    }

    pub fn token(&self, id: u32) -> &Token {
        &self.tokens[id as usize]
    }

    /// The call and the token of each occurrence that no loop has claimed.
    #[inline]
    pub fn occurrences(&self, calls: Range<u32>) -> impl DoubleEndedIterator<Item = (u32, u32)> {
        let entries = &self.entries[calls.start as usize..calls.end as usize];
        calls.zip(entries.iter().copied()).filter(|(_, entry)| *entry < REPEAT)
    }

    /// How many calls launch something, repeats included.
    pub fn launches(&self, calls: Range<u32>) -> u32 {
        self.entries[calls.start as usize..calls.end as usize].iter().filter(|entry| **entry < CLAIMED).count() as u32
    }

    /// Whether one of these calls is a synchronization that no loop has claimed.
    pub fn synchronizes(&self, calls: Range<u32>) -> bool {
        self.entries[calls.start as usize..calls.end as usize].contains(&SYNC)
    }

    pub fn is_claimed(&self, call: u32) -> bool {
        self.entries[call as usize] == CLAIMED
    }

    pub fn claim(&mut self, calls: Range<u32>) {
        self.entries[calls.start as usize..calls.end as usize].fill(CLAIMED);
    }

    /// `replacement` is given each launch's call and token.
    pub fn replace_tokens(&mut self, replacement: impl Fn(u32, u32) -> u32) {
        for (call, entry) in (0..).zip(&mut self.entries).filter(|(_, entry)| **entry < CLAIMED) {
            *entry = replacement(call, *entry & !REPEAT) | *entry & REPEAT;
        }
    }

    /// Makes each launch of a marked token an occurrence of its own.
    pub fn split_marked_runs(&mut self) {
        for entry in self.entries.iter_mut().filter(|entry| (REPEAT..CLAIMED).contains(*entry)) {
            if self.tokens[(*entry - REPEAT) as usize].is_marked {
                *entry -= REPEAT;
            }
        }
    }

    /// The time in which the GPU was idle goes to the launch that ended it. Each token's few longest waits are left out,
    /// as that is where its code was loaded or a model was compiled.
    pub fn weigh(&mut self, process: &Process) {
        let mut longest_waits = vec![[0; START_UP_WAITS]; self.tokens.len()];
        let mut busy_until = None;
        for op in &process.ops {
            let entry = self.entries.get(op.call as usize).filter(|entry| **entry < CLAIMED);
            let Some((id, span)) = entry.map(|entry| (entry & !REPEAT) as usize).zip(process.span(op)) else {
                continue;
            };
            let (token, before) = (&mut self.tokens[id], busy_until.unwrap_or(span.start));
            token.gpu_ns += span.duration() as f64;
            token.wall_ns += span.end.saturating_sub(before) as f64;
            let (wait, longest) = (span.start.saturating_sub(before), &mut longest_waits[id]);
            if wait > longest[START_UP_WAITS - 1] {
                longest[START_UP_WAITS - 1] = wait;
                longest.sort_unstable_by(|a, b| b.cmp(a));
            }
            busy_until = Some(span.end.max(before));
        }
        let mut counts = vec![0u32; self.tokens.len()];
        self.occurrences(0..self.end()).for_each(|(_, token)| counts[token as usize] += 1);
        for ((token, count), longest) in self.tokens.iter_mut().zip(counts).zip(longest_waits) {
            let left_out = longest.iter().take(1 + count as usize / OCCURRENCES_FOR_A_WAIT);
            let left_out: f64 = left_out.map(|wait| *wait as f64).sum();
            let count = f64::from(count.max(1));
            token.gpu_ns /= count;
            token.wall_ns = ((token.wall_ns - left_out) / count).max(MIN_WALL_NS);
        }
    }
}

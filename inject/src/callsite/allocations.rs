//! Finds the call site of an allocation, and the phase of the step that it belongs to.

use kerntap_ledger::Phase;
use kerntap_trace::{Origin, SiteId};

use super::autograd::Node;
use super::repeats::Repeats;
use super::site_cache::SiteCache;
use super::{CallSites, StackWalkState};
use crate::key::Key;
use crate::python::Python;
use crate::sink::{AllocationSite, Sink};

/// One walk in so many has its cached site resolved again, which notices a module that has been replaced.
const CHECK_EVERY: u32 = 1024;
/// After a new line of an optimizer has allocated, so many frees have their stacks read. That shows which blocks the
/// optimizer keeps, even if the program allocates nothing after it.
const FREES_AFTER_OPTIMIZER: u32 = 1 << 14;

/// The cache keeps a site's phase in the top bits of its id.
const PHASES: [Phase; 5] = [Phase::Other, Phase::Forward, Phase::Backward, Phase::Optimizer, Phase::Unknown];
const PHASE_SHIFT: u32 = 29;

fn pack(site: SiteId, phase: Phase) -> SiteId {
    SiteId(site.0 | (PHASES.iter().position(|known| *known == phase).unwrap_or(0) as u32) << PHASE_SHIFT)
}

fn unpack(packed: SiteId) -> (SiteId, Phase) {
    (
        SiteId(packed.0 & ((1 << PHASE_SHIFT) - 1)),
        PHASES.get((packed.0 >> PHASE_SHIFT) as usize).copied().unwrap_or_default(),
    )
}

#[inline]
fn key(hash: u64, node: Option<Node>) -> u64 {
    hash.wrapping_add(node.map_or(0, |node| u64::from(node.thread) + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15) | 1
}

/// One thread's part.
#[derive(Default)]
pub struct AllocationState {
    sites: SiteCache,
    repeats: Repeats,
    /// Allocations since the last one from a stack that had not been seen before.
    pub since_new_site: u32,
    walks: u32,
    frees_to_read: u32,
    autograd_thread: u32,
    /// This is one of autograd's own threads, which run nothing but backward passes.
    is_worker: bool,
}

impl CallSites {
    /// A tensor of so many bytes has brought the allocator to this total.
    #[inline]
    pub fn of_tensor(&self, sink: &Sink, state: &mut StackWalkState, bytes: u64, total: u64) -> AllocationSite {
        if state.goes_backward {
            return self.of_allocation(sink, state);
        }
        // In a trace every launch is walked, so another path through the program shows at its first launch.
        let last_call = if sink.status.is_sampling() { 0 } else { state.last_call };
        let fingerprint = Key::of((bytes, total, last_call, self.generations.total())).tag();
        let (packed, node) = match state.allocations.repeats.recognize(fingerprint) {
            Some(packed) => {
                state.allocations.since_new_site = state.allocations.since_new_site.wrapping_add(1);
                (packed, None)
            }
            None => {
                let (packed, node) = self.walk_allocation(sink, state);
                if !state.goes_backward {
                    state.allocations.repeats.walked(fingerprint, packed);
                }
                (packed, node)
            }
        };
        self.describe_allocation(state, packed, node)
    }

    pub fn of_allocation(&self, sink: &Sink, state: &mut StackWalkState) -> AllocationSite {
        let (packed, node) = self.walk_allocation(sink, state);
        self.describe_allocation(state, packed, node)
    }

    /// Returns the site with its phase packed in, and in a backward pass the running node.
    #[inline(never)]
    fn walk_allocation(&self, sink: &Sink, state: &mut StackWalkState) -> (SiteId, Option<Node>) {
        let Some(python) = self.python.get() else {
            return (
                self.native_site(sink, state).map(|(site, _)| pack(site, Phase::Unknown)).unwrap_or_default(),
                None,
            );
        };
        let hash = state.walker.walk(python).hash;
        let allocations = &mut state.allocations;
        allocations.since_new_site = allocations.since_new_site.wrapping_add(1);
        allocations.walks = allocations.walks.wrapping_add(1);
        let is_checked = allocations.walks.is_multiple_of(CHECK_EVERY);
        let find = |state: &StackWalkState, node| {
            state.allocations.sites.find(key(hash, node), &self.generations).filter(|_| !is_checked)
        };
        // A Python stack that has allocated going forward is in no backward pass, so autograd need not be asked.
        let forward = if hash == 0 || state.goes_backward { None } else { find(state, None) };
        let node = if forward.is_none() { self.running_node(sink, state) } else { None };
        let cached = forward.or_else(|| find(state, node));
        if hash == 0
            && let Some((site, _)) = self.native_site(sink, state)
        {
            return (pack(site, Phase::Unknown), None);
        }
        (cached.unwrap_or_else(|| self.resolve_allocation(sink, python, state, node)), node)
    }

    #[inline]
    fn describe_allocation(&self, state: &mut StackWalkState, packed: SiteId, node: Option<Node>) -> AllocationSite {
        let (site, phase) = unpack(packed);
        match (self.autograd.get(), node) {
            (_, Some(node)) if phase == Phase::Backward => {
                AllocationSite { site, phase, autograd_thread: node.thread, sequence: node.number }
            }
            (Some(Some(autograd)), _) => {
                if state.allocations.autograd_thread == 0 {
                    state.allocations.autograd_thread = autograd.thread_id();
                }
                let (autograd_thread, sequence) = (state.allocations.autograd_thread, autograd.sequence());
                AllocationSite { site, phase, autograd_thread, sequence }
            }
            _ => AllocationSite { site, phase, ..AllocationSite::default() },
        }
    }

    /// Of a free, only the phase matters.
    #[inline]
    pub fn of_free(&self, sink: &Sink, state: &mut StackWalkState) -> AllocationSite {
        let phase = if state.allocations.is_worker || state.goes_backward && self.running_node(sink, state).is_some() {
            Phase::Backward
        } else if state.allocations.frees_to_read > 0 {
            self.read_phase_of_free(sink, state)
        } else {
            Phase::Unknown
        };
        AllocationSite { phase, ..AllocationSite::default() }
    }

    #[cold]
    fn read_phase_of_free(&self, sink: &Sink, state: &mut StackWalkState) -> Phase {
        let left = state.allocations.frees_to_read - 1;
        let phase = self.of_allocation(sink, state).phase;
        state.allocations.frees_to_read = if phase == Phase::Optimizer { left } else { 0 };
        phase
    }

    #[inline]
    fn running_node(&self, sink: &Sink, state: &mut StackWalkState) -> Option<Node> {
        let autograd = self.autograd.get()?.as_ref()?;
        let node = autograd.current_node(sink)?;
        state.goes_backward = true;
        if !state.allocations.is_worker {
            state.allocations.is_worker = node.number != Origin::ACCUMULATE && node.thread != autograd.thread_id();
        }
        Some(node)
    }

    /// Returns the site with its phase packed in.
    #[cold]
    #[inline(never)]
    fn resolve_allocation(
        &self,
        sink: &Sink,
        python: &Python,
        state: &mut StackWalkState,
        node: Option<Node>,
    ) -> SiteId {
        let Some(resolved) = self.ask_resolver(sink, python, node.map(|node| node.thread), false) else {
            return SiteId::default();
        };
        let stack = state.walker.learn(python, resolved.plan);
        // An allocation without a stack has no site, so that it is told from others by its size.
        let site = if stack.hash == 0 && node.is_none() { SiteId::default() } else { resolved.site };
        let packed = pack(site, resolved.phase);
        if let Some(stamp) = resolved.stamp {
            state.allocations.sites.insert(key(stack.hash, node), packed, stamp);
        }
        if resolved.is_new {
            state.allocations.since_new_site = 0;
            if resolved.phase == Phase::Optimizer {
                state.allocations.frees_to_read = FREES_AFTER_OPTIMIZER;
            }
        }
        packed
    }
}

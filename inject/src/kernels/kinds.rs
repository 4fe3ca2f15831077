//! The kinds of launch that one thread makes.
//!
//! A kind is a function, its shape and its stream, together with the three launches before. That identifies a position
//! in the step, and tells apart the matmuls of several sizes that one kernel runs with one grid.
//!
//! Where shapes vary, every launch is of a new kind. It is then timed on the schedule of its sequence, which is the same
//! four functions without their shapes. If that is new too, it is timed on the schedule of its function.

use foldhash::HashMap;
use kerntap_trace::{Job, Place, WorkId};

use super::names::KernelNames;
use super::schedule::{Budget, Need, Schedule};
use crate::cuda::{Driver, Launch};
use crate::key::Key;
use crate::os;
use crate::sink::Sink;

/// A full table is emptied. This size fills the maps' buckets exactly, and takes about a megabyte.
const MAX_KINDS: usize = 14_336;

#[derive(Default)]
pub struct Kinds {
    /// Each with the place of the one that last followed it. A kind comes once in a step, by when it has left the
    /// cache, so following that link, and fetching it ahead, is several times as fast as `places`.
    kinds: Vec<(Key, Kind, u32)>,
    last: u32,
    previous: [Key; 3],
    previous_targets: [usize; 3],
    places: HashMap<Key, u32>,
    sequences: HashMap<Key, Kind>,
    functions: HashMap<Key, Kind>,
}

#[derive(Clone, Copy)]
struct Kind {
    work: WorkId,
    may_gate: bool,
    schedule: Schedule,
}

impl Kind {
    #[inline]
    fn tick(&mut self, budget: &Budget) -> Option<DueTiming> {
        self.schedule.tick(budget).then_some(DueTiming { work: Some(self.work), may_gate: self.may_gate })
    }
}

/// A launch that is due to be timed.
#[derive(Clone, Copy)]
pub struct DueTiming {
    /// `None` for a function's first launch.
    pub work: Option<WorkId>,
    pub may_gate: bool,
}

pub struct Found {
    key: Key,
    /// The keys of the sequence and the function, only for a kind that is new.
    fallbacks: Option<[Key; 2]>,
    is_new_sequence: bool,
    pub is_new_function: bool,
    pub work: Option<WorkId>,
    /// Set if this launch should be timed.
    pub due: Option<DueTiming>,
}

impl Kinds {
    #[inline]
    pub fn find(&mut self, launch: &Launch, context: usize, generation: u64, budget: &Budget) -> Found {
        let &Launch { stream, target, grid: [x, y, z], block, shared, .. } = launch;
        let function = (target as usize, stream as usize, context ^ generation.rotate_left(48) as usize);
        let shape = Key::of((function, x, y, z, block[0] ^ block[1] << 11 ^ block[2] << 22, shared));
        let [first, second, third] = self.previous;
        let key = shape.after(first.after(second.after(third)));
        self.previous = [shape, first, second];
        let targets = self.previous_targets;
        self.previous_targets = [target as usize, targets[0], targets[1]];

        let expected = self.kinds.get(self.last as usize).map(|(.., next)| *next);
        let expected = expected.filter(|place| self.kinds[*place as usize].0 == key);
        let Some(place) = expected.or_else(|| self.look_up(key)) else {
            return self.find_fallback(key, [Key::of((function, targets)), Key::of(function)], budget);
        };
        self.last = place;
        let (_, kind, next) = &mut self.kinds[place as usize];
        let (work, due, next) = (Some(kind.work), kind.tick(budget), *next);
        os::prefetch(&self.kinds[next as usize]);
        Found { key, fallbacks: None, is_new_sequence: false, is_new_function: false, work, due }
    }

    #[inline(never)]
    fn look_up(&mut self, key: Key) -> Option<u32> {
        let place = *self.places.get(&key)?;
        self.kinds.get_mut(self.last as usize)?.2 = place;
        Some(place)
    }

    #[cold]
    fn find_fallback(&mut self, key: Key, fallbacks: [Key; 2], budget: &Budget) -> Found {
        let in_sequence = self.sequences.get_mut(&fallbacks[0]);
        let is_new_sequence = in_sequence.is_none();
        let known = in_sequence.or_else(|| self.functions.get_mut(&fallbacks[1]));
        let is_new_function = known.is_none();
        // A first launch may load its code, and wait for the GPU to do so. It may also be the only one.
        let due = known.map_or(Some(DueTiming { work: None, may_gate: false }), |kind| kind.tick(budget));
        Found { key, fallbacks: Some(fallbacks), is_new_sequence, is_new_function, work: None, due }
    }

    /// # Safety
    /// The driver has accepted the launch's handles.
    #[cold]
    pub unsafe fn define(
        &mut self,
        sink: &Sink,
        driver: &Driver,
        names: &KernelNames,
        budget: &Budget,
        (launch, place): (&Launch, Option<Place>),
        found: &Found,
    ) -> Option<WorkId> {
        let [sequence, function] = found.fallbacks?;
        let &Launch { target, grid, block, shared: dynamic_shared_bytes, .. } = launch;
        let job = match launch.is_graph {
            true => Job::Graph { id: names.graph_id(target) },
            false => {
                // SAFETY: the caller's promise.
                let name = unsafe { names.id(sink, driver, target) }?;
                budget.add_for_kernel(name);
                Job::Kernel { name, grid, block, dynamic_shared_bytes, static_shared_bytes: None, registers: None }
            }
        };
        let work = sink.define_launch(job, place)?;

        if self.kinds.len() >= MAX_KINDS {
            self.kinds.clear();
            self.places.clear();
        }
        for fallbacks in [&mut self.sequences, &mut self.functions] {
            if fallbacks.len() >= MAX_KINDS {
                fallbacks.clear();
            }
        }
        // Holding back a kernel that other GPUs wait for would hold up all of them.
        let is_collective = || {
            // SAFETY: the caller's promise.
            !launch.is_graph && unsafe { names.with_name(driver, target, kerntap_trace::is_communication_kernel) }
        };
        let new = || Kind { work, may_gate: !is_collective(), schedule: Schedule::new(work, Need::Function, budget) };
        let may_gate = self.functions.entry(function).or_insert_with(new).may_gate;
        let need = if found.is_new_function { Need::Function } else { Need::Position };
        let kind = Kind { work, may_gate, schedule: Schedule::new(work, need, budget) };
        self.sequences.entry(sequence).or_insert(kind);
        self.last = self.kinds.len() as u32;
        self.places.insert(found.key, self.last);
        self.kinds.push((found.key, kind, self.last));
        Some(work)
    }

    /// The launch was timed.
    #[cold]
    pub fn reschedule(&mut self, found: &Found, budget: &Budget) {
        let kind = match found.fallbacks {
            // That timing had no gate, so the next launch is timed too.
            _ if found.is_new_function => None,
            Some([_, function]) if found.is_new_sequence => self.functions.get_mut(&function),
            Some([sequence, _]) => self.sequences.get_mut(&sequence),
            None => self.kinds.get_mut(self.last as usize).map(|(_, kind, _)| kind),
        };
        if let Some(kind) = kind {
            kind.schedule.renew(kind.work, budget);
        }
    }
}

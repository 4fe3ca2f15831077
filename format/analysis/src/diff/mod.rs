//! Compares two recordings step by step, and tells real changes from noise.

mod change;
mod counts;
mod host;
mod memory;
mod side;

use std::collections::BTreeSet;
use std::hash::Hash;

use foldhash::HashMap;

pub use self::change::{Change, Verdict};
pub use self::counts::{CountChange, CountComparison, Quantity, Unknown};
pub use self::memory::{MemoryChange, MemoryComparison};
pub use self::side::{Figure, Side};

use crate::{Cause, Health, KernelName, Layer, Note, NoteId, RecordingMode, Selection, Split, stats};

/// What the whole is judged by.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Basis {
    /// The median step's time.
    Step,
    /// In the median step, the GPU time of what passes the filters.
    SelectedInStep,
    /// The GPU's busy time in the whole recording.
    Busy,
}

pub struct Comparison<'a> {
    pub sides: [Side<'a>; 2],
    pub notes: Vec<Note>,
}

impl<'a> Comparison<'a> {
    pub fn new(before: &'a Selection<'a>, after: &'a Selection<'a>) -> Self {
        let (mut sides, mut notes) = ([before, after].map(Side::new), Vec::new());
        if (sides[0].steps() == 0) != (sides[1].steps() == 0) {
            let message = "only one recording has steps, so the whole runs are compared, and a longer run shows more\n\
                           try: an NVTX range around each step, and --step-range NAME";
            notes.push(Note::new(NoteId::NoSteps, message));
            sides.iter_mut().for_each(Side::forget_steps);
        }
        let gpus = |selection: &'a Selection| {
            stats::devices(selection).into_iter().map(|(_, device)| &device.name).collect::<BTreeSet<_>>()
        };
        let counters = |selection: &Selection| selection.parts.iter().find_map(|part| part.process.counter_kind());
        let differences = [
            (gpus(before) != gpus(after), "on different GPUs"),
            (
                before.is_sampled() != after.is_sampled(),
                "in different modes, and tracing slows a step more than sampling",
            ),
            (counters(before) != counters(after), "with different counters, which slow a step"),
        ];
        let differences = differences.into_iter().filter(|(differs, _)| *differs);
        notes.extend(
            differences.map(|(_, how)| Note::new(NoteId::UnlikeRecordings, format!("the two were recorded {how}"))),
        );
        Self { sides, notes }
    }

    /// Of the two recordings together, without their notes.
    pub fn health(&self) -> Health {
        let [before, after] = self.sides.each_ref().map(|side| &side.selection.profile.health);
        let is_sampled = [before.mode, after.mode].contains(&Some(RecordingMode::Sample));
        Health {
            mode: before.mode.or(after.mode).map(|_| RecordingMode::of(is_sampled)),
            processes: before.processes + after.processes,
            complete: before.complete && after.complete,
            dropped: before.dropped.saturating_add(after.dropped),
            untimed: before.untimed.saturating_add(after.untimed),
            notes: Vec::new(),
        }
    }

    pub fn basis(&self) -> Basis {
        match self.sides[0].steps() {
            0 => Basis::Busy,
            _ if self.sides[0].selection.filter.narrows_work() => Basis::SelectedInStep,
            _ => Basis::Step,
        }
    }

    pub fn whole(&self) -> Change {
        let of_steps = match self.basis() {
            Basis::Step => self.part(false, true, |split| split.wall_ns),
            Basis::SelectedInStep => self.part(true, false, |split| split.compute_ns + split.comm_ns + split.copy_ns),
            Basis::Busy => None,
        };
        of_steps.unwrap_or_else(|| Change::new(Some(self.sides[0].busy()), Some(self.sides[1].busy()), 0.0))
    }

    fn part(&self, is_work: bool, has_idle: bool, time: fn(&Split) -> u64) -> Option<Change> {
        let [before, after] = self.sides.each_ref().map(|side| side.of_steps(is_work, time));
        let [idle_before, idle_after] =
            self.sides.each_ref().map(|side| side.of_steps(false, |split| split.idle_ns)?.ns);
        let mut change =
            Change::new(Some(before?), Some(after?), if has_idle { idle_before?.min(idle_after?) } else { 0.0 });
        // A part that is next to nothing varies by many times itself.
        let wall = self.sides[0].of_steps(false, |split| split.wall_ns)?.ns?;
        change.noise_ns = change.noise_ns.max(if self.basis() == Basis::Step { wall / 100.0 } else { 0.0 });
        Some(change)
    }

    /// The step and its parts, each by its median. Empty without steps.
    pub fn parts(&self) -> Vec<(&'static str, Change)> {
        let has_copies = self.sides.iter().all(|side| !side.selection.has_only_launches());
        let parts = [
            ("step", self.part(false, true, |split| split.wall_ns)),
            ("compute", self.part(true, false, |split| split.compute_ns)),
            ("communication", self.part(true, false, |split| split.comm_ns)),
            ("copies", self.part(true, false, |split| split.copy_ns).filter(|_| has_copies)),
            ("idle", self.part(false, true, |split| split.idle_ns)),
        ];
        parts.into_iter().filter_map(|(name, change)| Some((name, change?))).collect()
    }

    pub fn memory(&self) -> MemoryComparison {
        MemoryComparison::new(self.sides.each_ref().map(|side| side.selection))
    }

    pub fn counts(&self) -> CountComparison {
        CountComparison::new(self.sides.each_ref().map(|side| side.selection), self.basis() != Basis::Busy)
    }

    /// Changes first, and the largest first among them, as in the other lists.
    pub fn kernels(&self) -> Vec<(&'a KernelName, Change)> {
        paired(self.sides.each_ref().map(|side| {
            let name = |id| &side.selection.profile.kernel(id).name;
            side.by_kernel().into_iter().map(|(id, figure)| (&name(id).mangled, name(id), figure)).collect()
        }))
    }

    pub fn layers(&self, with_children: bool) -> Vec<(&'a Layer, Change)> {
        let sides = self.sides.each_ref().map(|side| {
            side.by_layer(with_children)
                .into_iter()
                .map(|(id, figure)| (side.selection.profile.layer(id), figure))
                .collect::<Vec<_>>()
        });
        let by_model = sides.iter().any(|layers| has_several_models(layers.iter().map(|(layer, _)| *layer)));
        let key = |layer: &'a Layer| (layer.model.as_ref().filter(|_| by_model), &layer.path);
        paired(sides.map(|layers| layers.into_iter().map(|(layer, figure)| (key(layer), layer, figure)).collect()))
    }

    /// The GPU time of each class's layers, without their children.
    pub fn classes(&self) -> Vec<(Option<&'a str>, Change)> {
        let classes =
            |side: &Side<'a>| side.by_class().into_iter().map(|(class, figure)| (class, class, figure)).collect();
        paired(self.sides.each_ref().map(classes))
    }

    /// How long the GPU waits for the host in each layer, without its children. Empty unless both sides know.
    pub fn host(&self) -> Vec<((&'a Layer, Cause), Change)> {
        let idle = |side: &Side<'a>| -> Option<Vec<_>> {
            let (profile, rows) = (side.selection.profile, side.idle_by_layer()?.into_iter());
            Some(rows.map(|((id, cause), figure)| (profile.layer(id), cause, figure)).collect())
        };
        let [Some(before), Some(after)] = self.sides.each_ref().map(idle) else { return Vec::new() };
        let by_model = [&before, &after].iter().any(|rows| has_several_models(rows.iter().map(|(layer, ..)| *layer)));
        let key = |layer: &'a Layer| (layer.model.as_ref().filter(|_| by_model), &layer.path);
        // A wait that is next to nothing varies by many times itself.
        let whole_ns = match self.sides[0].of_steps(false, |split| split.wall_ns) {
            Some(step) => step.ns,
            None => stats::totals(self.sides[0].selection).span_ns.map(|span| span as f64),
        };
        let least_noise_ns = whole_ns.unwrap_or(0.0) / 100.0;
        let keyed = |(layer, cause, figure)| ((key(layer), cause), (layer, cause), figure);
        paired_by([before, after].map(|rows| rows.into_iter().map(keyed).collect()), |before, after| {
            // The GPU did not wait where a side has no row, which says nothing about whether the layer ran.
            let [before, after] =
                [before, after].map(|side| side.unwrap_or(Figure { ns: Some(0.0), ..Figure::default() }));
            let shared_ns = before.ns.unwrap_or(0.0).min(after.ns.unwrap_or(0.0));
            let change = Change::new(Some(before), Some(after), shared_ns);
            Change { noise_ns: change.noise_ns.max(least_noise_ns), ..change }
        })
    }
}

/// Whether a side has several models. A lone model is the same one under any name.
fn has_several_models<'a>(layers: impl Iterator<Item = &'a Layer>) -> bool {
    let mut models = layers.filter_map(|layer| layer.model.as_ref());
    models.next().is_some_and(|first| models.any(|model| model != first))
}

fn paired<K: Copy + Ord + Hash, T>(sides: [Vec<(K, T, Figure)>; 2]) -> Vec<(T, Change)> {
    paired_by(sides, |before, after| Change::new(before, after, 0.0))
}

fn paired_by<K: Copy + Ord + Hash, T>(
    sides: [Vec<(K, T, Figure)>; 2],
    compare: impl Fn(Option<Figure>, Option<Figure>) -> Change,
) -> Vec<(T, Change)> {
    let mut rows: HashMap<K, (T, [Option<Figure>; 2])> = HashMap::default();
    for (index, side) in sides.into_iter().enumerate() {
        side.into_iter()
            .for_each(|(key, item, figure)| rows.entry(key).or_insert((item, [None; 2])).1[index] = Some(figure));
    }
    let mut rows: Vec<_> =
        rows.into_iter().map(|(key, (item, [before, after]))| (key, item, compare(before, after))).collect();
    rows.sort_by_key(|(key, _, change)| {
        (!change.verdict().is_change(), std::cmp::Reverse(change.change_ns().map(|ns| ns.abs() as u64)), *key)
    });
    rows.into_iter().map(|(_, item, change)| (item, change)).collect()
}

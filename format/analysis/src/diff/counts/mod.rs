//! Compares the figures that do not vary with timing noise: launches, kernels, synchronizations, bytes and memory.

mod change;
mod counter;
mod quantity;
mod recorded;
mod steps;

use self::change::Amount;
pub use self::change::CountChange;
use self::counter::Counts;
pub use self::quantity::{Quantity, Unknown};
use self::steps::CountedSteps;
use crate::selection::Part;
use crate::{Selection, stats};

pub struct CountComparison {
    /// How many steps were counted on each side. With zero, the figures are totals for the whole recordings.
    pub steps: usize,
    pub launches: CountChange,
    pub kernels: CountChange,
    pub syncs: CountChange,
    pub bytes_copied: CountChange,
    pub peak_memory: CountChange,
}

impl CountComparison {
    pub(super) fn new(selections: [&Selection; 2], has_steps: bool) -> Self {
        let mut chosen =
            selections.map(|selection| if has_steps { steps::of_processes(selection) } else { Vec::new() });
        let steps = if chosen.iter().any(Vec::is_empty) { 0 } else { steps::align(&mut chosen) };
        let sides = [0, 1].map(|side| match steps {
            0 => CountedSide::whole(selections[side]),
            _ => CountedSide::by_step(selections[side], &chosen[side], steps),
        });
        // A mistyped filter would otherwise compare zero with zero, and pass every gate.
        let selects_nothing = selections.iter().all(|selection| selection.matches_nothing());
        let change = |quantity| {
            let amount = |side: &CountedSide| match selects_nothing {
                true => Err(Unknown::NothingSelected),
                false => side.amount(quantity),
            };
            CountChange { quantity, amounts: sides.each_ref().map(amount) }
        };
        Self {
            steps,
            launches: change(Quantity::Launches),
            kernels: change(Quantity::Kernels),
            syncs: change(Quantity::Syncs),
            bytes_copied: change(Quantity::BytesCopied),
            peak_memory: change(Quantity::PeakMemory),
        }
    }
}

struct CountedSide<'s, 'a> {
    selection: &'s Selection<'a>,
    parts: Vec<&'s Part<'a>>,
    is_by_step: bool,
    /// The sums over `parts`: one for each step, or a single one for the whole recording.
    counts: Vec<Counts>,
}

impl<'s, 'a> CountedSide<'s, 'a> {
    fn whole(selection: &'s Selection<'a>) -> Self {
        let parts: Vec<_> = selection.parts.iter().filter(|part| part.process.has_gpu_work()).collect();
        let mut total = Counts::default();
        for part in &parts {
            total.add(counter::count_whole(selection, part), 1);
        }
        Self { selection, parts, is_by_step: false, counts: vec![total] }
    }

    fn by_step(selection: &'s Selection<'a>, processes: &[CountedSteps<'s, 'a>], steps: usize) -> Self {
        let mut counts = vec![Counts::default(); steps];
        for process in processes {
            for (sum, step) in counts.iter_mut().zip(counter::count_steps(selection, process.part, &process.calls)) {
                sum.add(step, 1);
            }
        }
        Self { selection, parts: processes.iter().map(|process| process.part).collect(), is_by_step: true, counts }
    }

    fn amount(&self, quantity: Quantity) -> Result<Amount, Unknown> {
        recorded::check_recording(self.selection)?;
        for part in &self.parts {
            recorded::check_process(self.selection, part, quantity, self.is_by_step)?;
        }
        let (value, needs_graph_nodes): (fn(&Counts) -> u64, bool) = match quantity {
            Quantity::Launches => (|counts| counts.launches, self.selection.filter.narrows_work()),
            Quantity::Kernels => (|counts| counts.kernels, true),
            Quantity::Syncs => (|counts| counts.syncs, false),
            Quantity::BytesCopied => (|counts| counts.bytes_copied, true),
            Quantity::PeakMemory => {
                let memory = stats::memory_summary(self.selection).ok_or(Unknown::NoMemory)?;
                return Ok(Amount::of(&[memory.peak_bytes], 1));
            }
        };
        if needs_graph_nodes && self.counts.iter().any(|counts| counts.whole_replays > 0) {
            return Err(Unknown::WholeGraphs);
        }
        let processes = if self.is_by_step { self.parts.len() } else { 1 };
        Ok(Amount::of(&Vec::from_iter(self.counts.iter().map(value)), processes))
    }
}

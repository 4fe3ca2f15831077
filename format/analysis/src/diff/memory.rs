//! The peak of GPU memory on both sides of a comparison.

use crate::stats::{self, MemoryStats};
use crate::{Allocator, MemoryCategory, Selection};

/// One figure of memory, before and after. A side that does not know it has `None`.
#[derive(Clone, Copy)]
pub struct MemoryChange {
    pub part: &'static str,
    pub bytes: [Option<u64>; 2],
}

impl MemoryChange {
    pub fn change_bytes(&self) -> Option<i64> {
        self.bytes[1]?.checked_signed_diff(self.bytes[0]?)
    }

    pub fn change_percent(&self) -> Option<f64> {
        Some(100.0 * self.change_bytes()? as f64 / self.bytes[0].filter(|before| *before > 0)? as f64)
    }
}

/// The peak, and what it is made of.
pub struct MemoryComparison {
    pub peak: MemoryChange,
    /// The categories at the peak, what was not tracked, and then the peaks of PyTorch's cache and of other libraries.
    pub parts: Vec<MemoryChange>,
}

impl MemoryComparison {
    /// Each side is the process and GPU that its summary is about.
    pub(super) fn new(selections: [&Selection; 2]) -> Self {
        let sides = selections.map(Peak::of);
        let change = |part, bytes: &dyn Fn(&Peak) -> Option<u64>| MemoryChange {
            part,
            bytes: sides.each_ref().map(|side| side.as_ref().and_then(bytes)),
        };
        let category = |category| change(stats::category_name(category), &|peak| peak.in_category(category));
        let mut parts = Vec::from(MemoryCategory::ALL.map(category));
        parts.extend([
            change("not tracked", &|peak| peak.untracked()),
            change("reserved", &|peak| peak.summary.reserved_bytes),
            change("other libraries", &|peak| peak.other_libraries()),
        ]);
        Self { peak: change("peak", &|peak| Some(peak.summary.peak_bytes)), parts }
    }
}

struct Peak<'a> {
    summary: stats::MemorySummary<'a>,
    /// Empty unless the peak is PyTorch's, since only tensors have categories.
    rows: Vec<MemoryStats<'a>>,
}

impl<'a> Peak<'a> {
    fn of(selection: &Selection<'a>) -> Option<Self> {
        let summary = stats::memory_summary(selection)?;
        let mut rows = stats::memory(selection);
        rows.retain(|row| summary.includes(row) && summary.allocator == Allocator::PyTorch);
        Some(Self { summary, rows })
    }

    fn sum(&self, counts: impl Fn(&MemoryStats) -> bool) -> Option<u64> {
        (!self.rows.is_empty()).then(|| self.rows.iter().filter(|row| counts(row)).map(|row| row.bytes).sum())
    }

    fn untracked(&self) -> Option<u64> {
        self.sum(|row| row.blocks.is_none())
    }

    /// A category with no tracked block is unknown if the untracked bytes may hold some, as they do a model's parameters
    /// when the recording began after it was built.
    fn in_category(&self, category: MemoryCategory) -> Option<u64> {
        let bytes = self.sum(|row| row.blocks.is_some() && row.category == category)?;
        (bytes > 0 || self.untracked() == Some(0)).then_some(bytes)
    }

    fn other_libraries(&self) -> Option<u64> {
        let is_known = self.summary.allocator == Allocator::PyTorch && !self.summary.process.is_imported;
        is_known.then_some(self.summary.other_bytes)
    }
}

//! The hardware counters' part of the summary screen.

use std::io;

use kerntap_analysis::stats::{self, Credits, StallMix, Subject, Usage};
use kerntap_analysis::{Profile, Selection};

use super::{stalls, utilization};
use crate::render::page::Page;
use crate::table::Cell;

/// The sampled counters, as further columns of the screen's tables.
pub struct OnScreen<'a> {
    profile: &'a Profile,
    stalls: Credits<StallMix>,
    usage: Credits<Usage>,
}

impl<'a> OnScreen<'a> {
    pub fn of(selection: &Selection<'a>) -> Self {
        Self { profile: selection.profile, stalls: stats::stalls(selection), usage: stats::utilization(selection) }
    }

    pub fn is_empty(&self) -> bool {
        self.stalls.is_empty() && self.usage.is_empty()
    }

    /// Blank while there are counters, which need its room.
    pub fn unless_shown<'c>(&self, cell: Cell<'c>) -> Cell<'c> {
        if self.is_empty() { cell } else { Cell::Null }
    }

    pub fn waits_for(&self, subjects: impl IntoIterator<Item = Subject>) -> Cell<'static> {
        Cell::text(self.stalls.of(subjects).map(|mix| stalls::largest(&mix, self.profile, 2)))
    }

    pub fn usage(
        &self,
        subjects: impl IntoIterator<Item = Subject>,
        cell: fn(&Usage) -> Cell<'static>,
    ) -> Cell<'static> {
        self.usage.of(subjects).as_ref().map_or(Cell::Null, cell)
    }

    /// Under the tables.
    pub fn conclude(&self, page: &mut Page) -> io::Result<()> {
        if let Some(all) = self.stalls.of_all_kernels() {
            stalls::conclude(&all, self.profile, page)?;
        }
        if let Some(all) = self.usage.of_all_kernels() {
            utilization::conclude(&all, page)?;
        }
        Ok(())
    }
}

//! A selection event by event: what exports, timelines and lists of launches are made of.

mod event;
mod launches;
mod memory;
mod process_events;
mod totals;

pub use self::event::{Annotation, ApiCall, Execution, Step};
pub use self::launches::{Launch, launches};
pub use self::memory::MemorySample;
pub use self::process_events::{ProcessEvents, events_by_process};
pub use self::totals::{Kind, RangeTotals, Totals};

#[deprecated(note = "renamed to `ProcessEvents`")]
pub type Chronicle<'a> = ProcessEvents<'a>;

#[deprecated(note = "renamed to `events_by_process`")]
pub fn chronicles<'a>(selection: &'a crate::Selection) -> impl Iterator<Item = ProcessEvents<'a>> {
    events_by_process(selection)
}

//! Keeps a sampled recording small enough to report on after days. The first launches are all listed. Of the later ones,
//! ever fewer stretches are, and the rest are only counted.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use foldhash::HashMap;
use kerntap_trace::{Launch, Nanos, Record, Window, WorkId, Writer};

use crate::os;

const ALL_LISTED: u64 = 4 << 20;
/// Some steps even of a large model.
const STRETCH: u64 = 1 << 16;
/// After N times this many launches, one stretch in N is listed. Ten billion launches then list twelve million.
const THINNING: u64 = 1 << 20;
/// The last launches are kept back, as a stall or a fault may need them. This is more than a stream can queue.
const RECENT: usize = 4096;
const COUNTS_EVERY: Duration = Duration::from_millis(800);

#[derive(Default)]
pub struct Listing {
    launches: u64,
    /// The number of the launch with which listing starts again.
    resumes_at: u64,
    /// When the last listed launch was made, while launches are only counted.
    paused_at: Option<Nanos>,
    /// Neither listed nor counted yet.
    recent: VecDeque<Launch>,
    counts: HashMap<WorkId, u64>,
    counts_due: Nanos,
}

impl Listing {
    /// Whether what happened at this time may be of use.
    pub fn covers(&self, time: Nanos) -> bool {
        self.paused_at.is_none_or(|paused_at| time <= paused_at)
    }

    pub fn add(&mut self, launch: Launch, writer: &mut Writer<impl Write>) -> io::Result<()> {
        self.launches += 1;
        if self.launches <= self.resumes_at {
            self.count_recent(RECENT - 1);
            self.recent.push_back(launch);
            return Ok(());
        }
        if self.paused_at.take().is_some() {
            self.count_recent(0);
            writer.record(&Record::Window(Window::Opened(launch.time)))?;
        }
        if self.launches >= ALL_LISTED && self.launches.is_multiple_of(STRETCH) {
            self.resumes_at = self.launches + (self.launches / THINNING - 1) * STRETCH;
            self.paused_at = Some(launch.time);
            writer.record(&Record::Window(Window::Closed(launch.time)))?;
        }
        writer.launch(launch)
    }

    fn count_recent(&mut self, kept: usize) {
        for launch in self.recent.drain(..self.recent.len().saturating_sub(kept)) {
            *self.counts.entry(launch.work).or_default() += 1;
        }
    }

    /// Starts a listed stretch with the launches that were kept back.
    pub fn list_recent(&mut self, writer: &mut Writer<impl Write>) -> io::Result<()> {
        let Some(first) = self.recent.front() else { return Ok(()) };
        writer.record(&Record::Window(Window::Opened(first.time)))?;
        (self.paused_at, self.resumes_at) = (None, self.launches);
        self.recent.drain(..).try_for_each(|launch| writer.launch(launch))
    }

    /// Writes the counts now and then, and at once if `is_urgent`.
    pub fn write_counts(&mut self, is_urgent: bool, writer: &mut Writer<impl Write>) -> io::Result<()> {
        if is_urgent {
            self.count_recent(0);
        }
        if self.counts.is_empty() || !is_urgent && os::now() < self.counts_due {
            return Ok(());
        }
        self.counts_due = os::later(os::now(), COUNTS_EVERY);
        let mut counts: Vec<_> = self.counts.drain().collect();
        counts.sort_unstable();
        writer.record(&Record::Unlisted(counts))
    }
}

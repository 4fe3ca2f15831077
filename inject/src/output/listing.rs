//! Keeps a sampled recording small enough to report on after days. The first launches are all listed. Of the later ones,
//! ever fewer stretches are, and the rest are only counted.
//!
//! The latest events are held back before they are counted, so that they can still be listed when a step turns out to
//! be slow, or the GPU stalls or faults.

use std::collections::VecDeque;
use std::io::{self, Write};
use std::time::Duration;

use foldhash::HashMap;
use kerntap_trace::{
    CallEffect, Launch, Nanos, Record, Sample, SampledCall, ThreadSample, Timing, Window, WorkId, Writer,
};

use super::call_listing::CallListing;
use super::pace::Pace;
use super::slow_allowance::SlowAllowance;
use super::step_length::StepLength;
use crate::os;

const ALL_LISTED: u64 = 4 << 20;
/// Some steps even of a large model.
const STRETCH: u64 = 1 << 16;
/// After N times this many launches, one stretch in N is listed. Ten billion launches then list twelve million.
const THINNING: u64 = 1 << 20;
/// The margin is how many launches are held back, and how many are listed after a slow one. The least is more than a
/// stream can queue.
const MARGIN_STEPS: u64 = 3;
const MIN_MARGIN: u64 = 4096;
const MAX_MARGIN: u64 = 32_768;
/// These bound what is held back of a program that makes many calls and few launches.
const MAX_HELD: usize = 1 << 16;
const MAX_READINGS: usize = 1 << 13;
const COUNTS_EVERY: Duration = Duration::from_millis(800);

#[derive(Clone, Copy)]
enum Held {
    Launch(Launch),
    Call(SampledCall, CallEffect),
}

/// What is of use only beside the launches of its time, and is dropped without them.
#[derive(Clone, Copy)]
pub enum Reading {
    Sample(Sample),
    Thread(ThreadSample),
    Timing(Timing),
}

impl Reading {
    fn time(self) -> Nanos {
        let (Self::Sample(Sample { time, .. })
        | Self::Thread(ThreadSample { time, .. })
        | Self::Timing(Timing { time, .. })) = self;
        time
    }

    fn write(self, writer: &mut Writer<impl Write>) -> io::Result<()> {
        match self {
            Self::Sample(sample) => writer.sample(sample),
            Self::Thread(sample) => writer.record(&Record::ThreadSample(sample)),
            Self::Timing(timing) => writer.timing(timing),
        }
    }
}

#[derive(Default)]
pub struct Listing {
    launches: u64,
    /// The number of the launch after which the next scheduled stretch starts.
    resumes_at: u64,
    /// While launches are listed because a step was slow, the number of the last of them.
    slow_until: Option<u64>,
    /// When the last listed launch was made, while launches are only counted.
    paused_at: Option<Nanos>,
    /// Something has been counted since then, so what is held does not follow on from what is listed.
    has_counted: bool,
    /// When the recording itself was resumed, until the first launch after that.
    recording_resumed_at: Option<Nanos>,
    /// Neither listed nor counted yet.
    held: VecDeque<Held>,
    held_launches: u64,
    readings: VecDeque<Reading>,
    pace: Pace,
    step_length: StepLength,
    allowance: SlowAllowance,
    calls: CallListing,
    counts: HashMap<WorkId, u64>,
    counts_due: Nanos,
}

impl Listing {
    /// Whether what happened at this time may be of use.
    fn covers(&self, time: Nanos) -> bool {
        self.paused_at.is_none_or(|paused_at| time <= paused_at)
    }

    fn margin(&self) -> u64 {
        (MARGIN_STEPS * self.step_length.launches()).clamp(MIN_MARGIN, MAX_MARGIN)
    }

    /// A pause of the recording is not a slow step.
    pub fn saw_recording_resume(&mut self, time: Nanos) {
        self.recording_resumed_at = Some(time);
    }

    pub fn add_launch(&mut self, launch: Launch, writer: &mut Writer<impl Write>) -> io::Result<()> {
        self.launches += 1;
        if self.recording_resumed_at.take_if(|resumed_at| *resumed_at <= launch.time).is_some() {
            self.pace.restart();
            self.count_all();
        }
        self.step_length.add(self.launches, launch.work);
        let (margin, is_scheduled) = (self.margin(), self.launches > self.resumes_at);
        if let Some(delay_ns) = self.pace.delay_ns(self.launches, launch.time, margin / 2)
            && (!is_scheduled || self.paused_at.is_some())
            && let growth = self.launches as f64 / ALL_LISTED as f64
            && let Some(until) = self.allowance.request(self.launches, delay_ns, margin, growth)
        {
            self.allowance.spend(self.held_launches + until.saturating_sub(self.slow_until.unwrap_or(self.launches)));
            let first = self.list_held(launch.time, writer)?;
            self.mark_slow(first, until, writer)?;
        }
        if self.paused_at.is_some() {
            if !is_scheduled {
                self.hold(Held::Launch(launch));
                return Ok(());
            }
            self.count_all();
            self.list_held(launch.time, writer)?;
        }
        // A slow window has exactly the launches that are not scheduled, so the rest are the same in every rank.
        if self.slow_until.take_if(|until| is_scheduled || *until <= self.launches).is_some() {
            let end = Nanos(launch.time.0.saturating_sub(is_scheduled.into()));
            writer.record(&Record::SlowWindow(Window::Closed(end)))?;
        }
        if is_scheduled && self.launches >= ALL_LISTED && self.launches.is_multiple_of(STRETCH) {
            self.resumes_at = self.launches + (self.launches / THINNING - 1) * STRETCH;
        }
        if self.launches < self.resumes_at && self.slow_until.is_none() {
            (self.paused_at, self.has_counted) = (Some(launch.time), false);
            writer.record(&Record::Window(Window::Closed(launch.time)))?;
        }
        self.calls.saw_listed_launch();
        writer.launch(launch)
    }

    pub fn add_call(
        &mut self,
        call: SampledCall,
        effect: CallEffect,
        writer: &mut Writer<impl Write>,
    ) -> io::Result<()> {
        if self.covers(call.end) {
            return self.calls.list(call, effect, writer);
        }
        self.hold(Held::Call(call, effect));
        Ok(())
    }

    pub fn add_reading(&mut self, reading: Reading, writer: &mut Writer<impl Write>) -> io::Result<()> {
        if self.covers(reading.time()) {
            return reading.write(writer);
        }
        if self.readings.len() == MAX_READINGS {
            self.readings.pop_front();
        }
        self.readings.push_back(reading);
        Ok(())
    }

    #[inline]
    fn hold(&mut self, event: Held) {
        self.held_launches += u64::from(matches!(event, Held::Launch(_)));
        while self.held_launches > self.margin() || self.held.len() >= MAX_HELD {
            self.count_oldest();
        }
        self.held.push_back(event);
    }

    #[inline]
    fn count_oldest(&mut self) {
        self.has_counted = true;
        match self.held.pop_front() {
            Some(Held::Launch(launch)) => {
                self.held_launches -= 1;
                *self.counts.entry(launch.work).or_default() += 1;
            }
            Some(Held::Call(call, effect)) => self.calls.count(call, effect),
            None => {}
        }
    }

    fn count_all(&mut self) {
        while !self.held.is_empty() {
            self.count_oldest();
        }
        self.has_counted = true;
    }

    /// Ends a pause of the listing, and lists what was held back. Returns the time of the first launch that was
    /// held, or else `now`.
    fn list_held(&mut self, now: Nanos, writer: &mut Writer<impl Write>) -> io::Result<Nanos> {
        let Some(paused_at) = self.paused_at.take() else { return Ok(now) };
        while self.has_counted && matches!(self.held.front(), Some(Held::Call(..))) {
            self.count_oldest();
        }
        let launch_time = |event: &Held| if let Held::Launch(launch) = event { Some(launch.time) } else { None };
        let first = self.held.iter().find_map(launch_time).unwrap_or(now);
        let opened = if self.has_counted { first } else { paused_at };
        writer.record(&Record::Window(Window::Opened(opened)))?;
        self.held_launches = 0;
        for event in self.held.drain(..) {
            match event {
                Held::Launch(launch) => {
                    self.calls.saw_listed_launch();
                    writer.launch(launch)?;
                }
                Held::Call(call, effect) => self.calls.list(call, effect, writer)?,
            }
        }
        for reading in self.readings.drain(..).filter(|reading| reading.time() >= opened) {
            reading.write(writer)?;
        }
        Ok(first)
    }

    /// Tells the analysis that the steps from this time up to this launch are no fair sample of the run.
    fn mark_slow(&mut self, from: Nanos, until: u64, writer: &mut Writer<impl Write>) -> io::Result<()> {
        if self.slow_until.is_none() {
            writer.record(&Record::SlowWindow(Window::Opened(from)))?;
        }
        self.slow_until = self.slow_until.max(Some(until));
        Ok(())
    }

    /// Starts a listed stretch with what was held back, for a stream that has stalled or faulted.
    pub fn list_recent(&mut self, has_stalled: bool, writer: &mut Writer<impl Write>) -> io::Result<()> {
        if self.held_launches == 0 {
            return Ok(());
        }
        let first = self.list_held(os::now(), writer)?;
        self.resumes_at = self.launches;
        if has_stalled { self.mark_slow(first, self.launches, writer) } else { Ok(()) }
    }

    /// Writes the counts now and then, and at once if `is_urgent`.
    pub fn write_counts(&mut self, is_urgent: bool, writer: &mut Writer<impl Write>) -> io::Result<()> {
        if is_urgent {
            self.count_all();
        }
        self.calls.write_counts(is_urgent, writer)?;
        if self.counts.is_empty() || !is_urgent && os::now() < self.counts_due {
            return Ok(());
        }
        self.counts_due = os::later(os::now(), COUNTS_EVERY);
        if self.allowance.refused > 0 {
            writer.record(&Record::UnlistedSlowdowns(std::mem::take(&mut self.allowance.refused)))?;
        }
        let mut counts: Vec<_> = self.counts.drain().collect();
        counts.sort_unstable();
        writer.record(&Record::Unlisted(counts))
    }
}

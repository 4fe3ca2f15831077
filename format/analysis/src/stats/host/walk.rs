//! Divides a process's time among the places that its launching threads were in.
//!
//! Each moment is counted once, for the thread that is in a CUDA call or else makes the next one. So a main thread that
//! waits for autograd's thread, or a side thread that mostly sleeps, adds nothing.

use foldhash::HashMap;
use kerntap_trace::{ApiClass, ThreadId};

use super::sample_layer;
use super::site::HostSite;
use crate::interner::Interner;
use crate::profile::{Caller, Sample, StackId};
use crate::python_file::Author;
use crate::search::partition_point_near;
use crate::selection::Part;
use crate::stats::gaps::first_launches;
use crate::{Cause, Filter, LayerId, LineId, Process, Profile, Selection, Span};

/// A copy call that takes longer than this is waiting for the copy, and not just queueing it.
const BLOCKING_COPY_NS: u64 = 100_000;
/// A launch that takes longer than this is loading its kernel, or waiting for room in the queue.
const SLOW_LAUNCH_NS: u64 = 1_000_000;

/// Some time that the host spent in one place.
pub struct Stretch<'a> {
    pub span: Span,
    pub site: &'a HostSite,
    /// The site's index among those that [`walk`] returns.
    pub site_index: usize,
    /// The call that it is in, or leads up to.
    pub call: usize,
}

/// Visits the selected stretches in order, and returns their sites.
pub fn walk(selection: &Selection, part: &Part, visit: impl FnMut(Stretch)) -> Vec<HostSite> {
    let process = part.process;
    let Some(extent) = extent(process) else { return Vec::new() };
    let mut walker = Walker::new(selection, part, extent, visit);
    if process.calls.is_sorted_by_key(|call| call.start) {
        for call in 0..process.calls.len() {
            walker.advance_to(call);
        }
    } else {
        let mut order: Vec<u32> = (0..process.calls.len() as u32).collect();
        order.sort_by_key(|call| process.calls[*call as usize].start);
        order.into_iter().for_each(|call| walker.advance_to(call as usize));
    }
    if let Some(last) = walker.latest {
        walker.spend_in_call(last, extent.end);
    }
    walker.sites.into_values()
}

/// From the first launch to the end of the last work on the GPU, so start-up and shutdown are left out.
fn extent(process: &Process) -> Option<Span> {
    let (first, last) = (process.ops.first()?, process.ops.last()?);
    let start = process.call(first).map_or(first.start, |call| call.start);
    let launched = process.call(last).and_then(|call| process.call_span(call));
    let ends = [process.span(last), launched].into_iter().flatten().map(|span| span.end);
    Some(Span { start, end: ends.fold(last.start, u64::max) })
}

/// A call that has been entered.
#[derive(Clone, Copy)]
struct Entered {
    index: usize,
    caller: u32,
    known: KnownCaller,
    span: Span,
    is_selected: bool,
}

/// What each call needs of its caller, in few enough bytes to stay in the cache.
#[derive(Clone, Copy)]
struct KnownCaller {
    /// An index into the walker's threads.
    thread: u32,
    /// The site of the code that leads up to it.
    site: u32,
    class: Option<ApiClass>,
}

type LayerAndLine = (LayerId, Option<LineId>);

struct Walker<'a, V> {
    profile: &'a Profile,
    filter: &'a Filter,
    part: &'a Part<'a>,
    visit: V,
    /// The time that is still to be divided.
    remaining: Span,
    sites: Interner<HostSite>,
    /// By site, whether `--layer` lets it through.
    passes_filter: Vec<bool>,
    /// By caller. `None` if its thread launches nothing, as one that only pins memory or polls events.
    callers: Vec<Option<KnownCaller>>,
    /// By thread, its call that ends last.
    last_calls: Vec<Option<Entered>>,
    latest: Option<Entered>,
    /// By call, whether it launched what `--kernels` selects.
    launches_selected: Option<Vec<bool>>,
    samples: &'a [Sample],
    /// By a sample's stack, and the callers before and after it. `None` for a thread that waits in `backward()`.
    sample_places: HashMap<(Option<StackId>, Option<u32>, u32), Option<LayerAndLine>>,
    first_launches: Option<Vec<u32>>,
    next_step: usize,
    next_window: usize,
}

impl<'a, V: FnMut(Stretch)> Walker<'a, V> {
    fn new(selection: &'a Selection, part: &'a Part, extent: Span, visit: V) -> Self {
        let process = part.process;
        let launches_selected = selection.filter.kernels.is_some().then(|| {
            let mut selected = vec![false; process.calls.len()];
            part.call_indices().for_each(|call| selected[call] = true);
            selected
        });
        let mut threads: HashMap<ThreadId, usize> = HashMap::default();
        for caller in &process.callers {
            if matches!(caller.class, Some(ApiClass::Launch | ApiClass::GraphLaunch | ApiClass::Copy)) {
                let next = threads.len();
                threads.entry(caller.thread).or_insert(next);
            }
        }
        let mut walker = Self {
            profile: selection.profile,
            filter: &selection.filter,
            part,
            visit,
            remaining: extent,
            sites: Interner::default(),
            passes_filter: Vec::new(),
            callers: Vec::new(),
            last_calls: vec![None; threads.len()],
            latest: None,
            launches_selected,
            samples: &process.samples,
            sample_places: HashMap::default(),
            first_launches: None,
            next_step: 0,
            next_window: 0,
        };
        for caller in &process.callers {
            let thread = threads.get(&caller.thread).copied();
            let known = thread.map(|thread| KnownCaller {
                thread: thread as u32,
                site: walker.site_of_caller(caller) as u32,
                class: caller.class,
            });
            walker.callers.push(known);
        }
        walker
    }

    fn site_of_caller(&mut self, caller: &Caller) -> usize {
        let running = if self.part.process.has_python { Cause::Python } else { Cause::Host };
        let inner = innermost(self.profile, caller.stack);
        let cause = self.if_known(caller.doing.unwrap_or(running));
        self.intern(HostSite { layer: caller.layer, line: caller.line, inner, cause })
    }

    fn if_known(&self, cause: Cause) -> Option<Cause> {
        let may_be_a_call = self.part.process.has_only_launches() && matches!(cause, Cause::Python | Cause::Host);
        (!may_be_a_call).then_some(cause)
    }

    fn intern(&mut self, site: HostSite) -> usize {
        let index = self.sites.intern(site) as usize;
        if index == self.passes_filter.len() {
            self.passes_filter.push(self.filter.passes_layer(self.profile, site.layer));
        }
        index
    }

    /// Divides the time up to the start of a call.
    #[inline(always)]
    fn advance_to(&mut self, index: usize) {
        let (part, process) = (self.part, self.part.process);
        let call = &process.calls[index];
        let (Some(known), span) = (self.callers[call.caller as usize], process.call_span(call)) else { return };
        if span.is_none() && !process.was_made(call) {
            return;
        }
        let (thread, site) = (known.thread as usize, known.site as usize);
        let is_selected = match &self.launches_selected {
            Some(selected) => selected[index],
            None if part.has_step_filter() => {
                part.steps.find(index as u32, &mut self.next_step).is_some_and(|step| part.has_step(step))
            }
            None => true,
        };
        let span = span.unwrap_or(Span { start: call.start, end: call.start });
        let entered = Entered { index, caller: call.caller, known, span, is_selected };

        let previous = self.last_calls[thread];
        // The thread's own last call may have outlasted calls that other threads made meanwhile.
        if let Some(latest) = self.latest {
            self.spend_in_call(latest, span.start);
        }
        if let Some(previous) = previous {
            self.spend_in_call(previous, span.start);
        }
        // Nothing was recorded between two windows.
        if let [_, later @ ..] = &process.windows[..] {
            let opened =
                later[..partition_point_near(later, &mut self.next_window, |opened| *opened <= span.start)].last();
            self.remaining.start = self.remaining.start.max(opened.copied().unwrap_or(0));
        }
        let has_samples = self.samples.first().is_some_and(|sample| sample.time <= span.start);
        let site = if has_samples { self.spend_in_samples(previous, entered, site).unwrap_or(site) } else { site };
        self.spend(site, span.start, entered);

        self.latest = Some(entered);
        self.last_calls[thread] = previous.filter(|previous| previous.span.end > span.end).or(Some(entered));
    }

    #[inline(always)]
    fn spend_in_call(&mut self, call: Entered, at_most_until: u64) {
        let until = call.span.end.min(at_most_until);
        if until <= self.remaining.start {
            return;
        }
        let site = call.known.site as usize;
        let cause = match call.known.class {
            Some(ApiClass::Sync) => Cause::BlockingCall,
            Some(ApiClass::Copy) if call.span.duration() > BLOCKING_COPY_NS => Cause::BlockingCall,
            Some(ApiClass::Allocation) => Cause::Allocation,
            Some(ApiClass::Load) => Cause::Compilation,
            Some(ApiClass::Launch) if call.span.duration() > SLOW_LAUNCH_NS => self.cause_of_slow_launch(call),
            _ => return self.spend(site, until, call),
        };
        self.spend_with_cause(site, cause, until, call);
    }

    #[inline(never)]
    fn spend_with_cause(&mut self, site: usize, cause: Cause, until: u64, call: Entered) {
        let site = self.intern(HostSite { cause: Some(cause), ..self.sites[site] });
        self.spend(site, until, call);
    }

    /// Only a kernel's first launch can be loading it.
    fn cause_of_slow_launch(&mut self, call: Entered) -> Cause {
        let first_launches = self.first_launches.get_or_insert_with(|| first_launches(self.part.process));
        if first_launches.binary_search(&(call.index as u32)).is_ok() {
            Cause::Compilation
        } else {
            Cause::BlockingCall
        }
    }

    /// Each sample before a call stands for the time since the one before it. Returns the site of the last.
    #[inline(never)]
    fn spend_in_samples(&mut self, previous: Option<Entered>, next: Entered, next_site: usize) -> Option<usize> {
        let count = self.samples.iter().take_while(|sample| sample.time <= next.span.start).count();
        let (samples, later) = self.samples.split_at(count);
        self.samples = later;
        let samples = &samples[samples.partition_point(|sample| sample.time <= self.remaining.start)..];
        let caller = &self.part.process.callers[next.caller as usize];
        // A thread of autograd's or XLA's has no stack unless it runs Python. The thread that feeds it stands in.
        let has_own = samples.iter().any(|sample| sample.thread == caller.thread);
        let thread = if has_own { caller.thread } else { caller.forward_thread.unwrap_or(samples.first()?.thread) };
        let previous = if has_own { previous } else { self.latest };
        let mut last_site = None;
        for sample in samples.iter().filter(|sample| sample.thread == thread) {
            let site = self.site_of_sample(sample, previous, next, next_site);
            self.spend(site, sample.time, next);
            last_site = Some(site);
        }
        last_site
    }

    fn site_of_sample(&mut self, sample: &Sample, previous: Option<Entered>, next: Entered, next_site: usize) -> usize {
        let (profile, callers) = (self.profile, &self.part.process.callers);
        let previous = previous.map(|previous| previous.caller);
        let place = *self.sample_places.entry((sample.stack, previous, next.caller)).or_insert_with(|| {
            let (stack, after) = (sample.stack?, &callers[next.caller as usize]);
            let is_in_backward = sample_layer::is_in_backward(profile, stack);
            let layer = match (after.backward, after.thread == sample.thread) {
                (true, false) if is_in_backward => return None,
                // A custom backward function or a hook, on autograd's thread.
                (true, true) if is_in_backward || after.forward_thread != Some(sample.thread) => after.layer,
                _ => sample_layer::layer_of(profile, stack, previous.map(|caller| &callers[caller as usize]), after),
            };
            Some((layer, innermost(profile, Some(stack))))
        });
        let cause = self.if_known(sample.cause);
        self.intern(match place {
            Some((layer, inner)) => HostSite { layer, line: sample.line, inner, cause },
            None => HostSite { cause, ..self.sites[next_site] },
        })
    }

    /// Gives the time up to `until` to a site, on behalf of a call.
    #[inline(always)]
    fn spend(&mut self, site: usize, until: u64, call: Entered) {
        let span = Span { start: self.remaining.start, end: until.min(self.remaining.end) };
        if span.end <= span.start {
            return;
        }
        self.remaining.start = span.end;
        let process = self.part.process;
        if !call.is_selected || process.counters.disturbances.overlap(span) {
            return;
        }
        if !process.range_layers.is_empty() && self.sites[site].layer == LayerId::OTHER {
            self.divide_among_ranges(site, span, call);
        } else {
            self.emit(site, span, call);
        }
    }

    #[inline(always)]
    fn emit(&mut self, site: usize, span: Span, call: Entered) {
        if self.passes_filter[site] && span.start < span.end {
            (self.visit)(Stretch { span, site: &self.sites[site], site_index: site, call: call.index });
        }
    }

    /// Outside any module, the NVTX ranges that are open serve as layers.
    fn divide_among_ranges(&mut self, site: usize, span: Span, call: Entered) {
        let process = self.part.process;
        let (ranges, caller) = (&process.ranges, &process.callers[call.caller as usize]);
        let changes = ranges.changes.get(&caller.thread).map_or(&[][..], Vec::as_slice);
        let later = changes[changes.partition_point(|(time, _)| *time <= span.start)..].iter().map(|(time, _)| *time);
        let mut start = span.start;
        for end in later.take_while(|time| *time < span.end).chain([span.end]) {
            let path = ranges.open_at(caller.thread, start).or_else(|| ranges.open_at(caller.forward_thread?, start));
            let layer = path.and_then(|path| process.range_layers[path.0 as usize]);
            let site = layer.map_or(site, |layer| self.intern(HostSite { layer, ..self.sites[site] }));
            self.emit(site, Span { start, end }, call);
            start = end;
        }
    }
}

fn innermost(profile: &Profile, stack: Option<StackId>) -> Option<LineId> {
    profile.frames(stack?).find(|line| Author::of(profile.name(profile.line(*line).file)) != Author::Generated)
}

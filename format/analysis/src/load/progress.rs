//! Works out which launches were unfinished when a process faulted or stalled.

use std::ops::Range;

use foldhash::{HashMap, HashSet};
use kerntap_trace::{self as trace, ApiClass, GpuFault, Nanos, Place, ProgressReason, StreamProgress, ThreadStack};

use super::attribute::OwnerLayers;
use super::call_sites::CallSiteResolver;
use super::limits::MAX_DURATION;
use crate::profile::progress::{Fault, OpenLaunch, OpenStream, Progress, PythonThread};
use crate::profile::timeline::Call;
use crate::{KernelId, LayerId};

/// A launch that has no timed record.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub correlation: u32,
    pub kernel: KernelId,
    pub place: Place,
    pub replay: Option<u32>,
}

/// What else is known of the process. Times are on its own clock.
pub struct Surroundings<'a> {
    /// By correlation id.
    pub calls: &'a [Call],
    /// For each stream, the correlation id of the last launch that has times.
    pub last_timed: HashMap<Place, u32>,
    /// When recording last began while the program may have had work on the GPU.
    pub late_start: Option<u64>,
}

#[derive(Default)]
pub struct ProgressLoader {
    last: Option<trace::Progress>,
    stacks: (Nanos, Vec<ThreadStack>),
    fault: Option<GpuFault>,
    /// The longest stall for which the process was stuck, of the present one and of those that have ended.
    stuck_ns: Option<u64>,
    resolved_ns: Option<u64>,
}

impl ProgressLoader {
    pub fn add(&mut self, mut progress: trace::Progress) {
        progress.streams.iter_mut().for_each(|stream| stream.stalled_ns = stream.stalled_ns.min(MAX_DURATION));
        let stalled_ns = progress.streams.iter().map(|stream| stream.stalled_ns).max().unwrap_or(0);
        match progress.reason {
            ProgressReason::Stuck => self.stuck_ns = Some(stalled_ns),
            ProgressReason::Faulted => self.stuck_ns = None,
            _ => self.resolved_ns = self.resolved_ns.max(self.stuck_ns.take()),
        }
        if !progress.stacks.is_empty() {
            self.stacks = (progress.time, std::mem::take(&mut progress.stacks));
        }
        self.last = Some(progress);
    }

    pub fn add_fault(&mut self, fault: GpuFault) {
        self.fault.get_or_insert(fault);
    }

    pub fn fault(&self) -> Option<&GpuFault> {
        self.fault.as_ref()
    }

    /// The longest time for which a stream was stuck before it went on.
    pub fn resolved_ns(&self) -> Option<u64> {
        self.resolved_ns
    }

    /// Whether any launch may have been left unfinished.
    pub fn has_trouble(&self) -> bool {
        self.fault.is_some() || self.recorded_streams().next().is_some()
    }

    /// False for a launch that a marker has shown to be finished, and for one on a stream that is not in question.
    pub fn may_be_unfinished(&self, place: Place, time: u64) -> bool {
        self.recorded_streams().any(|stream| stream.place == place && time > stream.finished_until.0)
    }

    fn recorded_streams(&self) -> impl Iterator<Item = &StreamProgress> {
        let last = self.last.iter().filter(|last| match last.reason {
            ProgressReason::Faulted => true,
            ProgressReason::Resumed => false,
            _ => self.fault.is_none(),
        });
        last.flat_map(|last| {
            last.streams.iter().filter(|stream| last.reason == ProgressReason::Faulted || stream.stalled_ns > 0)
        })
    }

    /// One for each place. Streams that share a place cannot be told apart, so the least that holds of all is kept.
    fn streams(&self, candidates: &[Candidate]) -> Vec<StreamProgress> {
        let mut streams: Vec<StreamProgress> = self.recorded_streams().copied().collect();
        // If the process died before it wrote its markers, only CUPTI's records show what had finished.
        if self.fault.is_some() && self.last.as_ref().is_none_or(|last| last.reason != ProgressReason::Faulted) {
            let places: HashSet<Place> = candidates.iter().map(|candidate| candidate.place).collect();
            let (finished_until, next_marker) = (Nanos(0), None);
            let unknown =
                |place| StreamProgress { place, finished_until, next_marker, stalled_ns: 0, has_markers: false };
            streams.extend(places.into_iter().map(unknown));
        }
        streams.sort_by_key(|stream| (stream.place.device, stream.place.context, stream.place.stream));
        streams.dedup_by(|next, kept| {
            let is_same = next.place == kept.place;
            if is_same {
                kept.finished_until = kept.finished_until.min(next.finished_until);
                kept.next_marker = kept.next_marker.zip(next.next_marker).map(|(one, other)| one.max(other));
                kept.stalled_ns = kept.stalled_ns.max(next.stalled_ns);
                kept.has_markers &= next.has_markers;
            }
            is_same
        });
        streams
    }

    /// The candidates must be in the order of their correlation ids.
    pub fn open_streams(&self, candidates: &[Candidate], around: &Surroundings) -> Vec<OpenStream> {
        let mut by_place: HashMap<Place, Vec<Candidate>> = HashMap::default();
        candidates.iter().for_each(|candidate| by_place.entry(candidate.place).or_default().push(*candidate));
        let open = |stream: StreamProgress| {
            // Several streams may have the number zero, so there a finished launch says nothing of those before it.
            let last_timed = around.last_timed.get(&stream.place).filter(|_| stream.place.stream != 0);
            let started_until = self.started_until(&stream);
            let launch = |&Candidate { correlation, kernel, replay, .. }: &Candidate| {
                let call = call_index(around.calls, correlation)?;
                let time = around.calls[call as usize].start;
                let is_open = time > stream.finished_until.0 && last_timed.is_none_or(|last| correlation >= *last);
                is_open.then_some(OpenLaunch { call, kernel, replay, is_queued: time > started_until })
            };
            OpenStream {
                place: stream.place,
                stalled_ns: stream.stalled_ns,
                has_markers: stream.has_markers,
                has_next_marker: stream.next_marker.is_some(),
                may_have_unseen_work: around.late_start.is_some_and(|start| stream.finished_until.0 < start),
                launches: by_place.get(&stream.place).into_iter().flatten().filter_map(launch).collect(),
            }
        };
        self.streams(candidates).into_iter().map(open).collect()
    }

    /// The launches after this time cannot be the cause.
    fn started_until(&self, stream: &StreamProgress) -> u64 {
        let trouble_began = match (&self.fault, &self.last) {
            (Some(fault), _) => fault.time.0,
            (None, last) => last.as_ref().map_or(u64::MAX, |last| last.time.0.saturating_sub(stream.stalled_ns)),
        };
        stream.next_marker.map_or(trouble_began, |marker| marker.0)
    }

    /// Fills in all but the streams and the replays. `fault_kernel` is the kernel that the fault's record names.
    pub fn finish(
        self,
        progress: &mut Progress,
        (call_sites, layers): (&CallSiteResolver, &OwnerLayers),
        (fault_kernel, launches_block): (Option<KernelId>, bool),
        windows: &[Range<u64>],
        relative: impl Fn(u64) -> u64,
    ) {
        if let Some(mut last) = self.last {
            last.waits.iter_mut().for_each(|wait| wait.start = Nanos(relative(wait.start.0)));
            (progress.last, progress.waits) = (Some((relative(last.time.0), last.reason)), last.waits);
        }
        let thread = |ThreadStack { thread, is_main, site }| {
            let call_site = call_sites.of_site(site);
            PythonThread { thread, is_main, line: call_site.line, stack: call_site.stack }
        };
        progress.stacks_time = relative(self.stacks.0.0);
        progress.stacks = self.stacks.1.into_iter().map(thread).collect();
        progress.fault = self.fault.map(|fault| {
            let call_site = call_sites.of_site(fault.site);
            let is_launch = matches!(ApiClass::of(&fault.call), Some(ApiClass::Launch | ApiClass::GraphLaunch));
            Fault {
                code: fault.code,
                name: if fault.name.is_empty() { format!("CUDA error {}", fault.code) } else { fault.name },
                device: fault.device,
                call: fault.call,
                line: call_site.line,
                is_in_window: windows.iter().any(|window| window.contains(&fault.time.0)),
                is_own_launch: launches_block && is_launch,
                kernel: fault_kernel,
                layer: layers.of(call_site, call_sites).unwrap_or(LayerId::OTHER),
                backward: call_site.backward,
                stack: call_site.stack,
                thread: fault.thread,
                time: relative(fault.time.0),
            }
        });
    }
}

/// The driver calls of one runtime call may share an id, and the launch is the last of them.
pub fn call_index(calls: &[Call], correlation: u32) -> Option<u32> {
    let index = calls.partition_point(|call| call.correlation <= correlation).checked_sub(1)?;
    (calls[index].correlation == correlation).then_some(index as u32)
}

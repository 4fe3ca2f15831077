//! Where markers go among the launches.
//!
//! A marker between two kernels would keep the second from starting early, if it is a programmatic dependent launch. So
//! most markers are queued just before the next launch, when it is known to be an ordinary one.

use std::sync::atomic::Ordering::Relaxed;

use kerntap_trace::{Job, Launched, Nanos, TextId};

use super::collector::{Progress, Worth};
use crate::cuda::{CuResult, Launch};
use crate::recorder::{Recorder, Thread};
use crate::sink::Event;
use crate::streams::{Kernel, MAX_PERIOD, Stream, Ticket};

/// A thread's table is emptied at this size.
const MAX_KERNELS: usize = 14_336;

#[inline]
fn key(recorder: &Recorder, stream: u32, launch: &Launch) -> (usize, u64) {
    (launch.target as usize, u64::from(stream) << 32 ^ recorder.kernel_names.generation())
}

impl Progress {
    /// # Safety
    /// The program is about to make this launch, on a stream that is not being captured.
    #[inline(always)]
    pub unsafe fn before_launch(&self, recorder: &Recorder, thread: &mut Thread, launch: &Launch) -> Ticket {
        let is_known = self.select(recorder, thread, launch.stream);
        if launch.is_programmatic {
            self.has_programmatic_launches.store(true, Relaxed);
        }
        let Some((stream, kernels)) = thread.progress.parts().filter(|_| is_known) else {
            return Ticket { knows_stream: false, kernel: None, is_plain: false };
        };
        let kernel = kernels.get_mut(&key(recorder, stream.number, launch)).map(|known| {
            known.launches = known.launches.saturating_add(1);
            let kernel = *known;
            // A new kernel may take long, so its first launches are marked more closely. Later, the watch knows.
            if known.launches == known.next_marked {
                let next = known.launches + 1 + known.launches / 4;
                known.next_marked = if u32::from(next) < MAX_PERIOD { next } else { 0 };
            }
            kernel
        });
        let is_telling = || match kernel {
            Some(kernel) if !launch.is_graph => kernel.is_collective,
            _ => stream.has_unmarked_launches() && self.can_afford(Worth::High),
        };
        if !launch.is_programmatic && (stream.is_marker_due() || is_telling()) {
            // SAFETY: the program is launching on this stream.
            unsafe { self.mark(recorder, stream) };
        }
        let is_plain = !launch.is_graph
            && !recorder.cuda_variables.launches_block
            && kernel.is_some_and(|kernel| !kernel.is_collective && kernel.launches != kernel.next_marked);
        Ticket { knows_stream: true, kernel, is_plain }
    }

    /// The launch has returned an error.
    #[cold]
    pub fn launch_failed(
        &self,
        recorder: &'static Recorder,
        thread: &mut Thread,
        launch: &Launch,
        ticket: Ticket,
        result: CuResult,
    ) {
        let call = if launch.is_graph { "cuGraphLaunch" } else { "cuLaunchKernel" };
        self.check(recorder, thread, result, call, ticket.kernel.map_or(TextId::NONE, |kernel| kernel.name));
    }

    /// For a launch in a trace that is not plain, and so has not been booked by its callback.
    ///
    /// # Safety
    /// The driver has just accepted the launch.
    pub unsafe fn after_traced_launch(
        &self,
        recorder: &'static Recorder,
        thread: &mut Thread,
        launch: &Launch,
        ticket: Ticket,
    ) {
        let Some((correlation, start)) = thread.progress.traced_call.take() else { return };
        // SAFETY: the driver has just accepted the launch.
        let kernel = unsafe { self.after_launch(recorder, thread, launch, ticket, start) };
        if let Some(work) = kernel.and_then(|kernel| kernel.work) {
            recorder.sink.send_through(&mut thread.ring, Event::Launched(Launched { correlation, work }));
        }
    }

    /// # Safety
    /// The driver has just accepted the launch, which has this time in the trace.
    #[inline(always)]
    pub unsafe fn after_launch(
        &self,
        recorder: &'static Recorder,
        thread: &mut Thread,
        launch: &Launch,
        ticket: Ticket,
        time: Nanos,
    ) -> Option<Kernel> {
        // SAFETY: the caller's promise.
        let kernel = ticket.kernel.or_else(|| unsafe { self.add_kernel(recorder, thread, launch) })?;
        let stream = thread.progress.current().filter(|stream| stream.handle() == launch.stream);
        let Some(stream) = stream else { return Some(kernel) };
        stream.add_launch(time);
        if !ticket.is_plain {
            // SAFETY: the caller's promise.
            unsafe { self.follow(recorder, stream, launch, kernel, time) };
        }
        Some(kernel)
    }

    /// Puts a marker after a launch that deserves one, at once if that is safe.
    ///
    /// # Safety
    /// The driver has just accepted the launch.
    #[inline(never)]
    unsafe fn follow(&self, recorder: &Recorder, stream: &Stream, launch: &Launch, kernel: Kernel, time: Nanos) {
        if recorder.cuda_variables.launches_block {
            return stream.drained(time);
        }
        let is_telling = kernel.is_collective || launch.is_graph || kernel.launches == 1;
        if !kernel.is_collective && !self.can_afford(if is_telling { Worth::High } else { Worth::Low }) {
            return;
        }
        stream.want_marker();
        if launch.is_graph || is_telling && kernel.may_be_followed && !self.has_programmatic_launches.load(Relaxed) {
            // SAFETY: the program has just launched on this stream.
            unsafe { self.mark(recorder, stream) };
        }
    }

    /// # Safety
    /// The driver has just accepted the launch.
    #[cold]
    unsafe fn add_kernel(&self, recorder: &'static Recorder, thread: &mut Thread, launch: &Launch) -> Option<Kernel> {
        let Recorder { sink, driver, kernel_names: names, .. } = recorder;
        // SAFETY: the caller's promise.
        let place = unsafe {
            match self.select(recorder, thread, launch.stream) || self.add_stream(recorder, thread, launch.stream) {
                true => thread.progress.current().map(|stream| stream.place),
                false => driver.place(launch.stream),
            }
        };
        let (job, name, is_collective, triggers) = if launch.is_graph {
            (Job::Graph { id: names.graph_id(launch.target) }, TextId::NONE, false, false)
        } else {
            // Code that was loaded before attaching has not been scanned.
            let read = |name: &[u8]| {
                let triggers = names.code.triggers_dependents(name).unwrap_or(sink.config.link.is_attached());
                (kerntap_trace::is_communication_kernel(name), triggers)
            };
            // SAFETY: the caller's promise.
            let (name, (is_collective, triggers)) =
                unsafe { (names.id(sink, driver, launch.target)?, names.with_name(driver, launch.target, read)) };
            let (grid, block) = Default::default();
            let job =
                Job::Kernel { name, grid, block, dynamic_shared_bytes: 0, static_shared_bytes: None, registers: None };
            (job, name, is_collective, triggers)
        };
        let work = if sink.status.is_sampling() { None } else { Some(sink.define_launch(job, place)?) };
        let kernel = Kernel { name, work, is_collective, may_be_followed: !triggers, launches: 1, next_marked: 1 };
        if let Some((stream, kernels)) = thread.progress.parts().filter(|(stream, _)| stream.handle() == launch.stream)
        {
            if kernels.len() >= MAX_KERNELS {
                kernels.clear();
            }
            kernels.entry(key(recorder, stream.number, launch)).or_insert(Kernel { next_marked: 2, ..kernel });
        }
        Some(kernel)
    }
}

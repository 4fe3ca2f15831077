//! The collector's state, how a marker is queued, and the first fault.

use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicBool, AtomicI32};
use std::sync::{Arc, OnceLock, Weak};

use kerntap_trace::{GpuFault, Record, Settings, SiteId, TextId};
use parking_lot::Mutex;

use crate::cuda::{CuResult, Handle, PER_THREAD_STREAM, is_sticky};
use crate::os;
use crate::recorder::{Recorder, Thread};
use crate::streams::{MAX_PERIOD, Stream, StreamTable, Waiting};

/// A marker takes the host and the GPU about 2 µs each. Those that are not periodic are paid from a credit, which grows
/// by one in this time, so they cost a step about 0.1%.
pub(super) const CREDIT_EVERY_NS: u64 = 2_000_000;
pub(super) const MAX_CREDIT: i32 = 2048;

#[derive(Clone, Copy)]
pub(super) enum Worth {
    /// Around a graph or a kernel's first launch.
    High = 0,
    /// After a kernel that is still new, or where streams meet. It leaves half of the credit for the others.
    Low = MAX_CREDIT as isize / 2,
}

pub struct Progress {
    pub(super) streams: StreamTable,
    /// The most launches between two markers. `None` while counters replay kernels, which markers would disturb.
    pub(super) period: Option<u32>,
    pub(super) credit: AtomicI32,
    pub(super) has_programmatic_launches: AtomicBool,
    pub(super) threads: Mutex<Vec<Weak<Waiting>>>,
    /// An exit handler that calls [`Progress::look_for_fault_at_exit`].
    at_exit: extern "C" fn(),
    has_exit_handler: AtomicBool,
    is_reporting_fault: AtomicBool,
    /// They are kept for the writer, since a program may reset the device as soon as it has seen the error.
    streams_at_fault: OnceLock<Vec<Arc<Stream>>>,
}

impl Progress {
    pub fn new(settings: &Settings, at_exit: extern "C" fn()) -> Self {
        let replays_kernels = settings.counters.as_ref().is_some_and(|request| request.kind.chooses_launches());
        Self {
            streams: StreamTable::default(),
            period: (!replays_kernels).then_some(if settings.pinpoint { 1 } else { MAX_PERIOD }),
            credit: AtomicI32::new(MAX_CREDIT),
            has_programmatic_launches: AtomicBool::new(false),
            threads: Mutex::default(),
            at_exit,
            has_exit_handler: AtomicBool::new(false),
            is_reporting_fault: AtomicBool::new(false),
            streams_at_fault: OnceLock::new(),
        }
    }

    pub fn follows_launches(&self) -> bool {
        self.period.is_some()
    }

    /// Makes the stream the thread's current one, if the thread has launched on it.
    #[inline(always)]
    pub(super) fn select(&self, recorder: &Recorder, thread: &mut Thread, stream: Handle) -> bool {
        thread.progress.select(stream, self.context_key(recorder, stream), self.streams.generation())
    }

    /// The same for a stream that the thread may not know yet.
    ///
    /// # Safety
    /// The driver has just accepted the stream on this thread.
    #[cold]
    pub(super) unsafe fn add_stream(&self, recorder: &'static Recorder, thread: &mut Thread, stream: Handle) -> bool {
        // By the first launch the driver and the runtime have registered their exit handlers, so ours runs before them.
        if !self.has_exit_handler.swap(true, AcqRel) {
            os::at_exit(self.at_exit);
        }
        if recorder.driver.device_count() != Some(1) {
            self.streams.expect_several_contexts();
        }
        // SAFETY: the caller's promise.
        let Some(added) = (unsafe { self.streams.add(&recorder.driver, stream, thread.id(recorder), self.period) })
        else {
            return false;
        };
        if !self.select(recorder, thread, stream) {
            thread.progress.add(self.context_key(recorder, stream), added);
        }
        true
    }

    /// A default stream's handle stands for another stream in each context.
    #[inline(always)]
    pub(super) fn context_key(&self, recorder: &Recorder, stream: Handle) -> usize {
        let is_default = stream as usize <= PER_THREAD_STREAM as usize;
        if is_default && self.streams.has_several_contexts() {
            recorder.driver.context().unwrap_or_default() as usize
        } else {
            0
        }
    }

    pub(super) fn can_afford(&self, worth: Worth) -> bool {
        let can_afford = self.credit.load(Relaxed) > worth as i32;
        if can_afford {
            self.credit.fetch_sub(1, Relaxed);
        }
        can_afford
    }

    /// # Safety
    /// The program is making a call on this stream, or has just made one, on the calling thread.
    #[cold]
    #[inline(never)]
    pub(super) unsafe fn mark(&self, recorder: &Recorder, stream: &Stream) {
        let (driver, writes, handle, context) =
            (&recorder.driver, self.streams.writes(), stream.handle(), &stream.context);
        // SAFETY: the stream is live. The write is queued only if the stream runs its work, and only in the very context
        // that shares the word's page.
        stream.mark(|address, number| unsafe {
            if driver.is_capturing(handle)? {
                return None;
            }
            let owner = writes.context_of(handle)?;
            if owner as usize != context.handle {
                self.streams.expect_several_contexts();
                return (handle as usize > PER_THREAD_STREAM as usize).then_some(false);
            }
            if driver.context_id(owner) != context.id || context.has_ended.load(Relaxed) {
                self.streams.contexts_ended(|known, _| std::ptr::eq(known, &**context));
                return None;
            }
            // After a fault the program's own call gets the same error, and the earlier markers still count.
            let result = writes.write(handle, address, number);
            (!is_sticky(result)).then_some(result == 0)
        });
    }

    /// Records the first error that ends a context.
    #[inline]
    pub(super) fn check(
        &self,
        recorder: &'static Recorder,
        thread: &mut Thread,
        result: CuResult,
        call: &str,
        kernel: TextId,
    ) {
        if is_sticky(result) {
            self.report_fault(recorder, thread, result, Some(call), kernel);
        }
    }

    #[cold]
    pub(super) fn report_fault(
        &self,
        recorder: &'static Recorder,
        thread: &mut Thread,
        result: CuResult,
        call: Option<&str>,
        kernel: TextId,
    ) {
        if self.is_reporting_fault.swap(true, AcqRel) {
            return;
        }
        let (time, id) = (os::now(), thread.id(recorder));
        // After a fault, the driver no longer tells the context's device.
        let device =
            recorder.driver.device_of_context().or(thread.progress.current().map(|stream| stream.place.device));
        let site = match call {
            Some(_) => recorder.call_sites.of_allocation(&recorder.sink, &mut thread.stack_walk).site,
            None => SiteId(0),
        };
        let (code, name) = (result as u32, recorder.driver.name_of_error(result));
        let call = call.unwrap_or_default().to_owned();
        // It goes the way of the site's definition, so that it comes after it.
        let fault = Record::GpuFault(GpuFault { code, name, device, call, kernel, thread: id, time, site });
        if recorder.sink.define(fault.clone(), 0).is_none() {
            recorder.sink.notify(fault);
        }
        let _ = self.streams_at_fault.set(self.streams.all());
    }

    /// `None` until a fault has been recorded.
    pub(super) fn streams_at_fault(&self) -> Option<&Vec<Arc<Stream>>> {
        self.streams_at_fault.get()
    }

    /// Frees the streams once the recording has been written, as a process may be attached to many times.
    pub fn finish(&self) {
        self.streams.contexts_ended(|_, _| true);
    }

    pub fn context_destroyed(&self, context: Handle) {
        self.streams.contexts_ended(|known, _| known.handle == context as usize);
    }

    pub fn device_reset(&self, device: u32) {
        self.streams.contexts_ended(|_, known| known == device);
    }

    pub(super) fn waiting_of<'a>(&self, recorder: &'static Recorder, thread: &'a mut Thread) -> &'a Waiting {
        let id = thread.id(recorder);
        thread.progress.waiting.get_or_insert_with(|| {
            let (waiting, mut threads) = (Arc::new(Waiting::new(id)), self.threads.lock());
            threads.retain(|thread| thread.strong_count() > 0);
            threads.push(Arc::downgrade(&waiting));
            waiting
        })
    }
}

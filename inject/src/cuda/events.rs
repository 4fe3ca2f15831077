//! The driver calls that timing needs, and the sharing of host memory with a context.

use std::ffi::{c_int, c_uint, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{CU_MEMHOSTREGISTER_DEVICEMAP, CUresult, CUstreamCaptureMode};

use super::driver::{CuResult, Handle, ask, functions};

type Wait = unsafe extern "C" fn(Handle, u64, u32, c_uint) -> CuResult;
/// `CU_STREAM_WAIT_VALUE_GEQ`, which allows for the value wrapping round.
const AT_LEAST: c_uint = 0;

functions! {
    Events:
    create = "cuEventCreate" as unsafe extern "C" fn(*mut Handle, c_uint) -> CuResult,
    destroy = "cuEventDestroy_v2" as unsafe extern "C" fn(Handle) -> CuResult,
    record = "cuEventRecord" as unsafe extern "C" fn(Handle, Handle) -> CuResult,
    elapsed = "cuEventElapsedTime" as unsafe extern "C" fn(*mut f32, Handle, Handle) -> CuResult,
    wait = "cuStreamWaitValue32_v2" as Wait,
    old_wait = "cuStreamWaitValue32" as Wait,
    register = "cuMemHostRegister_v2" as unsafe extern "C" fn(*mut c_void, usize, c_uint) -> CuResult,
    device_pointer = "cuMemHostGetDevicePointer_v2" as unsafe extern "C" fn(*mut u64, *mut c_void, c_uint) -> CuResult,
    exchange_mode = "cuThreadExchangeStreamCaptureMode" as unsafe extern "C" fn(*mut c_int) -> CuResult,
}

/// An event that the library made, in a context that is taken to be alive.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct CudaEvent(usize);

pub enum Elapsed {
    Nanos(u64),
    NotYet,
    Never,
}

impl Events {
    /// In the calling thread's context.
    pub fn create(&self) -> Option<CudaEvent> {
        // SAFETY: the call only writes its answer.
        ask(self.create, null_mut(), |f, out| unsafe { f(out, 0) }).map(|event| CudaEvent(event as usize))
    }

    pub fn destroy(&self, event: CudaEvent) {
        if let Some(destroy) = self.destroy {
            // SAFETY: the event is live.
            unsafe { destroy(event.0 as Handle) };
        }
    }

    /// # Safety
    /// `stream` is one that the program launches on.
    pub unsafe fn record(&self, event: CudaEvent, stream: Handle) -> bool {
        // SAFETY: the caller's promise, and the event is live.
        self.record.is_some_and(|f| unsafe { f(event.0 as Handle, stream) } == 0)
    }

    pub fn elapsed(&self, [start, end]: [CudaEvent; 2]) -> Elapsed {
        let mut milliseconds = 0.0;
        // SAFETY: the events are live.
        match self.elapsed.map(|f| unsafe { f(&mut milliseconds, start.0 as Handle, end.0 as Handle) }) {
            Some(0) => Elapsed::Nanos((f64::from(milliseconds) * 1e6).round() as u64),
            Some(code) if code == CUresult::CUDA_ERROR_NOT_READY as CuResult => Elapsed::NotYet,
            _ => Elapsed::Never,
        }
    }

    /// Lets the calling thread's context read the memory, and gives its address there.
    ///
    /// # Safety
    /// The memory is whole pages that stay mapped for good.
    pub unsafe fn share(&self, start: *mut c_void, bytes: usize) -> Option<u64> {
        const KNOWN: CuResult = CUresult::CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED as CuResult;
        // SAFETY: the caller's promise.
        unsafe {
            matches!(self.register?(start, bytes, CU_MEMHOSTREGISTER_DEVICEMAP), 0 | KNOWN).then_some(())?;
            ask(self.device_pointer, 0, |f, out| f(out, start, 0))
        }
    }

    pub fn can_hold(&self) -> bool {
        self.wait.or(self.old_wait).is_some()
    }

    /// Holds the stream until the word has reached the value.
    ///
    /// # Safety
    /// `stream` is one that the program launches on, and `word` is from [`Events::share`] in its context.
    pub unsafe fn hold(&self, stream: Handle, word: u64, value: u32) -> bool {
        // SAFETY: the caller's promise.
        self.wait.or(self.old_wait).is_some_and(|f| unsafe { f(stream, word, value, AT_LEAST) } == 0)
    }

    /// Does `work` in the mode in which this thread's calls cannot spoil another thread's capture.
    pub fn relaxed<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: the call only exchanges the value.
        let exchange = |mode: c_int| ask(self.exchange_mode, mode, |f, mode| unsafe { f(mode) });
        let before = exchange(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as c_int);
        let result = work();
        before.and_then(exchange);
        result
    }
}

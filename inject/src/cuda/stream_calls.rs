//! The driver's calls, other than launches, that wait for the GPU or order one stream after another.

use super::driver::{CuResult, Handle};
use super::launch::resolve_stream;

/// `CUDA_ERROR_NOT_READY`.
pub const NOT_READY: CuResult = 600;

/// Whether the context cannot be used after this error, because something on the GPU went wrong. The codes are those of
/// an uncorrectable ECC or NVLink error, a contained error, and the faults, timeouts and asserts of kernels.
#[inline]
pub fn is_sticky(result: CuResult) -> bool {
    matches!(result, 214 | 220 | 226 | 700 | 702 | 710 | 714..=719 | 721)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamCall {
    /// It may wait for the stream. If it `drains` the stream, its success shows that all earlier work has finished.
    WaitForStream {
        stream: Handle,
        drains: bool,
    },
    /// The same for all streams of a context, where null is the thread's.
    WaitForContext {
        context: Handle,
        drains: bool,
    },
    WaitForEvent,
    QueryStream {
        stream: Handle,
    },
    QueryEvent,
    RecordEvent {
        stream: Handle,
    },
    /// The stream will wait for an event, or is destroyed.
    Interrupt {
        stream: Handle,
    },
}

#[derive(Clone, Copy)]
pub struct StreamFunction {
    /// Its place in [`StreamFunction::ALL`].
    pub index: u8,
    pub name: &'static str,
    /// Gets the first four arguments, and whether the null stream is the thread's own.
    read: fn(&dyn Fn(usize) -> Handle, bool) -> StreamCall,
}

macro_rules! stream_functions {
    ($($constant:ident = $name:literal: |$argument:pat_param, $stream:pat_param| $call:expr;)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms)]
        enum Index { $($constant),* }

        impl StreamFunction {
            $(pub const $constant: Self = Self {
                index: Index::$constant as u8,
                name: $name,
                read: |argument, per_thread| {
                    let ($argument, $stream) = (argument, |handle| resolve_stream(handle, per_thread));
                    $call
                },
            };)*

            pub const ALL: &[Self] = &[$(Self::$constant),*];
        }
    };
}

use StreamCall::{Interrupt, QueryEvent, QueryStream, RecordEvent, WaitForContext, WaitForEvent, WaitForStream};
const NULL: Handle = std::ptr::null_mut();

stream_functions! {
    SYNCHRONIZE_STREAM = "cuStreamSynchronize": |word, stream| WaitForStream { stream: stream(word(0)), drains: true };
    SYNCHRONIZE_CONTEXT = "cuCtxSynchronize": |_, _| WaitForContext { context: NULL, drains: true };
    SYNCHRONIZE_GIVEN_CONTEXT = "cuCtxSynchronize": |word, _| WaitForContext { context: word(0), drains: true };
    SYNCHRONIZE_EVENT = "cuEventSynchronize": |_, _| WaitForEvent;
    FREE = "cuMemFree": |_, _| WaitForContext { context: NULL, drains: false };
    COPY = "cuMemcpy": |_, stream| WaitForStream { stream: stream(NULL), drains: false };
    UPLOAD = "cuMemcpyHtoD": |_, stream| WaitForStream { stream: stream(NULL), drains: false };
    DOWNLOAD = "cuMemcpyDtoH": |word, stream| WaitForStream { stream: stream(NULL), drains: !word(2).is_null() };
    COPY_ASYNC = "cuMemcpyAsync": |word, stream| WaitForStream { stream: stream(word(3)), drains: false };
    UPLOAD_ASYNC = "cuMemcpyHtoDAsync": |word, stream| WaitForStream { stream: stream(word(3)), drains: false };
    DOWNLOAD_ASYNC = "cuMemcpyDtoHAsync": |word, stream| WaitForStream { stream: stream(word(3)), drains: false };
    QUERY_STREAM = "cuStreamQuery": |word, stream| QueryStream { stream: stream(word(0)) };
    QUERY_EVENT = "cuEventQuery": |_, _| QueryEvent;
    RECORD_EVENT = "cuEventRecord": |word, stream| RecordEvent { stream: stream(word(1)) };
    RECORD_EVENT_WITH_FLAGS = "cuEventRecordWithFlags": |word, stream| RecordEvent { stream: stream(word(1)) };
    WAIT_FOR_EVENT = "cuStreamWaitEvent": |word, stream| Interrupt { stream: stream(word(0)) };
    DESTROY_STREAM = "cuStreamDestroy": |word, stream| Interrupt { stream: stream(word(0)) };
}

impl StreamFunction {
    /// By the driver's symbol, with its suffixes.
    pub fn named(symbol: &str) -> Option<Self> {
        if symbol == "cuCtxSynchronize_v2" {
            return Some(Self::SYNCHRONIZE_GIVEN_CONTEXT);
        }
        Self::ALL.iter().copied().find(|function| function.name == kerntap_trace::api_name(symbol))
    }

    /// # Safety
    /// `arguments` points to the arguments of a call of this function, one word each.
    #[inline]
    pub unsafe fn call(self, arguments: *const u64, per_thread: bool) -> StreamCall {
        // SAFETY: each function has the arguments that are read for it.
        (self.read)(&|index| unsafe { *arguments.add(index) } as Handle, per_thread)
    }
}

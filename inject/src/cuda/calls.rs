//! The driver's calls, other than launches, that sample mode records, and what their arguments say.

use cudarc::driver::sys::{CUDA_MEMCPY2D, CUDA_MEMCPY3D, CUDA_MEMCPY3D_PEER};

use super::driver::Handle;
use super::stream_calls::StreamFunction;
use super::transfers::Operand::{self, Array, Device, Host, Unified};
use super::transfers::{Batch, CopyArguments, Transfer};

/// What a call asks for. A stream is as the program has passed it.
#[derive(Clone, Copy)]
pub enum Request {
    /// It may change what kind of memory an address is in, or loads code. Such calls are slow and rare.
    Setup,
    /// It is queued on a stream, and has no execution on the GPU to record.
    Queued,
    /// The functions without `Async` have no stream, and use the default one.
    Transfer(Transfer, Option<Handle>),
    SynchronizeStream(Handle),
    /// Null is the thread's context.
    SynchronizeContext(Handle),
    SynchronizeEvent {
        event: u64,
    },
    RecordEvent {
        event: u64,
        stream: Handle,
    },
    WaitForEvent {
        event: u64,
        stream: Handle,
    },
}

pub struct DriverCall {
    /// With a suffix only where versions differ in their arguments.
    pub symbol: &'static str,
    read: unsafe fn(&[u64]) -> Request,
}

fn copy(to: Operand, from: Operand, bytes: u64, stream: Option<u64>) -> Request {
    Request::Transfer(Transfer::Copy(CopyArguments { to, from, bytes }), stream.map(|stream| stream as Handle))
}

fn memset(sizes: [u64; 3], stream: Option<u64>) -> Request {
    let bytes = sizes.into_iter().fold(1, u64::saturating_mul);
    Request::Transfer(Transfer::Memset { bytes }, stream.map(|stream| stream as Handle))
}

fn linear_batch([to, from, sizes, count]: [u64; 4], stream: u64) -> Request {
    let batch = Batch::Linear { to: to as _, from: from as _, sizes: sizes as _, count: count as usize };
    Request::Transfer(Transfer::Batch(batch), Some(stream as Handle))
}

fn box_batch(count: u64, operations: u64, stream: u64) -> Request {
    let batch = Batch::Boxes { operations: operations as _, count: count as usize };
    Request::Transfer(Transfer::Batch(batch), Some(stream as Handle))
}

/// Reads the struct that describes a 2D or 3D copy.
macro_rules! copy_of {
    ($type:ty, $address:expr, $stream:expr, $($size:ident),+) => {{
        let description = $address as *const $type;
        if description.is_null() {
            return Request::Queued;
        }
        // SAFETY: the driver is about to read the same struct. No reference is made, as its enums may hold any number.
        unsafe {
            let to_type = *(&raw const (*description).dstMemoryType).cast::<u32>();
            let from_type = *(&raw const (*description).srcMemoryType).cast::<u32>();
            copy(
                Operand::of_type(to_type, (*description).dstHost as u64, (*description).dstDevice),
                Operand::of_type(from_type, (*description).srcHost as u64, (*description).srcDevice),
                ((*description).WidthInBytes as u64)$(.saturating_mul((*description).$size as u64))+,
                $stream,
            )
        }
    }};
}

macro_rules! calls {
    ($($($symbol:literal)|+: |$word:pat_param| $request:expr;)*) => {
        static CALLS: &[DriverCall] = &[$($(DriverCall {
            symbol: $symbol,
            read: |arguments| {
                let $word = |index: usize| -> u64 { arguments[index] };
                $request
            },
        },)+)*];
    };
}

calls! {
    "cuMemcpy": |word| copy(Unified(word(0)), Unified(word(1)), word(2), None);
    "cuMemcpyAsync": |word| copy(Unified(word(0)), Unified(word(1)), word(2), Some(word(3)));
    "cuMemcpyHtoD": |word| copy(Device(word(0)), Host(word(1)), word(2), None);
    "cuMemcpyHtoDAsync": |word| copy(Device(word(0)), Host(word(1)), word(2), Some(word(3)));
    "cuMemcpyDtoH": |word| copy(Host(word(0)), Device(word(1)), word(2), None);
    "cuMemcpyDtoHAsync": |word| copy(Host(word(0)), Device(word(1)), word(2), Some(word(3)));
    "cuMemcpyDtoD": |word| copy(Device(word(0)), Device(word(1)), word(2), None);
    "cuMemcpyDtoDAsync": |word| copy(Device(word(0)), Device(word(1)), word(2), Some(word(3)));
    "cuMemcpyPeer": |word| copy(Device(word(0)), Device(word(2)), word(4), None);
    "cuMemcpyPeerAsync": |word| copy(Device(word(0)), Device(word(2)), word(4), Some(word(5)));
    "cuMemcpyDtoA": |word| copy(Array, Device(word(2)), word(3), None);
    "cuMemcpyAtoD": |word| copy(Device(word(0)), Array, word(3), None);
    "cuMemcpyAtoA": |word| copy(Array, Array, word(4), None);
    "cuMemcpyHtoA": |word| copy(Array, Host(word(2)), word(3), None);
    "cuMemcpyHtoAAsync": |word| copy(Array, Host(word(2)), word(3), Some(word(4)));
    "cuMemcpyAtoH": |word| copy(Host(word(0)), Array, word(3), None);
    "cuMemcpyAtoHAsync": |word| copy(Host(word(0)), Array, word(3), Some(word(4)));
    "cuMemcpy2D": |word| copy_of!(CUDA_MEMCPY2D, word(0), None, Height);
    "cuMemcpy2DUnaligned": |word| copy_of!(CUDA_MEMCPY2D, word(0), None, Height);
    "cuMemcpy2DAsync": |word| copy_of!(CUDA_MEMCPY2D, word(0), Some(word(1)), Height);
    "cuMemcpy3D": |word| copy_of!(CUDA_MEMCPY3D, word(0), None, Height, Depth);
    "cuMemcpy3DAsync": |word| copy_of!(CUDA_MEMCPY3D, word(0), Some(word(1)), Height, Depth);
    "cuMemcpy3DPeer": |word| copy_of!(CUDA_MEMCPY3D_PEER, word(0), None, Height, Depth);
    "cuMemcpy3DPeerAsync": |word| copy_of!(CUDA_MEMCPY3D_PEER, word(0), Some(word(1)), Height, Depth);
    "cuMemsetD8": |word| memset([1, word(2), 1], None);
    "cuMemsetD8Async": |word| memset([1, word(2), 1], Some(word(3)));
    "cuMemsetD2D8": |word| memset([1, word(3), word(4)], None);
    "cuMemsetD2D8Async": |word| memset([1, word(3), word(4)], Some(word(5)));
    "cuMemsetD16": |word| memset([2, word(2), 1], None);
    "cuMemsetD16Async": |word| memset([2, word(2), 1], Some(word(3)));
    "cuMemsetD2D16": |word| memset([2, word(3), word(4)], None);
    "cuMemsetD2D16Async": |word| memset([2, word(3), word(4)], Some(word(5)));
    "cuMemsetD32": |word| memset([4, word(2), 1], None);
    "cuMemsetD32Async": |word| memset([4, word(2), 1], Some(word(3)));
    "cuMemsetD2D32": |word| memset([4, word(3), word(4)], None);
    "cuMemsetD2D32Async": |word| memset([4, word(3), word(4)], Some(word(5)));
    "cuMemcpyBatchAsync": |word| linear_batch([0, 1, 2, 3].map(word), word(8));
    "cuMemcpyBatchAsync_v2": |word| linear_batch([0, 1, 2, 3].map(word), word(7));
    "cuMemcpy3DBatchAsync": |word| box_batch(word(0), word(1), word(4));
    "cuMemcpy3DBatchAsync_v2": |word| box_batch(word(0), word(1), word(3));

    "cuStreamSynchronize": |word| Request::SynchronizeStream(word(0) as Handle);
    "cuCtxSynchronize": |_| Request::SynchronizeContext(std::ptr::null_mut());
    "cuCtxSynchronize_v2": |word| Request::SynchronizeContext(word(0) as Handle);
    "cuEventSynchronize": |word| Request::SynchronizeEvent { event: word(0) };
    "cuEventRecord" | "cuEventRecordWithFlags": |word| Request::RecordEvent { event: word(0), stream: word(1) as Handle };
    "cuStreamWaitEvent": |word| Request::WaitForEvent { event: word(1), stream: word(0) as Handle };

    "cuMemAllocAsync" | "cuMemAllocFromPoolAsync" | "cuMemFreeAsync" | "cuMemPrefetchAsync": |_| Request::Queued;
    "cuMemAlloc" | "cuMemAllocManaged" | "cuMemAllocPitch" | "cuMemFree": |_| Request::Setup;
    "cuMemCreate" | "cuMemRelease" | "cuMemMap" | "cuMemUnmap": |_| Request::Setup;
    "cuMemAllocHost" | "cuMemHostAlloc" | "cuMemFreeHost" | "cuMemHostRegister" | "cuMemHostUnregister": |_| Request::Setup;
    "cuModuleLoad" | "cuModuleLoadData" | "cuLibraryLoadData" | "cuLibraryLoadFromFile": |_| Request::Setup;
}

/// By [`StreamFunction::index`].
static OF_STREAM_FUNCTIONS: [Option<&DriverCall>; StreamFunction::ALL.len()] = {
    let (mut calls, mut index) = ([None; StreamFunction::ALL.len()], 0);
    while index < calls.len() {
        calls[index] = DriverCall::find(StreamFunction::ALL[index].name);
        index += 1;
    }
    calls[StreamFunction::SYNCHRONIZE_GIVEN_CONTEXT.index as usize] = DriverCall::find("cuCtxSynchronize_v2");
    calls
};

impl DriverCall {
    /// It is meant for constants, as it compares the symbol with all others.
    pub const fn find(symbol: &str) -> Option<&'static Self> {
        let mut index = 0;
        while index < CALLS.len() {
            if CALLS[index].symbol.as_bytes().eq_ignore_ascii_case(symbol.as_bytes()) {
                return Some(&CALLS[index]);
            }
            index += 1;
        }
        None
    }

    #[inline]
    pub fn of_stream_function(function: StreamFunction) -> Option<&'static Self> {
        OF_STREAM_FUNCTIONS[usize::from(function.index)]
    }

    /// # Safety
    /// `arguments` are those of a call of this function that the thread is about to make, one word each.
    #[inline]
    pub unsafe fn request(&self, arguments: &[u64]) -> Request {
        // SAFETY: the caller's promise.
        unsafe { (self.read)(arguments) }
    }
}

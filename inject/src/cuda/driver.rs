//! The questions that the library asks the driver. None of them creates a context.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{null, null_mut};

use cudarc::driver::sys::CUdevice_attribute as Attribute;
use kerntap_trace::{Device, Place};
use libloading::os::unix::{Library, RTLD_LAZY};

use crate::os::c_bytes;

/// An integer, as a newer driver may return a code that no enum of ours has.
pub type CuResult = c_int;
pub type Handle = *mut c_void;

type GetName = unsafe extern "C" fn(*mut *const c_char, Handle) -> CuResult;
type GetUuid = unsafe extern "C" fn(*mut [u8; 16], c_int) -> CuResult;
type GetId = unsafe extern "C" fn(Handle, *mut u64) -> CuResult;

/// The driver that the program has loaded. We never load one.
pub fn loaded() -> Option<&'static Library> {
    // SAFETY: with RTLD_NOLOAD no initialiser runs.
    let open = |name: &str| unsafe { Library::open(Some(name), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok();
    open("libcuda.so.1").or_else(|| open("libcuda.so")).map(|library| &*Box::leak(Box::new(library)))
}

/// Defines a struct of the driver's functions. Each is `None` in a driver that is too old for it.
macro_rules! functions {
    ($name:ident: $($field:ident = $symbol:literal as $signature:ty,)*) => {
        pub struct $name { $($field: Option<$signature>,)* }

        impl $name {
            pub fn find() -> Self {
                let library = $crate::cuda::driver::loaded();
                // SAFETY: the signatures are those of cuda.h.
                unsafe { Self { $($field: library.and_then(|library| library.get($symbol).ok()).map(|f| *f),)* } }
            }
        }
    };
}

pub(crate) use functions;

functions! {
    Driver:
    version = "cuDriverGetVersion" as unsafe extern "C" fn(*mut c_int) -> CuResult,
    error_name = "cuGetErrorName" as unsafe extern "C" fn(CuResult, *mut *const c_char) -> CuResult,
    device_count = "cuDeviceGetCount" as unsafe extern "C" fn(*mut c_int) -> CuResult,
    device = "cuDeviceGet" as unsafe extern "C" fn(*mut c_int, c_int) -> CuResult,
    device_name = "cuDeviceGetName" as unsafe extern "C" fn(*mut [u8; 256], c_int, c_int) -> CuResult,
    device_uuid = "cuDeviceGetUuid_v2" as GetUuid,
    old_device_uuid = "cuDeviceGetUuid" as GetUuid,
    device_memory = "cuDeviceTotalMem_v2" as unsafe extern "C" fn(*mut u64, c_int) -> CuResult,
    attribute = "cuDeviceGetAttribute" as unsafe extern "C" fn(*mut c_int, Attribute, c_int) -> CuResult,
    function_name = "cuFuncGetName" as GetName,
    kernel_name = "cuKernelGetName" as GetName,
    is_capturing = "cuStreamIsCapturing" as unsafe extern "C" fn(Handle, *mut c_int) -> CuResult,
    context = "cuCtxGetCurrent" as unsafe extern "C" fn(*mut Handle) -> CuResult,
    set_context = "cuCtxSetCurrent" as unsafe extern "C" fn(Handle) -> CuResult,
    synchronize = "cuCtxSynchronize" as unsafe extern "C" fn() -> CuResult,
    context_device = "cuCtxGetDevice" as unsafe extern "C" fn(*mut c_int) -> CuResult,
    primary_state = "cuDevicePrimaryCtxGetState" as unsafe extern "C" fn(c_int, *mut u32, *mut c_int) -> CuResult,
    context_id = "cuCtxGetId" as GetId,
    stream_id = "cuStreamGetId" as GetId,
}

/// The value that a successful call wrote.
pub fn ask<F, T>(function: Option<F>, mut answer: T, call: impl FnOnce(F, *mut T) -> CuResult) -> Option<T> {
    (call(function?, &mut answer) == 0).then_some(answer)
}

impl Driver {
    pub fn version(&self) -> Option<u32> {
        // SAFETY: the call only writes its answer.
        ask(self.version, 0, |f, out| unsafe { f(out) }).map(|version| version as u32)
    }

    /// Empty if the driver has no name for it.
    pub fn name_of_error(&self, result: CuResult) -> String {
        // SAFETY: the call only writes its answer, which is a static string.
        let name = unsafe { c_bytes(ask(self.error_name, null(), |f, out| f(result, out)).unwrap_or(null())) };
        name.escape_ascii().to_string()
    }

    pub fn error_name(&self, result: CuResult) -> String {
        format!("error {result} {}", self.name_of_error(result)).trim_end().to_owned()
    }

    /// `None` until `cuInit` has finished.
    pub fn device_count(&self) -> Option<c_int> {
        // SAFETY: the call only writes its answer.
        ask(self.device_count, 0, |f, out| unsafe { f(out) })
    }

    pub fn devices(&self) -> Option<Vec<Device>> {
        (0..self.device_count()?).map(|ordinal| self.describe(ordinal)).collect()
    }

    /// The calling thread's context.
    pub fn context(&self) -> Option<Handle> {
        // SAFETY: the call only writes its answer.
        ask(self.context, null_mut(), |f, out| unsafe { f(out) }).filter(|context| !context.is_null())
    }

    pub fn has_primary_context(&self, device: c_int) -> Option<bool> {
        // SAFETY: the call only writes its two answers.
        ask(self.primary_state, 0, |f, out| unsafe { f(device, &mut 0, out) }).map(|is_active| is_active != 0)
    }

    /// The device of the calling thread's context.
    pub fn device_of_context(&self) -> Option<u32> {
        // SAFETY: the call only writes its answer.
        ask(self.context_device, 0, |f, out| unsafe { f(out) }).map(|device| device as u32)
    }

    /// Returns the current context's sticky error, which `cuCtxGetDevice` does not report.
    pub fn context_status(&self) -> CuResult {
        // SAFETY: the call only writes its answer. It does not wait for the GPU, and leaves any capture intact.
        self.is_capturing.map_or(0, |f| unsafe { f(null_mut(), &mut 0) })
    }

    /// Makes the context current on one of the library's own threads.
    ///
    /// # Safety
    /// `context` is live, or null for none.
    pub unsafe fn adopt(&self, context: Handle) -> bool {
        // SAFETY: the caller's promise.
        self.set_context.is_some_and(|f| unsafe { f(context) } == 0)
    }

    /// Waits for the calling thread's context. Only counters do that.
    pub fn synchronize(&self) -> bool {
        // SAFETY: the call has no arguments.
        self.synchronize.is_some_and(|f| unsafe { f() } == 0)
    }

    /// From CUDA 12, a number that no other context of the process ever has.
    ///
    /// # Safety
    /// `context` is a live context, or a primary one.
    pub unsafe fn context_id(&self, context: Handle) -> Option<u64> {
        // SAFETY: the caller's promise.
        ask(self.context_id, 0, |f, out| unsafe { f(context, out) })
    }

    /// Where work runs that the calling thread sends to the stream.
    ///
    /// # Safety
    /// `stream` is a live stream.
    pub unsafe fn place(&self, stream: Handle) -> Option<Place> {
        // SAFETY: the caller's promise, and each call only writes its answer.
        unsafe {
            Some(Place {
                device: self.device_of_context()?,
                context: self.context_id(self.context()?).unwrap_or(0) as u32,
                stream: ask(self.stream_id, 0, |f, out| f(stream, out)).unwrap_or(0) as u32,
            })
        }
    }

    fn describe(&self, ordinal: c_int) -> Option<Device> {
        // SAFETY: each call only writes its answer, which has the size that the call is told or expects.
        unsafe {
            let device = ask(self.device, 0, |f, out| f(out, ordinal))?;
            let name = ask(self.device_name, [0; 256], |f, out| f(out, 255, device))?;
            let attribute = |which| ask(self.attribute, 0, |f, out| f(out, which, device)).map(|value| value as u32);
            Some(Device {
                ordinal: ordinal as u32,
                name: String::from_utf8_lossy(c_bytes(name.as_ptr().cast())).into_owned(),
                // Only the newer call tells the MIG instances of one GPU apart.
                uuid: ask(self.device_uuid.or(self.old_device_uuid), [0; 16], |f, out| f(out, device)),
                capability: attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
                    .zip(attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)),
                multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                clock_khz: attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE),
                memory_bytes: ask(self.device_memory, 0, |f, out| f(out, device)),
                memory_clock_khz: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE),
                memory_bus_bits: attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH),
            })
        }
    }

    /// Whether [`Driver::kernel_name`] can work, which it does from CUDA 12.3.
    pub fn names_kernels(&self) -> bool {
        self.function_name.is_some()
    }

    /// # Safety
    /// `function` is a `CUfunction` or a `CUkernel` that stays loaded for `'a`.
    pub unsafe fn kernel_name<'a>(&self, function: Handle) -> Option<&'a [u8]> {
        // SAFETY: the name lives as long as the handle. Each call refuses a handle of the other type, which is how
        // the driver behaves; cuda.h does not say.
        let name = |getter: Option<GetName>| unsafe { Some(c_bytes(ask(getter, null(), |f, out| f(out, function))?)) };
        name(self.function_name).or_else(|| name(self.kernel_name))
    }

    /// Whether work sent to the stream goes into a graph instead of running. `None` if it cannot take work.
    ///
    /// # Safety
    /// `stream` is one that the program launches on.
    pub unsafe fn is_capturing(&self, stream: Handle) -> Option<bool> {
        // SAFETY: the caller's promise.
        ask(self.is_capturing, 0, |f, out| unsafe { f(stream, out) }).map(|status| status != 0)
    }
}

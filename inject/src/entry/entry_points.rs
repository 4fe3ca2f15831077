//! The driver's functions that are hooked, and the three ways to reach each: directly, by `dlsym` and by
//! `cuGetProcAddress`.
//!
//! The driver hands out different functions under one name, by version and by default stream. Each gets a trampoline
//! of its own, so that the very function that was asked for is called.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use cudarc::driver::sys::{CUdriverProcAddress_flags, CUlaunchConfig, CUresult};

use crate::cuda::{
    CuResult, DriverCall, Graph, Handle, Launch, MemoryFunction, NewParameters, Node, StreamFunction, is_per_thread,
};
use crate::graphs::Update;
use crate::os::symbol::{Cached, c_name};
use crate::os::{SavedErrno, c_bytes, symbol};
use crate::recorder::guard;
use crate::session::driver_calls::{ContextEnd, then};
use crate::session::{allocations, driver_calls, graph_calls, launch, sampled_calls, stream_calls};
use crate::start;

/// Trampolines for each signature and default stream. Real drivers need a few; a function beyond them goes unhooked.
const SLOTS: usize = 8;

pub struct Hook {
    pub name: &'static CStr,
    reals: &'static [[AtomicUsize; SLOTS]; 2],
    trampoline: fn(per_thread: bool, slot: usize) -> usize,
}

impl Hook {
    pub fn named(name: &[u8]) -> Option<&'static Self> {
        if !name.starts_with(b"cu") {
            return None;
        }
        HOOKS.iter().copied().flatten().find(|hook| hook.name.to_bytes() == name)
    }

    fn second_version(name: &[u8]) -> Option<&'static Self> {
        HOOKS.iter().copied().flatten().find(|hook| hook.name.to_bytes().strip_suffix(b"_v2") == Some(name))
    }

    /// Whether the null stream is the thread's own in the function of this name.
    pub fn is_per_thread(&self) -> bool {
        is_per_thread(self.name.to_bytes())
    }

    /// What to hand to the program in place of `real`. The same function always gets the same stand-in.
    pub fn wrap(&self, real: usize, per_thread: bool) -> usize {
        if real == 0 || symbol::is_ours(real) {
            return real;
        }
        let claim =
            |slot: &AtomicUsize| slot.compare_exchange(0, real, AcqRel, Acquire).map_or_else(|r| r == real, |_| true);
        let slot = self.reals[usize::from(per_thread)].iter().position(claim);
        slot.map_or(real, |slot| (self.trampoline)(per_thread, slot))
    }
}

/// Makes a call that sample mode records. The arguments may be left out where [`DriverCall`] reads none.
macro_rules! sampled {
    ($symbol:literal, $real:expr) => {
        sampled!($symbol, $real, false, [])
    };
    ($symbol:literal, $real:expr, $per_thread:expr, $arguments:expr) => {
        sampled_calls::around(const { DriverCall::find($symbol).unwrap() }, &$arguments, $per_thread, $real)
    };
}

/// `$body` sees the arguments, `$real`, which makes the real call, `$per_thread`, and if it asks the real `$function`.
macro_rules! hooks {
    (sampled { $($group:ident: $($name:ident)|+ => $symbol:literal;)* } $($others:tt)*) => {
        hooks! {
            $($group: $($name)|+, (a: u64, b: u64, c: u64, d: u64, e: u64, f: u64)
                => |real, per_thread| sampled!($symbol, real, per_thread, [a, b, c, d, e, f]);)*
            $($others)*
        }
    };
    ($($group:ident: $($name:ident)|+, $arguments:tt => |$real:ident, $per_thread:pat_param $(, $function:ident)?| $body:expr;)*) => {
        static HOOKS: &[&[Hook]] = &[$(&$group::HOOKS),*];
        $(mod $group {
            use super::*;

            static REALS: [[AtomicUsize; SLOTS]; 2] = [const { [const { AtomicUsize::new(0) }; SLOTS] }; 2];
            pub static HOOKS: [Hook; [$(stringify!($name)),+].len()] =
                [$(Hook { name: c_name(concat!(stringify!($name), "\0")), reals: &REALS, trampoline }),+];

            hooks!(@group $arguments $real, $per_thread, [$($function)?] $body);
            $(hooks!(@export $name $arguments);)+
        })*
    };
    (@group ($($argument:ident: $type:ty),*) $real:ident, $per_thread:pat_param, [$($function:ident)?] $body:expr) => {
        #[allow(clippy::too_many_arguments, unused_unsafe)]
        #[inline(never)]
        unsafe fn hook(address: usize, $per_thread: bool, $($argument: $type),*) -> CuResult {
            // SAFETY: the address is the driver's function of this signature, and the arguments are the program's. A
            // body reads through them only what the driver reads too.
            unsafe {
                let function = std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) -> CuResult>(address);
                let $real = || function($($argument),*);
                $(let $function = function;)?
                $body
            }
        }

        fn trampoline(per_thread: bool, slot: usize) -> usize {
            unsafe extern "C" fn call<const PER_THREAD: bool, const SLOT: usize>($($argument: $type),*) -> CuResult {
                // SAFETY: a trampoline is handed out only once its slot is filled.
                unsafe { hook(REALS[usize::from(PER_THREAD)][SLOT].load(Acquire), PER_THREAD, $($argument),*) }
            }
            fn table<const P: bool>() -> [unsafe extern "C" fn($($type),*) -> CuResult; SLOTS] {
                [call::<P, 0>, call::<P, 1>, call::<P, 2>, call::<P, 3>, call::<P, 4>, call::<P, 5>, call::<P, 6>, call::<P, 7>]
            }
            (if per_thread { table::<true>() } else { table::<false>() })[slot] as usize
        }
    };
    (@export $name:ident ($($argument:ident: $type:ty),*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> CuResult {
            static REAL: Cached = Cached::new();
            match REAL.get(|| find_for_export(c_name(concat!(stringify!($name), "\0")))) {
                0 => CUresult::CUDA_ERROR_NOT_FOUND as CuResult,
                // SAFETY: the address is the driver's function of this name.
                real => unsafe { hook(real, is_per_thread(stringify!($name).as_bytes()), $($argument),*) },
            }
        }
    };
}

#[cold]
fn find_for_export(name: &CStr) -> usize {
    let _errno = SavedErrno::new();
    symbol::in_driver(name)
}

hooks! {
    // Only sample mode follows these. None has more than six arguments, and each reads only those that it has.
    sampled {
        memcpy_dtod: cuMemcpyDtoD_v2 | cuMemcpyDtoD_v2_ptds => "cuMemcpyDtoD";
        memcpy_dtodasync: cuMemcpyDtoDAsync_v2 | cuMemcpyDtoDAsync_v2_ptsz => "cuMemcpyDtoDAsync";
        memcpy_peer: cuMemcpyPeer | cuMemcpyPeer_ptds => "cuMemcpyPeer";
        memcpy_peer_async: cuMemcpyPeerAsync | cuMemcpyPeerAsync_ptsz => "cuMemcpyPeerAsync";
        memcpy_dtoa: cuMemcpyDtoA_v2 | cuMemcpyDtoA_v2_ptds => "cuMemcpyDtoA";
        memcpy_atod: cuMemcpyAtoD_v2 | cuMemcpyAtoD_v2_ptds => "cuMemcpyAtoD";
        memcpy_atoa: cuMemcpyAtoA_v2 | cuMemcpyAtoA_v2_ptds => "cuMemcpyAtoA";
        memcpy_htoa: cuMemcpyHtoA_v2 | cuMemcpyHtoA_v2_ptds => "cuMemcpyHtoA";
        memcpy_htoaasync: cuMemcpyHtoAAsync_v2 | cuMemcpyHtoAAsync_v2_ptsz => "cuMemcpyHtoAAsync";
        memcpy_atoh: cuMemcpyAtoH_v2 | cuMemcpyAtoH_v2_ptds => "cuMemcpyAtoH";
        memcpy_atohasync: cuMemcpyAtoHAsync_v2 | cuMemcpyAtoHAsync_v2_ptsz => "cuMemcpyAtoHAsync";
        memcpy_2d: cuMemcpy2D_v2 | cuMemcpy2D_v2_ptds => "cuMemcpy2D";
        memcpy_2dunaligned: cuMemcpy2DUnaligned_v2 | cuMemcpy2DUnaligned_v2_ptds => "cuMemcpy2DUnaligned";
        memcpy_2dasync: cuMemcpy2DAsync_v2 | cuMemcpy2DAsync_v2_ptsz => "cuMemcpy2DAsync";
        memcpy_3d: cuMemcpy3D_v2 | cuMemcpy3D_v2_ptds => "cuMemcpy3D";
        memcpy_3dasync: cuMemcpy3DAsync_v2 | cuMemcpy3DAsync_v2_ptsz => "cuMemcpy3DAsync";
        memcpy_3dpeer: cuMemcpy3DPeer | cuMemcpy3DPeer_ptds => "cuMemcpy3DPeer";
        memcpy_3dpeer_async: cuMemcpy3DPeerAsync | cuMemcpy3DPeerAsync_ptsz => "cuMemcpy3DPeerAsync";
        memset_d8: cuMemsetD8_v2 | cuMemsetD8_v2_ptds => "cuMemsetD8";
        memset_d8async: cuMemsetD8Async | cuMemsetD8Async_ptsz => "cuMemsetD8Async";
        memset_d2d8: cuMemsetD2D8_v2 | cuMemsetD2D8_v2_ptds => "cuMemsetD2D8";
        memset_d2d8async: cuMemsetD2D8Async | cuMemsetD2D8Async_ptsz => "cuMemsetD2D8Async";
        memset_d16: cuMemsetD16_v2 | cuMemsetD16_v2_ptds => "cuMemsetD16";
        memset_d16async: cuMemsetD16Async | cuMemsetD16Async_ptsz => "cuMemsetD16Async";
        memset_d2d16: cuMemsetD2D16_v2 | cuMemsetD2D16_v2_ptds => "cuMemsetD2D16";
        memset_d2d16async: cuMemsetD2D16Async | cuMemsetD2D16Async_ptsz => "cuMemsetD2D16Async";
        memset_d32: cuMemsetD32_v2 | cuMemsetD32_v2_ptds => "cuMemsetD32";
        memset_d32async: cuMemsetD32Async | cuMemsetD32Async_ptsz => "cuMemsetD32Async";
        memset_d2d32: cuMemsetD2D32_v2 | cuMemsetD2D32_v2_ptds => "cuMemsetD2D32";
        memset_d2d32async: cuMemsetD2D32Async | cuMemsetD2D32Async_ptsz => "cuMemsetD2D32Async";
        batch_3d: cuMemcpy3DBatchAsync | cuMemcpy3DBatchAsync_ptsz => "cuMemcpy3DBatchAsync";
        batch_3d_2: cuMemcpy3DBatchAsync_v2 | cuMemcpy3DBatchAsync_v2_ptsz => "cuMemcpy3DBatchAsync_v2";
        prefetch: cuMemPrefetchAsync | cuMemPrefetchAsync_ptsz | cuMemPrefetchAsync_v2 | cuMemPrefetchAsync_v2_ptsz
            => "cuMemPrefetchAsync";
        allocate_host: cuMemAllocHost_v2 => "cuMemAllocHost";
        host_allocate: cuMemHostAlloc => "cuMemHostAlloc";
        free_host: cuMemFreeHost => "cuMemFreeHost";
        register_host: cuMemHostRegister | cuMemHostRegister_v2 => "cuMemHostRegister";
        unregister_host: cuMemHostUnregister => "cuMemHostUnregister";
        module_file: cuModuleLoad => "cuModuleLoad";
    }
    batch: cuMemcpyBatchAsync | cuMemcpyBatchAsync_ptsz, (a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64, i: u64)
        => |real, per_thread| sampled!("cuMemcpyBatchAsync", real, per_thread, [a, b, c, d, e, f, g, h, i]);
    batch_2: cuMemcpyBatchAsync_v2 | cuMemcpyBatchAsync_v2_ptsz, (a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64)
        => |real, per_thread| sampled!("cuMemcpyBatchAsync_v2", real, per_thread, [a, b, c, d, e, f, g, h]);
    library_file: cuLibraryLoadFromFile, (a: u64, b: u64, c: u64, d: u64, e: u64, f: u64, g: u64, h: u64)
        => |real, _| sampled!("cuLibraryLoadFromFile", real);

    kernel: cuLaunchKernel | cuLaunchKernel_ptsz,
        (function: Handle, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint, shared: c_uint,
         stream: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void)
        => |real, per_thread| launch::around(per_thread, real, || {
            Some(Launch::of_kernel(function, [gx, gy, gz], [bx, by, bz], shared, stream))
        });
    cooperative: cuLaunchCooperativeKernel | cuLaunchCooperativeKernel_ptsz,
        (function: Handle, gx: c_uint, gy: c_uint, gz: c_uint, bx: c_uint, by: c_uint, bz: c_uint, shared: c_uint,
         stream: Handle, parameters: *mut *mut c_void)
        => |real, per_thread| launch::around(per_thread, real, || {
            Some(Launch::of_kernel(function, [gx, gy, gz], [bx, by, bz], shared, stream))
        });
    extended: cuLaunchKernelEx | cuLaunchKernelEx_ptsz,
        (config: *const CUlaunchConfig, function: Handle, parameters: *mut *mut c_void, extra: *mut *mut c_void)
        => |real, per_thread| launch::around(per_thread, real, || Launch::of_config(function, config));
    graph: cuGraphLaunch | cuGraphLaunch_ptsz, (graph: Handle, stream: Handle)
        => |_real, per_thread, launch| launch::around_graph(per_thread, |graph| launch(graph, stream), graph, stream);

    // Where signatures differ, the six words that both architectures pass in registers are handed on unread.
    begin_capture: cuStreamBeginCapture | cuStreamBeginCapture_ptsz | cuStreamBeginCapture_v2
        | cuStreamBeginCapture_v2_ptsz | cuStreamBeginCaptureToGraph | cuStreamBeginCaptureToGraph_ptsz
        | cuStreamBeginRecaptureToGraph | cuStreamBeginRecaptureToGraph_ptsz,
        (a: usize, b: usize, c: usize, d: usize, e: usize, f: usize) => |real, _| driver_calls::begin_capture(real);
    end_capture: cuStreamEndCapture | cuStreamEndCapture_ptsz, (stream: Handle, graph: *mut Handle)
        => |real, _| driver_calls::end_capture(real());
    add_kernel_node: cuGraphAddKernelNode | cuGraphAddKernelNode_v2 | cuGraphAddChildGraphNode,
        (out: *mut Node, graph: Handle, c: usize, d: usize, e: usize)
        => |real, _| graph_calls::node_added(real(), Graph::of_program(graph), || *out);
    add_other_node: cuGraphAddMemcpyNode | cuGraphAddMemsetNode | cuGraphAddNode | cuGraphAddNode_v2,
        (out: *mut Node, graph: Handle, c: usize, d: usize, e: usize, f: usize)
        => |real, _| graph_calls::node_added(real(), Graph::of_program(graph), || *out);
    instantiate: cuGraphInstantiate | cuGraphInstantiate_v2 | cuGraphInstantiateWithFlags | cuGraphInstantiateWithParams
        | cuGraphInstantiateWithParams_ptsz,
        (out: *mut Handle, source: Handle, c: usize, d: usize, e: usize)
        => |real, _| driver_calls::instantiate(real, Graph::of_program(source), || *out);
    update: cuGraphExecUpdate | cuGraphExecUpdate_v2, (graph: Handle, source: Handle, c: usize, d: usize)
        => |real, _| graph_calls::updated(driver_calls::build_graph(real), graph, Update::Whole(Graph::of_program(source)));
    // The other calls of this family set nodes that run no GPU work, and that no graph with a clone has.
    set_kernel_node: cuGraphExecKernelNodeSetParams | cuGraphExecKernelNodeSetParams_v2,
        (graph: Handle, node: Node, new: *const c_void)
        => |real, _| graph_calls::updated(real(), graph, Update::Parameters(node, NewParameters::Kernel(new)));
    set_copy_node: cuGraphExecMemcpyNodeSetParams, (graph: Handle, node: Node, new: *const c_void, context: Handle)
        => |real, _| graph_calls::updated(real(), graph, Update::Parameters(node, NewParameters::Copy(new, context)));
    set_memset_node: cuGraphExecMemsetNodeSetParams, (graph: Handle, node: Node, new: *const c_void, context: Handle)
        => |real, _| graph_calls::updated(real(), graph, Update::Parameters(node, NewParameters::Memset(new, context)));
    set_any_node: cuGraphExecNodeSetParams, (graph: Handle, node: Node, new: *const c_void)
        => |real, _| graph_calls::updated(real(), graph, Update::Parameters(node, NewParameters::Any(new)));
    set_child_node: cuGraphExecChildGraphNodeSetParams, (graph: Handle, node: Node, child: Handle)
        => |real, _| graph_calls::updated(real(), graph, Update::ChildGraph(node, Graph::of_program(child)));
    enable_node: cuGraphNodeSetEnabled, (graph: Handle, node: Node, is_enabled: c_uint)
        => |real, _| graph_calls::updated(real(), graph, Update::Enabled(node, is_enabled != 0));
    destroy_executable: cuGraphExecDestroy, (graph: Handle) => |real, _| graph_calls::destroy_executable(graph, real);
    destroy_graph: cuGraphDestroy, (graph: Handle)
        => |real, _| graph_calls::destroy_source(Graph::of_program(graph), real);

    module: cuModuleLoadData | cuModuleLoadDataEx | cuModuleLoadFatBinary,
        (out: *mut Handle, image: *const u8, c: usize, d: usize, e: usize)
        => |real, _| then(sampled!("cuModuleLoadData", real), |session| driver_calls::scan(session, image));
    library: cuLibraryLoadData,
        (out: *mut Handle, image: *const u8, jit: Handle, jit_values: Handle, jit_count: c_uint, options: Handle,
         values: Handle, count: c_uint)
        => |real, _| then(sampled!("cuLibraryLoadData", real), |session| driver_calls::scan(session, image));

    init: cuInit, (flags: c_uint) => |real, _| {
        let result = real();
        guard::enter(|thread| start::after_init(result, thread));
        result
    };
    profiler_start: cuProfilerStart, () => |real, _| then(real(), |session| session.follow_program(true));
    profiler_stop: cuProfilerStop, () => |real, _| then(real(), driver_calls::stop_profiling);

    get_address: cuGetProcAddress, (name: *const c_char, out: *mut usize, version: c_int, flags: u64)
        => |real, _| wrap_answer(real(), name, out, version, flags);
    get_address_2: cuGetProcAddress_v2, (name: *const c_char, out: *mut usize, version: c_int, flags: u64, status: Handle)
        => |real, _| wrap_answer(real(), name, out, version, flags);

    by_name: cuModuleGetFunction | cuLibraryGetKernel, (out: *mut Handle, owner: Handle, name: *const c_char)
        => |real, _| then(real(), |session| driver_calls::name_kernel(session, *out, c_bytes(name)));
    by_kernel: cuKernelGetFunction, (out: *mut Handle, kernel: Handle)
        => |real, _| then(real(), |session| driver_calls::alias_kernel(session, *out, kernel));
    unload: cuModuleUnload | cuLibraryUnload, (owner: Handle)
        => |real, _| then(real(), |session| session.recorder.kernel_names.forget_handles());
    destroy: cuCtxDestroy | cuCtxDestroy_v2 | cuCtxDetach | cuGreenCtxDestroy, (context: Handle)
        => |real, _| driver_calls::end_context(ContextEnd::Destroy(context), real);
    reset: cuDevicePrimaryCtxReset | cuDevicePrimaryCtxReset_v2, (device: c_int)
        => |real, _| driver_calls::end_context(ContextEnd::Reset(device), real);
    release: cuDevicePrimaryCtxRelease | cuDevicePrimaryCtxRelease_v2, (device: c_int)
        => |real, _| driver_calls::end_context(ContextEnd::Release(device), real);

    allocate: cuMemAlloc_v2, (out: u64, bytes: u64)
        => |real, _| allocations::around(MemoryFunction::Allocate, &[out, bytes], || sampled!("cuMemAlloc", real));
    allocate_managed: cuMemAllocManaged, (out: u64, bytes: u64, flags: u64)
        => |real, _| allocations::around(MemoryFunction::Allocate, &[out, bytes], || sampled!("cuMemAllocManaged", real));
    allocate_pitched: cuMemAllocPitch_v2, (out: u64, pitch: u64, width: u64, height: u64, element: c_uint)
        => |real, _| allocations::around(MemoryFunction::AllocatePitched, &[out, pitch, width, height], || sampled!("cuMemAllocPitch", real));
    allocate_in_stream: cuMemAllocAsync | cuMemAllocAsync_ptsz, (out: u64, bytes: u64, stream: u64)
        => |real, _| allocations::around(MemoryFunction::AllocateInStream, &[out, bytes], || sampled!("cuMemAllocAsync", real));
    allocate_from_pool: cuMemAllocFromPoolAsync | cuMemAllocFromPoolAsync_ptsz, (out: u64, bytes: u64, pool: u64, stream: u64)
        => |real, _| allocations::around(MemoryFunction::AllocateInStream, &[out, bytes], || sampled!("cuMemAllocFromPoolAsync", real));
    free: cuMemFree_v2, (pointer: u64) => |real, _| {
        allocations::around(MemoryFunction::Free, &[pointer], || stream_calls::around(StreamFunction::FREE, &[], false, real))
    };
    free_in_stream: cuMemFreeAsync | cuMemFreeAsync_ptsz, (pointer: u64, b: u64)
        => |real, _| allocations::around(MemoryFunction::Free, &[pointer], || sampled!("cuMemFreeAsync", real));
    create_handle: cuMemCreate, (out: u64, bytes: u64, properties: u64, flags: u64)
        => |real, _| allocations::around(MemoryFunction::Create, &[out, bytes, properties], || sampled!("cuMemCreate", real));
    retain_handle: cuMemRetainAllocationHandle, (out: u64, pointer: u64)
        => |real, _| allocations::around(MemoryFunction::Retain, &[out], real);
    release_handle: cuMemRelease, (handle: u64)
        => |real, _| allocations::around(MemoryFunction::Release, &[handle], || sampled!("cuMemRelease", real));
    map: cuMemMap, (pointer: u64, bytes: u64, offset: u64, handle: u64, flags: u64)
        => |real, _| allocations::around(MemoryFunction::Map, &[pointer, bytes, offset, handle], || sampled!("cuMemMap", real));
    unmap: cuMemUnmap, (pointer: u64, bytes: u64)
        => |real, _| allocations::around(MemoryFunction::Unmap, &[pointer, bytes], || sampled!("cuMemUnmap", real));

    // None of these has more than four arguments, and each reads only those that it has.
    synchronize_stream: cuStreamSynchronize | cuStreamSynchronize_ptsz, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::SYNCHRONIZE_STREAM, &[a, b, c, d], per_thread, real);
    synchronize_context: cuCtxSynchronize, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::SYNCHRONIZE_CONTEXT, &[a, b, c, d], per_thread, real);
    synchronize_given_context: cuCtxSynchronize_v2, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::SYNCHRONIZE_GIVEN_CONTEXT, &[a, b, c, d], per_thread, real);
    synchronize_event: cuEventSynchronize, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::SYNCHRONIZE_EVENT, &[a, b, c, d], per_thread, real);
    copy: cuMemcpy | cuMemcpy_ptds, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::COPY, &[a, b, c, d], per_thread, real);
    upload: cuMemcpyHtoD_v2 | cuMemcpyHtoD_v2_ptds, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::UPLOAD, &[a, b, c, d], per_thread, real);
    download: cuMemcpyDtoH_v2 | cuMemcpyDtoH_v2_ptds, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::DOWNLOAD, &[a, b, c, d], per_thread, real);
    copy_async: cuMemcpyAsync | cuMemcpyAsync_ptsz, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::COPY_ASYNC, &[a, b, c, d], per_thread, real);
    upload_async: cuMemcpyHtoDAsync_v2 | cuMemcpyHtoDAsync_v2_ptsz, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::UPLOAD_ASYNC, &[a, b, c, d], per_thread, real);
    download_async: cuMemcpyDtoHAsync_v2 | cuMemcpyDtoHAsync_v2_ptsz, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::DOWNLOAD_ASYNC, &[a, b, c, d], per_thread, real);
    query_stream: cuStreamQuery | cuStreamQuery_ptsz, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::QUERY_STREAM, &[a, b, c, d], per_thread, real);
    query_event: cuEventQuery, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::QUERY_EVENT, &[a, b, c, d], per_thread, real);
    record_event: cuEventRecord | cuEventRecord_ptsz, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::RECORD_EVENT, &[a, b, c, d], per_thread, real);
    record_event_with_flags: cuEventRecordWithFlags | cuEventRecordWithFlags_ptsz, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::RECORD_EVENT_WITH_FLAGS, &[a, b, c, d], per_thread, real);
    wait_for_event: cuStreamWaitEvent | cuStreamWaitEvent_ptsz, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::WAIT_FOR_EVENT, &[a, b, c, d], per_thread, real);
    destroy_stream: cuStreamDestroy | cuStreamDestroy_v2, (a: u64, b: u64, c: u64, d: u64)
        => |real, per_thread| stream_calls::around(StreamFunction::DESTROY_STREAM, &[a, b, c, d], per_thread, real);
}

/// # Safety
/// The arguments are those of a call of `cuGetProcAddress` that returned `result`.
unsafe fn wrap_answer(result: CuResult, name: *const c_char, out: *mut usize, version: c_int, flags: u64) -> CuResult {
    const PER_THREAD: u64 = CUdriverProcAddress_flags::CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM as u64;
    if result == 0 {
        // SAFETY: the driver has read the name and written the answer.
        let (name, out) = unsafe { (c_bytes(name), &mut *out) };
        let name: &[u8] = match name {
            // It is asked for itself too, and has had one more argument since CUDA 12.
            b"cuGetProcAddress" if version >= 12000 => b"cuGetProcAddress_v2",
            // Where only the second version is hooked, the first has 32-bit sizes.
            _ if name.starts_with(b"cuMem") && version >= 3020 && Hook::named(name).is_none() => {
                Hook::second_version(name).map_or(name, |hook| hook.name.to_bytes())
            }
            // These have one argument fewer since CUDA 13.
            b"cuMemcpyBatchAsync" if version >= 13000 => b"cuMemcpyBatchAsync_v2",
            b"cuMemcpy3DBatchAsync" if version >= 13000 => b"cuMemcpy3DBatchAsync_v2",
            // It takes a context since CUDA 13.
            b"cuCtxSynchronize" if version >= 13000 => b"cuCtxSynchronize_v2",
            _ => name,
        };
        if let Some(hook) = Hook::named(name) {
            *out = hook.wrap(*out, flags & PER_THREAD != 0);
        }
    }
    result
}

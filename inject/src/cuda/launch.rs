//! The arguments of a kernel or graph launch.

use cudarc::driver::sys::{CUlaunchAttributeID, CUlaunchConfig};

use super::driver::Handle;

/// `CU_STREAM_LEGACY` and `CU_STREAM_PER_THREAD`.
const LEGACY_STREAM: Handle = 1 as Handle;
pub const PER_THREAD_STREAM: Handle = 2 as Handle;

/// Gives each default stream one handle: null for the legacy stream, and [`PER_THREAD_STREAM`].
#[inline]
pub fn resolve_stream(stream: Handle, per_thread: bool) -> Handle {
    match stream {
        LEGACY_STREAM => std::ptr::null_mut(),
        _ if per_thread && stream.is_null() => PER_THREAD_STREAM,
        _ => stream,
    }
}

#[derive(Clone, Copy)]
pub struct Launch {
    pub stream: Handle,
    /// A function, or an executable graph.
    pub target: Handle,
    pub is_graph: bool,
    /// It may start before the kernel in front of it has ended, which anything between the two would prevent.
    pub is_programmatic: bool,
    /// This replay takes longer than others, because of the instrumented clone of its graph, and must not be timed.
    pub is_slowed: bool,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
}

impl Launch {
    #[inline]
    pub fn of_kernel(target: Handle, grid: [u32; 3], block: [u32; 3], shared: u32, stream: Handle) -> Self {
        Self { stream, target, is_graph: false, is_programmatic: false, is_slowed: false, grid, block, shared }
    }

    /// # Safety
    /// `config` is null, or is one that the program passes to the driver.
    #[inline]
    pub unsafe fn of_config(function: Handle, config: *const CUlaunchConfig) -> Option<Self> {
        const PROGRAMMATIC: u32 = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION as u32;
        // SAFETY: the driver reads the same memory. An attribute's id is read as a number, as a newer driver has more
        // of them, and the value of this one is an int.
        let (config, is_programmatic) = unsafe {
            let config = config.as_ref()?;
            let count = if config.attrs.is_null() { 0 } else { config.numAttrs as usize };
            let is_programmatic = (0..count).map(|index| config.attrs.add(index)).any(|attribute| {
                *attribute.cast::<u32>() == PROGRAMMATIC && *(&raw const (*attribute).value).cast::<i32>() != 0
            });
            (config, is_programmatic)
        };
        let grid = [config.gridDimX, config.gridDimY, config.gridDimZ];
        let block = [config.blockDimX, config.blockDimY, config.blockDimZ];
        Some(Self {
            is_programmatic,
            ..Self::of_kernel(function, grid, block, config.sharedMemBytes, config.hStream.cast())
        })
    }

    #[inline]
    pub fn of_graph(target: Handle, stream: Handle) -> Self {
        Self { is_graph: true, ..Self::of_kernel(target, [0; 3], [0; 3], 0, stream) }
    }
}

//! The driver's calls that allocate and free GPU memory, and its questions about memory.

use std::ffi::c_int;
use std::ptr::null_mut;

use cudarc::driver::sys::{CUmemAllocationProp, CUmemLocationType, CUmemPool_attribute, CUresult};

use super::driver::{CuResult, Handle, ask, functions};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MemoryFunction {
    Allocate,
    AllocatePitched,
    AllocateInStream,
    Free,
    Create,
    Retain,
    Release,
    Map,
    Unmap,
}

/// What one call did.
#[derive(Clone, Copy)]
pub enum MemoryOutcome {
    Allocated {
        address: u64,
        bytes: u64,
    },
    AllocatedInStream {
        address: u64,
        bytes: u64,
    },
    Created {
        device: u32,
        handle: u64,
        bytes: u64,
    },
    /// `device` is `None` for that of the thread's context.
    Failed {
        device: Option<u32>,
        bytes: u64,
    },
    Freed {
        address: u64,
    },
    Retained {
        handle: u64,
    },
    Released {
        handle: u64,
    },
    Mapped {
        address: u64,
        handle: u64,
    },
    Unmapped {
        address: u64,
        bytes: u64,
    },
}

impl MemoryFunction {
    /// By a name without its suffixes.
    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "cuMemAlloc" | "cuMemAllocManaged" => Self::Allocate,
            "cuMemAllocPitch" => Self::AllocatePitched,
            "cuMemAllocAsync" | "cuMemAllocFromPoolAsync" => Self::AllocateInStream,
            "cuMemFree" | "cuMemFreeAsync" => Self::Free,
            "cuMemCreate" => Self::Create,
            "cuMemRetainAllocationHandle" => Self::Retain,
            "cuMemRelease" => Self::Release,
            "cuMemMap" => Self::Map,
            "cuMemUnmap" => Self::Unmap,
            _ => return None,
        })
    }

    /// A free is known before the call, and must be recorded before it, as another thread may get the address at once.
    ///
    /// # Safety
    /// `arguments` points to the arguments of a call of this function, one word each.
    pub unsafe fn before(self, arguments: *const u64) -> Option<MemoryOutcome> {
        // SAFETY: each function has the arguments that are read for it.
        let argument = |index| unsafe { *arguments.add(index) };
        match self {
            Self::Free if argument(0) != 0 => Some(MemoryOutcome::Freed { address: argument(0) }),
            Self::Release => Some(MemoryOutcome::Released { handle: argument(0) }),
            Self::Unmap => Some(MemoryOutcome::Unmapped { address: argument(0), bytes: argument(1) }),
            _ => None,
        }
    }

    /// # Safety
    /// `arguments` points to the arguments, one word each, of a call of this function that returned `result`.
    pub unsafe fn after(self, arguments: *const u64, result: CuResult) -> Option<MemoryOutcome> {
        let has_failed = result == CUresult::CUDA_ERROR_OUT_OF_MEMORY as CuResult;
        if result != 0 && !has_failed {
            return None;
        }
        // SAFETY: each function has the arguments that are read for it. The driver has checked the pointers among them,
        // and after a success has written the answers that they point to.
        unsafe {
            let argument = |index| *arguments.add(index);
            let answer = |index| *(argument(index) as *const u64);
            let failure = |bytes| MemoryOutcome::Failed { device: None, bytes };
            Some(match self {
                Self::Allocate | Self::AllocateInStream if has_failed => failure(argument(1)),
                Self::Allocate => MemoryOutcome::Allocated { address: answer(0), bytes: argument(1) },
                Self::AllocateInStream => MemoryOutcome::AllocatedInStream { address: answer(0), bytes: argument(1) },
                Self::AllocatePitched if has_failed => failure(argument(2).saturating_mul(argument(3))),
                Self::AllocatePitched => {
                    MemoryOutcome::Allocated { address: answer(0), bytes: answer(1).saturating_mul(argument(3)) }
                }
                Self::Create => {
                    // The location's type is read as a number, as a newer driver has more of them.
                    let location = &raw const (*(argument(2) as *const CUmemAllocationProp)).location;
                    let [kind, device] = *location.cast::<[u32; 2]>();
                    match (kind == CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE as u32, has_failed) {
                        (false, _) => return None,
                        (true, true) => MemoryOutcome::Failed { device: Some(device), bytes: argument(1) },
                        (true, false) => MemoryOutcome::Created { device, handle: answer(0), bytes: argument(1) },
                    }
                }
                Self::Retain if !has_failed => MemoryOutcome::Retained { handle: answer(0) },
                Self::Map if !has_failed => MemoryOutcome::Mapped { address: argument(0), handle: argument(3) },
                Self::Free | Self::Retain | Self::Release | Self::Map | Self::Unmap => return None,
            })
        }
    }
}

functions! {
    MemoryQueries:
    info = "cuMemGetInfo_v2" as unsafe extern "C" fn(*mut u64, *mut u64) -> CuResult,
    pool = "cuDeviceGetMemPool" as unsafe extern "C" fn(*mut Handle, c_int) -> CuResult,
    pool_attribute = "cuMemPoolGetAttribute" as unsafe extern "C" fn(Handle, CUmemPool_attribute, *mut u64) -> CuResult,
}

impl MemoryQueries {
    /// On the GPU of the calling thread's context.
    pub fn free_bytes(&self) -> Option<u64> {
        // SAFETY: the call only writes its two answers.
        ask(self.info, 0, |f, out| unsafe { f(out, &mut 0) })
    }

    /// What the GPU's pool for stream-ordered allocations holds, used or not.
    pub fn pool_bytes(&self, device: u32) -> Option<u64> {
        // SAFETY: each call only writes its answer, and this attribute has 64 bits.
        unsafe {
            let pool = ask(self.pool, null_mut(), |f, out| f(out, device as c_int))?;
            ask(self.pool_attribute, 0, |f, out| {
                f(pool, CUmemPool_attribute::CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, out)
            })
        }
    }
}

//! The arguments of copies and memsets, and the driver's answer to what kind of memory an address is in.

use std::ffi::{c_int, c_uint, c_void};

use cudarc::driver::sys::{
    CUDA_ARRAY3D_DESCRIPTOR, CUDA_MEMCPY3D_BATCH_OP, CUmemcpy3DOperand, CUmemcpy3DOperandType, CUmemorytype,
    CUpointer_attribute,
};
use kerntap_trace::Memory;

use super::driver::{CuResult, Handle, ask, functions};

/// One end of a copy, as the program has declared it.
#[derive(Clone, Copy)]
pub enum Operand {
    Host(u64),
    Device(u64),
    /// The driver tells from the address where it is.
    Unified(u64),
    Array,
}

impl Operand {
    /// From the fields of a 2D or 3D copy. The type is a number, as the driver has not checked it yet.
    pub(super) fn of_type(memory_type: u32, host: u64, device: u64) -> Self {
        match memory_type {
            _ if memory_type == CUmemorytype::CU_MEMORYTYPE_HOST as u32 => Self::Host(host),
            _ if memory_type == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 => Self::Device(device),
            _ if memory_type == CUmemorytype::CU_MEMORYTYPE_ARRAY as u32 => Self::Array,
            _ => Self::Unified(device),
        }
    }
}

#[derive(Clone, Copy)]
pub struct CopyArguments {
    pub to: Operand,
    pub from: Operand,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub enum Transfer {
    Copy(CopyArguments),
    Memset { bytes: u64 },
    Batch(Batch),
}

/// The arrays that the program passes to a batched copy.
#[derive(Clone, Copy)]
pub enum Batch {
    Linear { to: *const u64, from: *const u64, sizes: *const u64, count: usize },
    Boxes { operations: *const CUDA_MEMCPY3D_BATCH_OP, count: usize },
}

impl Batch {
    /// # Safety
    /// The driver has just accepted the batch, and the call has not returned to the program.
    pub unsafe fn copies(self, pointers: &Pointers) -> impl Iterator<Item = CopyArguments> {
        let (Self::Linear { count, .. } | Self::Boxes { count, .. }) = self;
        // SAFETY: the driver has read `count` elements of each array, and checked the handles in them.
        (0..count).map(move |index| unsafe {
            match self {
                Self::Linear { to, from, sizes, .. } => CopyArguments {
                    to: Operand::Unified(*to.add(index)),
                    from: Operand::Unified(*from.add(index)),
                    bytes: *sizes.add(index),
                },
                Self::Boxes { operations, .. } => read_box(operations.add(index), pointers),
            }
        })
    }
}

/// # Safety
/// The driver has accepted the operation.
unsafe fn read_box(operation: *const CUDA_MEMCPY3D_BATCH_OP, pointers: &Pointers) -> CopyArguments {
    // SAFETY: an operand's type says which member of its union is set. It is read as a number, as a newer driver may
    // have more types.
    unsafe {
        let read = |operand: *const CUmemcpy3DOperand| {
            if *operand.cast::<u32>() == CUmemcpy3DOperandType::CU_MEMCPY_OPERAND_TYPE_ARRAY as u32 {
                (Operand::Array, pointers.element_bytes((*operand).op.array.array.cast()))
            } else {
                (Operand::Unified((*operand).op.ptr.ptr), None)
            }
        };
        let ((to, to_element), (from, from_element)) =
            (read(&raw const (*operation).dst), read(&raw const (*operation).src));
        let extent = (*operation).extent;
        let sizes = [extent.width, extent.height, extent.depth].map(|size| size as u64);
        let bytes = sizes.into_iter().fold(to_element.or(from_element).unwrap_or(1), u64::saturating_mul);
        CopyArguments { to, from, bytes }
    }
}

functions! {
    Pointers:
    attributes = "cuPointerGetAttributes"
        as unsafe extern "C" fn(c_uint, *const CUpointer_attribute, *const *mut c_void, u64) -> CuResult,
    array = "cuArray3DGetDescriptor_v2" as unsafe extern "C" fn(*mut ArrayDescriptor, Handle) -> CuResult,
}

/// `CUDA_ARRAY3D_DESCRIPTOR`, with its format as a number.
#[derive(Default)]
#[repr(C)]
struct ArrayDescriptor {
    sizes: [usize; 3],
    format: u32,
    channels: u32,
    flags: u32,
}

const _: () = assert!(size_of::<ArrayDescriptor>() == size_of::<CUDA_ARRAY3D_DESCRIPTOR>());

impl Pointers {
    /// The kind of memory at an address, and its GPU. Memory that the driver does not know is pageable.
    pub fn memory_at(&self, address: u64) -> (Memory, c_int) {
        use CUpointer_attribute::{
            CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        };
        let wanted =
            [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
        // SAFETY: the call only writes its three answers, none of which has more than four bytes.
        let answers = ask(self.attributes, [0u32; 3], |f, out| unsafe {
            let places = [0, 1, 2].map(|index| out.cast::<u32>().add(index).cast::<c_void>());
            f(3, wanted.as_ptr(), places.as_ptr(), address)
        });
        let Some([memory_type, is_managed, device]) = answers else { return (Memory::Unknown, 0) };
        let memory = match memory_type {
            _ if is_managed != 0 => Memory::Managed,
            _ if memory_type == CUmemorytype::CU_MEMORYTYPE_HOST as u32 => Memory::Pinned,
            _ if memory_type == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 => Memory::Device,
            _ => Memory::Pageable,
        };
        (memory, device as c_int)
    }

    /// `None` for a packed or compressed format.
    ///
    /// # Safety
    /// `array` is a live CUDA array.
    unsafe fn element_bytes(&self, array: Handle) -> Option<u64> {
        // SAFETY: the caller's promise, and the call only writes its answer.
        let descriptor = ask(self.array, ArrayDescriptor::default(), |f, out| unsafe { f(out, array) })?;
        // The values of `CUarray_format` for integers of 8, 16 and 32 bits, halves and floats.
        let channel_bytes = match descriptor.format {
            0x01 | 0x08 => 1,
            0x02 | 0x09 | 0x10 => 2,
            0x03 | 0x0a | 0x20 => 4,
            _ => return None,
        };
        Some(channel_bytes * u64::from(descriptor.channels))
    }
}

//! NVTX's payload extension, which registers schemas, and has its own functions to open and close a range.
//!
//! A program may mix them with the core functions. NCCL opens `ncclCommInitRankConfig` with `nvtxDomainRangePushEx` and
//! closes it with `nvtxRangePopPayload`, so a tool that has only the core functions never sees that range end.

use std::ffi::c_int;

use super::nvtx::{Function, functions};
use crate::launcher::config;
use crate::nvtx::schemas::{self, SchemaAttributes};
use crate::nvtx::{Domain, Message, Payload, PayloadData};
use crate::os;
use crate::recorder::guard;
use crate::session::ranges;

/// `NVTX_EXT_PAYLOAD_MODULEID`.
const PAYLOAD_MODULE: u16 = 2;
/// The upper byte of `NVTX_EXT_PAYLOAD_COMPATID`. Versions that share it have the same functions in the same slots.
const MAJOR_VERSION: u16 = 1;

/// `nvtxExtModuleInfo_t`, as far as it is read.
#[repr(C)]
struct Module {
    nvtx_version: u16,
    size: u16,
    id: u16,
    compatibility: u16,
    segment_count: usize,
    segments: *const Segment,
}

/// `nvtxExtModuleSegment_t`.
#[repr(C)]
struct Segment {
    id: usize,
    slot_count: usize,
    slots: *mut Function,
}

/// The name of such a range is inside its payload, which the library does not decode. It is recorded all the same,
/// because otherwise its pop would close the range around it.
fn unnamed() -> Message<'static> {
    Message::Text(b"(payload)"[..].into())
}

/// By their ids in nvToolsExtPayload.h.
fn payload_functions() -> [(usize, Function); 5] {
    use ranges::{describe_end, end, pop, push, start};
    type Data = *const PayloadData;
    functions! {
        0 => |_, domain: Domain, schema: *const SchemaAttributes| -> u64 { schemas::register(domain, schema) }
        3 => |t, domain: Domain, data: Data, count: usize| -> c_int {
            push(t, domain, unnamed(), Payload::first(domain, data, count))
        }
        4 => |t, domain: Domain, data: Data, count: usize| -> c_int {
            describe_end(Payload::first(domain, data, count));
            pop(t, domain)
        }
        5 => |t, domain: Domain, _data: Data, _count: usize| -> u64 { start(t, domain, unnamed()) }
        6 => |t, _domain: Domain, id: u64, _data: Data, _count: usize| -> () { end(t, id) }
    }
}

/// NVTX calls this once for each extension that the program uses, and makes no-ops of the slots that stay empty.
#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(module: *const Module) -> c_int {
    // SAFETY: the module is as nvtxExtTypes.h describes it, and only slots below its count are written.
    let install = || unsafe {
        config::get()?;
        let module = module.as_ref().filter(|module| usize::from(module.size) >= size_of::<Module>())?;
        if module.id == PAYLOAD_MODULE && module.compatibility >> 8 == MAJOR_VERSION && module.segment_count > 0 {
            let segment = module.segments.as_ref().filter(|segment| !segment.slots.is_null())?;
            for (id, function) in payload_functions().into_iter().filter(|(id, _)| *id < segment.slot_count) {
                *segment.slots.add(id) = function;
            }
        }
        Some(())
    };
    os::shielded(install).flatten().is_some().into()
}

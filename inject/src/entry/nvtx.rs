//! NVTX injection. Every copy of NVTX in the process calls [`InitializeInjectionNvtx2`] once, possibly before `cuInit`,
//! and gets these functions. CUPTI has no part in it.

use std::ffi::{c_char, c_int, c_uint, c_void};

use kerntap_trace::ThreadId;
use libc::wchar_t;

use crate::launcher::config;
use crate::nvtx::{Attributes, Domain, Message, Payload, Registered};
use crate::os;
use crate::recorder::guard;
use crate::session::ranges;

pub type Function = *const ();

#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: Option<unsafe extern "C" fn(c_int, *mut *const *mut Function, *mut c_uint) -> c_int>,
}

const CALLBACKS_TABLE: u32 = 1;
const CORE: c_int = 1;
const CORE2: c_int = 5;

/// Lists functions by their ids in nvtxTypes.h. Each body runs inside the guard, and a refused one returns zero.
macro_rules! functions {
    ($($id:literal => |$thread:pat_param $(, $argument:ident: $type:ty)*| -> $result:ty $body:block)*) => {
        [$({
            #[allow(unused_unsafe, clippy::unused_unit)]
            unsafe extern "C" fn function($($argument: $type),*) -> $result {
                // SAFETY: the pointers are as NVTX's interface describes them, and the handles are our own.
                guard::enter(|$thread| unsafe { $body }).unwrap_or_default()
            }
            ($id, function as Function)
        }),*]
    };
}
pub(super) use functions;

fn core_functions() -> [(usize, Function); 13] {
    use ranges::{end, mark, name_thread, pop, push, start};
    functions! {
        1 => |t, event: *const Attributes| -> () { mark(t, None, Message::of(event)) }
        2 => |t, text: *const c_char| -> () { mark(t, None, Message::narrow(text)) }
        3 => |t, text: *const wchar_t| -> () { mark(t, None, Message::wide(text)) }
        4 => |t, event: *const Attributes| -> u64 { start(t, None, Message::of(event)) }
        5 => |t, text: *const c_char| -> u64 { start(t, None, Message::narrow(text)) }
        6 => |t, text: *const wchar_t| -> u64 { start(t, None, Message::wide(text)) }
        7 => |t, id: u64| -> () { end(t, id) }
        8 => |t, event: *const Attributes| -> c_int { push(t, None, Message::of(event), Payload::of(None, event)) }
        9 => |t, text: *const c_char| -> c_int { push(t, None, Message::narrow(text), None) }
        10 => |t, text: *const wchar_t| -> c_int { push(t, None, Message::wide(text), None) }
        11 => |t| -> c_int { pop(t, None) }
        14 => |t, id: u32, name: *const c_char| -> () { name_thread(t, ThreadId(id), Message::narrow(name)) }
        15 => |t, id: u32, name: *const wchar_t| -> () { name_thread(t, ThreadId(id), Message::wide(name)) }
    }
}

fn domain_functions() -> [(usize, Function); 9] {
    use ranges::{end, mark, pop, push, start};
    type Handle = Option<&'static Registered>;
    functions! {
        1 => |t, domain: Domain, event: *const Attributes| -> () { mark(t, domain, Message::of(event)) }
        2 => |t, domain: Domain, event: *const Attributes| -> u64 { start(t, domain, Message::of(event)) }
        3 => |t, _domain: Domain, id: u64| -> () { end(t, id) }
        4 => |t, domain: Domain, event: *const Attributes| -> c_int { push(t, domain, Message::of(event), Payload::of(domain, event)) }
        5 => |t, domain: Domain| -> c_int { pop(t, domain) }
        10 => |_, _domain: Domain, text: *const c_char| -> Handle { Some(Message::narrow(text).register()) }
        11 => |_, _domain: Domain, text: *const wchar_t| -> Handle { Some(Message::wide(text).register()) }
        12 => |_, name: *const c_char| -> Handle { Some(Message::narrow(name).register()) }
        13 => |_, name: *const wchar_t| -> Handle { Some(Message::wide(name).register()) }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(export_table: unsafe extern "C" fn(u32) -> *const c_void) -> c_int {
    // SAFETY: the tables are as nvtxTypes.h describes them. A size counts the ids from 0, and a null entry follows them.
    let install = || unsafe {
        config::get()?;
        let module_table = export_table(CALLBACKS_TABLE).cast::<Callbacks>().as_ref()?.module_table?;
        for (module, functions) in [(CORE, &core_functions()[..]), (CORE2, &domain_functions()[..])] {
            let (mut table, mut size) = (std::ptr::null(), 0);
            if module_table(module, &mut table, &mut size) != 0 {
                for (id, function) in functions.iter().filter(|(id, _)| *id <= size as usize) {
                    if let Some(entry) = (*table.add(*id)).as_mut() {
                        *entry = *function;
                    }
                }
            }
        }
        Some(())
    };
    os::shielded(install).flatten().is_some().into()
}

//! One loaded libcupti. Its results are integers here, as a newer one may return a code that no enum of ours has.

use std::ffi::{c_char, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use cudarc::cupti::sys::{CUpti_ActivityFlag, CUpti_ActivityKind as Kind, CUptiResult as Code};
use foldhash::HashMap;
use kerntap_trace::{Machine, Note, NoteId, Place};
use libloading::os::unix::{Library, RTLD_LAZY, RTLD_LOCAL};

use super::api::Api;
use super::optional;
use crate::cuda::{Context, Handle, PendingLaunch};
use crate::os::c_bytes;

pub type Callback = unsafe extern "C" fn(*mut c_void, u32, u32, *const c_void);
pub type Request = unsafe extern "C" fn(*mut *mut u8, *mut usize, *mut usize);
pub type Complete = unsafe extern "C" fn(Handle, u32, *mut u8, usize, usize);
type GraphNodeId = unsafe extern "C" fn(Handle, *mut u64) -> u32;

const DENIED: &str = "this user lacks permission to use CUPTI";

#[derive(Clone, Copy)]
pub struct Subscriber(usize);

macro_rules! functions {
    ($($name:ident($($argument:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Functions { $($name: unsafe extern "C" fn($($argument),*) -> u32,)* }

        impl Functions {
            fn find(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: the signatures are those of CUPTI's headers.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)* }) }
            }
        }
    };
}

functions! {
    cuptiGetVersion(*mut u32);
    cuptiGetResultString(u32, *mut *const c_char);
    cuptiGetTimestamp(*mut u64);
    cuptiGetCallbackName(u32, u32, *mut *const c_char);
    cuptiSubscribe(*mut usize, Callback, *mut c_void);
    cuptiUnsubscribe(usize);
    cuptiEnableCallback(u32, usize, u32, u32);
    cuptiActivityRegisterCallbacks(Request, Complete);
    cuptiActivityEnable(Kind);
    cuptiActivityDisable(Kind);
    cuptiActivityFlushAll(u32);
    cuptiActivityGetNextRecord(*mut u8, usize, *mut *const u8);
    cuptiActivityGetNumDroppedRecords(Handle, u32, *mut usize);
}

/// Calls a function whose pointer arguments are all valid, and turns a failure into a note.
macro_rules! call {
    ($cupti:expr, $name:ident($($argument:expr),*)) => {{
        // SAFETY: every use passes plain values, handles from CUPTI, functions of this library, or its own variables.
        let code = unsafe { ($cupti.functions.$name)($($argument),*) };
        if code == 0 { Ok(()) } else { Err($cupti.explain(stringify!($name), code)) }
    }};
}

pub struct Cupti {
    pub path: PathBuf,
    /// `CUPTI_API_VERSION`: 12 in CUDA 10.2, and 130000 in 13.0.
    pub version: u32,
    functions: Functions,
    /// The addresses of those [`optional::FUNCTIONS`] that it has.
    optional: HashMap<&'static str, usize>,
    /// From CUDA 11.0.
    graph_node_id: Option<GraphNodeId>,
    context_id: Option<unsafe extern "C" fn(Handle, *mut u32) -> u32>,
    stream_id: Option<unsafe extern "C" fn(Handle, Handle, u8, *mut u32) -> u32>,
}

impl Cupti {
    /// The driver must be loaded already: some versions crash without one.
    pub fn load(path: &Path) -> Result<Self, String> {
        let why = |error: libloading::Error| std::error::Error::source(&error).unwrap_or(&error).to_string();
        // SAFETY: running libcupti's initialisers is the purpose. It is never unloaded.
        let library = unsafe { Library::open(Some(path), RTLD_LAZY | RTLD_LOCAL) }.map_err(why)?;
        let library = Box::leak(Box::new(library));
        let functions = Functions::find(library).map_err(why)?;
        let mut version = 0;
        // SAFETY: the call only writes its answer. If it fails, only the fields of the oldest version are read.
        unsafe { (functions.cuptiGetVersion)(&mut version) };
        // SAFETY: the signatures are those of CUPTI's headers.
        let (graph_node_id, context_id, stream_id) = unsafe {
            (
                library.get("cuptiGetGraphNodeId").ok().map(|function| *function),
                library.get("cuptiGetContextId").ok().map(|function| *function),
                library.get("cuptiGetStreamIdEx").ok().map(|function| *function),
            )
        };
        // SAFETY: the symbols are only looked up.
        let find = |name: &&'static str| Some((*name, *unsafe { library.get::<usize>(*name) }.ok()?));
        let optional = optional::FUNCTIONS.iter().filter_map(find).collect();
        Ok(Self { path: path.to_owned(), version, functions, optional, graph_node_id, context_id, stream_id })
    }

    /// On a Jetson, the CUPTI of CUDA 13 may crash in `cuptiSubscribe` where older ones return an error.
    pub fn check_access(&self) -> Result<(), Note> {
        let machine = Machine::this();
        let Some(why) = (self.version >= 130000).then(|| machine.closed_profiler_node()).flatten() else {
            return Ok(());
        };
        Err(Note::new(NoteId::CuptiDenied, format!("{DENIED}: {why}\ntry: {}", remedy_for_denial(&machine))))
    }

    pub fn subscribe(&self, callback: Callback) -> Result<Subscriber, Note> {
        let mut handle = 0;
        call!(self, cuptiSubscribe(&mut handle, callback, null_mut())).map(|()| Subscriber(handle))
    }

    pub fn unsubscribe(&self, subscriber: Subscriber) {
        let _ = call!(self, cuptiUnsubscribe(subscriber.0));
    }

    pub fn callback_name(&self, api: Api) -> Option<&str> {
        let mut name = null();
        // SAFETY: the call only writes its answer, which is a static string.
        let name = unsafe {
            ((self.functions.cuptiGetCallbackName)(api.domain(), api.id(), &mut name) == 0).then(|| c_bytes(name))?
        };
        str::from_utf8(name).ok()
    }

    pub fn enable_callback(&self, subscriber: Subscriber, api: Api) -> Result<(), Note> {
        call!(self, cuptiEnableCallback(1, subscriber.0, api.domain(), api.id()))
    }

    /// Takes CUPTI out of the driver. False if that failed.
    pub fn finalize(&self) -> bool {
        let Some(address) = self.address_of("cuptiFinalize") else { return false };
        // SAFETY: the signature is that of CUPTI's header.
        unsafe { std::mem::transmute::<usize, unsafe extern "C" fn() -> u32>(address)() == 0 }
    }

    pub(super) fn address_of(&self, function: &str) -> Option<usize> {
        debug_assert!(optional::FUNCTIONS.contains(&function), "{function} is missing from cupti/optional.rs");
        self.optional.get(function).copied()
    }

    /// `place` with the ids that CUPTI's records have, where it can say.
    pub fn place(&self, context: Context, launch: PendingLaunch, mut place: Place) -> Place {
        let (context, stream) = (context.handle(), launch.arguments().stream);
        // SAFETY: a `Context` and the stream of a `PendingLaunch` are live, and each call only writes its answer.
        unsafe {
            if let Some(context_id) = self.context_id {
                context_id(context, &mut place.context);
            }
            if let Some(stream_id) = self.stream_id {
                stream_id(context, stream, 0, &mut place.stream);
            }
        }
        place
    }

    pub fn numbers_graph_nodes(&self) -> bool {
        self.graph_node_id.is_some()
    }

    /// # Safety
    /// `node` is a live graph node.
    pub unsafe fn graph_node_id(&self, node: Handle) -> Option<u64> {
        let mut id = 0;
        // SAFETY: the caller's promise.
        (unsafe { self.graph_node_id?(node, &mut id) } == 0).then_some(id)
    }

    pub fn timestamp(&self) -> Option<u64> {
        let mut time = 0;
        call!(self, cuptiGetTimestamp(&mut time)).ok().map(|()| time)
    }

    pub fn register_buffers(&self, request: Request, complete: Complete) -> Result<(), Note> {
        call!(self, cuptiActivityRegisterCallbacks(request, complete))
    }

    pub fn enable_activity(&self, kind: Kind) -> Result<(), Note> {
        call!(self, cuptiActivityEnable(kind))
    }

    pub fn disable_activity(&self, kind: Kind) {
        let _ = call!(self, cuptiActivityDisable(kind));
    }

    pub fn flush(&self, forced: bool) -> Result<(), Note> {
        let flags = if forced { CUpti_ActivityFlag::CUPTI_ACTIVITY_FLAG_FLUSH_FORCED as u32 } else { 0 };
        call!(self, cuptiActivityFlushAll(flags))
    }

    /// How many records CUPTI has lost since it was last asked.
    pub fn dropped_records(&self, context: Handle, stream: u32) -> u64 {
        let mut count = 0;
        call!(self, cuptiActivityGetNumDroppedRecords(context, stream, &mut count)).map_or(0, |()| count as u64)
    }

    /// The record after `record`, or the first if that is null. Records differ in size between versions.
    ///
    /// # Safety
    /// CUPTI filled `valid` bytes of `buffer`, and `record` is null or an earlier answer for it.
    pub unsafe fn next_record(&self, buffer: *mut u8, valid: usize, mut record: *const u8) -> Result<*const u8, Note> {
        // SAFETY: the caller's promise.
        match unsafe { (self.functions.cuptiActivityGetNextRecord)(buffer, valid, &mut record) } {
            0 => Ok(record),
            code if code == Code::CUPTI_ERROR_MAX_LIMIT_REACHED as u32 => Ok(null()),
            code => Err(self.explain("cuptiActivityGetNextRecord", code)),
        }
    }

    pub fn result_name(&self, code: u32) -> String {
        let mut name = null();
        // SAFETY: the call only writes its answer, which is a static string.
        unsafe {
            (self.functions.cuptiGetResultString)(code, &mut name);
            c_bytes(name).escape_ascii().to_string()
        }
    }

    /// The message is a cause and its remedy.
    #[cold]
    pub fn explain(&self, function: &str, code: u32) -> Note {
        let name = self.result_name(code);
        let is = |codes: &[Code]| codes.iter().any(|known| *known as u32 == code);
        let machine = Machine::this();
        // Before CUDA 11 a second subscriber was told that a limit had been reached.
        let (id, what, remedy) = if function == "cuptiSubscribe"
            && is(&[Code::CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED, Code::CUPTI_ERROR_MAX_LIMIT_REACHED])
            || is(&[Code::CUPTI_ERROR_DISABLED])
        {
            (
                NoteId::CuptiTaken,
                "another profiler is using CUPTI",
                "running without the other profiler, or kerntap --mode sample COMMAND".into(),
            )
        } else if is(&[
            Code::CUPTI_ERROR_INSUFFICIENT_PRIVILEGES,
            Code::CUPTI_ERROR_VIRTUALIZED_DEVICE_INSUFFICIENT_PRIVILEGES,
        ])
            // A Jetson's CUPTI needs root to start at all, so that is the likely cause of a start that fails vaguely.
            || is(&[Code::CUPTI_ERROR_NOT_INITIALIZED, Code::CUPTI_ERROR_UNKNOWN]) && machine.is_jetson() && !machine.is_root()
        {
            (NoteId::CuptiDenied, DENIED, remedy_for_denial(&machine))
        } else if is(&[
            Code::CUPTI_ERROR_VIRTUALIZED_DEVICE_NOT_SUPPORTED,
            Code::CUPTI_ERROR_CONFIDENTIAL_COMPUTING_NOT_SUPPORTED,
            Code::CUPTI_ERROR_CMP_DEVICE_NOT_SUPPORTED,
        ]) {
            (NoteId::CuptiFailed, "CUPTI does not support this GPU", "kerntap --mode sample COMMAND".into())
        } else {
            let remedy = "KERNTAP_CUPTI=PATH, with the libcupti of the driver's CUDA version";
            (NoteId::CuptiFailed, "CUPTI failed", remedy.into())
        };
        Note::new(id, format!("{what}: {function} returned {code} {name} in {:?}\ntry: {remedy}", self.path))
    }
}

fn remedy_for_denial(machine: &Machine) -> String {
    format!("for the full timeline, {}", machine.privilege_remedy())
}

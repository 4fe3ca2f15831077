//! PyTorch's autograd numbers its nodes as the forward pass makes them. That ties a backward launch to a forward one.

use std::mem::offset_of;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};

use kerntap_trace::{Note, NoteId, Origin, Record};
use libloading::os::unix::{Library, RTLD_LAZY};

use crate::os::{Copied, Memory};
use crate::sink::Sink;

/// Autograd numbers its threads from 1. A larger value means that the node's layout is not the one that we know.
const MAX_THREAD_ID: u64 = 1 << 24;
const MAX_REFERENCES: i32 = 1 << 24;

pub struct Autograd {
    peek: unsafe extern "C" fn() -> u64,
    thread_id: unsafe extern "C" fn() -> u64,
    current_node: usize,
    is_confirmed: AtomicBool,
    confused: AtomicBool,
}

#[derive(Clone, Copy)]
pub struct Node {
    /// As in [`Origin::node`].
    pub number: u32,
    pub thread: u32,
}

/// What `torch::autograd::Node` starts with, after its base class.
#[repr(C)]
struct Fields {
    sequence: u64,
    topological: u64,
    has_parent: u8,
    thread: u64,
}

impl Fields {
    fn are_plausible(&self) -> bool {
        self.has_parent <= 1 && (1..MAX_THREAD_ID).contains(&self.thread)
    }
}

impl Autograd {
    /// `None` until PyTorch is loaded, and an error if it lacks the functions, as versions before 2.0 do.
    pub fn find() -> Option<Result<Self, Note>> {
        // Before PyTorch 1.5, all of it was in the second.
        let library = ["libtorch_cpu.so", "libtorch.so"].into_iter().find_map(|name| {
            // SAFETY: with RTLD_NOLOAD no initialiser runs.
            unsafe { Library::open(Some(name), RTLD_LAZY | libc::RTLD_NOLOAD) }.ok().map(std::mem::ManuallyDrop::new)
        })?;
        // SAFETY: the mangled names fix the arguments, and the library is never unloaded.
        let functions = || unsafe {
            Some(Self {
                peek: *library.get("_ZN2at15sequence_number4peekEv").ok()?,
                thread_id: *library.get("_ZN2at14RecordFunction15currentThreadIdEv").ok()?,
                current_node: *library.get("_ZN5torch8autograd16get_current_nodeEv").ok()?,
                is_confirmed: AtomicBool::new(false),
                confused: AtomicBool::new(false),
            })
        };
        let message = "backward kernels have no layers or lines because this PyTorch version does not report which \
            autograd node is running\n\
            try: PyTorch 2.0 or later, or an NVTX range around backward() to separate its kernels";
        Some(functions().ok_or_else(|| Note::new(NoteId::UnknownPytorch, message)))
    }

    #[inline]
    pub fn sequence(&self) -> u32 {
        // SAFETY: it reads a thread-local variable.
        unsafe { (self.peek)() as u32 }
    }

    pub fn thread_id(&self) -> u32 {
        // SAFETY: it reads a thread-local variable, which it sets on first use.
        unsafe { (self.thread_id)() as u32 }
    }

    /// The node that this thread is running, in a backward pass.
    #[inline]
    pub fn current_node(&self, sink: &Sink) -> Option<Node> {
        const UNTOUCHED: usize = 1;
        if self.confused.load(Relaxed) {
            return None;
        }
        // The function returns a `shared_ptr` of two words, or in newer versions an `intrusive_ptr` of one.
        let mut pointer = [0, UNTOUCHED];
        // SAFETY: there is room for either.
        unsafe { call_with_result(self.current_node, pointer.as_mut_ptr()) };
        let (fields, count) = match pointer {
            [0, _] => return None,
            [node, UNTOUCHED] => (node + 16, node + 8),
            [node, control] => (node + 24, control + 8),
        };
        if !self.is_confirmed.load(Relaxed) && !self.confirm(fields, count) {
            // The one reference that was taken is never given back, as where its count lies is not known.
            self.give_up(sink);
            return None;
        }
        // SAFETY: the reference keeps the node alive, and its layout has been confirmed.
        let fields = unsafe { (fields as *const Fields).read() };
        if !fields.are_plausible() {
            self.give_up(sink);
            return None;
        }
        // SAFETY: this is the node's reference count. The engine holds a reference too, so it does not fall to zero.
        unsafe { AtomicU32::from_ptr(count as *mut u32).fetch_sub(1, Release) };
        let number =
            if fields.sequence == u64::MAX { Origin::ACCUMULATE } else { (fields.sequence as u32).wrapping_add(1) };
        Some(Node { number, thread: fields.thread as u32 })
    }

    /// Checks the first node by copies that cannot fault, before anything is written to it.
    #[cold]
    fn confirm(&self, fields: usize, count: usize) -> bool {
        let memory = Copied::new();
        let read = || {
            let [has_parent] = memory.array(fields + offset_of!(Fields, has_parent))?;
            let thread = memory.word(fields + offset_of!(Fields, thread))? as u64;
            Some((Fields { sequence: 0, topological: 0, has_parent, thread }, memory.int(count)?))
        };
        let fits = read().is_some_and(|(fields, count)| fields.are_plausible() && (2..MAX_REFERENCES).contains(&count));
        self.is_confirmed.store(fits, Relaxed);
        fits
    }

    #[cold]
    fn give_up(&self, sink: &Sink) {
        if !self.confused.swap(true, Relaxed) {
            let message = "backward kernels have no layers because kerntap cannot read the autograd nodes of this \
                PyTorch version";
            sink.notify(Record::Note(Note::new(NoteId::UnknownPytorch, message)));
        }
    }
}

/// Calls a C++ function that takes nothing and returns an object through a hidden pointer.
///
/// # Safety
/// `function` is such a function, and `result` has room for the object.
#[inline]
unsafe fn call_with_result(function: usize, result: *mut usize) {
    // SAFETY: the caller's promise. The hidden pointer is the first argument here.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::mem::transmute::<usize, unsafe extern "C" fn(*mut usize)>(function)(result);
    }
    // SAFETY: the caller's promise. The hidden pointer has a register of its own here.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("blr {}", in(reg) function, in("x8") result, clobber_abi("C"));
    }
}

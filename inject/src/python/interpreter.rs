//! Finds the interpreter in this process, and the layout of its version.

use std::ffi::{CStr, c_char, c_int};

use super::layout::{self, Collector, Layout};
use crate::os::{Copied, Direct, Memory, c_bytes};

pub struct Python {
    pub(super) layout: &'static Layout,
    pub(super) layout_index: usize,
    this_thread: unsafe extern "C" fn() -> usize,
    main_interpreter: Option<unsafe extern "C" fn() -> usize>,
    finalizing: Finalizing,
    pub(super) code_type: usize,
    pub(super) cell_type: usize,
    pub(super) runtime: Option<usize>,
}

/// How to ask whether the interpreter is shutting down.
enum Finalizing {
    Function(unsafe extern "C" fn() -> c_int),
    /// In 3.6, a pointer that is null until then.
    Variable(usize),
}

fn symbol(name: &CStr) -> Option<usize> {
    // SAFETY: `name` is a C string.
    Some(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) } as usize).filter(|address| *address != 0)
}

impl Python {
    /// `None` if this is no Python process, and an error with the version if it is one that is not known.
    pub fn find() -> Option<Result<Self, String>> {
        // SAFETY: both have had these signatures since Python 2, and need no GIL.
        let (version, this_thread) = unsafe {
            let version =
                std::mem::transmute::<usize, unsafe extern "C" fn() -> *const c_char>(symbol(c"Py_GetVersion")?);
            let this_thread = symbol(c"PyGILState_GetThisThreadState")?;
            (c_bytes(version()), std::mem::transmute::<usize, unsafe extern "C" fn() -> usize>(this_thread))
        };
        let version = String::from_utf8_lossy(version);
        let number = version.split(' ').next().unwrap_or_default();
        let (code_type, cell_type) = (symbol(c"PyCode_Type")?, symbol(c"PyCell_Type")?);
        // A free-threaded or debug build has a longer object header, which puts something else where the name is.
        // SAFETY: a type object is far longer than this offset, and the word there is not followed.
        let name = unsafe { Direct::new() }.word(code_type + layout::TYPE_NAME)?;
        let is_plain = Some(name) != symbol(c"PyType_Type");
        let finalizing = match symbol(c"Py_IsFinalizing").or_else(|| symbol(c"_Py_IsFinalizing")) {
            Some(function) => {
                // SAFETY: both have this signature, and need no GIL.
                Finalizing::Function(unsafe { std::mem::transmute::<usize, unsafe extern "C" fn() -> c_int>(function) })
            }
            None => Finalizing::Variable(symbol(c"_Py_Finalizing")?),
        };
        let minor = number.strip_prefix("3.").and_then(|rest| rest.split('.').next()?.parse::<usize>().ok());
        let index = minor.and_then(|minor| minor.checked_sub(layout::FIRST_MINOR));
        Some(match index.and_then(|index| Some((index, layout::LAYOUTS.get(index)?))) {
            Some((layout_index, layout)) if is_plain => {
                let runtime = symbol(c"_PyRuntime");
                // Python 3.6 has only the second, which gives the newest interpreter.
                let main_interpreter =
                    symbol(c"PyInterpreterState_Main").or_else(|| symbol(c"PyInterpreterState_Head"));
                // SAFETY: both have this signature.
                let main_interpreter = main_interpreter
                    .map(|function| unsafe { std::mem::transmute::<usize, unsafe extern "C" fn() -> usize>(function) });
                Ok(Self {
                    layout,
                    layout_index,
                    this_thread,
                    main_interpreter,
                    finalizing,
                    code_type,
                    cell_type,
                    runtime,
                })
            }
            Some(_) => Err(format!("this free-threaded or debug build of Python {number}")),
            None => Err(format!("Python {number}")),
        })
    }

    /// The calling thread's `PyThreadState`, if it has ever run Python.
    #[inline]
    pub fn this_thread(&self) -> Option<usize> {
        // SAFETY: each reads a global or a thread-local variable, before start-up and after shut-down too.
        unsafe {
            // Shutting down frees the states of daemon threads, which go on pointing to them.
            let is_finalizing = match self.finalizing {
                Finalizing::Function(ask) => ask() != 0,
                Finalizing::Variable(address) => Direct::new().pointer(address).is_some(),
            };
            Some((self.this_thread)()).filter(|state| *state != 0 && !is_finalizing)
        }
    }

    /// The address of its `PyInterpreterState`, which may be freed at any time.
    pub(super) fn main_interpreter(&self) -> Option<usize> {
        // SAFETY: it reads a global variable, before start-up and after shut-down too.
        Some(unsafe { self.main_interpreter?() }).filter(|interpreter| *interpreter != 0)
    }

    /// Whether the copies that cannot fault are allowed here.
    pub fn can_copy(&self) -> bool {
        Copied::new().word(self.code_type).is_some()
    }

    /// The address of the `int` that says whether the thread's interpreter is collecting garbage.
    pub fn collecting_flag(&self, thread: usize) -> Option<usize> {
        let memory = Copied::new();
        let interpreter = memory.pointer(thread + layout::THREAD_INTERPRETER)?;
        let search = |start: usize| {
            // The collector's place differs between builds. It has a pointer to its own first generation.
            let mut words = (start..start + layout::COLLECTOR_WITHIN).step_by(size_of::<usize>());
            let found = words.find(|at| memory.word(*at) == Some(at - layout::GENERATIONS_BEFORE_POINTER));
            found.map(|at| at + layout::COLLECTING_AFTER_POINTER)
        };
        match self.layout.collector {
            Collector::Hidden => None,
            Collector::InRuntime => search(self.runtime?),
            Collector::InInterpreter => search(interpreter),
            Collector::Published { state, flag } => {
                let offset = |at: usize| memory.word(self.runtime? + at);
                interpreter.checked_add(offset(state)?)?.checked_add(offset(flag)?)
            }
        }
    }
}

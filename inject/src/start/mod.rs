//! Starts a session when the program first uses CUDA.

mod identity;

use std::ffi::{CString, c_int, c_void};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::time::Duration;

use kerntap_trace::{Exit, Folder, Marker, ModeChoice, Note, NoteId, Record, variables};

use crate::counters::Counters;
use crate::cuda::{CuResult, Driver};
use crate::launcher::{Config, config};
use crate::progress::Progress;
use crate::recorder::{Thread, spawn};
use crate::session::{Departure, Session, Window, api_callbacks, buffer_callbacks, control};
use crate::{os, output};

/// How long the first use of CUDA waits for the writer to create its file.
const FILE_TIMEOUT: Duration = Duration::from_millis(500);

static STARTED: AtomicBool = AtomicBool::new(false);
/// This process was forked from one that had started. Its copy of CUPTI has lost its threads, and must not be called.
static FORKED: AtomicBool = AtomicBool::new(false);

pub fn start(thread: &mut Thread) {
    let Some(config) = config::get() else { return };
    if STARTED.swap(true, AcqRel) {
        return;
    }
    install_handlers();
    if config.link.stop_requested() {
        return;
    }
    let window = Window::new(config);
    if window.is_over() || !config.link.folder().is_some_and(may_write) {
        return;
    }
    let session = prepare(config, Driver::find(), window);
    note_clashes(session);
    if session.status().is_recording() {
        thread.prepare_event(&session.recorder);
    }
    run_threads(session);
}

pub fn is_forked() -> bool {
    FORKED.load(Acquire)
}

fn install_handlers() {
    static INSTALLED: AtomicBool = AtomicBool::new(false);
    if !INSTALLED.swap(true, AcqRel) {
        os::after_fork(in_forked_child);
        os::on_panic(Session::fail);
    }
}

/// Installs a session, in the best mode that it can have. Its events wait in the channel for [`run_threads`].
pub fn prepare(config: &'static Config, driver: Driver, window: Window) -> &'static Session {
    install_handlers();
    let _signals = os::BlockedSignals::new();
    let new_counters = |request| Box::new(Counters::new(request, control::finish_counters_at_exit));
    let counters = config.settings.counters.as_ref().map(new_counters);
    let progress = Progress::new(&config.settings, control::look_for_fault_at_exit);
    let session = Session::install(config, driver, window, counters, progress);
    session.sink().notify(Record::Process(identity::describe(&session.recorder.driver)));
    if let Some(counters) = &session.counters {
        session.sink().notify(counters.asked());
    }
    session.recorder.call_sites.start(session.sink());
    if config.settings.mode == ModeChoice::Sample {
        session.start_sampling();
    } else if is_forked() {
        session.leave_cupti(Departure::Failed(Note::new(
            NoteId::CuptiFailed,
            "the process was forked after CUDA had started",
        )));
    } else {
        session.start_tracing(api_callbacks::on_callback, buffer_callbacks::on_request, buffer_callbacks::on_complete);
    }
    session.follow_clock();
    session
}

pub fn run_threads(session: &'static Session) {
    // The program may finish its work and be killed before the writer first runs.
    output::FlushResponder::new(session).announce();
    let spawned = spawn("kerntap-writer", move || output::run(session))
        .and_then(|()| spawn("kerntap-control", move || control::run(session)));
    if spawned.is_ok() && session.recorder.call_sites.reads_stacks() {
        // Without it, long gaps are blamed on the line of the launch that ends them.
        let _ = spawn("kerntap-sampler", move || session.recorder.call_sites.sample_gaps(session.sink()));
    }
    if let Err(error) = spawned {
        session.stop_collectors();
        session.checkpoints.give_up();
        output::FlushResponder::new(session).withdraw();
        session.sink().config.link.report_write_failure(&format!("kerntap could not start a thread: {error}"));
    } else if session.sink().config.link.folder().is_some() {
        // The program may clear its output folder next, which fails if a file appears there meanwhile.
        session.checkpoints.file_created.wait_for(1, os::later(os::now(), FILE_TIMEOUT));
    }
    // Registered after CUPTI was loaded, so it runs before CUPTI's own destructors.
    os::at_exit(at_exit);
    // This runs just before it. It cannot replace it: if CUDA starts before `main`, it runs after all destructors.
    os::on_exit(announce_status);
    os::clear_dlerror();
}

/// The driver starts us from inside `cuInit`, unless another tool has its injection slot or the environment is gone.
pub fn after_init(result: CuResult, thread: &mut Thread) {
    if result == 0 {
        start(thread);
    } else if let Some(folder) = config::get().and_then(|config| config.link.folder())
        && !is_forked()
    {
        let _ = folder.report(Marker::InitFailed, &Driver::find().error_name(result));
    }
}

/// A process that may not write in the folder can only report that on standard error.
fn may_write(folder: &Folder) -> bool {
    let path = CString::new(folder.path().as_os_str().as_bytes()).unwrap_or_default();
    let allowed = os::is_writable(&path);
    if !allowed {
        let error = io::Error::last_os_error();
        let message = format!(
            "kerntap: process {} is not recorded because it cannot write to {path:?}: {error}\n  try: running \
             kerntap as the user that this process runs as\n",
            std::process::id()
        );
        let _ = io::stderr().write_all(message.as_bytes());
    }
    allowed
}

fn note_clashes(session: &Session) {
    for (variable, id, loss) in [
        (variables::CUDA_INJECTION, NoteId::InjectionClash, "that tool started first, and may be using CUPTI"),
        (variables::NVTX_INJECTION, NoteId::NvtxClash, "NVTX ranges go to that tool, and are not recorded"),
    ] {
        let other = std::env::var_os(variable).unwrap_or_default();
        if !other.is_empty() && !other.as_bytes().ends_with(variables::LIBRARY.as_bytes()) {
            let message =
                format!("{variable} is already set to {other:?}: {loss}\ntry: env -u {variable} kerntap COMMAND");
            session.sink().notify(Record::Note(Note::new(id, message)));
        }
    }
}

extern "C" fn in_forked_child() {
    Session::abandon();
    FORKED.store(true, Release);
    STARTED.store(false, Release);
}

extern "C" fn announce_status(status: c_int, _: *mut c_void) {
    control::announce_exit(Exit::Status(status as u8));
}

extern "C" fn at_exit() {
    control::finish();
}

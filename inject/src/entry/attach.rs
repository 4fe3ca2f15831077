//! The way in for `kerntap attach`, which has loaded the library into a running process.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};

use kerntap_trace::{Mailbox, ModeChoice, Note, NoteId, Record, Settings, Stage};

use super::allocator;
use crate::cuda::Driver;
use crate::launcher::{Config, Link, MailboxWriter};
use crate::os::{copies, imports};
use crate::recorder::guard;
use crate::session::{Session, Window};
use crate::start;

const LATE_START: &str = "kerntap attached to a running process, so NVTX ranges are missing, kernels of graphs \
    captured earlier are attributed to the line that replays them, and tensor-core use in code loaded earlier is \
    inferred from kernel names\n\
    try: kerntap COMMAND, to record the program from its start";

static ATTACHING: AtomicBool = AtomicBool::new(false);

/// Runs on a thread that the launcher has made for it.
#[unsafe(no_mangle)]
extern "C" fn kerntap_attach(mailbox: &'static Mailbox) {
    if let Some(entry) = copies::in_first_copy(copies::ATTACH) {
        // SAFETY: it is this function, in another copy of the library, which checks the mailbox's protocol.
        return unsafe { std::mem::transmute::<usize, extern "C" fn(&'static Mailbox)>(entry)(mailbox) };
    }
    let writer = MailboxWriter::new(mailbox);
    if mailbox.protocol.load(Acquire) != Mailbox::PROTOCOL {
        let message = concat!(
            "it has already loaded the library of kerntap ",
            env!("CARGO_PKG_VERSION"),
            "\ntry: attaching with that version"
        );
        return writer.announce(Stage::Refused, message);
    }
    if ATTACHING.swap(true, AcqRel) {
        return writer.announce(Stage::Refused, BUSY);
    }
    let outcome =
        guard::enter(|_| attach(mailbox)).unwrap_or(Err((Stage::Refused, "an internal error in kerntap".to_owned())));
    ATTACHING.store(false, Release);
    if let Err((stage, message)) = outcome {
        writer.announce(stage, &message);
    }
}

const BUSY: &str = "another kerntap is recording it\ntry: attaching again after that recording has finished";

fn attach(mailbox: &'static Mailbox) -> Result<(), (Stage, String)> {
    if Session::current().is_some_and(|session| !session.checkpoints.have_ended()) {
        return Err((Stage::Refused, BUSY.to_owned()));
    }
    let driver = Driver::find();
    if start::is_forked() || driver.devices().is_none() {
        return Err((Stage::WithoutCuda, String::new()));
    }
    let text = |bytes: &[AtomicU8]| Vec::from_iter(bytes.iter().map(|byte| byte.load(Acquire)).take_while(|b| *b != 0));
    let settings = Settings::decode(&String::from_utf8_lossy(&text(&mailbox.settings)));
    let config = Box::leak(Box::new(Config {
        link: Link::Mailbox(MailboxWriter::new(mailbox)),
        settings: Settings { mode: ModeChoice::Trace, graphs: Default::default(), ..settings },
        cupti: Some(OsString::from_vec(text(&mailbox.cupti))).filter(|path| !path.is_empty()),
    }));
    let session = start::prepare(config, driver, Window::new(config));
    if let Some(why) = session.why_not_traced() {
        session.stop();
        session.checkpoints.give_up();
        return Err((Stage::Refused, why.message.clone()));
    }
    if session.memory.is_some() {
        // SAFETY: the stand-ins have the signatures that their mangled names give, and this library is never unloaded.
        unsafe { imports::redirect(b"libc10", &allocator::stand_ins()) };
    }
    session.sink().notify(Record::Note(Note::new(NoteId::LateStart, LATE_START)));
    MailboxWriter::new(mailbox).announce(Stage::Recording, "");
    start::run_threads(session);
    Ok(())
}

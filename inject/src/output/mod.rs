//! The writer thread: it drains the channel on a timer, so that no sender ever has to wake it.

mod bookkeeper;
mod call_listing;
mod encoder;
mod flush;
mod forward_log;
mod listing;
mod pace;
mod part;
mod slow_allowance;
mod step_length;

pub use flush::FlushResponder;

use std::io::{self, Write};
use std::time::Duration;

use kerntap_trace::{Folder, ProgressReason, Record, SourceId, Stage, Writer};

use self::bookkeeper::Bookkeeper;
use self::encoder::Encoder;
use self::part::Part;
use crate::launcher::Link;
use crate::os;
use crate::progress::Watch;
use crate::session::control::TICK;
use crate::session::{FINAL, Session};
use crate::sink::Event;

/// Short enough that the rings do not overflow. Each time that a thread of ours wakes up costs the program a little.
const DRAIN_EVERY: Duration = Duration::from_millis(30);
/// The list of calls grows far beyond this after a stall, and is shrunk back to it.
const USUAL_CALLS: usize = 1 << 14;

pub fn run(session: &'static Session) {
    let (link, source) = (&session.sink().config.link, SourceId::fresh());
    let write_to = |sink: io::Result<Box<dyn Write>>| {
        let writer = sink.and_then(|sink| Writer::new(sink, source));
        if let Err(error) = writer.and_then(|writer| write(session, Encoder::new(session, writer))) {
            link.report_write_failure(&error.to_string());
        }
        if let Some(tracer) = session.tracer() {
            tracer.pool.free_spares();
        }
        session.sink().rings.clear();
        session.progress.finish();
    };
    match link {
        Link::Folder(folder) => {
            let path = folder.part(session.sink().pid, source);
            let part = Part::create(path.clone(), session.sink().config.settings.contained);
            session.checkpoints.file_created.raise_to(1);
            write_to(part.map(|part| Box::new(part) as _));
            let _ = Folder::finish_part(&path);
            FlushResponder::new(session).withdraw();
            session.checkpoints.written.raise_to(FINAL);
        }
        Link::Mailbox(writer) => {
            write_to(Ok(Box::new(writer)));
            // In this order, so that the launcher may attach again at once.
            session.checkpoints.written.raise_to(FINAL);
            writer.announce(Stage::Finished, "");
        }
    }
}

fn write(session: &Session, mut encoder: Encoder<impl Write>) -> io::Result<()> {
    let events = &session.sink().inbox;
    let checkpoints = &session.checkpoints;
    let (mut next_frame, mut calls, mut buffers) = (os::now(), Vec::new(), Vec::new());
    // Only gaps have been sampled since the last checkpoint. A frame of those would make a slow exec look like a kill.
    let mut is_settled = false;
    let (mut responder, mut bookkeeper) = (FlushResponder::new(session), Bookkeeper::default());
    let mut watch = Watch::new();
    responder.announce();
    loop {
        responder.poll(session);
        let wake = os::later(os::now(), DRAIN_EVERY);
        let (flushed, written) = (checkpoints.flushed.get(), checkpoints.written.get());
        for notice in session.sink().take_notices() {
            is_settled = false;
            encoder.write_notice(&notice)?;
        }
        // Both are final if the control thread could not be started.
        let is_checkpoint = flushed > written || flushed == FINAL;
        let progress = watch.look(&session.progress, &session.recorder, is_checkpoint);
        let visit = session.memory.as_ref().map(|memory| (os::now(), memory.next_serial()));
        // The rings first, as the channel then holds all that their events refer to.
        session.sink().rings.take(&mut calls);
        is_settled &= calls.is_empty();
        // Only what is there now: threads that go on sending must not hold up a checkpoint.
        for event in events.try_iter().take(events.len()) {
            is_settled &= matches!(event, Event::Sample(_) | Event::ThreadSample(_) | Event::Definition(..));
            match event {
                Event::Activities(_) => buffers.push(event),
                Event::Call(..) | Event::Launch(_) | Event::SampledCall(..) | Event::Memory(_) => calls.push(event),
                _ => encoder.encode(event)?,
            }
        }
        if let Some(visit) = visit {
            calls.retain(|event| !bookkeeper.take(event));
            bookkeeper.book(visit, is_checkpoint);
        }
        calls.sort_by_key(Event::returned);
        if let Some(returned) = calls.last().and_then(Event::returned) {
            responder.saw_call(returned);
        }
        calls.drain(..).chain(buffers.drain(..)).try_for_each(|event| encoder.encode(event))?;
        calls.shrink_to(USUAL_CALLS);
        if let Some((progress, has_become_stuck)) = progress
            && !(is_settled && progress.reason == ProgressReason::Resumed)
        {
            let time = progress.time;
            encoder.write_progress(progress)?;
            encoder.writer.flush()?;
            if has_become_stuck {
                session.sink().config.link.report_stuck(session.sink().pid, time);
            }
        }
        encoder.write_counts(is_checkpoint)?;
        if is_checkpoint {
            bookkeeper.write(true, &mut encoder.writer)?;
            // Decoding the last buffer may have raised a note.
            session.sink().take_notices().iter().try_for_each(|notice| encoder.write_notice(notice))?;
            if let Some(exit) = checkpoints.take_exit() {
                encoder.writer.record(&Record::ProcessExit(exit))?;
            }
            if responder.interrupts_work(flushed) {
                encoder.writer.flush()?;
            } else {
                encoder.writer.end(os::now())?;
            }
            if flushed == FINAL {
                return Ok(());
            }
            checkpoints.written.raise_to(flushed);
            responder.checkpoint_written(flushed);
            is_settled = true;
        } else if !is_settled && next_frame <= os::now() {
            bookkeeper.write(false, &mut encoder.writer)?;
            encoder.writer.flush()?;
            next_frame = os::later(os::now(), TICK);
        }
        checkpoints.flushed.wait_for(flushed + 1, wake);
    }
}

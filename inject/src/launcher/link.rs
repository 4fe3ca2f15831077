//! How the library reaches its launcher: through the run's folder or, when attached, through a mailbox.

use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use kerntap_trace::{Folder, Mailbox, Marker, Nanos, Stage};
use parking_lot::Mutex;

use crate::os;

/// A launcher that is silent for this long has been killed or stopped.
const SILENCE: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(1);

pub enum Link {
    Folder(Folder),
    Mailbox(MailboxWriter),
}

impl Link {
    pub fn is_attached(&self) -> bool {
        matches!(self, Self::Mailbox(_))
    }

    pub fn folder(&self) -> Option<&Folder> {
        if let Self::Folder(folder) = self { Some(folder) } else { None }
    }

    /// Proposes when recording starts, and returns the run's first proposal.
    pub fn propose_opening(&self, time: Nanos) -> Nanos {
        self.folder().map_or(time, |folder| folder.propose_opening(time))
    }

    pub fn stop_requested(&self) -> bool {
        match self {
            Self::Folder(folder) => folder.stop_requested(),
            Self::Mailbox(writer) => writer.mailbox.stop.load(SeqCst) != 0 || writer.is_abandoned(),
        }
    }

    /// It changes whenever the launcher asks for this process's progress and stacks.
    pub fn stacks_request(&self) -> Option<PathBuf> {
        match self {
            Self::Folder(folder) => folder.stacks_request(),
            Self::Mailbox(writer) => match writer.mailbox.stacks_wanted.load(SeqCst) {
                0 => None,
                number => Some(number.to_string().into()),
            },
        }
    }

    /// An attached launcher reads the record itself.
    pub fn report_stuck(&self, pid: u32, time: Nanos) {
        if let Some(folder) = self.folder() {
            let _ = folder.report(Marker::Stuck, &format!("{pid} {}", time.0));
        }
    }

    pub fn report_write_failure(&self, why: &str) {
        match self {
            Self::Folder(folder) => _ = folder.report(Marker::WriteFailed, why),
            Self::Mailbox(writer) => writer.announce(Stage::Refused, why),
        }
    }
}

pub struct MailboxWriter {
    mailbox: &'static Mailbox,
    /// The last heartbeat, and when it was first seen.
    last_heartbeat: Mutex<(u64, Nanos)>,
}

impl MailboxWriter {
    pub fn new(mailbox: &'static Mailbox) -> Self {
        Self { mailbox, last_heartbeat: Mutex::new((mailbox.heartbeat.load(SeqCst), os::now())) }
    }

    /// Tells the launcher how far the attach has come. Once it has been refused, later stages are not written, so that
    /// the launcher still finds the reason.
    pub fn announce(&self, stage: Stage, message: &str) {
        if self.mailbox.stage.load(SeqCst) != Stage::Refused as u64 {
            let room = &self.mailbox.message[..self.mailbox.message.len() - 1];
            for (slot, byte) in room.iter().zip(message.bytes()) {
                slot.store(byte, SeqCst);
            }
            self.mailbox.stage.store(stage as u64, SeqCst);
        }
    }

    fn is_abandoned(&self) -> bool {
        let (beat, mut last_heartbeat) = (self.mailbox.heartbeat.load(SeqCst), self.last_heartbeat.lock());
        if beat != last_heartbeat.0 {
            *last_heartbeat = (beat, os::now());
        }
        os::later(last_heartbeat.1, SILENCE) < os::now()
    }
}

impl Write for &MailboxWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mailbox = self.mailbox;
        mailbox.address.store(bytes.as_ptr().expose_provenance() as u64, SeqCst);
        mailbox.length.store(bytes.len() as u64, SeqCst);
        let offered = mailbox.offered.fetch_add(1, SeqCst) + 1;
        while mailbox.taken.load(SeqCst) != offered {
            if self.is_abandoned() {
                return Err(io::Error::other("kerntap did not respond for three seconds"));
            }
            std::thread::sleep(POLL);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

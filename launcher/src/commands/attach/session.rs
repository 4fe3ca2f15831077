//! One attached process, from loading the library until it has stopped recording.

use std::fs::File;
use std::io::{self, Write};
use std::mem::offset_of;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail, ensure};
use kerntap_trace::{Folder, Mailbox, Settings, SourceId, Stage};

use super::stuck::StuckRelay;
use super::timeouts::Timeouts;
use super::{loader, targets};
use crate::host::signals::interrupt;
use crate::ptrace::memory::Memory;

const POLL: Duration = Duration::from_millis(3);
/// Loading waits for the program's own loading, which for a framework from a cold disk takes a while.
const START_PATIENCE: Duration = Duration::from_secs(60);
/// More than a frame of the trace.
const MAX_PIECE: u64 = 64 << 20;

pub enum Outcome {
    Recorded,
    WithoutCuda,
    /// The process did.
    Ended,
}

/// A part of the trace, with its number.
type Piece = (u64, Vec<u8>);

struct Remote {
    memory: Memory,
    address: u64,
}

macro_rules! field {
    ($remote:expr, $name:ident) => {
        $remote.address + offset_of!(Mailbox, $name) as u64
    };
}

impl Remote {
    fn message(&self) -> String {
        let bytes = self.memory.bytes(field!(self, message), 1024).unwrap_or_default();
        String::from_utf8_lossy(bytes.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned()
    }

    /// Gives a sign of life. Returns the stage, and the piece of the trace that is on offer.
    fn visit(&self, beat: u64, stop: bool) -> io::Result<(u64, Option<Piece>)> {
        let memory = &self.memory;
        memory.write_word(field!(self, heartbeat), beat)?;
        memory.write_word(field!(self, stop), stop.into())?;
        let (stage, offered) = (memory.word(field!(self, stage))?, memory.word(field!(self, offered))?);
        if offered == memory.word(field!(self, taken))? || stage != Stage::Recording as u64 {
            return Ok((stage, None));
        }
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        let length = memory.word(field!(self, length))?.min(MAX_PIECE) as usize;
        Ok((stage, Some((offered, memory.bytes(memory.word(field!(self, address))?, length)?))))
    }
}

pub fn record(pid: u32, settings: &Settings, folder: &Folder, has_started: impl FnOnce()) -> Result<Outcome> {
    let _reserved = targets::reserve(pid)?;
    let memory = targets::open(pid)?;
    let remote = Remote { address: loader::start(pid, &memory, settings)?, memory };
    let path = folder.part(pid, SourceId::fresh());
    let mut part = File::create_new(&path)?;
    Folder::mirror_part(&path);
    let (began, mut has_started, mut write_failure) = (Instant::now(), Some(has_started), None);
    let mut timeouts = Timeouts::new(pid, settings);
    let mut stuck = StuckRelay::new(pid, folder, path);
    for beat in 1.. {
        let must_stop = interrupt::has_come() || write_failure.is_some();
        let Ok((stage, piece)) = remote.visit(beat, must_stop) else { return Ok(Outcome::Ended) };
        match Stage::of(stage) {
            Some(Stage::Loading) => ensure!(
                began.elapsed() < START_PATIENCE,
                "it did not load kerntap's library within {START_PATIENCE:?}\n\
                 try: attaching again after it has finished starting up"
            ),
            Some(Stage::Recording) => {
                if let Some(has_started) = has_started.take() {
                    timeouts.recording_started();
                    has_started();
                }
            }
            Some(Stage::NotLoaded) => {
                bail!(
                    "it could not load kerntap's library: {}\n\
                     try: kerntap COMMAND, to start the program under kerntap instead",
                    remote.message()
                )
            }
            Some(Stage::WithoutCuda) => return Ok(Outcome::WithoutCuda),
            Some(Stage::Finished) => break,
            Some(Stage::Refused) | None => bail!(remote.message()),
        }
        if let Err(why) = timeouts.check(must_stop, has_started.is_some()) {
            let _ = remote.visit(beat, true);
            return Err(why);
        }
        if stuck.has_new_request() {
            let _ = remote.memory.write_word(field!(remote, stacks_wanted), beat);
        }
        let Some((number, bytes)) = piece else {
            std::thread::sleep(POLL);
            continue;
        };
        timeouts.piece_arrived();
        write_failure = write_failure.or_else(|| part.write_all(&bytes).err());
        let _ = remote.memory.write_word(field!(remote, taken), number);
        stuck.part_has_grown();
    }
    write_failure.map_or(Ok(Outcome::Recorded), |error| {
        Err(anyhow!(
            "the trace could not be written: {error}\n\
             try: -o with a path on a disk that has free space; with sudo, also set TMPDIR to such a disk"
        ))
    })
}

//! Records a running process into a temporary folder, for as long as it is being watched.

use std::fs::File;
use std::sync::mpsc;
use std::thread::JoinHandle;

use anyhow::{Result, anyhow};
use kerntap_trace::Folder;
use nix::fcntl::{FallocateFlags, fallocate};

use super::recordings::Recording;
use crate::arguments;
use crate::commands::attach::{self, targets};
use crate::host::places;
use crate::host::signals::interrupt;

/// This much of the end of each part stays on disk. It is more than the largest frame.
const KEPT_BYTES: u64 = 64 << 20;

/// Dropping it detaches, and removes the folder.
pub struct Attachment {
    folder: Folder,
    recorder: Option<JoinHandle<Result<()>>>,
}

impl Attachment {
    /// Returns once a process is recording.
    pub fn start(pid: u32) -> Result<Self> {
        let name = pid.to_string();
        let (_, targets) = targets::find(pid, None).map_err(|why| attach::refusal(&name, &why))?;
        interrupt::catch();
        let folder = places::on_disk(|place| Folder::begin(places::private_folder(place, ".parts")?.keep()))?;
        let mut attachment = Self { folder: folder.clone(), recorder: None };
        let (started, has_started) = mpsc::channel();
        attachment.recorder = Some(std::thread::Builder::new().spawn(move || {
            let settings = arguments::Recording::default().settings();
            let outcomes = attach::record_all(&targets, &settings, &folder, |_| _ = started.send(()));
            let _ = folder.request_stop();
            match outcomes.iter().all(Result::is_ok) && folder.parts().is_ok_and(|parts| !parts.is_empty()) {
                true => Ok(()),
                false => Err(attach::why_not_recorded(&name, pid, &targets, &outcomes)),
            }
        })?);
        if has_started.recv().is_err() {
            attachment.stop()?;
        }
        Ok(attachment)
    }

    pub fn recording(&self) -> Recording {
        Recording { folder: self.folder.clone(), launcher: Some(std::process::id()) }
    }

    pub fn has_ended(&self) -> bool {
        self.recorder.as_ref().is_none_or(JoinHandle::is_finished)
    }

    /// Nobody reads the parts twice, so what `read` has passed is given back to the disk, if its file system can.
    pub fn freeing_what_is_read(&self, read: impl FnOnce()) {
        let open = |path| {
            let file = File::options().write(true).open(path).ok()?;
            let length = file.metadata().ok()?.len().checked_sub(KEPT_BYTES)?;
            Some((file, length.cast_signed()))
        };
        let parts: Vec<_> = self.folder.parts().unwrap_or_default().into_iter().filter_map(open).collect();
        read();
        for (file, length) in parts {
            let _ =
                fallocate(&file, FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, length);
        }
    }

    pub fn detach(mut self) -> Result<()> {
        self.stop()
    }

    fn stop(&mut self) -> Result<()> {
        let Some(recorder) = self.recorder.take() else { return Ok(()) };
        interrupt::simulate();
        recorder.join().unwrap_or_else(|_| Err(anyhow!("an internal error in kerntap")))
    }
}

impl Drop for Attachment {
    fn drop(&mut self) {
        let _ = self.stop();
        self.folder.remove();
    }
}

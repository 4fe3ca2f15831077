//! A program on this machine.

use std::ffi::OsString;

use anyhow::Result;
use kerntap_trace::{Folder, Note, NoteId, Settings};
use nix::unistd::Pid;

use super::{Venue, environment};
use crate::host::{driver, signals};
use crate::output::destination::Destination;
use crate::record::library;

pub struct Local {
    command: Vec<OsString>,
    variables: Vec<(&'static str, OsString)>,
    folder: Folder,
}

impl Local {
    pub fn prepare(command: &[OsString], settings: &Settings, destination: &Destination) -> Result<Self> {
        let (library, folder) = (library::unpack()?, destination.create_folder()?);
        let variables = environment::variables(&library, folder.path(), settings, |name| std::env::var_os(name));
        signals::flush_before_forwarding(&folder);
        Ok(Self { command: command.to_vec(), variables, folder })
    }
}

impl Venue for Local {
    fn command(&self) -> (Vec<OsString>, Vec<(&'static str, OsString)>) {
        (self.command.clone(), self.variables.clone())
    }

    fn folder(&self) -> &Folder {
        &self.folder
    }

    fn stop_recorders(&mut self) -> usize {
        super::stop_recorders(&self.folder, |pid, _| is_running(pid))
    }

    fn why_nothing_was_recorded(&self, _: Option<i32>) -> Note {
        match driver::load() {
            Err(why) => Note::new(
                NoteId::NoDriver,
                format!(
                    "there is no NVIDIA driver ({why})\ntry: nvidia-smi; in Docker, add --gpus all; or kerntap demo"
                ),
            ),
            Ok(_) => Note::new(
                NoteId::CudaNeverUsed,
                "neither the program nor its children used CUDA\n\
                 try: checking that it runs its work on the GPU; if it only starts the work elsewhere (ssh, srun, a \
                 script that calls docker, podman or sudo), put kerntap in front of the command that does the work",
            ),
        }
    }
}

fn is_running(pid: u32) -> bool {
    let exists = nix::sys::signal::kill(Pid::from_raw(pid as i32), None) != Err(nix::Error::ESRCH);
    // In a container, nobody may be there to reap a dead process.
    exists && !std::fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| status.contains("State:\tZ"))
}

//! Finds the recordings in progress on this machine. A launcher keeps its folder open, so `/proc` shows which it is.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, bail};
use kerntap_trace::Folder;
use nix::unistd::geteuid;

use crate::host::processes::{self, Status};
use crate::output::destination;

/// The most characters of a command that a list of recordings shows.
const COMMAND_CHARS: usize = 100;

pub struct Recording {
    pub folder: Folder,
    /// `None` if it is dead, another user's or on another host.
    pub launcher: Option<u32>,
}

impl Recording {
    pub fn in_folder(path: &Path) -> Self {
        let folder = Folder::new(path);
        let original = destination::identity(&folder.original());
        let known = all().into_iter().find(|known| destination::identity(known.folder.path()) == original);
        known.unwrap_or(Self { folder, launcher: None })
    }

    pub fn has_launcher(&self) -> bool {
        let status = self.launcher.and_then(|pid| Status::of(pid).ok());
        status.is_some_and(|status| !status.field("State").starts_with('Z'))
    }
}

fn all() -> Vec<Recording> {
    let of_launcher = |pid: u32| {
        let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.flatten();
        descriptors.find_map(|entry| {
            let path = fs::read_link(entry.path()).ok().filter(|path| path.extension() == Some("parts".as_ref()))?;
            // Whoever lists the folder has it open too, but not with this flag.
            let info = fs::read_to_string(Path::new(&format!("/proc/{pid}/fdinfo")).join(entry.file_name())).ok()?;
            let flags =
                i32::from_str_radix(info.lines().find_map(|line| line.strip_prefix("flags:"))?.trim(), 8).ok()?;
            let folder = Folder::new(path);
            (flags & libc::O_PATH != 0 && folder.is_running()).then_some(Recording { folder, launcher: Some(pid) })
        })
    };
    processes::numbers_in("/proc").filter_map(of_launcher).collect()
}

/// The recordings that a process is in, or makes, or whose processes or launchers descend from it.
pub fn of_process(pid: u32) -> Vec<Recording> {
    let Some(pid) = Status::of(pid).ok().and_then(|status| status.number("Tgid")) else { return Vec::new() };
    let family = processes::family(pid, None);
    let parent = |pid: &u32| Status::of(*pid).ok()?.number("PPid").filter(|parent| *parent != 0);
    let ancestors: Vec<u32> = std::iter::successors(Some(pid), parent).collect();
    let is_related = |recording: &Recording| {
        recording.launcher.is_some_and(|launcher| family.contains(&launcher) || ancestors.contains(&launcher))
            || recording.folder.unfinished().iter().any(|(recorded, _)| family.contains(recorded))
    };
    all().into_iter().filter(is_related).collect()
}

/// This user's one recording.
pub fn only_one() -> Result<Recording> {
    let is_own = |pid: u32| fs::metadata(format!("/proc/{pid}")).is_ok_and(|it| it.uid() == geteuid().as_raw());
    let mut own: Vec<_> = all().into_iter().filter(|recording| recording.launcher.is_some_and(is_own)).collect();
    match own.len() {
        0 => bail!(
            "there is nothing to watch because you have no recording in progress on this machine\n\
             try: kerntap COMMAND in another terminal, or kerntap top PID to attach to a running process"
        ),
        1 => Ok(own.remove(0)),
        count => {
            let choices: String = own.iter().filter_map(|recording| recording.launcher).map(choice).collect();
            bail!("you have {count} recordings in progress, so choose the one to watch{choices}")
        }
    }
}

fn choice(launcher: u32) -> String {
    let command = fs::read(format!("/proc/{launcher}/cmdline")).unwrap_or_default();
    let command = String::from_utf8_lossy(&command);
    let arguments = command.split_once('\0').map_or("", |(_, arguments)| arguments);
    let words: Vec<_> =
        arguments.split(|it: char| it == '\0' || it.is_whitespace()).filter(|it| !it.is_empty()).collect();
    let shown: String = words.join(" ").chars().take(COMMAND_CHARS).collect();
    format!("\ntry: kerntap top {launcher}  # kerntap {shown}")
}

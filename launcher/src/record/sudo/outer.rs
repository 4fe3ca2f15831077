//! The kerntap that calls sudo.

use std::cell::OnceCell;
use std::ffi::OsString;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use kerntap_trace::variables;
use nix::unistd::geteuid;

use super::link::{self, Handover, Link};
use super::words::Sudo;
use crate::host::signals;
use crate::host::{invocation, places, shell};
use crate::output::destination::Destination;
use crate::record::child::Child;

const POLL: Duration = Duration::from_millis(5);
const ASKED_BY: &str = "--asked-by=";

/// The last `command_words` of kerntap's arguments are the command. With `keep`, it gets the user's surroundings.
pub fn hand_over(sudo: &Sudo, command_words: usize, keep: bool, destination: &Destination) -> Result<ExitStatus> {
    ensure!(shell::exists(&sudo.words[0]), "sudo was not found\ntry: running kerntap as root; in Docker, --user root");
    let kerntap = shell::own_path();
    if !geteuid().is_root() {
        places::trust().check(Path::new(&kerntap)).map_err(|why| {
            anyhow!(
                "refusing to run {kerntap:?} as root: {why}\n\
                 try: a copy of kerntap in your home folder, or chmod go-w on that path if you own it"
            )
        })?;
    }
    let handover = describe(sudo, keep, destination);
    let (socket, listener) = link::listen()?;
    let words = [&sudo.words[..], &[kerntap], &inner_arguments(sudo, command_words, &socket)].concat();
    let mut child = Child::spawn(&words, Vec::new()).map_err(|failure| anyhow!(failure.message))?;

    let link = OnceCell::new();
    child.runs_until(POLL, || Link::accept(&listener, sudo.user.as_raw()).is_some_and(|new| link.set(new).is_ok()));
    drop(listener);
    let Some(link) = link.into_inner() else {
        let status = child.wait()?;
        if status.code().is_none() {
            return Ok(status);
        }
        // `attach` has no command, and cannot sample.
        let otherwise = if command_words > 0 { "; kerntap --mode sample COMMAND needs no root" } else { "" };
        bail!("sudo did not start kerntap\ntry: sudo -l, to see what you may run{otherwise}");
    };
    let serve = || {
        let (signals_out, signals_in) = std::io::pipe()?;
        link.send(&handover)?;
        link.send_descriptor(signals_out.as_raw_fd())?;
        handover.descriptors.iter().try_for_each(|descriptor| link.send_descriptor(*descriptor))?;
        // A user may not signal what runs as root.
        signals::forward_into(signals_in);
        link.take_delivery(destination)
    };
    // The other end says what went wrong.
    let _ = serve();
    drop(link);
    Ok(child.wait()?)
}

/// kerntap's own arguments again, with sudo taken out of the command.
fn inner_arguments(sudo: &Sudo, command_words: usize, socket: &str) -> Vec<OsString> {
    let mut words = invocation::words().to_vec();
    words.truncate(words.len() - command_words);
    words.retain(|word| !word.as_encoded_bytes().starts_with(ASKED_BY.as_bytes()));
    words.insert(1, format!("{ASKED_BY}{socket}").into());
    if command_words > 0 && words.last().is_some_and(|word| word != "--") {
        words.push("--".into());
    }
    [&words, sudo.command].concat()
}

fn describe(sudo: &Sudo, keep: bool, destination: &Destination) -> Handover {
    let passed = std::env::vars_os().filter(|(name, _)| keep || name == variables::CUPTI);
    Handover {
        label: destination.label(),
        was_asked_for: destination.was_asked_for(),
        is_whole_environment: keep,
        variables: passed.map(|(name, value)| (name.into_vec(), value.into_vec())).collect(),
        program: sudo.command.first().and_then(|name| shell::find(name)).map(|path| path.into_os_string().into_vec()),
        descriptors: if keep { inherited_descriptors() } else { Vec::new() },
    }
}

fn inherited_descriptors() -> Vec<RawFd> {
    let entries = std::fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
    let numbers = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    // SAFETY: the call only asks. All that kerntap opens itself is closed on exec.
    numbers.filter(|number| *number > 2 && unsafe { libc::fcntl(*number, libc::F_GETFD) } == 0).collect()
}

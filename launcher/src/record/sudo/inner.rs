//! The kerntap that runs under sudo.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use kerntap_trace::Trust;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use super::link::{self, Handover, Link};
use crate::host::shell;
use crate::host::signals;
use crate::output::console::say;
use crate::output::destination::Destination;

/// Call before any thread is started or file opened. Also returns where the user's `PATH` leads for the command.
pub fn take_over(socket: &str) -> Result<(Destination, Option<PathBuf>)> {
    let (caller, _) = Trust::sudo_caller().context("--asked-by is for kerntap's internal use\ntry: --sudo")?;
    let failed = |error| {
        let kerntap = shell::typed(&[shell::own_path()]);
        anyhow!("cannot reach the kerntap that called sudo: {error}\ntry: sudo {kerntap} COMMAND")
    };
    let (link, handover, signals_out) = receive(socket, caller).map_err(failed)?;
    adopt_variables(&handover);
    signals::spawn_undisturbed(move || repeat_signals(signals_out))?;
    let program = handover.program.map(|path| OsString::from_vec(path).into());
    Ok((
        Destination::relayed(Box::new(move |trace| link.deliver(trace)), handover.label, handover.was_asked_for)?,
        program,
    ))
}

fn receive(socket: &str, caller: u32) -> io::Result<(Link, Handover, File)> {
    let link = Link::connect(socket, caller)?;
    let handover: Handover = link.receive()?;
    // Ours make way for the user's, which keep their numbers.
    let has_room = |first: &RawFd| (0..4).all(|step| !handover.descriptors.contains(&(first + step)));
    let lowest = (3..).find(has_room).unwrap_or(3);
    let link = link.moved_to(lowest)?;
    let signals_out = link::moved_to(link.receive_descriptor()?, lowest)?;
    handover.descriptors.iter().try_for_each(|number| install(&link, *number))?;
    Ok((link, handover, signals_out.into()))
}

fn install(link: &Link, number: RawFd) -> io::Result<()> {
    let received = link.receive_descriptor()?;
    let received = if received.as_raw_fd() == number { received } else { link::moved_to(received, number)? };
    if received.as_raw_fd() != number {
        return Err(io::Error::other(format!("file descriptor {number} is already in use")));
    }
    nix::fcntl::fcntl(&received, nix::fcntl::FcntlArg::F_SETFD(nix::fcntl::FdFlag::empty()))?;
    std::mem::forget(received);
    Ok(())
}

fn adopt_variables(handover: &Handover) {
    let is_sudos = |name: &OsStr| name.as_bytes().starts_with(b"SUDO_") && std::env::var_os(name).is_some();
    let is_valid = |name: &OsStr| !name.is_empty() && !name.as_bytes().contains(&b'=');
    let users = handover.variables.iter().map(|(name, value)| (OsStr::from_bytes(name), OsStr::from_bytes(value)));
    // SAFETY: there is no other thread yet.
    unsafe {
        if handover.is_whole_environment {
            for (name, _) in std::env::vars_os() {
                if is_valid(&name) && !is_sudos(&name) {
                    std::env::remove_var(name);
                }
            }
        }
        users
            .filter(|(name, _)| is_valid(name) && !is_sudos(name))
            .for_each(|(name, value)| std::env::set_var(name, value));
    }
}

fn repeat_signals(mut pipe: File) {
    let mut number = [0];
    while pipe.read_exact(&mut number).is_ok() {
        let _ = kill(Pid::this(), Signal::try_from(i32::from(number[0])).ok());
    }
}

/// sudo has a `PATH` of its own, so `python` is no longer the virtualenv's.
pub fn warn_of_another_program(name: &OsStr, callers: Option<PathBuf>, command: &[OsString]) {
    let beside_kerntap = || {
        let folder = PathBuf::from(shell::own_path()).parent()?.to_owned();
        let is_environment = ["pyvenv.cfg", "conda-meta"].iter().any(|sign| folder.with_file_name(sign).exists());
        Some(folder.join(name)).filter(|path| is_environment && !name.as_bytes().contains(&b'/') && path.is_file())
    };
    let Some(meant) = callers.or_else(beside_kerntap) else { return };
    // A virtualenv's python is a link to the system's, so only the folders are resolved.
    let folder = |path: &Path| path.parent()?.canonicalize().ok();
    if shell::find(name).is_none_or(|found| folder(&found) != folder(&meant)) {
        let command = shell::typed(command);
        say(&format!(
            "under sudo, {name:?} does not resolve to {meant:?}\n\
             try: kerntap --sudo {command}, which keeps your paths"
        ));
    }
}

//! `kerntap sudo COMMAND` and `kerntap --sudo COMMAND`.
//!
//! sudo clears the variables that load the library, so a second kerntap is started under it and does the recording. It
//! sends the trace back to the first, which writes it: root never writes in the user's folders.

mod inner;
mod link;
mod outer;
mod words;

use std::ffi::OsString;
use std::process::{ExitCode, ExitStatus};

use anyhow::Result;
use nix::unistd::geteuid;

use self::words::Sudo;
use crate::arguments::Recording;
use crate::host::shell;
use crate::output::destination::Destination;
use crate::record::child;

/// Calls `record` here, or has a kerntap under sudo call it. `command` is empty for `attach`.
pub fn record_as_asked(
    options: &Recording,
    command: &[OsString],
    record: impl FnOnce(&Destination) -> Result<ExitCode>,
) -> Result<ExitCode> {
    let (destination, delegated) = delegate(options, command, || Destination::new(&options.output))?;
    delegated.map_or_else(|| record(&destination), |status| Ok(child::end_like(status)))
}

/// If a kerntap under sudo is to record, waits for it and returns its status too. Else the caller is to record.
pub fn delegate(
    options: &Recording,
    command: &[OsString],
    destination: impl FnOnce() -> Result<Destination>,
) -> Result<(Destination, Option<ExitStatus>)> {
    let (destination, callers_program) = match &options.asked_by {
        Some(socket) => inner::take_over(socket)?,
        None => (destination()?, None),
    };
    let keep = options.sudo && options.asked_by.is_none();
    let status = match command.first() {
        Some(program) if shell::base_name(program) == "sudo" => {
            Some(outer::hand_over(&Sudo::read(command)?, command.len(), keep, &destination)?)
        }
        _ if keep && !geteuid().is_root() => {
            Some(outer::hand_over(&Sudo::plain(command), command.len(), true, &destination)?)
        }
        program => {
            if let Some(program) = program
                && destination.is_for_another_user()
                && !options.sudo
            {
                inner::warn_of_another_program(program, callers_program, command);
            }
            None
        }
    };
    Ok((destination, status))
}

//! The end of a recording: one file from the processes' parts.

use std::path::Path;

use anyhow::{Result, anyhow};
use kerntap_trace::{Folder, Note, Record};

use super::symbols;
use crate::host::shell;
use crate::output::console::say;
use crate::output::destination::Destination;

/// `observed` is what the launcher itself has recorded.
pub fn write(
    destination: &Destination,
    folder: &Folder,
    command: Vec<Vec<u8>>,
    notes: &[Note],
    observed: Vec<Record>,
) -> Result<()> {
    let records: Vec<Record> =
        notes.iter().cloned().map(Record::Note).chain(observed).chain(symbols::find(folder)).collect();
    destination.write(|file| folder.collect(command, &records, file)).map_err(|error| {
        notes.iter().for_each(|note| say(&note.message));
        if !folder.parts().is_ok_and(|parts| !parts.is_empty()) {
            folder.remove();
            return error;
        }
        anyhow!("{error}\nthe data recorded so far was kept: {}", report_command(destination, folder.surviving_path()))
    })
}

/// The command that reports on a folder of parts which this process has made.
pub fn report_command(destination: &Destination, parts: &Path) -> String {
    let kerntap = match destination.is_for_another_user() {
        true => shell::typed(&["sudo".into(), shell::own_path()]),
        false => "kerntap".to_owned(),
    };
    format!("{kerntap} report {}", shell::typed(&[parts.into()]))
}

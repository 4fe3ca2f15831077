//! The end of a recording: one file from the processes' parts.

use anyhow::{Result, anyhow};
use kerntap_trace::{Folder, Note, Record};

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
    let records: Vec<Record> = notes.iter().cloned().map(Record::Note).chain(observed).collect();
    destination.write(|file| folder.collect(command, &records, file)).map_err(|error| {
        notes.iter().for_each(|note| say(&note.message));
        if !folder.parts().is_ok_and(|parts| !parts.is_empty()) {
            folder.remove();
            return error;
        }
        let kerntap = match destination.is_for_another_user() {
            true => shell::typed(&["sudo".into(), shell::own_path()]),
            false => "kerntap".to_owned(),
        };
        let parts = shell::typed(&[folder.surviving_path().into()]);
        anyhow!("{error}\nwhat was recorded is kept: {kerntap} report {parts}")
    })
}

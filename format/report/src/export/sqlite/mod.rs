//! A database with Nsight Systems' core tables, and kerntap's own beside them.

mod database;
mod nsys;
mod own;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use kerntap_analysis::Selection;
use rusqlite::{Connection, OpenFlags};

use self::database::{Error, Result, Strings};
use super::Progress;

/// SQLite keeps it in its header, at this offset.
const APPLICATION_ID: [u8; 4] = *b"ktap";
const APPLICATION_ID_AT: usize = 68;

/// Into an empty file.
pub fn write(selection: &Selection, path: &Path, progress: Progress) -> io::Result<()> {
    fill(selection, &std::path::absolute(path)?, progress).map_err(|Error(error)| error)
}

fn fill(selection: &Selection, path: &Path, progress: Progress) -> Result<()> {
    // Nobody else knows of the file until it is whole, so it needs no journal, nor locks, which a cluster's disk may lack.
    let database = Connection::open_with_flags_and_vfs(path, OpenFlags::SQLITE_OPEN_READ_WRITE, "unix-none")?;
    database.execute_batch("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; BEGIN")?;
    database.pragma_update(None, "application_id", i32::from_be_bytes(APPLICATION_ID))?;
    database.execute_batch(include_str!("nsys.sql"))?;
    let mut strings = Strings::new(&database)?;
    let global_pids = nsys::write(selection, &database, &mut strings, progress)?;
    own::write(selection, &global_pids, &database, &mut strings, progress)?;
    Ok(database.execute_batch("COMMIT")?)
}

/// Whether kerntap wrote the file in this format.
pub fn is_export(path: &Path) -> bool {
    let mut header = [0; APPLICATION_ID_AT + APPLICATION_ID.len()];
    let read = File::open(path).and_then(|mut file| file.read_exact(&mut header));
    read.is_ok() && header.starts_with(b"SQLite format 3\0") && header.ends_with(&APPLICATION_ID)
}

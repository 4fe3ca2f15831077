//! Reads a database that anyone may have made.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use rusqlite::limits::Limit;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, ErrorCode, OpenFlags, ffi};

/// A longer text is read as null, where that is asked for. nsys keeps whole logs beside the names.
const MAX_TEXT: usize = 1 << 20;
const MAX_VALUE: i32 = 16 << 20;
/// The most that a host's or a GPU's name is read to, as each process gets a copy.
const MAX_NAME: usize = 255;
/// As `PRAGMA table_xinfo` marks a column that is not stored.
const COMPUTED: u8 = 2;

pub fn is_database(start: &[u8]) -> bool {
    start.starts_with(b"SQLite format 3\0")
}

pub struct Database {
    connection: Connection,
    /// Views are left out, as one can compute without end.
    tables: Vec<String>,
    /// Whether to read what can be read of a damaged file.
    salvages: bool,
    is_cut: bool,
    is_damaged: Cell<bool>,
    /// A table that yields more rows and bytes than this is not sound: its pages lead to the same pages again and
    /// again, or a long default stands in for a value of each row.
    capacity: u64,
}

/// With the count of what its table has yielded.
pub struct Row<'a>(&'a rusqlite::Row<'a>, &'a Cell<u64>);

impl Database {
    pub fn open(path: &Path) -> io::Result<Self> {
        Self::connect(path, false)
    }

    /// Each table ends where it is damaged. [`Database::damage`] then tells of it.
    pub fn salvage(path: &Path) -> io::Result<Self> {
        Self::connect(path, true)
    }

    fn connect(path: &Path, salvages: bool) -> io::Result<Self> {
        // A relative path that starts with `file:` would be taken for a URI.
        let connection = Connection::open_with_flags(std::path::absolute(path)?, OpenFlags::SQLITE_OPEN_READ_ONLY);
        let connection = connection.map_err(failure)?;
        connection.execute_batch("PRAGMA trusted_schema = OFF").map_err(failure)?;
        connection.set_limit(Limit::SQLITE_LIMIT_LENGTH, MAX_VALUE).map_err(failure)?;
        let is_cut = salvages && is_cut(path)?;
        if is_cut {
            // Nothing is written. It makes SQLite go by the file's length, and not by what its header says.
            connection.execute_batch("PRAGMA writable_schema = ON; PRAGMA cell_size_check = ON").map_err(failure)?;
        }
        let mut log = path.canonicalize()?.into_os_string();
        log.push("-wal");
        // A text that is stored as UTF-16 can grow by half.
        let capacity = 2 * (super::size(path) + super::size(log.as_ref()));
        let mut database =
            Self { connection, tables: Vec::new(), salvages, is_cut, is_damaged: Cell::new(false), capacity };
        let mut tables = Vec::new();
        let query = "SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0";
        let listed = database.query(query, |row| tables.push(String::from_utf8_lossy(row.bytes(0)).into_owned()));
        database.tolerate(listed)?;
        database.tables = tables;
        Ok(database)
    }

    /// It completes "the file ...".
    pub fn damage(&self) -> Option<&'static str> {
        self.is_cut.then_some("is truncated").or(self.is_damaged.get().then_some("is damaged"))
    }

    fn tolerate(&self, result: rusqlite::Result<()>) -> io::Result<()> {
        match result {
            Err(error) if self.salvages && error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt) => {
                self.is_damaged.set(true);
                Ok(())
            }
            // The definition of a table whose first page is cut off is dropped.
            Err(error) if self.is_cut && error.sqlite_error_code() == Some(ErrorCode::Unknown) => Ok(()),
            other => other.map_err(failure),
        }
    }

    fn query(&self, query: &str, mut visit: impl FnMut(Row)) -> rusqlite::Result<()> {
        let mut statement = self.connection.prepare(query)?;
        let (columns, mut rows) = (statement.column_count(), statement.query([])?);
        let (mut follows_empty, yielded) = (false, Cell::new(0));
        while let Some(row) = rows.next()?.map(|row| Row(row, &yielded)) {
            if yielded.replace(yielded.get() + 1) > self.capacity {
                let why = "a table claims more data than fits in the file".to_owned();
                return Err(rusqlite::Error::SqliteFailure(ffi::Error::new(ffi::SQLITE_CORRUPT), Some(why)));
            }
            // The rest of a page that is cut reads as zeros, which make empty rows. A page is filled from its end, so
            // the row after those is the one that the cut goes through.
            let is_empty = self.is_cut && !(0..columns).any(|column| row.has(column));
            if !std::mem::replace(&mut follows_empty, is_empty) && !is_empty {
                visit(row);
            }
        }
        Ok(())
    }

    pub fn has(&self, table: &str) -> bool {
        self.tables.iter().any(|known| known == table)
    }

    pub fn has_rows(&self, table: &str) -> bool {
        self.has(table) && self.connection.query_row(&format!("SELECT 1 FROM {table} LIMIT 1"), [], |_| Ok(())).is_ok()
    }

    /// Visits the rows of a table, if there is one. `columns` has spaces between the names. A column that this version
    /// of the table lacks is null, and so is one that would have to be computed, at any cost. A `$` after a name marks
    /// a text that is null if it is too long.
    pub fn each(&self, table: &str, columns: &str, visit: impl FnMut(Row)) -> io::Result<()> {
        if !self.has(table) {
            return Ok(());
        }
        let mut stored = Vec::new();
        let query = format!("SELECT name FROM pragma_table_xinfo('{table}') WHERE hidden != {COMPUTED}");
        self.tolerate(self.query(&query, |row| stored.push(row.bytes(0).to_vec())).and_then(|()| {
            let select = |column: &str| match column.trim_end_matches('$') {
                name if !stored.iter().any(|known| known.eq_ignore_ascii_case(name.as_bytes())) => "NULL".to_owned(),
                name if name == column => format!("[{name}]"),
                name => format!("iif(octet_length([{name}]) > {MAX_TEXT}, NULL, [{name}])"),
            };
            let columns: Vec<_> = columns.split_whitespace().map(select).collect();
            self.query(&format!("SELECT {} FROM {table}", columns.join(", ")), visit)
        }))
    }
}

/// Whether the file is shorter than the pages that its header counts.
fn is_cut(path: &Path) -> io::Result<bool> {
    let (mut file, mut header) = (File::open(path)?, [0; 32]);
    if file.read_exact(&mut header).is_err() {
        return Ok(true);
    }
    let page_bytes = match u16::from_be_bytes([header[16], header[17]]) {
        1 => 1 << 16,
        bytes => u64::from(bytes),
    };
    let pages = u32::from_be_bytes([header[28], header[29], header[30], header[31]]);
    Ok(file.metadata()?.len() < page_bytes * u64::from(pages))
}

impl Row<'_> {
    pub fn has(&self, column: usize) -> bool {
        self.0.get_ref(column).is_ok_and(|value| value != ValueRef::Null)
    }

    /// SQLite has only signed numbers, so large ones are stored as negative.
    pub fn number(&self, column: usize) -> Option<u64> {
        self.0.get_ref(column).ok()?.as_i64().ok().map(i64::cast_unsigned)
    }

    /// `N` columns from `first` on. What is not a number is zero, which in a trace stands for an unknown time or id.
    pub fn numbers<const N: usize>(&self, first: usize) -> [u64; N] {
        std::array::from_fn(|index| self.number(first + index).unwrap_or(0))
    }

    pub fn bytes(&self, column: usize) -> &[u8] {
        match self.0.get_ref(column) {
            Ok(ValueRef::Text(bytes) | ValueRef::Blob(bytes)) => {
                self.1.set(self.1.get() + bytes.len() as u64);
                bytes
            }
            _ => &[],
        }
    }

    pub fn name(&self, column: usize) -> &[u8] {
        self.bytes(column).chunks(MAX_NAME).next().unwrap_or_default()
    }
}

fn failure(error: rusqlite::Error) -> io::Error {
    if error.sqlite_error_code() == Some(ErrorCode::TooBig) {
        let limit = MAX_VALUE >> 20;
        return io::Error::other(format!(
            "it has a value of over {limit} MiB, which exceeds kerntap's limit\ntry: exporting it again"
        ));
    }
    io::Error::other(format!("{error}\ntry: copying it again after the tool that writes it has finished"))
}

//! What both sets of tables are written with.

use std::io;

use foldhash::HashMap;
use rusqlite::{Connection, Statement};

/// SQLite's error or the caller's.
pub struct Error(pub io::Error);

pub type Result<T> = std::result::Result<T, Error>;

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        Self(io::Error::other(error))
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        Self(error)
    }
}

/// The table StringIds.
pub struct Strings<'a> {
    insert: Statement<'a>,
    ids: HashMap<String, i64>,
}

impl<'a> Strings<'a> {
    pub fn new(database: &'a Connection) -> Result<Self> {
        Ok(Self { insert: database.prepare("INSERT INTO StringIds VALUES (?, ?)")?, ids: HashMap::default() })
    }

    pub fn id(&mut self, text: &str) -> Result<i64> {
        if let Some(id) = self.ids.get(text) {
            return Ok(*id);
        }
        let id = self.ids.len() as i64;
        self.insert.execute((id, text))?;
        self.ids.insert(text.to_owned(), id);
        Ok(id)
    }
}

/// `columns` are separated by commas.
pub fn insert<'a>(database: &'a Connection, table: &str, columns: &str) -> Result<Statement<'a>> {
    let places = vec!["?"; columns.split(',').count()].join(", ");
    Ok(database.prepare(&format!("INSERT INTO {table} ({columns}) VALUES ({places})"))?)
}

//! Writes a table as text, CSV or JSON. Nothing here knows a view.

pub mod bounded;
pub mod csv;
pub mod json;
pub mod page;
pub mod units;
pub mod width;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Text,
    /// It has no place for the health line: show `health_lines` beside it.
    Csv,
    Json,
}

//! Finds the error in the output of a program that has failed.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use regex::Regex;

/// torchrun prints a few kilobytes after the error of a rank.
const SEARCHED_BYTES: u64 = 1 << 18;
const MAX_CHARS: usize = 240;

/// The last Python exception in the log, or else its last line.
pub fn last_error(log: &Path) -> Option<String> {
    let (mut file, mut bytes) = (File::open(log).ok()?, Vec::new());
    file.seek(SeekFrom::Start(file.metadata().ok()?.len().saturating_sub(SEARCHED_BYTES))).ok()?;
    file.read_to_end(&mut bytes).ok()?;
    let text = String::from_utf8_lossy(&bytes);
    let lines = || text.rsplit(['\n', '\r']).map(str::trim_end).filter(|line| !line.is_empty());
    let exception = Regex::new(r"^(\[\w+\]: ?)?[\w.]*(Error|Exception|Failed|Unsupported)(: |$)").ok()?;
    // torchrun raises this one whatever happened to the rank.
    let is_cause = |line: &&str| exception.is_match(line) && !line.contains("ChildFailedError");
    let line = lines().find(is_cause).or_else(|| lines().next())?;
    Some(match line.char_indices().nth(MAX_CHARS) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    })
}

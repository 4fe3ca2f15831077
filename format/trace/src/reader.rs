//! Reads every whole frame of some trace files and folders, and keeps account of what is not whole.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use crate::columns::MAX_ROWS;
use crate::decoder::undecoded;
use crate::frame::{FILE_HEADER_LEN, FILE_MAGIC, FORMAT_VERSION, FRAME_MAGIC, FrameHeader, MAX_FRAME, file_version};
use crate::{Folder, Frame, Note, NoteId, Record, SourceId};

/// Bytes that may be checked and unpacked for each byte of a file, and in any file. The noise in a real trace's times keeps
/// it far below this, whereas 50 bytes of a forged one can stand for a frame full of rows.
const MAX_RATIO: u64 = 500;
const ALWAYS_UNPACKED: u64 = 256 << 20;
/// What a row takes once it is loaded.
const ROW_BYTES: usize = 20;

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {path:?}: {error}")]
    Io { path: PathBuf, error: io::Error },
    #[error("{path:?} is not a kerntap trace: {why}\ntry: kerntap -o trace.ktap COMMAND, to record one")]
    NotATrace { path: PathBuf, why: &'static str },
    #[error(
        "{path:?} has trace format {version}, and this kerntap reads formats up to {FORMAT_VERSION}\n\
         try: the kerntap that recorded it, or a newer one"
    )]
    Newer { path: PathBuf, version: u32 },
}

fn damaged(message: impl Into<String>) -> Note {
    Note::new(NoteId::Damaged, message)
}

/// Yields each source's frames in the order in which they were written, and each only once.
pub struct Reader {
    waiting: VecDeque<PathBuf>,
    current: Option<Scanner>,
    decompressor: zstd::bulk::Decompressor<'static>,
    next_sequence: HashMap<SourceId, u32>,
    missing_frames: u64,
    unknown_kinds: BTreeSet<u16>,
    unknown_records: u64,
    notes: Vec<Note>,
    total_bytes: u64,
    finished_bytes: u64,
}

impl Reader {
    fn empty() -> Self {
        Self {
            waiting: VecDeque::new(),
            current: None,
            decompressor: zstd::bulk::Decompressor::default(),
            next_sequence: HashMap::new(),
            missing_frames: 0,
            unknown_kinds: BTreeSet::new(),
            unknown_records: 0,
            notes: Vec::new(),
            total_bytes: 0,
            finished_bytes: 0,
        }
    }

    /// Reads the frames that start at or after a position in one file.
    pub(crate) fn resume(path: &Path, mut file: File, position: u64) -> io::Result<Self> {
        file.seek(SeekFrom::Start(position))?;
        Ok(Self { current: Some(Scanner::at(path.to_owned(), file, position)), ..Self::empty() })
    }

    /// Each path is a trace, or a folder that a run left behind.
    pub fn open(paths: &[impl AsRef<Path>]) -> Result<Self, ReadError> {
        let mut reader = Self::empty();
        for path in paths.iter().map(AsRef::as_ref) {
            if !path.metadata().map_err(io_error(path))?.is_dir() {
                reader.waiting.push_back(path.to_owned());
                continue;
            }
            let folder = Folder::new(path);
            let parts = folder.parts().map_err(io_error(path))?;
            let notes = folder.notes();
            if parts.is_empty() && notes.is_empty() {
                return Err(ReadError::NotATrace { path: path.to_owned(), why: "it is a folder with no trace in it" });
            }
            reader.waiting.extend(parts);
            reader.notes.extend(notes);
        }
        reader.total_bytes = reader.waiting.iter().filter_map(|path| path.metadata().ok()).map(|m| m.len()).sum();
        Ok(reader)
    }

    /// Bytes read so far, and in all.
    pub fn progress(&self) -> (u64, u64) {
        (self.finished_bytes + self.current.as_ref().map_or(0, |file| file.position), self.total_bytes)
    }

    pub fn next_frame(&mut self) -> Result<Option<Frame>, ReadError> {
        loop {
            let file = match &mut self.current {
                Some(file) => file,
                None => match self.waiting.pop_front() {
                    Some(path) => self.current.insert(Scanner::open(path)?),
                    None => return Ok(None),
                },
            };
            let Some((header, contents)) = file.next_frame(&mut self.decompressor).map_err(io_error(&file.path))?
            else {
                self.finished_bytes += file.position;
                self.notes.extend(file.damage());
                self.current = None;
                continue;
            };
            let expected = self.next_sequence.entry(header.source).or_default();
            if let Some(missing) = header.sequence.checked_sub(*expected) {
                self.missing_frames += u64::from(missing);
                *expected = header.sequence.saturating_add(1);
                for (kind, _) in undecoded(&contents).filter(|(kind, _)| !Record::is_known(*kind)) {
                    self.unknown_kinds.insert(kind);
                    self.unknown_records += 1;
                }
                return Ok(Some(Frame { source: header.source, contents }));
            }
        }
    }

    /// What the folders' markers say, and notes on what was damaged or of an unknown kind.
    pub fn finish(mut self) -> Vec<Note> {
        if self.missing_frames > 0 && !self.notes.iter().any(|note| note.is(NoteId::Damaged)) {
            self.notes.push(damaged(format!("{} of the trace's frames are missing", self.missing_frames)));
        }
        if self.unknown_records > 0 {
            self.notes.push(unknown_records(self.unknown_records, &self.unknown_kinds));
        }
        self.notes
    }
}

fn unknown_records(count: u64, kinds: &BTreeSet<u16>) -> Note {
    const LISTED_KINDS: usize = 8;
    let mut listed: Vec<_> = kinds.iter().take(LISTED_KINDS).map(u16::to_string).collect();
    if kinds.len() > LISTED_KINDS {
        listed.push("…".to_owned());
    }
    let message = format!(
        "skipped {count} {} that this version of kerntap does not support ({} {})\n\
         try: the kerntap that recorded it, or a newer one",
        if count == 1 { "record" } else { "records" },
        if kinds.len() == 1 { "kind" } else { "kinds" },
        listed.join(", "),
    );
    Note::new(NoteId::UnknownRecords, message)
}

fn io_error(path: &Path) -> impl FnOnce(io::Error) -> ReadError + use<> {
    let path = path.to_owned();
    move |error| ReadError::Io { path, error }
}

/// Finds the frames in one file. It never seeks, so a pipe will do.
struct Scanner {
    path: PathBuf,
    file: File,
    buffer: Vec<u8>,
    /// How much of `buffer` has been used.
    used: usize,
    position: u64,
    /// What its frames have cost so far, whether they were whole or not. See [`MAX_RATIO`].
    unpacked: u64,
    skipped: u64,
    first_skip: Option<(u64, &'static str)>,
}

impl Scanner {
    fn at(path: PathBuf, file: File, position: u64) -> Self {
        Self { path, file, buffer: Vec::new(), used: 0, position, unpacked: 0, skipped: 0, first_skip: None }
    }

    fn open(path: PathBuf) -> Result<Self, ReadError> {
        let file = File::open(&path).map_err(io_error(&path))?;
        let mut scanner = Self::at(path.clone(), file, 0);
        let start = scanner.peek(FILE_HEADER_LEN + FrameHeader::LEN).map_err(io_error(&path))?;
        let frame_follows = start.get(FILE_HEADER_LEN..).and_then(FrameHeader::parse).is_some();
        let header_len = start.len().min(FILE_HEADER_LEN);
        match file_version(start) {
            Some(version) if version > FORMAT_VERSION => return Err(ReadError::Newer { path, version }),
            Some(_) => scanner.consume(FILE_HEADER_LEN),
            None if frame_follows || start.starts_with(&FILE_MAGIC) => scanner.skip(header_len, "a damaged header"),
            None if start.is_empty() => return Err(ReadError::NotATrace { path, why: "it is empty" }),
            None => return Err(ReadError::NotATrace { path, why: "it does not start with a trace header" }),
        }
        Ok(scanner)
    }

    fn next_frame(&mut self, zstd: &mut zstd::bulk::Decompressor) -> io::Result<Option<(FrameHeader, Vec<u8>)>> {
        loop {
            let is_inflated = self.unpacked > ALWAYS_UNPACKED + self.position * MAX_RATIO;
            let bytes = self.peek(FrameHeader::LEN)?;
            let why = match FrameHeader::parse(bytes) {
                None if bytes.is_empty() => return Ok(None),
                None if bytes.len() < FrameHeader::LEN => "a truncated frame",
                None => "a damaged frame",
                Some(header) if header.stored_len.max(header.plain_len) as usize > MAX_FRAME => {
                    "a frame that claims an impossible size"
                }
                Some(_) if is_inflated => "frames that decompress to far more data than a real recording has",
                Some(header) => {
                    self.unpacked += u64::from(header.stored_len) + u64::from(header.plain_len);
                    let length = FrameHeader::LEN + header.stored_len as usize;
                    let stored = &self.peek(length)?[FrameHeader::LEN..];
                    if stored.len() < header.stored_len as usize {
                        "a truncated frame"
                    } else if crc32fast::hash(stored) == header.checksum
                        && let Ok(contents) = zstd.decompress(stored, header.plain_len as usize)
                    {
                        self.consume(length);
                        let rows = undecoded(&contents).map(|(kind, payload)| Record::count_rows(kind, payload));
                        self.unpacked += (rows.sum::<usize>().min(MAX_ROWS) * ROW_BYTES) as u64;
                        return Ok(Some((header, contents)));
                    } else {
                        "a damaged frame"
                    }
                }
            };
            let rest = &self.buffer[self.used + 1..];
            self.skip(1 + rest.iter().position(|byte| *byte == FRAME_MAGIC[0]).unwrap_or(rest.len()), why);
        }
    }

    fn damage(&self) -> Option<Note> {
        let (position, why) = self.first_skip?;
        Some(damaged(format!(
            "{:?} has {why} at byte {position}; {} bytes were skipped, and the rest was read",
            self.path, self.skipped
        )))
    }

    /// The next `length` bytes, or fewer at the end of the file.
    fn peek(&mut self, length: usize) -> io::Result<&[u8]> {
        const READ_AHEAD: usize = 1 << 18;
        if self.buffer.len() - self.used < length {
            self.buffer.drain(..self.used);
            self.used = 0;
            (&self.file).take((length - self.buffer.len()).max(READ_AHEAD) as u64).read_to_end(&mut self.buffer)?;
        }
        let rest = &self.buffer[self.used..];
        Ok(&rest[..length.min(rest.len())])
    }

    fn consume(&mut self, length: usize) {
        self.used += length;
        self.position += length as u64;
    }

    fn skip(&mut self, length: usize, why: &'static str) {
        self.first_skip.get_or_insert((self.position, why));
        self.skipped += length as u64;
        self.consume(length);
    }
}

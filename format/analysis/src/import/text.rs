//! A text file as UTF-8, whether it is gzipped, has a byte order mark or is UTF-16.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::rc::Rc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;

/// Real traces unpack to between 10 and 40 times their size. The most that gzip can do is about 1,000.
const MAX_RATIO: u64 = 250;
/// So much may always be unpacked.
const ALWAYS_UNPACKED: u64 = 20 << 20;

pub fn is_gzip(start: &[u8]) -> bool {
    start.starts_with(&[0x1f, 0x8b])
}

pub struct Text {
    decoded: Box<dyn Read>,
    taken: Rc<Cell<u64>>,
    given: u64,
}

struct Counted(File, Rc<Cell<u64>>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        self.1.set(self.1.get() + count as u64);
        Ok(count)
    }
}

impl Text {
    pub fn open(path: &Path) -> io::Result<Self> {
        let taken = Rc::default();
        let mut file = BufReader::with_capacity(1 << 15, Counted(File::open(path)?, Rc::clone(&taken)));
        let plain: Box<dyn Read> =
            if is_gzip(file.fill_buf()?) { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
        let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(plain);
        Ok(Self { decoded: Box::new(decoded), taken, given: 0 })
    }

    /// How many of the file's own bytes have been read.
    pub fn position(&self) -> u64 {
        self.taken.get()
    }
}

impl Read for Text {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.given > ALWAYS_UNPACKED.max(self.position().saturating_mul(MAX_RATIO)) {
            let why = format!("it decompresses to more than {MAX_RATIO} times its size, which exceeds kerntap's limit");
            return Err(io::Error::new(io::ErrorKind::FileTooLarge, why + "\ntry: gunzip, if you trust it"));
        }
        let count = self.decoded.read(buffer)?;
        self.given += count as u64;
        Ok(count)
    }
}

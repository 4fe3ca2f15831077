//! Runs inside a container that has no mount of ours, and sends out what is recorded there as it is written.
//!
//! Each line on its standard input asks the processes for their stacks. When that input ends, as it does when the
//! launcher is done or killed, it ends the recording and clears up.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use bincode::{Decode, Encode};
use kerntap_trace::Folder;
use nix::fcntl::{FallocateFlags, fallocate};

use crate::host::places;
use crate::record::library;
use crate::record::venue;

const POLL: Duration = Duration::from_millis(50);
pub const PIECE: usize = 1 << 20;

#[derive(Encode, Decode)]
pub enum Message {
    Ready {
        library: PathBuf,
        folder: PathBuf,
    },
    Marker {
        name: String,
        text: Vec<u8>,
    },
    /// More of a part, which goes by its name without the extension.
    Bytes {
        part: String,
        bytes: Vec<u8>,
    },
    Done {
        outlived: u32,
    },
}

pub fn run() -> Result<()> {
    let own = std::env::current_exe()?;
    let _ = fs::remove_file(&own);
    // Where this program could be put and run, the library can too.
    let library =
        library::unpack_in(own.parent().context("cannot find the folder of kerntap's helper in the container")?)?;
    let enclosure = places::on_disk(|place| places::private_folder(place, ""))?;
    // Any user of the container may write in it, but only those who were told its name can find it.
    fs::set_permissions(enclosure.path(), Permissions::from_mode(0o711))?;
    let parts = places::private_folder(enclosure.path(), ".parts")?.keep();
    fs::set_permissions(&parts, Permissions::from_mode(0o777))?;
    let folder = Folder::begin(&parts)?;

    let mut courier = Courier { out: BufWriter::new(io::stdout()), markers: BTreeMap::new(), parts: BTreeMap::new() };
    courier.send(&Message::Ready { library: library.folder().into(), folder: parts })?;
    let asked = folder.clone();
    let input = std::thread::spawn(move || {
        for _request in io::stdin().lines().map_while(Result::ok) {
            let _ = asked.request_stacks();
        }
    });
    while !input.is_finished() {
        courier.send_news(&folder)?;
        std::thread::sleep(POLL);
    }
    let outlived = venue::stop_recorders(&folder, super::is_locked) as u32;
    courier.send_news(&folder)?;
    Ok(courier.send(&Message::Done { outlived })?)
}

struct Courier {
    out: BufWriter<io::Stdout>,
    markers: BTreeMap<OsString, PathBuf>,
    /// How much of each has been sent.
    parts: BTreeMap<String, u64>,
}

impl Courier {
    fn send(&mut self, message: &Message) -> io::Result<()> {
        bincode::encode_into_std_write(message, &mut self.out, bincode::config::standard())
            .map_err(io::Error::other)?;
        self.out.flush()
    }

    fn send_news(&mut self, folder: &Folder) -> io::Result<()> {
        for entry in fs::read_dir(folder.path())?.flatten() {
            match fs::read_link(entry.path()) {
                Ok(text) if self.markers.insert(entry.file_name(), text.clone()).as_ref() != Some(&text) => {
                    let name = entry.file_name().to_string_lossy().into_owned();
                    self.send(&Message::Marker { name, text: text.into_os_string().into_vec() })?;
                }
                Ok(_) => {}
                Err(_) => self.send_part(&entry.path())?,
            }
        }
        Ok(())
    }

    fn send_part(&mut self, path: &Path) -> io::Result<()> {
        let part = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let Ok(mut file) = Folder::open_part(path) else { return Ok(()) };
        let before = self.parts.get(&part).copied().unwrap_or_default();
        let mut sent = io::Seek::seek(&mut file, io::SeekFrom::Start(before))?;
        loop {
            let mut bytes = Vec::new();
            match (&file).take(PIECE as u64).read_to_end(&mut bytes)? {
                0 => break,
                count => sent += count as u64,
            }
            self.send(&Message::Bytes { part: part.clone(), bytes })?;
        }
        if sent > before {
            release(&file, sent);
        }
        self.parts.insert(part, sent);
        Ok(())
    }
}

/// Gives back the room of what was sent. In a read-only container it is the program's shared memory.
fn release(file: &File, bytes: u64) {
    if let Ok(file) = File::options().write(true).open(format!("/proc/self/fd/{}", file.as_raw_fd())) {
        let _ = fallocate(
            file,
            FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE,
            0,
            bytes as i64,
        );
    }
}

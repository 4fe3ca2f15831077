//! This process's file. The program may close any descriptor and reuse its number, and must never get our bytes.

use std::fs::{File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use kerntap_trace::Folder;

/// Far above the numbers that programs count on getting, and below the usual limit of 1,024.
const HIGH_DESCRIPTOR: i32 = 900;

pub struct Part {
    path: PathBuf,
    file: ManuallyDrop<File>,
    identity: (u64, u64),
}

impl Part {
    /// Call on the thread that will write.
    pub fn create(path: PathBuf, contained: bool) -> io::Result<Self> {
        // Where this fails, the check before each write has to do.
        crate::os::task::leave_descriptor_table();
        let file = open(OpenOptions::new().create_new(true), &path)?;
        if contained {
            let _ = file.set_permissions(Permissions::from_mode(0o644));
            let _ = file.lock();
        } else {
            Folder::mirror_part(&path);
        }
        Ok(Self { path, identity: identity(&file)?, file: ManuallyDrop::new(file) })
    }

    fn is_ours(&self) -> bool {
        identity(&self.file).is_ok_and(|identity| identity == self.identity)
    }
}

fn open(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    let file = options.append(true).open(path)?;
    // SAFETY: the descriptor is open, and nothing else owns the copy.
    unsafe {
        let copy = libc::fcntl(file.as_raw_fd(), libc::F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
        Ok(if copy < 0 { file } else { File::from_raw_fd(copy) })
    }
}

fn identity(file: &File) -> io::Result<(u64, u64)> {
    file.metadata().map(|metadata| (metadata.dev(), metadata.ino()))
}

impl Write for Part {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_ours() {
            // The old number is the program's now, so it is not closed.
            self.file = ManuallyDrop::new(open(&mut OpenOptions::new(), &self.path)?);
        }
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        if self.is_ours() {
            // SAFETY: the file is not used again.
            unsafe { ManuallyDrop::drop(&mut self.file) };
        }
    }
}

//! Where the output goes.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use kerntap_report::nvprof::write_warnings;

use super::Arguments;
use crate::output::console;
use crate::output::destination::{self, identity};

pub enum Stream {
    Output,
    Error,
}

/// The file, and its path unless it is a standard stream. `None` with `--quiet`.
pub struct Log(Option<(File, Option<PathBuf>)>);

impl Log {
    /// Also names the options that have no effect. `trace` must not be overwritten.
    pub fn open(arguments: &Arguments, trace: Option<&Path>, usual: Stream) -> Result<Self> {
        let standard = |stream| match stream {
            Stream::Output => io::stdout().as_fd().try_clone_to_owned().map(File::from),
            Stream::Error => io::stderr().as_fd().try_clone_to_owned().map(File::from),
        };
        let mut absolute = None;
        let file = match arguments.log_file.as_deref() {
            None => standard(usual)?,
            Some(name) if name == "%1" || name == "-" => standard(Stream::Output)?,
            Some(name) if name == "%2" => standard(Stream::Error)?,
            Some(pattern) => {
                let path = PathBuf::from(destination::expand("--log-file", pattern)?);
                ensure!(
                    !trace.is_some_and(|trace| is_same(trace, &path)),
                    "--log-file would overwrite the profile {path:?}\ntry: another name"
                );
                absolute = std::path::absolute(&path).ok();
                destination::create_log(&path)
                    .map_err(|error| anyhow!("cannot write {path:?}: {error}\ntry: --log-file with a writable path"))?
            }
        };
        // Even --quiet does not keep these back.
        let _ = write_warnings(&arguments.warnings(), &mut &file);
        Ok(Self((!arguments.quiet).then_some((file, absolute))))
    }

    pub fn write(&self, text: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        match &self.0 {
            None => Ok(()),
            // The program has removed the file, as one that clears its output folder does.
            Some((file, Some(path)))
                if file.metadata().is_ok_and(|file| file.is_file() && file.nlink() == 0) && !path.exists() =>
            {
                let file =
                    destination::recreate_log(path).map_err(|error| anyhow!("cannot write {path:?}: {error}"))?;
                console::print(file, text)
            }
            Some((file, _)) => console::print(file, text),
        }
    }
}

fn is_same(one: &Path, other: &Path) -> bool {
    std::path::absolute(one).ok() == std::path::absolute(other).ok()
        || identity(one).is_some_and(|file| Some(file) == identity(other))
}

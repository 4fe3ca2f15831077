//! Reads traces for the subcommands that show them.

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Result, bail};
use kerntap_analysis::{Lines, Profile};

use crate::host::shell;
use crate::output::console::{PATIENCE, bar, say};
use crate::output::destination::{self, PartsBeside};

pub fn load(traces: &[PathBuf], lines: Lines) -> Result<Profile> {
    let (bar, started) = (bar("reading the trace {wide_bar} {bytes}/{total_bytes}"), Instant::now());
    let profile = kerntap_analysis::load_with_lines(traces, lines, |read, total| {
        if started.elapsed() > PATIENCE {
            bar.set_length(total);
            bar.set_position(read);
        }
    });
    bar.finish_and_clear();
    Ok(profile?)
}

/// A trace that is not written yet stands for the folder of its recording.
pub fn or_recording(trace: &Path) -> Result<PathBuf> {
    let mut folders = destination::find_beside(trace);
    let command = |folder: &PartsBeside| format!("kerntap report {}", shell::typed(&[folder.path.clone().into()]));
    if trace.exists() {
        if let Some(folder) = folders.iter().find(|folder| folder.is_live) {
            say(&format!("{trace:?} is from an earlier run, and another is being recorded\ntry: {}", command(folder)));
        }
        return Ok(trace.to_owned());
    }
    if folders.iter().any(|folder| folder.is_live) {
        folders.retain(|folder| folder.is_live);
    }
    match &folders[..] {
        [] => Ok(trace.to_owned()),
        [PartsBeside { path, .. }] => {
            say(&format!("{trace:?} has not been written yet, so this shows what {path:?} contains so far"));
            Ok(path.clone())
        }
        [first, ..] => {
            bail!(
                "{trace:?} has not been written yet, and {} runs have partial recordings for it\ntry: {}",
                folders.len(),
                command(first)
            )
        }
    }
}

/// How the traces are named on screen.
pub fn source(traces: &[PathBuf]) -> String {
    match traces {
        [trace] => trace.display().to_string(),
        _ => format!("{} traces", traces.len()),
    }
}

//! What the launcher itself prints: messages, progress and reports.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use crate::host::invocation;

/// Work that is done sooner shows no progress.
pub const PATIENCE: Duration = Duration::from_millis(300);

/// The messages that wait while a full-screen view has the terminal.
static HELD: Mutex<Option<Vec<String>>> = Mutex::new(None);

pub fn hold_messages() {
    HELD.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert_default();
}

pub fn release_messages() {
    let held = HELD.lock().unwrap_or_else(PoisonError::into_inner).take();
    for message in held.unwrap_or_default() {
        say(&message);
    }
}

/// Prints a message, whose further lines are its remedies. A closed standard error is no reason to panic.
pub fn say(message: &str) {
    if let Some(held) = &mut *HELD.lock().unwrap_or_else(PoisonError::into_inner) {
        return held.push(message.to_owned());
    }
    let lines: Vec<_> = message.lines().map(kerntap_report::inert).collect();
    // By this, scripts that read nvprof's output tell a message from a table.
    let is_nvprof = invocation::words().first().is_some_and(|word| word == "nvprof");
    let prefix = if is_nvprof { kerntap_report::nvprof::PREFIX } else { "" };
    let _ = writeln!(io::stderr(), "{prefix}kerntap: {}", lines.join(&format!("\n{prefix}  ")));
}

/// A reader that stops early, such as `head`, is no error.
pub fn print(out: impl Write, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, out);
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => bail!("cannot write the report: {error}"),
        _ => Ok(()),
    }
}

pub fn width(stream: impl AsFd) -> Option<usize> {
    terminal_size::terminal_size_of(stream).map(|(width, _)| width.0.into())
}

/// It draws on standard error if that is a terminal, and only once it is moved.
pub fn bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::with_draw_target(None, ProgressDrawTarget::stderr()).with_style(style)
}

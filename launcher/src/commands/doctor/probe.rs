//! The children in which the driver and CUPTI are tried, as either may hang or crash.

use std::env::var_os;
use std::io::{self, Read, Seek};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use kerntap_trace::{CounterRequest, Finding, Settings, variables};
use nix::sys::signal::Signal;

const POLL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Probe {
    /// Without CUPTI, so that its faults hide nothing.
    Driver,
    Recording,
    /// What the GPU can measure of a request.
    Metrics,
    /// The same, and all that it offers.
    AllMetrics,
}

pub struct Outcome {
    pub findings: Vec<Finding>,
    /// How the child ended, if not well.
    pub mishap: Option<String>,
}

impl Probe {
    /// Runs the child with the library in it. With a folder, the library records there as in any run.
    pub fn ask(self, library: &Path, folder: Option<&Path>, patience: Duration) -> Outcome {
        Self::outcome(self.command(library, folder), patience)
    }

    pub fn ask_about(self, request: &CounterRequest, library: &Path, patience: Duration) -> Outcome {
        let settings = Settings { counters: Some(request.clone()), ..Settings::default() }.encode();
        let command = self.command(library, None).map(|mut command| {
            command.env(variables::SETTINGS, settings);
            command
        });
        Self::outcome(command, patience)
    }

    fn outcome(command: io::Result<Command>, patience: Duration) -> Outcome {
        let outcome = command.and_then(|command| wait_for(command, patience));
        outcome.unwrap_or_else(|error| Outcome {
            findings: Vec::new(),
            mishap: Some(format!("could not start ({error})")),
        })
    }

    fn command(self, library: &Path, folder: Option<&Path>) -> io::Result<Command> {
        // The library looks for wheels under the prefix that the program lies in, which is pip's environment.
        let mut command = Command::new(std::env::current_exe()?);
        let name = match self {
            Self::Driver => "driver",
            Self::Recording => "recording",
            Self::Metrics => "metrics",
            Self::AllMetrics => "all-metrics",
        };
        command.args(["doctor", "--probe", name]).env(variables::PRELOAD, library);
        command.env_remove(variables::FOLDER).env_remove(variables::CUDA_INJECTION);
        if let Some(folder) = folder {
            command.env(variables::FOLDER, folder).env(variables::SETTINGS, Settings::default().encode());
            // As in a run, another tool keeps its slot.
            let other = var_os(variables::CUDA_INJECTION).map(PathBuf::from);
            let other = other.filter(|path| path.file_name().is_some_and(|name| name != variables::LIBRARY));
            command.env(variables::CUDA_INJECTION, other.as_deref().unwrap_or(library));
        }
        if var_os("VIRTUAL_ENV").is_none()
            && let Some(prefix) = python_prefix()
        {
            command.env("VIRTUAL_ENV", prefix);
        }
        Ok(command)
    }
}

/// Of the Python that `kerntap python ...` would start. Images often put an environment on the PATH and no more.
fn python_prefix() -> Option<PathBuf> {
    let has_python = |folder: &PathBuf| ["python", "python3"].iter().any(|name| folder.join(name).is_file());
    Some(std::env::split_paths(&var_os("PATH")?).find(has_python)?.parent()?.to_owned())
}

fn wait_for(mut command: Command, patience: Duration) -> io::Result<Outcome> {
    // A file, unlike a pipe, can neither fill up nor be held open.
    let mut output = tempfile::tempfile().or_else(|_| tempfile::tempfile_in("/dev/shm"))?;
    let mut child = command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(Stdio::null()).spawn()?;
    let started = Instant::now();
    let mishap = loop {
        match child.try_wait()? {
            Some(status) if status.success() => break None,
            Some(status) => match status.signal().and_then(|signal| Signal::try_from(signal).ok()) {
                Some(signal) => break Some(format!("crashed with {signal}")),
                None => break Some(format!("exited with {status}")),
            },
            None if started.elapsed() < patience => std::thread::sleep(POLL),
            None => {
                // It is not waited for: a process that hangs in the kernel's driver cannot die.
                let _ = child.kill();
                break Some(format!("did not respond within {patience:?}"));
            }
        }
    };
    let mut bytes = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut bytes)?;
    Ok(Outcome { findings: Finding::all_in(&bytes), mishap })
}

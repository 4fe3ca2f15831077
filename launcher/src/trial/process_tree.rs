//! One run of the command, apart from the terminal, which can be ended together with everything that it has started.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use nix::sys::prctl;
use nix::sys::signal::{SigHandler, Signal, kill, killpg, signal};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::{Pid, setsid};

use crate::host::processes::{self, Status};

const POLL: Duration = Duration::from_millis(20);
/// How long the processes get to end after each signal. Freeing a large GPU's memory takes seconds even after SIGKILL.
const AFTER_SIGINT: Duration = Duration::from_secs(5);
const AFTER_SIGTERM: Duration = Duration::from_secs(3);
const AFTER_SIGKILL: Duration = Duration::from_secs(30);

pub struct ProcessTree {
    child: Child,
    /// kerntap's children from before the run, such as the `tee` of a shell's process substitution.
    bystanders: Vec<u32>,
}

impl ProcessTree {
    pub fn spawn(words: &[OsString], variables: Vec<(&str, OsString)>, log: File) -> io::Result<Self> {
        // Orphans then become kerntap's children, so a process cannot get away by starting a session of its own.
        prctl::set_child_subreaper(true)?;
        let bystanders = children();
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).envs(variables).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let detach = || {
            setsid()?;
            prctl::set_pdeathsig(Signal::SIGINT)?;
            // SAFETY: the default action needs no handler. A shell's background job inherits SIGINT as ignored.
            unsafe { signal(Signal::SIGINT, SigHandler::SigDfl) }?;
            Ok(())
        };
        // SAFETY: it makes only async-signal-safe calls.
        unsafe { command.pre_exec(detach) };
        Ok(Self { child: command.spawn()?, bystanders })
    }

    /// How the command itself has ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().ok().flatten()
    }

    /// Sends SIGINT as a terminal would, then SIGTERM and SIGKILL to every process that is left, and returns those
    /// that outlive even that.
    pub fn end(mut self) -> Vec<u32> {
        let _ = killpg(pid(self.child.id()), Signal::SIGINT);
        // What a command that has already ended left behind is not waiting for Ctrl-C.
        if self.status().is_none() {
            self.wait(AFTER_SIGINT, None);
        }
        for member in self.members() {
            let _ = kill(pid(member), Signal::SIGTERM);
        }
        self.wait(AFTER_SIGTERM, None);
        self.wait(AFTER_SIGKILL, Some(Signal::SIGKILL));
        self.members()
    }

    /// Repeats the signal, if one is given, so that it also reaches what has been started meanwhile.
    fn wait(&mut self, limit: Duration, repeated: Option<Signal>) {
        let deadline = Instant::now() + limit;
        while let members = self.members()
            && !members.is_empty()
            && Instant::now() < deadline
        {
            if let Some(signal) = repeated {
                for member in members {
                    let _ = kill(pid(member), signal);
                }
            }
            std::thread::sleep(POLL);
        }
    }

    /// The run's processes that still exist, after reaping those of kerntap's own children that have ended.
    fn members(&mut self) -> Vec<u32> {
        self.status();
        let mut members = Vec::new();
        for child in children().into_iter().filter(|child| !self.bystanders.contains(child)) {
            if child != self.child.id() {
                let _ = waitpid(pid(child), Some(WaitPidFlag::WNOHANG));
            }
            // One that was reaped just now still counts, as its children may have become kerntap's after the listing.
            members.extend(processes::family(child, None));
        }
        members
    }
}

fn children() -> Vec<u32> {
    let is_child = |pid: &u32| Status::of(*pid).is_ok_and(|status| status.number("PPid") == Some(std::process::id()));
    processes::numbers_in("/proc").filter(is_child).collect()
}

fn pid(number: u32) -> Pid {
    Pid::from_raw(number as i32)
}

//! Which processes to attach to, and why that cannot be done.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};

use anyhow::{Result, anyhow, bail};
use nix::unistd::{Uid, User, geteuid};

use crate::host::processes::{Status, family, threads};
use crate::host::shell;
use crate::ptrace::memory::{self, Memory};

pub const WITHOUT_CUDA: &str = "neither it nor its children have initialized CUDA\n\
     try: a pid that nvidia-smi lists, or attaching again once the program is using the GPU";

const BUSY: &str = "another kerntap is recording it\ntry: attaching again after that recording has finished";

/// The process's command, and those of it and its descendants that use the GPU. If it is the first process of the
/// container with this id, what `docker exec` has started there counts too.
pub fn find(pid: u32, container: Option<&str>) -> Result<(Vec<Vec<u8>>, Vec<u32>)> {
    let status = Status::of(pid).ok().filter(|status| !status.field("State").starts_with('Z'));
    let status =
        status.ok_or(anyhow!("there is no such process\ntry: nvidia-smi or ps, to find its pid on this machine"))?;
    // The id may be a thread's.
    let pid = status.number("Tgid").unwrap_or(pid);
    let (mut with_driver, mut closed) = (Vec::new(), None);
    for member in family(pid, container) {
        match memory::mappings(member) {
            Ok(mappings) if mappings.iter().any(|mapping| mapping.file_name().starts_with("libcuda.so")) => {
                with_driver.push(member);
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => _ = closed.get_or_insert((member, error)),
            _ => {}
        }
    }
    // A data loader's workers have the driver's library from their parent, but not its threads.
    let has_threads = |pid: &u32| threads(*pid).iter().any(|(_, name)| name.starts_with("cuda"));
    if with_driver.iter().any(has_threads) {
        with_driver.retain(has_threads);
    }
    match closed {
        Some((member, error)) if with_driver.is_empty() => return Err(why_denied(member, &error)),
        _ if with_driver.is_empty() => bail!(WITHOUT_CUDA),
        _ => {}
    }
    let arguments = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let command = arguments.strip_suffix(b"\0").unwrap_or(&arguments).split(|byte| *byte == 0).map(Vec::from);
    Ok((command.collect(), with_driver))
}

/// Keeps other launchers away from the process until the file is closed. Two that loaded the library at the same time
/// would each load a copy. The lock is on a file that only those who may trace the process can open.
pub fn reserve(pid: u32) -> Result<File> {
    let file = File::open(format!("/proc/{pid}/mem")).map_err(|error| why_denied(pid, &error))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => bail!(BUSY),
        // Where /proc has no locks, the library still refuses a second recording.
        _ => Ok(file),
    }
}

/// Who has the thread under ptrace, if anybody does. A thread can have only one tracer.
pub fn why_traced(thread: u32) -> Option<anyhow::Error> {
    let tracer = Status::of(thread).ok()?.number("TracerPid").filter(|tracer| *tracer != 0)?;
    Some(match Status::of(tracer) {
        Ok(status) if status.field("Name") == "kerntap" => anyhow!(BUSY),
        _ => anyhow!("process {tracer} is debugging it\ntry: attaching again after the debugger has detached"),
    })
}

/// Opens the memory of a process whose threads can be borrowed.
pub fn open(pid: u32) -> Result<Memory> {
    let memory = Memory::open(pid).map_err(|error| why_denied(pid, &error))?;
    if let Some(why) = why_traced(pid) {
        return Err(why);
    }
    let status = Status::of(pid)?;
    if status.field("State").starts_with('T') {
        bail!("it is stopped\ntry: kill -CONT {pid}");
    }
    if status.field("x86_Thread_features").contains("shstk") {
        bail!(
            "it uses a shadow stack, which prevents kerntap from calling functions in it\n\
             try: kerntap COMMAND, to start the program under kerntap instead"
        );
    }
    Ok(memory)
}

pub fn why_denied(pid: u32, error: &io::Error) -> anyhow::Error {
    let sudo = shell::again_with_sudo();
    let owner = Status::of(pid).ok().and_then(|status| status.number("Uid")).map(Uid::from_raw);
    let scope = fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    match (owner, scope.trim()) {
        (None, _) => anyhow!("it has exited"),
        _ if error.kind() != ErrorKind::PermissionDenied => anyhow!("it cannot be accessed: {error}"),
        (_, "3") => anyhow!(
            "ptrace is disabled until the next boot (kernel.yama.ptrace_scope = 3)\n\
             try: kerntap COMMAND, to start the program under kerntap instead"
        ),
        _ if geteuid().is_root() => anyhow!(
            "ptrace is not allowed here, even for root ({error})\n\
             try: attaching from the host, or docker run --cap-add SYS_PTRACE"
        ),
        (Some(owner), _) if owner != geteuid() => {
            let name = User::from_uid(owner).ok().flatten().map_or(owner.to_string(), |user| user.name);
            anyhow!("it belongs to the user {name}\ntry: {sudo}")
        }
        (_, "1") => anyhow!("ptrace is limited to child processes (kernel.yama.ptrace_scope = 1)\ntry: {sudo}"),
        (_, "2") => anyhow!("ptrace is limited to root (kernel.yama.ptrace_scope = 2)\ntry: {sudo}"),
        _ => anyhow!("ptrace is not allowed on it ({error})\ntry: {sudo}"),
    }
}

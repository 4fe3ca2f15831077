//! Whether this user may read the GPU's counters, and attach to processes. Both are judged from settings.

use kerntap_report::doctor::{Check, Status};
use kerntap_trace::{Capability, Machine};

use super::platform;
use crate::host::shell;

/// The first release of the driver that takes CAP_PERFMON for enough.
const PERFMON_RELEASE: u32 = 565;
const OPEN_COUNTERS: &str = "echo 'options nvidia NVreg_RestrictProfilingToAdminUsers=0' | \
    sudo tee /etc/modprobe.d/nvidia-profiling.conf, then rebuild the initramfs and reboot";

pub fn counters(machine: &Machine) -> Check {
    let check = |status, message: &str| Check::new("counters", status, message);
    let denied = |message: &str| check(Status::Denied, message).remedy(machine.privilege_remedy());
    if let Some(why) = machine.closed_profiler_node() {
        let can_join = machine.container().is_none() && !machine.is_root();
        let has_group = machine.field("/etc/group", "debug").is_some();
        let join = "with JetPack 7, sudo usermod -aG debug \"$USER\", and log in again";
        return (can_join && has_group).then_some(join).into_iter().fold(denied(&why), Check::remedy);
    }
    let release = platform::driver_release(machine).and_then(|release| release.split('.').next()?.parse::<u32>().ok());
    let knows_perfmon = release.is_some_and(|release| release >= PERFMON_RELEASE);
    let right = match (machine.has(Capability::SysAdmin), machine.has(Capability::Perfmon)) {
        _ if in_user_namespace(machine) => None,
        (Some(true), _) => Some("CAP_SYS_ADMIN"),
        (_, Some(true)) if knows_perfmon => Some("CAP_PERFMON"),
        _ => None,
    };
    match (machine.field("/proc/driver/nvidia/params", "RmProfilingAdminOnly").as_deref(), right) {
        (None, _) if machine.has_nvgpu() && machine.is_root() => check(Status::Ok, "root can open the profiling nodes"),
        (None, _) if machine.has_nvgpu() => check(
            Status::Unknown,
            "this user can open the profiling nodes, but before CUDA 13 CUPTI also requires root",
        )
        .remedy(machine.privilege_remedy()),
        (None, _) if platform::wsl_version(machine).is_some() => {
            check(Status::Unknown, "access to hardware counters is controlled by Windows").remedy(
                "allowing access for all users in the NVIDIA Control Panel, under Developer > Manage GPU \
                 Performance Counters",
            )
        }
        (None, _) => check(Status::Unknown, "there is no RmProfilingAdminOnly in /proc/driver/nvidia/params"),
        (Some("0"), _) => check(Status::Ok, "hardware counters are available to all users (RmProfilingAdminOnly: 0)"),
        (Some(_), Some(right)) => {
            check(Status::Ok, &format!("hardware counters are restricted to admins, and this user has {right}"))
        }
        (Some(_), None) => denied("hardware counters are restricted to admins (RmProfilingAdminOnly: 1)")
            .remedy(format!("for all users{}: {OPEN_COUNTERS}", machine.container().map_or("", |_| ", on the host"))),
    }
}

/// Capabilities in one count for nothing with the driver.
fn in_user_namespace(machine: &Machine) -> bool {
    machine.read("/proc/self/uid_map").is_some_and(|map| !map.split_whitespace().eq(["0", "0", "4294967295"]))
}

pub fn ptrace(machine: &Machine) -> Check {
    let check = |status, message: &str| Check::new("ptrace", status, message);
    let sudo = format!("sudo {} attach PID", shell::typed(&[shell::own_path()]));
    let remedy = match machine.container() {
        Some(_) if machine.is_root() => "docker run --cap-add SYS_PTRACE ..., or attaching from the host",
        Some(_) => "docker run --user root --cap-add SYS_PTRACE ..., or attaching from the host",
        None => &sudo,
    };
    let denied = |why: &str| check(Status::Denied, &format!("attach cannot work because {why}"));
    let scope = machine.read("/proc/sys/kernel/yama/ptrace_scope");
    match (scope.as_deref(), machine.has(Capability::SysPtrace)) {
        (Some("3"), _) => denied("ptrace is disabled until the next boot (kernel.yama.ptrace_scope = 3)")
            .remedy("kerntap COMMAND, to start the program under kerntap instead"),
        _ if is_filtered_out(machine) => denied("a seccomp filter forbids ptrace").remedy(remedy),
        (_, None) => check(Status::Unknown, "/proc/self/status cannot be read"),
        (_, Some(true)) => check(Status::Ok, "kerntap can attach to any user's processes (CAP_SYS_PTRACE)"),
        (Some("1"), _) => denied("ptrace is limited to child processes (kernel.yama.ptrace_scope = 1)").remedy(remedy),
        (Some("2"), _) => denied("ptrace is limited to admins (kernel.yama.ptrace_scope = 2)").remedy(remedy),
        _ => check(Status::Ok, "kerntap can attach to this user's own processes"),
    }
}

/// Asks about a process that cannot exist. The kernel would say so; only a filter says anything else.
fn is_filtered_out(machine: &Machine) -> bool {
    use nix::sys::wait::{WaitStatus, waitpid};
    use nix::unistd::{ForkResult, fork};
    if machine.field("/proc/self/status", "Seccomp").is_none_or(|mode| mode == "0") {
        return false;
    }
    // SAFETY: the child, which a filter may kill, makes only system calls, and they touch no memory.
    unsafe {
        match fork() {
            Ok(ForkResult::Child) => {
                libc::ptrace(libc::PTRACE_SEIZE, libc::pid_t::MAX, 0usize, 0usize);
                libc::_exit((nix::Error::last() != nix::Error::ESRCH).into())
            }
            Ok(ForkResult::Parent { child }) => {
                waitpid(child, None).is_ok_and(|end| end != WaitStatus::Exited(child, 0))
            }
            Err(_) => false,
        }
    }
}

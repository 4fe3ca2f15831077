//! The ways to leave a process that pass by the exit handlers, to start a program, and to send a signal.
//!
//! These run in signal handlers and in vfork children, so all that they do is async-signal-safe.

use std::ffi::{CStr, c_char, c_int};

use kerntap_trace::Exit;

use super::thunk::{Arguments, thunk};
use super::{scrubbed, signals};
use crate::os::symbol::Cached;
use crate::os::{self, symbol};
use crate::session::control;

unsafe extern "C" {
    static environ: *const *const c_char;
}

macro_rules! stand_ins {
    ($($($name:ident)|+ => $before:expr;)*) => {
        /// Finds the real functions now, as `dlsym` is not async-signal-safe.
        pub fn prepare() {
            $($($name::real();)+)*
            os::clear_dlerror();
        }

        $($(#[allow(non_snake_case)] mod $name {
            use super::*;

            thunk!($name => route);

            pub fn real() -> usize {
                static REAL: Cached = Cached::new();
                let name = CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes()).unwrap_or_default();
                REAL.get(|| match symbol::next(name) {
                    0 => unsupported as *const () as usize,
                    found => found,
                })
            }

            extern "C" fn route(arguments: Arguments) -> usize {
                let before: unsafe fn(Arguments) = $before;
                // SAFETY: each reads only the arguments that its functions have.
                unsafe { before(arguments) };
                real()
            }
        })+)*
    };
}

stand_ins! {
    _exit | _Exit => exit;
    execv | execvp | execl | execlp => exec_inheriting;
    execve | execvpe => exec_with::<0, 2>;
    execveat => exec_with::<1, 3>;
    fexecve => exec_descriptor;
    execle => exec_listed;
    posix_spawn | posix_spawnp => spawn;
    system | popen => shell;
    kill | sigqueue => signal_process;
    killpg => signal_group;
    raise => signal_self;
    // glibc's `assert` aborts without passing through the exported `abort`.
    abort | __assert_fail | __assert_perror_fail => |_| signals::before_abort();
}

extern "C" fn unsupported() -> c_int {
    // SAFETY: libc gives the address of this thread's errno.
    unsafe { *libc::__errno_location() = libc::ENOSYS };
    -1
}

unsafe fn exit(arguments: Arguments) {
    // SAFETY: the argument is the status.
    control::announce_exit(Exit::Status(unsafe { arguments.get(0) } as u8));
    control::finish();
}

/// # Safety
/// `program` is a C string, and `environment` is null or a list of them that ends with null.
unsafe fn exec(program: usize, environment: usize) {
    // SAFETY: the caller's promise.
    unsafe { scrubbed::check(program as _, environment as _) };
    // Not the end of the recording: the exec may fail.
    control::checkpoint();
}

unsafe fn exec_inheriting(arguments: Arguments) {
    // SAFETY: the first argument is the program.
    unsafe { exec(arguments.get(0), environ as usize) }
}

unsafe fn exec_with<const PROGRAM: usize, const ENVIRONMENT: usize>(arguments: Arguments) {
    // SAFETY: the two indices are those of the function's signature.
    unsafe { exec(arguments.get(PROGRAM), arguments.get(ENVIRONMENT)) }
}

unsafe fn exec_descriptor(arguments: Arguments) {
    // SAFETY: the third argument is the environment.
    unsafe { exec(c"a program started from a file descriptor".as_ptr() as usize, arguments.get(2)) }
}

unsafe fn exec_listed(arguments: Arguments) {
    // SAFETY: the environment follows the null that ends the program's arguments.
    unsafe {
        let end = (1..).find(|index| arguments.get(*index) == 0).unwrap_or(0);
        exec(arguments.get(0), arguments.get(end + 1));
    }
}

unsafe fn spawn(arguments: Arguments) {
    // SAFETY: the second argument is the program, and the sixth its environment.
    unsafe { scrubbed::check(arguments.get(1) as _, arguments.get(5) as _) }
}

/// glibc starts the shell for these without passing through the functions above.
unsafe fn shell(arguments: Arguments) {
    // SAFETY: the first argument is the command line.
    unsafe { scrubbed::check_shell_command(arguments.get(0) as _, environ) }
}

unsafe fn signal_process(arguments: Arguments) {
    // SAFETY: the first two arguments are the target and the signal.
    unsafe { signals::before_kill(arguments.get(0) as libc::pid_t, arguments.get(1) as c_int) }
}

unsafe fn signal_group(arguments: Arguments) {
    // SAFETY: the two arguments are the process group and the signal.
    let (group, signal) = unsafe { (arguments.get(0) as libc::pid_t, arguments.get(1) as c_int) };
    if group >= 0 {
        signals::before_kill(-group, signal);
    }
}

unsafe fn signal_self(arguments: Arguments) {
    // SAFETY: the argument is the signal.
    signals::before_raise(unsafe { arguments.get(0) } as c_int);
}

//! The ptrace requests for one thread.

use std::ffi::{c_int, c_uint};
use std::io;
use std::time::{Duration, Instant};

/// A call that takes longer waits for something that will not come.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(2);
const SYSTEM_CALL_STOP: c_int = libc::SIGTRAP | 0x80;
pub const PTRACE_GETSIGMASK: c_uint = 0x420a;
const PTRACE_SETSIGMASK: c_uint = 0x420b;
/// More than any processor's extended state.
const MAX_SET_BYTES: usize = 1 << 16;

#[derive(Clone, Copy)]
pub struct Thread(pub libc::pid_t);

#[derive(PartialEq)]
pub enum Stop {
    Interrupted,
    SystemCall,
    Signal(c_int),
}

impl Thread {
    pub fn request(self, request: c_uint, address: usize, data: usize) -> io::Result<()> {
        // SAFETY: every caller passes numbers, or memory of the size that its request needs.
        if unsafe { libc::ptrace(request, self.0, address, data) } < 0 {
            Err(io::Error::last_os_error())
        } else {
            Ok(())
        }
    }

    pub fn read_set(self, set: c_int) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0u8; MAX_SET_BYTES];
        let mut room = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
        self.request(libc::PTRACE_GETREGSET, set as usize, (&raw mut room).expose_provenance())?;
        bytes.truncate(room.iov_len);
        Ok(bytes)
    }

    pub fn write_set(self, set: c_int, bytes: &[u8]) -> io::Result<()> {
        let room = libc::iovec { iov_base: bytes.as_ptr().cast_mut().cast(), iov_len: bytes.len() };
        self.request(libc::PTRACE_SETREGSET, set as usize, (&raw const room).expose_provenance())
    }

    pub fn registers<const N: usize>(self) -> io::Result<[u64; N]> {
        let bytes = self.read_set(libc::NT_PRSTATUS)?;
        let words: Vec<u64> = bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).collect();
        words.try_into().map_err(|_| io::Error::other("it is not a 64-bit program"))
    }

    pub fn set_registers<const N: usize>(self, registers: [u64; N]) -> io::Result<()> {
        self.write_set(libc::NT_PRSTATUS, registers.map(u64::to_ne_bytes).as_flattened())
    }

    pub fn block_signals(self, mask: u64) -> io::Result<()> {
        self.request(PTRACE_SETSIGMASK, size_of::<u64>(), (&raw const mask).expose_provenance())
    }

    /// `None` if it has not stopped by the deadline.
    pub fn wait(self, deadline: Instant) -> io::Result<Option<Stop>> {
        let mut status = 0;
        loop {
            // SAFETY: `status` is valid for writing.
            match unsafe { libc::waitpid(self.0, &mut status, libc::__WALL | libc::WNOHANG) } {
                ..0 => return Err(io::Error::last_os_error()),
                0 if Instant::now() < deadline => std::thread::sleep(Duration::from_micros(20)),
                0 => return Ok(None),
                _ if !libc::WIFSTOPPED(status) => return Err(io::Error::from_raw_os_error(libc::ESRCH)),
                _ if status >> 16 == libc::PTRACE_EVENT_STOP => return Ok(Some(Stop::Interrupted)),
                _ if libc::WSTOPSIG(status) == SYSTEM_CALL_STOP => return Ok(Some(Stop::SystemCall)),
                _ => return Ok(Some(Stop::Signal(libc::WSTOPSIG(status)))),
            }
        }
    }

    /// Brings a thread to the one kind of stop in which all its registers can be changed. A signal that comes first is
    /// passed on. `is_stopped` says that it is in another kind of stop.
    pub fn interrupt(self, is_stopped: bool) -> io::Result<()> {
        self.request(libc::PTRACE_INTERRUPT, 0, 0)?;
        let mut signal = is_stopped.then_some(0);
        loop {
            if let Some(signal) = signal {
                self.request(libc::PTRACE_CONT, 0, signal)?;
            }
            // A thread in the driver may take its time. It stops in the end, and must then be let go.
            signal = match self.wait(Instant::now() + CALL_TIMEOUT)? {
                Some(Stop::Interrupted) => return Ok(()),
                Some(Stop::Signal(signal)) => {
                    self.request(libc::PTRACE_INTERRUPT, 0, 0).map(|()| Some(signal as usize))?
                }
                Some(Stop::SystemCall) => self.request(libc::PTRACE_INTERRUPT, 0, 0).map(|()| Some(0))?,
                None => None,
            };
        }
    }
}

/// What makes a thread call a function.
pub struct Call<Registers> {
    pub registers: Registers,
    pub frame_address: u64,
    pub frame: Vec<u8>,
}

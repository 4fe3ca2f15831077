//! Stops one thread of another process, has it call functions, and lets it go on as it was.
//!
//! Each function returns into `rt_sigreturn`, with a signal frame that holds the thread's own state. So if kerntap is
//! killed meanwhile, the thread puts itself right. Otherwise it is caught just before, and restored in full.

use std::io;
use std::time::{Duration, Instant};

use super::architecture::{self, Registers};
use super::memory::Memory;
use super::thread::{CALL_TIMEOUT, PTRACE_GETSIGMASK, Stop, Thread};

const RUNNING_TIMEOUT: Duration = Duration::from_secs(30);

/// It goes on when this is dropped.
pub struct Stopped {
    thread: Thread,
    pub registers: Registers,
    /// Its signal mask and its extended state, once it has been made to call something.
    saved: Option<(u64, Vec<u8>)>,
}

impl Stopped {
    pub fn stop(thread: u32) -> io::Result<Self> {
        let thread = Thread(thread as libc::pid_t);
        thread.request(libc::PTRACE_SEIZE, 0, libc::PTRACE_O_TRACESYSGOOD as usize)?;
        let registers = thread.interrupt(false).and_then(|()| thread.registers().map(Registers));
        let registers = registers.inspect_err(|_| _ = thread.request(libc::PTRACE_DETACH, 0, 0))?;
        Ok(Self { thread, registers: registers.without_our_interruption(), saved: None })
    }

    /// Calls a function, with all signals blocked. Returns the result of the last system call that it made.
    /// `way_back` is the address of code that makes `rt_sigreturn`.
    pub fn call(&mut self, memory: &Memory, way_back: u64, function: u64, arguments: &[u64]) -> io::Result<i64> {
        let thread = self.thread;
        let mask = match self.saved {
            Some((mask, _)) => mask,
            None => {
                let mut mask = 0u64;
                thread.request(PTRACE_GETSIGMASK, size_of::<u64>(), (&raw mut mask).expose_provenance())?;
                self.saved.insert((mask, thread.read_set(architecture::EXTENDED_STATE)?)).0
            }
        };
        let floats = self.saved.as_ref().map_or(&[][..], |(_, state)| state);
        let call = self.registers.call(function, arguments, way_back, mask, floats);
        memory.write(call.frame_address, &call.frame)?;
        thread.set_registers(call.registers.0)?;
        thread.block_signals(u64::MAX)?;

        let (mut result, mut is_inside) = (0, false);
        loop {
            thread.request(libc::PTRACE_SYSCALL, 0, 0)?;
            // Giving up leaves the function half done, perhaps inside malloc. Outside a system call the thread is
            // probably only waiting for a CPU, so it gets longer.
            let timeout = if is_inside { CALL_TIMEOUT } else { RUNNING_TIMEOUT };
            let failure = match thread.wait(Instant::now() + timeout)? {
                Some(Stop::SystemCall) => {
                    let registers = thread.registers().map(Registers)?;
                    if !is_inside && registers.is_returning_from(&call) {
                        // Its own state first, so that it is whole from the moment that the frame is given up.
                        thread.write_set(architecture::EXTENDED_STATE, floats)?;
                        thread.block_signals(mask)?;
                        architecture::cancel_system_call(thread, &self.registers)?;
                        return thread.interrupt(true).map(|()| result);
                    }
                    is_inside = !is_inside;
                    result = if is_inside { result } else { registers.result() };
                    continue;
                }
                Some(Stop::Interrupted) => continue,
                Some(Stop::Signal(signal)) => {
                    thread.interrupt(true).map(|()| format!("it received signal {signal}"))?
                }
                None => thread
                    .interrupt(false)
                    .map(|()| "a function that kerntap called in it did not return".to_owned())?,
            };
            return Err(io::Error::other(failure));
        }
    }
}

impl Drop for Stopped {
    fn drop(&mut self) {
        if let Some((mask, state)) = &self.saved {
            let _ = self.thread.write_set(architecture::EXTENDED_STATE, state);
            let _ = self.thread.block_signals(*mask);
        }
        let _ = self.thread.set_registers(self.registers.0);
        let _ = self.thread.request(libc::PTRACE_DETACH, 0, 0);
    }
}

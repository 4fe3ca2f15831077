//! What attaching needs to know of x86-64.

use std::ffi::c_int;
use std::io;
use std::mem::offset_of;

use super::memory::Memory;
use super::plan::{MAILBOX, MESSAGE, Plan, STAGE};
use super::thread::{Call, Thread};

/// `NT_X86_XSTATE`. Its first 512 bytes are as `fxsave` leaves them.
pub const EXTENDED_STATE: c_int = 0x202;
/// `mov rax, 15; syscall`
pub const WAY_BACK: &[u8] = &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05];

/// The last few fail with `EINTR` when a thread is stopped, which is undone.
pub const WAITS: &[i64] = &[
    libc::SYS_pause,
    libc::SYS_poll,
    libc::SYS_select,
    libc::SYS_epoll_pwait,
    libc::SYS_epoll_wait,
    libc::SYS_rt_sigtimedwait,
];
const SOCKET_WAITS: [i64; 5] =
    [libc::SYS_accept, libc::SYS_accept4, libc::SYS_read, libc::SYS_recvfrom, libc::SYS_recvmsg];

/// The kernel's own results for a call that is to be made again.
const RESTART: [i64; 4] = [-512, -513, RESTART_UNLESS_HANDLED, RESTART_BY_BLOCK];
const RESTART_UNLESS_HANDLED: i64 = -514;
const RESTART_BY_BLOCK: i64 = -516;
const RED_ZONE: u64 = 128;
const DIRECTION_FLAG: u64 = 0x400;

macro_rules! names {
    ($($name:ident),*) => { $(const $name: usize = libc::$name as usize;)* };
}
names!(R8, R9, R10, R11, R12, R13, R14, R15, RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP, RIP, EFLAGS, CS, SS, ORIG_RAX);

#[derive(Clone, Copy)]
pub struct Registers(pub [u64; 27]);

impl Registers {
    pub fn counter(&self) -> u64 {
        self.0[RIP]
    }

    pub fn stack(&self) -> u64 {
        self.0[RSP]
    }

    pub fn result(&self) -> i64 {
        self.0[RAX] as i64
    }

    /// The call that the thread is in, with its first arguments.
    pub fn system_call(&self, _: &Memory) -> Option<(i64, [u64; 3])> {
        Some((self.0[ORIG_RAX] as i64, [RDI, RSI, RDX].map(|name| self.0[name]))).filter(|(number, _)| *number >= 0)
    }

    pub fn without_our_interruption(mut self) -> Self {
        let number = self.0[ORIG_RAX] as i64;
        if self.result() == -i64::from(libc::EINTR) && (WAITS.contains(&number) || SOCKET_WAITS.contains(&number)) {
            self.0[RAX] = RESTART_UNLESS_HANDLED as u64;
        }
        self
    }

    /// As the kernel would leave them on its way out. `has_block` says that it still knows how much of a wait is left.
    fn resumed(mut self, has_block: bool) -> Self {
        let number = std::mem::replace(&mut self.0[ORIG_RAX], u64::MAX);
        if (number as i64) >= 0 && RESTART.contains(&self.result()) {
            let by_block = has_block && self.result() == RESTART_BY_BLOCK;
            (self.0[RAX], self.0[RIP]) =
                (if by_block { libc::SYS_restart_syscall as u64 } else { number }, self.0[RIP] - 2);
        }
        self
    }

    /// The frame is the kernel's `rt_sigframe`: a return address, a `ucontext`, and the floating-point registers.
    pub fn call(&self, function: u64, arguments: &[u64], way_back: u64, mask: u64, floats: &[u8]) -> Call<Self> {
        const FLOATS_AT: usize = 504;
        let floats = as_in_signal_frame(floats);
        let frame_address = ((self.stack() - RED_ZONE - floats.len() as u64) & !63) - FLOATS_AT as u64;
        let own = self.resumed(false).0;
        let mut words = vec![way_back, 0, 0, 0, 0, 0];
        words.extend(
            [R8, R9, R10, R11, R12, R13, R14, R15, RDI, RSI, RBP, RBX, RDX, RAX, RCX, RSP, RIP, EFLAGS].map(|r| own[r]),
        );
        words.extend([own[CS] | own[SS] << 48, 0, 0, 0, 0, frame_address + FLOATS_AT as u64]);
        words.extend([0; 8].into_iter().chain([mask]));
        let mut frame: Vec<u8> = words.into_iter().flat_map(u64::to_ne_bytes).collect();
        frame.resize(FLOATS_AT, 0);
        frame.extend(floats);

        let mut registers = Self(own);
        for (name, value) in [RDI, RSI, RDX, RCX, R8, R9].into_iter().zip(arguments) {
            registers.0[name] = *value;
        }
        (registers.0[RIP], registers.0[RSP], registers.0[RAX]) = (function, frame_address, 0);
        registers.0[EFLAGS] &= !DIRECTION_FLAG;
        Call { registers, frame_address, frame }
    }

    /// Call as a system call is entered.
    pub fn is_returning_from(&self, call: &Call<Self>) -> bool {
        self.0[ORIG_RAX] as i64 == libc::SYS_rt_sigreturn && self.stack() == call.frame_address + 8
    }
}

/// Turns ptrace's XSAVE area into a signal frame's. Without the two magic words, `rt_sigreturn` would restore only the
/// SSE registers, and clear those of AVX and AVX-512.
fn as_in_signal_frame(state: &[u8]) -> Vec<u8> {
    // ptrace puts the enabled components here, where a signal frame has its `_fpx_sw_bytes`.
    const SOFTWARE_AT: usize = 464;
    const HEADER_AT: usize = 512;
    const MAGIC: [u32; 2] = [0x4650_5853, 0x4650_5845];
    // AMX's tiles come last. The kernel accepts them only from a thread that uses them.
    const TILES: u64 = 1 << 18;
    const TILES_AT: usize = 2816;

    let word = |at: usize| state.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |bytes| u64::from_ne_bytes(*bytes));
    let (components, size) = match word(HEADER_AT) & TILES {
        0 => (word(SOFTWARE_AT) & !TILES, state.len().min(TILES_AT)),
        _ => (word(SOFTWARE_AT), state.len()),
    };
    let mut area = Vec::from_iter(state.iter().copied().take(SOFTWARE_AT));
    area.extend([MAGIC[0], size as u32 + 4].into_iter().flat_map(u32::to_ne_bytes));
    area.extend(components.to_ne_bytes().into_iter().chain((size as u32).to_ne_bytes()));
    area.resize(HEADER_AT, 0);
    area.extend(state.iter().take(size).skip(HEADER_AT).chain(&MAGIC[1].to_ne_bytes()));
    area
}

/// Skips the call that the thread is entering, and gives it back its own registers.
pub fn cancel_system_call(thread: Thread, own: &Registers) -> io::Result<()> {
    thread.set_registers(own.resumed(true).0)
}

// The new thread's code, which takes a `Plan`. It is copied into the target, so it refers to nothing else.
std::arch::global_asm!(
    ".pushsection .rodata", ".globl kerntap_loader_start", ".globl kerntap_loader_end", "kerntap_loader_start:",
    "endbr64", "push rbx", "push r12", "push r13", "mov rbx, rdi",
    "call [rbx + {pthread_self}]", "mov rdi, rax", "call [rbx + {pthread_detach}]",
    "lea rdi, [rbx + {path}]", "mov rsi, [rbx + {flags}]", "call [rbx + {dlopen}]", "mov r12, rax",
    "mov rdi, [rbx + {descriptor}]", "call [rbx + {close}]",
    "test r12, r12", "jz 2f",
    "mov rdi, r12", "lea rsi, [rbx + {entry}]", "call [rbx + {dlsym}]",
    "test rax, rax", "jz 2f",
    "lea rdi, [rbx + {mailbox}]", "call rax", "jmp 3f",
    "2:", "call [rbx + {dlerror}]", "mov rcx, rax",
    "lea rdi, [rbx + {message}]", "mov esi, 1024", "lea rdx, [rbx + {format}]", "xor eax, eax", "call [rbx + {snprintf}]",
    "mov qword ptr [rbx + {stage}], {not_loaded}",
    "3:", "xor eax, eax", "pop r13", "pop r12", "pop rbx", "ret",
    "kerntap_loader_end:", ".popsection",
    pthread_self = const offset_of!(Plan, pthread_self),
    pthread_detach = const offset_of!(Plan, pthread_detach),
    dlopen = const offset_of!(Plan, dlopen),
    dlsym = const offset_of!(Plan, dlsym),
    dlerror = const offset_of!(Plan, dlerror),
    close = const offset_of!(Plan, close),
    snprintf = const offset_of!(Plan, snprintf),
    descriptor = const offset_of!(Plan, descriptor),
    flags = const offset_of!(Plan, flags),
    path = const offset_of!(Plan, path),
    entry = const offset_of!(Plan, entry),
    format = const offset_of!(Plan, format),
    mailbox = const MAILBOX,
    message = const MESSAGE,
    stage = const STAGE,
    not_loaded = const kerntap_trace::Stage::NotLoaded as u64,
);

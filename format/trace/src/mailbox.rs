//! What `kerntap attach` and the library tell each other.
//!
//! It lies in the target's memory, which the launcher reads and writes from outside. That needs no file, socket or
//! descriptor in the target, and so works in any namespace and gives root no path to follow.

use std::sync::atomic::{AtomicU8, AtomicU64};

/// Never unmapped, so a launcher that wakes up late still writes in the right place.
#[repr(C)]
pub struct Mailbox {
    // The first three fields keep their places in every version.
    pub protocol: AtomicU64,
    /// A [`Stage`].
    pub stage: AtomicU64,
    /// Why it failed or was refused. Like the other texts, it ends with a zero.
    pub message: [AtomicU8; 1024],

    /// Encoded [`Settings`](crate::Settings).
    pub settings: [AtomicU8; 256],
    /// The launcher's `KERNTAP_CUPTI`.
    pub cupti: [AtomicU8; 1024],
    /// The launcher keeps changing it. When it stands still, the library stops by itself.
    pub heartbeat: AtomicU64,
    /// Not zero once the launcher asks for the end.
    pub stop: AtomicU64,

    /// The library offers the next piece of its trace by raising `offered`, and keeps it until `taken` has followed.
    pub offered: AtomicU64,
    pub address: AtomicU64,
    pub length: AtomicU64,
    pub taken: AtomicU64,

    /// The launcher raises it to ask for the process's progress and stacks. An older library passes over it.
    pub stacks_wanted: AtomicU64,
}

impl Mailbox {
    pub const PROTOCOL: u64 = 1;
    /// The library's function that takes a mailbox, on a thread of its own.
    pub const ENTRY: &str = "kerntap_attach";
    /// The name of the memory file that the library is loaded from.
    pub const MEMORY_FILE: &str = crate::variables::LIBRARY;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Loading = 0,
    /// The message is the loader's.
    NotLoaded = 1,
    Refused = 2,
    /// The process has not started CUDA, or is a fork of one that had.
    WithoutCuda = 3,
    Recording = 4,
    Finished = 5,
}

impl Stage {
    pub fn of(number: u64) -> Option<Self> {
        let all = [Self::Loading, Self::NotLoaded, Self::Refused, Self::WithoutCuda, Self::Recording, Self::Finished];
        all.into_iter().find(|stage| *stage as u64 == number)
    }
}

//! Source files that cannot be linked: those of inject and of the launcher, which are no libraries, and private ones.
#![allow(dead_code)]

#[path = "../../../inject/src/cubin/mod.rs"]
pub mod code;
#[path = "../../../launcher/src/record/docker/words.rs"]
pub mod docker;
#[allow(unused_imports)]
#[path = "../../../format/analysis/src/inductor/mod.rs"]
pub mod inductor;
#[path = "../../../format/analysis/src/interner.rs"]
pub mod interner;
#[path = "../../../inject/src/key.rs"]
pub mod key;
#[path = "../../../inject/src/nvtx/message.rs"]
pub mod message;
#[path = "../../../launcher/src/host/options.rs"]
pub mod options;
#[allow(unused_imports)]
#[path = "../../../inject/src/os/mod.rs"]
pub mod os;
#[path = "../../../launcher/src/host/shell.rs"]
pub mod shell;
#[path = "../../../launcher/src/record/sudo/words.rs"]
pub mod sudo;

pub mod host {
    pub use super::{options, shell};
}

//! The fuzz targets. Each takes any bytes, and panics, hangs or runs out of memory only if kerntap has a fault.
//!
//! `inputs/TARGET/` holds a target's seeds, and an input for each fault that it has found.

mod arguments;
mod borrowed;
mod code;
mod database;
mod frames;
mod inductor;
mod payloads;
mod records;
mod script;
mod show;
mod text;

use std::path::{Path, PathBuf};

use borrowed::{host, interner, key, os};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

pub use frames::mend_checksums;
pub use show::Share;

const MAX_MEMORY: u64 = 1 << 30;

/// What an input is, and so how it is best changed.
#[derive(Clone, Copy)]
pub enum Form {
    Bytes,
    /// Bytes, which may be a trace.
    Frames,
    /// Lines with numbers and quoted texts.
    Lines,
}

pub struct Target {
    pub name: &'static str,
    pub form: Form,
    /// Whether the parser made sense of all of the input.
    pub run: fn(&[u8], Share) -> bool,
}

pub const TARGETS: &[Target] = &[
    Target { name: "arguments", form: Form::Bytes, run: |input, _| arguments::run(input) },
    Target { name: "code", form: Form::Bytes, run: |input, _| code::run(input) },
    Target { name: "database", form: Form::Lines, run: |input, share| show::file(&database::build(input), share) },
    Target { name: "file", form: Form::Frames, run: show::file },
    Target { name: "inductor", form: Form::Bytes, run: |input, _| inductor::run(input) },
    Target { name: "payloads", form: Form::Lines, run: |input, _| payloads::run(input) },
    Target { name: "records", form: Form::Lines, run: |input, share| show::file(&records::build(input), share) },
    Target { name: "text", form: Form::Bytes, run: |input, _| text::run(input) },
    Target { name: "torch", form: Form::Lines, run: show::file },
];

/// The paths of a target's inputs, in order.
pub fn inputs(target: &str) -> Vec<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("inputs").join(target);
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    paths
}

/// The files that the inputs of `records` and `database` stand for, as seeds for `file`.
pub fn built_files() -> impl Iterator<Item = Vec<u8>> {
    let scripts = |target| inputs(target).into_iter().map(|path| std::fs::read(path).unwrap());
    let traces = scripts("records").map(|script| records::build(&script));
    traces.chain(scripts("database").map(|script| database::build(&script)))
}

/// An allocation beyond the cap then aborts the process.
pub fn cap_memory() {
    let (_, hard) = getrlimit(Resource::RLIMIT_DATA).unwrap();
    setrlimit(Resource::RLIMIT_DATA, MAX_MEMORY.min(hard), hard).unwrap();
}

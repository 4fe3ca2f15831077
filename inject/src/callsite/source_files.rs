//! Sends the outline of each source file that a compiled graph names.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};

use foldhash::HashSet;
use kerntap_trace::{CompiledGraph, Record, SourceOutline};

use crate::key::Key;
use crate::sink::Sink;

const MAX_FILE_BYTES: u64 = 1 << 20;
/// No more outlines than this are sent by one process.
const MAX_FILES: usize = 512;

#[derive(Default)]
pub struct SourceFiles {
    /// By path, length and time of modification, so that a file that is edited and reloaded is read again.
    sent: HashSet<Key>,
}

impl SourceFiles {
    pub fn send(&mut self, sink: &Sink, graph: &CompiledGraph) {
        let in_graph = graph.fx_graph.lines().filter_map(|line| line.split_once(" File: ")?.1.split(':').next());
        let frames = graph.stacks.iter().flat_map(|stack| stack.lines());
        let in_stacks = frames.filter_map(|line| line.trim_start().strip_prefix("File \"")?.split('"').next());
        let paths: HashSet<&str> = in_graph.chain(in_stacks).chain([graph.caller_file.as_str()]).collect();
        for path in paths.into_iter().filter(|path| path.ends_with(".py")) {
            self.send_file(sink, path);
        }
    }

    fn send_file(&mut self, sink: &Sink, path: &str) -> Option<()> {
        let facts = fs::metadata(path).ok().filter(|facts| facts.is_file() && facts.len() <= MAX_FILE_BYTES)?;
        let key = Key::of((path, facts.len(), facts.mtime(), facts.mtime_nsec()));
        if self.sent.len() >= MAX_FILES || !self.sent.insert(key) {
            return None;
        }
        let (file, mut source) =
            (File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?, Vec::new());
        file.take(MAX_FILE_BYTES).read_to_end(&mut source).ok()?;
        let outline = SourceOutline::of(path.to_owned(), &String::from_utf8_lossy(&source));
        let bytes = size_of_val(&outline.lines[..]) + size_of_val(&outline.definitions[..]);
        sink.define(Record::SourceOutline(outline), bytes)
    }
}

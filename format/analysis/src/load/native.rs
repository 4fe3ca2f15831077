//! Gives native stacks their lines, from the symbols that the launcher has stored.

use foldhash::HashMap;
use kerntap_trace::{Binary, NativeBinary, NativeSite, SourceFrame};

use super::call_sites::CallSite;
use super::frames::Lines;
use super::shared::{Shared, UNKNOWN, readable};
use crate::native_file;
use crate::profile::{StackId, StackNode};
use crate::python_file::Author;
use crate::{Line, LineId};

/// The library records no deeper stack.
const MAX_FRAMES: usize = 128;
/// The launcher stores no more frames for one address.
const MAX_INLINED: usize = 48;

/// The binaries of one process.
#[derive(Default)]
pub struct NativeLoader {
    binaries: HashMap<u32, Binary>,
}

struct Frame {
    /// The binary's path, if there is no source line.
    file: String,
    function: String,
    line: Option<u32>,
    is_cuda: bool,
}

impl NativeLoader {
    pub fn add_binary(&mut self, NativeBinary { id, binary }: NativeBinary) {
        self.binaries.insert(id, binary);
    }

    pub fn call_site(&self, site: &NativeSite, shared: &mut Shared) -> CallSite {
        let frames = site.frames.iter().take(MAX_FRAMES);
        let mut frames: Vec<Frame> =
            frames.flat_map(|(binary, address)| self.frames(*binary, *address, shared)).collect();
        // What CUDA's frames have called is CUDA's too, whatever its name.
        let is_users = |frame: &Frame| Author::of(&frame.file) == Author::User;
        let first_line = frames.iter().position(|frame| !frame.is_cuda && frame.line.is_some() && is_users(frame));
        let inside_cuda = frames[..first_line.unwrap_or(frames.len())].iter().rposition(|frame| frame.is_cuda);
        frames.drain(..inside_cuda.map_or(0, |outermost| outermost + 1));
        frames.retain(|frame| frame.line.is_some() || !native_file::is_library_function(&frame.function));

        let (mut call_site, mut users_line) = (CallSite::default(), None);
        for frame in frames.into_iter().rev() {
            let is_users = is_users(&frame);
            let (file, function) = (shared.name(frame.file), shared.name(frame.function));
            let line = LineId(shared.lines.intern(Line { file, function, number: frame.line.unwrap_or(0) }));
            shared.native_lines.insert(line);
            call_site.stack = Some(StackId(shared.stacks.intern(StackNode { line, caller: call_site.stack })));
            call_site.inner_line = Some(line);
            if is_users {
                users_line = Some(line);
            }
        }
        call_site.line = users_line.filter(|_| shared.wanted_lines == Lines::User).or(call_site.inner_line);
        call_site
    }

    /// The frames at an address. Without symbols, there is one with the binary's name and the offset.
    fn frames(&self, binary: u32, address: u64, shared: &Shared) -> Vec<Frame> {
        let binary = self.binaries.get(&binary);
        let path = binary.map_or_else(|| UNKNOWN.to_owned(), |binary| readable(&binary.path));
        let describe = |SourceFrame { function, source, is_cuda }: &SourceFrame| Frame {
            file: source.as_ref().map_or(&path, |(file, _)| file).clone(),
            function: match function.as_str() {
                "" => format!("{}+{address:#x}", path.rsplit('/').next().unwrap_or(&path)),
                function => function.to_owned(),
            },
            line: source.as_ref().map(|(_, line)| *line),
            is_cuda: *is_cuda,
        };
        match binary.and_then(|binary| shared.symbols.get(binary)?.get(&address)) {
            Some(frames) if !frames.is_empty() => frames.iter().take(MAX_INLINED).map(describe).collect(),
            _ => vec![describe(&SourceFrame::default())],
        }
    }
}

//! The state that the loaders of all processes add to.

use foldhash::{HashMap, HashSet};
use kerntap_trace::{Binary, SourceFrame};

use super::findings::Findings;
use super::frames::Lines;
use super::unclosed_ranges::UnclosedRanges;
use crate::interner::Interner;
use crate::profile::StackNode;
use crate::profile::layers::Layers;
use crate::{KernelId, Line, LineId, NameId};

/// The name of anything whose definition is missing from the trace.
pub const UNKNOWN: &str = "(unknown)";

/// The tables and findings that all processes of a profile share.
#[derive(Default)]
pub(crate) struct Shared {
    pub names: Interner<String>,
    pub kernels: Interner<NameId>,
    pub code: HashMap<NameId, Vec<(u32, Vec<u16>)>>,
    /// By mangled name. It is true if any version of the kernel can.
    pub can_assert: HashMap<NameId, bool>,
    pub lines: Interner<Line>,
    /// The lines that are not Python's.
    pub native_lines: HashSet<LineId>,
    /// By an address in the binary.
    pub symbols: HashMap<Binary, HashMap<u64, Vec<SourceFrame>>>,
    pub stacks: Interner<StackNode>,
    pub layers: Layers,
    pub findings: Findings,
    pub unclosed_ranges: UnclosedRanges,
    pub wanted_lines: Lines,
}

impl Shared {
    pub fn name(&mut self, text: impl Into<String>) -> NameId {
        NameId(self.names.intern(text.into()))
    }

    pub fn text(&self, id: NameId) -> &str {
        &self.names[id.0 as usize]
    }

    pub fn kernel_named(&mut self, text: impl Into<String>) -> KernelId {
        let name = self.name(text);
        self.kernel(name)
    }

    pub fn kernel(&mut self, mangled: NameId) -> KernelId {
        KernelId(self.kernels.intern(mangled))
    }
}

/// Bytes that are not UTF-8 become `\xNN`.
pub fn readable(bytes: &[u8]) -> String {
    bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
}

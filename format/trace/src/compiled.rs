//! What `torch.compile` keeps of each graph, and which modules a graph was run for. The analysis does all the parsing.

use bincode::{Decode, Encode};

use crate::{LayerId, SiteId};

/// Defines an id, before its first use, for one `CompiledFxGraph` of Inductor. A text that could not be read is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct CompiledGraph {
    pub id: u32,
    /// The generated Python file that launches the kernels.
    pub wrapper: String,
    /// The FX graph that the wrapper was generated from, as `print_readable` prints it.
    pub fx_graph: String,
    /// Each entry is a line of the wrapper, and the index in `stacks` that holds from that line on.
    pub line_map: Vec<(u32, u32)>,
    /// Python tracebacks as text, from when the graph was traced. Some are empty.
    pub stacks: Vec<String>,
    /// The file of the innermost frame outside PyTorch, when the graph was first seen to run.
    pub caller_file: String,
}

/// Defines an id for the runs of one graph from one Python stack and one layer. It is repeated if more inputs are
/// found, or other ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct CompiledCall {
    pub id: u32,
    pub graph: u32,
    /// The id of the [`ModuleTree`] of that layer, or zero if there is none.
    pub tree: u32,
    /// The inputs that were read. One that belongs to no module has no owners.
    pub inputs: Vec<CompiledInput>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct CompiledInput {
    /// As in the wrapper and the FX graph, such as `primals_3`.
    pub name: String,
    /// Indices into [`ModuleTree::modules`]. A tied weight has several.
    pub owners: Vec<u32>,
    /// It is in its owner's `_buffers`, and not in `_parameters`.
    pub is_buffer: bool,
}

/// Says that a [`Site`](crate::Site), which is defined next, is inside a wrapper.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct CompiledSite {
    pub site: SiteId,
    /// The id of a [`CompiledCall`].
    pub call: u32,
    /// The index of the wrapper's innermost frame.
    pub frame: u32,
}

/// Defines an id, before its first use, for a module and all that are below it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct ModuleTree {
    pub id: u32,
    /// The first is the top, and each other one comes after its parent.
    pub modules: Vec<TreeModule>,
    /// The name of each class, and then those of its bases.
    pub classes: Vec<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct TreeModule {
    pub layer: LayerId,
    /// An index into [`ModuleTree::modules`]. The top is its own parent.
    pub parent: u32,
    pub name: String,
    /// An index into [`ModuleTree::classes`].
    pub class: u32,
}

/// The shape of a source file while the program ran, without its text. Inductor's cache outlives edits, so the line
/// numbers in a [`CompiledGraph`] may be those of an earlier version.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct SourceOutline {
    pub path: String,
    /// For each line, its indentation and its [`SourceOutline::hash`]. A blank line or a comment has no indentation.
    pub lines: Vec<(Option<u8>, u32)>,
    /// The number of each line that begins a class or a function, with its first two words, such as `class Block`.
    pub definitions: Vec<(u32, String)>,
}

impl SourceOutline {
    pub fn of(path: String, source: &str) -> Self {
        let mut outline = Self { path, ..Self::default() };
        for (line, number) in source.lines().zip(1..) {
            let code = line.trim_start();
            let indentation = u8::try_from(line.len() - code.len()).unwrap_or(u8::MAX);
            let is_code = !code.is_empty() && !code.starts_with('#');
            outline.lines.push((is_code.then_some(indentation), Self::hash(code)));
            if let Some((keyword @ ("class" | "def"), rest)) = code.split_once(' ')
                && let Some((name, _)) = rest.split_once(['(', ':', '['])
                && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
            {
                outline.definitions.push((number, format!("{keyword} {name}")));
            }
        }
        outline
    }

    /// The CRC-32 of a line without the white space around it.
    pub fn hash(line: &str) -> u32 {
        crc32fast::hash(line.trim().as_bytes())
    }
}

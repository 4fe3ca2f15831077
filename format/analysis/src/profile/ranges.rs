//! NVTX ranges, and which of them were open on a thread at a given time.

use foldhash::HashMap;
use kerntap_trace::ThreadId;

use super::Span;
use super::ids::NameId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Label {
    pub domain: Option<NameId>,
    pub name: NameId,
}

/// A list of open ranges, as its innermost and the list outside that.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Path {
    pub outer: Option<PathId>,
    pub label: Label,
    pub role: Role,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Ordinary,
    /// It stands for all open ranges whose names fold to its name, such as `request *`.
    Folded,
    /// It stays open over most of the run because the program never closes it, and is no layer.
    NeverClosed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct PathId(pub u32);

#[derive(Clone, Copy)]
pub(crate) struct Range {
    pub span: Span,
    /// Into [`Ranges::labels`].
    pub label: u32,
    pub thread: ThreadId,
}

#[derive(Default)]
pub(crate) struct Ranges {
    pub labels: Vec<Label>,
    /// For each label, the name that it shares with those that differ from it only in an id, if they are many.
    pub folded: Vec<Option<NameId>>,
    /// By start.
    pub ranges: Vec<Range>,
    pub marks: Vec<Range>,
    pub paths: Vec<Path>,
    /// For each thread, the times at which its open ranges changed, and to what.
    pub changes: HashMap<ThreadId, Vec<(u64, Option<PathId>)>>,
}

impl Ranges {
    pub fn open_at(&self, thread: ThreadId, time: u64) -> Option<PathId> {
        let changes = self.changes.get(&thread)?;
        changes[changes.partition_point(|(at, _)| *at <= time).checked_sub(1)?].1
    }

    /// From the innermost range outwards, without those whose names were folded.
    pub fn labels_of(&self, path: PathId) -> impl Iterator<Item = Label> {
        let get = |id: PathId| self.paths[id.0 as usize];
        std::iter::successors(Some(get(path)), move |inner| inner.outer.map(get))
            .filter(|path| path.role != Role::Folded)
            .map(|path| path.label)
    }
}

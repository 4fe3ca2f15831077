//! Python stacks, kept as a call tree so that stacks share their outer frames.

use super::Profile;
use super::ids::LineId;

/// A Python stack. Equal stacks have equal ids in every process, and a caller's id is lower than its callees'.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StackId(pub u32);

/// The innermost frame of a stack, and the stack that called it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct StackNode {
    pub line: LineId,
    pub caller: Option<StackId>,
}

impl Profile {
    pub(crate) fn stack(&self, id: StackId) -> StackNode {
        self.stacks[id.0 as usize]
    }

    /// The stack itself, then its caller's, and so on out to the outermost frame.
    pub(crate) fn enclosing_stacks(&self, id: StackId) -> impl Iterator<Item = StackId> {
        std::iter::successors(Some(id), |id| self.stack(*id).caller)
    }

    /// The line of each frame, innermost first.
    pub(crate) fn frames(&self, id: StackId) -> impl Iterator<Item = LineId> {
        self.enclosing_stacks(id).map(|id| self.stack(id).line)
    }
}

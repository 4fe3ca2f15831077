//! How often the program comes to each line of its own or of a library, as far as its CUDA calls show.

use foldhash::HashMap;

use crate::python_file::Author;
use crate::{LineId, Selection};

/// A line is entered when it is on the stack of a thread's call, and was not on that of the thread's previous call.
/// The count therefore does not depend on how many kernels the line launches. PyTorch's own lines are left out,
/// as every module passes them. The lines are in no order.
pub fn line_entries(selection: &Selection) -> Vec<(LineId, u64)> {
    let profile = selection.profile;
    let mut transitions: HashMap<_, u64> = HashMap::default();
    for part in &selection.parts {
        let mut latest = HashMap::default();
        for caller in part.calls().map(|call| part.process.caller(call)).filter(|caller| !caller.backward) {
            if let Some(stack) = caller.stack
                && let Some(previous) = latest.insert(caller.thread, stack)
            {
                *transitions.entry((previous, stack)).or_default() += 1;
            }
        }
    }
    let mut entries: HashMap<LineId, u64> = HashMap::default();
    for ((previous, stack), count) in transitions {
        let before = Vec::from_iter(profile.frames(previous));
        for line in profile.frames(stack).filter(|line| !before.contains(line)) {
            *entries.entry(line).or_default() += count;
        }
    }
    let author = |line: LineId| Author::of(profile.name(profile.line(line).file));
    entries.into_iter().filter(|(line, _)| matches!(author(*line), Author::User | Author::Library)).collect()
}

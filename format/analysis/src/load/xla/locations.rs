//! Reads the Python stacks that XLA keeps for an instruction.
//!
//! The frames that a whole program shares are listed once, one on each line. An instruction has a tree of the rest,
//! with a dash for each level: `-- model.py:12:8[forward] dot_general`.

use std::cmp::Reverse;
use std::sync::LazyLock;

use regex::Regex;

use crate::load::frames::{Lines, Stack};
use crate::pattern;
use crate::python_file::{has, has_any};

static FRAME: LazyLock<Regex> =
    LazyLock::new(|| pattern::compile(r"^(?:(-+) )?(.+?):(\d+)(?::\d+)?(?:\[(.*?)\])?(?: (.*))?$"));
/// These bound the work for a text that is not XLA's.
const MAX_FRAMES: usize = 128;
const MAX_STACKS: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub file: String,
    pub function: String,
    pub number: u32,
}

/// What a stack shows of work that is in no module.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Loss,
    Optimizer,
}

/// The line and the purpose that most of the instruction's ops have. A matmul outweighs all others.
pub fn read(common: &str, tree: &str, lines: Lines) -> (Option<Frame>, Option<Purpose>) {
    let mut frames = Vec::from_iter(common.lines().filter_map(parse).map(|(_, frame, _)| frame).take(MAX_FRAMES));
    let shared = frames.len();
    let mut nodes = tree.lines().filter_map(parse).filter(|(depth, ..)| (1..=MAX_FRAMES).contains(depth)).peekable();
    let mut stacks = Vec::new();
    while let Some((depth, frame, op)) = nodes.next().filter(|_| stacks.len() < MAX_STACKS) {
        frames.truncate(shared + depth - 1);
        frames.push(frame);
        if !op.is_empty() || nodes.peek().is_none_or(|(next, ..)| *next <= depth) {
            stacks.push((has_any(op, &["dot_general", "conv_general"]), judge(&frames, lines)));
        }
    }
    if stacks.iter().any(|(is_matmul, _)| *is_matmul) {
        stacks.retain(|(is_matmul, _)| *is_matmul);
    }
    let (found, purposes): (Vec<_>, Vec<_>) = stacks.into_iter().map(|(_, judged)| judged).unzip();
    (most_common(&found).flatten(), most_common(&purposes).flatten())
}

/// The first, if several are equally common.
fn most_common<T: Clone + PartialEq>(items: &[T]) -> Option<T> {
    items.iter().min_by_key(|item| Reverse(items.iter().filter(|other| other == item).count())).cloned()
}

/// `frames` are outermost first.
fn judge(frames: &[Frame], lines: Lines) -> (Option<Frame>, Option<Purpose>) {
    let stack = Stack(frames.iter().rev().map(|frame| (frame.file.as_str(), frame.function.as_str())).collect());
    let line = stack.line_frame(lines).map(|index| frames[frames.len() - 1 - index].clone());
    let in_optax = |folder| frames.iter().any(|frame| has(&frame.file, folder));
    // The whole model runs inside the function that is differentiated, so only the innermost frame's name counts.
    let purpose = if in_optax("/optax/losses/") || stack.loss_frame() == Some(0) {
        Some(Purpose::Loss)
    } else {
        in_optax("/optax/").then_some(Purpose::Optimizer)
    };
    (line, purpose)
}

/// The depth, the frame, and the end of the op's name.
fn parse(line: &str) -> Option<(usize, Frame, &str)> {
    let found = FRAME.captures(line)?;
    let part = |index| found.get(index).map_or("", |part| part.as_str());
    let unescaped = |index| part(index).replace("&lt;", "<").replace("&gt;", ">");
    Some((part(1).len(), Frame { file: unescaped(2), function: unescaped(4), number: part(3).parse().ok()? }, part(5)))
}

//! Finds the module, the direction and the line of XLA's kernels.
//!
//! XLA pushes a range around each run of a program, and inside it one around each instruction that it launches or adds
//! to a graph, which it calls a thunk. A thunk's title has the start that the names of its ops share. Its payload has
//! the HLO, with the name of every op, and their Python stacks.

mod hlo;
mod locations;
mod op_name;

use foldhash::HashMap;
use kerntap_trace::{RangeEvent, RangeKind, ThreadId};

use self::locations::Purpose;
use self::op_name::Scopes;
use super::payloads::Payloads;
use super::range_layers::{self, RangeSite};
use super::shared::Shared;
use crate::{LayerId, Line, LineId, NameId};

const PROGRAM: &str = "XlaModule:#";
const THUNK: &str = "Thunk:#";

/// Such a name has ids, but they tell a program's instructions apart, and so must not be folded.
pub fn is_title(name: &str) -> bool {
    name.starts_with(THUNK) || name.starts_with(PROGRAM)
}

/// The strings of a payload.
#[derive(Clone, Copy, Default)]
struct Details {
    hlo: Option<NameId>,
    called_hlo: Option<NameId>,
    locations: Option<NameId>,
}

#[derive(Default)]
pub struct XlaRanges {
    /// The title of the program that each thread last began.
    running: HashMap<ThreadId, NameId>,
    /// By the titles of the program and of the thunk, as the latter is unique only within the former.
    details: HashMap<(NameId, Option<NameId>), Details>,
}

/// A range around a run of a program.
#[derive(Clone, Copy)]
pub struct Program {
    title: NameId,
    /// The layer of the ranges around it.
    outer: Option<LayerId>,
}

impl Program {
    pub fn of(title: NameId, outer: Option<LayerId>, shared: &Shared) -> Option<Self> {
        shared.text(title).starts_with(PROGRAM).then_some(Self { title, outer })
    }
}

impl XlaRanges {
    #[inline]
    pub fn add(&mut self, event: &RangeEvent, name: NameId, payloads: &Payloads, shared: &Shared) {
        if event.kind != RangeKind::Push {
            return;
        }
        let is_program = shared.text(name).starts_with(PROGRAM);
        if is_program {
            self.running.insert(event.thread, name);
        }
        if let Some(payload) = payloads.of(event.text)
            && let Some(program) = self.running.get(&event.thread)
        {
            self.details.entry((*program, (!is_program).then_some(name))).or_insert_with(|| Details {
                hlo: payload.string("HLO"),
                called_hlo: payload.string("Called HLO"),
                locations: payload.string(if is_program { "Common source locations" } else { "Source locations" }),
            });
        }
    }

    /// `None` if the range is no thunk. One that is in no module keeps the layer of the range `around` it.
    pub fn site(&self, program: Program, title: NameId, around: RangeSite, shared: &mut Shared) -> Option<RangeSite> {
        let Shared { names, layers, wanted_lines, .. } = shared;
        let text = |id: Option<NameId>| id.map_or("", |id| names[id.0 as usize].as_str());
        let attributes = text(Some(title)).strip_prefix(THUNK)?;
        let details = |thunk| self.details.get(&(program.title, thunk)).copied().unwrap_or_default();
        let Details { hlo, called_hlo, locations } = details(Some(title));

        let prefix = text(Some(program.title)).strip_prefix(PROGRAM).and_then(|all| attribute(all, "prefix"));
        let name = whole_name(prefix.unwrap_or_default(), attribute(attributes, "name").unwrap_or_default());
        let from_hlo = hlo::scopes(text(called_hlo)).or_else(|| hlo::scopes(text(hlo)));
        let scopes = from_hlo.unwrap_or_else(|| Scopes::of_prefix(&name));
        let (frame, purpose) = locations::read(text(details(None).locations), text(locations), *wanted_lines);

        let layer = match purpose {
            _ if !scopes.names.is_empty() => {
                scopes.names.iter().fold(program.outer, |parent, name| Some(layers.range(parent, name, class(name))))
            }
            Some(Purpose::Loss) => Some(LayerId::LOSS),
            Some(Purpose::Optimizer) => Some(LayerId::OPTIMIZER),
            None => around.layer,
        };
        let backward = (scopes.backward || around.backward) && layer != Some(LayerId::OPTIMIZER);
        let line = frame.map(|frame| {
            let line =
                Line { file: shared.name(frame.file), function: shared.name(frame.function), number: frame.number };
            LineId(shared.lines.intern(line))
        });
        Some(RangeSite { layer, line: line.or(around.line), backward })
    }
}

fn attribute<'a>(attributes: &'a str, key: &str) -> Option<&'a str> {
    range_layers::attribute(attributes.strip_suffix('#')?, key)
}

/// A thunk's title leaves out the start that all names in its program share, unless its own name lacks that.
fn whole_name(prefix: &str, name: &str) -> String {
    let is_whole = prefix.split('/').next() == name.split('/').next();
    if is_whole { name.to_owned() } else { format!("{prefix}/{name}") }
}

/// Flax names a module that was given no name after its class, as in `LayerNorm_0`.
fn class(name: &str) -> Option<&str> {
    let (class, number) = name.rsplit_once('_')?;
    (class.starts_with(char::is_uppercase) && number.parse::<u32>().is_ok()).then_some(class)
}

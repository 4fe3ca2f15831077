//! What a launch's Python stack says about its place in the program's loop.

use foldhash::HashMap;

use crate::profile::StackId;
use crate::python_file::{Author, has};
use crate::{LineId, NameId, Profile};

/// Frames that are on the stack only while a module runs forward.
const FORWARD_FUNCTIONS: [&str; 3] = ["forward", "_call_impl", "_wrapped_call_impl"];

/// The few lines of a stack that tell one place in a loop from another. The outermost frames are left out, so that a
/// function that is called once to warm up and then from the main loop is one place.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct CallSite {
    pub innermost: Option<LineId>,
    /// The innermost line of the user's own code.
    pub user: Option<LineId>,
    /// The innermost line of the user's own code that is outside every module's `forward`.
    pub user_entry: Option<LineId>,
    /// The same, but a library other than PyTorch counts too.
    pub entry: Option<LineId>,
}

#[derive(Clone, Copy, Default)]
pub struct Reading {
    pub site: CallSite,
    /// The stack up to the outermost module's `forward`, if the launch is inside one.
    pub model_call: Option<StackId>,
    /// Some frame is at the line that `--step-at` names.
    pub is_at_marker: bool,
}

/// Reads each stack once, from the reading of its caller's.
pub struct CallSites<'a> {
    profile: &'a Profile,
    markers: &'a [LineId],
    readings: HashMap<StackId, Reading>,
    authors: HashMap<NameId, Author>,
}

impl<'a> CallSites<'a> {
    pub fn new(profile: &'a Profile, markers: &'a [LineId]) -> Self {
        Self { profile, markers, readings: HashMap::default(), authors: HashMap::default() }
    }

    pub fn read(&mut self, stack: Option<StackId>) -> Reading {
        let Some(stack) = stack else { return Reading::default() };
        let profile = self.profile;
        let unread: Vec<_> = profile.enclosing_stacks(stack).take_while(|id| !self.readings.contains_key(id)).collect();
        for id in unread.into_iter().rev() {
            let node = profile.stack(id);
            let line = profile.line(node.line);
            let mut reading = node.caller.map_or_else(Reading::default, |caller| self.readings[&caller]);
            if reading.model_call.is_none() && FORWARD_FUNCTIONS.contains(&profile.name(line.function)) {
                reading.model_call = node.caller.or(Some(id));
            }
            let author = *self.authors.entry(line.file).or_insert_with(|| Author::of(profile.name(line.file)));
            let (site, is_outside_model) = (&mut reading.site, reading.model_call.is_none());
            // JAX runs a function's first call from Python and the later ones from C++, so its own frames say nothing.
            let is_dispatch = author == Author::Library && has(profile.name(line.file), "/jax/_src/");
            if !is_dispatch {
                site.innermost = Some(node.line);
            }
            if author == Author::User {
                site.user = Some(node.line);
            }
            if is_outside_model && !is_dispatch && matches!(author, Author::User | Author::Library) {
                site.entry = Some(node.line);
            }
            if is_outside_model {
                site.user_entry = site.user;
            }
            reading.is_at_marker |= self.markers.contains(&node.line);
            self.readings.insert(id, reading);
        }
        self.readings[&stack]
    }
}

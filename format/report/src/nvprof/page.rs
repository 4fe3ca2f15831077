//! What every layout needs to print one process.

use kerntap_analysis::events::ProcessEvents;
use kerntap_analysis::{NameId, Profile};

use super::names;
use super::options::{Apis, Options};
use crate::names::is_runtime_call;

/// One process's part of the output.
pub struct Page<'a> {
    pub profile: &'a Profile,
    pub process_events: ProcessEvents<'a>,
    pub options: Options,
    pub prefix: String,
    pub names: names::Names<'a>,
}

impl Page<'_> {
    pub fn device(&self, ordinal: Option<u32>) -> Option<String> {
        let ordinal = ordinal?;
        let device = self.process_events.process.device(ordinal);
        Some(format!("{} ({ordinal})", device.map_or(names::UNKNOWN, |device| &device.name)))
    }

    pub fn shows_call(&self, name: NameId) -> bool {
        match self.options.apis {
            Apis::None => false,
            Apis::Runtime => is_runtime_call(self.profile.name(name)),
            Apis::Driver => !is_runtime_call(self.profile.name(name)),
            Apis::All => true,
        }
    }
}

//! The Python start-up hook: putting it where Python finds it, and reading what it reports.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};

use kerntap_report::trials::Edit;
use serde::Deserialize;

use super::changes::{Change, HOOK};

pub struct Hook {
    folder: PathBuf,
}

impl Hook {
    pub fn unpack_in(scratch: &Path) -> io::Result<Self> {
        // By this name, the analysis takes the hook's frames for a library's and never gives them a launch's line.
        let folder = scratch.join("site-packages");
        std::fs::create_dir(&folder)?;
        HOOK.extract(&folder)?;
        Ok(Self { folder })
    }

    pub fn variables(&self, changes: &[&Change], events: &Path) -> Vec<(&'static str, OsString)> {
        // An empty entry would put the working directory on the path.
        let inherited = std::env::var_os("PYTHONPATH").filter(|path| !path.is_empty());
        let path = Vec::from_iter([self.folder.clone().into_os_string()].into_iter().chain(inherited));
        vec![
            ("PYTHONPATH", path.join(OsStr::new(":"))),
            ("KERNTAP_TRY_CHANGES", Vec::from_iter(changes.iter().map(|change| change.name)).join(" ").into()),
            ("KERNTAP_TRY_EVENTS", events.into()),
        ]
    }
}

#[derive(Deserialize, PartialEq)]
#[serde(tag = "event", rename_all = "kebab-case")]
pub enum Event {
    /// A Python process has loaded the hook.
    Python,
    Pytorch,
    OldPytorch,
    Applied {
        change: String,
        edit: Option<Edit>,
    },
    Skipped {
        change: String,
        reason: String,
    },
}

/// What all the processes of one run have reported, each event once.
pub struct Events(Vec<Event>);

impl Events {
    pub fn read(file: &Path) -> Self {
        let mut events = Vec::new();
        let text = std::fs::read_to_string(file).unwrap_or_default();
        for event in text.lines().filter_map(|line| serde_json::from_str(line).ok()) {
            if !events.contains(&event) {
                events.push(event);
            }
        }
        Self(events)
    }

    pub fn has(&self, event: &Event) -> bool {
        self.0.contains(event)
    }

    pub fn edits(&self) -> Vec<Edit> {
        let mut edits = Vec::from_iter(self.0.iter().filter_map(|event| match event {
            Event::Applied { edit, .. } => edit.clone(),
            _ => None,
        }));
        edits.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        edits
    }

    /// `None` if it was applied.
    pub fn why_not_applied(&self, wanted: &Change) -> Option<String> {
        let mut why = None;
        for event in &self.0 {
            match event {
                Event::Applied { change, .. } if change == wanted.name => return None,
                Event::Skipped { change, reason } if change == wanted.name => why = why.or(Some(reason)),
                _ => {}
            }
        }
        Some(why.unwrap_or(&wanted.if_not_applied).clone())
    }
}

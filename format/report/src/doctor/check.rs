//! The result of one of doctor's checks.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Status {
    Ok,
    /// A fact that is neither good nor bad.
    Info,
    Denied,
    Missing,
    Failed,
    Unknown,
}

impl Status {
    pub(super) fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Info => "info",
            Self::Denied => "denied",
            Self::Missing => "missing",
            Self::Failed => "failed",
            Self::Unknown => "unknown",
        }
    }
}

pub struct Check {
    /// Stable, for scripts.
    pub id: &'static str,
    pub status: Status,
    pub message: String,
    pub remedies: Vec<String>,
    /// Of the library that the line is about.
    pub path: Option<String>,
}

impl Check {
    pub fn new(id: &'static str, status: Status, message: impl Into<String>) -> Self {
        Self { id, status, message: message.into(), remedies: Vec::new(), path: None }
    }

    /// From the text of a note or an error, whose further lines are its remedies.
    pub fn explained(id: &'static str, status: Status, text: &str) -> Self {
        let mut parts = text.split("\ntry: ");
        let check = Self::new(id, status, parts.next().unwrap_or_default());
        parts.fold(check, Self::remedy)
    }

    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.remedies.push(remedy.into());
        self
    }

    pub fn about(self, path: &str) -> Self {
        Self { path: Some(path.to_owned()), ..self }
    }
}

//! A process's steps, found when they are first asked for. Passes that need none can run meanwhile.

use std::ops::Deref;
use std::sync::OnceLock;

use super::Filter;
use crate::steps::Steps;
use crate::{Process, Profile};

pub(crate) struct LazySteps<'a> {
    profile: &'a Profile,
    process: &'a Process,
    filter: Filter,
    steps: OnceLock<Steps>,
}

impl<'a> LazySteps<'a> {
    pub fn new(profile: &'a Profile, process: &'a Process, filter: &Filter) -> Self {
        Self { profile, process, filter: filter.clone(), steps: OnceLock::new() }
    }
}

impl Deref for LazySteps<'_> {
    type Target = Steps;

    #[inline]
    fn deref(&self) -> &Steps {
        self.steps.get_or_init(|| Steps::of(self.profile, self.process, self.filter.step_rule()))
    }
}

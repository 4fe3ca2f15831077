//! The steps of one loop, as they are detected or marked.

use std::ops::Range;

/// The most steps that a median is taken over.
pub(crate) const MEDIAN_OF: usize = 100_000;

/// The steps of one kind, in order.
#[derive(Default)]
pub(super) struct Loop {
    /// The calls of each.
    pub steps: Vec<Range<u32>>,
    pub is_irregular: Vec<bool>,
    /// Its number, if it is one of several graphs that the program chooses among.
    pub graph: Option<u32>,
    /// Several threads run it at the same time, so a step is one iteration's worth of their launches.
    pub is_concurrent: bool,
}

impl Loop {
    pub fn marked(steps: Vec<Range<u32>>) -> Vec<Self> {
        let one = Self { is_irregular: vec![false; steps.len()], steps, ..Self::default() };
        Vec::from_iter((!one.steps.is_empty()).then_some(one))
    }
}

//! Whether a step is steady, and if not, why.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    WarmUp,
    Steady,
    /// It has far more or fewer launches than the others of its kind, as when it was cut off.
    Irregular,
    LearningShapes,
    /// The program was held up for counters in it, so it has no times.
    Disturbed,
    /// Its work has no times, as after a fault on the GPU.
    Untimed,
    /// A long sampled recording lists it because it was slow.
    Slow,
    /// It is listed because a step close to it was slow.
    NearSlow,
}

impl Phase {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::WarmUp => "warm-up",
            Self::Steady => "steady",
            Self::Irregular => "irregular",
            Self::LearningShapes => "learning shapes",
            Self::Disturbed => "disturbed",
            Self::Untimed => "untimed",
            Self::Slow => "slow",
            Self::NearSlow => "near slow",
        }
    }
}

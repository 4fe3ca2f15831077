//! What a launch hook does when counters are collected.

use super::collector::Counters;
use super::exclusive::ChosenLaunch;
use crate::cuda::{CuResult, Launch, PendingLaunch};
use crate::recorder::{Recorder, guard};

impl Counters {
    /// Makes the real call, which CUPTI's callbacks record as usual.
    ///
    /// # Safety
    /// `launch` describes the call that `real` makes.
    pub unsafe fn around(
        &'static self,
        recorder: &'static Recorder,
        launch: &Launch,
        real: &mut dyn FnMut() -> CuResult,
    ) -> CuResult {
        if guard::is_unrecorded() {
            // Another preloaded library has led the launch that is being measured into a second hook.
            return real();
        }
        // SAFETY: `launch` describes the call that the program is making, which cannot return before this function does.
        let launch = unsafe { PendingLaunch::new(launch) };
        let mut result = None;
        guard::unrecorded(|| {
            let has_captures = recorder.captures.any();
            let is_captured = has_captures && launch.is_captured(&recorder.driver) != Some(false);
            if is_captured || !self.is_wanted(recorder) {
                return None;
            }
            if !self.request.kind.chooses_launches() {
                if let Some(context) = launch.context(&recorder.driver)
                    && !has_captures
                {
                    self.start_sampler(recorder, context);
                }
            } else if launch.arguments().is_graph {
                let remedy = "try: a run without graphs, or --stalls or --utilization";
                self.skip(recorder, &format!("kernels in CUDA graphs were not measured\n{remedy}"));
            } else {
                let chosen = ChosenLaunch::of(self, recorder, launch)?;
                // The result is stored at once, so that the kernel is not launched again after a panic.
                result = chosen.measure(&mut || *result.insert(real()));
            }
            Some(())
        });
        result.unwrap_or_else(|| {
            let _shared = self.between_measurements();
            real()
        })
    }
}

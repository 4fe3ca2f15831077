//! CUPTI's range profiler runs one kernel once for each pass, and restores its memory in between.
//!
//! It is switched on for each launch anew. While it is on, it holds the GPU's counters and CUPTI traces no kernel.

use std::sync::Arc;

use cudarc::cupti::sys::{
    CUpti_ProfilerRange, CUpti_ProfilerReplayMode, CUpti_ProfilerType, CUpti_RangeProfiler_Object,
};

use super::call::call;
use super::failure::Failure;
use super::host::{self, Chip, Collection};
use crate::cuda::Context;
use crate::cupti::Cupti;

impl Chip {
    /// The chip with the counters that the range profiler can read in `context`, which is the calling thread's, on this device.
    pub fn for_range_profiler(cupti: &'static Cupti, context: Context, device: u32) -> Result<Self, Failure> {
        let mut chip = Self::of(cupti, device, CUpti_ProfilerType::CUPTI_PROFILER_TYPE_RANGE_PROFILER)?;
        // SAFETY: a `Context` is live, and the buffer has the size that is given with it.
        let availability = host::image(|image, size| unsafe {
            let answer = call!(cupti, cuptiProfilerGetCounterAvailability, CUpti_Profiler_GetCounterAvailability_Params {
                ctx: context.handle().cast(),
                counterAvailabilityImageSize: size,
                pCounterAvailabilityImage: image,
            } ending pCounterAvailabilityImage)?;
            Ok(answer.counterAvailabilityImageSize)
        })?;
        chip.availability = Arc::new(availability);
        Ok(chip)
    }
}

/// While it lives, the next kernel of the context is replayed.
pub struct Replay<'a> {
    cupti: &'a Cupti,
    collection: &'a Collection,
    object: *mut CUpti_RangeProfiler_Object,
    counts: Vec<u8>,
    is_started: bool,
}

impl<'a> Replay<'a> {
    /// `context` is the calling thread's.
    pub fn begin(cupti: &'a Cupti, context: Context<'a>, collection: &'a Collection) -> Result<Self, Failure> {
        // SAFETY: the context and each buffer outlive the object, and each buffer has the size that is given with it.
        unsafe {
            let enabled = call!(cupti, cuptiRangeProfilerEnable, CUpti_RangeProfiler_Enable_Params {
                ctx: context.handle().cast(),
            } ending pRangeProfilerObject)?;
            let object = enabled.pRangeProfilerObject;
            let mut replay = Self { cupti, collection, object, counts: Vec::new(), is_started: false };
            let size = call!(cupti, cuptiRangeProfilerGetCounterDataSize, CUpti_RangeProfiler_GetCounterDataSize_Params {
                pRangeProfilerObject: object,
                pMetricNames: collection.names.as_ptr(),
                numMetrics: collection.names.texts.len(),
                maxNumOfRanges: 1,
                maxNumRangeTreeNodes: 1,
            } ending counterDataSize)?;
            replay.counts = vec![0; size.counterDataSize];
            call!(cupti, cuptiRangeProfilerCounterDataImageInitialize, CUpti_RangeProfiler_CounterDataImage_Initialize_Params {
                pRangeProfilerObject: object,
                counterDataSize: replay.counts.len(),
                pCounterData: replay.counts.as_mut_ptr(),
            } ending pCounterData)?;
            call!(cupti, cuptiRangeProfilerSetConfig, CUpti_RangeProfiler_SetConfig_Params {
                pRangeProfilerObject: object,
                configSize: collection.config.len(),
                pConfig: collection.config.as_ptr(),
                counterDataImageSize: replay.counts.len(),
                pCounterDataImage: replay.counts.as_mut_ptr(),
                range: CUpti_ProfilerRange::CUPTI_AutoRange,
                replayMode: CUpti_ProfilerReplayMode::CUPTI_KernelReplay,
                maxRangesPerPass: 1,
                numNestingLevels: 1,
                minNestingLevel: 1,
                targetNestingLevel: 1,
            } ending targetNestingLevel)?;
            call!(cupti, cuptiRangeProfilerStart, CUpti_RangeProfiler_Start_Params {
                pRangeProfilerObject: object,
            } ending pRangeProfilerObject)?;
            replay.is_started = true;
            // Each kernel is a range by itself, but some releases see none outside a pushed one.
            let _ = call!(cupti, cuptiRangeProfilerPushRange, CUpti_RangeProfiler_PushRange_Params {
                pRangeProfilerObject: object,
                pRangeName: c"kerntap".as_ptr(),
            } ending pRangeName);
            Ok(replay)
        }
    }

    /// Whether every pass has run.
    fn stop(&mut self) -> Result<bool, Failure> {
        self.is_started = false;
        // SAFETY: the object is live until `disable`, which is only called after this.
        unsafe {
            let _ = call!(self.cupti, cuptiRangeProfilerPopRange, CUpti_RangeProfiler_PopRange_Params {
                pRangeProfilerObject: self.object,
            } ending pRangeProfilerObject);
            let stopped = call!(self.cupti, cuptiRangeProfilerStop, CUpti_RangeProfiler_Stop_Params {
                pRangeProfilerObject: self.object,
            } ending isAllPassSubmitted)?;
            Ok(stopped.isAllPassSubmitted != 0)
        }
    }

    /// One value for each of the collection's names. Call when the kernel has ended.
    pub fn finish(mut self) -> Result<Vec<f64>, Failure> {
        if !self.stop()? {
            return Err(Failure::Other("not every pass was run"));
        }
        // SAFETY: the object is live, and so are the counts that it was given.
        let ranges = unsafe {
            call!(self.cupti, cuptiRangeProfilerDecodeData, CUpti_RangeProfiler_DecodeData_Params {
                pRangeProfilerObject: self.object,
            } ending numOfRangeDropped)?;
            call!(self.cupti, cuptiRangeProfilerGetCounterDataInfo, CUpti_RangeProfiler_GetCounterDataInfo_Params {
                pCounterDataImage: self.counts.as_ptr(),
                counterDataImageSize: self.counts.len(),
            } ending numTotalRanges)?
        };
        self.disable()?;
        match ranges.numTotalRanges {
            0 => Err(Failure::Other("the range profiler saw no kernel")),
            _ => self.collection.evaluate(&self.counts, 0),
        }
    }

    fn disable(&mut self) -> Result<(), Failure> {
        let object = std::mem::take(&mut self.object);
        // SAFETY: the object is not used again.
        unsafe {
            call!(self.cupti, cuptiRangeProfilerDisable, CUpti_RangeProfiler_Disable_Params {
                pRangeProfilerObject: object,
            } ending pRangeProfilerObject)
        }
        .map(drop)
    }
}

impl Drop for Replay<'_> {
    fn drop(&mut self) {
        if self.is_started {
            let _ = self.stop();
        }
        if !self.object.is_null() {
            let _ = self.disable();
        }
    }
}

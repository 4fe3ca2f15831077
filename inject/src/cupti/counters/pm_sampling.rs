//! CUPTI's PM sampling, which reads one GPU's counters at a fixed interval.

use std::ops::Range;
use std::sync::Arc;

use cudarc::cupti::sys::{CUpti_PmSampling_Object, CUpti_PmSampling_TriggerMode as Trigger, CUpti_ProfilerType};

use super::call::call;
use super::failure::{Failure, OUT_OF_MEMORY};
use super::host::{self, Chip, Collection};
use crate::cupti::Cupti;

/// Every 100 µs. Turing and the A100 count only cycles, and those of a clock near 1.3 GHz.
const INTERVALS: [(Trigger, u64); 2] = [
    (Trigger::CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL, 100_000),
    (Trigger::CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL, 130_000),
];
/// For samples that are not yet decoded. It is the size that NVIDIA's own example uses.
const HARDWARE_BUFFER_BYTES: usize = 512 << 20;
/// A sample takes 12 kB.
const IMAGE_SAMPLES: u32 = 1024;
/// The API version of CUDA 12.8, which added `hwBufferAppendMode` and mended the choice among several GPUs.
const CUDA_12_8: u32 = 26;

impl Chip {
    /// The chip with the counters that can be sampled on this device. `has_several_gpus` is only called for a CUPTI that
    /// confuses them.
    pub fn for_pm_sampling(
        cupti: &'static Cupti,
        device: u32,
        has_several_gpus: impl FnOnce() -> bool,
    ) -> Result<Self, Failure> {
        let mut chip = Self::of(cupti, device, CUpti_ProfilerType::CUPTI_PROFILER_TYPE_PM_SAMPLING)?;
        if cupti.version < CUDA_12_8 && has_several_gpus() {
            let remedy = "the libcupti of CUDA 12.8 or later";
            return Err(Failure::Defect { what: "may sample the wrong GPU on a machine with several", remedy });
        }
        // SAFETY: the buffer has the size that is given with it.
        let availability = host::image(|image, size| unsafe {
            let answer = call!(cupti, cuptiPmSamplingGetCounterAvailability, CUpti_PmSampling_GetCounterAvailability_Params {
                deviceIndex: device as usize,
                counterAvailabilityImageSize: size,
                pCounterAvailabilityImage: image,
            } ending pCounterAvailabilityImage)?;
            Ok(answer.counterAvailabilityImageSize)
        })?;
        chip.availability = Arc::new(availability);
        Ok(chip)
    }
}

/// What [`PmSampling::decode`] put into the image.
pub struct Decoded {
    pub samples: usize,
    /// The GPU's buffer was full, so samples were lost.
    pub has_overflowed: bool,
}

impl Decoded {
    /// Whether the image is so full that more samples are likely to be waiting.
    pub fn may_have_more(&self) -> bool {
        self.samples >= IMAGE_SAMPLES as usize / 2
    }
}

/// PM sampling that is enabled on one GPU, until this is dropped.
pub struct PmSampling {
    cupti: &'static Cupti,
    object: *mut CUpti_PmSampling_Object,
    collection: Collection,
    /// The image that samples are decoded into.
    counts: Vec<u8>,
}

// SAFETY: CUPTI's object belongs to no thread, and only this struct points to it.
unsafe impl Send for PmSampling {}

impl PmSampling {
    pub fn start(cupti: &'static Cupti, device: u32, collection: Collection) -> Result<Self, Failure> {
        // SAFETY: the call only writes its answer.
        let enabled = unsafe {
            call!(cupti, cuptiPmSamplingEnable, CUpti_PmSampling_Enable_Params {
                deviceIndex: device as usize,
            } ending pPmSamplingObject)
        }?;
        let object = enabled.pPmSamplingObject;
        let mut sampling = Self { cupti, object, collection, counts: Vec::new() };
        sampling.configure(INTERVALS[0]).or_else(|failure| sampling.configure(INTERVALS[1]).or(Err(failure)))?;
        // SAFETY: the object is live until `drop`, and the list has the length that is given with it.
        unsafe {
            let size = call!(cupti, cuptiPmSamplingGetCounterDataSize, CUpti_PmSampling_GetCounterDataSize_Params {
                pPmSamplingObject: object,
                pMetricNames: sampling.collection.names.as_ptr(),
                numMetrics: sampling.collection.names.texts.len(),
                maxSamples: IMAGE_SAMPLES,
            } ending counterDataSize)?;
            sampling.counts = vec![0; size.counterDataSize];
            sampling.empty_image()?;
            call!(cupti, cuptiPmSamplingStart, CUpti_PmSampling_Start_Params { pPmSamplingObject: object } ending pPmSamplingObject)?;
        }
        Ok(sampling)
    }

    fn configure(&self, (trigger, interval): (Trigger, u64)) -> Result<(), Failure> {
        macro_rules! set_config {
            ($last:ident) => {
                call!(self.cupti, cuptiPmSamplingSetConfig, CUpti_PmSampling_SetConfig_Params {
                    pPmSamplingObject: self.object,
                    configSize: self.collection.config.len(),
                    pConfig: self.collection.config.as_ptr(),
                    hardwareBufferSize: HARDWARE_BUFFER_BYTES,
                    samplingInterval: interval,
                    triggerMode: trigger,
                } ending $last)
            };
        }
        // SAFETY: the object is live until `drop`, and the image has the size that is given with it.
        unsafe {
            if self.cupti.version < CUDA_12_8 { set_config!(triggerMode) } else { set_config!(hwBufferAppendMode) }
        }
        .map(drop)
    }

    pub fn empty_image(&mut self) -> Result<(), Failure> {
        // SAFETY: the object is live until `drop`, and the image has the size that is given with it.
        unsafe {
            call!(self.cupti, cuptiPmSamplingCounterDataImageInitialize, CUpti_PmSampling_CounterDataImage_Initialize_Params {
                pPmSamplingObject: self.object,
                counterDataSize: self.counts.len(),
                pCounterData: self.counts.as_mut_ptr(),
            } ending pCounterData)
        }
        .map(drop)
    }

    /// Moves samples from the GPU's buffer into the image.
    pub fn decode(&mut self) -> Result<Decoded, Failure> {
        // SAFETY: the object is live until `drop`, and the image has the size that is given with it.
        let (decoded, contents) = unsafe {
            let decoded = call!(self.cupti, cuptiPmSamplingDecodeData, CUpti_PmSampling_DecodeData_Params {
                pPmSamplingObject: self.object,
                pCounterDataImage: self.counts.as_mut_ptr(),
                counterDataImageSize: self.counts.len(),
            } ending overflow);
            let contents = call!(self.cupti, cuptiPmSamplingGetCounterDataInfo, CUpti_PmSampling_GetCounterDataInfo_Params {
                pCounterDataImage: self.counts.as_ptr(),
                counterDataImageSize: self.counts.len(),
            } ending numCompletedSamples);
            (decoded, contents?)
        };
        let has_overflowed = match decoded {
            Err(Failure::Returned(_, OUT_OF_MEMORY)) => true,
            decoded => decoded?.overflow != 0,
        };
        Ok(Decoded { samples: contents.numCompletedSamples, has_overflowed })
    }

    /// The start and the end of one of the image's samples, by CUPTI's clock.
    pub fn times(&self, index: usize) -> Result<Range<u64>, Failure> {
        // SAFETY: the object is live until `drop`, and the image has the size that is given with it.
        let times = unsafe {
            call!(self.cupti, cuptiPmSamplingCounterDataGetSampleInfo, CUpti_PmSampling_CounterData_GetSampleInfo_Params {
                pPmSamplingObject: self.object,
                pCounterDataImage: self.counts.as_ptr(),
                counterDataImageSize: self.counts.len(),
                sampleIndex: index,
            } ending endTimestamp)
        }?;
        Ok(times.startTimestamp..times.endTimestamp)
    }

    /// The value of each of the collection's metrics in one of the image's samples.
    pub fn values(&self, index: usize) -> Result<Vec<f64>, Failure> {
        self.collection.evaluate(&self.counts, index)
    }

    pub fn stop(&mut self) -> Result<(), Failure> {
        // SAFETY: the object is live until `drop`.
        unsafe {
            call!(self.cupti, cuptiPmSamplingStop, CUpti_PmSampling_Stop_Params { pPmSamplingObject: self.object } ending pPmSamplingObject)
        }.map(drop)
    }
}

impl Drop for PmSampling {
    fn drop(&mut self) {
        // SAFETY: the object is not used again.
        let _ = unsafe {
            call!(self.cupti, cuptiPmSamplingDisable, CUpti_PmSampling_Disable_Params {
                pPmSamplingObject: self.object,
            } ending pPmSamplingObject)
        };
    }
}

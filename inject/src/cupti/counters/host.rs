//! The part of CUPTI that needs no GPU: which metrics a chip has, how to collect them, and their values from counts.

use std::ffi::{CString, c_char};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::cupti::sys::{CUpti_MetricType as MetricType, CUpti_Profiler_Host_Object, CUpti_ProfilerType};
use kerntap_trace::OfferedMetric;

use super::call::call;
use super::failure::Failure;
use crate::cupti::Cupti;
use crate::os::c_bytes;

/// Each with the ending that is most often wanted.
const TYPES: [(MetricType, &str); 3] = [
    (MetricType::CUPTI_METRIC_TYPE_COUNTER, ".sum"),
    (MetricType::CUPTI_METRIC_TYPE_RATIO, ".ratio"),
    (MetricType::CUPTI_METRIC_TYPE_THROUGHPUT, ".avg.pct_of_peak_sustained_elapsed"),
];

#[derive(Clone)]
pub struct Chip {
    cupti: &'static Cupti,
    name: Arc<CString>,
    purpose: CUpti_ProfilerType,
    /// Which counters this very GPU offers. Empty if that was not asked.
    pub(super) availability: Arc<Vec<u8>>,
}

impl Chip {
    pub fn of(cupti: &'static Cupti, device: u32, purpose: CUpti_ProfilerType) -> Result<Self, Failure> {
        // Before anything is started that this CUPTI could not go on with.
        cupti.address_of("cuptiProfilerHostInitialize").ok_or(Failure::Missing("cuptiProfilerHostInitialize"))?;
        // SAFETY: the answer is a static string.
        let name = unsafe {
            call!(cupti, cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params {} ending pPriv)?;
            let answer = call!(cupti, cuptiDeviceGetChipName, CUpti_Device_GetChipName_Params {
                deviceIndex: device as usize,
            } ending pChipName)?;
            c_bytes(answer.pChipName)
        };
        Ok(Self {
            cupti,
            name: Arc::new(CString::new(name).unwrap_or_default()),
            purpose,
            availability: Arc::default(),
        })
    }

    pub fn name(&self) -> String {
        self.name.to_string_lossy().into_owned()
    }

    /// Each question gets a host of its own, as one that has refused a name refuses all from then on.
    pub fn has(&self, name: &str) -> bool {
        self.host().and_then(|host| host.add(&Names::new(vec![name.to_owned()]))).is_ok()
    }

    pub fn host(&self) -> Result<Host, Failure> {
        // SAFETY: the host shares the chip's name and image, so both outlive CUPTI's object.
        let answer = unsafe {
            call!(self.cupti, cuptiProfilerHostInitialize, CUpti_Profiler_Host_Initialize_Params {
                profilerType: self.purpose,
                pChipName: self.name.as_ptr(),
                pCounterAvailabilityImage: if self.availability.is_empty() { null() } else { self.availability.as_ptr() },
            } ending pHostObject)
        }?;
        Ok(Host { cupti: self.cupti, object: answer.pHostObject, _chip: self.clone() })
    }
}

/// `ask` takes a buffer's address and size, and gives the size that is needed.
pub(super) fn image(ask: impl Fn(*mut u8, usize) -> Result<usize, Failure>) -> Result<Vec<u8>, Failure> {
    let mut image = vec![0; ask(null_mut(), 0)?];
    ask(image.as_mut_ptr(), image.len()).map(|_| image)
}

pub struct Host {
    cupti: &'static Cupti,
    object: *mut CUpti_Profiler_Host_Object,
    /// The object points into its name and its image.
    _chip: Chip,
}

// SAFETY: the object belongs to no thread.
unsafe impl Send for Host {}

impl Host {
    fn add(&self, names: &Names) -> Result<(), Failure> {
        // SAFETY: the list has that length.
        unsafe {
            call!(self.cupti, cuptiProfilerHostConfigAddMetrics, CUpti_Profiler_Host_ConfigAddMetrics_Params {
                pHostObject: self.object,
                ppMetricNames: names.as_ptr(),
                numMetrics: names.texts.len(),
            } ending numMetrics)
        }
        .map(drop)
    }

    /// Every base metric, with its type and usual ending.
    pub fn bases(&self) -> Vec<(String, MetricType, &'static str)> {
        // SAFETY: the answer is a list of that many strings, which live as long as the object.
        let of_type = |(kind, ending): (MetricType, &'static str)| unsafe {
            let answer = call!(self.cupti, cuptiProfilerHostGetBaseMetrics, CUpti_Profiler_Host_GetBaseMetrics_Params {
                pHostObject: self.object,
                metricType: kind,
            } ending numMetrics);
            let names = answer.map(|answer| strings(answer.ppMetricNames, answer.numMetrics)).unwrap_or_default();
            names.into_iter().map(move |name| (name, kind, ending))
        };
        TYPES.into_iter().flat_map(of_type).collect()
    }

    /// What may follow a base metric's name, each with its dot.
    pub fn endings(&self, base: &str, kind: MetricType) -> Vec<String> {
        let base = CString::new(base).unwrap_or_default();
        // SAFETY: the answer is a list of that many strings, which live as long as the object.
        unsafe {
            let answer = call!(self.cupti, cuptiProfilerHostGetSubMetrics, CUpti_Profiler_Host_GetSubMetrics_Params {
                pHostObject: self.object,
                metricType: kind,
                pMetricName: base.as_ptr(),
            } ending ppSubMetrics);
            answer.map(|answer| strings(answer.ppSubMetrics, answer.numOfSubmetrics)).unwrap_or_default()
        }
    }

    pub fn offered(&self) -> impl Iterator<Item = OfferedMetric> {
        self.bases().into_iter().map(|(name, _, ending)| {
            let base = CString::new(&*name).unwrap_or_default();
            // SAFETY: the answer is a string that lives as long as the object.
            let description = unsafe {
                let answer =
                    call!(self.cupti, cuptiProfilerHostGetMetricProperties, CUpti_Profiler_Host_GetMetricProperties_Params {
                        pHostObject: self.object,
                        pMetricName: base.as_ptr(),
                    } ending metricType);
                c_bytes(answer.map_or(null(), |answer| answer.pDescription))
            };
            OfferedMetric { name, ending: ending.to_owned(), description: String::from_utf8_lossy(description).into_owned() }
        })
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        // SAFETY: the object is not used again.
        let _ = unsafe {
            call!(self.cupti, cuptiProfilerHostDeinitialize, CUpti_Profiler_Host_Deinitialize_Params {
                pHostObject: self.object,
            } ending pHostObject)
        };
    }
}

/// # Safety
/// `list` holds `count` C strings.
unsafe fn strings(list: *mut *const c_char, count: usize) -> Vec<String> {
    // SAFETY: the index is below `count`, so it names one of the list's C strings.
    (0..count).map(|index| String::from_utf8_lossy(unsafe { c_bytes(*list.add(index)) }).into_owned()).collect()
}

pub(super) struct Names {
    pub texts: Vec<CString>,
    addresses: Vec<usize>,
}

impl Names {
    fn new(names: Vec<String>) -> Self {
        let texts: Vec<CString> = names.into_iter().map(|name| CString::new(name).unwrap_or_default()).collect();
        Self { addresses: texts.iter().map(|text| text.as_ptr().expose_provenance()).collect(), texts }
    }

    /// CUPTI only reads the list.
    pub fn as_ptr(&self) -> *mut *const c_char {
        self.addresses.as_ptr().cast_mut().cast()
    }
}

/// Metrics that are collected together.
pub struct Collection {
    host: Host,
    pub(super) names: Names,
    pub(super) config: Vec<u8>,
    pub passes: u32,
}

impl Collection {
    pub fn new(chip: &Chip, names: Vec<String>) -> Result<Self, Failure> {
        let (cupti, host, names) = (chip.cupti, chip.host()?, Names::new(names));
        // In one call, as those that are added apart get passes of their own.
        host.add(&names)?;
        // SAFETY: the image has the size that CUPTI asked for.
        unsafe {
            let size = call!(cupti, cuptiProfilerHostGetConfigImageSize, CUpti_Profiler_Host_GetConfigImageSize_Params {
                pHostObject: host.object,
            } ending configImageSize)?;
            let mut config = vec![0; size.configImageSize];
            call!(cupti, cuptiProfilerHostGetConfigImage, CUpti_Profiler_Host_GetConfigImage_Params {
                pHostObject: host.object,
                configImageSize: config.len(),
                pConfigImage: config.as_mut_ptr(),
            } ending pConfigImage)?;
            let passes = call!(cupti, cuptiProfilerHostGetNumOfPasses, CUpti_Profiler_Host_GetNumOfPasses_Params {
                configImageSize: config.len(),
                pConfigImage: config.as_mut_ptr(),
            } ending numOfPasses)?;
            Ok(Self { host, names, config, passes: passes.numOfPasses as u32 })
        }
    }

    pub fn metric_names(&self) -> &[CString] {
        &self.names.texts
    }

    /// One value for each name, from a range or a sample of an image that was collected with this `config`.
    pub(super) fn evaluate(&self, counts: &[u8], index: usize) -> Result<Vec<f64>, Failure> {
        let mut values = vec![f64::NAN; self.names.texts.len()];
        // SAFETY: each buffer has the length that is given with it.
        unsafe {
            call!(self.host.cupti, cuptiProfilerHostEvaluateToGpuValues, CUpti_Profiler_Host_EvaluateToGpuValues_Params {
                pHostObject: self.host.object,
                pCounterDataImage: counts.as_ptr(),
                counterDataImageSize: counts.len(),
                rangeIndex: index,
                ppMetricNames: self.names.as_ptr(),
                numMetrics: values.len(),
                pMetricValues: values.as_mut_ptr(),
            } ending pMetricValues)
        }
        .map(|_| values)
    }
}

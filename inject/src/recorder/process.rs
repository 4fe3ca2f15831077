//! What all collectors share in a process.

use super::captures::Captures;
use crate::callsite::CallSites;
use crate::cuda::{CudaVariables, Driver};
use crate::kernels::KernelNames;
use crate::sink::Sink;

pub struct Recorder {
    pub sink: Sink,
    pub driver: Driver,
    pub cuda_variables: CudaVariables,
    pub call_sites: CallSites,
    pub kernel_names: KernelNames,
    pub captures: Captures,
}

impl Recorder {
    pub fn new(sink: Sink, driver: Driver, earlier: Option<&Self>) -> Self {
        Self {
            call_sites: CallSites::new(sink.config.settings.counters.is_some()),
            sink,
            driver,
            cuda_variables: CudaVariables::read(),
            kernel_names: KernelNames::new(earlier.map(|earlier| &earlier.kernel_names)),
            captures: Captures::default(),
        }
    }
}

//! The ids of CUPTI's callbacks.

use cudarc::cupti::sys::{
    CUpti_CallbackDomain, CUpti_CallbackIdResource as Id, CUpti_CallbackIdState, CUpti_driver_api_trace_cbid,
};

/// A callback's domain and id.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Api(pub u16, pub u16);

impl Api {
    pub fn domain(self) -> u32 {
        self.0.into()
    }

    pub fn id(self) -> u32 {
        self.1.into()
    }
}

pub const DRIVER: u16 = CUpti_CallbackDomain::CUPTI_CB_DOMAIN_DRIVER_API as u16;
pub const RUNTIME: u16 = CUpti_CallbackDomain::CUPTI_CB_DOMAIN_RUNTIME_API as u16;

pub const PROFILER_START: Api =
    Api(DRIVER, CUpti_driver_api_trace_cbid::CUPTI_DRIVER_TRACE_CBID_cuProfilerStart as u16);
pub const PROFILER_STOP: Api = Api(DRIVER, CUpti_driver_api_trace_cbid::CUPTI_DRIVER_TRACE_CBID_cuProfilerStop as u16);
/// A harmless call, which the library can make to get a callback of its own.
pub const DEVICE_COUNT: Api = Api(DRIVER, CUpti_driver_api_trace_cbid::CUPTI_DRIVER_TRACE_CBID_cuDeviceGetCount as u16);
pub const GRAPH_LAUNCH: Api = Api(DRIVER, CUpti_driver_api_trace_cbid::CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch as u16);
pub const GRAPH_LAUNCH_PTSZ: Api =
    Api(DRIVER, CUpti_driver_api_trace_cbid::CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch_ptsz as u16);
pub const PROFILER_CONTROL: [Api; 2] = [PROFILER_START, PROFILER_STOP];

pub const RESOURCE: u16 = CUpti_CallbackDomain::CUPTI_CB_DOMAIN_RESOURCE as u16;
pub const MODULE_LOADED: Api = Api(RESOURCE, Id::CUPTI_CBID_RESOURCE_MODULE_LOADED as u16);
pub const MODULE_UNLOADING: Api = Api(RESOURCE, Id::CUPTI_CBID_RESOURCE_MODULE_UNLOAD_STARTING as u16);
pub const NODE_CREATED: Api = Api(RESOURCE, Id::CUPTI_CBID_RESOURCE_GRAPHNODE_CREATED as u16);
pub const NODE_CLONED: Api = Api(RESOURCE, Id::CUPTI_CBID_RESOURCE_GRAPHNODE_CLONED as u16);
pub const CONTEXT_CREATED: Api = Api(RESOURCE, Id::CUPTI_CBID_RESOURCE_CONTEXT_CREATED as u16);
pub const CONTEXT_ENDS: Api = Api(RESOURCE, Id::CUPTI_CBID_RESOURCE_CONTEXT_DESTROY_STARTING as u16);

/// From CUDA 12.2. CUPTI has met an error that it cannot go on from, such as missing privileges, and finalizes itself.
pub const FATAL_ERROR: Api =
    Api(CUpti_CallbackDomain::CUPTI_CB_DOMAIN_STATE as u16, CUpti_CallbackIdState::CUPTI_CBID_STATE_FATAL_ERROR as u16);

//! Which of CUPTI's callbacks are switched on.

use foldhash::HashMap;
use kerntap_trace::{ApiClass, ApiLevel, api_name};

use crate::cuda::Followed;
use crate::cupti::{Api, Cupti, api};

/// CUDA 13 has about 800 ids in the larger domain.
const MAX_ID: u16 = 2047;

/// The calls to record, with their names. Each callback that is switched on costs about 350 ns a call, and frameworks
/// make several trivial calls for each launch.
pub fn choose(cupti: &Cupti, level: ApiLevel) -> HashMap<Api, String> {
    let all = [api::DRIVER, api::RUNTIME].into_iter().flat_map(|domain| (1..=MAX_ID).map(move |id| Api(domain, id)));
    let wanted = |(api, name): &(Api, &str)| match (level, ApiClass::of(name)) {
        (ApiLevel::All, _) => name.starts_with("cu"),
        // Every launch passes through the driver, and seeing it in the runtime too would double the callbacks.
        (_, Some(ApiClass::Launch | ApiClass::GraphLaunch)) => api.0 == api::DRIVER,
        (ApiLevel::Key, class) => class.is_some(),
        (ApiLevel::None, _) => false,
    };
    let named = all.filter_map(|api| Some((api, api_name(cupti.callback_name(api)?))));
    named.filter(wanted).map(|(api, name)| (api, name.to_owned())).collect()
}

/// The calls that stand in for the hooks, when attached.
pub fn followed(cupti: &Cupti) -> HashMap<Api, Followed> {
    let all = (1..=MAX_ID).map(|id| Api(api::DRIVER, id));
    all.filter_map(|api| Some((api, Followed::named(cupti.callback_name(api)?)?))).collect()
}

pub fn resources(cupti: &Cupti) -> Vec<Api> {
    let nodes: &[Api] = if cupti.numbers_graph_nodes() { &[api::NODE_CREATED, api::NODE_CLONED] } else { &[] };
    [nodes, &[api::MODULE_LOADED, api::CONTEXT_CREATED]].concat()
}

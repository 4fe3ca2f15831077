//! Which of CUPTI's callbacks are switched on.

use foldhash::HashMap;
use kerntap_trace::{ApiClass, ApiLevel, api_name};

use crate::cuda::MemoryFunction;
use crate::cupti::{Api, Cupti, api};
use crate::launcher::Config;

/// CUDA 13 has about 800 ids in the larger domain.
const MAX_ID: u16 = 2047;

/// The calls to record, with their names. Each callback that is switched on costs about 350 ns a call, and frameworks
/// make several trivial calls for each launch.
pub fn choose(cupti: &Cupti, config: &Config) -> HashMap<Api, String> {
    // The hooks are not in place when attached.
    let follows_memory = config.link.is_attached() && !config.settings.no_memory;
    let all = [api::DRIVER, api::RUNTIME].into_iter().flat_map(|domain| (1..=MAX_ID).map(move |id| Api(domain, id)));
    let wanted = |(api, name): &(Api, &str)| match (config.settings.api, ApiClass::of(name)) {
        _ if follows_memory && MemoryFunction::named(name).is_some() => true,
        (ApiLevel::All, _) => name.starts_with("cu"),
        // Every launch passes through the driver, and seeing it in the runtime too would double the callbacks.
        (_, Some(ApiClass::Launch | ApiClass::GraphLaunch)) => api.0 == api::DRIVER,
        (ApiLevel::Key, class) => class.is_some(),
        (ApiLevel::None, _) => false,
    };
    let named = all.filter_map(|api| Some((api, api_name(cupti.callback_name(api)?))));
    named.filter(wanted).map(|(api, name)| (api, name.to_owned())).collect()
}

pub fn resources(cupti: &Cupti) -> Vec<Api> {
    let nodes: &[Api] = if cupti.numbers_graph_nodes() { &[api::NODE_CREATED, api::NODE_CLONED] } else { &[] };
    [nodes, &[api::MODULE_LOADED, api::CONTEXT_CREATED]].concat()
}

//! CUPTI's callbacks for contexts, modules, graph nodes and its own fatal errors. Modules and nodes are noted outside
//! the window too, as they may run much later.

use std::ffi::c_void;
use std::mem::offset_of;

use cudarc::cupti::sys::{CUpti_GraphData, CUpti_ModuleResourceData, CUpti_ResourceData};
use kerntap_trace::GraphNode;

use super::state::{Departure, Session};
use crate::cuda::Handle;
use crate::cupti::{Api, api};
use crate::os;
use crate::recorder::guard;
use crate::sink::Event;

/// # Safety
/// `data` is what CUPTI passed to the callback `api`.
pub unsafe fn on_callback(session: &'static Session, api: Api, data: *const c_void) {
    if api == api::FATAL_ERROR
        && let Some(tracer) = session.tracing()
    {
        // SAFETY: `CUpti_StateData` starts with the result code.
        let code = unsafe { *data.cast::<u32>() };
        os::shielded(|| session.leave_cupti(Departure::FatalError(tracer.cupti.explain("its initialization", code))));
    }
    if api == api::CONTEXT_ENDS
        && let Some(counters) = &session.counters
    {
        // SAFETY: in this domain, CUPTI passes this struct.
        let context = unsafe { (*data.cast::<CUpti_ResourceData>()).context };
        os::shielded(|| counters.stop(&session.recorder, Some(context.cast())));
        return;
    }
    if api == api::NODE_CREATED
        && let Some(tracer) = session.tracing()
    {
        tracer.finalization.node_was_made();
    }
    let Some(tracer) = session.tracing() else { return };
    if api.0 != api::RESOURCE || session.status().has_ended() {
        return;
    }
    if api == api::MODULE_UNLOADING {
        return session.recorder.kernel_names.forget_handles();
    }
    if api == api::CONTEXT_CREATED {
        os::shielded(|| tracer.context_was_created(session.sink()));
        return;
    }
    // SAFETY: in this domain, CUPTI passes this struct.
    let descriptor = unsafe { (*data.cast::<CUpti_ResourceData>()).resourceDescriptor };
    if api == api::MODULE_LOADED {
        // SAFETY: for a module, the descriptor is this struct, and the image lives during the callback.
        let image = unsafe {
            let module =
                descriptor.cast::<CUpti_ModuleResourceData>().as_ref().filter(|module| !module.pCubin.is_null());
            module.map_or(&[][..], |module| std::slice::from_raw_parts(module.pCubin.cast(), module.cubinSize))
        };
        os::shielded(|| session.recorder.kernel_names.code.learn(image));
        return;
    }
    // SAFETY: for a node, the descriptor is a `CUpti_GraphData` whose nodes are alive.
    let id = |field: usize| unsafe { tracer.cupti.graph_node_id(*descriptor.byte_add(field).cast::<Handle>()) };
    guard::enter(|thread| {
        let node = match api {
            api::NODE_CREATED => {
                let (id, time) = (id(offset_of!(CUpti_GraphData, node))?, os::now());
                let call = thread.describe(&session.recorder, time, time, true);
                GraphNode { id, original: 0, thread: call.thread, time: os::now(), origin: call.origin }
            }
            api::NODE_CLONED => GraphNode {
                id: id(offset_of!(CUpti_GraphData, node))?,
                original: id(offset_of!(CUpti_GraphData, originalNode))?,
                ..GraphNode::default()
            },
            _ => return None,
        };
        session.sink().send(Event::GraphNode(node));
        Some(())
    });
}

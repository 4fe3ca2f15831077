use kerntap_analysis::events::{Launch, launches};
use kerntap_analysis::{Selection, Span};

use super::cells::{self, of_kernel, sides};
use crate::table::{Cell, Table, table};

pub fn table<'a>(selection: &'a Selection) -> Table<'a> {
    let profile = selection.profile;
    table! {
        for Launch { index, process, execution: it, thread_name, window } in launches(selection);
        index "#" => Cell::Id(index),
        invocation "Invocation" => Cell::id(it.invocation),
        name "Kernel" => of_kernel!(it.work, id => cells::kernel(profile, id)),
        mangled "" => of_kernel!(it.work, id => cells::mangled(profile, id)),
        host "" => Cell::Text(process.host.as_str().into()),
        rank "Rank" => Cell::id(process.rank),
        pid "Pid" => Cell::Id(process.pid.into()),
        thread "" => Cell::id(it.thread()),
        thread_name "" => Cell::text(thread_name.map(|name| profile.name(name))),
        device "GPU" => Cell::id(it.work.device()),
        context "" => Cell::id(it.work.context()),
        stream "Stream" => Cell::id(it.work.stream()),
        correlation "" => Cell::id(it.correlation()),
        window "" => Cell::index(window),
        step "Step" => Cell::index(it.step),
        start_ns "Start" => Cell::nanos(it.measured().map(|span| span.start)),
        duration_ns "Duration" => Cell::nanos(it.measured().map(Span::duration)),
        grid "Grid" => of_kernel!(it.work, grid => sides(grid)),
        block "Block" => of_kernel!(it.work, block => sides(block)),
        registers "" => of_kernel!(it.work, registers => Cell::id(registers)),
        shared_bytes "" => of_kernel!(it.work, shared_bytes => Cell::id(shared_bytes)),
        model "" => cells::model(profile, it.work.layer),
        layer "Layer" => cells::layer(profile, it.work.layer),
        backward "Backward" => Cell::Bool(it.work.backward),
        file "" => cells::file(profile, it.work.line),
        line "" => cells::line(profile, it.work.line),
        launch_model "" => cells::model(profile, it.work.launched_by),
        launch_layer "" => cells::layer(profile, it.work.launched_by),
        fused_layers "" => Cell::text(it.work.fused_layers.map(|layers| profile.name(layers))),
    }
}

//! One row for each kernel, copy, call and marker.

use std::io::{self, Write};

use kerntap_analysis::events::Kind;
use kerntap_analysis::{GpuOpKind, LaunchDesc};

use super::events::{self, Event, What};
use super::grid::{Cell, Column, Grid, cut};
use super::numbers::Quantity;
use super::page::Page;
use crate::names;

const DEVICE_WIDTH: usize = 15;

const KERNEL_NOTES: &str = "Regs: Number of registers used per CUDA thread. This number includes registers used \
    internally by the CUDA driver and/or tools and can be more than what the compiler shows.\n\
    SSMem: Static shared memory allocated per CUDA block.\n\
    DSMem: Dynamic shared memory allocated per CUDA block.";
const MEMORY_NOTES: &str = "SrcMemType: The type of source memory accessed by memory operation/copy\n\
    DstMemType: The type of destination memory accessed by memory operation/copy";

/// The groups of columns, each there only if some row needs it.
#[derive(Clone, Copy)]
struct Groups {
    gpu: bool,
    memory: bool,
    peers: bool,
}

impl Page<'_> {
    pub(super) fn trace(&self, out: &mut dyn Write) -> io::Result<()> {
        let mut events: Vec<Event> = events::on_gpu(self.process_events).take_while(|_| self.options.gpu).collect();
        let groups = Groups {
            gpu: self.options.gpu,
            memory: events.iter().any(|event| bytes(event).is_some()),
            peers: events.iter().any(|event| peers(event).is_some()),
        };
        if self.options.api {
            let is_shown = |event: &Event| !matches!(event.what, What::Call(name, _) if !self.shows_call(name));
            events.extend(events::on_host(self.process_events).filter(is_shown));
            events.sort_by_key(|event| event.start);
        }
        let Some(first) = events.first() else { return writeln!(out, "No kernels were profiled.") };
        let origin = if self.options.live { 0 } else { first.start };
        let grid = Grid::new(self.columns(&events, origin, groups), self.options);
        grid.head(out)?;
        events.iter().try_for_each(|event| grid.row(self.cells(event, origin, groups), out))?;
        if groups.gpu && !grid.csv {
            writeln!(out, "\n{KERNEL_NOTES}")?;
            if groups.memory {
                writeln!(out, "{MEMORY_NOTES}")?;
            }
        }
        Ok(())
    }

    fn columns(&self, events: &[Event], origin: u64, groups: Groups) -> Vec<Column<'static>> {
        let of = |title, width, quantity, value: &dyn Fn(&Event) -> Option<u64>| {
            Column::of(title, width, quantity, events.iter().filter_map(value))
        };
        let (csv, plain) = (self.options.csv, Column::plain);
        let mut columns = vec![
            of("Start", 8, Quantity::Time, &|event| Some(event.start - origin)),
            of("Duration", 8, Quantity::Time, &|event| event.duration),
        ];
        if groups.gpu {
            let [registers, fixed, dynamic] = if csv {
                columns.extend(
                    ["Grid X", "Grid Y", "Grid Z", "Block X", "Block Y", "Block Z"].map(|title| plain(title, 0)),
                );
                ["Registers Per Thread", "Static SMem", "Dynamic SMem"]
            } else {
                columns.extend([plain("Grid Size", 19), plain("Block Size", 14)]);
                ["Regs*", "SSMem*", "DSMem*"]
            };
            columns.push(plain(registers, 8));
            columns.push(of(fixed, 8, Quantity::Size, &|event| shared_bytes(event)[0]));
            columns.push(of(dynamic, 8, Quantity::Size, &|event| shared_bytes(event)[1]));
        }
        if groups.memory {
            columns.extend([of("Size", 8, Quantity::Size, &bytes), of("Throughput", 10, Quantity::Rate, &rate)]);
            columns.extend([plain("SrcMemType", 10), plain("DstMemType", 10)]);
        }
        if groups.gpu {
            columns.extend(place_columns());
        }
        if groups.peers {
            columns.extend([plain("Src Dev", DEVICE_WIDTH), plain("Src Ctx", 8)]);
            columns.extend([plain("Dst Dev", DEVICE_WIDTH), plain("Dst Ctx", 8)]);
        }
        columns.push(plain("Name", 4));
        if csv {
            columns.push(plain("Correlation_ID", 0));
        }
        columns
    }

    fn cells(&self, event: &Event, origin: u64, groups: Groups) -> Vec<Cell<'static>> {
        let mut cells = vec![Cell::Amount(event.start - origin), Cell::amount(event.duration)];
        if groups.gpu {
            let (grid, block, registers) = match job(event) {
                Some(GpuOpKind::Kernel { grid, block, registers, .. }) => (grid, block, registers),
                _ => (None, None, None),
            };
            for size in [grid, block] {
                match self.options.csv {
                    true => cells.extend((0..3).map(|axis| Cell::bare(size.map(|size| size[axis])))),
                    false => cells.push(Cell::bare(size.map(|[x, y, z]| format!("({x} {y} {z})")))),
                }
            }
            cells.push(Cell::bare(registers));
            cells.extend(shared_bytes(event).map(Cell::amount));
        }
        if groups.memory {
            let memories = event.transfer.as_ref().map_or([None; 2], |transfer| transfer.memories);
            cells.extend([bytes(event), rate(event)].map(Cell::amount));
            cells.extend(memories.map(|memory| Cell::text(memory.map(names::memory))));
        }
        if groups.gpu {
            cells.extend(self.place_cells(work(event)));
        }
        if groups.peers {
            for end in 0..2 {
                let (device, context) = peers(event).map(|peers| peers[end]).unzip();
                cells.extend([self.device_cell(device), id_cell(context)]);
            }
        }
        cells.extend([Cell::Text(self.event_name(event).into()), Cell::bare(event.correlation)]);
        cells
    }

    pub(super) fn place_cells(&self, work: Option<&LaunchDesc>) -> [Cell<'static>; 3] {
        let place = work.and_then(|work| work.place);
        let (context, stream) = place.map(|place| (place.context, place.stream)).unzip();
        [self.device_cell(place.map(|place| place.device)), id_cell(context), id_cell(stream)]
    }

    fn device_cell(&self, device: Option<u32>) -> Cell<'static> {
        Cell::text(self.device(device).map(|name| cut(name, DEVICE_WIDTH, self.options.csv)))
    }

    fn event_name(&self, event: &Event) -> String {
        let id = event.correlation.filter(|_| !self.options.csv);
        match event.what {
            What::Work(work) => match (self.names.work(Kind::of(work)), work.kernel().and(id)) {
                (name, Some(id)) => format!("{name} [{id}]"),
                (name, None) => name,
            },
            What::Call(name, kernel) => match (self.profile.name(name), kernel.zip(id)) {
                (name, Some((kernel, id))) => format!("{name} ({} [{id}])", self.names.kernel(kernel)),
                (name, None) => name.to_owned(),
            },
            What::Marker { edge, name, domain } => {
                format!("[{edge}] {} (Domain: {})", self.profile.name(name), self.names.optional(domain))
            }
        }
    }
}

pub fn place_columns() -> [Column<'static>; 3] {
    [Column::plain("Device", DEVICE_WIDTH), Column::plain("Context", 8), Column::plain("Stream", 8)]
}

/// Zero is no id.
fn id_cell(id: Option<u32>) -> Cell<'static> {
    Cell::text(id.filter(|id| *id != 0).map(|id| id.to_string()))
}

fn work<'a>(event: &Event<'a>) -> Option<&'a LaunchDesc> {
    if let What::Work(work) = event.what { Some(work) } else { None }
}

fn job(event: &Event) -> Option<GpuOpKind> {
    work(event).map(|work| work.job)
}

/// Static, and dynamic. Without the latter, the former may be their sum.
fn shared_bytes(event: &Event) -> [Option<u64>; 2] {
    let Some(job @ GpuOpKind::Kernel { dynamic_shared_bytes: dynamic, .. }) = job(event) else { return [None; 2] };
    [dynamic.and(job.static_shared_bytes()), dynamic].map(|bytes| bytes.map(u64::from))
}

fn bytes(event: &Event) -> Option<u64> {
    Some(event.transfer.as_ref()?.bytes)
}

fn rate(event: &Event) -> Option<u64> {
    event.transfer.as_ref()?.rate
}

fn peers(event: &Event) -> Option<[(u32, u32); 2]> {
    event.transfer.as_ref()?.peers
}

//! kerntap's own tables, which SQLite and Parquet share. Each is made for one process at a time.
//!
//! Queries rely on these names and types, so a view's new column is exported only once it is listed here.

mod own;

use std::io;

use kerntap_analysis::Selection;

use crate::table::Cell;
use crate::table::MakeTable;
use crate::views::{VIEWS, summary};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Integer,
    Real,
    Bool,
    Text,
    /// Three integers.
    Sides,
}

pub enum Value<'a> {
    Null,
    Integer(i64),
    Real(f64),
    Bool(bool),
    Text(&'a str),
    Sides([i64; 3]),
}

pub struct Export {
    pub name: &'static str,
    /// The keys of its columns. Those that are not integers are followed by `:` and their type.
    columns: &'static str,
    /// `None` for the view of the same name.
    events: Option<MakeTable>,
}

const fn own(name: &'static str, table: MakeTable, columns: &'static str) -> Export {
    Export { name, columns, events: Some(table) }
}

const fn view(name: &'static str, columns: &'static str) -> Export {
    Export { name, columns, events: None }
}

pub static TABLES: &[Export] = &[
    own(
        "processes",
        own::processes,
        "command:text mode:text complete:bool trace_complete:bool dropped filtered:bool origin_unix_ns kernels \
         kernel_ns busy_ns span_ns estimated:bool error_percent:real schema version:text",
    ),
    own("notes", own::notes, "id:text message:text"),
    own("devices", summary::devices, "device name:text capability:text multiprocessors memory_bytes"),
    own(
        "launches",
        own::launches,
        "name:text invocation device context stream correlation thread step start_ns duration_ns estimated:bool \
         grid:sides block:sides registers shared_bytes tensor_cores:text model:text layer:text backward:bool \
         file:text line op:text launch_model:text launch_layer:text",
    ),
    own(
        "copies",
        own::copies,
        "name:text source:text destination:text bytes device context stream correlation thread step start_ns \
         duration_ns estimated:bool model:text layer:text backward:bool file:text line launch_model:text \
         launch_layer:text",
    ),
    own("api_calls", own::api_calls, "name:text thread correlation step start_ns duration_ns"),
    own("nvtx", own::nvtx, "name:text domain:text kind:text thread start_ns duration_ns"),
    own(
        "memory_levels",
        own::memory_levels,
        "device start_ns parameters_bytes gradients_bytes optimizer_state_bytes activations_bytes other_bytes \
         cached_bytes other_libraries_bytes",
    ),
    view(
        "kernels",
        "name:text mangled:text calls total_ns error_percent:real min_ns median_ns max_ns tensor_cores:text \
         evidence:text",
    ),
    view(
        "layers",
        "model:text layer:text parent:text class:text forward_ns backward_ns self_ns error_percent:real kernels \
         tensor_cores:text host_ns comm_ns",
    ),
    view("classes", "class:text layers forward_ns backward_ns error_percent:real kernels"),
    view("lines", "file:text line function:text gpu_ns error_percent:real kernels"),
    view("ops", "op:text backward:bool shapes:text dtype:text calls gpu_ns error_percent:real flops bytes"),
    view(
        "steps",
        "device step steady:bool phase:text start_ns wall_ns compute_ns comm_ns copy_ns idle_ns error_percent:real \
         kernels kind:text",
    ),
    view("gaps", "cause:text file:text line function:text count idle_ns"),
    view(
        "host",
        "model:text layer:text file:text line inner_file:text inner_line inner_function:text library:text cause:text \
         host_ns idle_ns thread_state:text",
    ),
    view(
        "collectives",
        "device op:text group:text ranks bytes message_bytes calls total_ns error_percent:real exposed_ns model:text \
         layer:text backward:bool file:text line",
    ),
    view("ranges", "name:text domain:text kind:text calls host_ns gpu_ns error_percent:real kernels"),
    view("stalls", "name:text model:text layer:text reason:text percent:real samples apportioned:bool"),
    view(
        "utilization",
        "name:text model:text layer:text sampled_ns tensor_percent:real dram_percent:real blended:bool bound:text",
    ),
    view("metrics", "name:text model:text layer:text metric:text value:real unit:text invocations calls"),
    view(
        "memory",
        "device model:text layer:text file:text line category:text bytes blocks growth_bytes allocator:text block_bytes",
    ),
    view(
        "unfinished",
        "state:text device stream name:text replay model:text layer:text backward:bool file:text line step age_ns \
         evidence:text",
    ),
];

impl Export {
    pub fn columns(&self) -> impl Iterator<Item = (&'static str, Type)> + use<> {
        self.columns.split(' ').map(|column| match column.split_once(':') {
            None => (column, Type::Integer),
            Some((key, "real")) => (key, Type::Real),
            Some((key, "bool")) => (key, Type::Bool),
            Some((key, "sides")) => (key, Type::Sides),
            Some((key, _)) => (key, Type::Text),
        })
    }

    /// Hands over each row of the one process that is selected.
    pub fn each_row(&self, one: &Selection, mut take: impl FnMut(&[Value]) -> io::Result<()>) -> io::Result<()> {
        let lacks = |what: &str| io::Error::other(format!("kerntap has no {what} for the table {}", self.name));
        let view = || VIEWS.iter().find(|view| view.name == self.name).map(|view| view.table);
        let table = self.events.or_else(view).ok_or_else(|| lacks("view"))?(one);
        let place = |(key, kind)| {
            let place = table.columns.iter().position(|column| column.key == key);
            place.map(|place| (place, kind)).ok_or_else(|| lacks(key))
        };
        let places = self.columns().map(place).collect::<io::Result<Vec<_>>>()?;
        for mut cells in table.rows {
            for (place, kind) in &places {
                if let (Cell::List(_), Type::Text) = (&cells[*place], kind) {
                    cells[*place] = Cell::Text(serde_json::to_string(&cells[*place])?.into());
                }
            }
            take(&Vec::from_iter(places.iter().map(|(place, kind)| value(&cells[*place], *kind))))?;
        }
        Ok(())
    }
}

/// Neither SQLite nor Spark has an unsigned integer.
pub fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}

fn value<'a>(cell: &'a Cell, kind: Type) -> Value<'a> {
    match cell {
        Cell::Null | Cell::Unknown(_) => Value::Null,
        Cell::Bool(value) => Value::Bool(*value),
        Cell::Count(n) | Cell::Id(n) | Cell::Nanos(n) | Cell::Bytes(n) if kind == Type::Real => Value::Real(*n as f64),
        Cell::Count(n) | Cell::Id(n) | Cell::Nanos(n) | Cell::Bytes(n) => Value::Integer(signed(*n)),
        Cell::Percent(x) | Cell::Error(x) | Cell::Mean(x) | Cell::Rate(x) | Cell::Metric(x, _) => Value::Real(*x),
        Cell::NoTime => Value::Integer(0),
        Cell::Shift(n) | Cell::ByteShift(n) => Value::Integer(*n),
        Cell::Growth(percent) => Value::Real(*percent),
        Cell::Text(text) => Value::Text(text),
        Cell::Shown(text, _) | Cell::File(text) | Cell::Whole(text) => Value::Text(text),
        Cell::Kernel(name) => Value::Text(&name.full),
        Cell::List(cells) => match cells[..] {
            [Cell::Id(x), Cell::Id(y), Cell::Id(z)] => Value::Sides([x, y, z].map(signed)),
            _ => Value::Null,
        },
    }
}

//! One event of the file, under the names that any version of PyTorch gives its parts.

use kerntap_trace::{CopyDirection, Memory, Place, ThreadId};

use crate::import::json::{Cursor, Stop, Value};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Kernel,
    Copy,
    Memset,
    Call,
    Op,
    Annotation,
    Python,
    Metadata,
    Memory,
}

/// Before PyTorch 1.13 annotations were written as ops. These are the ones that PyTorch itself makes.
const ANNOTATIONS: [&str; 6] =
    ["ProfilerStep#", "Optimizer.", "enumerate(DataLoader)", "DistributedDataParallel.", "nccl:", "gloo:"];

macro_rules! fields {
    ($name:ident { $($field:ident: $key:pat),* $(,)? }) => {
        #[derive(Default)]
        pub struct $name<'a> {
            $(pub $field: Value<'a>,)*
        }

        impl<'a> $name<'a> {
            #[inline]
            fn set(&mut self, key: &[u8], value: Value<'a>) {
                match key {
                    $($key => self.$field = value,)*
                    _ => {}
                }
            }
        }
    };
}

fields!(Head { phase: b"ph", category: b"cat", name: b"name", pid: b"pid", tid: b"tid", ts: b"ts", dur: b"dur" });
fields!(Arguments {
    name: b"name",
    correlation: b"correlation",
    device: b"device",
    context: b"context",
    stream: b"stream",
    grid: b"grid",
    block: b"block",
    registers: b"registers per thread",
    shared_bytes: b"shared memory",
    bytes: b"bytes",
    sequence: b"Sequence number",
    forward_thread: b"Fwd thread id",
    sizes: b"Input Dims" | b"Input dims",
    types: b"Input type",
    strides: b"Input Strides",
    values: b"Concrete Inputs",
    stack: b"Call stack",
    estimated: b"estimated",
    device_type: b"Device Type",
    device_index: b"Device Id",
    address: b"Addr",
    allocation_bytes: b"Bytes",
    total_allocated: b"Total Allocated",
    total_reserved: b"Total Reserved",
    collective: b"Collective name",
    dtype: b"dtype",
    elements_in: b"In msg nelems",
    elements_out: b"Out msg nelems",
    group_size: b"Group size",
    group: b"Process Group Name" | b"Process Group ID",
    // The rest are JAX's.
    correlation_id: b"correlation_id",
    device_id: b"device_id",
    kernel_details: b"kernel_details",
    memcpy_details: b"memcpy_details",
    memset_details: b"memset_details",
    long_name: b"long_name",
    step_num: b"step_num",
});

#[derive(Default)]
pub struct Event<'a> {
    pub head: Head<'a>,
    pub arguments: Arguments<'a>,
}

impl<'a> Event<'a> {
    #[inline]
    pub fn read(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Stop> {
        if cursor.peek()? != b'{' {
            return Err(Stop::Malformed);
        }
        // A second `ph`, here or further in, belongs to a later event that an unclosed bracket has swallowed.
        cursor.forbidden_key = Some(b"ph");
        cursor.object(|key, cursor| match key {
            b"args" => cursor.object(|key, cursor| cursor.value().map(|value| self.arguments.set(key, value))),
            b"ph" if !self.head.phase.0.is_empty() => Err(Stop::Malformed),
            _ => cursor.value().map(|value| self.head.set(key, value)),
        })?;
        // An unescaped `"}` in a name ends the event before its times, and leaves the rest of it behind.
        let ends_early = self.head.dur.0.is_empty() && cursor.peek().is_ok_and(|next| !b",]{".contains(&next));
        if ends_early { Err(Stop::Malformed) } else { Ok(()) }
    }

    pub fn kind(&self) -> Option<Kind> {
        let is_annotation = || ANNOTATIONS.iter().any(|start| self.head.name.bare().starts_with(start.as_bytes()));
        Some(match (self.head.phase.bare(), self.head.category.bare()) {
            (b"M", _) => Kind::Metadata,
            // kerntap writes work that has no times as an instant.
            (b"X" | b"i", b"kernel" | b"Kernel") => Kind::Kernel,
            (b"X" | b"i", b"gpu_memcpy" | b"Memcpy") => Kind::Copy,
            (b"X" | b"i", b"gpu_memset" | b"Memset") => Kind::Memset,
            (b"X", b"cuda_runtime" | b"cuda_driver" | b"Runtime") => Kind::Call,
            (b"X", b"cpu_op" | b"Operator") if !is_annotation() => Kind::Op,
            (b"X", b"cpu_op" | b"Operator" | b"user_annotation") => Kind::Annotation,
            (b"X", b"python_function") => Kind::Python,
            (b"i", _) if matches!(self.head.name.bare(), b"[memory]" | b"[OutOfMemory]") => Kind::Memory,
            _ => return None,
        })
    }

    /// In nanoseconds.
    pub fn start(&self) -> Option<i64> {
        self.head.ts.scaled(3).filter(|start| start.unsigned_abs() < 1 << 62)
    }

    /// Its start and its end in nanoseconds, which may be reversed.
    pub fn times(&self) -> Option<(i64, i64)> {
        let start = self.start()?;
        Some((start, start.checked_add(self.head.dur.scaled(3)?)?))
    }

    pub fn thread(&self) -> ThreadId {
        ThreadId(id(self.head.tid))
    }

    pub fn place(&self) -> Place {
        let Arguments { device, context, stream, .. } = self.arguments;
        Place {
            device: device.number().unwrap_or_else(|| id(self.head.pid)),
            context: context.number().unwrap_or(0),
            stream: stream.number().unwrap_or_else(|| id(self.head.tid)),
        }
    }

    /// From a name such as `Memcpy HtoD (Pageable -> Device)`.
    pub fn copy(&self) -> (CopyDirection, Memory, Memory) {
        let name = self.head.name.text();
        let mut words = name.split(|byte| !byte.is_ascii_alphabetic()).filter(|word| !word.is_empty()).skip(1);
        let direction = match words.next().unwrap_or_default() {
            b"HtoD" | b"HtoA" => CopyDirection::HostToDevice,
            b"DtoH" | b"AtoH" => CopyDirection::DeviceToHost,
            b"DtoD" | b"AtoA" | b"AtoD" | b"DtoA" => CopyDirection::DeviceToDevice,
            b"HtoH" => CopyDirection::HostToHost,
            b"PtoP" => CopyDirection::PeerToPeer,
            _ => CopyDirection::Unknown,
        };
        let mut memories = words.filter(|word| *word != b"Static").map(|word| match word {
            b"Pageable" => Memory::Pageable,
            b"Pinned" => Memory::Pinned,
            b"Device" => Memory::Device,
            b"Array" => Memory::Array,
            b"Managed" => Memory::Managed,
            _ => Memory::Unknown,
        });
        (direction, memories.next().unwrap_or(Memory::Unknown), memories.next().unwrap_or(Memory::Unknown))
    }
}

/// A pid or a tid: `7`, `"7"` or `"stream 7"`. Some versions write a pthread's address, or its lower half with a sign.
pub fn id(value: Value) -> u32 {
    let last_word = || Value(value.bare().rsplit(|byte| *byte == b' ').next().unwrap_or_default()).number();
    value.number::<i64>().or_else(last_word).map_or(0, |id| id.unsigned_abs() as u32)
}

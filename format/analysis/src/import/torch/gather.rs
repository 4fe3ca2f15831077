//! Keeps what is needed of each event. They come in any order, so nothing can be joined before the file ends.

use foldhash::HashMap;
use kerntap_trace::{Correlation, Device, Job, Note, Place, TextId, ThreadId, api_name};

use super::collectives::Collectives;
use super::describe::describe;
use super::event::{Event, Kind, id};
use super::memory::MemoryEvent;
use super::origins::{Scope, What};
use super::stacks::{Frame, StackId, Stacks};
use crate::import::UNKNOWN_BYTES;
use crate::import::json::Value;
use crate::import::own::Exported;
use crate::import::texts::Texts;
use crate::interner::Interner;

/// Far more than a process can see.
const MAX_DEVICES: u32 = 1024;

/// A call or an annotation.
pub struct Named {
    pub start: i64,
    pub end: i64,
    pub pid: u32,
    pub thread: ThreadId,
    pub name: TextId,
    pub correlation: Correlation,
}

pub struct Execution {
    pub times: Option<(i64, i64)>,
    /// A place in [`Gathered::works`].
    pub work: u32,
    pub correlation: Correlation,
    /// Its device, and the number of the track group that the file draws it in.
    pub gpu: (u32, u32),
    /// The pid of the last host event before it in the file.
    pub follows_pid: u32,
    /// A place in [`Gathered::collectives`].
    pub collective: Option<u32>,
}

#[derive(Default)]
pub struct Events {
    pub executions: Vec<Execution>,
    pub calls: Vec<Named>,
    pub annotations: Vec<Named>,
    pub scopes: Vec<Scope>,
    pub memory: Vec<MemoryEvent>,
}

#[derive(Default)]
pub struct Gathered {
    pub texts: Texts,
    pub stacks: Stacks,
    pub works: Interner<(Job, Place)>,
    pub events: Events,
    pub collectives: Collectives,
    last_pid: u32,
    /// Of those that made calls or ran ops.
    pub pids: Interner<u32>,
    pub process_names: HashMap<u32, TextId>,
    pub thread_names: HashMap<(u32, ThreadId), TextId>,
    /// Events of the host that were left out for having no times.
    pub untimed: u64,
    pub devices: Vec<Device>,
    pub host: Vec<u8>,
    pub environment: Vec<(String, Vec<u8>)>,
    pub base_time: Option<u64>,
    pub driver_version: Option<u32>,
    pub exported: Exported,
    /// kerntap wrote the file, so its rank holds for every process in it.
    pub is_export: bool,
    pub is_jax: bool,
}

impl Gathered {
    pub fn is_empty(&self) -> bool {
        let Events { executions, calls, annotations, scopes, .. } = &self.events;
        executions.is_empty() && calls.is_empty() && annotations.is_empty() && scopes.is_empty()
    }

    /// A value beside the events.
    pub fn add_field(&mut self, key: &[u8], value: Value) {
        match key {
            b"baseTimeNanoseconds" => self.base_time = value.number(),
            b"host_name" => self.host = value.text().into_owned(),
            b"cuda_driver_version" => self.driver_version = value.number(),
            b"deviceProperties" | b"computeProperties" => {
                self.devices = (0..MAX_DEVICES).zip(value.items()).map(device).collect()
            }
            b"distributedInfo" => {
                let variable = |(name, key): (&str, &str)| {
                    Some((name.to_owned(), value.get(key).number::<u32>()?.to_string().into_bytes()))
                };
                self.environment =
                    [("RANK", "rank"), ("WORLD_SIZE", "world_size")].into_iter().filter_map(variable).collect();
            }
            b"kerntap" => {
                self.is_export = true;
                let health = value.get("health");
                let text = |note: Value, key| String::from_utf8_lossy(&note.get(key).text()).into_owned();
                let note = |note| Note::new(text(note, "id"), text(note, "message"));
                self.exported.notes = health.get("notes").items().map(note).collect();
                self.exported.dropped = health.get("dropped").number().unwrap_or(0);
            }
            _ => {}
        }
    }

    pub fn add(&mut self, event: &Event) {
        if event.head.category.0.is_empty() && event.head.phase.bare() == b"X" {
            return self.add_jax_event(event);
        }
        let Some(kind) = event.kind() else { return };
        let (name, arguments) = (event.head.name.text(), &event.arguments);
        let correlation = Correlation(arguments.correlation.number::<u64>().unwrap_or(0) as u32);
        let bytes = || arguments.bytes.number().unwrap_or(0);
        let job = match kind {
            Kind::Kernel => Job::Kernel {
                name: self.texts.id(&name),
                grid: dimensions(arguments.grid),
                block: dimensions(arguments.block),
                dynamic_shared_bytes: UNKNOWN_BYTES,
                static_shared_bytes: arguments.shared_bytes.number(),
                registers: arguments.registers.number(),
            },
            Kind::Copy => {
                let (direction, from, to) = event.copy();
                Job::Copy { direction, from, to, bytes: bytes() }
            }
            Kind::Memset => Job::Memset { bytes: bytes() },
            Kind::Memory => return self.events.memory.extend(MemoryEvent::read(event)),
            Kind::Metadata => return self.add_name(&name, event),
            _ => return self.add_host_event(kind, &name, correlation, event),
        };
        self.exported.has_estimates |= arguments.estimated.bare() == b"true";
        self.add_execution(job, event.place(), correlation, event);
    }

    pub fn add_execution(&mut self, job: Job, place: Place, correlation: Correlation, event: &Event) {
        let (work, gpu) = (self.works.intern((job, place)), (place.device, self.texts.id(event.head.pid.bare()).0));
        self.events.executions.push(Execution {
            times: event.times(),
            work,
            correlation,
            gpu,
            follows_pid: self.last_pid,
            collective: self.collectives.of_kernel(&event.arguments),
        });
    }

    fn add_name(&mut self, of: &[u8], event: &Event) {
        let (pid, name) = (id(event.head.pid), event.arguments.name.text());
        match of {
            b"process_name" => _ = self.process_names.insert(pid, self.texts.id(&name)),
            b"thread_name" => _ = self.thread_names.insert((pid, event.thread()), self.texts.id(&name)),
            _ => {}
        }
    }

    pub fn add_host_event(&mut self, kind: Kind, name: &[u8], correlation: Correlation, event: &Event) {
        let Some((start, end)) = event.times() else { return self.untimed += 1 };
        let (pid, thread, arguments) = (id(event.head.pid), event.thread(), &event.arguments);
        if kind != Kind::Python {
            self.pids.intern(pid);
            self.last_pid = pid;
        }
        self.collectives.add_host_event(name, event, (start, end));
        let what = match kind {
            Kind::Python => Frame::parse(name, &mut self.texts).map(What::Python),
            Kind::Op => Some(What::Op {
                description: self.texts.id(&describe(name, arguments)),
                sequence: arguments.sequence.number::<u64>().map(|number| number as u32),
                is_backward: name.starts_with(b"autograd::engine::evaluate_function")
                    || name == b"torch::autograd::AccumulateGrad"
                    || arguments.forward_thread.number::<u64>().is_some_and(|thread| thread > 0),
                stack: self.stack(&arguments.stack.text()),
            }),
            Kind::Call => {
                let plain = str::from_utf8(name).ok().filter(|name| name.starts_with("cu")).map(api_name);
                let name = self.texts.id(plain.map_or(name, str::as_bytes));
                return self.events.calls.push(Named { start, end, pid, thread, name, correlation });
            }
            _ => {
                return self.events.annotations.push(Named {
                    start,
                    end,
                    pid,
                    thread,
                    name: self.texts.id(name),
                    correlation,
                });
            }
        };
        self.events.scopes.extend(what.map(|what| Scope { start, end, pid, thread, what }));
    }

    /// From frames with semicolons between them, innermost first.
    fn stack(&mut self, text: &[u8]) -> StackId {
        let frames =
            text.rsplit(|byte| *byte == b';').filter_map(|frame| Frame::parse(frame.trim_ascii(), &mut self.texts));
        frames.fold(StackId::default(), |outer, frame| self.stacks.push(outer, frame))
    }
}

/// Zeros if they are not known.
fn dimensions(list: Value) -> [u32; 3] {
    let mut items = list.items().map(Value::number);
    [(); 3].map(|()| items.next().flatten().unwrap_or(0))
}

fn device((index, properties): (u32, Value)) -> Device {
    let number = |key| properties.get(key).number();
    Device {
        ordinal: number("id").unwrap_or(index),
        name: String::from_utf8_lossy(&properties.get("name").text()).into_owned(),
        capability: number("computeMajor").zip(number("computeMinor")).or(number("major").zip(number("minor"))),
        multiprocessors: number("numSms").or(number("multiProcessorCount")),
        memory_bytes: properties.get("totalGlobalMem").number(),
        ..Device::default()
    }
}

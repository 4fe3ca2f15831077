//! The name of the kernel, or the number of the graph, behind a handle.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use foldhash::HashMap;
use kerntap_trace::{KernelAsserts, MachineCode, Record, TextId};
use parking_lot::Mutex;

use crate::cubin::CodeTable;
use crate::cuda::{Driver, Handle, PendingLaunch};
use crate::key::Key;
use crate::sink::Sink;

/// Enough for an old runtime, which looks up every kernel of a framework when it starts.
const MAX_NAME_BYTES: usize = 16 << 20;

pub struct KernelNames {
    pub code: &'static CodeTable,
    /// Rises when code is unloaded, after which a handle may come back as another kernel.
    generation: AtomicU64,
    by_handle: Mutex<NamesByHandle>,
    /// By handle, and the last id that was given.
    graphs: Mutex<(HashMap<usize, u32>, u32)>,
}

/// For drivers that cannot be asked: the names that the program looked its handles up by.
#[derive(Default)]
struct NamesByHandle {
    names: HashMap<usize, Box<[u8]>>,
    bytes: usize,
}

impl KernelNames {
    /// Keeps what an earlier recording has learnt about the loaded code.
    pub fn new(earlier: Option<&Self>) -> Self {
        let code = earlier.map_or_else(|| &*Box::leak(Box::default()), |earlier| earlier.code);
        Self { code, generation: AtomicU64::new(0), by_handle: Mutex::default(), graphs: Mutex::default() }
    }

    #[inline]
    pub fn generation(&self) -> u64 {
        self.generation.load(Acquire)
    }

    /// Also sends what is known of the kernel's code.
    ///
    /// # Safety
    /// `function` is a loaded `CUfunction` or `CUkernel`.
    pub unsafe fn id(&self, sink: &Sink, driver: &Driver, function: Handle) -> Option<TextId> {
        let key = Key::of((function as usize, self.generation()));
        let define = |text: &[u8]| {
            let name = sink.intern(text)?;
            for (architecture, opcodes) in self.code.variants(text) {
                sink.define(Record::MachineCode(MachineCode { name, architecture, opcodes }), 0)?;
            }
            if let Some(can_assert) = self.code.can_assert(text) {
                sink.define(Record::KernelAsserts(KernelAsserts { name, can_assert }), 0)?;
            }
            sink.ids.publish(key, name.0);
            Some(name)
        };
        // SAFETY: the caller's promise.
        sink.ids.find(key).map(TextId).or_else(|| unsafe { self.with_name(driver, function, define) })
    }

    /// The name is empty if it cannot be learnt.
    ///
    /// # Safety
    /// `function` is a loaded `CUfunction` or `CUkernel`.
    pub unsafe fn with_name<T>(&self, driver: &Driver, function: Handle, work: impl FnOnce(&[u8]) -> T) -> T {
        // SAFETY: the caller's promise.
        match unsafe { driver.kernel_name(function) } {
            Some(name) => work(name),
            None => work(self.by_handle.lock().names.get(&(function as usize)).map_or(&[], |name| name)),
        }
    }

    /// The name of the kernel that is being launched. It is empty for a graph, or if it cannot be learnt.
    pub fn of_launch(&self, driver: &Driver, launch: PendingLaunch) -> Vec<u8> {
        let launch = launch.arguments();
        if launch.is_graph {
            return Vec::new();
        }
        // SAFETY: the function of a pending kernel launch is loaded.
        unsafe { self.with_name(driver, launch.target, <[u8]>::to_vec) }
    }

    /// Graphs are numbered from 1, as they are first launched.
    pub fn graph_id(&self, graph: Handle) -> u32 {
        let (ids, last) = &mut *self.graphs.lock();
        *ids.entry(graph as usize).or_insert_with(|| {
            *last = last.wrapping_add(1);
            *last
        })
    }

    /// The handle now stands for another graph.
    pub fn forget_graph(&self, graph: Handle) {
        if self.graphs.lock().0.remove(&(graph as usize)).is_some() {
            self.forget_handles();
        }
    }

    pub fn forget_handles(&self) {
        self.generation.fetch_add(1, AcqRel);
    }

    pub fn learn(&self, sink: &Sink, driver: &Driver, function: Handle, name: &[u8]) {
        if driver.names_kernels() || sink.status.has_ended() {
            return;
        }
        let mut by_handle = self.by_handle.lock();
        by_handle.bytes -= by_handle.names.remove(&(function as usize)).map_or(0, |old| old.len());
        if by_handle.bytes + name.len() <= MAX_NAME_BYTES {
            by_handle.bytes += name.len();
            by_handle.names.insert(function as usize, name.into());
        }
    }

    pub fn learn_alias(&self, sink: &Sink, driver: &Driver, function: Handle, kernel: Handle) {
        let name = self.by_handle.lock().names.get(&(kernel as usize)).cloned();
        if let Some(name) = name {
            self.learn(sink, driver, function, &name);
        }
    }
}

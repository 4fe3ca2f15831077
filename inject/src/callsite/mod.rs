//! Finds the call site of a CUDA call: its Python stack and its layer, or else its [`native`] stack.
//!
//! In the steady state that is one walk over the thread's frames, hashed as it goes, and one lookup in the thread's
//! cache. The [`resolver`] handles a miss, and checks the modules on the stack against their model.

mod allocations;
mod autograd;
mod checks;
mod compiled;
mod input_owners;
pub mod layers;
mod models;
mod native;
mod native_frames;
mod other_threads;
mod parameters;
mod repeats;
mod resolver;
mod sampler;
mod shape_capture;
mod site_cache;
mod source_files;
mod thread_sampler;
mod tree;
mod walk;

use std::sync::OnceLock;

use kerntap_trace::{AutogradThread, Nanos, Note, NoteId, Origin, Record, SiteId, ThreadId, ThreadStack};
use parking_lot::Mutex;

use self::allocations::AllocationState;
use self::autograd::Autograd;
use self::checks::Checks;
use self::layers::Layers;
use self::native::{NativeSites, NativeState};
pub use self::parameters::Parameter;
use self::parameters::ParameterSearch;
use self::resolver::{Request, Resolved, Resolver, define_layer};
use self::sampler::LastCall;
use self::shape_capture::ShapeCapture;
use self::site_cache::{Generations, SiteCache};
use self::thread_sampler::CallingThreads;
use self::walk::{Stack, Walker};
use crate::os::{Batched, Copied, Direct};
use crate::python::Python;
use crate::sink::Sink;

#[derive(Default)]
pub struct CallSites {
    python: OnceLock<Python>,
    /// Unset under `--no-python`, and with a Python whose frames cannot be read, as they cannot be told from none.
    native: OnceLock<NativeSites>,
    calling_threads: CallingThreads,
    /// Set once PyTorch is loaded, to `None` if it lacks what is needed.
    autograd: OnceLock<Option<Autograd>>,
    shape_capture: ShapeCapture,
    resolver: Mutex<Resolver>,
    generations: Generations,
    pub last_call: LastCall,
    /// The names of the layers. They are kept only when counters are collected, which choose launches by them.
    pub layers: Option<Box<Mutex<Layers>>>,
}

/// One thread's part of [`CallSites`].
#[derive(Default)]
pub struct StackWalkState {
    walker: Walker,
    sites: SiteCache,
    checks: Checks,
    /// The hash of the last stack that had a module on it.
    previous: u64,
    /// The hash of the last CUDA call's stack.
    last_call: u64,
    known_to_autograd: bool,
    known_to_sampler: bool,
    /// It has been seen to run a backward pass.
    goes_backward: bool,
    watch: usize,
    /// The last call came from a stack that had not been seen before.
    pub was_new: bool,
    /// The stack of the call in progress.
    ahead: Option<Stack>,
    pub allocations: AllocationState,
    native: NativeState,
}

impl StackWalkState {
    /// The call in progress has ended, recorded or not.
    #[inline]
    pub fn forget_call(&mut self) {
        self.ahead = None;
    }

    /// Sample mode walks again, after launches that had nothing new.
    pub fn burst_begins(&mut self, now: Nanos) {
        self.checks.burst_begins(now);
    }

    /// Modules that swap addresses are called in another order. So the stack before is part of the key, and a new
    /// order goes to the resolver.
    #[inline]
    fn key(&self, stack: &Stack, forward_thread: Option<u32>) -> u64 {
        let previous = if stack.has_module { self.previous.rotate_left(17) } else { 0 };
        let thread = forward_thread.map_or(0, |thread| u64::from(thread) + 1);
        ((stack.hash ^ previous).wrapping_add(thread).wrapping_mul(0x9e37_79b9_7f4a_7c15)) | 1
    }
}

impl CallSites {
    pub fn new(keeps_layers: bool) -> Self {
        Self { layers: keeps_layers.then(Box::default), ..Self::default() }
    }

    /// The sampler thread. It ends with the recording.
    pub fn sample_gaps(&self, sink: &Sink) {
        self.last_call.sample_gaps(sink, self.python.get(), &self.calling_threads);
    }

    /// Every Python thread's stack, the main thread's first. It needs no GIL, and makes only reads that cannot fault.
    /// New sites are defined through the sink's channel.
    pub fn thread_stacks(&self, sink: &Sink) -> Vec<ThreadStack> {
        let Some(python) = self.python.get() else { return Vec::new() };
        other_threads::stacks(sink, python, |state| self.last_call.thread_with(state))
    }

    pub fn start(&self, sink: &Sink) {
        if sink.config.settings.no_python {
            return;
        }
        let python = Python::find();
        if !matches!(python, Some(Err(_))) {
            self.native.get_or_init(NativeSites::default);
        }
        match python {
            Some(Ok(python)) => {
                let python = self.python.get_or_init(|| python);
                if !python.can_copy() {
                    let message = "layers were not recorded because this sandbox allows neither process_vm_readv nor \
                         /proc/self/mem\ntry: mounting /proc, or a seccomp profile that allows process_vm_readv";
                    sink.notify(Record::Note(Note::new(NoteId::UnknownPython, message)));
                }
            }
            Some(Err(version)) => {
                let message = format!(
                    "lines and layers were not recorded because kerntap cannot read {version}\n\
                     try: Python 3.6 to 3.15"
                );
                sink.notify(Record::Note(Note::new(NoteId::UnknownPython, message)));
            }
            None => {}
        }
        self.find_pytorch(sink);
    }

    /// It may be loaded long after CUDA has started. This calls the loader, so no lock may be held.
    fn find_pytorch(&self, sink: &Sink) {
        let Some(autograd) = self.autograd.get().is_none().then(Autograd::find).flatten() else { return };
        let note = autograd.as_ref().err().cloned();
        if self.autograd.set(autograd.ok()).is_err() {
            return;
        }
        if let Some(note) = note {
            sink.notify(Record::Note(note));
        }
        if sink.config.settings.shapes {
            self.shape_capture.find(sink);
        }
    }

    #[inline]
    pub fn reads_stacks(&self) -> bool {
        self.native.get().is_some()
    }

    /// A count that rises when a model is first called, and when a known one is found to have other modules.
    #[inline]
    pub fn models_seen(&self) -> u32 {
        self.generations.total()
    }

    /// The parameters of every live model that has been called, as far as they can be read by the deadline. There are
    /// none while another thread resolves a call site. It needs no GIL, and calls neither Python nor the loader.
    pub fn parameters(&self, sink: &Sink, deadline: Nanos) -> Vec<Parameter> {
        let roots = self.resolver.try_lock().map(|resolver| resolver.roots());
        let Some((python, roots)) = self.python.get().zip(roots) else { return Vec::new() };
        let memory = Batched::new(Copied::of(sink.pid), deadline);
        let layers = self.layers.as_deref();
        ParameterSearch::new(python, &memory).run(&roots, &|parent, class| define_layer(sink, layers, parent, class))
    }

    /// The recording has ended.
    pub fn finish(&self) {
        if let Some(mut resolver) = self.resolver.try_lock() {
            *resolver = Resolver::default();
        }
        if let Some(native) = self.native.get() {
            native.finish();
        }
        self.shape_capture.stop();
    }

    #[inline]
    pub fn is_capturing_shapes(&self) -> bool {
        self.shape_capture.is_capturing()
    }

    /// Walks the stack as a call begins, so that its site is fetched from memory while the driver works.
    #[inline]
    pub fn look_ahead(&self, state: &mut StackWalkState) {
        let Some(python) = self.python.get() else { return };
        let stack = state.walker.walk(python);
        state.sites.prefetch(state.key(&stack, None));
        state.ahead = Some(stack);
    }

    /// Call on the thread that made the call, before it returns to the program.
    #[inline]
    pub fn of_call(
        &self,
        sink: &Sink,
        thread: ThreadId,
        state: &mut StackWalkState,
        now: Nanos,
        is_work: bool,
    ) -> Origin {
        if !state.known_to_sampler {
            state.known_to_sampler = true;
            self.calling_threads.add(thread);
        }
        let Some(python) = self.python.get() else {
            let site;
            (site, state.was_new) = self.native_site(sink, state).unwrap_or_default();
            return Origin { site, ..Origin::default() };
        };
        let stack = state.ahead.take().unwrap_or_else(|| state.walker.walk(python));
        state.last_call = stack.hash;
        if let Some(thread_state) = stack.thread_state
            && stack.hash != 0
        {
            self.last_call.watch(&mut state.watch, thread, thread_state);
        }
        let is_checked = stack.has_module && state.checks.is_due(now);
        let find = |state: &StackWalkState, forward_thread| {
            state.sites.find(state.key(&stack, forward_thread), &self.generations).filter(|_| !is_checked)
        };
        // A Python stack that has launched going forward is in no backward pass, so autograd need not be asked.
        let forward = if stack.hash == 0 || state.goes_backward { None } else { find(state, None) };
        let (mut origin, forward_thread) = self.numbers(sink, thread, state, forward.is_none());
        (origin.site, state.was_new) = match forward.or_else(|| find(state, forward_thread)) {
            Some(site) => {
                state.previous = if stack.has_module { stack.hash } else { state.previous };
                (site, false)
            }
            None => self.resolve(sink, python, state, forward_thread).unwrap_or_default(),
        };
        if stack.hash == 0
            && let Some(native) = self.native_site(sink, state)
        {
            (origin.site, state.was_new) = native;
        }
        if is_work && sink.config.settings.shapes {
            origin.site = self.shape_capture.refine(sink, origin.site, state.was_new);
        }
        origin
    }

    /// For a thread with no Python frame. Autograd's threads are left out, as their lines are the forward pass's.
    #[inline]
    fn native_site(&self, sink: &Sink, state: &mut StackWalkState) -> Option<(SiteId, bool)> {
        if state.goes_backward { None } else { self.native.get()?.find(sink, &mut state.native) }
    }

    /// Autograd's numbers, and in a backward pass the thread that went forward.
    #[inline]
    fn numbers(
        &self,
        sink: &Sink,
        thread: ThreadId,
        state: &mut StackWalkState,
        may_go_backward: bool,
    ) -> (Origin, Option<u32>) {
        let Some(Some(autograd)) = self.autograd.get() else { return Default::default() };
        if !state.known_to_autograd {
            let record = Record::AutogradThread(AutogradThread { thread, id: autograd.thread_id() });
            state.known_to_autograd = sink.define(record, 0).is_some();
        }
        let node = if may_go_backward { autograd.current_node(sink) } else { None };
        state.goes_backward |= node.is_some();
        let origin =
            Origin { site: SiteId::default(), sequence: autograd.sequence(), node: node.map_or(0, |node| node.number) };
        (origin, node.map(|node| node.thread))
    }

    /// The site, and whether it is new.
    #[cold]
    #[inline(never)]
    fn resolve(
        &self,
        sink: &Sink,
        python: &Python,
        state: &mut StackWalkState,
        forward_thread: Option<u32>,
    ) -> Option<(SiteId, bool)> {
        let resolved = self.ask_resolver(sink, python, forward_thread, true)?;
        let stack = state.walker.learn(python, resolved.plan);
        if let Some(stamp) = resolved.stamp {
            state.sites.insert(state.key(&stack, forward_thread), resolved.site, stamp);
        }
        if stack.has_module {
            state.previous = stack.hash;
        }
        Some((resolved.site, resolved.is_new))
    }

    fn ask_resolver(
        &self,
        sink: &Sink,
        python: &Python,
        forward_thread: Option<u32>,
        is_call: bool,
    ) -> Option<Resolved> {
        // SAFETY: only this thread's frames are read, with the code objects and first arguments that they keep alive.
        let memory = unsafe { Direct::new() };
        let frames = python.this_thread().map(|thread| python.frames(memory, thread)).unwrap_or_default();
        let (generations, layers) = (&self.generations, self.layers.as_deref());
        let request = Request { python, memory, frames: &frames, forward_thread, is_call, generations, layers };
        let (resolved, saw_pytorch) = {
            let mut resolver = self.resolver.lock();
            (resolver.resolve(sink, &request), std::mem::take(&mut resolver.saw_pytorch))
        };
        if saw_pytorch {
            self.find_pytorch(sink);
        }
        resolved
    }
}

//! The driver calls that read, copy, edit and instantiate CUDA graphs. All of them exist from CUDA 12.3.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUgraphNodeType as Type, CUlaunchAttributeID, CUmemorytype, CUpointer_attribute};
use kerntap_trace::{CopyDirection, Job, Memory};

use super::driver::{CuResult, Handle, ask, functions};
use super::events::CudaEvent;

type ChangeEdges = unsafe extern "C" fn(Handle, *const Node, *const Node, *const EdgeData, usize) -> CuResult;
type Destroy = unsafe extern "C" fn(Handle) -> CuResult;
type SetParameters = unsafe extern "C" fn(Node, *const c_void) -> CuResult;

functions! {
    GraphCalls:
    capture_info = "cuStreamGetCaptureInfo_v3" as unsafe extern "C" fn(
        Handle, *mut c_int, *mut u64, *mut Handle, *mut *const Node, *mut *const EdgeData, *mut usize,
    ) -> CuResult,
    clone = "cuGraphClone" as unsafe extern "C" fn(*mut Handle, Handle) -> CuResult,
    destroy = "cuGraphDestroy" as Destroy,
    nodes = "cuGraphGetNodes" as unsafe extern "C" fn(Handle, *mut Node, *mut usize) -> CuResult,
    edges = "cuGraphGetEdges_v2" as unsafe extern "C" fn(Handle, *mut Node, *mut Node, *mut EdgeData, *mut usize) -> CuResult,
    add_edges = "cuGraphAddDependencies_v2" as ChangeEdges,
    remove_edges = "cuGraphRemoveDependencies_v2" as ChangeEdges,
    find_in_clone = "cuGraphNodeFindInClone" as unsafe extern "C" fn(*mut Node, Node, Handle) -> CuResult,
    node_type = "cuGraphNodeGetType" as unsafe extern "C" fn(Node, *mut u32) -> CuResult,
    child = "cuGraphChildGraphNodeGetGraph" as unsafe extern "C" fn(Node, *mut Handle) -> CuResult,
    kernel = "cuGraphKernelNodeGetParams_v2" as unsafe extern "C" fn(Node, *mut KernelParameters) -> CuResult,
    kernel_attribute = "cuGraphKernelNodeGetAttribute" as unsafe extern "C" fn(Node, u32, *mut [u64; 8]) -> CuResult,
    copy = "cuGraphMemcpyNodeGetParams" as unsafe extern "C" fn(Node, *mut CopyParameters) -> CuResult,
    memset = "cuGraphMemsetNodeGetParams" as unsafe extern "C" fn(Node, *mut MemsetParameters) -> CuResult,
    set_kernel = "cuGraphKernelNodeSetParams_v2" as SetParameters,
    set_copy = "cuGraphMemcpyNodeSetParams" as SetParameters,
    set_memset = "cuGraphMemsetNodeSetParams" as SetParameters,
    set_any = "cuGraphNodeSetParams" as SetParameters,
    add_kernel = "cuGraphAddKernelNode_v2"
        as unsafe extern "C" fn(*mut Node, Handle, *const Node, usize, *const KernelParameters) -> CuResult,
    add_child = "cuGraphAddChildGraphNode" as unsafe extern "C" fn(*mut Node, Handle, *const Node, usize, Handle) -> CuResult,
    destroy_node = "cuGraphDestroyNode" as unsafe extern "C" fn(Node) -> CuResult,
    instantiate = "cuGraphInstantiateWithFlags" as unsafe extern "C" fn(*mut Handle, Handle, u64) -> CuResult,
    flags = "cuGraphExecGetFlags" as unsafe extern "C" fn(Handle, *mut u64) -> CuResult,
    set_enabled = "cuGraphNodeSetEnabled" as unsafe extern "C" fn(Handle, Node, c_uint) -> CuResult,
    destroy_executable = "cuGraphExecDestroy" as Destroy,
    pointer_attribute = "cuPointerGetAttribute" as unsafe extern "C" fn(*mut u64, CUpointer_attribute, u64) -> CuResult,
    load_module = "cuModuleLoadData" as unsafe extern "C" fn(*mut Handle, *const c_char) -> CuResult,
    function = "cuModuleGetFunction" as unsafe extern "C" fn(*mut Handle, Handle, *const c_char) -> CuResult,
    global = "cuModuleGetGlobal_v2" as unsafe extern "C" fn(*mut u64, *mut usize, Handle, *const c_char) -> CuResult,
    download = "cuMemcpyDtoHAsync_v2" as unsafe extern "C" fn(*mut c_void, u64, usize, Handle) -> CuResult,
    stream_id = "cuStreamGetId" as unsafe extern "C" fn(Handle, *mut u64) -> CuResult,
    stream_context = "cuStreamGetCtx" as unsafe extern "C" fn(Handle, *mut Handle) -> CuResult,
    wait_for_event = "cuStreamWaitEvent" as unsafe extern "C" fn(Handle, CudaEvent, c_uint) -> CuResult,
}

/// A graph that is alive, and that no other thread uses meanwhile.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Graph(usize);

impl Graph {
    /// # Safety
    /// The result and its nodes are passed to [`GraphCalls`] only during the program's call that was given `handle`.
    pub unsafe fn of_program(handle: Handle) -> Self {
        Self(handle as usize)
    }
}

/// A node of a [`Graph`]. Once that is gone, it only serves to recognize the program's handle.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Node(usize);

/// An executable graph that the library has made, and destroys.
pub struct OwnExecutable(usize);

impl OwnExecutable {
    pub fn handle(&self) -> Handle {
        self.0 as Handle
    }
}

/// A kernel that the library has loaded, in a context that is taken to be alive. Its one parameter is an address.
#[derive(Clone, Copy)]
pub struct OwnKernel(usize);

/// `CUgraphEdgeData`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(C)]
pub struct EdgeData {
    from_port: u8,
    to_port: u8,
    kind: u8,
    reserved: [u8; 5],
}

impl EdgeData {
    /// Whether an ordinary edge may stand in for it. CUDA never promises the overlap that a programmatic edge allows.
    pub fn may_become_ordinary(self) -> bool {
        let programmatic = |from_port| Self { from_port, kind: 1, ..Self::default() };
        [Self::default(), programmatic(0), programmatic(1)].contains(&self)
    }
}

#[derive(Default)]
pub struct Edges {
    pub from: Vec<Node>,
    pub to: Vec<Node>,
    pub data: Vec<EdgeData>,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`. The first version ends before `kernel`.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct KernelParameters {
    function: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared_bytes: u32,
    arguments: usize,
    extra: usize,
    kernel: usize,
    pub context: usize,
}

impl KernelParameters {
    /// A `CUfunction` or a `CUkernel`.
    pub fn target(&self) -> Handle {
        (if self.function == 0 { self.kernel } else { self.function }) as Handle
    }
}

/// Half of a `CUDA_MEMCPY3D`. The memory's type is a number, as zero is none of the enum's.
#[derive(Default)]
#[repr(C)]
struct CopyEnd {
    offsets: [usize; 4],
    kind: u32,
    host: u64,
    device: u64,
    rest: [usize; 4],
}

#[derive(Default)]
#[repr(C)]
struct CopyParameters {
    from: CopyEnd,
    to: CopyEnd,
    extent: [u64; 3],
}

#[derive(Default)]
#[repr(C)]
struct MemsetParameters {
    address: u64,
    pitch: usize,
    value: u32,
    element_bytes: u32,
    width: u64,
    height: u64,
}

const _: () = {
    assert!(size_of::<KernelParameters>() == size_of::<sys::CUDA_KERNEL_NODE_PARAMS_v2_st>());
    assert!(size_of::<CopyParameters>() == size_of::<sys::CUDA_MEMCPY3D_st>());
    assert!(size_of::<MemsetParameters>() == size_of::<sys::CUDA_MEMSET_NODE_PARAMS_st>());
    assert!(size_of::<EdgeData>() == size_of::<sys::CUgraphEdgeData_st>());
};

pub enum NodeKind {
    Kernel(KernelParameters),
    /// A kernel whose parameters, and whether it runs at all, other kernels may change.
    DeviceUpdatable,
    /// A copy or a memset.
    Transfer(Job),
    Child(Graph),
    Empty,
    Host,
    /// It allocates or frees.
    Allocation,
    /// It records or waits for an event, a semaphore or a value in memory.
    Synchronization,
    Conditional,
    Unknown,
}

/// The parameters that the program has just given to a node of an executable graph.
#[derive(Clone, Copy)]
pub enum NewParameters {
    Kernel(*const c_void),
    /// These two come with a context.
    Copy(*const c_void, Handle),
    Memset(*const c_void, Handle),
    /// A `CUgraphNodeParams`.
    Any(*const c_void),
}

fn succeeded(result: CuResult) -> Option<()> {
    (result == 0).then_some(())
}

impl GraphCalls {
    /// Whether the driver has the newest of these calls.
    pub fn are_offered(&self) -> bool {
        self.edges.is_some() && self.capture_info.is_some()
    }

    /// The graph that the stream is being captured into, and the node that was last added from it.
    ///
    /// # Safety
    /// The program has just launched on `stream`.
    pub unsafe fn last_captured(&self, stream: Handle) -> Option<(Graph, Node)> {
        let (mut status, mut graph, mut nodes, mut data, mut count) = (0, null_mut(), null(), null(), 0);
        // SAFETY: the stream is live, and the list of nodes is valid until the next call on it.
        unsafe {
            succeeded(self.capture_info?(stream, &mut status, &mut 0, &mut graph, &mut nodes, &mut data, &mut count))?;
            let is_active = status == sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE as c_int;
            (is_active && count == 1 && !nodes.is_null()).then(|| (Graph(graph as usize), *nodes))
        }
    }

    pub fn clone_graph(&self, graph: Graph) -> Option<Graph> {
        // SAFETY: a `Graph` is alive.
        ask(self.clone, null_mut(), |f, out| unsafe { f(out, graph.0 as Handle) }).map(|clone| Graph(clone as usize))
    }

    /// # Safety
    /// The graph is from [`GraphCalls::clone_graph`], and neither it nor its nodes are used again.
    pub unsafe fn destroy(&self, graph: Graph) {
        if let Some(destroy) = self.destroy {
            // SAFETY: the library owns the graph.
            unsafe { destroy(graph.0 as Handle) };
        }
    }

    pub fn nodes(&self, graph: Graph) -> Option<Vec<Node>> {
        // SAFETY: a `Graph` is alive, and the driver writes no more nodes than `count`.
        unsafe {
            let mut count = ask(self.nodes, 0, |f, out| f(graph.0 as Handle, null_mut(), out))?;
            let mut nodes = vec![Node::default(); count];
            if count > 0 {
                succeeded(self.nodes?(graph.0 as Handle, nodes.as_mut_ptr(), &mut count))?;
            }
            Some(nodes)
        }
    }

    pub fn edges(&self, graph: Graph) -> Option<Edges> {
        let graph = graph.0 as Handle;
        // SAFETY: a `Graph` is alive, and the driver writes no more edges than `count`.
        unsafe {
            let mut count = ask(self.edges, 0, |f, out| f(graph, null_mut(), null_mut(), null_mut(), out))?;
            let (mut from, mut to) = (vec![Node::default(); count], vec![Node::default(); count]);
            let mut data = vec![EdgeData::default(); count];
            if count > 0 {
                succeeded(self.edges?(graph, from.as_mut_ptr(), to.as_mut_ptr(), data.as_mut_ptr(), &mut count))?;
            }
            Some(Edges { from, to, data })
        }
    }

    pub fn remove_all_edges(&self, graph: Graph) -> Option<()> {
        let Edges { from, to, data } = self.edges(graph)?;
        if from.is_empty() {
            return Some(());
        }
        // SAFETY: a `Graph` is alive, and the three lists have one length.
        succeeded(unsafe {
            self.remove_edges?(graph.0 as Handle, from.as_ptr(), to.as_ptr(), data.as_ptr(), from.len())
        })
    }

    pub fn add_edge(&self, graph: Graph, from: Node, to: Node) -> Option<()> {
        // SAFETY: the graph and its nodes are alive.
        succeeded(unsafe { self.add_edges?(graph.0 as Handle, &from, &to, null(), 1) })
    }

    pub fn find_in_clone(&self, node: Node, clone: Graph) -> Option<Node> {
        // SAFETY: the node and the graph are alive.
        ask(self.find_in_clone, Node::default(), |f, out| unsafe { f(out, node, clone.0 as Handle) })
    }

    /// The graph inside a child graph node, which the node owns.
    pub fn child(&self, node: Node) -> Option<Graph> {
        // SAFETY: the node is alive.
        ask(self.child, null_mut(), |f, out| unsafe { f(node, out) }).map(|graph| Graph(graph as usize))
    }

    pub fn kind(&self, node: Node) -> Option<NodeKind> {
        const DEVICE_UPDATABLE: u32 = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_DEVICE_UPDATABLE_KERNEL_NODE as u32;
        const SYNCHRONIZING: [Type; 5] = [
            Type::CU_GRAPH_NODE_TYPE_WAIT_EVENT,
            Type::CU_GRAPH_NODE_TYPE_EVENT_RECORD,
            Type::CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL,
            Type::CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT,
            Type::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP,
        ];
        // SAFETY: the node is alive, and each call only writes its answer, which has the size that cuda.h gives it.
        unsafe {
            let number = ask(self.node_type, 0, |f, out| f(node, out))?;
            let is = |known: Type| known as u32 == number;
            Some(match () {
                () if is(Type::CU_GRAPH_NODE_TYPE_KERNEL) => {
                    // A driver that does not know the attribute has no such nodes. Its value starts with an int.
                    match ask(self.kernel_attribute, [0; 8], |f, out| f(node, DEVICE_UPDATABLE, out)) {
                        Some([value, ..]) if value as u32 != 0 => NodeKind::DeviceUpdatable,
                        _ => NodeKind::Kernel(ask(self.kernel, KernelParameters::default(), |f, out| f(node, out))?),
                    }
                }
                () if is(Type::CU_GRAPH_NODE_TYPE_MEMCPY) => {
                    NodeKind::Transfer(self.describe_copy(&ask(self.copy, Default::default(), |f, out| f(node, out))?))
                }
                () if is(Type::CU_GRAPH_NODE_TYPE_MEMSET) => {
                    let memset = ask(self.memset, MemsetParameters::default(), |f, out| f(node, out))?;
                    let elements = memset.width.saturating_mul(memset.height.max(1));
                    NodeKind::Transfer(Job::Memset { bytes: elements.saturating_mul(memset.element_bytes.into()) })
                }
                () if is(Type::CU_GRAPH_NODE_TYPE_GRAPH) => NodeKind::Child(self.child(node)?),
                () if is(Type::CU_GRAPH_NODE_TYPE_EMPTY) => NodeKind::Empty,
                () if is(Type::CU_GRAPH_NODE_TYPE_HOST) => NodeKind::Host,
                () if is(Type::CU_GRAPH_NODE_TYPE_MEM_ALLOC) || is(Type::CU_GRAPH_NODE_TYPE_MEM_FREE) => {
                    NodeKind::Allocation
                }
                () if is(Type::CU_GRAPH_NODE_TYPE_CONDITIONAL) => NodeKind::Conditional,
                () if SYNCHRONIZING.into_iter().any(is) => NodeKind::Synchronization,
                () => NodeKind::Unknown,
            })
        }
    }

    fn describe_copy(&self, copy: &CopyParameters) -> Job {
        let (from, to) = (self.memory_of(&copy.from), self.memory_of(&copy.to));
        let is_host = |memory| matches!(memory, Memory::Pageable | Memory::Pinned);
        let direction = match (is_host(from), is_host(to)) {
            _ if from == Memory::Unknown || to == Memory::Unknown => CopyDirection::Unknown,
            (true, true) => CopyDirection::HostToHost,
            (true, false) => CopyDirection::HostToDevice,
            (false, true) => CopyDirection::DeviceToHost,
            (false, false) => CopyDirection::DeviceToDevice,
        };
        let [width, height, depth] = copy.extent;
        Job::Copy { direction, from, to, bytes: width.saturating_mul(height.max(1)).saturating_mul(depth.max(1)) }
    }

    fn memory_of(&self, end: &CopyEnd) -> Memory {
        const HOST: u32 = CUmemorytype::CU_MEMORYTYPE_HOST as u32;
        const DEVICE: u32 = CUmemorytype::CU_MEMORYTYPE_DEVICE as u32;
        const ARRAY: u32 = CUmemorytype::CU_MEMORYTYPE_ARRAY as u32;
        const UNIFIED: u32 = CUmemorytype::CU_MEMORYTYPE_UNIFIED as u32;
        let address = match end.kind {
            DEVICE => return Memory::Device,
            ARRAY => return Memory::Array,
            HOST => end.host,
            UNIFIED => end.device,
            _ => return Memory::Unknown,
        };
        let attribute = CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
        // SAFETY: the call only writes its answer, and refuses an address that CUDA does not know.
        match ask(self.pointer_attribute, 0, |f, out| unsafe { f(out, attribute, address) }).map(|kind| kind as u32) {
            Some(HOST) => Memory::Pinned,
            Some(DEVICE) => Memory::Device,
            Some(_) => Memory::Unknown,
            None => Memory::Pageable,
        }
    }

    /// Gives a node of the library's own graph the same parameters. `context` is the calling thread's.
    ///
    /// # Safety
    /// The driver has just accepted `parameters` for a node of the same type.
    pub unsafe fn set_parameters(&self, node: Node, parameters: NewParameters, context: Handle) -> Option<()> {
        // SAFETY: the node is alive, and the parameters are read only as far as the driver has read them.
        succeeded(unsafe {
            match parameters {
                NewParameters::Kernel(given) => {
                    // Only the second version may lack a function. With one, it ignores the fields that it adds.
                    let has_function = *given.cast::<usize>() != 0;
                    let first_version = std::mem::offset_of!(KernelParameters, kernel);
                    let bytes = if has_function { first_version } else { size_of::<KernelParameters>() };
                    let mut kernel = KernelParameters::default();
                    std::ptr::copy_nonoverlapping(given.cast::<u8>(), (&raw mut kernel).cast(), bytes);
                    self.set_kernel?(node, (&raw const kernel).cast())
                }
                // The calls for a graph's nodes take no context, and use the thread's.
                NewParameters::Copy(_, other) | NewParameters::Memset(_, other)
                    if !other.is_null() && other != context =>
                {
                    return None;
                }
                NewParameters::Copy(given, _) => self.set_copy?(node, given),
                NewParameters::Memset(given, _) => self.set_memset?(node, given),
                NewParameters::Any(given) => self.set_any?(node, given),
            }
        })
    }

    /// Adds a node that runs the kernel on one thread.
    pub fn add_kernel(&self, graph: Graph, after: &[Node], kernel: OwnKernel, mut address: u64) -> Option<Node> {
        let mut arguments = [&raw mut address];
        let parameters = KernelParameters {
            function: kernel.0,
            grid: [1; 3],
            block: [1; 3],
            arguments: (&raw mut arguments) as usize,
            ..KernelParameters::default()
        };
        let list = if after.is_empty() { null() } else { after.as_ptr() };
        // SAFETY: the graph, its nodes and the kernel are alive, and the driver copies the kernel's one argument.
        ask(self.add_kernel, Node::default(), |f, out| unsafe {
            f(out, graph.0 as Handle, list, after.len(), &parameters)
        })
    }

    /// Adds a node without edges that holds a copy of `child`.
    pub fn add_child(&self, graph: Graph, child: Graph) -> Option<Node> {
        // SAFETY: both graphs are alive.
        ask(self.add_child, Node::default(), |f, out| unsafe {
            f(out, graph.0 as Handle, null(), 0, child.0 as Handle)
        })
    }

    /// Its edges and its child graph go with it.
    ///
    /// # Safety
    /// The node is in one of the library's own graphs, and neither it nor a node inside it is used again.
    pub unsafe fn destroy_node(&self, node: Node) -> Option<()> {
        // SAFETY: the library owns the node.
        succeeded(unsafe { self.destroy_node?(node) })
    }

    /// # Safety
    /// `executable` is a live executable graph.
    pub unsafe fn flags(&self, executable: Handle) -> Option<u64> {
        // SAFETY: the executable is live, and the call only writes its answer.
        ask(self.flags, 0, |f, out| unsafe { f(executable, out) })
    }

    pub fn instantiate(&self, graph: Graph, flags: u64) -> Option<OwnExecutable> {
        // SAFETY: a `Graph` is alive.
        let made = ask(self.instantiate, null_mut(), |f, out| unsafe { f(out, graph.0 as Handle, flags) });
        made.map(|executable| OwnExecutable(executable as usize))
    }

    /// `node` is in the graph that the executable was made from.
    pub fn disable(&self, executable: &OwnExecutable, node: Node) -> Option<()> {
        // SAFETY: both are alive.
        succeeded(unsafe { self.set_enabled?(executable.0 as Handle, node, 0) })
    }

    /// One that is still running is freed when it ends.
    pub fn destroy_executable(&self, executable: OwnExecutable) {
        if let Some(destroy) = self.destroy_executable {
            // SAFETY: the library owns it, and has just given up its only handle.
            unsafe { destroy(executable.0 as Handle) };
        }
    }

    /// Loads PTX into the calling thread's context, and returns one of its kernels and a variable's address and size.
    pub fn load(&self, ptx: &CStr, kernel: &CStr, variable: &CStr) -> Option<(OwnKernel, u64, usize)> {
        // SAFETY: the three are C strings, and each call only writes its answers.
        unsafe {
            let module = ask(self.load_module, null_mut(), |f, out| f(out, ptx.as_ptr()))?;
            let function = ask(self.function, null_mut(), |f, out| f(out, module, kernel.as_ptr()))?;
            let mut bytes = 0;
            let address = ask(self.global, 0, |f, out| f(out, &mut bytes, module, variable.as_ptr()))?;
            Some((OwnKernel(function as usize), address, bytes))
        }
    }

    /// # Safety
    /// `stream` is live, both ranges are the library's own, and the one on the host is pinned and is never unmapped.
    pub unsafe fn download(&self, to: *mut c_void, from: u64, bytes: usize, stream: Handle) -> Option<()> {
        // SAFETY: the stream and both ranges outlive the copy.
        succeeded(unsafe { self.download?(to, from, bytes, stream) })
    }

    /// A number that no other stream of the process ever has.
    ///
    /// # Safety
    /// `stream` is one that the program launches on.
    #[inline]
    pub unsafe fn stream_id(&self, stream: Handle) -> Option<u64> {
        // SAFETY: the stream is live, and the call only writes its answer.
        ask(self.stream_id, 0, |f, out| unsafe { f(stream, out) })
    }

    /// # Safety
    /// `stream` is one that the program launches on.
    pub unsafe fn stream_context(&self, stream: Handle) -> Option<Handle> {
        // SAFETY: the stream is live, and the call only writes its answer.
        ask(self.stream_context, null_mut(), |f, out| unsafe { f(stream, out) })
    }

    /// # Safety
    /// `stream` is one that the program launches on, and is not being captured.
    pub unsafe fn wait_for_event(&self, stream: Handle, event: CudaEvent) -> Option<()> {
        // SAFETY: the stream and the event are live.
        succeeded(unsafe { self.wait_for_event?(stream, event, 0) })
    }
}

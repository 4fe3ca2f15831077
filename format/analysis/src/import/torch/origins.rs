//! Finds each call's op, Python stack and forward op, by going through the host's events in the order of time.

use std::cmp::Reverse;

use foldhash::HashMap;
use kerntap_trace::{AutogradThread, OpSite, Origin, Record, SiteId, TextId, ThreadId};

use super::stacks::{Frame, StackId, Stacks};
use crate::import::RESOLVED;
use crate::import::texts::Texts;
use crate::ops::{OpClass, OpShape};

/// Something that a thread was inside of for a time.
#[derive(Clone, Copy)]
pub struct Scope {
    pub start: i64,
    pub end: i64,
    pub pid: u32,
    pub thread: ThreadId,
    pub what: What,
}

#[derive(Clone, Copy)]
pub enum What {
    Python(Frame),
    Op {
        description: TextId,
        /// Autograd's number for the node that it makes, or in a backward pass for the one that it runs.
        sequence: Option<u32>,
        is_backward: bool,
        /// Older files have a stack with each op, in place of events for Python.
        stack: StackId,
    },
}

#[derive(Clone, Copy)]
struct OpenOp {
    end: i64,
    description: TextId,
    has_launched: bool,
    stack: StackId,
    backward: Option<Backward>,
}

#[derive(Clone, Copy)]
struct Backward {
    since: i64,
    /// The forward op's thread and stack, if it is in the file.
    forward: Option<(ThreadId, StackId)>,
}

#[derive(Default)]
struct Thread {
    /// For each open frame its end, the stack up to it, and when the innermost module of that was entered.
    frames: Vec<(i64, StackId, i64)>,
    ops: Vec<OpenOp>,
    last_forward: Option<(ThreadId, StackId)>,
}

impl Thread {
    fn close(&mut self, has_ended: impl Fn(i64) -> bool) {
        while self.frames.pop_if(|(end, ..)| has_ended(*end)).is_some() {}
        while self.ops.pop_if(|op| has_ended(op.end)).is_some() {}
    }

    fn stack(&self) -> StackId {
        self.frames.last().map(|(_, stack, _)| *stack).or(self.ops.last().map(|op| op.stack)).unwrap_or_default()
    }

    fn backward(&self) -> Option<Backward> {
        self.ops.last().and_then(|op| op.backward)
    }

    /// The stack that work is booked to. In a backward pass, it is that of the forward op.
    fn booked_stack(&self) -> StackId {
        // Under activation checkpointing a module runs inside the backward pass, and has its own work.
        let recomputes = |backward: &Backward| self.frames.last().is_some_and(|(.., at)| *at > backward.since);
        let forward = self.backward().filter(|backward| !recomputes(backward)).and_then(|backward| backward.forward);
        forward.map_or(self.stack(), |(_, stack)| stack)
    }
}

/// What a thread was inside of when it allocated or freed a block.
#[derive(Default)]
pub struct Position {
    /// In a backward pass, that of the forward op.
    pub stack: StackId,
    pub is_backward: bool,
    pub is_in_module: bool,
}

pub struct Origins<'a> {
    texts: &'a Texts,
    stacks: &'a mut Stacks,
    scopes: std::iter::Peekable<std::vec::IntoIter<Scope>>,
    threads: HashMap<ThreadId, Thread>,
    /// By sequence number. Every op has the number of the next node, so the last with a number made that node.
    forward: HashMap<u32, (ThreadId, StackId)>,
    /// The same for ops that run forward again inside a backward pass, whose thread counts by itself.
    recomputed: HashMap<(ThreadId, u32), StackId>,
    /// The thread of the latest forward op. It is taken to have started a backward op whose forward op is not in the file.
    forward_thread: Option<ThreadId>,
    classes: HashMap<TextId, OpClass>,
    op_sites: HashMap<(SiteId, TextId, bool), SiteId>,
}

impl<'a> Origins<'a> {
    pub fn new(
        mut scopes: Vec<Scope>,
        stacks: &'a mut Stacks,
        texts: &'a Texts,
        send: &mut impl FnMut(Record),
    ) -> Self {
        scopes.sort_by_key(|scope| (scope.start, Reverse(scope.end)));
        let threads: HashMap<_, _> = scopes.iter().map(|scope| (scope.thread, Thread::default())).collect();
        threads.keys().for_each(|&thread| send(Record::AutogradThread(AutogradThread { thread, id: thread.0 })));
        let (forward, recomputed, forward_thread, classes, op_sites) = Default::default();
        Self {
            texts,
            stacks,
            scopes: scopes.into_iter().peekable(),
            threads,
            forward,
            recomputed,
            forward_thread,
            classes,
            op_sites,
        }
    }

    fn open(&mut self, Scope { start, end, thread: id, what, .. }: Scope) {
        let thread = self.threads.entry(id).or_default();
        // Older files have whole microseconds, so what ends as this starts holds it only if this takes no time.
        thread.close(|ended| ended <= start && ended < end);
        match what {
            What::Python(frame) => {
                let (_, outer, entered) = thread.frames.last().copied().unwrap_or((0, StackId::default(), i64::MIN));
                let entered = if matches!(frame, Frame::Module { .. }) { start } else { entered };
                thread.frames.push((end, self.stacks.push(outer, frame), entered));
            }
            What::Op { description, sequence, is_backward, stack } => {
                let stack = if stack == StackId::default() { thread.stack() } else { stack };
                let mut backward = thread.backward();
                if is_backward {
                    let again = |number| Some((thread.last_forward?.0, self.recomputed.get(&(id, number)).copied()?));
                    let find = |number| backward.and_then(|_| again(number)).or(self.forward.get(&number).copied());
                    // A gradient is accumulated straight after the node that computed it.
                    thread.last_forward = sequence.map_or(thread.last_forward, find);
                    backward = Some(Backward { since: start, forward: thread.last_forward });
                } else if let Some(number) = sequence {
                    match backward {
                        Some(_) => _ = self.recomputed.insert((id, number), stack),
                        None => _ = self.forward.insert(number, (id, stack)),
                    }
                }
                if backward.is_none() && sequence.is_some() {
                    self.forward_thread = Some(id);
                }
                thread.ops.push(OpenOp { end, description, has_launched: false, stack, backward });
            }
        }
    }

    fn advance(&mut self, time: i64) {
        while let Some(scope) = self.scopes.next_if(|scope| scope.start <= time) {
            self.open(scope);
        }
    }

    /// The Python stack that a thread was in, if the file has one. Times must not go back.
    pub fn python_at(&mut self, time: i64, id: ThreadId, send: &mut impl FnMut(Record)) -> Option<SiteId> {
        self.advance(time);
        let thread = self.threads.get_mut(&id)?;
        thread.close(|ended| ended < time);
        Some(self.stacks.site(thread.frames.last()?.1, None, send))
    }

    /// Times must not go back.
    pub fn position_at(&mut self, time: i64, id: ThreadId) -> Position {
        self.advance(time);
        let Some(thread) = self.threads.get_mut(&id) else { return Position::default() };
        thread.close(|ended| ended < time);
        Position {
            stack: thread.booked_stack(),
            is_backward: thread.backward().is_some(),
            is_in_module: thread.frames.last().is_some_and(|(.., entered)| *entered > i64::MIN),
        }
    }

    /// Times must not go back. `launches` says whether the call has work on the GPU.
    pub fn at(&mut self, time: i64, id: ThreadId, launches: bool, send: &mut impl FnMut(Record)) -> Origin {
        self.advance(time);
        let Some(thread) = self.threads.get_mut(&id) else { return Origin::default() };
        thread.close(|ended| ended < time);
        let backward = thread.backward();
        let forward_thread =
            backward.map(|backward| backward.forward.map(|(thread, _)| thread).or(self.forward_thread).unwrap_or(id));
        let mut site = self.stacks.site(thread.booked_stack(), forward_thread, send);

        let mut class = |op: &OpenOp| {
            let parse = || OpShape::parse(str::from_utf8(self.texts.get(op.description)).ok()?);
            *self.classes.entry(op.description).or_insert_with(|| parse().map_or(OpClass::Other, |shape| shape.class))
        };
        // The op that has a formula may leave the launch to a backend's, as `_convolution` does to `cudnn_convolution`.
        let op = match &mut thread.ops[..] {
            _ if !launches => None,
            [.., outer, inner] => {
                let delegates = class(inner) == OpClass::Other
                    && matches!(class(outer), OpClass::Convolution | OpClass::Attention | OpClass::Norm);
                Some(if delegates { outer } else { inner })
            }
            ops => ops.last_mut(),
        };
        if let Some(op) = op {
            let (op, first) = (op.description, !std::mem::replace(&mut op.has_launched, true));
            site = *self.op_sites.entry((site, op, first)).or_insert_with(|| {
                let id = self.stacks.fresh_site();
                send(Record::OpSite(OpSite { id, site, op, first }));
                id
            });
        }
        Origin { site, sequence: 0, node: RESOLVED }
    }
}

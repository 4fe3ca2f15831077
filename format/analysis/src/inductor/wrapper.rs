//! Parses the Python file that Inductor generates to launch a graph's kernels, and follows its buffers.

use foldhash::HashMap;

use super::fx_graph::is_trivial;
use super::syntax::{arguments, operator, variables};

#[derive(Clone, PartialEq, Eq)]
pub enum Callee {
    /// A library's kernel, such as cuBLAS's. It runs one node of the FX graph, which has this operator.
    Operator(String),
    /// A Triton matmul, which may have other nodes fused into it.
    Template,
    Fused,
}

pub struct KernelCall {
    pub callee: Callee,
    pub line: u32,
    /// The line after the call before it in its function.
    pub first_line: u32,
    /// The buffers that are an operator's arguments, or a template's matrices.
    pub operands: Vec<usize>,
    pub reads: Vec<usize>,
    pub writes: Vec<usize>,
    /// Its comment names one operator that computes anything, and that is a normalization.
    pub is_one_norm: bool,
}

/// One value. Memory that is reused becomes another buffer, and a view is the same one.
#[derive(Default)]
pub struct Buffer {
    /// The name of the graph's input that it is.
    pub input: Option<String>,
    /// The N of `bufN`. Inductor numbers the buffers in the order of the FX graph, however it then orders the calls.
    pub number: Option<u32>,
    pub last_writer: Option<usize>,
    /// The buffer whose memory it has taken, which a kernel that works in place reads.
    reuses: Option<usize>,
}

#[derive(Default)]
pub struct Wrapper {
    /// In the order in which they run.
    pub calls: Vec<KernelCall>,
    /// The index of the call that a line makes, or allocates for.
    pub by_line: HashMap<u32, usize>,
    pub buffers: Vec<Buffer>,
    pub outputs: Vec<Option<usize>>,
}

/// The number of a function's first line, and its lines.
type Body<'a> = (u32, Vec<&'a str>);

#[derive(Default)]
struct Parser<'a> {
    wrapper: Wrapper,
    /// By the name of the function.
    bodies: HashMap<&'a str, Body<'a>>,
    /// The parameters of each generated kernel. They are known only for Triton's.
    kernels: HashMap<&'a str, Vec<&'a str>>,
    variables: HashMap<&'a str, usize>,
}

impl Wrapper {
    pub fn parse(text: &str) -> Self {
        let mut parser = Parser::default();
        parser.split(text);
        if let Some(body) = parser.bodies.remove("call") {
            parser.run(body, true);
        }
        parser.wrapper
    }
}

impl<'a> Parser<'a> {
    /// Finds the wrapper's own functions, and the kernels, whose source is in long strings.
    fn split(&mut self, text: &'a str) {
        let (mut quotes, mut kernel, mut function) = (None, None, None);
        for (line, number) in text.lines().zip(1..) {
            let code = line.trim_start();
            let (indentation, defined) = (line.len() - code.len(), code.strip_prefix("def "));
            if quotes.is_some() {
                if let Some((kernel, defined)) = kernel.zip(defined.filter(|it| it.contains("_ptr"))) {
                    self.kernels.insert(kernel, arguments(defined));
                }
            } else if let Some((name, _)) = code.split_once(" = async_compile.") {
                self.kernels.insert(kernel.insert(name), Vec::new());
            } else if let Some((name, _)) = defined.and_then(|rest| rest.split_once('(')) {
                function = Some((name, indentation));
                self.bodies.insert(name, (number + 1, Vec::new()));
                continue;
            }
            function.take_if(|(_, outer)| quotes.is_none() && !code.is_empty() && indentation <= *outer);
            if let Some((_, lines)) = function.and_then(|(name, _)| self.bodies.get_mut(name)) {
                lines.push(if quotes.is_some() { "" } else { code });
            }
            let is_odd = |marks: &&str| line.matches(*marks).count() % 2 == 1;
            quotes = match quotes {
                Some(open) => Some(open).filter(|open| !is_odd(open)),
                None if code.starts_with('#') => None,
                None => ["'''", "\"\"\""].into_iter().find(is_odd),
            };
        }
    }

    /// For CUDA graphs, Inductor moves the calls into functions named `partition_N`, which keep the buffers' names.
    fn run(&mut self, (start, lines): Body<'a>, is_entry: bool) {
        let (mut first_line, mut comment, mut allocations) = (start, "", Vec::new());
        for (code, line) in lines.into_iter().zip(start..) {
            if code.starts_with('#') {
                comment = code.split_once("Original ATen: [").map_or(comment, |(_, operators)| operators);
            } else if let Some((_, rest)) = code.split_once("self.partitions[") {
                let name = format!("partition_{}", rest.split(']').next().unwrap_or_default());
                if is_entry && let Some(body) = self.bodies.remove(name.as_str()) {
                    self.run(body, false);
                }
                first_line = line + 1;
            } else if let Some(names) = code.strip_suffix("= args") {
                for name in names.split(',').map(str::trim).filter(|name| is_entry && !name.is_empty()) {
                    self.define(name, Buffer { input: Some(name.to_owned()), ..Buffer::default() });
                }
            } else if code.starts_with("return ") {
                if is_entry {
                    self.wrapper.outputs = arguments(code).into_iter().map(|it| self.buffers_in(it).next()).collect();
                }
            } else if let Some(call) = self.statement(code) {
                for buffer in &call.writes {
                    self.wrapper.buffers[*buffer].last_writer = Some(self.wrapper.calls.len());
                }
                let is_one_norm = is_one_norm(std::mem::take(&mut comment));
                let index = self.wrapper.calls.len();
                self.wrapper.by_line.extend(allocations.drain(..).chain([line]).map(|line| (line, index)));
                self.wrapper.calls.push(KernelCall { line, first_line, is_one_norm, ..call });
                first_line = line + 1;
            } else if code.contains(" = empty_strided") {
                allocations.push(line);
            }
        }
    }

    /// Returns the call that the statement makes, if it makes one.
    fn statement(&mut self, code: &'a str) -> Option<KernelCall> {
        let assignment = code.split_once(" = ").filter(|(target, _)| !target.contains('('));
        let (target, value) = assignment.map_or((None, code), |(target, value)| (Some(target), value));
        let callee = value.split_once('(').map_or("", |(callee, _)| callee);
        if ["extern_kernels.", "torch.ops.", "aten."].iter().any(|start| callee.starts_with(start)) {
            return Some(self.operator_call(callee, value, target));
        }
        if callee.ends_with(".run") || callee.ends_with(".copy_") || self.kernels.contains_key(callee) {
            return Some(self.fused_call(callee, value));
        }
        let target = target.filter(|target| target.starts_with("buf"))?;
        let (source, is_reuse) = (self.buffers_in(value).next(), value.ends_with("# reuse"));
        match source {
            Some(buffer) if !is_reuse && callee != "alloc_from_pool" => _ = self.variables.insert(target, buffer),
            _ => _ = self.define(target, Buffer { reuses: source.filter(|_| is_reuse), ..Buffer::default() }),
        }
        None
    }

    fn operator_call(&mut self, callee: &str, value: &str, target: Option<&'a str>) -> KernelCall {
        let mut call = new_call(Callee::Operator(operator(callee).to_owned()));
        for argument in arguments(value) {
            match argument.strip_prefix("out=") {
                Some(output) => call.writes.extend(self.buffers_in(output)),
                None => call.operands.extend(self.buffers_in(argument)),
            }
        }
        call.writes.extend(target.map(|target| self.define(target, Buffer::default())));
        KernelCall { reads: call.operands.clone(), ..call }
    }

    fn fused_call(&self, callee: &str, value: &str) -> KernelCall {
        let name = callee.split('.').next().unwrap_or(callee);
        let mut call = new_call(if name.starts_with("triton_tem_") { Callee::Template } else { Callee::Fused });
        call.writes.extend(self.variables.get(name));
        let parameters = self.kernels.get(name).map_or(&[][..], Vec::as_slice);
        for (index, argument) in arguments(value).into_iter().enumerate() {
            let Some(id) = self.buffers_in(argument).next() else { continue };
            let (buffer, parameter) = (&self.wrapper.buffers[id], parameters.get(index).copied().unwrap_or_default());
            let has_value = buffer.input.is_some() || buffer.last_writer.is_some() || parameter.starts_with("in_ptr");
            if has_value {
                call.reads.push(id);
            } else if !parameter.starts_with("out_ptr") {
                call.reads.extend(buffer.reuses);
            }
            if !has_value || parameter.contains("out_ptr") {
                call.writes.push(id);
            } else if call.callee == Callee::Template && parameter.starts_with("arg_") {
                call.operands.push(id);
            }
        }
        call
    }

    fn buffers_in(&self, expression: &str) -> impl Iterator<Item = usize> {
        variables(expression).filter_map(|name| self.variables.get(name).copied())
    }

    fn define(&mut self, name: &'a str, buffer: Buffer) -> usize {
        let (id, number) =
            (self.wrapper.buffers.len(), name.strip_prefix("buf").and_then(|number| number.parse().ok()));
        self.wrapper.buffers.push(Buffer { number, ..buffer });
        self.variables.insert(name, id);
        id
    }
}

fn new_call(callee: Callee) -> KernelCall {
    let (operands, reads, writes) = Default::default();
    KernelCall { callee, line: 0, first_line: 0, operands, reads, writes, is_one_norm: false }
}

/// `operators` is the end of a comment, such as `aten.view, aten.native_layer_norm]`.
fn is_one_norm(operators: &str) -> bool {
    let mut computing = operators.trim_end_matches(']').split(", ").map(operator).filter(|op| !is_trivial(op));
    let first = computing.next().unwrap_or_default().trim_end_matches("_backward");
    first.contains("_norm") && computing.all(|op| op.trim_end_matches("_backward") == first)
}

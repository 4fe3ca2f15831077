//! Finds the module of a fusion from the HLO of its instructions.

use super::op_name::Scopes;

/// These take no time. XLA merges equal ones from all over the program, and keeps the name of any one.
const FREE: [&str; 8] =
    ["parameter", "constant", "broadcast", "bitcast", "reshape", "iota", "tuple", "get-tuple-element"];
/// What is fused with one of these takes little time beside it.
const MATMULS: [&str; 4] = ["dot", "ragged-dot", "scaled-dot", "convolution"];

/// The innermost module that has all of the instructions. `None` if none of them has a name.
pub fn scopes(hlo: &str) -> Option<Scopes<'_>> {
    let instructions = hlo.lines().filter_map(opcode_and_name);
    // The instructions of a reduction's own computation have only the op's name.
    let mut named = Vec::from_iter(instructions.filter(|[opcode, name]| !FREE.contains(opcode) && name.contains('/')));
    if named.iter().any(|[opcode, _]| MATMULS.contains(opcode)) {
        named.retain(|[opcode, _]| MATMULS.contains(opcode));
    }
    // An instruction that was made from several has their names with semicolons between them.
    let all = named.iter().flat_map(|[_, names]| names.split(';')).map(Scopes::of_op);
    let (outside, inside): (Vec<_>, Vec<_>) = all.partition(|scopes| scopes.names.is_empty());
    // The last op of a gradient may be fused into the optimizer's update, and the first of the loss into the model.
    let most = if outside.len() > inside.len() { outside } else { inside };
    most.into_iter().reduce(|shared, scopes| shared.shared_with(&scopes))
}

/// From `add.1 = f32[8]{0} add(a, b), metadata={op_name="jit(f)/add"}`. The shape of a tuple has spaces and brackets too.
fn opcode_and_name(line: &str) -> Option<[&str; 2]> {
    let (instruction, name) = line.split_once(" = ")?.1.split_once("op_name=\"")?;
    let is_opcode =
        |word: &&str| !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
    let opcode = instruction.split(' ').filter_map(|word| Some(word.split_once('(')?.0)).find(is_opcode)?;
    Some([opcode, name.split_once('"')?.0])
}

//! Finds the module of a fusion from the HLO of its instructions.

use std::sync::LazyLock;

use regex::Regex;

use super::op_name::Scopes;

/// `add.1 = f32[8]{0} add(a, b), metadata={op_name="jit(f)/add"}`, as its opcode and its name.
static INSTRUCTION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#" = .*? ([a-z][a-z-]*)\(.*?op_name="([^"\n]*)""#).expect("a valid pattern"));
/// These take no time. XLA merges equal ones from all over the program, and keeps the name of any one.
const FREE: [&str; 8] =
    ["parameter", "constant", "broadcast", "bitcast", "reshape", "iota", "tuple", "get-tuple-element"];
/// What is fused with one of these takes little time beside it.
const MATMULS: [&str; 4] = ["dot", "ragged-dot", "scaled-dot", "convolution"];

/// The innermost module that has all of the instructions. `None` if none of them has a name.
pub fn scopes(hlo: &str) -> Option<Scopes<'_>> {
    let instructions = INSTRUCTION.captures_iter(hlo).map(|found| found.extract().1);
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

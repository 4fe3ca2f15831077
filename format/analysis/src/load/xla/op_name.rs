//! Reads the modules out of the name that JAX gives an op, such as `jit(step)/transpose(jvp(LM))/Block_0/up/dot_general`.

/// `jit(f)` names a function. Any other wrapper, such as `jvp(LM)`, has scopes inside it.
const FUNCTIONS: [&str; 6] = ["jit", "pjit", "pmap", "xla_call", "xla_pmap", "xmap"];
/// The scopes that JAX adds for its own constructs.
const CONSTRUCTS: &str = "while body cond body_pred scan checkpoint remat remat2 rematted_computation closed_call \
    core_call custom_jvp_call custom_vjp_call custom_vjp_call_jaxpr custom_lin shard_map shmap_body jit pjit";
/// These tell whether a name that was cut short ends in an op or in a module.
const PRIMITIVES: &str = "abs add add_any all_gather all_to_all and argmax argmin broadcast_in_dim clamp concatenate \
    conv_general_dilated convert_element_type copy cos cumsum div dot_general dynamic_slice dynamic_update_slice eq erf \
    erf_inv exp exp2 expm1 floor gather ge gt integer_pow iota le log log1p logistic lt max min mul ne neg not or pad \
    pallas_call pow ppermute psum random_bits reduce reduce_and reduce_max reduce_min reduce_or reduce_precision \
    reduce_scatter reduce_sum reduce_window_max reduce_window_sum rem reshape rev rsqrt scatter scatter-add select_n \
    select_and_scatter_add sign sin slice sort split sqrt square squeeze sub tanh threefry2x32 top_k transpose xor";
/// Far more transforms than a program stacks.
const MAX_DEPTH: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Scopes<'a> {
    /// Modules and `jax.named_scope`s, outermost first.
    pub names: Vec<&'a str>,
    pub backward: bool,
}

impl<'a> Scopes<'a> {
    /// From a whole name, whose last part is the op.
    pub fn of_op(name: &'a str) -> Self {
        let mut parts = parts(name);
        parts.pop_if(|last| unwrapped(last).is_none());
        Self::of_parts(parts)
    }

    /// From the start that the names of several ops share, which may be all of one.
    pub fn of_prefix(name: &'a str) -> Self {
        let mut parts = parts(name);
        let is_op = |last: &str| last.ends_with(']') || PRIMITIVES.split_whitespace().any(|known| known == last);
        parts.pop_if(|last| is_op(last));
        Self::of_parts(parts)
    }

    fn of_parts(parts: Vec<&'a str>) -> Self {
        let mut scopes = Self::default();
        parts.into_iter().for_each(|part| scopes.add(part, 0));
        scopes
    }

    fn add(&mut self, part: &'a str, depth: usize) {
        if let Some((wrapper, inner)) = unwrapped(part) {
            self.backward |= wrapper == "transpose";
            if !FUNCTIONS.contains(&wrapper) && depth < MAX_DEPTH {
                let inner = parts(inner);
                // The backward of a checkpointed module has the whole path a second time.
                if !inner.is_empty() && inner.first() == self.names.first() {
                    self.names.clear();
                }
                inner.into_iter().for_each(|part| self.add(part, depth + 1));
            }
            return;
        }
        let is_construct = CONSTRUCTS.split_whitespace().any(|known| known == part)
            || part.starts_with("branch_") && part.ends_with("_fun");
        // Flax names a module's other methods `module.method`, Haiku `~method`, and an einsum has its subscripts.
        let is_method =
            self.names.last().and_then(|last| part.strip_prefix(last)).is_some_and(|rest| rest.starts_with('.'));
        if !is_construct && !is_method && !part.starts_with('~') && !part.contains("->") {
            self.names.push(part);
        }
    }

    /// The innermost module that has both. It is backward if either is, as a backward kernel may recompute.
    pub fn shared_with(mut self, other: &Self) -> Self {
        self.names.truncate(self.names.iter().zip(&other.names).take_while(|(ours, theirs)| ours == theirs).count());
        Self { backward: self.backward || other.backward, ..self }
    }
}

/// `wrapper(inner)`
fn unwrapped(part: &str) -> Option<(&str, &str)> {
    let (wrapper, inner) = part.strip_suffix(')')?.split_once('(')?;
    wrapper.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_').then_some((wrapper, inner))
}

/// Splits at each `/` that is not in brackets.
fn parts(name: &str) -> Vec<&str> {
    let mut depth = 0usize;
    let parts = name.split(|character| {
        match character {
            '(' | '[' => depth += 1,
            ')' | ']' => depth = depth.saturating_sub(1),
            _ => {}
        }
        character == '/' && depth == 0
    });
    parts.filter(|part| !part.is_empty()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_modules_are_left() {
        for (name, path, backward) in [
            ("jit(step)/jvp(LM)/Block_0/attn/...qhd,...khd->...hqk/dot_general", "LM/Block_0/attn", false),
            ("jit(step)/transpose(jvp(LM))/Embed_0/jit(_take)/scatter-add", "LM/Embed_0", true),
            ("jit(step)/jit(main)/transpose(jvp(jit(loss)))/transpose[permutation=(1, 0)]", "", true),
            ("jit(step)/jvp(LM)/attn/transpose", "LM/attn", false),
            ("jit(f)/vmap(jvp(a/b))/while/body/cond/branch_1_fun/c/c.project/mul", "a/b/c", false),
            ("jit(f)/transpose(jvp(LM))/h/jvp(LM)/h/checkpoint/rematted_computation/up/add", "LM/h/up", true),
            ("pmap(f)/mlp/~/linear_0/add", "mlp/linear_0", false),
        ] {
            let scopes = Scopes::of_op(name);
            assert_eq!((scopes.names.join("/").as_str(), scopes.backward), (path, backward), "{name}");
            assert_eq!(Scopes::of_prefix(name), scopes);
        }
        assert_eq!(Scopes::of_prefix("jit(step)/jvp(LM)/attn/key").names, ["LM", "attn", "key"]);
    }
}

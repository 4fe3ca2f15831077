//! The little of Python's syntax that generated code needs.

/// Each character outside a quoted text, with its offset.
fn unquoted(text: &str) -> impl Iterator<Item = (usize, u8)> {
    let mut quote = None;
    text.bytes().enumerate().filter(move |(_, byte)| {
        let was_quoted = quote.is_some();
        match quote {
            Some(open) if open == *byte => quote = None,
            None if matches!(byte, b'"' | b'\'') => quote = Some(*byte),
            _ => {}
        }
        !was_quoted && quote.is_none()
    })
}

/// What stands between the first parenthesis and the one that closes it, split at its own commas.
pub fn arguments(text: &str) -> Vec<&str> {
    let Some((_, text)) = text.split_once('(') else { return Vec::new() };
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    for (at, byte) in unquoted(text) {
        match byte {
            b'(' | b'[' | b'{' => depth += 1,
            b',' | b')' if depth == 0 => {
                parts.extend(Some(text[start..at].trim()).filter(|part| !part.is_empty()));
                start = at + 1;
                if byte == b')' {
                    break;
                }
            }
            b')' | b']' | b'}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    parts
}

/// The variables that an expression reads. Attributes and the names of keyword arguments are not among them.
pub fn variables(text: &str) -> impl Iterator<Item = &str> {
    let is_letter = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    unquoted(text).filter_map(move |(at, byte)| {
        let follows_name = text.as_bytes()[..at].last().is_some_and(|before| is_letter(*before) || *before == b'.');
        if follows_name || !is_letter(byte) || byte.is_ascii_digit() {
            return None;
        }
        let (name, rest) = text[at..].split_at(text[at..].bytes().take_while(|byte| is_letter(*byte)).count());
        (!rest.strip_prefix(' ').unwrap_or(rest).starts_with('=')).then_some(name)
    })
}

/// The name of the operator that a dotted path calls, without its overload: `mm` for `torch.ops.aten.mm.default`.
pub fn operator(callee: &str) -> &str {
    let in_namespace = callee.strip_prefix("torch.ops.").or(Some(callee).filter(|it| it.starts_with("aten.")));
    in_namespace.and_then(|path| path.split('.').nth(1)).or(callee.rsplit('.').next()).unwrap_or(callee)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_and_quoted_commas_do_not_split() {
        assert_eq!(arguments("f(a, g(b, (1, 2)), 'x,)', out=c, ); h(d)"), ["a", "g(b, (1, 2))", "'x,)'", "out=c"]);
    }

    #[test]
    fn attributes_keywords_and_texts_are_no_variables() {
        let found = variables("ops.view(view, [s0, 1e5], 'log', dtype = torch.log, out=buf1)");
        assert_eq!(Vec::from_iter(found), ["ops", "view", "s0", "torch", "buf1"]);
    }
}

//! Compiles the built-in patterns for the names of kernels and ranges.

use regex::{Regex, RegexSet};

/// Unicode's `\w` and `\d` have hundreds of ranges, and compiling them would take most of a small report's time.
/// So `\d` is an ASCII digit here, and `\w` is an ASCII word character or any character outside ASCII.
fn with_small_classes(pattern: &str) -> String {
    pattern.replace(r"\w", "[[:word:][:^ascii:]]").replace(r"\d", "[0-9]")
}

pub fn compile(pattern: &str) -> Regex {
    Regex::new(&with_small_classes(pattern)).expect("a valid pattern")
}

pub fn compile_set(patterns: impl Iterator<Item = String>) -> RegexSet {
    RegexSet::new(patterns.map(|pattern| with_small_classes(&pattern))).expect("valid patterns")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_word_may_have_letters_outside_ascii() {
        let found = super::compile(r"([\w.]+)<(\d+)").captures("void größe.名前<12>").expect("a match");
        assert_eq!(found.extract().1, ["größe.名前", "12"]);
    }
}

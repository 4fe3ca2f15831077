//! Shortens a JSON object until it fits in a number of bytes, and records in it what was left out.

use std::cmp::Reverse;
use std::io;

use serde_json::{Map, Value, json};

use super::json::encode;

/// Enough for the summary's keys and numbers when every list is empty and every string is as short as it gets.
pub const MIN_BOUND_BYTES: usize = 4096;

const NAME_CHARS: usize = 160;
/// Strings are cut further only once lists are down to this many items.
const FEW_ITEMS: usize = 3;
/// The values of these keys are sentences, and may be four times as long as names.
const SENTENCE_KEYS: [&str; 3] = ["message", "finding", "action"];
/// These lists are not in order of importance, so a shortened one keeps the rows with the highest value of a key.
const RANKED_BY: [(&str, &str); 4] =
    [("layers", "self_ns"), ("ranks", "late_ns"), ("processes", "kernel_ns"), ("memory.failures", "time_ns")];

/// Returns the object with the added key `truncated`, on one line that has at most `max_bytes` with its line break.
pub fn fit(object: &Value, max_bytes: usize) -> io::Result<Vec<u8>> {
    let attempt = |(max_items, max_chars)| {
        let mut cut = Cut { max_items, max_chars, omitted: Map::new(), shortened: 0 };
        let mut shortened = cut.copy(object, "");
        let is_cut = cut.shortened > 0 || !cut.omitted.is_empty();
        shortened["truncated"] =
            json!(is_cut.then(|| json!({"omitted": cut.omitted, "shortened_strings": cut.shortened})));
        let mut text = Vec::new();
        encode(&shortened, &mut text).ok()?;
        text.push(b'\n');
        (text.len() <= max_bytes).then_some(text)
    };
    // The lists grow by an eighth at a time, so that no attempt is much larger than the bound.
    let lengths =
        std::iter::successors(Some(FEW_ITEMS), |items| (*items < max_bytes).then(|| items + items.div_ceil(8)));
    let last_resorts = [(FEW_ITEMS, 80), (2, 80), (1, 80), (1, 40), (0, 40), (0, 16)];
    attempt((usize::MAX, usize::MAX))
        .or_else(|| lengths.map_while(|items| attempt((items, NAME_CHARS))).last())
        .or_else(|| last_resorts.into_iter().find_map(attempt))
        .ok_or_else(|| io::Error::other(format!("it does not fit in {max_bytes} bytes")))
}

struct Cut {
    max_items: usize,
    max_chars: usize,
    /// How many items were left out of each list, by its path.
    omitted: Map<String, Value>,
    shortened: usize,
}

impl Cut {
    /// `path` has the keys that lead to the value, with dots between them.
    fn copy(&mut self, value: &Value, path: &str) -> Value {
        match value {
            Value::Object(members) => {
                let dot = if path.is_empty() { "" } else { "." };
                members
                    .iter()
                    .map(|(key, value)| (key.clone(), self.copy(value, &format!("{path}{dot}{key}"))))
                    .collect()
            }
            Value::Array(items) => self.keep(items, path).into_iter().map(|item| self.copy(item, path)).collect(),
            Value::String(text) => self.shorten(text, path).into(),
            other => other.clone(),
        }
    }

    fn keep<'v>(&mut self, items: &'v [Value], path: &str) -> Vec<&'v Value> {
        let mut kept = Vec::from_iter(items);
        if items.len() > self.max_items {
            if let Some((_, key)) = RANKED_BY.iter().find(|(list, _)| *list == path) {
                kept.sort_by_cached_key(|row| Reverse(row[key].as_i64()));
            }
            kept.truncate(self.max_items);
            let earlier = self.omitted.get(path).and_then(Value::as_u64).unwrap_or(0);
            self.omitted.insert(path.to_owned(), json!(earlier + (items.len() - kept.len()) as u64));
        }
        kept
    }

    /// Cuts out the middle, because a path ends in its file name and a note in what to try.
    fn shorten(&mut self, text: &str, path: &str) -> String {
        let is_sentence = path.rsplit('.').next().is_some_and(|key| SENTENCE_KEYS.contains(&key));
        let (limit, length) = (self.max_chars.saturating_mul(if is_sentence { 4 } else { 1 }), text.chars().count());
        if length <= limit {
            return text.to_owned();
        }
        self.shortened += 1;
        let tail = limit / 3;
        text.chars().take(limit - tail - 1).chain(['…']).chain(text.chars().skip(length - tail)).collect()
    }
}

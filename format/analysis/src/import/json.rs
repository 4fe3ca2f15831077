//! Reads JSON of any length a piece at a time, without copying.
//!
//! A strict parser will not do. Kineto writes `inf` and `N/A` for numbers, and leaves control characters, backslashes
//! and bytes that are not UTF-8 in its strings. Its times also have more digits than a float holds.

use std::borrow::Cow;
use std::io::{self, Read};

use super::text::Text;

/// The most that one event, or one value beside the events, may take.
const MAX_PIECE: usize = 16 << 20;
/// Within a piece. torch.profiler's have five levels.
const MAX_DEPTH: u32 = 64;
const FIRST_BUFFER: usize = 1 << 18;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// The bytes end before the value does.
    Short,
    Malformed,
    TooDeep,
}

/// Why a file was not read to its end.
pub enum Failure {
    /// What came before is good. The text completes "the file ...".
    Damaged(String),
    /// One value is past a limit. The text completes "the file has ...".
    TooLarge(String),
    Refused(io::Error),
}

pub struct Stream {
    text: Text,
    buffer: Vec<u8>,
    unread: std::ops::Range<usize>,
    /// How many bytes came before the buffer.
    passed: u64,
    /// Once there is no more to read, what that means for a piece that is not whole.
    ended: Option<String>,
}

const CUT_SHORT: &str = "is truncated";

impl Stream {
    pub fn new(text: Text) -> Self {
        Self { text, buffer: vec![0; FIRST_BUFFER], unread: 0..0, passed: 0, ended: None }
    }

    pub fn position(&self) -> u64 {
        self.text.position()
    }

    /// `parse` is run again with more bytes while it stops short, so it must have no effect until it has read all.
    pub fn piece<T>(&mut self, mut parse: impl FnMut(&mut Cursor) -> Result<T, Stop>) -> Result<T, Failure> {
        loop {
            let mut cursor = Cursor::new(&self.buffer[self.unread.clone()]);
            cursor.is_final = self.ended.is_some();
            let (first, blank) = (cursor.peek(), cursor.at);
            match first.and_then(|_| parse(&mut cursor)) {
                Ok(value) => {
                    self.unread.start += cursor.at;
                    return Ok(value);
                }
                Err(Stop::Short) => {
                    self.unread.start += blank;
                    self.refill()?;
                }
                Err(Stop::Malformed) => {
                    let at = self.passed + (self.unread.start + cursor.at) as u64;
                    return Err(Failure::Damaged(format!("is not valid JSON at byte {at}")));
                }
                Err(Stop::TooDeep) => {
                    return Err(Failure::TooLarge(format!("a value nested over {MAX_DEPTH} levels deep")));
                }
            }
        }
    }

    /// How many bytes of text have been parsed.
    pub fn offset(&self) -> u64 {
        self.passed + self.unread.start as u64
    }

    /// Skips to the first quote, brace or closing bracket that `accept` succeeds at, and stops before it.
    pub fn skip_until<T>(&mut self, mut accept: impl FnMut(&mut Cursor) -> Result<T, Stop>) -> io::Result<Option<T>> {
        loop {
            let next = self.buffer[self.unread.clone()].iter().position(|byte| b"\"{}]".contains(byte));
            self.unread.start += next.unwrap_or(self.unread.len());
            let outcome = match next {
                Some(_) => self.piece(|cursor| match accept(&mut cursor.clone()) {
                    Err(Stop::Short) => Err(Stop::Short),
                    outcome => Ok(outcome.ok()),
                }),
                None if self.ended.is_some() => return Ok(None),
                None => self.refill().map(|()| None),
            };
            match outcome {
                Ok(Some(found)) => return Ok(Some(found)),
                Err(Failure::Refused(error)) => return Err(error),
                _ => self.unread.start += usize::from(next.is_some()),
            }
        }
    }

    /// Only white space may be left. This is also what checks a gzip file's checksum.
    pub fn finish(&mut self) -> Result<(), Failure> {
        match self.piece(|cursor| cursor.peek().and(Err::<(), _>(Stop::Malformed))) {
            Err(Failure::Damaged(why)) if why == CUT_SHORT => Ok(()),
            other => other,
        }
    }

    fn refill(&mut self) -> Result<(), Failure> {
        if let Some(why) = &self.ended {
            return Err(Failure::Damaged(why.clone()));
        }
        self.buffer.copy_within(self.unread.clone(), 0);
        self.passed += self.unread.start as u64;
        self.unread = 0..self.unread.len();
        if self.unread.end == MAX_PIECE {
            return Err(Failure::TooLarge(format!("an event or other value of over {} MiB", MAX_PIECE >> 20)));
        }
        if self.unread.end == self.buffer.len() {
            self.buffer.resize(2 * self.buffer.len(), 0);
        }
        while self.unread.end < self.buffer.len() && self.ended.is_none() {
            match self.text.read(&mut self.buffer[self.unread.end..]) {
                Ok(0) => self.ended = Some(CUT_SHORT.to_owned()),
                Ok(count) => self.unread.end += count,
                Err(error) => match error.kind() {
                    io::ErrorKind::Interrupted => {}
                    io::ErrorKind::UnexpectedEof => self.ended = Some(format!("{CUT_SHORT} in its gzip stream")),
                    io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => {
                        self.ended = Some(format!("has a damaged gzip stream ({error})"));
                    }
                    _ => return Err(Failure::Refused(error)),
                },
            }
        }
        Ok(())
    }
}

pub fn past_limit(what: &str) -> io::Error {
    io::Error::other(format!(
        "it has {what}, which exceeds kerntap's limit\ntry: the unmodified file that torch.profiler wrote"
    ))
}

#[derive(Clone)]
pub struct Cursor<'a> {
    bytes: &'a [u8],
    at: usize,
    /// No more bytes will follow these.
    is_final: bool,
    /// A key that makes any object malformed that is skipped as a value.
    pub forbidden_key: Option<&'static [u8]>,
}

/// The bytes of one value. Empty for one that is absent.
#[derive(Clone, Copy, Default)]
pub struct Value<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0, is_final: false, forbidden_key: None }
    }

    /// Whether only white space is left of the file.
    pub fn is_at_end(&mut self) -> Result<bool, Stop> {
        match self.peek() {
            Err(_) if self.is_final => Ok(true),
            next => next.map(|_| false),
        }
    }

    /// The next byte that is not white space.
    #[inline]
    pub fn peek(&mut self) -> Result<u8, Stop> {
        loop {
            match *self.bytes.get(self.at).ok_or(Stop::Short)? {
                b' ' | b'\n' | b'\r' | b'\t' => self.at += 1,
                byte => return Ok(byte),
            }
        }
    }

    #[inline]
    pub fn eat(&mut self, byte: u8) -> Result<bool, Stop> {
        let is_next = self.peek()? == byte;
        self.at += usize::from(is_next);
        Ok(is_next)
    }

    /// Whether an array or object has another item, or else `close`. Kineto may leave a comma before that.
    #[inline]
    pub fn has_more(&mut self, close: u8) -> Result<bool, Stop> {
        self.eat(b',')?;
        Ok(!self.eat(close)?)
    }

    /// With its colon.
    #[inline]
    pub fn key(&mut self) -> Result<&'a [u8], Stop> {
        if self.peek()? != b'"' {
            return Err(Stop::Malformed);
        }
        let key = self.string()?;
        if self.eat(b':')? { Ok(key) } else { Err(Stop::Malformed) }
    }

    /// `field` must read the value of each key. What is not an object has no keys.
    #[inline]
    pub fn object(&mut self, mut field: impl FnMut(&'a [u8], &mut Self) -> Result<(), Stop>) -> Result<(), Stop> {
        if !self.eat(b'{')? {
            return self.value().map(drop);
        }
        while self.has_more(b'}')? {
            field(self.key()?, self)?;
        }
        Ok(())
    }

    #[inline]
    pub fn value(&mut self) -> Result<Value<'a>, Stop> {
        self.peek()?;
        let start = self.at;
        self.skip(0)?;
        Ok(Value(&self.bytes[start..self.at]))
    }

    #[inline]
    fn skip(&mut self, depth: u32) -> Result<(), Stop> {
        match self.peek()? {
            b'"' => self.string().map(drop),
            open @ (b'[' | b'{') => self.skip_items(open, depth + 1),
            _ => {
                let is_word = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'-' | b'+' | b'/');
                let length = self.bytes[self.at..].iter().position(|byte| !is_word(byte)).ok_or(Stop::Short)?;
                self.at += length;
                if length == 0 { Err(Stop::Malformed) } else { Ok(()) }
            }
        }
    }

    fn skip_items(&mut self, open: u8, depth: u32) -> Result<(), Stop> {
        if depth > MAX_DEPTH {
            return Err(Stop::TooDeep);
        }
        self.at += 1;
        while self.has_more(if open == b'[' { b']' } else { b'}' })? {
            if open == b'{' && Some(self.key()?) == self.forbidden_key {
                return Err(Stop::Malformed);
            }
            self.skip(depth)?;
        }
        Ok(())
    }

    /// From the opening quote. Gives what is between the quotes.
    #[inline]
    fn string(&mut self) -> Result<&'a [u8], Stop> {
        let (start, mut at) = (self.at + 1, self.at + 1);
        loop {
            at += self.bytes.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)).ok_or(Stop::Short)?;
            if self.bytes[at] == b'"' {
                self.at = at + 1;
                return Ok(&self.bytes[start..at]);
            }
            at += 2;
        }
    }
}

impl<'a> Value<'a> {
    /// A string's bytes as they are written, or any other value's.
    #[inline]
    pub fn bare(self) -> &'a [u8] {
        if let [b'"', inside @ .., b'"'] = self.0 { inside } else { self.0 }
    }

    pub fn text(self) -> Cow<'a, [u8]> {
        let bare = self.bare();
        if memchr::memchr(b'\\', bare).is_none() { bare.into() } else { unescape(bare).into() }
    }

    /// A whole number that fits, in quotes or not.
    #[inline]
    pub fn number<T: TryFrom<i64>>(self) -> Option<T> {
        self.scaled(0)?.try_into().ok()
    }

    /// The number times ten to the `power`, rounded, without passing through a float.
    pub fn scaled(self, power: i32) -> Option<i64> {
        let (sign, bare) = self.bare().strip_prefix(b"-").map_or((1, self.bare()), |rest| (-1, rest));
        let (mut digits, mut power, mut in_fraction) = (0u128, power, false);
        bare.first().filter(|first| first.is_ascii_digit())?;
        for (index, byte) in bare.iter().enumerate() {
            match byte {
                b'0'..=b'9' if digits < 1 << 100 => {
                    digits = digits * 10 + u128::from(byte - b'0');
                    power -= i32::from(in_fraction);
                }
                b'0'..=b'9' => power += i32::from(!in_fraction),
                b'.' if !in_fraction => in_fraction = true,
                b'e' | b'E' => {
                    power = power.checked_add(str::from_utf8(&bare[index + 1..]).ok()?.parse().ok()?)?;
                    break;
                }
                _ => return None,
            }
        }
        let unit = 10u128.checked_pow(power.unsigned_abs());
        let whole =
            if power < 0 { unit.map_or(0, |unit| (digits + unit / 2) / unit) } else { digits.checked_mul(unit?)? };
        Some(sign * i64::try_from(whole).ok()?)
    }

    /// None unless it is an array.
    pub fn items(self) -> impl Iterator<Item = Self> {
        let mut cursor = Cursor::new(self.0.strip_prefix(b"[").unwrap_or_default());
        std::iter::from_fn(move || cursor.has_more(b']').ok()?.then(|| cursor.value().ok())?).fuse()
    }

    pub fn get(self, wanted: &str) -> Self {
        let mut found = Self::default();
        let _ = Cursor::new(self.0).object(|key, cursor| {
            cursor.value().map(|value| found = if key == wanted.as_bytes() { value } else { found })
        });
        found
    }
}

/// An escape that JSON does not have, as in a Windows path, and half a surrogate pair stay as they are written.
fn unescape(mut rest: &[u8]) -> Vec<u8> {
    let unit = |bytes: &[u8]| u16::from_str_radix(str::from_utf8(bytes.strip_prefix(b"\\u")?.get(..4)?).ok()?, 16).ok();
    let mut out = Vec::with_capacity(rest.len());
    while let Some(at) = memchr::memchr(b'\\', rest) {
        out.extend_from_slice(&rest[..at]);
        rest = &rest[at..];
        let short = rest.get(1).and_then(|letter| b"\"\\/bfnrt".iter().position(|known| known == letter));
        let units = rest.chunks(6).take(2).map_while(unit);
        let (character, length) = match (short, char::decode_utf16(units).next()) {
            (Some(index), _) => (char::from(b"\"\\/\x08\x0c\n\r\t"[index]), 2),
            (_, Some(Ok(character))) => (character, 6 * character.len_utf16()),
            _ => ('\\', 1),
        };
        out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        rest = &rest[length..];
    }
    out.extend_from_slice(rest);
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_every_digit() {
        for (text, nanos) in [
            ("1712195495523776.527", Some(1_712_195_495_523_776_527)),
            ("\"12\"", Some(12_000)),
            ("1.5e3", Some(1_500_000)),
            ("-0.0015", Some(-2)),
            ("2.56699999999999999999999999999999999999999999", Some(2567)),
            ("1e-400", Some(0)),
            ("1e400", None),
            ("99999999999999999999", None),
            ("inf", None),
            ("", None),
        ] {
            assert_eq!(Value(text.as_bytes()).scaled(3), nanos, "{text}");
        }
    }

    #[test]
    fn escapes_agree_with_json_and_the_rest_stays() {
        let text = Value(br#""a\"\\\/\n\u00e9\ud83d\ude00 \ud83d! C:\Users \u12""#).text();
        assert_eq!(str::from_utf8(&text), Ok("a\"\\/\né😀 \\ud83d! C:\\Users \\u12"));
    }

    #[test]
    fn every_prefix_of_a_value_is_short() {
        let whole = br#"{"a": [1, inf, N/A, {"b\"": "\\"}], "c": null,}"#;
        for length in 0..whole.len() {
            assert_eq!(Cursor::new(&whole[..length]).value().err(), Some(Stop::Short), "{length}");
        }
        assert_eq!(Cursor::new(whole).value().map(|value| value.get("a").items().count()), Ok(4));
    }
}

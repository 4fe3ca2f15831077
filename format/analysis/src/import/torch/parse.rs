//! Walks the file's events and the fields beside them, and finds its way back in after a malformed one.

use super::event::Event;
use super::gather::Gathered;
use crate::import::json::{Cursor, Failure, Stop, Stream, past_limit};
use crate::import::texts;

/// An event starts with one of these keys, in whatever order they were written.
const EVENT_KEYS: [&str; 11] = ["ph", "cat", "name", "pid", "tid", "ts", "dur", "args", "id", "s", "bp"];
/// The fields beside the events that are worth finding again after damage.
const FILE_KEYS: [&str; 9] = [
    "traceEvents",
    "traceName",
    "baseTimeNanoseconds",
    "host_name",
    "cuda_driver_version",
    "deviceProperties",
    "computeProperties",
    "distributedInfo",
    "kerntap",
];

/// What was left out for being malformed.
#[derive(Default)]
pub struct Skipped {
    pub events: u64,
    /// Malformed stretches outside the list of events.
    pub fields: u64,
    pub first_byte: Option<u64>,
}

/// What the parser expects next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Events,
    Fields,
    End,
}

pub struct Parser<'a> {
    stream: Stream,
    progress: &'a mut dyn FnMut(u64),
    pub gathered: Gathered,
    pub skipped: Skipped,
}

impl<'a> Parser<'a> {
    pub fn new(stream: Stream, progress: &'a mut dyn FnMut(u64)) -> Self {
        Self { stream, progress, gathered: Gathered::default(), skipped: Skipped::default() }
    }

    pub fn run(&mut self) -> Result<(), Failure> {
        let is_bare_array = self.stream.piece(|cursor| Ok(cursor.eat(b'[')? || !cursor.eat(b'{')?))?;
        let mut state = if is_bare_array { State::Events } else { State::Fields };
        loop {
            let next = match state {
                State::Events => self.events().map(|()| if is_bare_array { State::End } else { State::Fields }),
                State::Fields => self.fields(),
                State::End => match self.stream.finish() {
                    Ok(()) => return Ok(()),
                    Err(failure) => Err(failure),
                },
            };
            state = next.or_else(|failure| self.recover(state, failure))?;
        }
    }

    fn fields(&mut self) -> Result<State, Failure> {
        while self.stream.piece(|cursor| cursor.has_more(b'}'))? {
            let key = self.stream.piece(|cursor| cursor.key().map(<[u8]>::to_vec))?;
            if key == b"traceEvents" && self.stream.piece(|cursor| cursor.eat(b'['))? {
                return Ok(State::Events);
            }
            self.stream.piece(|cursor| cursor.value().map(|value| self.gathered.add_field(&key, value)))?;
        }
        Ok(State::End)
    }

    fn events(&mut self) -> Result<(), Failure> {
        let mut position = 0;
        while self.stream.piece(|cursor| cursor.has_more(b']'))? {
            self.stream.piece(|cursor| {
                let mut event = Event::default();
                event.read(cursor).map(|()| self.gathered.add(&event))
            })?;
            if self.gathered.texts.is_past_limit() {
                let what = format!("over {} MiB of distinct names and shapes", texts::MAX_BYTES >> 20);
                return Err(Failure::Refused(past_limit(&what)));
            }
            if position != self.stream.position() {
                position = self.stream.position();
                (self.progress)(position);
            }
        }
        Ok(())
    }

    /// Skips to the next whole event or known field. If there is none, the failure stands.
    ///
    /// The search starts inside the piece that failed, because an unclosed quote or bracket swallows what follows it.
    fn recover(&mut self, state: State, failure: Failure) -> Result<State, Failure> {
        if let Failure::Refused(_) = failure {
            return Err(failure);
        }
        let byte = self.stream.offset();
        // Every event has one `ph` key, so these keys count the events that are skipped.
        let mut events = 0;
        let found = self.stream.skip_until(|cursor| {
            let next = resumes(cursor.clone(), state);
            if next == Err(Stop::Malformed) && cursor.key()? == b"ph" {
                events += 1;
            }
            next
        });
        let next = match found {
            Ok(Some(next)) => next,
            Err(error) if !matches!(failure, Failure::TooLarge(_)) => return Err(Failure::Refused(error)),
            _ => return Err(failure),
        };
        if next == State::End {
            self.stream.piece(|cursor| cursor.eat(b']'))?;
            // A bare array has no closing brace.
            let _ = self.stream.piece(|cursor| cursor.eat(b'}'));
        }
        self.skipped.first_byte.get_or_insert(byte);
        match state {
            State::Events => self.skipped.events += events.max(1),
            _ if events > 0 => self.skipped.events += events,
            _ => self.skipped.fields += 1,
        }
        Ok(next)
    }
}

/// The state in which parsing can go on at the cursor, after a failure in `failed`.
fn resumes(mut cursor: Cursor, failed: State) -> Result<State, Stop> {
    let is_among = |keys: &[&str], key: &[u8]| keys.iter().any(|known| known.as_bytes() == key);
    let found = match cursor.peek()? {
        b'"' => is_among(&FILE_KEYS, cursor.key()?).then_some(State::Fields),
        b'{' => {
            let (mut inside, mut event) = (cursor.clone(), Event::default());
            if inside.eat(b'{')? && is_among(&EVENT_KEYS, inside.key()?) {
                event.read(&mut cursor)?;
            }
            (!event.head.phase.0.is_empty()).then_some(State::Events)
        }
        b']' if failed == State::Events => {
            cursor.eat(b']')?;
            (cursor.is_at_end()? || cursor.eat(b'}')? && cursor.is_at_end()?).then_some(State::End)
        }
        b'}' if failed == State::Fields => (cursor.eat(b'}')? && cursor.is_at_end()?).then_some(State::End),
        _ => None,
    };
    found.ok_or(Stop::Malformed)
}

//! Records the payload of a range. Each distinct pair of a name and a payload is sent once, as a text of its own, so a
//! range that repeats costs one more hash and takes no more room in the trace.

use std::borrow::Cow;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use kerntap_trace::{PayloadSchema, RangePayload, Record, Text, TextId};

use super::message::{Attributes, Domain, Message, Registered};
use super::schemas::{self, Schema};
use crate::key::Key;
use crate::sink::Sink;

/// A longer string is cut. XLA's hold the HLO of a fusion, or of a whole loop.
const MAX_STRING_BYTES: usize = 16 << 10;
/// The payloads of one schema may all differ, as with a request's number. Beyond this many, ranges have only names.
const MAX_PAYLOADS: u32 = 1 << 17;

/// `nvtxPayloadData_t`.
#[repr(C)]
pub struct PayloadData {
    schema_id: u64,
    size: usize,
    payload: *const u8,
}

pub struct Payload<'a> {
    schema: &'static Schema,
    bytes: Cow<'a, [u8]>,
}

impl<'a> Payload<'a> {
    /// The first of the payloads, if its schema is known.
    ///
    /// # Safety
    /// `data` is null, or a list of `count` payloads that live for `'a`.
    #[inline]
    pub unsafe fn first(domain: Domain, data: *const PayloadData, count: usize) -> Option<Self> {
        // SAFETY: the caller's promise.
        let data = unsafe { if count == 0 { None } else { data.as_ref() } }?;
        let schema = schemas::find(domain, data.schema_id).filter(|_| !data.payload.is_null())?;
        let needed = schema.fields.iter().map(|field| field.range().end).max()?;
        // SAFETY: the payload has `size` bytes. A size of -1 stands for the schema's, which covers its fields.
        let bytes = unsafe { std::slice::from_raw_parts(data.payload, needed.min(data.size)) };
        Some(Self { schema, bytes: bytes.into() })
    }

    /// # Safety
    /// `event` is null, or attributes whose payloads live for `'a`.
    #[inline]
    pub unsafe fn of(domain: Domain, event: *const Attributes) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            let (data, count) = event.as_ref()?.payload_list()?;
            Self::first(domain, data.cast(), count)
        }
    }

    pub fn to_owned(&self) -> Payload<'static> {
        Payload { schema: self.schema, bytes: self.bytes.to_vec().into() }
    }

    /// The text that stands for the name with this payload. `None` if it could not be defined.
    #[inline]
    pub fn intern(&self, sink: &Sink, name: &Message) -> Option<TextId> {
        let start = Key::of((name.key().unwrap_or_else(|| Key::of(name.bytes())), std::ptr::from_ref(self.schema)));
        // Equal strings have the same handle, so they need not be read.
        let key = self.schema.fields.iter().fold(start, |key, field| Key::of((key, field.read(&self.bytes))));
        sink.ids.find(key).map(TextId).or_else(|| self.define(sink, name, key))
    }

    #[cold]
    fn define(&self, sink: &Sink, name: &Message, key: Key) -> Option<TextId> {
        static DEFINED: AtomicU32 = AtomicU32::new(0);
        DEFINED.fetch_update(Relaxed, Relaxed, |count| (count < MAX_PAYLOADS).then_some(count + 1)).ok()?;
        let (mut bytes, mut strings) = (vec![0; self.bytes.len()], Vec::new());
        for field in &self.schema.fields {
            let Some(value) = field.read(&self.bytes) else { continue };
            if !field.is_string {
                bytes[field.range()].copy_from_slice(&self.bytes[field.range()]);
            } else if let Some(string) = Registered::of_handle(value as usize) {
                strings.push((field.entry, sink.intern(cut(Message::Registered(string).bytes()))?));
            }
        }
        let (schema, text, name) = (self.define_schema(sink)?, TextId(sink.ids.fresh()), cut(name.bytes()));
        sink.define(Record::Text(Text { id: text, bytes: name.to_vec() }), name.len())?;
        let size = bytes.len() + size_of_val(&strings[..]);
        sink.define(Record::RangePayload(RangePayload { text, schema, bytes, strings }), size)?;
        sink.ids.publish(key, text.0);
        Some(text)
    }

    fn define_schema(&self, sink: &Sink) -> Option<u32> {
        let key = Key::of(("schema", std::ptr::from_ref(self.schema)));
        sink.ids.find(key).or_else(|| {
            let record = PayloadSchema { id: sink.ids.fresh(), ..self.schema.record.clone() };
            let (id, size) = (record.id, record.entries.iter().map(|entry| entry.name.len()).sum());
            sink.define(Record::PayloadSchema(record), size)?;
            sink.ids.publish(key, id);
            Some(id)
        })
    }
}

fn cut(text: &[u8]) -> &[u8] {
    &text[..text.len().min(MAX_STRING_BYTES)]
}

//! Reads the payloads of NVTX ranges by their schemas, so that their fields can be asked for by name.

use foldhash::HashMap;
use kerntap_trace::{PayloadField, PayloadSchema, RangePayload, TextId};

use crate::NameId;

/// More than the library records.
const MAX_ENTRIES: usize = 256;

#[derive(Default)]
pub struct Payloads {
    schemas: HashMap<u32, (PayloadSchema, Vec<PayloadField>)>,
    payloads: HashMap<TextId, Stored>,
}

struct Stored {
    schema: u32,
    bytes: Vec<u8>,
    strings: Vec<(u32, NameId)>,
}

#[derive(Clone, Copy)]
pub struct Payload<'a> {
    schema: &'a PayloadSchema,
    fields: &'a [PayloadField],
    stored: &'a Stored,
}

impl Payloads {
    pub fn add_schema(&mut self, mut schema: PayloadSchema) {
        schema.entries.truncate(MAX_ENTRIES);
        let fields = schema.fields();
        self.schemas.insert(schema.id, (schema, fields));
    }

    pub fn add(&mut self, payload: RangePayload, texts: &HashMap<TextId, NameId>) {
        let strings = payload.strings.iter().take(MAX_ENTRIES);
        let strings = strings.filter_map(|(entry, text)| Some((*entry, *texts.get(text)?))).collect();
        self.payloads.insert(payload.text, Stored { schema: payload.schema, bytes: payload.bytes, strings });
    }

    /// That of the ranges that are pushed with this text.
    #[inline]
    pub fn of(&self, text: TextId) -> Option<Payload<'_>> {
        let stored = self.payloads.get(&text)?;
        let (schema, fields) = self.schemas.get(&stored.schema)?;
        Some(Payload { schema, fields, stored })
    }

    /// In the order of their texts.
    pub fn in_domain(&self, domain: &str) -> Vec<Payload<'_>> {
        let mut texts = Vec::from_iter(self.payloads.keys().copied());
        texts.sort_by_key(|text| text.0);
        let payloads = texts.into_iter().filter_map(|text| self.of(text));
        payloads.filter(|payload| payload.schema.domain == domain.as_bytes()).collect()
    }
}

impl Payload<'_> {
    fn field(&self, name: &str) -> Option<PayloadField> {
        self.fields.iter().copied().find(|field| self.schema.entries[field.entry as usize].name == name.as_bytes())
    }

    pub fn integer(&self, name: &str) -> Option<u64> {
        self.field(name).filter(|field| !field.is_string)?.read(&self.stored.bytes)
    }

    pub fn string(&self, name: &str) -> Option<NameId> {
        let field = self.field(name)?;
        self.stored.strings.iter().find(|(entry, _)| *entry == field.entry).map(|(_, string)| *string)
    }
}

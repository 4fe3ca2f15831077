//! The payload schemas that the program has registered. Like strings, they may come before CUDA starts, so the table
//! takes no lock and is never freed.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use kerntap_trace::{PayloadField, PayloadSchema, SchemaEntry};

use super::message::{Domain, Message, same_domain};
use crate::os::c_bytes;

const MAX_SCHEMAS: usize = 256;
const MAX_ENTRIES: usize = 64;
const MAX_NAME_BYTES: usize = 256;
/// `NVTX_PAYLOAD_SCHEMA_ID_DYNAMIC_START`. The ids from here on are the tool's to give.
const FIRST_DYNAMIC_ID: u64 = 1 << 32;
/// `NVTX_PAYLOAD_SCHEMA_TYPE_STATIC`. The layout of the other types depends on the payload.
const STATIC_LAYOUT: u64 = 1;

// The bits of `fieldMask`.
const HAS_NAME: u64 = 1 << 1;
const HAS_TYPE: u64 = 1 << 2;
const HAS_ENTRIES: u64 = 1 << 4;
const HAS_ENTRY_COUNT: u64 = 1 << 5;
const HAS_ALIGNMENT: u64 = 1 << 7;
const HAS_ID: u64 = 1 << 8;

/// `nvtxPayloadSchemaAttr_t`, as far as it is read.
#[repr(C)]
pub struct SchemaAttributes {
    field_mask: u64,
    name: *const c_char,
    layout: u64,
    flags: u64,
    entries: *const Entry,
    entry_count: usize,
    static_size: usize,
    pack_align: usize,
    id: u64,
}

/// `nvtxPayloadSchemaEntry_t`.
#[repr(C)]
struct Entry {
    flags: u64,
    value_type: u64,
    name: *const c_char,
    description: *const c_char,
    array_detail: u64,
    offset: u64,
    semantics: *const c_void,
    reserved: *const c_void,
}

pub struct Schema {
    domain: Domain,
    pub record: PayloadSchema,
    pub fields: Vec<PayloadField>,
}

static TABLE: [AtomicPtr<Schema>; MAX_SCHEMAS] = [const { AtomicPtr::new(null_mut()) }; MAX_SCHEMAS];

#[inline]
pub fn find(domain: Domain, id: u64) -> Option<&'static Schema> {
    // SAFETY: a slot is null, or points to a schema that is never freed.
    let mut schemas = TABLE.iter().map_while(|slot| unsafe { slot.load(Acquire).as_ref() });
    schemas.find(|schema| schema.record.registered_id == id && same_domain(schema.domain, domain))
}

/// Returns the schema's id, or zero if its payloads will not be recorded.
///
/// # Safety
/// `attributes` is null, or is as nvToolsExtPayload.h describes it.
pub unsafe fn register(domain: Domain, attributes: *const SchemaAttributes) -> u64 {
    // SAFETY: the caller's promise.
    let Some(record) = (unsafe { attributes.as_ref().and_then(|attributes| read(domain, attributes)) }) else {
        return 0;
    };
    let own_id = record.registered_id;
    if own_id != 0 && find(domain, own_id).is_some() {
        return own_id;
    }
    let schema = Box::into_raw(Box::new(Schema { domain, fields: record.fields(), record }));
    for (slot, dynamic_id) in TABLE.iter().zip(FIRST_DYNAMIC_ID..) {
        let id = if own_id == 0 { dynamic_id } else { own_id };
        // SAFETY: no other thread can see the schema until it is in a slot.
        unsafe { (*schema).record.registered_id = id };
        if slot.compare_exchange(null_mut(), schema, AcqRel, Acquire).is_ok() {
            return id;
        }
    }
    // SAFETY: it came from a box, and is in no slot.
    drop(unsafe { Box::from_raw(schema) });
    0
}

/// # Safety
/// The fields that the mask names are valid.
unsafe fn read(domain: Domain, attributes: &SchemaAttributes) -> Option<PayloadSchema> {
    let has = |field: u64| attributes.field_mask & field != 0;
    if !has(HAS_TYPE) || attributes.layout != STATIC_LAYOUT || !has(HAS_ENTRIES) || attributes.entries.is_null() {
        return None;
    }
    // SAFETY: a name is null or a C string.
    let name = |text| Vec::from_iter(unsafe { c_bytes(text) }.iter().copied().take(MAX_NAME_BYTES));
    let count = if has(HAS_ENTRY_COUNT) { attributes.entry_count.min(MAX_ENTRIES) } else { MAX_ENTRIES };
    // SAFETY: the list has `entry_count` entries, or ends with one of type zero, after which none is read.
    let entries = (0..count).map(|index| unsafe { &*attributes.entries.add(index) });
    let entries = entries.take_while(|entry| entry.value_type != 0).map(|entry| SchemaEntry {
        name: name(entry.name),
        value_type: entry.value_type,
        flags: entry.flags,
        offset: entry.offset,
    });
    Some(PayloadSchema {
        id: 0,
        registered_id: if has(HAS_ID) { attributes.id } else { 0 },
        domain: domain.map_or_else(Vec::new, |domain| {
            Message::Registered(domain).bytes().iter().copied().take(MAX_NAME_BYTES).collect()
        }),
        name: if has(HAS_NAME) { name(attributes.name) } else { Vec::new() },
        pack_align: if has(HAS_ALIGNMENT) { attributes.pack_align as u64 } else { 0 },
        entries: entries.collect(),
    })
}

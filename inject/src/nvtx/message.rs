//! The forms that NVTX text comes in.

use std::borrow::Cow;
use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use libc::wchar_t;

use crate::key::Key;
use crate::os::c_bytes;

/// `nvtxEventAttributes_t`.
#[repr(C)]
pub struct Attributes {
    version: u16,
    size: u16,
    category_and_color: [u32; 3],
    payload_type: u32,
    payload_count: u32,
    payload: *const c_void,
    message_type: i32,
    message: *const c_void,
}

impl Attributes {
    /// Its list of `nvtxPayloadData_t`, and the length of that.
    #[inline]
    pub fn payload_list(&self) -> Option<(*const c_void, usize)> {
        /// `NVTX_PAYLOAD_TYPE_EXT`.
        const EXTENDED: u32 = 0xDFBD_0009;
        (self.payload_type == EXTENDED).then_some((self.payload, self.payload_count as usize))
    }
}

/// A registered string or a domain's name. Its address is the handle that the program gets, so it is never freed.
pub struct Registered {
    key: Option<Key>,
    text: Cow<'static, [u8]>,
}

/// `None` is the default domain.
pub type Domain = Option<&'static Registered>;

pub fn same_domain(a: Domain, b: Domain) -> bool {
    a.map(std::ptr::from_ref) == b.map(std::ptr::from_ref)
}

pub enum Message<'a> {
    Text(Cow<'a, [u8]>),
    Registered(&'static Registered),
}

impl<'a> Message<'a> {
    /// # Safety
    /// `text` is null, or a C string that lives for `'a`.
    pub unsafe fn narrow(text: *const c_char) -> Self {
        // SAFETY: the caller's promise.
        Self::Text(unsafe { c_bytes(text) }.into())
    }

    /// # Safety
    /// `text` is null, or a wide string.
    pub unsafe fn wide(text: *const wchar_t) -> Self {
        // SAFETY: the caller's promise.
        let units = if text.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(text, libc::wcslen(text)) } };
        let decode = |unit: &wchar_t| char::from_u32(u32::from_ne_bytes(unit.to_ne_bytes()));
        let text: String = units.iter().map(|unit| decode(unit).unwrap_or(char::REPLACEMENT_CHARACTER)).collect();
        Self::Text(text.into_bytes().into())
    }

    /// # Safety
    /// `event` is null, or attributes whose message lives for `'a`.
    pub unsafe fn of(event: *const Attributes) -> Self {
        // SAFETY: the caller's promise. The type says what the pointer is.
        unsafe {
            match event.as_ref().map(|event| (event.message_type, event.message)) {
                Some((1, text)) => Self::narrow(text.cast()),
                Some((2, text)) => Self::wide(text.cast()),
                Some((3, handle)) if !handle.is_null() => Self::Registered(&*handle.cast()),
                _ => Self::Text(Cow::default()),
            }
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text,
            Self::Registered(registered) => &registered.text,
        }
    }

    /// The key of a registered string, which need not be hashed again.
    #[inline]
    pub fn key(&self) -> Option<Key> {
        match self {
            Self::Registered(registered) => registered.key,
            Self::Text(_) => None,
        }
    }

    /// The same text always gets the same handle. It takes no lock, as it may run long before the fork handler exists.
    pub fn register(&self) -> &'static Registered {
        /// XLA registers the title, the HLO and the stacks of every instruction that it compiles.
        const MAX_BYTES: usize = 64 << 20;
        /// Long strings stop earlier, which leaves room for the names of ranges.
        const MAX_BYTES_WITH_LONG: usize = 40 << 20;
        const LONG: usize = 512;
        static BY_TEXT: Table = [const { AtomicPtr::new(null_mut()) }; SLOTS];
        static BYTES: AtomicUsize = AtomicUsize::new(0);
        static OVERFLOW: Registered = Registered { key: None, text: Cow::Borrowed(b"(too many registered strings)") };

        let (text, key) = (self.bytes(), Key::of(self.bytes()));
        let limit = if text.len() > LONG { MAX_BYTES_WITH_LONG } else { MAX_BYTES };
        for slot in probes(&BY_TEXT, key) {
            if slot.load(Acquire).is_null() {
                let with_this = |bytes| Some(bytes + text.len() + size_of::<Registered>()).filter(|all| *all <= limit);
                if BYTES.fetch_update(Relaxed, Relaxed, with_this).is_err() {
                    break;
                }
                let new = Box::into_raw(Box::new(Registered { key: Some(key), text: text.to_vec().into() }));
                let fill =
                    |slot: &AtomicPtr<Registered>| slot.compare_exchange(null_mut(), new, AcqRel, Acquire).is_ok();
                let _ = probes(&BY_HANDLE, Key::of(new.addr())).any(fill);
                fill(slot);
            }
            // SAFETY: the slot is filled, and what it points to is never freed.
            let registered = unsafe { &*slot.load(Acquire) };
            if registered.key == Some(key) {
                return registered;
            }
        }
        &OVERFLOW
    }
}

const SLOTS: usize = 1 << 18;
const PROBES: usize = 32;
type Table = [AtomicPtr<Registered>; SLOTS];
static BY_HANDLE: Table = [const { AtomicPtr::new(null_mut()) }; SLOTS];

fn probes(table: &'static Table, key: Key) -> impl Iterator<Item = &'static AtomicPtr<Registered>> {
    (0..PROBES).map(move |probe| &table[(key.index(SLOTS) + probe) % SLOTS])
}

impl Registered {
    /// `None` for any number that is not the handle of a string, which is then not read.
    pub fn of_handle(handle: usize) -> Option<&'static Self> {
        let found =
            probes(&BY_HANDLE, Key::of(handle)).map(|slot| slot.load(Acquire)).find(|known| known.addr() == handle);
        // SAFETY: a slot is null, or points to a string that is never freed.
        unsafe { found?.as_ref() }
    }
}

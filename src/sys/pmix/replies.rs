//! The ways to answer an [upcall](super::Upcall). Each is used once, from any thread.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::types::{self, Info, Pdata, Proc, Value};
use super::{InfoList, Published};
use crate::sys::c_text::Strings;

type Release = unsafe extern "C" fn(*mut c_void);
pub(super) type StatusCallback = unsafe extern "C" fn(c_int, *mut c_void);
pub(super) type DataCallback =
    unsafe extern "C" fn(c_int, *const u8, usize, *mut c_void, Release, *mut c_void);
pub(super) type InfoCallback =
    unsafe extern "C" fn(c_int, *const Info, usize, *mut c_void, Release, *mut c_void);
pub(super) type LookupCallback = unsafe extern "C" fn(c_int, *const Pdata, usize, *mut c_void);
pub(super) type SpawnCallback = unsafe extern "C" fn(c_int, *const u8, *mut c_void);

/// A callback of libpmix's, with its argument.
pub struct Reply<F> {
    pub(super) callback: F,
    pub(super) state: *mut c_void,
}

// SAFETY: libpmix lets a host call back from any thread, and we only pass the state on.
unsafe impl<F: Send> Send for Reply<F> {}

pub type StatusReply = Reply<StatusCallback>;
pub type DataReply = Reply<DataCallback>;
pub type InfoReply = Reply<InfoCallback>;
pub type LookupReply = Reply<LookupCallback>;
pub type SpawnReply = Reply<SpawnCallback>;

/// # Safety
/// `owner` must come from a `Box<T>` that was given up.
unsafe extern "C" fn release<T>(owner: *mut c_void) {
    // SAFETY: the caller's promise.
    drop(unsafe { Box::from_raw(owner.cast::<T>()) });
}

impl StatusReply {
    pub fn send(self, status: c_int) {
        // SAFETY: the callback gets its own state, once.
        unsafe { (self.callback)(status, self.state) }
    }
}

impl SpawnReply {
    pub fn send(self, status: c_int, namespace: &[u8]) {
        let job = Proc::new(namespace, types::RANK_WILDCARD);
        // SAFETY: the callback gets its own state, once, and copies the name before it returns.
        unsafe { (self.callback)(status, job.nspace.as_ptr(), self.state) }
    }
}

impl DataReply {
    pub fn send(self, status: c_int, data: Vec<u8>) {
        let (start, size) = (if data.is_empty() { ptr::null() } else { data.as_ptr() }, data.len());
        let owner = Box::into_raw(Box::new(data)).cast();
        // SAFETY: the callback gets its own state, once, and the data lives until libpmix releases it.
        unsafe { (self.callback)(status, start, size, self.state, release::<Vec<u8>>, owner) }
    }
}

impl InfoReply {
    pub fn send(self, status: c_int, infos: InfoList) {
        let count = infos.as_slice().len();
        let start = if count == 0 { ptr::null() } else { infos.as_slice().as_ptr() };
        let owner = Box::into_raw(Box::new(infos)).cast();
        // SAFETY: the callback gets its own state, once, and the infos live until libpmix releases them.
        unsafe { (self.callback)(status, start, count, self.state, release::<InfoList>, owner) }
    }
}

impl LookupReply {
    /// `publisher` is said to have published what was `found`.
    pub fn send(self, publisher: Proc, found: &[Published]) {
        let mut strings = Strings::default();
        let mut entries = Vec::new();
        for Published { key, value, is_text } in found {
            let value = if *is_text { Value::string(strings.add(value)) } else { Value::object(value) };
            entries.push(Pdata { proc: publisher, key: types::key_field(key), value });
        }
        let (status, start) = if found.is_empty() {
            (types::ERR_NOT_FOUND, ptr::null())
        } else {
            (types::SUCCESS, entries.as_ptr())
        };
        // SAFETY: the callback gets its own state, once, and copies the entries before it returns.
        unsafe { (self.callback)(status, start, entries.len(), self.state) }
    }
}

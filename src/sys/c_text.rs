//! Texts on their way to and from C.

use std::ffi::{CString, c_char};
use std::ptr;

/// A C string of `bytes`, which ends early at a NUL as C would end it.
pub fn c_string(bytes: &[u8]) -> CString {
    CString::new(until_nul(bytes)).unwrap_or_default()
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    match bytes.iter().position(|&byte| byte == 0) {
        Some(end) => &bytes[..end],
        None => bytes,
    }
}

/// Owns the C strings that an argument points to.
#[derive(Default)]
pub struct Strings(Vec<CString>);

impl Strings {
    /// The pointer is valid for as long as `self` lives.
    pub fn add(&mut self, bytes: &[u8]) -> *const c_char {
        self.0.push(c_string(bytes));
        self.0[self.0.len() - 1].as_ptr()
    }

    /// An array that ends with NULL.
    pub fn add_list(&mut self, items: &[Vec<u8>]) -> Vec<*const c_char> {
        let mut list = Vec::new();
        for item in items {
            list.push(self.add(item));
        }
        list.push(ptr::null());
        list
    }
}

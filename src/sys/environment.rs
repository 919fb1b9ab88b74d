//! Changes to the environment, which is the only way to configure PMIx's and Cray's libraries.
//!
//! Other threads may be reading it, so `setenv` and `unsetenv`, which move and free the list, are never
//! called. Each change builds a new list and publishes it with one store, and no list is ever freed.

use std::ffi::{CStr, CString, c_char};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use parking_lot::Mutex;

use super::c_text::c_string;

unsafe extern "C" {
    static mut environ: *mut *mut c_char;
}

/// All that was ever published. Its lock also keeps our own changes apart.
static PUBLISHED: Mutex<Published> = Mutex::new(Published { lists: Vec::new(), variables: Vec::new() });

struct Published {
    /// Addresses of `NAME=value` strings, and a 0.
    lists: Vec<Vec<usize>>,
    variables: Vec<CString>,
}

/// A variable that gets its old value back when this is dropped.
pub struct Override {
    name: &'static str,
    previous: Option<Vec<u8>>,
}

impl Override {
    pub fn new(name: &'static str, value: &str) -> Self {
        let previous = std::env::var_os(name).map(|previous| previous.into_encoded_bytes());
        change(&[name.as_bytes()], Some(assignment(name, value.as_bytes())));
        Self { name, previous }
    }
}

impl Drop for Override {
    fn drop(&mut self) {
        let previous = self.previous.as_ref().map(|previous| assignment(self.name, previous));
        change(&[self.name.as_bytes()], previous);
    }
}

pub fn remove(names: &[&[u8]]) {
    change(names, None);
}

fn assignment(name: &str, value: &[u8]) -> CString {
    c_string(&[name.as_bytes(), b"=", value].concat())
}

fn change(removed_names: &[&[u8]], added: Option<CString>) {
    let mut published = PUBLISHED.lock();
    // SAFETY: `environ` is an aligned pointer that lives as long as the process.
    let current = unsafe { AtomicPtr::from_ptr(&raw mut environ) };

    let mut list = Vec::new();
    let mut entry = current.load(Ordering::Acquire);
    // SAFETY: the environment is NULL, or a list of C strings that ends with NULL.
    unsafe {
        while !entry.is_null() && !(*entry).is_null() {
            let variable = CStr::from_ptr(*entry).to_bytes();
            let name = variable.split(|&byte| byte == b'=').next().unwrap_or_default();
            if !removed_names.contains(&name) {
                list.push((*entry).expose_provenance());
            }
            entry = entry.add(1);
        }
    }
    if let Some(variable) = added {
        list.push(variable.as_ptr().expose_provenance());
        published.variables.push(variable);
    }
    list.push(ptr::null::<c_char>().addr());

    current.store(list.as_mut_ptr().cast(), Ordering::Release);
    published.lists.push(list);
}

//! Changes to the environment, which is the only way to configure PMIx's and Cray's libraries.
//!
//! A thread of the host that reads the environment at the same moment races with these, as it does with
//! the changes that those libraries make in their own init. They are made only during init.

use std::env;
use std::ffi::{OsStr, OsString};

/// A variable that gets its old value back when this is dropped.
pub struct Override {
    name: &'static str,
    previous: Option<OsString>,
}

impl Override {
    pub fn new(name: &'static str, value: &OsStr) -> Self {
        let previous = env::var_os(name);
        set(name.as_ref(), Some(value));
        Self { name, previous }
    }
}

impl Drop for Override {
    fn drop(&mut self) {
        set(self.name.as_ref(), self.previous.as_deref());
    }
}

pub fn set(name: &OsStr, value: Option<&OsStr>) {
    // SAFETY: the life cycle's lock keeps our own threads out, and glibc never frees a string that
    // getenv has returned. The module's comment covers the host's threads.
    unsafe {
        match value {
            Some(value) => env::set_var(name, value),
            None => env::remove_var(name),
        }
    }
}

//! The exported C functions.
//!
//! # Safety
//! These rules hold for all of them. A pointer may be NULL: an unwanted output is then left out, and anything
//! else gets an error status. Any other pointer must be valid as the header describes it: a string ends with
//! a NUL, and a buffer is as long as the length that comes with it. No panic leaves a function.

mod args;
mod cray;
mod entry;
mod keyvals;
mod pmi1;
mod pmi2;
mod spawn;

/// The library's version. Its presence is how one copy of the library recognises another.
#[unsafe(no_mangle)]
pub extern "C" fn pmishim_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

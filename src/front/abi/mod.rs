//! The exported C functions.
//!
//! # Safety
//! These rules hold for all of them. A pointer may be NULL, which gets an error status. Any other pointer
//! must be valid as the header describes it: a string ends with a NUL, and a buffer is as long as the
//! length that comes with it. No panic leaves a function.

mod args;
mod keyvals;
mod pmi1;
mod pmi2;

/// Exports functions without their first parameter, and with a status for their result. The other
/// parameters have the checked types of [`args`], and those that `shows` lists appear in the trace.
macro_rules! export {
    ($(
        $(#[doc = $doc:literal])*
        $(#[shows($($shown:ident),*)])?
        fn $name:ident($call:tt: $call_type:ty $(, $arg:ident: $type:ty)* $(,)?) -> $result:ty $body:block
    )*) => {$(
        $(#[doc = $doc])*
        #[unsafe(no_mangle)]
        pub extern "C" fn $name($($arg: $type),*) -> std::ffi::c_int {
            $crate::front::abi::hand_back_to_vendor!($name($($arg: $type),*));
            let shown = [$($((stringify!($shown), $crate::observe::trace::Value::from($shown))),*)?];
            match $crate::observe::call::run(stringify!($name), &shown, |$call: $call_type| -> $result { $body }) {
                Ok(()) => 0,
                Err(error) => error.status as std::ffi::c_int,
            }
        }
    )*};
}

/// Returns from the function with the vendor's own answer, if the vendor's library is the caller.
macro_rules! hand_back_to_vendor {
    ($name:ident($($arg:ident: $type:ty),*)) => {
        if let $crate::sys::reentry::Caller::Vendor(own) = $crate::sys::reentry::caller(stringify!($name)) {
            return own.map_or($crate::front::abi::status_while_loading(stringify!($name)), |address| {
                type Function = extern "C" fn($($type),*) -> std::ffi::c_int;
                // SAFETY: the vendor's function has our name, and so the same declaration.
                (unsafe { std::mem::transmute::<$crate::sys::loader::Address, Function>(address) })($($arg),*)
            });
        }
    };
}

use {export, hand_back_to_vendor};

/// `PMI2_Initialized` returns a truth value, where the status for "not initialized" would mean yes.
fn status_while_loading(function: &str) -> std::ffi::c_int {
    if function == "PMI2_Initialized" { 0 } else { crate::model::error::Status::Init as _ }
}

/// The library's version. Its presence is how one copy of the library recognises another.
#[unsafe(no_mangle)]
pub extern "C" fn pmishim_version() -> *const std::ffi::c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

//! Safe wrappers around the operating system and other people's libraries.

pub mod child;
pub mod counter;
pub mod debugger;
pub mod environment;
pub mod fork;
pub mod loader;
pub mod mailbox;
pub mod pmix;
pub mod process;
pub mod reentry;
pub mod signals;
pub mod socket;
pub mod stderr;
pub mod vendor;

/// Turns the -1 of a failed system call into its error.
fn check<T: PartialEq + From<i8>>(result: T) -> std::io::Result<T> {
    if result == T::from(-1) { Err(std::io::Error::last_os_error()) } else { Ok(result) }
}

/// A C string of `bytes`, which ends early at a NUL as C would end it.
fn c_string(bytes: &[u8]) -> std::ffi::CString {
    std::ffi::CString::new(until_nul(bytes)).unwrap_or_default()
}

pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

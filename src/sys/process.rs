//! Facts about this process, and ways to end it.

use std::ffi::c_int;
use std::sync::atomic::{AtomicI32, Ordering};

pub fn hostname() -> String {
    let mut name = [0u8; 256];
    // SAFETY: the buffer is as long as stated.
    unsafe { libc::gethostname(name.as_mut_ptr().cast(), name.len()) };
    String::from_utf8_lossy(super::until_nul(&name)).into_owned()
}

pub fn user_id() -> u32 {
    // SAFETY: takes no arguments and cannot fail.
    unsafe { libc::geteuid() }
}

/// Whether the process has more rights than the user who chose its environment.
pub fn is_privileged() -> bool {
    // SAFETY: reads the process's own auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// A number from `/proc/PID/status`.
pub fn status_field(process: &str, field: &str) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{process}/status")).ok()?;
    let mut lines = status.split(|&byte| byte == b'\n');
    crate::model::text::number(
        lines.find_map(|line| line.strip_prefix(field.as_bytes())?.strip_prefix(b":"))?,
    )
}

pub fn is_writable(path: &std::path::Path) -> bool {
    let path = super::c_string(path.as_os_str().as_encoded_bytes());
    // SAFETY: the path is a C string.
    unsafe { libc::access(path.as_ptr(), libc::W_OK | libc::X_OK) == 0 }
}

/// Whether libraries can be loaded from the file system that holds `path`.
pub fn allows_execution(path: &std::path::Path) -> bool {
    let path = super::c_string(path.as_os_str().as_encoded_bytes());
    let mut status = std::mem::MaybeUninit::<libc::statvfs>::zeroed();
    // SAFETY: the path is a C string, and a zeroed statvfs is valid.
    unsafe {
        libc::statvfs(path.as_ptr(), status.as_mut_ptr()) == 0
            && status.assume_init().f_flag & libc::ST_NOEXEC == 0
    }
}

/// Writes out what the host has buffered. Blocks while another thread holds one of its streams.
pub fn flush_c_streams() {
    // SAFETY: NULL means every stream.
    unsafe { libc::fflush(std::ptr::null_mut()) };
}

/// Ends the process without its exit handlers, which may wait for a thread that is stuck.
pub fn exit_now(code: i32) -> ! {
    // SAFETY: takes no pointers and does not return.
    unsafe { libc::_exit(code) }
}

/// Makes a later `exit()` end with `code`. Vendors' abort calls exit with a code of their own.
pub fn force_exit_code(code: i32) {
    static CODE: AtomicI32 = AtomicI32::new(1);
    extern "C" fn leave() {
        exit_now(CODE.load(Ordering::Relaxed) as c_int);
    }
    CODE.store(code, Ordering::Relaxed);
    // SAFETY: the library is never unloaded, so the handler stays valid.
    unsafe { libc::atexit(leave) };
}

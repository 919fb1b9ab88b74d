//! Facts about this process, and ways to end it.

use std::sync::atomic::{AtomicI32, Ordering};

pub fn hostname() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub fn user_id() -> u32 {
    rustix::process::geteuid().as_raw()
}

/// Whether the process has more rights than the user who chose its environment.
pub fn is_privileged() -> bool {
    // SAFETY: reads the process's own auxiliary vector.
    unsafe { libc::getauxval(libc::AT_SECURE) != 0 }
}

/// The path of this process's program.
pub fn own_program() -> Vec<u8> {
    std::env::current_exe().unwrap_or_else(|_| "pmishim".into()).into_os_string().into_encoded_bytes()
}

/// Makes all threads allocate from one arena. Each further arena reserves 64 MB of address space.
pub fn use_one_malloc_arena() {
    // SAFETY: takes no pointers.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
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
    extern "C" fn exit_with_code() {
        exit_now(CODE.load(Ordering::Relaxed));
    }
    CODE.store(code, Ordering::Relaxed);
    // SAFETY: the library is never unloaded, so the handler stays valid.
    unsafe { libc::atexit(exit_with_code) };
}

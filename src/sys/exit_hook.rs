//! Work for when the process calls `exit`, or returns from `main`.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

struct Hook {
    work: Box<dyn FnOnce(i32) + Send>,
    pid: u32,
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// `work` gets the exit status. A forked child does not run it.
pub fn add(work: impl FnOnce(i32) + Send + 'static) {
    let hook = Box::into_raw(Box::new(Hook { work: Box::new(work), pid: std::process::id() }));
    // SAFETY: the hook is freed only by the handler, and the library is never unloaded.
    unsafe { on_exit(run, hook.cast()) };
}

extern "C" fn run(status: c_int, hook: *mut c_void) {
    // SAFETY: this is the pointer that was registered, and a handler runs once.
    let Hook { work, pid } = *unsafe { Box::from_raw(hook.cast::<Hook>()) };
    if pid == std::process::id() {
        _ = catch_unwind(AssertUnwindSafe(|| work(status)));
    } else {
        std::mem::forget(work);
    }
}

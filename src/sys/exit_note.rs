//! Leaves this process's exit status where its neighbours, who cannot wait for it, can read it.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicU32, Ordering};

/// Set in the word together with the status.
pub const EXITED: u32 = 1 << 8;

struct Note {
    word: &'static AtomicU32,
    pid: u32,
}

unsafe extern "C" {
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Makes `exit`, and so a return from `main`, store the status in `word`.
pub fn store_status_at_exit(word: &'static AtomicU32) {
    let note = Box::into_raw(Box::new(Note { word, pid: std::process::id() }));
    // SAFETY: the note is freed only by the handler, and the library is never unloaded.
    unsafe { on_exit(store_status, note.cast()) };
}

extern "C" fn store_status(status: c_int, note: *mut c_void) {
    // SAFETY: this is the pointer that was registered, and a handler runs once.
    let note = unsafe { Box::from_raw(note.cast::<Note>()) };
    // A forked child inherits both the handler and the shared word.
    if note.pid == std::process::id() {
        note.word.store(EXITED | (status as u32 & 0xff), Ordering::SeqCst);
    }
}

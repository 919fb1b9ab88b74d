//! What the plug-ins for Slurm and Flux share. Each only puts `pmishim task --` before a task's program.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub const WORDS_AFTER_COMMAND: [&CStr; 2] = [c"task", c"--"];

#[repr(C)]
struct DlInfo {
    file: *const c_char,
    rest: [*const c_void; 3],
}

unsafe extern "C" {
    fn dladdr(address: *const c_void, info: *mut DlInfo) -> c_int;
    fn access(path: *const c_char, mode: c_int) -> c_int;
}

/// `None` if the word is no switch.
pub fn switch(word: &[u8]) -> Option<bool> {
    match &word.trim_ascii().to_ascii_lowercase()[..] {
        b"on" | b"yes" | b"true" | b"1" => Some(true),
        b"off" | b"no" | b"false" | b"0" => Some(false),
        _ => None,
    }
}

/// `PREFIX/bin/pmishim`, for a plug-in in `PREFIX/lib/pmishim`. `None` unless this user can run it.
pub fn find_command() -> Option<CString> {
    const MAY_EXECUTE: c_int = 1;
    let mut info = DlInfo { file: std::ptr::null(), rest: [std::ptr::null(); 3] };
    // SAFETY: the struct is Dl_info. On success its first member is a C string that lives as long as this library.
    let own_file = unsafe {
        if dladdr(find_command as *const c_void, &mut info) == 0 {
            return None;
        }
        CStr::from_ptr(info.file)
    };
    let own_file = Path::new(OsStr::from_bytes(own_file.to_bytes())).canonicalize().ok()?;
    let command =
        CString::new(own_file.ancestors().nth(3)?.join("bin/pmishim").as_os_str().as_bytes()).ok()?;
    // SAFETY: it is a C string.
    if unsafe { access(command.as_ptr(), MAY_EXECUTE) } == 0 { Some(command) } else { None }
}

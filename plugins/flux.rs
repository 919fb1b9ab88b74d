//! The plug-in for Flux's job shell, which starts each task behind pmishim. The shell runs as the job's user.

#![allow(unsafe_code, reason = "Flux's interface is C's")]

mod common;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;

use self::common::{WORDS_AFTER_COMMAND, find_command, switch};

type Handle = *mut c_void;
type Handler =
    unsafe extern "C" fn(plugin: Handle, topic: *const c_char, arguments: Handle, data: Handle) -> c_int;

unsafe extern "C" {
    fn free(memory: *mut c_char);
    fn flux_cmd_argv_insert(command: Handle, index: c_int, word: *const c_char) -> c_int;
    fn flux_plugin_add_handler(plugin: Handle, topic: *const c_char, handler: Handler, data: Handle)
    -> c_int;
    fn flux_plugin_conf_unpack(plugin: Handle, format: *const c_char, ...) -> c_int;
    fn flux_plugin_get_shell(plugin: Handle) -> Handle;
    fn flux_plugin_set_name(plugin: Handle, name: *const c_char) -> c_int;
    fn flux_shell_current_task(shell: Handle) -> Handle;
    fn flux_shell_getopt(shell: Handle, name: *const c_char, json: *mut *mut c_char) -> c_int;
    fn flux_shell_log(
        component: *const c_char,
        level: c_int,
        file: *const c_char,
        line: c_int,
        format: *const c_char,
        ...
    );
    fn flux_shell_task_cmd(task: Handle) -> Handle;
}

/// # Safety
/// `plugin` must be Flux's handle.
#[unsafe(no_mangle)]
unsafe extern "C" fn flux_plugin_init(plugin: Handle) -> c_int {
    // SAFETY: the caller's promise. Flux copies both texts.
    unsafe {
        flux_plugin_set_name(plugin, c"pmishim".as_ptr());
        flux_plugin_add_handler(plugin, c"task.init".as_ptr(), put_prefix_in, ptr::null_mut())
    }
}

unsafe extern "C" fn put_prefix_in(plugin: Handle, _: *const c_char, _: Handle, _: Handle) -> c_int {
    const LEVEL_OF_ERRORS: c_int = 3;
    // SAFETY: Flux passes its handle, and has a current task in this callback. It copies the words.
    unsafe {
        let shell = flux_plugin_get_shell(plugin);
        let Some(is_wanted) = is_wanted(plugin, shell) else {
            flux_shell_log(
                c"pmishim".as_ptr(),
                LEVEL_OF_ERRORS,
                c"".as_ptr(),
                0,
                c"pmishim takes on or off".as_ptr(),
            );
            return -1;
        };
        if let (true, Some(command)) = (is_wanted, find_command()) {
            let task = flux_shell_task_cmd(flux_shell_current_task(shell));
            for (index, word) in (0..).zip([&*command].into_iter().chain(WORDS_AFTER_COMMAND)) {
                flux_cmd_argv_insert(task, index, word.as_ptr());
            }
        }
    }
    0
}

/// By `-o pmishim=on`, or else by the site's `conf = { default = "off" }`. `None` if that is no switch.
///
/// # Safety
/// The handles must be Flux's.
unsafe fn is_wanted(plugin: Handle, shell: Handle) -> Option<bool> {
    let (mut json, mut default) = (ptr::null_mut(), c"on".as_ptr());
    // SAFETY: an option comes as a C string from malloc, and the configuration's text stays Flux's.
    unsafe {
        if flux_shell_getopt(shell, c"pmishim".as_ptr(), &mut json) == 1 {
            let choice = switch(CStr::from_ptr(json).to_string_lossy().trim_matches('"').as_bytes());
            free(json);
            return choice;
        }
        flux_plugin_conf_unpack(plugin, c"{s?s}".as_ptr(), c"default".as_ptr(), &raw mut default);
        switch(CStr::from_ptr(default).to_bytes())
    }
}

//! Slurm's plug-in (SPANK), which starts each task of a step behind pmishim.
//!
//! All that it does to a task happens in that task's own process, after Slurm has given up its privileges.

#![allow(unsafe_code, non_upper_case_globals, reason = "Slurm's interface is C's")]

mod common;

use std::ffi::{CStr, CString, c_char, c_int, c_long, c_void};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{ptr, slice};

use self::common::{WORDS_AFTER_COMMAND, find_command, switch};

type Spank = *mut c_void;
type Words = *mut *const c_char;

const S_JOB_STEPID: c_int = 3;
const S_JOB_ARGV: c_int = 9;
/// Slurm numbers its batch, interactive and external steps from here on.
const FIRST_RESERVED_STEP: u32 = 0xffff_fff0;

#[repr(C)]
struct SpankOption {
    name: *const c_char,
    argument_name: *const c_char,
    usage: *const c_char,
    has_argument: c_int,
    value: c_int,
    callback: unsafe extern "C" fn(c_int, *const c_char, c_int) -> c_int,
}

unsafe extern "C" {
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    fn slurm_api_version() -> c_long;
    fn slurm_error(format: *const c_char, ...);
    fn slurm_xstrdup(text: *const c_char) -> *const c_char;
    fn spank_get_item(spank: Spank, item: c_int, ...) -> c_int;
    fn spank_option_register(spank: Spank, option: *const SpankOption) -> c_int;
    fn spank_setenv(spank: Spank, name: *const c_char, value: *const c_char, overwrites: c_int) -> c_int;
}

#[unsafe(no_mangle)]
static plugin_name: [u8; 8] = *b"pmishim\0";
#[unsafe(no_mangle)]
static plugin_type: [u8; 6] = *b"spank\0";
/// Slurm loads only a plug-in that gives its own release here, so that is filled in as the file is loaded.
#[unsafe(no_mangle)]
static plugin_version: AtomicU32 = AtomicU32::new(0);
#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = adopt_slurms_release;

static IS_ON_BY_DEFAULT: OnceLock<bool> = OnceLock::new();
/// The last `--pmishim`: 0 for none, 1 for off, 2 for on. A step's own comes after that of its job.
static USERS_CHOICE: AtomicU32 = AtomicU32::new(0);

extern "C" fn adopt_slurms_release() {
    // SAFETY: takes no arguments.
    let interface = (unsafe { slurm_api_version() } >> 16) as u32;
    // Each release has the next number. Since 23.11 they come in May and in November.
    let (year, month) = match interface {
        ..=38 => (22, 5),
        39 => (23, 2),
        _ => (23 + (interface - 39) / 2, if interface.is_multiple_of(2) { 11 } else { 5 }),
    };
    plugin_version.store(year << 16 | month << 8, Ordering::Relaxed);
}

fn complain(message: &CStr, word: &CStr) {
    // SAFETY: the format takes these two C strings.
    unsafe { slurm_error(c"pmishim: %s, not \"%s\"".as_ptr(), message.as_ptr(), word.as_ptr()) }
}

/// # Safety
/// `words` must be `count` C strings.
#[unsafe(no_mangle)]
unsafe extern "C" fn slurm_spank_init(spank: Spank, count: c_int, words: Words) -> c_int {
    for index in 0..count as usize {
        // SAFETY: the caller's promise.
        let word = unsafe { CStr::from_ptr(*words.add(index)) };
        match word.to_bytes().strip_prefix(b"default=").and_then(switch) {
            Some(is_on) => _ = IS_ON_BY_DEFAULT.set(is_on),
            // A failure would stop every job of the site.
            None => complain(c"plugstack.conf can give default=on or default=off", word),
        }
    }
    let option = SpankOption {
        name: c"pmishim".as_ptr(),
        argument_name: c"on|off".as_ptr(),
        usage: c"Start tasks behind pmishim, which serves any MPI".as_ptr(),
        has_argument: 1,
        value: 0,
        callback: take_option,
    };
    // SAFETY: Slurm copies the option.
    unsafe { spank_option_register(spank, &option) };
    0
}

unsafe extern "C" fn take_option(_: c_int, word: *const c_char, _: c_int) -> c_int {
    // SAFETY: Slurm passes a C string, or NULL.
    let word = if word.is_null() { c"" } else { unsafe { CStr::from_ptr(word) } };
    let Some(is_on) = switch(word.to_bytes()) else {
        complain(c"--pmishim takes on or off", word);
        return -1;
    };
    USERS_CHOICE.store(1 + u32::from(is_on), Ordering::Relaxed);
    0
}

fn command_if_wanted() -> Option<CString> {
    let is_wanted = match USERS_CHOICE.load(Ordering::Relaxed) {
        0 => *IS_ON_BY_DEFAULT.get().unwrap_or(&true),
        choice => choice == 2,
    };
    if is_wanted { find_command() } else { None }
}

/// `spank_prepend_task_argv`, which Slurm has from 23.11 on.
fn prepend_function() -> Option<unsafe extern "C" fn(Spank, c_int, *const *const c_char) -> c_int> {
    // SAFETY: NULL is RTLD_DEFAULT, and the function has this type in every release.
    unsafe { std::mem::transmute(dlsym(ptr::null_mut(), c"spank_prepend_task_argv".as_ptr())) }
}

/// The step's command line: Slurm's own array, and no copy.
fn words_of_step<'a>(spank: Spank) -> &'a mut [*const c_char] {
    let (mut count, mut words): (c_int, Words) = (0, ptr::null_mut());
    // SAFETY: this item takes these two pointers, and gives an array of that length.
    unsafe {
        if spank_get_item(spank, S_JOB_ARGV, &raw mut count, &raw mut words) != 0 || words.is_null() {
            return &mut [];
        }
        slice::from_raw_parts_mut(words, count as usize)
    }
}

/// In the task's process.
#[unsafe(no_mangle)]
extern "C" fn slurm_spank_task_init(spank: Spank, _: c_int, _: Words) -> c_int {
    let mut step = FIRST_RESERVED_STEP;
    // SAFETY: this item takes a pointer to 32 bits.
    unsafe { spank_get_item(spank, S_JOB_STEPID, &raw mut step) };
    let (true, Some(command)) = (step < FIRST_RESERVED_STEP, command_if_wanted()) else { return 0 };
    // SAFETY: Slurm copies the words, the name and the value. It may free a word of its own array, so that one comes
    // from its allocator.
    unsafe {
        if let Some(prepend) = prepend_function() {
            let [subcommand, separator] = WORDS_AFTER_COMMAND;
            prepend(spank, 3, [command.as_ptr(), subcommand.as_ptr(), separator.as_ptr()].as_ptr());
        } else if let [program, ..] = words_of_step(spank)
            && !is_multi_prog(words_of_step(spank))
            && spank_setenv(spank, c"PMISHIM_TASK_PROGRAM".as_ptr(), *program, 1) == 0
        {
            // The array cannot grow, so the command finds its program in that variable.
            *program = slurm_xstrdup(command.as_ptr());
        }
    }
    0
}

/// Begins the configuration of a `--multi-prog` that has been rewritten.
const MARK: &[u8] = b"# Rewritten by pmishim\n";

fn is_multi_prog(words: &[*const c_char]) -> bool {
    // SAFETY: Slurm's words are C strings.
    words.len() > 1 && unsafe { CStr::from_ptr(words[1]) }.to_bytes().starts_with(MARK)
}

/// In srun. Before 23.11 a plug-in cannot reach the command line of a task of `--multi-prog`, but only its
/// configuration, which srun sends after that file's name.
#[unsafe(no_mangle)]
extern "C" fn slurm_spank_local_user_init(spank: Spank, _: c_int, _: Words) -> c_int {
    let (None, Some(command), [name, text, ..]) =
        (prepend_function(), command_if_wanted(), words_of_step(spank))
    else {
        return 0;
    };
    // SAFETY: Slurm's words are C strings, and a new one comes from its allocator.
    unsafe {
        let (name, configuration) =
            (CStr::from_ptr(*name).to_string_lossy(), CStr::from_ptr(*text).to_bytes());
        let has_its_size = std::fs::metadata(&*name)
            .is_ok_and(|file| file.is_file() && file.len() == configuration.len() as u64);
        if has_its_size
            && std::fs::read(&*name).is_ok_and(|file| file == configuration)
            && let Ok(rewritten) = CString::new(with_prefix(configuration, command.to_bytes()))
        {
            *text = slurm_xstrdup(rewritten.as_ptr());
        }
    }
    0
}

/// Each line gets the prefix after its ranks. A shell sees to it that the task also runs on a node without the command.
fn with_prefix(configuration: &[u8], command: &[u8]) -> Vec<u8> {
    const SHELL: &[u8] = br#" /bin/sh -c '[ -x "$0" ] || { shift; exec "$@"; }; n=$1; shift; exec "$0" task --appnum $n -- "$@"' "#;
    let escaped_command: Vec<u8> = command.iter().flat_map(|&byte| [b'\\', byte]).collect();
    let mut rewritten = MARK.to_vec();
    let (mut appnum, mut is_continued) = (0, false);
    for line in configuration.split_inclusive(|&byte| byte == b'\n') {
        let words = line.trim_ascii_start();
        match words.iter().position(u8::is_ascii_whitespace) {
            Some(end) if !is_continued && !words.starts_with(b"#") => {
                let number = format!(" {appnum}");
                rewritten.extend(
                    [&words[..end], SHELL, &escaped_command, number.as_bytes(), &words[end..]].concat(),
                );
                appnum += 1;
            }
            _ => rewritten.extend(line),
        }
        is_continued = line.ends_with(b"\\\n");
    }
    rewritten
}

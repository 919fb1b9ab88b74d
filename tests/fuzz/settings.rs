//! Each value, given to every setting.
#![no_main]

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use pmishim::settings::Config;

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    let names = [
        "TRACE",
        "TRACE_DIR",
        "TRACE_RANKS",
        "LOG",
        "BACKEND",
        "WORKAROUNDS",
        "STALL",
        "TIMEOUT",
        "PAUSE",
        "VALUE_MAX",
    ];
    let variables = names.map(|name| (format!("PMISHIM_{name}").into(), OsString::from_vec(value.to_vec())));
    let config = Config::read(variables, false);
    assert!(!config.backends.is_empty() && config.value_max >= 16);
    assert!(config.problems.iter().all(|problem| !problem.contains(char::is_control)));
    config.pause.without([1, 5].into_iter(), 100).abbreviated(2);
});

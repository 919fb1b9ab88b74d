//! Each value, given to every setting.
#![no_main]

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use pmishim::backend::table;
use pmishim::settings::Settings;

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
        "SHARED_DIR",
        "PORTS",
        "PMI2_INFO",
    ];
    let variables = names.map(|name| (format!("PMISHIM_{name}").into(), OsString::from_vec(value.to_vec())));
    let settings = Settings::read(variables, false, &table::names());
    assert!(!settings.backends.is_empty() && settings.value_max >= 16);
    assert!(settings.problems.iter().all(|problem| !problem.contains(char::is_control)));
    settings.pause.without([1, 5].into_iter(), 100).abbreviated(2);
});

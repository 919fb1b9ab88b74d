//! Trace files.
#![no_main]

use pmishim::observe::trace::read;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    _ = read::records(file, |record| {
        record.args.values().chain(&record.job).for_each(|value| _ = read::text(value))
    });
});

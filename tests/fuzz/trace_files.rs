//! Trace files.
#![no_main]

use pmishim::observe::trace::read;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    let mut reader = read::Reader::new(file);
    while let Ok(Some(record)) = reader.next_record() {
        for value in record.args.values().chain(&record.job) {
            read::text(value);
        }
    }
});

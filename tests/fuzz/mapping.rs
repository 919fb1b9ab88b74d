//! `PMI_process_mapping`.
#![no_main]

use pmishim::model::layout::Layout;

libfuzzer_sys::fuzz_target!(|mapping: &[u8]| {
    let Some(layout) = Layout::parse(mapping, 100) else { return };
    assert_eq!(layout.node_of_each_rank().count(), 100);
    assert!(layout.neighbours(99).contains(&99));
    assert_eq!(Layout::parse(layout.mapping().as_bytes(), 100), Some(layout));
});

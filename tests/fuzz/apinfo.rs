//! Cray's apinfo file.
#![no_main]

use pmishim::backend::cray::apinfo::Apinfo;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(apinfo) = Apinfo::parse(bytes) else { return };
    assert_eq!(apinfo.ranks_per_node().iter().sum::<u32>() as usize, apinfo.node_of_rank.len());
    if apinfo.can_swap_hosts() {
        apinfo.swap_hosts(&mut bytes.to_vec());
    }
});

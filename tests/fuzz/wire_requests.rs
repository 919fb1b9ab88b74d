//! A client's bytes, served by an agent whose link knows nothing.
#![no_main]

#[path = "common/agent.rs"]
mod agent;

libfuzzer_sys::fuzz_target!(|requests: &[u8]| {
    for reply in agent::replies_to(requests) {
        // These say themselves how much follows, or are no PMI-1 at all.
        let others = [
            "cmd=pmishim ",
            "put_ranks2hosts ",
            "cmd=initack",
            " ",
            "1",
            "2",
            "3",
            "4",
            "5",
            "6",
            "7",
            "8",
            "9",
        ];
        if !reply.is_empty() && !others.iter().any(|start| reply.starts_with(start.as_bytes())) {
            assert_eq!(reply.iter().position(|&byte| byte == b'\n'), Some(reply.len() - 1));
        }
    }
});

//! A PMI-2 client's requests. Each line is one, and is given its length.
#![no_main]

#[path = "common/agent.rs"]
mod agent;

use pmishim::protocol::wire2::{self, Dialect, Reply, Request};

/// A value that a reply takes is read back unchanged.
fn round_trip(value: &[u8], dialect: Dialect) {
    let mut reply = Reply::success(&Request::parse(b"cmd=kvs-get;", dialect).unwrap());
    if reply.add("value", value).is_ok() {
        let bytes = reply.into_bytes();
        let message = wire2::take_message(&mut &bytes[..]).unwrap().unwrap();
        assert_eq!(Request::parse(message, dialect).unwrap().field("value"), Some(value));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    round_trip(input, Dialect::Slurm);
    round_trip(input, Dialect::Mpich);
    _ = wire2::take_message(&mut &input[..]);

    let mut requests = b"cmd=init pmi_version=2\n".to_vec();
    for line in input.split(|&byte| byte == b'\n') {
        // A line that is no request would end the service, and hide all later ones.
        if Request::parse(line, Dialect::Slurm).is_err() {
            continue;
        }
        requests.extend(format!("{:6}", line.len()).as_bytes());
        requests.extend(line);
    }
    for reply in agent::replies_to(&requests).iter().skip(1) {
        let mut rest = &reply[..];
        let message = wire2::take_message(&mut rest).unwrap().unwrap();
        assert!(rest.is_empty() && message.ends_with(b";") && !message.contains(&0));
    }
});

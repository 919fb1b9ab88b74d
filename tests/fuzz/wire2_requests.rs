//! A PMI-2 client's requests, served from a singleton session. Each line is one, and is given its length.
#![no_main]

use std::sync::{Arc, LazyLock};

use pmishim::front::client::{Abort, Client};
use pmishim::front::wire2::server;
use pmishim::front::{Service, Stage};
use pmishim::protocol::wire2::{self, Dialect, Reply, Request};
use pmishim::session::Process;

static PROCESS: LazyLock<Arc<Process>> = LazyLock::new(|| Arc::new(Process::new(Process::read_settings())));

struct WholeReplies;

impl Client for WholeReplies {
    fn send(&self, mut reply: &[u8]) -> std::io::Result<()> {
        if !reply.starts_with(b"cmd=response_to_init ") {
            let message = wire2::read_message(&mut reply).unwrap().unwrap();
            assert!(reply.is_empty() && message.ends_with(b";") && !message.contains(&0));
        }
        Ok(())
    }

    fn reached(&self, _: Stage) {}

    fn abort(&self, _: Abort) {}
}

/// A value that a reply takes is read back unchanged.
fn round_trip(value: &[u8], dialect: Dialect) {
    let mut reply = Reply::success(&Request::parse(b"cmd=kvs-get;", dialect).unwrap());
    if reply.add("value", value).is_ok() {
        let message = wire2::read_message(&mut &reply.into_bytes()[..]).unwrap().unwrap();
        assert_eq!(Request::parse(&message, dialect).unwrap().field("value"), Some(value));
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    round_trip(input, Dialect::Slurm);
    round_trip(input, Dialect::Mpich);
    _ = wire2::read_message(&mut &input[..]);

    let mut requests = Vec::new();
    for line in input.split(|&byte| byte == b'\n') {
        // A line that is no request would end the service, and hide all later ones.
        if Request::parse(line, Dialect::Slurm).is_err() {
            continue;
        }
        requests.extend(format!("{:6}", line.len()).as_bytes());
        requests.extend(line);
    }
    PROCESS.observer.call("PMI_Init", &[], |call| PROCESS.init(call)).unwrap();
    let service =
        Service { process: PROCESS.clone(), spawn_prefix: Vec::new(), program_accepts_version_1_2: true };
    let client: Arc<dyn Client> = Arc::new(WholeReplies);
    _ = server::serve(&service, &client, &mut &requests[..]);
    // The threads of waiting requests hold the client, and all must end.
    while Arc::strong_count(&client) > 1 {
        std::thread::yield_now();
    }
    PROCESS.observer.call("PMI_Finalize", &[], |call| PROCESS.finalize(call)).unwrap();
});

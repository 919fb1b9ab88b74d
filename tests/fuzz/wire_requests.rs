//! A client's requests, served from a singleton session.
#![no_main]

use std::sync::{Arc, LazyLock};

use pmishim::front::client::{Abort, Client};
use pmishim::front::wire1::server::Server;
use pmishim::front::{Service, Stage};
use pmishim::session::Process;

static PROCESS: LazyLock<Arc<Process>> = LazyLock::new(|| Arc::new(Process::new(Process::read_settings())));

struct OneLineReplies;

impl Client for OneLineReplies {
    fn send(&self, reply: &[u8]) -> std::io::Result<()> {
        // These two say themselves how much follows.
        if !reply.starts_with(b"cmd=pmishim ") && !reply.starts_with(b"put_ranks2hosts ") {
            assert_eq!(reply.iter().position(|&byte| byte == b'\n'), Some(reply.len() - 1));
        }
        Ok(())
    }

    fn reached(&self, _: Stage) {}

    fn abort(&self, _: Abort) {}
}

libfuzzer_sys::fuzz_target!(|requests: &[u8]| {
    PROCESS.observer.call("PMI_Init", &[], |call| PROCESS.init(call)).unwrap();
    let service =
        Service { process: PROCESS.clone(), spawn_prefix: Vec::new(), program_accepts_version_1_2: true };
    let client: Arc<dyn Client> = Arc::new(OneLineReplies);
    _ = Server::new(&service, &client).serve(&mut &requests[..]);
    PROCESS.observer.call("PMI_Finalize", &[], |call| PROCESS.finalize(call)).unwrap();
});

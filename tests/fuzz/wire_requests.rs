//! A client's requests, served from a singleton session.
#![no_main]

use pmishim::backend::Program;
use pmishim::front::wire1::{self as serve, Host, Stage};
use pmishim::observe::call;
use pmishim::session;

struct OneLineReplies;

impl Host for OneLineReplies {
    fn send(&mut self, reply: &[u8]) -> std::io::Result<()> {
        assert_eq!(reply.iter().position(|&byte| byte == b'\n'), Some(reply.len() - 1));
        Ok(())
    }

    fn reached(&mut self, _: Stage) {}

    fn wrap(&self, program: Program) -> Program {
        program
    }

    fn abort(&mut self, _: i32, _: &[u8]) {}
}

libfuzzer_sys::fuzz_target!(|requests: &[u8]| {
    let session = call::run("PMI_Init", &[], session::init).unwrap();
    // The job's name holds the process id, so the input says JOB for it.
    let mut requests = requests.to_vec();
    while let Some(at) = requests.windows(3).position(|window| window == b"JOB") {
        requests.splice(at..at + 3, session.job.name.iter().copied());
    }
    _ = serve::serve(&session, &mut &requests[..], &mut OneLineReplies);
    call::run("PMI_Finalize", &[], session::finalize).unwrap();
});

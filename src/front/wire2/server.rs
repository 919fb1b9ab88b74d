//! Reads one client's requests, and has each answered. It has no socket of its own.

use std::io::{self, BufRead};
use std::sync::Arc;

use super::requests;
use super::waiting::WaitingRequests;
use crate::front::client::{Abort, Client};
use crate::front::{Service, Stage};
use crate::protocol::wire1;
use crate::protocol::wire2::{self, Dialect, Reply, Request};

/// Serves a client whose `cmd=init` line has just been read, until the stream ends or the next client's begins.
pub fn serve(service: &Service, client: &Arc<dyn Client>, stream: &mut impl BufRead) -> io::Result<()> {
    client.reached(Stage::Initialized);
    let greeting: [(&str, &[u8]); 3] = [("rc", b"0"), ("pmi_version", b"2"), ("pmi_subversion", b"0")];
    client.send(&wire1::line("response_to_init", &greeting))?;

    let mut dialect = Dialect::Slurm;
    let mut waiting = WaitingRequests::new(service, client);
    while let Some(message) = wire2::read_message(stream)? {
        let mut request = Request::parse(&message, dialect)?;
        if request.command == "fullinit" {
            dialect = Dialect::of_client(&request);
            request.dialect = dialect;
        }
        match request.command.as_str() {
            "abort" => client.abort(abort(&request)),
            // The job is left only when the program exits, so that a script may run another.
            "finalize" => {
                waiting.conclude();
                client.reached(Stage::Finalized);
                client.send(&Reply::success(&request).into_bytes())?;
            }
            _ if requests::waits_for_others(&request) => waiting.start(request)?,
            _ => client.send(&requests::answer(service, &request, None))?,
        }
    }
    if !stream.fill_buf()?.is_empty() {
        // The next client must get no reply that was meant for this one.
        waiting.abandon_and_join();
    }
    Ok(())
}

fn abort(request: &Request) -> Abort {
    let message = request.field("msg").or(request.field("message")).unwrap_or_default();
    Abort {
        code: request.number("exitcode"),
        // Slurm's client makes `isworld` of the same flag that it exits with.
        may_succeed: request.field("isworld") == Some(b"FALSE"),
        message: message.to_vec(),
    }
}

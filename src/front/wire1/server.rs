//! Reads one client's requests, and hands each to the function that answers it. It has no socket of its own.

use std::io::{self, BufRead};
use std::sync::Arc;

use super::meetings::Meetings;
use super::requests::{self, Reply};
use super::{extension, groups};
use crate::front::client::Client;
use crate::front::{Service, Stage};
use crate::protocol::extension::{self as extension_protocol, Fields};
use crate::protocol::wire1::{self, Message, REQUEST_LIMIT};

pub enum Ending {
    HungUp,
    /// The client asks for PMI-2, and has had no reply.
    Version2,
    Abort {
        code: i32,
        message: Vec<u8>,
    },
}

pub struct Server<'a> {
    service: &'a Service,
    client: &'a Arc<dyn Client>,
    meetings: Meetings,
}

impl<'a> Server<'a> {
    pub fn new(service: &'a Service, client: &'a Arc<dyn Client>) -> Self {
        Self { service, client, meetings: Meetings::default() }
    }

    pub fn serve(&mut self, stream: &mut impl BufRead) -> io::Result<Ending> {
        while let Some(request) = Message::read(stream, REQUEST_LIMIT)? {
            let process = &self.service.process;
            let reply = match request.field("cmd") {
                Some(b"init") if request.field("pmi_version") == Some(b"2") => return Ok(Ending::Version2),
                Some(b"init") => self.greet(&request),
                Some(b"get_maxes") => requests::maxes(process),
                Some(b"get_appnum") => requests::appnum(process),
                Some(b"get_universe_size") => requests::universe_size(process),
                Some(b"get_my_kvsname") => requests::kvsname(process),
                Some(b"get_ranks2hosts") => requests::ranks_to_hosts(process),
                Some(b"put") => requests::put(process, &request),
                Some(b"get") => requests::get(process, &request),
                Some(b"publish_name") => requests::publish(process, &request),
                Some(b"unpublish_name") => requests::unpublish(process, &request),
                Some(b"lookup_name") => requests::lookup(process, &request),
                Some(b"barrier_in") if request.field("group").is_some() => {
                    groups::start_barrier(
                        self.service,
                        self.client,
                        request.field("group").unwrap_or_default(),
                    )?;
                    continue;
                }
                Some(b"barrier_in") => match requests::barrier(process) {
                    Some(reply) => reply,
                    None => return Ok(Ending::Abort { code: 1, message: b"a barrier failed".to_vec() }),
                },
                Some(b"finalize") => self.finalize(),
                Some(b"abort") => return Ok(abort(&request)),
                Some(command) if command == extension_protocol::COMMAND.as_bytes() => extension::answer(
                    self.service,
                    &mut self.meetings,
                    &request,
                    &Fields::read(&request, stream)?,
                ),
                None if request.field("mcmd") == Some(b"spawn") => {
                    requests::spawn(self.service, wire1::spawn::read_request(stream)?)
                }
                None if request.0.trim_ascii().is_empty() => continue,
                _ => {
                    return Err(io::Error::other(format!(
                        "it sent {}, which is no PMI-1 request",
                        request.excerpt()
                    )));
                }
            };
            self.client.send(&reply)?;
        }
        Ok(Ending::HungUp)
    }

    fn greet(&mut self, request: &Message) -> Reply {
        if request.field("pmi_version").unwrap_or(b"1") != b"1" {
            log::error!("the program sent {}, and only versions 1 and 2 are served", request.excerpt());
            return requests::refusal("response_to_init");
        }
        self.client.reached(Stage::Initialized);
        requests::success(
            "response_to_init",
            &[("pmi_version", b"1"), ("pmi_subversion", groups::subversion(self.service))],
        )
    }

    /// The job is left only when the program exits, so that it may init again.
    fn finalize(&mut self) -> Reply {
        self.client.reached(Stage::Finalized);
        requests::success("finalize_ack", &[])
    }
}

/// Hydra's clients call the text `message`, and Flux's `error_msg`.
fn abort(request: &Message) -> Ending {
    let message = request.rest_after("message").or_else(|| request.rest_after("error_msg"));
    Ending::Abort {
        code: request.number("exitcode").unwrap_or(1),
        message: message.unwrap_or_default().to_vec(),
    }
}

//! Gives each client in turn to the server of the version that its `cmd=init` line asks for.

use std::io::{self, BufRead};
use std::sync::Arc;

use crate::front::client::Client;
use crate::front::wire1::server::{Ending, Server};
use crate::front::{Service, wire2};

/// Returns at the end of the stream, or with the abort of a PMI-1 client.
pub fn serve(service: &Service, client: &Arc<dyn Client>, stream: &mut impl BufRead) -> io::Result<Ending> {
    loop {
        match Server::new(service, client).serve(stream)? {
            Ending::Version2 => wire2::server::serve(service, client, stream)?,
            ending => return Ok(ending),
        }
    }
}

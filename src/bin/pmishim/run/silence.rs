//! Explains a program of a parallel job that has ended without ever connecting.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitStatus;

use pmishim::front::table::Offer;
use pmishim::model::text::quoted;

use super::offer::speaks_only_pmix;
use crate::client::Client;

const WRAPPERS: &str = "A wrapper around the MPI program may have cleared the environment or closed the descriptor PMI_FD, \
    as Python's subprocess does unless it is given close_fds=False. Let it pass both on, or put `pmishim run` \
    right before that program";

/// `None` if nothing suggests that it should have connected.
pub fn explain(
    words: &[OsString],
    client: Option<&Client>,
    offer: &Offer,
    status: ExitStatus,
) -> Option<String> {
    let Some(client) = client.filter(|client| client.mpi_library.is_some()) else {
        if !status.success() && offer.wire && words.iter().any(is_python) {
            return Some(format!("the command failed, and nothing connected on PMI_FD. {WRAPPERS}"));
        }
        return None;
    };
    let cause = if speaks_only_pmix(client) && offer.pmix.is_none() {
        "It speaks only PMIx: leave out `--serve pmi`"
    } else if !speaks_only_pmix(client) && !offer.wire {
        "It does not speak PMIx: leave out `--serve pmix`"
    } else if !client.is_certain || client.environment.is_changed() {
        WRAPPERS
    } else if status.success() {
        "Its MPI may be set to use another launcher: `pmishim doctor PROGRAM` shows the settings"
    } else {
        return None;
    };
    let program = quoted(client.file.as_os_str().as_encoded_bytes());
    Some(format!(
        "{program} ({}) never connected, so if it called MPI_Init, each rank failed or ran as a job of one. {cause}",
        client.kind.name()
    ))
}

fn is_python(word: &OsString) -> bool {
    let name = Path::new(word).file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"python") || name.ends_with(b".py")
}

//! Who this process is in messages and traces: a guess at first, then what the back end says.

use std::sync::LazyLock;

use parking_lot::Mutex;

use crate::model::text;
use crate::settings::launcher;
use crate::sys;

static HOST: LazyLock<String> = LazyLock::new(|| text::printable(&sys::process::hostname()));
static PLACE: LazyLock<Mutex<(u32, Option<u32>)>> = LazyLock::new(|| Mutex::new(launcher::guess()));

pub fn host() -> &'static str {
    &HOST
}

pub fn rank_and_size() -> (u32, Option<u32>) {
    *PLACE.lock()
}

pub fn set(rank: u32, size: u32) {
    *PLACE.lock() = (rank, Some(size));
}

/// Whether this is one of the few ranks that say what every rank would say alike.
pub fn speaks_for_job() -> bool {
    rank_and_size().0 < 4
}

/// Writes a message to stderr, with this rank's name before each of its lines.
pub fn say(message: &str) {
    let (rank, size) = rank_and_size();
    let size = size.map_or_else(|| "?".to_owned(), |size| size.to_string());
    let line = |line| format!("pmishim[{rank}/{size} {}]: {}\n", host(), text::printable(line));
    sys::stderr::write(message.split('\n').map(line).collect::<String>().as_bytes());
}

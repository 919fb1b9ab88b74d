//! Who this process is in messages and traces: a guess at first, then what the back end says.

use parking_lot::Mutex;

use crate::launcher::{self, Place};
use crate::model::text::printable;
use crate::settings::Settings;
use crate::sys::process;
use crate::sys::stderr::Stderr;

pub struct Identity {
    pub host: String,
    place: Mutex<Place>,
    pub stderr: Stderr,
}

impl Identity {
    pub fn guess(settings: &Settings) -> Self {
        // A user who limits the time in a call does not want a message to hold it up for ever.
        let stderr = Stderr::new(settings.timeout.is_none());
        Self { host: printable(&process::hostname()), place: Mutex::new(launcher::guess()), stderr }
    }

    pub fn place(&self) -> Place {
        *self.place.lock()
    }

    pub fn set_place(&self, rank: u32, size: u32) {
        *self.place.lock() = Place { rank, size: Some(size) };
    }

    /// Whether this is one of the few ranks that say what every rank would say alike.
    pub fn reports_for_job(&self) -> bool {
        self.place().rank < 4
    }

    /// Writes a message to stderr, with this rank's name before each of its lines.
    pub fn say(&self, message: &str) {
        let Place { rank, size } = self.place();
        let size = size.map_or_else(|| "?".to_owned(), |size| size.to_string());
        let mut text = String::new();
        for line in message.split('\n') {
            text += &format!("pmishim[{rank}/{size} {}]: {}\n", self.host, printable(line));
        }
        self.stderr.write(text.as_bytes());
    }
}

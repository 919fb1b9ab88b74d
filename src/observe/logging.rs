//! The library's own decisions and warnings: to stderr as `PMISHIM_LOG` says, and to the trace.

use std::sync::OnceLock;

use log::{Level, LevelFilter, Log, Metadata, Record};

use crate::observe::identity;
use crate::observe::trace;
use crate::settings as config;

/// The target of a message that repeats what a call's own trace record says.
pub const ALREADY_TRACED: &str = "pmishim::call";

struct Logger(env_filter::Filter);

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.0.enabled(metadata) || metadata.level() <= Level::Info
    }

    fn log(&self, record: &Record<'_>) {
        let message = record.args().to_string();
        let is_note = record.level() <= Level::Info && record.target() != ALREADY_TRACED;
        let shown = is_note && trace::note(record.level(), &message);
        if !shown && self.0.matches(record) {
            identity::say(&message);
        }
    }

    fn flush(&self) {}
}

/// The logger belongs to this copy of the `log` crate, so a Rust host keeps its own.
pub fn start() {
    static LOGGER: OnceLock<Logger> = OnceLock::new();
    let settings = config::get();
    let logger = LOGGER.get_or_init(|| Logger(env_filter::Builder::new().parse(&settings.log).build()));
    if log::set_logger(logger).is_ok() {
        let for_trace = if settings.traces() { LevelFilter::Info } else { LevelFilter::Off };
        log::set_max_level(logger.0.filter().max(for_trace));
    }
}

//! The library's own decisions and warnings: to stderr as `PMISHIM_LOG` says, and to the trace.

use std::sync::Arc;

use log::{Level, LevelFilter, Log, Metadata, Record};

use super::identity::Identity;
use super::trace::Tracer;
use crate::settings::Settings;

/// The target of a message that repeats what a call's own trace record says.
pub const ALREADY_TRACED: &str = "pmishim::observe::call";

struct Logger {
    /// Decides what is shown. It does not write, since it would hold a lock while stderr is full.
    filter: env_logger::Logger,
    identity: Arc<Identity>,
    tracer: Arc<Tracer>,
}

impl Log for Logger {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        self.filter.enabled(metadata) || metadata.level() <= Level::Info
    }

    fn log(&self, record: &Record<'_>) {
        let message = record.args().to_string();
        let mut is_on_stderr = false;
        if record.level() <= Level::Info && record.target() != ALREADY_TRACED {
            is_on_stderr = self.tracer.note(record.level(), &message);
        }
        if !is_on_stderr && self.filter.matches(record) {
            self.identity.say(&message);
        }
    }

    fn flush(&self) {}
}

/// The logger belongs to this copy of the `log` crate, so a Rust host keeps its own.
pub fn start(settings: &Settings, identity: Arc<Identity>, tracer: Arc<Tracer>) {
    let filter = env_logger::Builder::new().parse_filters(&settings.log).build();
    let mut level = filter.filter();
    if settings.traces() {
        level = level.max(LevelFilter::Info);
    }
    if log::set_boxed_logger(Box::new(Logger { filter, identity, tracer })).is_ok() {
        log::set_max_level(level);
    }
}

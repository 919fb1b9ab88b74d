//! Tracing: which records there are, and where they go. `docs/tracing.md` describes the format.

mod file;
mod format;
#[cfg(feature = "command")]
pub mod read;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;

use self::file::TraceFile;
pub use self::format::{Arg, FORMAT_NAME, FORMAT_VERSION, Value};
use self::format::{Json, text_arguments};
use super::identity::Identity;
use crate::launcher;
use crate::model::error::{Error, Status};
use crate::model::ranks::RankSet;
use crate::model::text;
use crate::settings::{Settings, TraceStyle};

pub struct Tracer {
    settings: Arc<Settings>,
    identity: Arc<Identity>,
    is_on: AtomicBool,
    has_header: AtomicBool,
    file: Mutex<Option<TraceFile>>,
}

/// One traced call, with the outputs that it has given so far.
pub struct Span {
    start: Instant,
    pub barrier: Option<u32>,
    /// Whether `pmishim run` makes the call by itself.
    pub is_own: bool,
    outputs: Json,
    outputs_as_text: String,
}

impl Span {
    pub fn begun(ago: Duration) -> Self {
        Self {
            start: Instant::now() - ago,
            barrier: None,
            is_own: false,
            outputs: Json::default(),
            outputs_as_text: String::new(),
        }
    }

    fn caller(&self) -> &'static str {
        if self.is_own { "run's own " } else { "" }
    }

    pub fn add_output(&mut self, name: &str, value: Value<'_>) {
        self.outputs.add(name, value);
        // A lone text needs no label, as in: = PMI_SUCCESS "tcp://n1:4000".
        self.outputs_as_text += &match value {
            Value::Text(_) if self.outputs_as_text.is_empty() => format!(" {value}"),
            _ => format!(" {name}={value}"),
        };
    }
}

/// How the program of `pmishim run` ended, in words.
pub fn ending(code: i32, used_pmi: bool) -> String {
    format!("the program ended with status {code}{}", if used_pmi { "" } else { " without calling PMI" })
}

impl Tracer {
    pub fn new(settings: Arc<Settings>, identity: Arc<Identity>) -> Self {
        let file = Mutex::new(None);
        Self { settings, identity, is_on: AtomicBool::new(false), has_header: AtomicBool::new(false), file }
    }

    #[inline]
    pub fn is_on(&self) -> bool {
        self.is_on.load(Ordering::Relaxed)
    }

    /// Turns tracing on or off for the rank that this process is now known to be.
    pub fn follow_rank(&self) {
        let rank = self.identity.place().rank;
        let is_on = self.settings.traces() && self.settings.trace_ranks.contains(rank);
        self.is_on.store(is_on, Ordering::Relaxed);
        if !is_on || self.has_header.swap(true, Ordering::Relaxed) {
            return;
        }
        if let Some(folder) = &self.settings.trace_dir {
            match TraceFile::create(folder, rank, &self.identity.host) {
                Ok(file) => *self.file.lock() = Some(file),
                Err(error) => self
                    .identity
                    .say(&format!("cannot write a trace in PMISHIM_TRACE_DIR={}: {error}", folder.display())),
            }
        }
        let mut header = self.record("header");
        header.add("format", FORMAT_NAME);
        header.add("version", FORMAT_VERSION);
        header.add("pid", std::process::id());
        header.add("launch", launcher::launch_name().as_deref());
        if self.settings.trace_ranks == RankSet::all() {
            header.add("ranks", Value::Null);
        } else {
            header.add("ranks", self.settings.trace_ranks.to_string().as_str());
        }
        self.emit(&header, None);
    }

    /// Records a log message. Returns whether it went to stderr.
    pub fn note(&self, level: log::Level, message: &str) -> bool {
        let mut record = self.record("note");
        record.add("level", level.as_str().to_ascii_lowercase().as_str());
        record.add("message", message);
        self.emit(&record, Some(message))
    }

    /// Records which job this process joined, and how.
    pub fn joined(&self, job: &[u8], backend: &str, library: Option<&Path>) {
        let mut record = self.record("joined");
        record.add("job", job);
        record.add("backend", backend);
        record.add("library", library.map(|path| path.as_os_str().as_encoded_bytes()));
        self.emit(&record, None);
    }

    /// Records that the program of `pmishim run` has reached `stage`.
    pub fn program(&self, stage: &str, pid: Option<u32>) {
        let mut record = self.record("program");
        record.add("stage", stage);
        if let Some(pid) = pid {
            record.add("pid", pid);
        }
        self.emit(&record, Some(&format!("the program has {stage}")));
    }

    /// Records how the program of `pmishim run` ended.
    pub fn program_ended(&self, code: i32, used_pmi: bool, by_launcher: bool) {
        let mut record = self.record("ended");
        record.add("code", code);
        record.add("used_pmi", i32::from(used_pmi));
        record.add("by_launcher", i32::from(by_launcher));
        self.emit(&record, Some(&ending(code, used_pmi)));
    }

    /// Records one cause of a stall. The stall's own message says the same in words.
    pub fn late(&self, fields: &[Arg<'_>]) {
        let mut record = self.record("late");
        for &(name, value) in fields {
            record.add(name, value);
        }
        self.emit(&record, None);
    }

    pub fn entered(&self, name: &str, args: &[Arg<'_>], span: &Span) {
        let mut line = format!("{}{name}({})", span.caller(), text_arguments(args));
        if let Some(number) = span.barrier {
            line += &format!(" #{number}");
        }
        self.emit(&self.call_record("enter", name, args, span), Some(&(line + " ...")));
    }

    /// Returns whether the record went to stderr.
    pub fn returned(&self, name: &str, args: &[Arg<'_>], span: &Span, error: Option<&Error>) -> bool {
        let took = span.start.elapsed();
        let status = error.map_or(Status::Success, |error| error.status);
        let result = status.name_for(name);
        let mut record = self.call_record("call", name, args, span);
        record.add("result", result.as_str());
        record.add("code", status as i32);
        record.add_object("out", &span.outputs);
        record.add("duration_us", Value::Int(took.as_micros() as i64));
        let arguments = text_arguments(args);
        let mut line = format!(
            "{}{name}({arguments}) = {result}{} ({})",
            span.caller(),
            span.outputs_as_text,
            text::duration(took)
        );
        if let Some(error) = error {
            record.add("error", error.message.as_ref());
            line += &format!(": {error}");
        }
        self.emit(&record, Some(&line))
    }

    /// The fields that every record begins with.
    fn record(&self, event: &str) -> Json {
        let place = self.identity.place();
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut record = Json::default();
        record.add("event", event);
        record.add("time_us", Value::Int(now.as_micros() as i64));
        record.add("rank", place.rank);
        record.add("size", place.size);
        record.add("host", self.identity.host.as_str());
        record
    }

    fn call_record(&self, event: &str, name: &str, args: &[Arg<'_>], span: &Span) -> Json {
        let mut arguments = Json::default();
        for &(name, value) in args {
            arguments.add(name, value);
        }
        let mut record = self.record(event);
        record.add("call", name);
        record.add_object("args", &arguments);
        if let Some(number) = span.barrier {
            record.add("barrier", number);
        }
        if span.is_own {
            record.add("own", 1);
        }
        record
    }

    /// Writes `record`, or on stderr perhaps its form `as_text`. Returns whether it went to stderr.
    fn emit(&self, record: &Json, as_text: Option<&str>) -> bool {
        if !self.is_on() {
            return false;
        }
        let line = record.line();
        if let Err(error) = self.append_to_file(&line) {
            self.identity.say(&format!("the trace file in PMISHIM_TRACE_DIR ends here: {error}"));
        }
        match (self.settings.trace, as_text) {
            (Some(TraceStyle::Json), _) => self.identity.stderr.write(line.as_bytes()),
            (Some(TraceStyle::Text), Some(text)) => self.identity.say(text),
            _ => return false,
        }
        true
    }

    fn append_to_file(&self, line: &str) -> std::io::Result<()> {
        let mut file = self.file.lock();
        let Some(open_file) = &mut *file else { return Ok(()) };
        let written = open_file.append(line);
        if written.is_err() {
            *file = None;
        }
        written
    }
}

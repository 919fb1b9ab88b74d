//! Tracing: where records go, and when. `docs/tracing.md` describes the format.

mod format;
#[cfg(feature = "command")]
pub mod read;

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

pub use self::format::{Arg, FORMAT_NAME, FORMAT_VERSION, Value};
use self::format::{Json, text_arguments};
use crate::model::error::{Error, Status};
use crate::model::text;
use crate::observe::identity;
use crate::settings::launcher;
use crate::settings::{self as config, TraceStyle};
use crate::sys;

static ENABLED: AtomicBool = AtomicBool::new(false);
static FILE: Mutex<Option<File>> = Mutex::new(None);

/// Turns tracing on or off for the rank that this process is now known to be.
pub fn start() {
    static OPENED: AtomicBool = AtomicBool::new(false);
    let settings = config::get();
    let enabled = settings.traces() && settings.trace_ranks.contains(identity::rank_and_size().0);
    ENABLED.store(enabled, Ordering::Relaxed);
    if !enabled || OPENED.swap(true, Ordering::Relaxed) {
        return;
    }
    if let Some(dir) = &settings.trace_dir {
        match create_file(dir) {
            Ok(file) => *FILE.lock() = Some(file),
            Err(error) => identity::say(&format!(
                "cannot write a trace in PMISHIM_TRACE_DIR={}: {error}",
                dir.display()
            )),
        }
    }
    let header = Json::event("header")
        .field("format", FORMAT_NAME)
        .field("version", FORMAT_VERSION)
        .field("pid", std::process::id())
        .field("launch", launcher::launch_name().as_deref())
        .field(
            "ranks",
            Some(&settings.trace_ranks)
                .filter(|set| **set != crate::model::ranks::RankSet::all())
                .map(ToString::to_string)
                .as_deref(),
        );
    emit(header, || None);
}

/// Never opens a file that exists, so that a link planted in a shared folder leads nowhere.
fn create_file(dir: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let host = identity::host().replace('/', "_");
    let stem = format!("rank-{}.{host}.{}", identity::rank_and_size().0, std::process::id());
    let mut attempt = 0;
    loop {
        let name = if attempt == 0 { format!("{stem}.jsonl") } else { format!("{stem}.{attempt}.jsonl") };
        match OpenOptions::new().append(true).create_new(true).mode(0o600).open(dir.join(name)) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => attempt += 1,
            opened => return opened,
        }
    }
}

/// Writes one record, unbuffered so that it survives SIGKILL. Returns whether it went to stderr.
fn emit(json: Json, text: impl FnOnce() -> Option<String>) -> bool {
    let line = json.into_line();
    let mut file = FILE.lock();
    if let Some(Err(error)) =
        file.as_mut().map(|file| sys::signals::without_write_signals(|| file.write_all(line.as_bytes())))
    {
        *file = None;
        identity::say(&format!("the trace file in PMISHIM_TRACE_DIR ends here: {error}"));
    }
    drop(file);
    match config::get().trace {
        Some(TraceStyle::Text) => text().inspect(|text| identity::say(text)).is_some(),
        Some(TraceStyle::Json) => {
            sys::stderr::write(line.as_bytes());
            true
        }
        None => false,
    }
}

/// Records a log message. Returns whether it went to stderr.
pub fn note(level: log::Level, message: &str) -> bool {
    ENABLED.load(Ordering::Relaxed) && {
        let json = Json::event("note")
            .field("level", level.as_str().to_ascii_lowercase().as_str())
            .field("message", message);
        emit(json, || Some(message.to_owned()))
    }
}

/// Records which job this process joined, and how.
pub fn joined(job: &[u8], backend: &str, library: Option<&Path>) {
    if ENABLED.load(Ordering::Relaxed) {
        let library = library.map(|path| path.as_os_str().as_encoded_bytes());
        emit(
            Json::event("joined").field("job", job).field("backend", backend).field("library", library),
            || None,
        );
    }
}

/// Records how the program of `pmishim run` ended.
pub fn program_ended(code: i32, used_pmi: bool) {
    if ENABLED.load(Ordering::Relaxed) {
        let json = Json::event("ended").field("code", code).field("used_pmi", i32::from(used_pmi));
        emit(json, || Some(ending(code, used_pmi)));
    }
}

pub fn ending(code: i32, used_pmi: bool) -> String {
    format!("the program ended with status {code}{}", if used_pmi { "" } else { " without calling PMI" })
}

#[inline]
pub fn span() -> Option<Span> {
    ENABLED.load(Ordering::Relaxed).then(|| Span {
        start: Instant::now(),
        barrier: None,
        json: Json::default(),
        text: String::new(),
    })
}

/// One traced call, with the outputs that it has given so far.
pub struct Span {
    start: Instant,
    barrier: Option<u32>,
    json: Json,
    text: String,
}

impl Span {
    pub fn output(&mut self, name: &str, value: &Value<'_>) {
        self.json = std::mem::take(&mut self.json).field(name, *value);
        // A lone text needs no label, as in: = PMI_SUCCESS "tcp://n1:4000".
        self.text += &match value {
            Value::Text(_) if self.text.is_empty() => format!(" {value}"),
            _ => format!(" {name}={value}"),
        };
    }

    pub fn enter(&mut self, name: &str, args: &[Arg<'_>], barrier: Option<u32>) {
        self.barrier = barrier;
        let number = barrier.map_or_else(String::new, |number| format!(" #{number}"));
        emit(self.record("enter", name, args), || {
            Some(format!("{name}({}){number} ...", text_arguments(args)))
        });
    }

    /// Returns whether the record went to stderr.
    pub fn finish(&self, name: &str, args: &[Arg<'_>], error: Option<&Error>) -> bool {
        let took = self.start.elapsed();
        let status = error.map_or(Status::Success, |error| error.status);
        let result = status.name_for(name);
        let mut json =
            self.record("call", name, args).field("result", result.as_str()).field("code", status as i32);
        json = json.object("out", &self.json).field("duration_us", Value::Int(took.as_micros() as i64));
        if let Some(error) = error {
            json = json.field("error", error.message.as_ref());
        }
        ENABLED.load(Ordering::Relaxed)
            && emit(json, || {
                let call = format!(
                    "{name}({}) = {result}{} ({})",
                    text_arguments(args),
                    self.text,
                    text::duration(took)
                );
                Some(error.map_or_else(|| call.clone(), |error| format!("{call}: {error}")))
            })
    }

    fn record(&self, event: &str, name: &str, args: &[Arg<'_>]) -> Json {
        let arguments = args.iter().fold(Json::default(), |json, (name, value)| json.field(name, *value));
        let json = Json::event(event).field("call", name).object("args", &arguments);
        self.barrier.into_iter().fold(json, |json, number| json.field("barrier", number))
    }
}

//! Finds the trace files and goes through them.

use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use pmishim::observe::trace::read::{self, Record};

use crate::output;

pub fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    if folder.is_file() {
        return Ok(vec![folder.to_owned()]);
    }
    let entries = folder.read_dir().and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut files: Vec<PathBuf> = entries.with_context(|| format!("cannot read {}", folder.display()))?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl") && file.is_file());
    files.sort_unstable();
    Ok(files)
}

/// Gives `visit` each record of `file`, and returns what was wrong with the file.
pub fn records(file: &Path, visit: impl FnMut(Record)) -> Option<String> {
    match File::open(file)
        .map_err(|error| error.to_string())
        .and_then(|opened| read::records(BufReader::new(opened), visit))
    {
        Ok(damaged) => Some(format!(
            "{}: skipped {}, from line {}",
            file.display(),
            pmishim::model::text::counted(damaged.len(), "damaged line"),
            damaged.first()?
        )),
        Err(why) => Some(format!("cannot read {}: {why}", file.display())),
    }
}

/// Speaks only once the work has proved long.
pub struct Progress {
    verb: &'static str,
    done: usize,
    total: usize,
    last_shown: Instant,
}

impl Progress {
    pub fn new(verb: &'static str, total: usize) -> Self {
        Self { verb, done: 0, total, last_shown: Instant::now() }
    }

    pub fn advance(&mut self) {
        self.done += 1;
        if self.last_shown.elapsed() > Duration::from_secs(2) {
            output::warn(&format!("{} {} of {} files", self.verb, self.done, self.total));
            self.last_shown = Instant::now();
        }
    }
}

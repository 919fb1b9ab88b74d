//! Finds the trace files, and reads each into a rank.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use pmishim::model::text::counted;
use pmishim::observe::trace::read::{Ending, Event, Reader};

use super::progress::Progress;
use super::rank::Rank;

#[derive(Default)]
pub struct Traces {
    pub ranks: Vec<Rank>,
    /// What could not be read.
    pub warnings: Vec<String>,
}

/// `folder` may also be one file.
pub fn read_all(folder: &Path) -> Result<Traces> {
    let files = list(folder).with_context(|| format!("cannot read {}", folder.display()))?;
    let mut traces = Traces::default();
    let mut progress = Progress::new("read", files.len());
    for file in &files {
        if let Err(why) = traces.add(file) {
            traces.warnings.push(format!("cannot read {}: {why}", file.display()));
        }
        progress.advance();
    }
    Ok(traces)
}

pub fn open(file: &Path) -> Result<Reader<BufReader<File>>, String> {
    match File::open(file) {
        Ok(opened) => Ok(Reader::new(BufReader::new(opened))),
        Err(error) => Err(error.to_string()),
    }
}

fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    if folder.is_file() {
        return Ok(vec![folder.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in folder.read_dir()? {
        let file = entry?.path();
        if file.extension().unwrap_or_default() == "jsonl" && file.is_file() {
            files.push(file);
        }
    }
    files.sort_unstable();
    Ok(files)
}

impl Traces {
    fn add(&mut self, file: &Path) -> Result<(), String> {
        let mut reader = open(file)?;
        let Some(header) = reader.next_record()? else {
            let rank = rank_from_name(file).ok_or("it has no whole record, and its name tells no rank")?;
            self.ranks.push(rank);
            return Ok(());
        };
        let mut rank = Rank::new(file, header);
        loop {
            match reader.next_record() {
                Ok(Some(record)) if record.event == Event::Header && record.rank != rank.rank => {
                    return Err("it holds the traces of several ranks; each needs its own file".to_owned());
                }
                Ok(Some(record)) => rank.add(record),
                Ok(None) => break,
                Err(why) => {
                    // What was read so far still counts.
                    rank.mark_cut();
                    self.ranks.push(rank);
                    return Err(why);
                }
            }
        }
        match reader.ending {
            Ending::Newline => {}
            Ending::NoNewline if rank.finalized && rank.pending.is_empty() => {}
            Ending::NoNewline | Ending::Cut => rank.mark_cut(),
        }
        self.ranks.push(rank);

        if let Some(first) = reader.first_damaged_line {
            let lines = counted(reader.damaged_lines, "damaged line");
            self.warnings.push(format!("{}: skipped {lines}, from line {first}", file.display()));
        }
        Ok(())
    }
}

/// For a trace that is cut before the end of its header.
fn rank_from_name(file: &Path) -> Option<Rank> {
    let (number, host) = parse_name(file.file_name()?.to_str()?)?;
    let modified = file.metadata().ok()?.modified().ok()?;
    let since_1970 = modified.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    Some(Rank::without_records(file, number, host, since_1970.as_micros() as u64))
}

/// The rank and the host in `rank-RANK.HOST.PID.jsonl`.
fn parse_name(name: &str) -> Option<(u32, &str)> {
    let stem = name.strip_prefix("rank-")?.strip_suffix(".jsonl")?;
    let (rank, rest) = stem.split_once('.')?;
    let (host, _pid) = rest.rsplit_once('.')?;
    // Ranks are C ints.
    let rank: i32 = rank.parse().ok()?;
    Some((rank.try_into().ok()?, host))
}

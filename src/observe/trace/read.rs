//! Reads trace files of every released version, a record at a time.

use std::io::BufRead;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{FORMAT_NAME, FORMAT_VERSION};

/// A record with the longest value that can be put, every byte of it escaped.
const LINE_LIMIT: usize = 128 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Header,
    Joined,
    Enter,
    Call,
    Note,
    Ended,
    /// From a later release.
    #[serde(other)]
    Other,
}

/// The fields of every kind of record. `docs/tracing.md` says which kind has which.
#[derive(Debug, Deserialize)]
pub struct Record {
    pub event: Event,
    pub time_us: u64,
    pub rank: u32,
    pub size: Option<u32>,
    pub host: String,
    pub launch: Option<Value>,
    pub ranks: Option<String>,
    pub job: Option<Value>,
    pub backend: Option<String>,
    #[serde(default)]
    pub call: String,
    #[serde(default)]
    pub args: Map<String, Value>,
    #[serde(default)]
    pub out: Map<String, Value>,
    pub barrier: Option<u32>,
    pub result: Option<String>,
    #[serde(default)]
    pub code: i32,
    #[serde(default)]
    pub duration_us: u64,
    pub error: Option<String>,
    pub used_pmi: Option<u8>,
}

/// A text field as it was traced. Bytes that are not UTF-8 come back replaced.
pub fn text(value: &Value) -> Option<String> {
    let from_hex = |hex: &str| {
        hex.as_bytes()
            .chunks(2)
            .map(|pair| u8::from_str_radix(std::str::from_utf8(pair).ok()?, 16).ok())
            .collect::<Option<Vec<u8>>>()
    };
    value
        .as_str()
        .map(str::to_owned)
        .or_else(|| Some(String::from_utf8_lossy(&from_hex(value.get("hex")?.as_str()?)?).into_owned()))
}

/// Gives `visit` each record, the header first. Returns the numbers of the lines that are damaged, or why
/// the file is no trace. A cut last line is what SIGKILL or a full disk leaves, and is dropped.
pub fn records(mut file: impl BufRead, mut visit: impl FnMut(Record)) -> Result<Vec<u64>, String> {
    const HEADER_LIMIT: usize = 1 << 20;
    let (mut line, mut damaged) = (Vec::new(), Vec::new());
    for number in 1.. {
        let limit = if number == 1 { HEADER_LIMIT } else { LINE_LIMIT };
        line.clear();
        std::io::Read::take(&mut file, limit as u64)
            .read_until(b'\n', &mut line)
            .map_err(|error| error.to_string())?;
        if number == 1 {
            line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&line).to_vec();
            check_header(&line)?;
        }
        if line.len() >= limit {
            return Err(format!("line {number} is longer than the limit of {} MiB", limit >> 20));
        }
        match serde_json::from_slice::<Record>(&line) {
            Ok(record) if record.is_plausible() => visit(record),
            _ if !line.ends_with(b"\n") => break,
            _ if line.trim_ascii().is_empty() || damaged.len() >= 1000 => {}
            _ => damaged.push(number),
        }
    }
    Ok(damaged)
}

impl Record {
    /// Keeps sums of times and ranges of ranks far from overflow.
    fn is_plausible(&self) -> bool {
        self.time_us.max(self.duration_us) < 1 << 56
            && self.rank.max(self.size.unwrap_or(0)) <= i32::MAX as u32
    }
}

fn check_header(line: &[u8]) -> Result<(), String> {
    let header: Value = serde_json::from_slice(line).unwrap_or_default();
    match header["version"].as_u64().filter(|_| header["format"] == FORMAT_NAME) {
        Some(version) if version <= FORMAT_VERSION.into() => Ok(()),
        Some(version) => Err(format!(
            "its format is version {version}, and this pmishim reads up to {FORMAT_VERSION}; use a newer \
             one"
        )),
        None if line.is_empty() => Err("it is empty".to_owned()),
        None => Err("it does not begin like a pmishim trace".to_owned()),
    }
}

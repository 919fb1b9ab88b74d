//! Reads trace files of every released version, a record at a time.

use std::io::{BufRead, Read};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{FORMAT_NAME, FORMAT_VERSION};

/// A record with the longest value that can be put, every byte of it escaped.
const LINE_LIMIT: usize = 128 << 20;
const HEADER_LIMIT: usize = 1 << 20;
const HEADER_START: &[u8] = br#"{"event":"header""#;
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Event {
    Header,
    Joined,
    Enter,
    Call,
    Note,
    Program,
    Ended,
    Late,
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
    pub by_launcher: Option<u8>,
    pub own: Option<u8>,
    pub stage: Option<String>,
    pub message: Option<Value>,
    pub on: Option<Value>,
    pub pid: Option<u32>,
    pub command: Option<Value>,
    pub progress: Option<Value>,
    pub kind: Option<String>,
    pub cause: Option<Value>,
}

impl Record {
    fn parse(line: &[u8]) -> Option<Self> {
        let record: Self = serde_json::from_slice(line).ok()?;
        if record.is_plausible() { Some(record) } else { None }
    }

    /// Keeps sums of times and ranges of ranks far from overflow.
    fn is_plausible(&self) -> bool {
        const TIME_LIMIT_US: u64 = 1 << 56;
        const RANK_LIMIT: u32 = i32::MAX as u32;
        self.time_us < TIME_LIMIT_US
            && self.duration_us < TIME_LIMIT_US
            && self.rank <= RANK_LIMIT
            && self.size.unwrap_or(0) <= RANK_LIMIT
    }
}

/// A text field as it was traced. Bytes that are not UTF-8 come back replaced.
pub fn text(value: &Value) -> Option<String> {
    if let Some(text) = value.as_str() {
        return Some(text.to_owned());
    }
    let hex = value.get("hex")?.as_str()?;
    let mut bytes = Vec::new();
    for pair in hex.as_bytes().chunks(2) {
        let digits = std::str::from_utf8(pair).ok()?;
        bytes.push(u8::from_str_radix(digits, 16).ok()?);
    }
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// How a file ends. A writer whose write fails leaves no newline at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Newline,
    /// The last record is whole.
    NoNewline,
    /// In the middle of a record, or before the first.
    Cut,
}

pub struct Reader<R> {
    file: R,
    line: Vec<u8>,
    line_number: u64,
    has_header: bool,
    /// How many whole lines were no record, and were skipped.
    pub damaged_lines: u64,
    pub first_damaged_line: Option<u64>,
    /// Known once there are no more records.
    pub ending: Ending,
}

impl<R: BufRead> Reader<R> {
    pub fn new(file: R) -> Self {
        Self {
            file,
            line: Vec::new(),
            line_number: 0,
            has_header: false,
            damaged_lines: 0,
            first_damaged_line: None,
            ending: Ending::Cut,
        }
    }

    /// The header comes first. An error says why the file is no trace, or why the rest cannot be read.
    pub fn next_record(&mut self) -> Result<Option<Record>, String> {
        while self.read_line()? {
            let is_whole_line = self.line.ends_with(b"\n");
            if self.line.trim_ascii().is_empty() {
                continue;
            }
            let record = Record::parse(&self.line);
            if !self.has_header {
                if record.is_none() && !is_whole_line && begins_like_header(&self.line) {
                    return Ok(None);
                }
                check_header(&self.line)?;
                self.has_header = true;
            }
            self.ending = if is_whole_line {
                Ending::Newline
            } else if record.is_some() {
                Ending::NoNewline
            } else {
                Ending::Cut
            };
            if record.is_some() {
                return Ok(record);
            }
            if is_whole_line {
                self.damaged_lines += 1;
                self.first_damaged_line.get_or_insert(self.line_number);
            }
        }
        Ok(None)
    }

    /// Returns false at the end of the file.
    fn read_line(&mut self) -> Result<bool, String> {
        let limit = if self.has_header { LINE_LIMIT } else { HEADER_LIMIT };
        self.line.clear();
        self.line_number += 1;
        let mut limited = self.file.by_ref().take(limit as u64);
        let length = limited.read_until(b'\n', &mut self.line).map_err(|error| error.to_string())?;
        if length >= limit {
            return Err(format!("line {} is longer than the limit of {} MiB", self.line_number, limit >> 20));
        }
        if self.line_number == 1 && self.line.starts_with(BYTE_ORDER_MARK) {
            self.line.drain(..BYTE_ORDER_MARK.len());
        }
        Ok(length > 0)
    }
}

fn begins_like_header(line: &[u8]) -> bool {
    line.starts_with(HEADER_START) || HEADER_START.starts_with(line)
}

fn check_header(line: &[u8]) -> Result<(), String> {
    let header: Value = serde_json::from_slice(line).unwrap_or_default();
    let version = match header["version"].as_u64() {
        Some(version) if header["format"] == FORMAT_NAME => version,
        _ => return Err("it does not begin like a pmishim trace".to_owned()),
    };
    if version > u64::from(FORMAT_VERSION) {
        return Err(format!(
            "its format is version {version}, and this pmishim reads up to {FORMAT_VERSION}; use a newer one"
        ));
    }
    Ok(())
}

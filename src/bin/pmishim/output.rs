//! How the subcommands print.

use std::io::{self, Write};
use std::process::ExitCode;

pub fn warn(message: &str) {
    let lines: Vec<String> = message.lines().map(pmishim::model::text::printable).collect();
    pmishim::sys::stderr::write(format!("pmishim: {}\n", lines.join("\n")).as_bytes());
}

/// Writes to stdout in one piece. A reader that has left, such as `head`, is no error.
pub fn print(output: impl AsRef<[u8]>) -> anyhow::Result<()> {
    match io::stdout().write_all(output.as_ref()).and_then(|()| io::stdout().flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write the output"))
        }
        _ => Ok(()),
    }
}

/// Prints `value` as JSON, or else the lines that `text` makes of it, with control characters spelled out.
pub fn print_as<T: serde::Serialize>(
    json: bool,
    value: &T,
    text: impl FnOnce(&T) -> Vec<String>,
) -> anyhow::Result<()> {
    match json {
        true => print(serde_json::to_string_pretty(value)? + "\n"),
        false => print(
            text(value).iter().map(|line| pmishim::model::text::printable(line) + "\n").collect::<String>(),
        ),
    }
}

pub fn exit_code(success: bool) -> ExitCode {
    if success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

/// The least, the median and the greatest of some times.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Spread {
    pub min_us: u64,
    pub median_us: u64,
    pub max_us: u64,
}

impl Spread {
    pub const HEADING: &str = "phase              min    median       max";

    pub fn of(times: impl Iterator<Item = u64>) -> Option<Self> {
        let mut times: Vec<u64> = times.collect();
        times.sort_unstable();
        Some(Self { min_us: *times.first()?, median_us: times[times.len() / 2], max_us: *times.last()? })
    }

    pub fn row(&self, phase: &str) -> String {
        let [min, median, max] = [self.min_us, self.median_us, self.max_us].map(micros);
        format!("{phase:<12}{min:>10}{median:>10}{max:>10}")
    }
}

pub fn micros(micros: u64) -> String {
    pmishim::model::text::duration(std::time::Duration::from_micros(micros))
}

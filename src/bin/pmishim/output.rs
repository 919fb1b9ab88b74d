//! How the subcommands print.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result};
use pmishim::model::text::{printable, printable_json};

/// Writes a message to stderr, with control characters spelled out.
pub fn warn(message: &str) {
    let lines: Vec<String> = message.lines().map(printable).collect();
    pmishim::sys::stderr::write(format!("pmishim: {}\n", lines.join("\n")).as_bytes());
}

/// Writes to stdout in one piece.
pub fn print(output: impl AsRef<[u8]>) -> Result<()> {
    match write_to_stdout(output.as_ref()) {
        // A reader that has left, such as `head`, is no error.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result.context("cannot write the output"),
    }
}

fn write_to_stdout(output: &[u8]) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(output)?;
    stdout.flush()
}

pub fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(printable_json(&serde_json::to_string_pretty(value)?) + "\n")
}

/// Prints `lines`, with control characters spelled out.
pub fn print_lines(lines: &[String]) -> Result<()> {
    let mut text = String::new();
    for line in lines {
        text.push_str(&printable(line));
        text.push('\n');
    }
    print(text)
}

pub fn exit_code(success: bool) -> ExitCode {
    if success { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

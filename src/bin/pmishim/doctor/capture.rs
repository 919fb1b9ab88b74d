//! Runs a tool with a time limit, and collects what it prints.

use std::io::{self, PipeReader, Read};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

const TIME_LIMIT: Duration = Duration::from_secs(10);
const OUTPUT_LIMIT: u64 = 16 << 20;

pub struct Captured {
    pub status: ExitStatus,
    /// Both stdout and stderr.
    pub text: String,
}

/// An error reads on from the tool's name, as in `ldd hung for 10 s`.
pub fn capture(command: &mut Command) -> Result<Captured, String> {
    match run(command) {
        Ok(Some(captured)) => Ok(captured),
        Ok(None) => Err(format!("hung for {} s", TIME_LIMIT.as_secs())),
        Err(error) => Err(format!("could not be run ({error})")),
    }
}

/// `None` if the time ran out.
fn run(command: &mut Command) -> io::Result<Option<Captured>> {
    let (reader, writer) = io::pipe()?;
    let printed = read_in_background(reader)?;
    command.stdin(Stdio::null()).stderr(writer.try_clone()?).stdout(writer);
    let spawned = command.spawn();
    // The reader sees the end only once `command` has let go of the pipe.
    command.stdout(Stdio::null()).stderr(Stdio::null());
    let mut child = spawned?;

    let deadline = Instant::now() + TIME_LIMIT;
    let text = printed.recv_timeout(TIME_LIMIT).unwrap_or_default();
    match wait_until(&mut child, deadline)? {
        Some(status) => Ok(Some(Captured { status, text })),
        None => {
            if child.kill().is_ok() {
                child.wait()?;
            }
            Ok(None)
        }
    }
}

fn read_in_background(reader: PipeReader) -> io::Result<Receiver<String>> {
    let (sender, receiver) = mpsc::channel();
    thread::Builder::new().spawn(move || {
        let mut bytes = Vec::new();
        _ = reader.take(OUTPUT_LIMIT).read_to_end(&mut bytes);
        _ = sender.send(String::from_utf8_lossy(&bytes).into_owned());
    })?;
    Ok(receiver)
}

fn wait_until(child: &mut Child, deadline: Instant) -> io::Result<Option<ExitStatus>> {
    loop {
        let status = child.try_wait()?;
        if status.is_some() || Instant::now() >= deadline {
            return Ok(status);
        }
        thread::sleep(Duration::from_millis(1));
    }
}

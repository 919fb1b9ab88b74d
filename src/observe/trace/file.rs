//! A rank's trace file.

use std::fs::{DirBuilder, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use crate::sys::{signals, standard_streams};

pub struct TraceFile {
    file: File,
    /// The length of its whole records.
    length: u64,
}

impl TraceFile {
    /// Never opens a file that exists, so that a link planted in a shared folder leads nowhere.
    pub fn create(folder: &Path, rank: u32, host: &str) -> io::Result<Self> {
        let _streams = standard_streams::reserve();
        DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
        let stem = format!("rank-{rank}.{}.{}", host.replace('/', "_"), std::process::id());
        let mut attempt = 0;
        loop {
            let name = if attempt == 0 { format!("{stem}.jsonl") } else { format!("{stem}.{attempt}.jsonl") };
            match OpenOptions::new().append(true).create_new(true).mode(0o600).open(folder.join(name)) {
                Ok(file) => return Ok(Self { file, length: 0 }),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => attempt += 1,
                Err(error) => return Err(error),
            }
        }
    }

    /// Unbuffered, so that the record survives SIGKILL. After a failure the file does not end with a
    /// newline, which is how a reader knows that it is cut, and nothing more may be written.
    pub fn append(&mut self, line: &str) -> io::Result<()> {
        if let Err(error) = signals::without_write_signals(|| self.file.write_all(line.as_bytes())) {
            _ = self.file.set_len(self.length.saturating_sub(1));
            return Err(error);
        }
        self.length += line.len() as u64;
        Ok(())
    }
}

//! Node attributes: one rank puts one, and its neighbours await it with no barrier between (flux-core#4141).
//!
//! Few launchers offer that, so the puts are appended to a file, as [records](crate::model::record).

use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::file_lock::FileLock;
use crate::model::record;
use crate::sys::signals;

/// For all puts on a node in one session, since the file and each rank's copy take memory. It leaves room for
/// the longest value that can be allowed.
pub const LIMIT: u64 = 32 << 20;

pub enum Put {
    Stored,
    OverLimit,
}

#[derive(Default)]
pub struct Attributes {
    known: HashMap<Vec<u8>, Vec<u8>>,
    /// `None` until it is needed, and for a rank that is alone on its node.
    pub file: Option<File>,
    /// The length of the records that have gone into `known`.
    bytes_known: u64,
}

impl Attributes {
    pub fn put(&mut self, name: &[u8], value: &[u8]) -> io::Result<Put> {
        let mut put = Vec::new();
        record::append(&mut put, name, value).map_err(io::Error::other)?;
        let length = put.len() as u64;
        let Some(file) = &self.file else {
            if self.bytes_known + length > LIMIT {
                return Ok(Put::OverLimit);
            }
            self.bytes_known += length;
            self.known.insert(name.to_vec(), value.to_vec());
            return Ok(Put::Stored);
        };
        let _lock = FileLock::take(file)?;
        let end = file.metadata()?.len();
        if end + length > LIMIT {
            return Ok(Put::OverLimit);
        }
        let written = signals::without_write_signals(|| file.write_all_at(&put, end));
        if written.is_err() {
            // Half a record would hide every later one from the whole node.
            _ = file.set_len(end);
        }
        written.map(|()| Put::Stored)
    }

    pub fn get(&mut self, name: &[u8]) -> io::Result<Option<Vec<u8>>> {
        for put in record::read(&self.read_news()?) {
            let (name, value) = put.map_err(io::Error::other)?;
            self.known.insert(name.to_vec(), value.to_vec());
        }
        Ok(self.known.get(name).cloned())
    }

    fn read_news(&mut self) -> io::Result<Vec<u8>> {
        let Some(file) = &self.file else { return Ok(Vec::new()) };
        if file.metadata()?.len() == self.bytes_known {
            return Ok(Vec::new());
        }
        let _lock = FileLock::take(file)?;
        let mut news = vec![0; file.metadata()?.len().saturating_sub(self.bytes_known) as usize];
        file.read_exact_at(&mut news, self.bytes_known)?;
        self.bytes_known += news.len() as u64;
        Ok(news)
    }
}

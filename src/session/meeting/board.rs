//! A place where one rank can leave an entry for others, with no barrier between.

use std::collections::HashMap;

use parking_lot::Mutex;

use crate::model::error::Result;
use crate::node::Node;
use crate::node::backoff::Backoff;
use crate::node::shared_dir::{self, Place};

/// An entry's name is a short word. Its content is any bytes, and appears whole or not at all.
pub trait Board {
    /// Returns false if the entry exists.
    fn create(&self, name: &str, content: &[u8]) -> Result<bool>;
    fn read(&self, name: &str) -> Result<Option<Vec<u8>>>;
    fn has(&self, name: &str) -> Result<bool>;
    /// Returns whether it was there.
    fn remove(&self, name: &str) -> Result<bool>;

    /// For waiting on an entry.
    fn backoff(&self) -> Backoff {
        Backoff::start()
    }
}

impl Board for Node {
    fn create(&self, name: &str, content: &[u8]) -> Result<bool> {
        self.entries()?.create(name, content).map_err(|error| self.failure(&error))
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        self.entries()?.read(name).map_err(|error| self.failure(&error))
    }

    fn has(&self, name: &str) -> Result<bool> {
        self.entries()?.has(name).map_err(|error| self.failure(&error))
    }

    fn remove(&self, name: &str) -> Result<bool> {
        self.entries()?.remove(name).map_err(|error| self.failure(&error))
    }
}

impl Board for Place {
    fn create(&self, name: &str, content: &[u8]) -> Result<bool> {
        Place::create(self, name, content)
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Place::read(self, name)
    }

    fn has(&self, name: &str) -> Result<bool> {
        Place::has(self, name)
    }

    fn remove(&self, name: &str) -> Result<bool> {
        Place::remove(self, name)
    }

    fn backoff(&self) -> Backoff {
        shared_dir::backoff()
    }
}

/// For a job of one rank.
#[derive(Default)]
pub struct Memory(Mutex<HashMap<String, Vec<u8>>>);

impl Board for Memory {
    fn create(&self, name: &str, content: &[u8]) -> Result<bool> {
        let mut entries = self.0.lock();
        if entries.contains_key(name) {
            return Ok(false);
        }
        entries.insert(name.to_owned(), content.to_vec());
        Ok(true)
    }

    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.0.lock().get(name).cloned())
    }

    fn has(&self, name: &str) -> Result<bool> {
        Ok(self.0.lock().contains_key(name))
    }

    fn remove(&self, name: &str) -> Result<bool> {
        Ok(self.0.lock().remove(name).is_some())
    }
}

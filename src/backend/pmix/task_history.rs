//! What a task's earlier programs have left in the PMIx server, where a script runs several in turn.
//!
//! A server keeps every key until the job ends, and may return the old value of one that is put again. So each
//! program that enters a barrier uses up one **generation** of keys, and leaves the next one's number behind.
//!
//! The number is left in the server, as a key of the rank. But under a [`SharedStore`] a rank that
//! connects again gets another store, which is empty. There it is left in a file.

use std::path::PathBuf;

use super::shared_store::SharedStore;
use crate::launcher;
use crate::model::error::{Error, Result};
use crate::model::text;
use crate::sys::pmix::{Client, Datum};
use crate::sys::{signals, standard_streams};

pub const CURE: &str =
    "Put one `pmishim run` round the whole script: pmishim run -- sh -c './first; ./second'";

/// How the task's last program ended.
#[derive(Clone, Copy)]
enum Predecessor {
    None,
    Finalized { next_generation: u32 },
    NeverFinalized,
}

/// Where this program leaves word for the next.
enum Place {
    /// Empty while a program is joined.
    File(PathBuf),
    /// `program` counts the task's programs from 0.
    Server { program: u32 },
}

pub struct TaskHistory {
    predecessor: Predecessor,
    place: Place,
}

impl TaskHistory {
    /// Finds out about the earlier programs, and notes that this one has joined.
    pub fn join(pmix: &Client, store: Option<&SharedStore>) -> Result<Self> {
        if let Some(history) = store.and_then(Self::join_by_file) {
            return Ok(history);
        }
        let mut program = 0;
        while pmix.get_own(&joined_key(program))?.is_some() {
            program += 1;
        }
        let predecessor = match program {
            0 => Predecessor::None,
            _ => ending_in_server(pmix, program - 1)?,
        };
        // It goes with the first commit. A program that makes none leaves no keys to be mistaken.
        pmix.put(&joined_key(program), b"yes")?;
        Ok(Self { predecessor, place: Place::Server { program } })
    }

    /// `None` if the file cannot be written.
    fn join_by_file(store: &SharedStore) -> Option<Self> {
        let path = store.task_file.clone();
        let predecessor = match std::fs::read(&path) {
            Ok(number) => ending_from(&number),
            Err(_) => Predecessor::None,
        };
        std::fs::write(&path, b"").ok()?;
        Some(Self { predecessor, place: Place::File(path) })
    }

    pub fn is_first_program(&self) -> bool {
        matches!(self.predecessor, Predecessor::None)
    }

    /// `None` if it is not known which keys are unused.
    pub fn generation(&self) -> Option<u32> {
        match self.predecessor {
            Predecessor::None => Some(0),
            Predecessor::Finalized { next_generation } => Some(next_generation),
            Predecessor::NeverFinalized => None,
        }
    }

    /// Fails if the server no longer counts this rank in its fences, which then hang or end early.
    pub fn check_fences_work(&self) -> Result<()> {
        match self.predecessor {
            Predecessor::NeverFinalized => Err(refusal("one of them ended without finalize")),
            Predecessor::None | Predecessor::Finalized { .. } => Ok(()),
        }
    }

    /// Tells the next program which generation is its own.
    pub fn leave(&self, pmix: &Client, has_used_keys: bool) -> Result<()> {
        // What one program has broken stays broken for all that follow.
        let Some(generation) = self.generation() else { return Ok(()) };
        let next_generation = (generation + u32::from(has_used_keys)).to_string();
        match &self.place {
            Place::File(path) => {
                let _streams = standard_streams::reserve();
                signals::without_write_signals(|| std::fs::write(path, next_generation))
                    .map_err(|error| Error::failed(format!("cannot write {}: {error}", path.display())))
            }
            Place::Server { program } => {
                pmix.put(&finalized_key(*program), next_generation.as_bytes())?;
                Ok(pmix.commit()?)
            }
        }
    }
}

/// Fails if `PMIx_Init` would hang, as it does for a rank that connects again to a server before version 4.
pub fn check_server_admits_program(store: Option<&SharedStore>) -> Result<()> {
    if store.is_some_and(|store| store.has_earlier_program)
        && !launcher::pmix::is_version_4_or_later(launcher::OWN)
    {
        return Err(refusal("a PMIx server older than version 4 serves only one"));
    }
    Ok(())
}

/// For a program that is about to connect by itself, and will use none of our keys. Returns false if the server has
/// one place for each task, and an earlier program has had it.
pub fn lend_tasks_place() -> bool {
    let Some(store) = SharedStore::enter() else { return true };
    if !store.has_earlier_program {
        _ = std::fs::write(&store.task_file, b"0");
    }
    !store.has_earlier_program
}

fn refusal(why: &str) -> Error {
    Error::failed(format!("this task has run other PMI programs before this one, and {why}"))
        .with_advice(CURE)
}

fn joined_key(program: u32) -> String {
    format!("shim.joined{program}")
}

fn finalized_key(program: u32) -> String {
    format!("shim.finalized{program}")
}

fn ending_from(next_generation: &[u8]) -> Predecessor {
    match text::number(next_generation) {
        Some(next_generation) => Predecessor::Finalized { next_generation },
        None => Predecessor::NeverFinalized,
    }
}

fn ending_in_server(pmix: &Client, program: u32) -> Result<Predecessor> {
    match pmix.get_own(&finalized_key(program))? {
        Some(Datum::Bytes(number)) => Ok(ending_from(&number)),
        _ => Ok(Predecessor::NeverFinalized),
    }
}

//! Gives a launcher's own key-value store our behaviour: any bytes, full lengths, and keys put again.
//!
//! No key is sent twice, because Hydra 4.0 and Slurm's libpmi may then return the older value. A key that is
//! put again gets a new version instead, and readers follow the versions from the last that they saw:
//!
//! | Key | Value |
//! |---|---|
//! | `%~aHASH.VERSION`, from 1 | `BARRIER.VALUE`, where the barrier is the one from which it may show |
//! | `%~a` | present once any key has a version |

mod encoding;

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::encoding::{decode_text, marked};
use super::Keys;
use crate::model::error::{Error, Result};
use crate::model::job::Spawn;
use crate::model::record;
use crate::model::text::{self, quoted, stable_hash};

/// Room for the longest key or heading of our own.
pub const SMALLEST_LIMIT: usize = 48;

/// A launcher's store, with its limits.
pub trait Store {
    /// The longest key.
    fn key_room(&self) -> usize;
    /// The longest value that can go under `key`.
    fn value_room(&self, key: &[u8]) -> usize;
    /// Whether a printable character may stand in a value.
    fn carries(&self, byte: u8) -> bool;
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()>;
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;

    /// As in [`Keys`].
    fn is_sure_of_absence(&self) -> bool {
        true
    }

    fn list(&self) -> Option<Vec<Vec<u8>>> {
        None
    }
}

/// What this process has sent. The launcher's store still holds it after finalize.
#[derive(Default)]
pub struct PutHistory(Mutex<Sent>);

#[derive(Default)]
struct Sent {
    /// How often each key was put, by its hash. Valgrind would report a hash table as possibly lost.
    puts: BTreeMap<u128, u32>,
    has_versions: bool,
    barriers: u32,
}

/// What this rank has learnt of other ranks' versions.
#[derive(Default)]
struct Seen {
    any_versions: bool,
    /// The last barrier after which there were none.
    none_after: u32,
    /// The newest version of each key, by its hash.
    versions: HashMap<u128, u32>,
}

pub struct Keyed<S> {
    pub store: S,
    rank: u32,
    history: Arc<PutHistory>,
    /// The barriers of this process's earlier sessions.
    earlier_barriers: u32,
    seen: Mutex<Seen>,
}

impl<S: Store> Keyed<S> {
    pub fn new(store: S, rank: u32, history: Arc<PutHistory>) -> Self {
        let earlier_barriers = history.0.lock().barriers;
        Self { store, rank, history, earlier_barriers, seen: Mutex::default() }
    }

    /// Sends the puts of `object`, before barrier `number`.
    pub fn send(&self, number: u32, object: &[u8]) -> Result<()> {
        let barrier = self.earlier_barriers + number;
        let mut sent = self.history.0.lock();
        sent.barriers = barrier;
        for (key, value) in last_puts(object)? {
            let count = sent.puts.entry(stable_hash(key)).or_default();
            let version = *count;
            *count += 1;
            if version == 0 {
                self.put_value(self.encode_key(key), value, barrier)?;
                continue;
            }
            self.put_value(
                version_key(key, version),
                &[format!("{barrier}.").as_bytes(), value].concat(),
                barrier,
            )?;
            if !sent.has_versions {
                self.store.put(&marked('a', ""), b"1")?;
                sent.has_versions = true;
            }
        }
        Ok(())
    }

    fn put_value(&self, name: Vec<u8>, value: &[u8], barrier: u32) -> Result<()> {
        let writer = format!("{}.{barrier}", self.rank);
        for (key, value) in encoding::encode_value(&self.store, name, value, writer.as_bytes()) {
            self.store.put(&key, &value)?;
        }
        Ok(())
    }

    pub fn encode_key(&self, key: &[u8]) -> Vec<u8> {
        encoding::encode_key(&self.store, key)
    }

    pub fn encode_text(&self, text: &[u8]) -> Vec<u8> {
        encoding::encode_text(&self.store, text)
    }

    /// `spawn` with its preput keys as the new job's store must hold them.
    pub fn encode_preput(&self, spawn: &Spawn) -> Spawn {
        let mut preput = Vec::new();
        for (key, value) in &spawn.preput {
            preput.extend(encoding::encode_value(&self.store, self.encode_key(key), value, b"preput"));
        }
        Spawn { programs: spawn.programs.clone(), preput }
    }

    /// A key that the launcher itself may have put, and so is not encoded.
    pub fn launchers_own(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        if encoding::can_be_asked_for(&self.store, key) {
            encoding::read_value(&self.store, key)
        } else {
            Ok(None)
        }
    }

    /// Taking a failure for absence here would give an old value, so a store that is unsure is asked twice.
    fn read_to_be_sure(&self, name: &[u8]) -> Result<Option<Vec<u8>>> {
        match encoding::read_value(&self.store, name)? {
            None if !self.store.is_sure_of_absence() => encoding::read_value(&self.store, name),
            value => Ok(value),
        }
    }

    /// The value of `key` after `barrier`, if the key had been put again by then.
    fn newest_version(&self, key: &[u8], barrier: u32) -> Result<Option<Vec<u8>>> {
        let mut seen = self.seen.lock();
        if !seen.any_versions && barrier > seen.none_after.max(1) {
            seen.any_versions = self.read_to_be_sure(&marked('a', ""))?.is_some();
            seen.none_after = barrier;
        }
        if !seen.any_versions {
            return Ok(None);
        }
        let mut version = seen.versions.get(&stable_hash(key)).copied().unwrap_or(0);
        let mut newest = None;
        while let Some(value) = self.read_version(key, version + 1, barrier)? {
            version += 1;
            newest = Some(value);
        }
        if version == 0 {
            return Ok(None);
        }
        seen.versions.insert(stable_hash(key), version);
        if newest.is_none() {
            newest = self.read_version(key, version, barrier)?;
        }
        newest
            .map(Some)
            .ok_or_else(|| Error::failed(format!("the launcher has lost the value of {}", quoted(key))))
    }

    /// `None` also if it belongs to a later barrier than `barrier`: launchers may show a put early.
    fn read_version(&self, key: &[u8], version: u32, barrier: u32) -> Result<Option<Vec<u8>>> {
        let Some(stored) = self.read_to_be_sure(&version_key(key, version))? else { return Ok(None) };
        let mut parts = stored.splitn(2, |&byte| byte == b'.');
        match (parts.next().and_then(text::number::<u32>), parts.next()) {
            (Some(shows_from), Some(value)) if shows_from <= barrier => Ok(Some(value.to_vec())),
            (Some(_), Some(_)) => Ok(None),
            _ => Err(Error::failed(format!("the launcher has damaged the value of {}", quoted(key)))),
        }
    }
}

impl<S: Store> Keys for Keyed<S> {
    fn get(&self, key: &[u8], barriers: u32) -> Result<Option<Vec<u8>>> {
        if let Some(value) = self.newest_version(key, self.earlier_barriers + barriers)? {
            return Ok(Some(value));
        }
        match encoding::read_value(&self.store, &self.encode_key(key))? {
            None if key.starts_with(b"PMI_") || key == b"universeSize" => self.launchers_own(key),
            value => Ok(value),
        }
    }

    fn is_sure_of_absence(&self) -> bool {
        self.store.is_sure_of_absence()
    }

    fn list(&self) -> Result<Option<Vec<Vec<u8>>>> {
        let Some(names) = self.store.list() else { return Ok(None) };
        let mut keys = Vec::new();
        for name in names {
            if let Some(key) = encoding::decode_key(name)? {
                keys.push(key);
            }
        }
        Ok(Some(keys))
    }
}

/// The last put of each key in `object`.
fn last_puts(object: &[u8]) -> Result<BTreeMap<&[u8], &[u8]>> {
    let mut puts = BTreeMap::new();
    for put in record::read(object) {
        let (key, value) = put?;
        puts.insert(key, value);
    }
    Ok(puts)
}

fn version_key(key: &[u8], version: u32) -> Vec<u8> {
    marked('a', &format!("{}.{version}", encoding::hash_text(key)))
}

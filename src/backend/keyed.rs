//! Gives a launcher's own key-value store our behaviour: any bytes, full lengths, and keys put again.
//!
//! What the store can carry goes as it is, so ranks that do not use this library can read it. Everything
//! else begins with [`MARK`]:
//!
//! | Form | Meaning |
//! |---|---|
//! | key `%~kTEXT`, `%~hHASH` | a percent-encoded key, or the hash of one that is too long |
//! | value `%~eTEXT` | a percent-encoded value |
//! | value `%~sCOUNT.HASH` | an encoded value in `COUNT` parts, under the keys `%~pHASH.INDEX` |
//! | key `%~aHASH.BARRIER` | a key that was put again before that barrier |
//! | key `%~aBARRIER` | present if any key was |
//!
//! No key is sent twice, because Hydra 4.0 and Slurm's libpmi may then return the older value.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;

use super::{Keys, Pairs};
use crate::model::error::{Error, Result};
use crate::model::record;
use crate::model::text::{self, percent_decode, percent_encode, quoted, stable_hash};

const MARK: &[u8] = b"%~";
/// Room for the longest key or heading that the table above makes.
pub const SMALLEST_LIMIT: usize = 48;

/// A launcher's store, with its limits.
pub trait Store {
    /// The longest key.
    fn key_room(&self) -> usize;
    /// The longest value that can go under `key`.
    fn value_room(&self, key: &[u8]) -> usize;
    /// Whether a printable character may stand in a value.
    fn carries(&self, byte: u8) -> bool;
    /// Whether a key that is put again is sure to show its new value.
    fn replaces(&self) -> bool {
        false
    }
    fn put(&self, key: &[u8], value: &[u8]) -> Result<()>;
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>>;
    fn list(&self) -> Option<Result<Vec<Vec<u8>>>> {
        None
    }
}

#[derive(Default)]
struct History {
    /// Outlives finalize, and valgrind reports a hash table that does so as possibly lost.
    keys_sent: BTreeSet<u128>,
    barriers: u32,
}

pub struct Keyed<S> {
    pub store: S,
    rank: u32,
    history: Arc<Mutex<History>>,
    /// The barriers of this process's earlier sessions.
    earlier: u32,
    /// For each barrier from the second on that has been looked into, whether a key was put again.
    put_again: Mutex<Vec<bool>>,
}

impl<S: Store> Keyed<S> {
    pub fn new(store: S, rank: u32) -> Self {
        Self { store, rank, history: Arc::default(), earlier: 0, put_again: Mutex::default() }
    }

    /// For the launcher's real store, which still holds what was sent before an earlier finalize.
    pub fn of_launcher(store: S, rank: u32) -> Self {
        static HISTORY: LazyLock<Arc<Mutex<History>>> = LazyLock::new(Arc::default);
        Self { history: HISTORY.clone(), earlier: HISTORY.lock().barriers, ..Self::new(store, rank) }
    }

    /// Sends the puts of `object`, before barrier `number`.
    pub fn send(&self, number: u32, object: &[u8]) -> Result<()> {
        let puts: Vec<(&[u8], &[u8])> = record::read(object).collect::<Result<_>>()?;
        let last_put: HashMap<&[u8], usize> =
            puts.iter().enumerate().map(|(index, &(key, _))| (key, index)).collect();
        let (mut history, number, mut any_again) = (self.history.lock(), self.earlier + number, false);
        history.barriers = number;
        for (_, &(key, value)) in puts.iter().enumerate().filter(|(index, (key, _))| last_put[key] == *index)
        {
            let again = !self.store.replaces() && !history.keys_sent.insert(stable_hash(key));
            any_again |= again;
            let name = if again { again_key(key, number) } else { self.encode_key(key) };
            for (key, value) in self.encode_value(name, value, number) {
                self.store.put(&key, &value)?;
            }
        }
        if any_again { self.store.put(&marked('a', number), b"1") } else { Ok(()) }
    }

    /// `pairs` as a spawned job's store must hold them.
    pub fn encode_pairs(&self, pairs: &Pairs) -> Pairs {
        pairs.iter().flat_map(|(key, value)| self.encode_value(self.encode_key(key), value, 0)).collect()
    }

    /// A key that the launcher itself may have put, and so is not encoded.
    pub fn launchers_own(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let can_be_asked =
            key.len() <= self.store.key_room() && key.iter().all(|&byte| self.is_safe(byte) && byte != b'=');
        if can_be_asked { self.read(key) } else { Ok(None) }
    }

    fn is_safe(&self, byte: u8) -> bool {
        byte.is_ascii_graphic() && self.store.carries(byte)
    }

    pub fn encode_key(&self, key: &[u8]) -> Vec<u8> {
        let is_safe = |byte| self.is_safe(byte) && byte != b'=';
        // Hydra refuses puts under PMI_, and Flux keeps local:: keys on their node.
        let is_special = [MARK, b"PMI_", b"local::"].iter().any(|prefix| key.starts_with(prefix));
        let is_plain = !key.is_empty() && !is_special && key.iter().copied().all(is_safe);
        let encoded =
            if is_plain { key.to_vec() } else { [MARK, b"k", &percent_encode(key, is_safe)].concat() };
        if encoded.len() <= self.store.key_room() {
            encoded
        } else {
            marked('h', format_args!("{:032x}", stable_hash(key)))
        }
    }

    /// `text` as one word that the store can carry, however long.
    pub fn encode_text(&self, text: &[u8]) -> Vec<u8> {
        let is_plain =
            !text.is_empty() && !text.starts_with(MARK) && text.iter().all(|&byte| self.is_safe(byte));
        if is_plain {
            text.to_vec()
        } else {
            [MARK, b"e", &percent_encode(text, |byte| self.is_safe(byte))].concat()
        }
    }

    /// The puts that store `value` under `key`. Parts come first, so that a reader never misses one.
    fn encode_value(&self, key: Vec<u8>, value: &[u8], barrier: u32) -> Pairs {
        let encoded = self.encode_text(value);
        if encoded.len() <= self.store.value_room(&key) {
            return vec![(key, encoded)];
        }
        let hash = format!(
            "{:032x}",
            stable_hash(&[&key[..], &self.rank.to_le_bytes(), &barrier.to_le_bytes(), value].concat())
        );
        let parts = encoded.chunks(self.store.value_room(&part_key(&hash, u32::MAX)));
        let heading = marked('s', format_args!("{}.{hash}", parts.len()));
        (0..)
            .zip(parts)
            .map(|(index, part)| (part_key(&hash, index), part.to_vec()))
            .chain([(key, heading)])
            .collect()
    }

    fn read(&self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        let Some(stored) = self.store.get(key)? else { return Ok(None) };
        let Some((count, hash)) = split_heading(&stored) else { return Ok(Some(decode_text(stored))) };
        let mut encoded = Vec::new();
        for index in 0..count {
            let missing = || {
                Error::failed(format!("the launcher has lost part {index} of the value of {}", quoted(key)))
            };
            let part = self.store.get(&part_key(hash, index))?.ok_or_else(missing)?;
            if encoded.len() > 3 * crate::protocol::wire1::LINE_LIMIT {
                return Err(Error::failed(format!(
                    "the value of {} is longer than any that can be put",
                    quoted(key)
                )));
            }
            encoded.try_reserve(part.len())?;
            encoded.extend(part);
        }
        Ok(Some(decode_text(encoded)))
    }

    /// The barriers up to `last` before which some key was put again, newest first.
    fn barriers_with_repeats(&self, last: u32) -> Result<Vec<u32>> {
        let mut known = self.put_again.lock();
        for number in (known.len() as u32 + 2..=last).filter(|_| !self.store.replaces()) {
            known.push(self.store.get(&marked('a', number))?.is_some());
        }
        Ok((0..known.len()).rev().filter(|&index| known[index]).map(|index| index as u32 + 2).collect())
    }
}

impl<S: Store> Keys for Keyed<S> {
    fn get(&self, key: &[u8], barriers: u32) -> Result<Option<Vec<u8>>> {
        let newer = self
            .barriers_with_repeats(self.earlier + barriers)?
            .into_iter()
            .map(|number| again_key(key, number));
        for name in newer.chain([self.encode_key(key)]) {
            if let Some(value) = self.read(&name)? {
                return Ok(Some(value));
            }
        }
        if key.starts_with(b"PMI_") { self.launchers_own(key) } else { Ok(None) }
    }

    fn list(&self) -> Option<Result<Vec<Vec<u8>>>> {
        let decode = |name: Vec<u8>| match name.strip_prefix(MARK) {
            None => Some(Ok(name)),
            Some([b'k', encoded @ ..]) => percent_decode(encoded).map(Ok),
            Some([b'h', ..]) => {
                Some(Err(Error::unsupported("listing", "a key was too long to be stored by its name")))
            }
            Some(_) => None,
        };
        Some(self.store.list()?.and_then(|names| names.into_iter().filter_map(decode).collect()))
    }
}

/// The reverse of [`Keyed::encode_text`]. Text that we did not encode stays as it is.
pub fn decode_text(stored: Vec<u8>) -> Vec<u8> {
    stored.strip_prefix(MARK).and_then(|rest| percent_decode(rest.strip_prefix(b"e")?)).unwrap_or(stored)
}

fn split_heading(stored: &[u8]) -> Option<(u32, &str)> {
    let (count, hash) =
        std::str::from_utf8(stored.strip_prefix(MARK)?.strip_prefix(b"s")?).ok()?.split_once('.')?;
    (hash.len() == 32 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()))
        .then_some((text::number(count.as_bytes())?, hash))
}

/// A key or heading of our own, which no user's key can be.
pub fn marked(kind: char, rest: impl std::fmt::Display) -> Vec<u8> {
    [MARK, format!("{kind}{rest}").as_bytes()].concat()
}

fn part_key(hash: &str, index: u32) -> Vec<u8> {
    marked('p', format_args!("{hash}.{index}"))
}

fn again_key(key: &[u8], barrier: u32) -> Vec<u8> {
    marked('a', format_args!("{:032x}.{barrier}", stable_hash(key)))
}

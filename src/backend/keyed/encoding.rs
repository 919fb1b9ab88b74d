//! How any key and value are spelled in a store that takes only short words.
//!
//! What the store can carry goes as it is, so ranks that do not use this library can read it. Everything
//! else begins with [`MARK`]:
//!
//! | Form | Meaning |
//! |---|---|
//! | key `%~kTEXT`, `%~hHASH` | a percent-encoded key, or the hash of one that is too long |
//! | value `%~eTEXT` | a percent-encoded value |
//! | value `%~sCOUNT.HASH` | an encoded value in `COUNT` parts, under the keys `%~pHASH.INDEX` |

use super::Store;
use crate::model::error::{Error, Result};
use crate::model::job::Pairs;
use crate::model::text::{self, percent_decode, percent_encode, quoted, stable_hash};

const MARK: &[u8] = b"%~";
/// All that a rank may put between two barriers, with every byte encoded.
const ENCODED_LIMIT: usize = 3 * (128 << 20);

/// A key or heading of our own, which no user's key can be.
pub fn marked(kind: char, rest: &str) -> Vec<u8> {
    [MARK, format!("{kind}{rest}").as_bytes()].concat()
}

pub fn hash_text(bytes: &[u8]) -> String {
    format!("{:032x}", stable_hash(bytes))
}

fn is_safe(store: &dyn Store, byte: u8) -> bool {
    byte.is_ascii_graphic() && store.carries(byte)
}

fn is_safe_in_key(store: &dyn Store, byte: u8) -> bool {
    is_safe(store, byte) && byte != b'='
}

/// Whether the store can be asked for `key` as it is.
pub fn can_be_asked_for(store: &dyn Store, key: &[u8]) -> bool {
    !key.is_empty() && key.len() <= store.key_room() && key.iter().all(|&byte| is_safe_in_key(store, byte))
}

/// Hydra refuses puts under `PMI_`, takes `cmd` for a command and answers `universeSize` itself. Flux keeps
/// `local::` keys on their node.
fn is_special(key: &[u8]) -> bool {
    let has_special_prefix = [MARK, b"PMI_", b"local::"].iter().any(|prefix| key.starts_with(prefix));
    has_special_prefix || matches!(key, b"cmd" | b"mcmd" | b"universeSize")
}

pub fn encode_key(store: &dyn Store, key: &[u8]) -> Vec<u8> {
    let is_plain = !key.is_empty() && !is_special(key) && key.iter().all(|&byte| is_safe_in_key(store, byte));
    let encoded = if is_plain {
        key.to_vec()
    } else {
        [MARK, b"k", &percent_encode(key, |byte| is_safe_in_key(store, byte))].concat()
    };
    if encoded.len() <= store.key_room() { encoded } else { marked('h', &hash_text(key)) }
}

/// The user's key that is stored as `name`. `None` for a key of our own.
pub fn decode_key(name: Vec<u8>) -> Result<Option<Vec<u8>>> {
    match name.strip_prefix(MARK) {
        None => Ok(Some(name)),
        Some([b'k', encoded @ ..]) => Ok(percent_decode(encoded)),
        Some([b'h', ..]) => Err(Error::unsupported("listing", "a key was too long to be stored by its name")),
        Some(_) => Ok(None),
    }
}

/// `text` as one word that the store can carry, however long.
pub fn encode_text(store: &dyn Store, text: &[u8]) -> Vec<u8> {
    if !text.is_empty() && !text.starts_with(MARK) && text.iter().all(|&byte| is_safe(store, byte)) {
        return text.to_vec();
    }
    [MARK, b"e", &percent_encode(text, |byte| is_safe(store, byte))].concat()
}

/// The reverse of [`encode_text`]. Text that we did not encode stays as it is.
pub fn decode_text(stored: Vec<u8>) -> Vec<u8> {
    match stored.strip_prefix(MARK) {
        Some([b'e', encoded @ ..]) => percent_decode(encoded).unwrap_or(stored),
        _ => stored,
    }
}

/// The puts that store `value` under `name`. Parts come first, so that a reader never misses one. `writer`
/// keeps the parts of different ranks and barriers apart.
pub fn encode_value(store: &dyn Store, name: Vec<u8>, value: &[u8], writer: &[u8]) -> Pairs {
    let encoded = encode_text(store, value);
    if encoded.len() <= store.value_room(&name) {
        return vec![(name, encoded)];
    }
    let hash = hash_text(&[&name[..], writer, value].concat());
    let part_length = store.value_room(&part_key(&hash, u32::MAX));
    let mut puts = Vec::new();
    for (index, part) in encoded.chunks(part_length).enumerate() {
        puts.push((part_key(&hash, index as u32), part.to_vec()));
    }
    let heading = marked('s', &format!("{}.{hash}", puts.len()));
    puts.push((name, heading));
    puts
}

/// The reverse of [`encode_value`].
pub fn read_value(store: &dyn Store, name: &[u8]) -> Result<Option<Vec<u8>>> {
    let Some(stored) = store.get(name)? else { return Ok(None) };
    let Some((count, hash)) = split_heading(&stored) else { return Ok(Some(decode_text(stored))) };
    let mut encoded = Vec::new();
    for index in 0..count {
        let Some(part) = store.get(&part_key(hash, index))? else {
            return Err(Error::failed(format!(
                "the launcher has lost part {index} of the value of {}",
                quoted(name)
            )));
        };
        if encoded.len() > ENCODED_LIMIT {
            return Err(Error::failed(format!(
                "the value of {} is longer than any that can be put",
                quoted(name)
            )));
        }
        encoded.try_reserve(part.len())?;
        encoded.extend(part);
    }
    Ok(Some(decode_text(encoded)))
}

fn split_heading(stored: &[u8]) -> Option<(u32, &str)> {
    let heading = stored.strip_prefix(MARK)?.strip_prefix(b"s")?;
    let (count, hash) = std::str::from_utf8(heading).ok()?.split_once('.')?;
    if hash.len() != 32 || !hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    Some((text::number(count.as_bytes())?, hash))
}

fn part_key(hash: &str, index: u32) -> Vec<u8> {
    marked('p', &format!("{hash}.{index}"))
}

//! How an object is stored in PMIx.

use crate::model::error::{Error, Result};

/// An object of 4.2 MB crashes Open MPI 4's mpirun and hangs Slurm.
const PART_LIMIT: usize = 1 << 20;

fn part_key(key: &str, index: usize) -> String {
    if index == 0 { key.to_owned() } else { format!("{key}.{index}") }
}

/// Puts `object` in parts. The first begins with one byte, the number of further parts.
pub fn put(key: &str, object: &[u8], mut put: impl FnMut(&str, &[u8]) -> Result<()>) -> Result<()> {
    let (first, rest) = object.split_at(object.len().min(PART_LIMIT));
    let further = u8::try_from(rest.len().div_ceil(PART_LIMIT))
        .map_err(|_| Error::no_memory("too much was put before one barrier"))?;
    (1..).zip(rest.chunks(PART_LIMIT)).try_for_each(|(index, part)| put(&part_key(key, index), part))?;
    put(key, &[&[further], first].concat())
}

pub fn get(key: &str, mut get: impl FnMut(&str) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let mut object = get(key)?;
    if object.is_empty() {
        return Err(Error::failed("exchanged data is damaged: an object has no heading"));
    }
    for index in 1..=object.remove(0).into() {
        let part = get(&part_key(key, index))?;
        object.try_reserve(part.len())?;
        object.extend(part);
    }
    Ok(object)
}

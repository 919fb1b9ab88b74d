//! How an object is stored in PMIx: in parts, of which the first begins with the number of further ones.

use crate::model::error::{Error, Result};

/// An object of 4.2 MB crashes Open MPI 4's mpirun and hangs Slurm.
const PART_LIMIT: usize = 1 << 20;

fn part_key(key: &str, index: usize) -> String {
    if index == 0 { key.to_owned() } else { format!("{key}.{index}") }
}

pub fn put(key: &str, object: &[u8], mut put_part: impl FnMut(&str, &[u8]) -> Result<()>) -> Result<()> {
    let (first, rest) = object.split_at(object.len().min(PART_LIMIT));
    let Ok(further_parts) = u8::try_from(rest.len().div_ceil(PART_LIMIT)) else {
        return Err(Error::no_memory("too much was put before one barrier"));
    };
    for (index, part) in rest.chunks(PART_LIMIT).enumerate() {
        put_part(&part_key(key, index + 1), part)?;
    }
    put_part(key, &[&[further_parts], first].concat())
}

pub fn get(key: &str, mut get_part: impl FnMut(&str) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
    let mut object = get_part(key)?;
    if object.is_empty() {
        return Err(Error::failed("exchanged data is damaged: an object has no heading"));
    }
    let further_parts = object.remove(0);
    for index in 1..=usize::from(further_parts) {
        let part = get_part(&part_key(key, index))?;
        object.try_reserve(part.len())?;
        object.extend(part);
    }
    Ok(object)
}

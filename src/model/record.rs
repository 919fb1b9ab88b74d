//! The form in which a rank's puts travel: records of a key and a value, one after another.
//!
//! A record is the key's length (2 bytes), the value's length (4 bytes), the key and the value. Lengths
//! are little-endian.

use crate::model::error::{Error, Result};

const HEADER: usize = 6;

pub fn append(object: &mut Vec<u8>, key: &[u8], value: &[u8]) -> Result<()> {
    let (Ok(key_length), Ok(value_length)) = (u16::try_from(key.len()), u32::try_from(value.len())) else {
        return Err(Error::failed("a key or value is too long to be exchanged"));
    };
    object.try_reserve(HEADER + key.len() + value.len())?;
    object.extend(key_length.to_le_bytes());
    object.extend(value_length.to_le_bytes());
    object.extend(key);
    object.extend(value);
    Ok(())
}

/// The keys and values in `object`. A damaged record ends them with an error.
pub fn read(mut object: &[u8]) -> impl Iterator<Item = Result<(&[u8], &[u8])>> {
    std::iter::from_fn(move || {
        if object.is_empty() {
            return None;
        }
        let record = take_record(&mut object);
        if record.is_none() {
            object = &[];
        }
        Some(record.ok_or_else(|| Error::failed("exchanged data is damaged: a record runs past its end")))
    })
}

fn take_record<'a>(object: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let (key_length, rest) = object.split_first_chunk()?;
    let (value_length, rest) = rest.split_first_chunk()?;
    let (key, rest) = rest.split_at_checked(u16::from_le_bytes(*key_length).into())?;
    let (value, rest) = rest.split_at_checked(u32::from_le_bytes(*value_length) as usize)?;
    *object = rest;
    Some((key, value))
}

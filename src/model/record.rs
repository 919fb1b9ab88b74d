//! The form in which a rank's puts travel: records of a key and a value, one after another.
//!
//! A record is the key's length (2 bytes), the value's length (4 bytes), the key and the value. Lengths
//! are little-endian.

use crate::model::error::{Error, Result};

pub const HEADER_LENGTH: usize = 6;

pub fn append(object: &mut Vec<u8>, key: &[u8], value: &[u8]) -> Result<()> {
    if key.len() > u16::MAX as usize || value.len() > u32::MAX as usize {
        return Err(Error::failed("a key or value is too long to be exchanged"));
    }
    object.try_reserve(HEADER_LENGTH + key.len() + value.len())?;
    object.extend_from_slice(&(key.len() as u16).to_le_bytes());
    object.extend_from_slice(&(value.len() as u32).to_le_bytes());
    object.extend_from_slice(key);
    object.extend_from_slice(value);
    Ok(())
}

/// The keys and values in `object`. A damaged record ends them with an error.
pub fn read(object: &[u8]) -> Records<'_> {
    Records { rest: object }
}

pub struct Records<'a> {
    rest: &'a [u8],
}

impl<'a> Records<'a> {
    fn take_record(&mut self) -> Option<(&'a [u8], &'a [u8])> {
        let key_length = u16::from_le_bytes(self.take_bytes(2)?.try_into().ok()?);
        let value_length = u32::from_le_bytes(self.take_bytes(4)?.try_into().ok()?);
        let key = self.take_bytes(key_length as usize)?;
        let value = self.take_bytes(value_length as usize)?;
        Some((key, value))
    }

    fn take_bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(count)?;
        self.rest = rest;
        Some(taken)
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<(&'a [u8], &'a [u8])>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        if let Some(record) = self.take_record() {
            return Some(Ok(record));
        }
        self.rest = &[];
        Some(Err(Error::failed("exchanged data is damaged: a record runs past its end")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_record_gives_one_error_after_the_whole_ones() {
        let mut object = Vec::new();
        append(&mut object, b"k", b"vv").unwrap();
        assert_eq!(object, b"\x01\0\x02\0\0\0kvv");
        append(&mut object, b"key", b"value").unwrap();

        for length in 10..object.len() {
            let mut records = read(&object[..length]);
            assert_eq!(records.next().unwrap().unwrap(), (&b"k"[..], &b"vv"[..]));
            assert!(records.next().unwrap().is_err());
            assert!(records.next().is_none());
        }
    }
}

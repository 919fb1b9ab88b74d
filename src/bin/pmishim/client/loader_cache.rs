//! glibc's `ld.so.cache`, which `ldconfig` writes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::input::{Input, until_nul};

const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const HEADER_SIZE: usize = 48;
const ENTRY_SIZE: usize = 24;

/// Before glibc 2.32, a table in an older format comes first.
const OLD_MAGIC: &[u8] = b"ld.so-1.7.0\0";
const OLD_HEADER_SIZE: usize = 16;
const OLD_ENTRY_SIZE: usize = 12;

pub struct LoaderCache {
    bytes: Vec<u8>,
}

impl LoaderCache {
    pub fn read() -> Self {
        match Input::open(Path::new("/etc/ld.so.cache")) {
            Some(input) => Self { bytes: input.read(0, u64::MAX) },
            None => Self { bytes: Vec::new() },
        }
    }

    /// The files called `name`, for every processor, in the loader's order.
    pub fn files(&self, name: &OsStr) -> Vec<PathBuf> {
        let mut files = Vec::new();
        let Some(table) = self.table() else { return files };
        let count = number_at(table, MAGIC.len()).unwrap_or(0);
        let entries = table.get(HEADER_SIZE..).unwrap_or_default();
        for entry in entries.chunks_exact(ENTRY_SIZE).take(count) {
            if let Some(file) = file_if_named(table, entry, name) {
                files.push(file);
            }
        }
        files
    }

    fn table(&self) -> Option<&[u8]> {
        let mut start = 0;
        if self.bytes.starts_with(OLD_MAGIC) {
            let old_count = number_at(&self.bytes, OLD_MAGIC.len())?.min(self.bytes.len());
            start = (OLD_HEADER_SIZE + old_count * OLD_ENTRY_SIZE).next_multiple_of(8);
        }
        let table = self.bytes.get(start..)?;
        if table.starts_with(MAGIC) { Some(table) } else { None }
    }
}

/// An entry has flags, and then the places in `table` of a name and of a path.
fn file_if_named(table: &[u8], entry: &[u8], name: &OsStr) -> Option<PathBuf> {
    let after_name = table.get(number_at(entry, 4)?..)?.strip_prefix(name.as_bytes())?;
    if after_name.first() != Some(&0) {
        return None;
    }
    let path = until_nul(table.get(number_at(entry, 8)?..)?)?;
    Some(OsStr::from_bytes(path).into())
}

fn number_at(bytes: &[u8], offset: usize) -> Option<usize> {
    let number = bytes.get(offset..)?.first_chunk()?;
    Some(u32::from_ne_bytes(*number) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cache_with_one_library() -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend(1u32.to_ne_bytes());
        bytes.resize(HEADER_SIZE, 0);
        for number in [0x303u32, 77, 72, 0, 0, 0] {
            bytes.extend(number.to_ne_bytes());
        }
        bytes.extend(b"/opt/libmpi.so.12\0");
        bytes
    }

    #[test]
    fn both_formats_are_read_and_a_cut_file_has_nothing() {
        let mut old = OLD_MAGIC.to_vec();
        old.extend(1u32.to_ne_bytes());
        old.resize(32, 0);
        old.extend(cache_with_one_library());
        for bytes in [cache_with_one_library(), old] {
            for length in 0..bytes.len() {
                let cut = LoaderCache { bytes: bytes[..length].to_vec() };
                assert!(cut.files("libmpi.so.12".as_ref()).is_empty());
            }
            let cache = LoaderCache { bytes };
            assert_eq!(cache.files("libmpi.so.12".as_ref()), [Path::new("/opt/libmpi.so.12")]);
            assert!(cache.files("libmpi.so.1".as_ref()).is_empty());
        }
    }
}

//! The library that the command carries, and its names.

use std::borrow::Cow;

use crate::file::Content;

pub static BYTES: &[u8] = include_bytes!(env!("BUILT_LIBRARY"));
/// Of those bytes, in 16 hexadecimal digits.
pub const HASH: &str = env!("BUILT_LIBRARY_HASH");

pub const SONAME: &str = "libpmishim.so.0";
pub const LINK_NAME: &str = "libpmishim.so";
/// The names that programs link or load: Slurm's, Flux's and Cray's end in 0, PMIx's in 1.
pub const LINKS: [&str; 7] =
    [LINK_NAME, "libpmi.so", "libpmi.so.0", "libpmi.so.1", "libpmi2.so", "libpmi2.so.0", "libpmi2.so.1"];

/// The library and then the links to it, by their names in a `lib` folder.
pub fn files() -> Vec<(&'static str, Content)> {
    let mut files = vec![(SONAME, Content::Bytes { bytes: Cow::Borrowed(BYTES), mode: 0o755 })];
    for name in LINKS {
        files.push((name, Content::Link(SONAME.into())));
    }
    files
}

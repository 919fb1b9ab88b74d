//! Tells libraries apart by the texts that they hold.

use std::path::Path;

pub fn file_holds(file: &Path, text: &str) -> bool {
    if !file.is_file() {
        return false;
    }
    std::fs::read(file).is_ok_and(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
}

pub fn is_pmishim(library: &Path) -> bool {
    file_holds(library, "pmishim_version")
}

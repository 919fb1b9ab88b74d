//! Lets this process load a library from a client's container, where the loader would not find what that needs.

use std::fs::File;
use std::path::Path;

use elf::ElfStream;
use elf::endian::AnyEndian;

use crate::sys::loader::Library;
use crate::sys::procfs;

/// For a `file` below `/proc/PID/root`. The host's own libraries come first, and then those that the process has loaded.
pub fn load_dependencies(file: &Path) {
    let Some((pid, _)) = file.to_str().and_then(|path| path.strip_prefix("/proc/")?.split_once("/root/"))
    else {
        return;
    };
    for name in needed_by(file).unwrap_or_default() {
        if Library::open(Path::new(&name)).map(Library::keep).is_ok() {
            continue;
        }
        let has_that_name = |mapped: &Path| {
            mapped.file_name().is_some_and(|own| own.as_encoded_bytes().starts_with(name.as_bytes()))
        };
        if let Some(mapped) = pid.parse().ok().and_then(|pid| procfs::find_mapped_file(pid, has_that_name)) {
            let dependency = format!("/proc/{pid}/root{}", mapped.display());
            load_dependencies(Path::new(&dependency));
            _ = Library::open(Path::new(&dependency)).map(Library::keep);
        }
    }
}

fn needed_by(file: &Path) -> Option<Vec<String>> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(file).ok()?).ok()?;
    let entries = elf.dynamic().ok()??.iter().filter(|entry| entry.d_tag == elf::abi::DT_NEEDED);
    let offsets: Vec<u64> = entries.map(|entry| entry.d_val()).collect();
    let (_, names) = elf.dynamic_symbol_table().ok()??;
    offsets.into_iter().map(|offset| Some(names.get(offset as usize).ok()?.to_owned())).collect()
}

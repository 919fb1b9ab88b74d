//! What one ELF file needs, defines and holds. Whatever cannot be read counts as absent.

use std::collections::HashMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use elf::ElfStream;
use elf::endian::AnyEndian;
use elf::string_table::StringTable;
use elf::symbol::{Symbol, SymbolTable};

pub struct Object {
    pub path: PathBuf,
    needed: Vec<String>,
    dynamic_symbols: HashMap<String, Symbol>,
    /// The table that `strip` removes. It is read only for a program, whose MPI may be linked statically.
    static_symbols: HashMap<String, Symbol>,
}

impl Object {
    pub fn read_library(path: &Path) -> Option<Self> {
        let mut elf = open(path)?;
        let mut needed = Vec::new();
        let entries: Vec<_> = elf.dynamic().ok()?.into_iter().flatten().collect();
        let mut dynamic_symbols = HashMap::new();
        if let Some((symbols, names)) = elf.dynamic_symbol_table().ok()? {
            for entry in entries.iter().filter(|entry| entry.d_tag == elf::abi::DT_NEEDED) {
                needed.push(names.get(entry.d_val() as usize).unwrap_or_default().to_owned());
            }
            dynamic_symbols = by_name(symbols, names);
        }
        Some(Self { path: path.to_owned(), needed, dynamic_symbols, static_symbols: HashMap::new() })
    }

    pub fn read_program(path: &Path) -> Option<Self> {
        let mut program = Self::read_library(path)?;
        if let Ok(Some((symbols, names))) = open(path)?.symbol_table() {
            program.static_symbols = by_name(symbols, names);
        }
        Some(program)
    }

    /// Whether it is itself linked to a library whose file name passes `is_sought`.
    pub fn needs(&self, is_sought: fn(&str) -> bool) -> bool {
        self.needed.iter().any(|name| is_sought(name.rsplit('/').next().unwrap_or(name)))
    }

    pub fn imports(&self, name: &str) -> bool {
        self.dynamic_symbols.get(name).is_some_and(Symbol::is_undefined)
    }

    pub fn exports(&self, name: &str) -> bool {
        self.dynamic_symbols.get(name).is_some_and(|symbol| !symbol.is_undefined())
    }

    pub fn defines(&self, name: &str) -> bool {
        self.definition(name).is_some()
    }

    fn definition(&self, name: &str) -> Option<&Symbol> {
        let symbol = self.dynamic_symbols.get(name).or(self.static_symbols.get(name))?;
        if symbol.is_undefined() { None } else { Some(symbol) }
    }

    /// The contents of a `const char name[]`.
    pub fn string_constant(&self, name: &str) -> Option<String> {
        let symbol = self.definition(name)?;
        let mut elf = open(&self.path)?;
        let section = *elf.section_headers().get(usize::from(symbol.st_shndx))?;
        let (bytes, _) = elf.section_data(&section).ok()?;
        let offset = symbol.st_value.checked_sub(section.sh_addr)?;
        Some(StringTable::new(bytes).get(offset as usize).ok()?.to_owned())
    }
}

/// Whether `text` is among the file's constants.
pub fn holds_text(path: &Path, text: &str) -> bool {
    let Some(mut elf) = open(path) else { return false };
    let Ok(Some(&section)) = elf.section_header_by_name(".rodata") else { return false };
    let Ok((bytes, _)) = elf.section_data(&section) else { return false };
    memchr::memmem::find(bytes, text.as_bytes()).is_some()
}

fn open(path: &Path) -> Option<ElfStream<AnyEndian, File>> {
    // Opening a FIFO would block.
    if !path.is_file() {
        return None;
    }
    ElfStream::open_stream(File::open(path).ok()?).ok()
}

fn by_name(symbols: SymbolTable<AnyEndian>, names: StringTable) -> HashMap<String, Symbol> {
    let mut table = HashMap::new();
    for symbol in symbols {
        if let Ok(name) = names.get(symbol.st_name as usize) {
            table.insert(name.to_owned(), symbol);
        }
    }
    table
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::process::Command;

    use super::*;

    fn version_in(path: &Path) -> Option<String> {
        holds_text(path, "Open MPI");
        Object::read_program(path)?.string_constant("ompi_version_string")
    }

    #[test]
    fn no_damage_to_a_file_causes_a_panic() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("libmpi.so");
        let mut cc = Command::new("cc");
        cc.args(["-shared", "-fPIC", "-DOPEN_MPI", "-o"]).arg(&path);
        assert!(
            cc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/mpi_standin.c")).status().unwrap().success()
        );

        let sound = std::fs::read(&path).unwrap();
        let file = File::options().write(true).open(&path).unwrap();
        for (index, word) in sound.chunks_exact(8).enumerate() {
            if word == [0; 8] {
                continue;
            }
            for damage in [0, 1 << 32 | 1, i64::MAX as u64, u64::MAX] {
                file.write_all_at(&damage.to_ne_bytes(), index as u64 * 8).unwrap();
                version_in(&path);
            }
            file.write_all_at(word, index as u64 * 8).unwrap();
        }
        assert_eq!(version_in(&path).as_deref(), Some("3.1.6"));
        for length in (0..sound.len()).step_by(61).rev() {
            file.set_len(length as u64).unwrap();
            assert_eq!(version_in(&path), None);
        }
    }
}

//! One ELF file: the libraries that it needs, its symbols and its texts.
//!
//! The `elf` crate parses the records. Its readers load whole tables, so the few that matter are read here.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use elf::abi;
use elf::dynamic::Dyn;
use elf::endian::AnyEndian;
use elf::file::{FileHeader, parse_ident};
use elf::hash::{GnuHashHeader, SysVHashHeader, gnu_hash, sysv_hash};
use elf::parse::{ParseAt, ParsingIterator};
use elf::section::SectionHeader;
use elf::segment::ProgramHeader;
use elf::symbol::Symbol;

use super::input::{Input, Span, until_nul};

const MOST_HEADERS: u64 = 256;
const MOST_DYNAMIC_ENTRIES: u64 = 1024;
const LONGEST_HASH_CHAIN: u64 = 128;
const LONGEST_NAME: u64 = 512;
/// Spack writes search paths of many kilobytes.
const LONGEST_SEARCH_PATH: u64 = 64 << 10;
/// A larger table or section is not searched.
const SEARCH_LIMIT: u64 = 4 << 20;

pub struct Object {
    pub path: PathBuf,
    pub soname: Option<OsString>,
    pub needed: Vec<OsString>,
    /// `None` if it has a `runpath`, for which the loader ignores it.
    pub rpath: Option<OsString>,
    pub runpath: Option<OsString>,
    input: Input,
    header: FileHeader<AnyEndian>,
    segments: Vec<ProgramHeader>,
    dynamic: Vec<Dyn>,
}

impl Object {
    pub fn open(path: &Path) -> Option<Self> {
        let input = Input::open(path)?;
        let start = input.read(0, 64);
        let identity = parse_ident(start.get(..abi::EI_NIDENT)?).ok()?;
        let header = FileHeader::parse_tail(identity, &start[abi::EI_NIDENT..]).ok()?;
        let mut object = Self {
            path: path.to_owned(),
            soname: None,
            needed: Vec::new(),
            rpath: None,
            runpath: None,
            input,
            header,
            segments: Vec::new(),
            dynamic: Vec::new(),
        };
        object.segments = object.records(header.e_phoff, u64::from(header.e_phnum).min(MOST_HEADERS));
        object.read_dynamic_section();
        Some(object)
    }

    fn read_dynamic_section(&mut self) {
        let Some(segment) = self.segments.iter().find(|segment| segment.p_type == abi::PT_DYNAMIC) else {
            return;
        };
        let count = (segment.p_filesz / self.size_of::<Dyn>()).min(MOST_DYNAMIC_ENTRIES);
        for entry in self.records::<Dyn>(segment.p_offset, count) {
            if entry.d_tag == abi::DT_NULL {
                break;
            }
            self.dynamic.push(entry);
        }
        for entry in &self.dynamic {
            if entry.d_tag == abi::DT_NEEDED
                && let Some(name) = self.dynamic_string(entry.d_val(), LONGEST_NAME)
            {
                self.needed.push(name);
            }
        }
        self.soname = self.tagged_string(abi::DT_SONAME);
        self.runpath = self.tagged_string(abi::DT_RUNPATH);
        if self.runpath.is_none() {
            self.rpath = self.tagged_string(abi::DT_RPATH);
        }
    }

    /// The loader passes over a library for another processor.
    pub fn fits(&self, program: &Self) -> bool {
        self.header.e_machine == program.header.e_machine && self.header.class == program.header.class
    }

    pub fn changes_identity(&self) -> bool {
        self.input.changes_identity()
    }

    /// A symbol that it gives to the dynamic loader.
    pub fn exported(&self, name: &str) -> Option<Symbol> {
        match self.table(abi::DT_GNU_HASH) {
            Some(table) => self.find_by_gnu_hash(table, name),
            None => self.find_by_sysv_hash(self.table(abi::DT_HASH)?, name),
        }
    }

    fn find_by_gnu_hash(&self, table: u64, name: &str) -> Option<Symbol> {
        let hash = gnu_hash(name.as_bytes());
        let header: GnuHashHeader = self.record(table, 0)?;
        let bloom_word = self.size_of::<Dyn>() / 2;
        let buckets =
            table.checked_add(self.size_of::<GnuHashHeader>() + u64::from(header.nbloom) * bloom_word)?;
        let chains = buckets.checked_add(u64::from(header.nbucket) * 4)?;
        let first = u64::from(self.record::<u32>(buckets, hash.checked_rem(header.nbucket)?.into())?);
        for index in first..first + LONGEST_HASH_CHAIN {
            let link: u32 = self.record(chains, index.checked_sub(header.table_start_idx.into())?)?;
            // The lowest bit marks the end of the chain.
            if link | 1 == hash | 1
                && let Some(symbol) = self.definition_at(index, name)
            {
                return Some(symbol);
            }
            if link & 1 != 0 {
                break;
            }
        }
        None
    }

    fn find_by_sysv_hash(&self, table: u64, name: &str) -> Option<Symbol> {
        let header: SysVHashHeader = self.record(table, 0)?;
        let buckets = table.checked_add(self.size_of::<SysVHashHeader>())?;
        let chains = buckets.checked_add(u64::from(header.nbucket) * 4)?;
        let bucket = sysv_hash(name.as_bytes()).checked_rem(header.nbucket)?;
        let mut index: u32 = self.record(buckets, bucket.into())?;
        for _ in 0..LONGEST_HASH_CHAIN {
            if index == 0 {
                break;
            }
            if let Some(symbol) = self.definition_at(index.into(), name) {
                return Some(symbol);
            }
            index = self.record(chains, index.into())?;
        }
        None
    }

    fn definition_at(&self, index: u64, name: &str) -> Option<Symbol> {
        let symbol: Symbol = self.record(self.table(abi::DT_SYMTAB)?, index)?;
        let its_name = self.dynamic_string(symbol.st_name.into(), LONGEST_NAME)?;
        if its_name == name && !symbol.is_undefined() { Some(symbol) } else { None }
    }

    /// A symbol of the table that `strip` removes. This is much slower than `exported`.
    pub fn linked_in(&self, name: &str) -> Option<Symbol> {
        let sections = self.sections();
        let symbols = sections.iter().find(|section| section.sh_type == abi::SHT_SYMTAB)?;
        let names = searchable(sections.get(symbols.sh_link as usize)?)?;
        // The linker lets a name share the end of a longer one, so the start is not marked.
        let places = self.input.find(names, format!("{name}\0").as_bytes(), 16);
        if places.is_empty() {
            return None;
        }
        let table = searchable(symbols)?;
        let bytes = self.input.read(table.offset, table.size);
        ParsingIterator::<_, Symbol>::new(self.header.endianness, self.header.class, &bytes)
            .find(|symbol| places.contains(&symbol.st_name.into()) && !symbol.is_undefined())
    }

    /// Whether it names a dynamic symbol, which it may define or only use.
    pub fn names_symbol(&self, name: &str) -> bool {
        let Some(offset) = self.table(abi::DT_STRTAB) else { return false };
        let size = self.tagged(abi::DT_STRSZ).unwrap_or(0).min(SEARCH_LIMIT);
        !self.input.find(Span { offset, size }, format!("{name}\0").as_bytes(), 1).is_empty()
    }

    /// The contents of a `const char name[]`.
    pub fn text_of(&self, symbol: &Symbol) -> Option<String> {
        let text = self.string_at(self.offset_of(symbol.st_value)?, LONGEST_NAME)?;
        text.into_string().ok()
    }

    /// Whether `text` is among its constants. `None` if they cannot be searched.
    pub fn holds_text(&self, text: &str) -> Option<bool> {
        let sections = self.sections();
        let names = sections.get(usize::from(self.header.e_shstrndx))?;
        let names = self.input.read(names.sh_offset, names.sh_size.min(LONGEST_SEARCH_PATH));
        for section in &sections {
            if until_nul(names.get(section.sh_name as usize..)?)? == b".rodata" {
                return Some(!self.input.find(searchable(section)?, text.as_bytes(), 1).is_empty());
            }
        }
        None
    }

    fn sections(&self) -> Vec<SectionHeader> {
        self.records(self.header.e_shoff, u64::from(self.header.e_shnum).min(MOST_HEADERS))
    }

    fn tagged(&self, tag: i64) -> Option<u64> {
        let entry = self.dynamic.iter().find(|entry| entry.d_tag == tag)?;
        Some(entry.d_val())
    }

    /// Where in the file the table is that the dynamic section names by `tag`.
    fn table(&self, tag: i64) -> Option<u64> {
        self.offset_of(self.tagged(tag)?)
    }

    fn offset_of(&self, address: u64) -> Option<u64> {
        for segment in &self.segments {
            if segment.p_type == abi::PT_LOAD
                && let Some(inside) = address.checked_sub(segment.p_vaddr)
                && inside < segment.p_filesz
            {
                return segment.p_offset.checked_add(inside);
            }
        }
        None
    }

    fn tagged_string(&self, tag: i64) -> Option<OsString> {
        let index = self.tagged(tag)?;
        match self.dynamic_string(index, LONGEST_NAME) {
            Some(short) => Some(short),
            None => self.dynamic_string(index, LONGEST_SEARCH_PATH),
        }
    }

    fn dynamic_string(&self, index: u64, longest: u64) -> Option<OsString> {
        self.string_at(self.table(abi::DT_STRTAB)?.checked_add(index)?, longest)
    }

    fn string_at(&self, offset: u64, longest: u64) -> Option<OsString> {
        let bytes = self.input.read(offset, longest);
        Some(OsStr::from_bytes(until_nul(&bytes)?).to_owned())
    }

    fn size_of<Record: ParseAt>(&self) -> u64 {
        Record::size_for(self.header.class) as u64
    }

    fn record<Record: ParseAt>(&self, table: u64, index: u64) -> Option<Record> {
        let offset = table.checked_add(index.checked_mul(self.size_of::<Record>())?)?;
        self.records(offset, 1).pop()
    }

    fn records<Record: ParseAt>(&self, offset: u64, count: u64) -> Vec<Record> {
        let bytes = self.input.read(offset, count * self.size_of::<Record>());
        ParsingIterator::new(self.header.endianness, self.header.class, &bytes).collect()
    }
}

fn searchable(section: &SectionHeader) -> Option<Span> {
    if section.sh_size > SEARCH_LIMIT {
        return None;
    }
    Some(Span { offset: section.sh_offset, size: section.sh_size })
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::FileExt;
    use std::process::Command;

    use super::*;

    fn ask_everything(path: &Path) -> bool {
        let Some(object) = Object::open(path) else { return false };
        object.holds_text("Open MPI");
        object.names_symbol("PMPI_Init");
        object.linked_in("PMPI_Init");
        let Some(symbol) = object.exported("ompi_version_string") else { return false };
        object.text_of(&symbol).as_deref() == Some("3.1.6")
    }

    #[test]
    fn no_damage_to_a_file_causes_a_panic() {
        for hash_style in ["gnu", "sysv"] {
            let folder = tempfile::tempdir().unwrap();
            let path = folder.path().join("libmpi.so");
            let mut cc = Command::new("cc");
            cc.args(["-shared", "-fPIC", "-DOPEN_MPI", &format!("-Wl,-rpath,/a,--hash-style={hash_style}")]);
            cc.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/mpi_standin.c")).arg("-o").arg(&path);
            assert!(cc.status().unwrap().success());

            let sound = std::fs::read(&path).unwrap();
            let file = std::fs::File::options().write(true).open(&path).unwrap();
            for (index, word) in sound.chunks_exact(8).enumerate() {
                if word == [0; 8] {
                    continue;
                }
                for damage in [0, 1 << 32 | 1, i64::MAX as u64, u64::MAX] {
                    file.write_all_at(&damage.to_ne_bytes(), index as u64 * 8).unwrap();
                    ask_everything(&path);
                }
                file.write_all_at(word, index as u64 * 8).unwrap();
            }
            assert!(ask_everything(&path));
            for length in (0..sound.len()).step_by(61).rev() {
                file.set_len(length as u64).unwrap();
                ask_everything(&path);
            }
            assert!(!ask_everything(&path));
        }
    }
}

//! Whether a program is in `MPI_Init` or in `MPI_Finalize`, from the return addresses on its main thread's stack.
//!
//! The program is not stopped. Only a wrapper can do this everywhere, since Yama lets only ancestors read a process.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use elf::ElfStream;
use elf::endian::AnyEndian;
use pmishim::protocol::agent::MpiCall;
use procfs::process::{MMapPath, MemoryMap, Process, Syscall};

/// Open MPI's own functions leave no frame, since they end in a jump.
const FUNCTIONS: [(&str, MpiCall); 5] = [
    ("PMPI_Finalize", MpiCall::Finalize),
    ("ompi_mpi_finalize", MpiCall::Finalize),
    ("PMPI_Init", MpiCall::Init),
    ("PMPI_Init_thread", MpiCall::Init),
    ("ompi_mpi_init", MpiCall::Init),
];
const MOST_BYTES: u64 = 4 << 20;
/// Arm keeps a signature in the upper bits of a return address.
const ADDRESS_BITS: u64 = (1 << 48) - 1;

pub fn find_call(pid: u32) -> MpiCall {
    search(pid).unwrap_or(MpiCall::NoMpi)
}

fn search(pid: u32) -> Option<MpiCall> {
    let process = Process::new(pid as i32).ok()?;
    let maps = process.maps().ok()?.0;
    let program = process.exe().ok()?;
    let mut functions = Vec::new();
    for map in maps.iter().filter(|map| map.offset == 0) {
        let MMapPath::Path(path) = &map.pathname else { continue };
        if *path == program || path.file_name()?.as_encoded_bytes().starts_with(b"libmpi") {
            let file = Path::new(&format!("/proc/{pid}/root")).join(path.strip_prefix("/").ok()?);
            functions.extend(functions_in(&file, map.address.0, *path == program).unwrap_or_default());
        }
    }
    if functions.is_empty() {
        return None;
    }
    let stack = read_stack(&process, maps.iter().find(|map| map.pathname == MMapPath::Stack)?)?;
    let is_in = |call: MpiCall| {
        let mut words = stack.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word) & ADDRESS_BITS);
        words.any(|word| {
            functions.iter().any(|(addresses, its_call)| *its_call == call && addresses.contains(&word))
        })
    };
    Some([MpiCall::Finalize, MpiCall::Init].into_iter().find(|&call| is_in(call)).unwrap_or(MpiCall::Other))
}

/// The addresses to which a call can return in each. A function's first is no such address, but a pointer to it.
fn functions_in(file: &Path, mapped_at: u64, is_program: bool) -> Option<Vec<(Range<u64>, MpiCall)>> {
    let mut elf = ElfStream::<AnyEndian, _>::open_stream(File::open(file).ok()?).ok()?;
    let first_segment = elf.segments().iter().find(|segment| segment.p_type == elf::abi::PT_LOAD)?;
    let shift = mapped_at.wrapping_sub(first_segment.p_vaddr);
    // A program may have its MPI linked statically.
    let (symbols, names) =
        if is_program { elf.symbol_table() } else { elf.dynamic_symbol_table() }.ok()??;
    let mut functions = Vec::new();
    for symbol in symbols.iter().filter(|symbol| !symbol.is_undefined()) {
        let name = names.get(symbol.st_name as usize).unwrap_or_default();
        if let Some(&(_, call)) = FUNCTIONS.iter().find(|(known, _)| *known == name) {
            let start = symbol.st_value.wrapping_add(shift);
            functions.push((start.saturating_add(1)..start.saturating_add(symbol.st_size), call));
        }
    }
    Some(functions)
}

/// The innermost frames. Where a thread that runs has its stack pointer cannot be seen, so then it is the outermost.
fn read_stack(process: &Process, stack: &MemoryMap) -> Option<Vec<u8>> {
    let (lowest, end) = stack.address;
    let start = match process.syscall() {
        Ok(Syscall::Blocked { stack_pointer, .. }) if (lowest..end).contains(&stack_pointer) => {
            stack_pointer & !7
        }
        _ => lowest.max(end.saturating_sub(MOST_BYTES)),
    };
    let mut bytes = vec![0; (end - start).min(MOST_BYTES) as usize];
    process.mem().ok()?.read_exact_at(&mut bytes, start).ok()?;
    Some(bytes)
}

//! The dynamic loader: opening libraries, and telling which loaded file an address belongs to.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use libloading::os::unix;

/// Only this library exports it, which is how one copy recognises another.
const OUR_MARKER: &CStr = c"pmishim_version";

/// A loaded file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub path: PathBuf,
    pub addresses: Range<usize>,
}

pub fn loaded_objects() -> Vec<Object> {
    unsafe extern "C" fn collect(info: *mut libc::dl_phdr_info, _: usize, objects: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `objects` is the vector below.
        let (info, headers, name, objects) = unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            (info, headers, CStr::from_ptr(info.dlpi_name), &mut *objects.cast::<Vec<Object>>())
        };
        let segments = headers.iter().filter(|header| header.p_type == libc::PT_LOAD);
        let start = segments.clone().map(|header| header.p_vaddr).min().unwrap_or(0);
        let end = segments.map(|header| header.p_vaddr + header.p_memsz).max().unwrap_or(0);
        let [start, end] = [start, end].map(|offset| info.dlpi_addr.wrapping_add(offset) as usize);
        objects.push(Object { path: OsStr::from_bytes(name.to_bytes()).into(), addresses: start..end });
        0
    }
    let mut objects: Vec<Object> = Vec::new();
    // SAFETY: the callback only appends to the vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut objects).cast()) };
    objects
}

pub fn object_at(address: usize) -> Option<Object> {
    loaded_objects().into_iter().find(|object| object.addresses.contains(&address))
}

/// The file that holds this code. An exported function's address could belong to another library.
pub fn our_object() -> Option<Object> {
    static PRIVATE: u8 = 0;
    object_at(&raw const PRIVATE as usize)
}

pub type Address = NonNull<c_void>;

fn look_up(library: &unix::Library, name: &CStr) -> Option<Address> {
    // SAFETY: the symbol is only taken as an address.
    NonNull::new(unsafe { library.get::<*mut c_void>(name.to_bytes_with_nul()) }.ok()?.into_raw())
}

/// The definition that a linked program would call, which may be a preloaded tool's.
pub fn global_symbol(name: &CStr) -> Option<Address> {
    look_up(&unix::Library::this(), name)
}

/// A library that is closed again when dropped, unless it is [kept](Self::keep).
pub struct Library {
    handle: unix::Library,
    requested: PathBuf,
    /// Where a copy of us lies, if the library is one or depends on one.
    ours: Option<Range<usize>>,
}

impl Library {
    /// Its symbols stay private until it is kept, so a rejected library leaves no trace.
    pub fn open(path: &Path) -> Result<Self, String> {
        Self::open_with(path, libc::RTLD_NOW | libc::RTLD_LOCAL)
    }

    fn open_with(path: &Path, flags: c_int) -> Result<Self, String> {
        // SAFETY: runs the library's constructors, as linking to it would. The user or the system chose it.
        let handle = unsafe { unix::Library::open(Some(path), flags) }.map_err(|error| error.to_string())?;
        let ours = look_up(&handle, OUR_MARKER).and_then(|marker| object_at(marker.as_ptr() as usize));
        Ok(Self { handle, requested: path.to_owned(), ours: ours.map(|object| object.addresses) })
    }

    /// Keeps it loaded for good, with its symbols global: PMIx's and Slurm's plug-ins need that.
    pub fn keep(self) -> &'static Self {
        std::mem::forget(
            Self::open_with(&self.requested, libc::RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL)
                .map(|again| again.handle),
        );
        let kept: &'static Self = Box::leak(Box::new(self));
        // Listed so that leak checkers see it as in use.
        static KEPT: parking_lot::Mutex<Vec<&Library>> = parking_lot::Mutex::new(Vec::new());
        KEPT.lock().push(kept);
        kept
    }

    /// A definition in this library or in one that it depends on, unless that is a copy of us.
    pub fn symbol(&self, name: &CStr) -> Option<Address> {
        let is_ours =
            |address: &Address| self.ours.as_ref().is_some_and(|ours| ours.contains(&address.addr().get()));
        look_up(&self.handle, name).filter(|address| !is_ours(address))
    }

    pub fn has(&self, name: &CStr) -> bool {
        self.symbol(name).is_some()
    }

    pub fn is_pmishim(&self) -> bool {
        self.ours.is_some() && !self.has(c"PMI_Init") && !self.has(c"PMI2_Init")
    }

    /// The file that defines `name`.
    pub fn object_of(&self, name: &CStr) -> Option<Object> {
        object_at(self.symbol(name)?.as_ptr() as usize)
    }
}

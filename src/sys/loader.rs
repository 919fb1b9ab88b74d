//! The dynamic loader: opening libraries, and telling which loaded file an address belongs to.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;

use libloading::os::unix;
use parking_lot::Mutex;

/// Only this library exports it, which is how one copy recognises another.
const OUR_MARKER: &CStr = c"pmishim_version";

pub type Address = NonNull<c_void>;

/// A loaded file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Object {
    pub path: PathBuf,
    addresses: Range<usize>,
}

impl Object {
    pub fn holds(&self, address: usize) -> bool {
        self.addresses.contains(&address)
    }
}

pub fn loaded_objects() -> Vec<Object> {
    unsafe extern "C" fn collect(info: *mut libc::dl_phdr_info, _: usize, objects: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and `objects` is the vector below.
        unsafe {
            let info = &*info;
            let headers = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            let path = OsStr::from_bytes(CStr::from_ptr(info.dlpi_name).to_bytes()).into();
            let object = Object { path, addresses: address_range(info.dlpi_addr, headers) };
            (*objects.cast::<Vec<Object>>()).push(object);
        }
        0
    }
    let mut objects: Vec<Object> = Vec::new();
    // SAFETY: the callback only appends to the vector, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(collect), (&raw mut objects).cast()) };
    objects
}

fn address_range(base: u64, headers: &[libc::Elf64_Phdr]) -> Range<usize> {
    let mut start = u64::MAX;
    let mut end = 0;
    for header in headers {
        if header.p_type == libc::PT_LOAD {
            start = start.min(base.wrapping_add(header.p_vaddr));
            end = end.max(base.wrapping_add(header.p_vaddr + header.p_memsz));
        }
    }
    start as usize..end as usize
}

pub fn object_at(address: usize) -> Option<Object> {
    loaded_objects().into_iter().find(|object| object.holds(address))
}

/// The file that holds this code. An exported function's address could belong to another library.
pub fn our_object() -> Option<Object> {
    object_at(OUR_MARKER.as_ptr().addr())
}

fn look_up(library: &unix::Library, name: &CStr) -> Option<Address> {
    // SAFETY: the symbol is only taken as an address.
    let symbol = unsafe { library.get::<*mut c_void>(name.to_bytes_with_nul()) }.ok()?;
    NonNull::new(symbol.into_raw())
}

/// The definition that a linked program would call, which may be a preloaded tool's.
pub fn global_symbol(name: &CStr) -> Option<Address> {
    look_up(&unix::Library::this(), name)
}

/// Makes a function of a symbol's address.
///
/// # Safety
/// `F` must be the type of a pointer to the function at `address`.
pub unsafe fn as_function<F: Copy>(address: Option<Address>) -> Option<F> {
    const { assert!(size_of::<F>() == size_of::<Address>()) };
    // SAFETY: the caller's promise.
    Some(unsafe { std::mem::transmute_copy(&address?) })
}

/// A library that is closed again when dropped, unless it is [kept](Self::keep).
pub struct Library {
    handle: unix::Library,
    requested: PathBuf,
    /// A copy of us, if the library is one or depends on one.
    copy_of_us: Option<Object>,
}

impl Library {
    /// Its symbols stay private until it is kept, so a rejected library leaves no trace.
    pub fn open(path: &Path) -> Result<Self, String> {
        let handle = open_handle(path, libc::RTLD_NOW | libc::RTLD_LOCAL)?;
        let copy_of_us = look_up(&handle, OUR_MARKER).and_then(|marker| object_at(marker.addr().get()));
        Ok(Self { handle, requested: path.to_owned(), copy_of_us })
    }

    /// Keeps it loaded for good, with its symbols global: PMIx's and Slurm's plug-ins need that.
    pub fn keep(self) -> &'static Self {
        // Listed so that leak checkers see them as in use.
        static KEPT: Mutex<Vec<&Library>> = Mutex::new(Vec::new());
        let global = open_handle(&self.requested, libc::RTLD_NOW | libc::RTLD_NOLOAD | libc::RTLD_GLOBAL);
        std::mem::forget(global);
        let kept: &'static Self = Box::leak(Box::new(self));
        KEPT.lock().push(kept);
        kept
    }

    /// A definition in this library or in one that it depends on, unless that is a copy of us.
    pub fn symbol(&self, name: &CStr) -> Option<Address> {
        let address = look_up(&self.handle, name)?;
        match &self.copy_of_us {
            Some(copy) if copy.holds(address.addr().get()) => None,
            _ => Some(address),
        }
    }

    pub fn has(&self, name: &CStr) -> bool {
        self.symbol(name).is_some()
    }

    pub fn is_pmishim(&self) -> bool {
        self.copy_of_us.is_some() && !self.has(c"PMI_Init") && !self.has(c"PMI2_Init")
    }

    /// The file that defines `name`.
    pub fn object_of(&self, name: &CStr) -> Option<Object> {
        object_at(self.symbol(name)?.addr().get())
    }
}

fn open_handle(path: &Path, flags: c_int) -> Result<unix::Library, String> {
    // SAFETY: runs the library's constructors, as linking to it would. The user or the system chose it.
    unsafe { unix::Library::open(Some(path), flags) }.map_err(|error| error.to_string())
}

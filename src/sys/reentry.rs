//! Recognises a vendor library's calls to its own PMI functions, which the loader binds to ours.
//!
//! They come from the thread that called the vendor, from the vendor's own threads, or from its
//! constructor. Answering them would deadlock, so they go back to the vendor. A thread of the
//! application that calls at the same moment is told apart by where its call returns to.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::RwLock;

use super::c_text::c_string;
use super::loader::{self, Address, Library, Object};

thread_local!(static INSIDE: Cell<bool> = const { Cell::new(false) });
static IN_FLIGHT: AtomicUsize = AtomicUsize::new(0);
static VENDOR: RwLock<Vendor> = RwLock::new(Vendor::Loaded { objects: Vec::new(), library: None });

enum Vendor {
    Loading { loaded_before: Vec<Object> },
    Loaded { objects: Vec<Object>, library: Option<&'static Library> },
}

pub enum Caller {
    Application,
    /// The vendor, with its own definition of the function unless it is still loading or has none.
    Vendor(Option<Address>),
}

pub fn is_inside_vendor() -> bool {
    INSIDE.get()
}

/// Runs code of the vendor's.
pub fn enter<T>(call: impl FnOnce() -> T) -> T {
    IN_FLIGHT.fetch_add(1, Ordering::SeqCst);
    let was_inside = INSIDE.replace(true);
    let result = call();
    INSIDE.set(was_inside);
    IN_FLIGHT.fetch_sub(1, Ordering::SeqCst);
    result
}

/// Opens a library that may define our names.
pub fn open(path: &Path) -> Result<Library, String> {
    let loaded_before = loader::loaded_objects();
    *VENDOR.write() = Vendor::Loading { loaded_before: loaded_before.clone() };
    let opened = enter(|| Library::open(path));
    let mut objects = loader::loaded_objects();
    objects.retain(|object| !loaded_before.contains(object));
    *VENDOR.write() = Vendor::Loaded { objects, library: None };
    opened
}

/// Makes `chosen`, the library last opened, the one that calls are handed back to.
pub fn adopt(chosen: &'static Library) {
    // It may have been loaded before we opened it.
    let mut defining = Vec::new();
    for name in [c"PMI_Init", c"PMI2_Init", c"PMI_Barrier"] {
        if let Some(object) = chosen.object_of(name) {
            defining.push(object);
        }
    }
    if let Vendor::Loaded { objects, library } = &mut *VENDOR.write() {
        objects.extend(defining);
        *library = Some(chosen);
    }
}

/// Whether any thread is in a call to the vendor's library. If not, every call is the application's.
#[inline]
pub fn is_vendor_running() -> bool {
    IN_FLIGHT.load(Ordering::Relaxed) > 0
}

/// Who is calling our function `name`.
#[cold]
pub fn caller(name: &str) -> Caller {
    if !is_inside_vendor() && !is_vendors_code(return_address()) {
        return Caller::Application;
    }
    let library = match &*VENDOR.read() {
        Vendor::Loading { .. } => None,
        Vendor::Loaded { library, .. } => *library,
    };
    Caller::Vendor(library.and_then(|library| library.symbol(&c_string(name.as_bytes()))))
}

fn is_vendors_code(address: usize) -> bool {
    match &*VENDOR.read() {
        // Code outside every file is the application's: a JIT or a foreign-function stub.
        Vendor::Loading { loaded_before } => match loader::object_at(address) {
            Some(object) => !loaded_before.contains(&object),
            None => false,
        },
        Vendor::Loaded { objects, .. } => objects.iter().any(|object| object.holds(address)),
    }
}

/// The first address on this thread's stack that is not our own code.
fn return_address() -> usize {
    // glibc's backtrace() loads a library on first use, which would wait for a dlopen in progress.
    // The unwinder is linked in, since loading libgcc_s would slow every process that preloads us.
    #[link(name = "gcc_eh", kind = "static", modifiers = "-bundle")]
    unsafe extern "C" {
        fn _Unwind_Backtrace(
            visit: unsafe extern "C" fn(*mut c_void, *mut c_void) -> c_int,
            state: *mut c_void,
        ) -> c_int;
        fn _Unwind_GetIP(frame: *mut c_void) -> usize;
    }
    struct Search {
        ours: Object,
        found: usize,
    }
    unsafe extern "C" fn visit(frame: *mut c_void, search: *mut c_void) -> c_int {
        const GO_ON: c_int = 0;
        const STOP: c_int = 5;
        // SAFETY: `search` is the value below.
        let search = unsafe { &mut *search.cast::<Search>() };
        // SAFETY: the unwinder passes a valid frame.
        search.found = unsafe { _Unwind_GetIP(frame) };
        if search.ours.holds(search.found) { GO_ON } else { STOP }
    }
    let Some(ours) = loader::our_object() else { return 0 };
    let mut search = Search { ours, found: 0 };
    // SAFETY: only reads the stack, and `search` outlives the call.
    unsafe { _Unwind_Backtrace(visit, (&raw mut search).cast()) };
    search.found
}

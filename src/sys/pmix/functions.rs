//! Finding libpmix's functions, and turning their statuses into errors.

use std::ffi::{CStr, c_char, c_int};
use std::fmt;

use super::types;
use crate::model::error::Error;
use crate::sys::loader::{self, Address, Library};

/// A failed PMIx call.
#[derive(Debug)]
pub struct Failure {
    function: &'static str,
    pub status: c_int,
    status_name: String,
}

pub type Result<T> = std::result::Result<T, Failure>;

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} returned {} ({})", self.function, self.status, self.status_name)
    }
}

impl From<Failure> for Error {
    fn from(failure: Failure) -> Self {
        Self::failed(failure.to_string())
    }
}

/// Declares `Functions`, a table of PMIx functions, with an unsafe method of the same name for each. The
/// method returns the status, and one for "not supported" if the library lacks the function.
macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Functions {
            library: &'static $crate::sys::loader::Library,
            $($name: Option<unsafe extern "C" fn($($type),*) -> std::ffi::c_int>,)*
        }

        #[allow(non_snake_case)]
        impl Functions {
            fn resolve(library: &'static $crate::sys::loader::Library) -> Self {
                Self {
                    library,
                    $($name: {
                        let address = $crate::sys::pmix::functions::wrapped_or_own(library, stringify!($name));
                        // SAFETY: PMIx's headers give the function this type in every version that we load.
                        unsafe { $crate::sys::loader::as_function(address) }
                    },)*
                }
            }

            $(
                /// # Safety
                /// The arguments must be as PMIx's header demands.
                #[allow(clippy::too_many_arguments, reason = "the signatures are libpmix's")]
                unsafe fn $name(&self, $($argument: $type),*) -> $crate::sys::pmix::functions::Status {
                    let code = match self.$name {
                        // SAFETY: the caller's promise.
                        Some(function) => unsafe { function($($argument),*) },
                        None => $crate::sys::pmix::types::ERR_NOT_SUPPORTED,
                    };
                    $crate::sys::pmix::functions::Status { library: self.library, function: stringify!($name), code }
                }
            )*
        }
    };
}

pub(super) use functions;

/// What a function returned.
#[must_use]
pub struct Status {
    pub library: &'static Library,
    pub function: &'static str,
    pub code: c_int,
}

impl Status {
    pub fn check(&self) -> Result<()> {
        if self.code == types::SUCCESS || self.code == types::OPERATION_SUCCEEDED {
            return Ok(());
        }
        let status_name = self.name().unwrap_or_else(|| "unknown".to_owned());
        Err(Failure { function: self.function, status: self.code, status_name })
    }

    fn name(&self) -> Option<String> {
        type ErrorString = unsafe extern "C" fn(c_int) -> *const c_char;
        // SAFETY: the function has this type in every version, and returns a static string.
        unsafe {
            let function: ErrorString = loader::as_function(self.library.symbol(c"PMIx_Error_string"))?;
            copy_text(function(self.code))
        }
    }
}

/// A preloaded tool's wrapper if there is one (JuliaParallel/MPI.jl#450), but never the function of a
/// second libpmix that happens to come first.
pub fn wrapped_or_own(library: &Library, name: &str) -> Option<Address> {
    let name = crate::sys::c_text::c_string(name.as_bytes());
    let own = library.symbol(&name)?;
    match loader::global_symbol(&name) {
        Some(global) if global != own && !is_in_a_libpmix(global) => Some(global),
        _ => Some(own),
    }
}

fn is_in_a_libpmix(address: Address) -> bool {
    let Some(state) = loader::global_symbol(c"pmix_globals") else { return false };
    loader::object_at(state.addr().get()).is_some_and(|libpmix| libpmix.holds(address.addr().get()))
}

/// # Safety
/// `text` must be NULL or a C string.
pub unsafe fn copy_text(text: *const c_char) -> Option<String> {
    if text.is_null() {
        return None;
    }
    // SAFETY: the caller's promise.
    Some(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// What `PMIx_Get_version` says, since every version from 1.2 on has the same SONAME.
pub struct Version {
    /// As in `OpenPMIx 4.2.2`.
    pub text: String,
    /// The first two numbers. A text without them is taken for that of a later release.
    pub release: (u32, u32),
}

impl Version {
    pub fn of(library: &Library) -> Option<Self> {
        type GetVersion = unsafe extern "C" fn() -> *const c_char;
        // SAFETY: the function has this type in every version, and returns a static string.
        let full_text = unsafe {
            let function: GetVersion = loader::as_function(library.symbol(c"PMIx_Get_version"))?;
            copy_text(function())?
        };
        let mut numbers: Vec<u32> = Vec::new();
        for digits in full_text.split(|character: char| !character.is_ascii_digit()) {
            if let Ok(number) = digits.parse() {
                numbers.push(number);
            }
        }
        let release = if numbers.len() >= 2 { (numbers[0], numbers[1]) } else { (u32::MAX, 0) };
        let text = full_text.split(" (").next().unwrap_or_default().to_owned();
        Some(Self { text, release })
    }
}

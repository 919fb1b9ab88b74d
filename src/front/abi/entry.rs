//! The way into every exported function: it hands a vendor's own calls back, turns forked children away,
//! stops panics, and finds the process's state.

use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};

use once_cell::sync::Lazy;
use parking_lot::MappedRwLockReadGuard;

use crate::model::error::{Result, Status};
use crate::observe::call::Call;
use crate::observe::trace::Arg;
use crate::session::{Process, Session};
use crate::sys;
use crate::sys::reentry::{self, Caller};

/// Made by the first call. Nothing happens at load time, because the library is also preloaded into programs
/// that never call it.
static PROCESS: Lazy<Process> = Lazy::new(|| Process::new(Process::read_settings()));

#[inline]
pub fn process() -> &'static Process {
    &PROCESS
}

#[inline]
pub fn session() -> Result<MappedRwLockReadGuard<'static, Session>> {
    PROCESS.session()
}

/// Exports functions without their first parameter, and with a status for their result. The other
/// parameters have the checked types of [`super::args`], and those that `shows` lists appear in the trace.
macro_rules! export {
    ($(
        $(#[doc = $doc:literal])*
        $(#[shows($($shown:ident),*)])?
        fn $name:ident($call:tt: $call_type:ty $(, $arg:ident: $type:ty)* $(,)?) -> $result:ty $body:block
    )*) => {$(
        $(#[doc = $doc])*
        #[unsafe(no_mangle)]
        pub extern "C" fn $name($($arg: $type),*) -> std::ffi::c_int {
            $crate::front::abi::entry::hand_back_to_vendor!($name($($arg: $type),*));
            let shown = [$($((stringify!($shown), $crate::observe::trace::Value::from($shown))),*)?];
            $crate::front::abi::entry::run(stringify!($name), &shown, &|$call: $call_type| -> $result { $body })
        }
    )*};
}

/// Returns from the function with the vendor's own answer, if the vendor's library is the caller.
macro_rules! hand_back_to_vendor {
    ($name:ident($($arg:ident: $type:ty),*)) => {
        if let $crate::sys::reentry::Caller::Vendor(address) = $crate::front::abi::entry::caller(stringify!($name)) {
            type Function = extern "C" fn($($type),*) -> std::ffi::c_int;
            // SAFETY: the vendor's function has our name, and so the same declaration.
            let own = unsafe { $crate::sys::loader::as_function::<Function>(address) };
            return match own {
                Some(function) => function($($arg),*),
                None => $crate::front::abi::entry::status_while_loading(stringify!($name)),
            };
        }
    };
}

pub(super) use {export, hand_back_to_vendor};

#[inline]
pub fn caller(name: &str) -> Caller {
    // A forked child must take no lock: a thread that it did not inherit may hold it.
    if reentry::is_vendor_running() && !sys::fork::is_child() {
        reentry::caller(name)
    } else {
        Caller::Application
    }
}

/// `PMI2_Initialized` returns a truth value, where the status for "not initialized" would mean yes.
pub fn status_while_loading(function: &str) -> c_int {
    if function == "PMI2_Initialized" { 0 } else { Status::Init as c_int }
}

pub fn status_of(result: &Result<()>) -> c_int {
    match result {
        Ok(()) => Status::Success as c_int,
        Err(error) => error.status as c_int,
    }
}

/// Runs `body` as the PMI function `name`. Not generic, so that the library holds one copy of it.
pub fn run(name: &'static str, args: &[Arg<'_>], body: &dyn Fn(&Call<'_>) -> Result<()>) -> c_int {
    if sys::fork::is_child() {
        return refuse_forked_child(name);
    }
    match catch_unwind(AssertUnwindSafe(|| PROCESS.observer.call(name, args, body))) {
        Ok(result) => status_of(&result),
        Err(_) => {
            sys::stderr::write(
                format!("pmishim: {name} failed on the bug shown above; please report it\n").as_bytes(),
            );
            Status::Fail as c_int
        }
    }
}

pub fn abort(function: &'static str, code_name: &'static str, code: c_int, message: Option<&[u8]>) -> ! {
    if sys::fork::is_child() {
        Process::abort_forked_child(code, message.unwrap_or_default());
    }
    _ = catch_unwind(AssertUnwindSafe(|| PROCESS.traced_abort(function, code_name, code, message)));
    sys::process::exit_now(1)
}

#[cold]
fn refuse_forked_child(name: &str) -> c_int {
    const WHY: &str = "this process was forked from a rank, and the connection belongs to its parent";
    if name.ends_with("_Init") {
        sys::stderr::write(format!("pmishim: {name} failed: {WHY}\n").as_bytes());
    }
    Status::Init as c_int
}

#[cfg(test)]
mod tests {
    use super::*;

    export!(
        fn divide_for_test(_: &Call<'_>, divisor: c_int) -> Result<()> {
            std::hint::black_box(1 / divisor);
            Ok(())
        }
    );

    /// A panic that left the `extern "C"` function would abort the test's process.
    #[test]
    fn a_panic_becomes_a_status_and_later_calls_work() {
        assert_eq!(divide_for_test(0), Status::Fail as c_int);
        assert_eq!(divide_for_test(1), Status::Success as c_int);
    }
}

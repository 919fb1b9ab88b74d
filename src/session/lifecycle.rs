//! The process's one session: init, finalize and abort.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};

use super::Session;
use crate::backend::Backend;
use crate::backend::select::{self, Failure};
use crate::model::error::{Error, Result, Status};
use crate::model::text;
use crate::observe::call::Call;
use crate::observe::identity;
use crate::observe::pause;
use crate::observe::trace;
use crate::observe::watchdog::{self, Scope, Wait};
use crate::settings as config;
use crate::settings::workaround;
use crate::sys;

static CURRENT: RwLock<Option<Arc<Session>>> = RwLock::new(None);
/// Held during init and finalize. A failed init stays failed, since a second `PMIx_Init` then crashes.
static TRANSITION: Mutex<Result<()>> = Mutex::new(Ok(()));

/// A guard, since counting a reference too would make a get half as slow again.
#[inline]
pub fn current() -> Result<MappedRwLockReadGuard<'static, Arc<Session>>> {
    RwLockReadGuard::try_map(CURRENT.read_recursive(), Option::as_ref).map_err(|_| not_initialized())
}

pub(super) fn not_initialized() -> Error {
    Error::quiet(Status::Init, "PMI is not initialized")
}

pub fn value_max() -> Result<usize> {
    current().map(|session| session.value_max).or_else(|not_initialized| {
        let in_mpi = sys::loader::global_symbol(c"MPI_Init").map(|_| "an MPI library is loaded");
        workaround::apply(&[workaround::MPICH_EARLY_LIMIT.plan(in_mpi, &[]).ok_or(not_initialized)?]);
        Ok(config::get().value_max)
    })
}

/// Joins the job. A second call gives the same session.
pub fn init(call: &Call<'_>) -> Result<Arc<Session>> {
    let mut transition = TRANSITION.lock();
    transition.clone()?;
    if let Ok(session) = current() {
        return Ok(session.clone());
    }
    sys::fork::set_connected(true);
    call.enter(None);
    pause::if_asked();
    let advice = "The file system that holds the launcher's files may be slow";
    let watch = call.blocking(Wait {
        detail: String::new(),
        backend: "choosing a back end",
        scope: Scope::Node,
        advice,
        job: None,
    });
    let joined = select::connect(&watch).and_then(|chosen| {
        let job = chosen.backend.job();
        identity::set(job.rank, job.size);
        trace::start();
        trace::joined(&job.name, chosen.kind.name(), chosen.file.as_deref());
        Session::new(chosen).map(Arc::new).map_err(Failure::Init)
    });
    watch.end(joined.is_ok());
    joined.inspect(|session| *CURRENT.write() = Some(session.clone())).map_err(|failure| {
        watchdog::stop();
        match failure {
            Failure::NoBackend(error) => {
                sys::fork::set_connected(false);
                error
            }
            Failure::Init(error) => {
                *transition = Err(error.clone());
                error
            }
        }
    })
}

/// Leaves the job, however often init was called.
pub fn finalize(call: &Call<'_>) -> Result<()> {
    let _transition = TRANSITION.lock();
    let result = current()?.close(call);
    *CURRENT.write() = None;
    watchdog::stop();
    sys::fork::set_connected(false);
    result
}

/// Aborts as the PMI function `function`, whose first argument is `first`.
pub fn traced_abort(
    function: &'static str,
    first: (&'static str, i32),
    code: i32,
    message: Option<&[u8]>,
) -> ! {
    _ = crate::observe::call::run::<()>(
        function,
        &[(first.0, first.1.into()), ("message", message.into())],
        |call| {
            call.enter(None);
            abort(code, message.unwrap_or_default())
        },
    );
    // Only a forked child gets here.
    abort(code, message.unwrap_or_default())
}

/// Prints `message`, since launchers do not, and ends the job with `code`.
pub fn abort(code: i32, message: &[u8]) -> ! {
    if sys::fork::is_child() {
        sys::stderr::write(
            format!("pmishim: a forked child aborts alone, with code {code}: {}\n", text::quoted(message))
                .as_bytes(),
        );
        sys::process::exit_now(exit_status(code));
    }
    sys::signals::within(Duration::from_millis(500), sys::process::flush_c_streams);
    let shown = text::printable(String::from_utf8_lossy(message).trim_end());
    identity::say(&format!(
        "aborting the job with code {code}{}{shown}",
        if shown.is_empty() { "" } else { ": " }
    ));
    match current() {
        Ok(session) => session.end_job(code, message),
        Err(_) => sys::process::exit_now(exit_status(code)),
    }
}

pub(super) fn end_job(backend: Arc<dyn Backend>, code: i32, message: &[u8]) -> ! {
    let (code, message) = (exit_status(code), message.to_vec());
    sys::stderr::drain();
    sys::process::force_exit_code(code);
    sys::signals::within(Duration::from_secs(5), move || backend.abort(code, &message));
    sys::process::exit_now(code)
}

/// An exit status has eight bits, and a failure must not wrap round to success.
fn exit_status(code: i32) -> i32 {
    if code != 0 && code & 0xff == 0 { 1 } else { code & 0xff }
}

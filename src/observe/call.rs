//! The one place that every call passes through: it stops panics, traces, and watches for stalls.

use std::cell::{Cell, RefCell};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;

use crate::model::error::{Error, Result, Status};
use crate::observe::identity;
use crate::observe::logging;
use crate::observe::trace::{self, Arg, Span, Value};
use crate::observe::watchdog::{self, Wait, Watch};
use crate::settings as config;
use crate::sys;

pub struct Call<'a> {
    name: &'static str,
    args: &'a [Arg<'a>],
    /// `None` with tracing off, which is what keeps a call free of system calls.
    span: Option<RefCell<Span>>,
    entered: Cell<bool>,
}

/// Runs `body` as the PMI function `name`.
#[inline]
pub fn run<T>(name: &'static str, args: &[Arg<'_>], body: impl FnOnce(&Call<'_>) -> Result<T>) -> Result<T> {
    let (mut body, mut answer) = (Some(body), None);
    guard(name, args, &mut |call| {
        body.take().map_or(Ok(()), |body| body(call).map(|value| answer = Some(value)))
    })?;
    answer.ok_or(Error::quiet(Status::Fail, "internal error"))
}

/// Not generic, so that the library holds one copy and not one for each function.
fn guard(name: &'static str, args: &[Arg<'_>], body: &mut dyn FnMut(&Call<'_>) -> Result<()>) -> Result<()> {
    if sys::fork::is_child() {
        return Err(refuse_forked_child(name));
    }
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        start();
        let call = Call { name, args, span: trace::span().map(RefCell::new), entered: Cell::new(false) };
        let result = body(&call);
        call.finish(result.as_ref().err());
        result
    }));
    outcome.unwrap_or_else(|_| {
        sys::stderr::write(
            format!("pmishim: {name} failed on the bug shown above; please report it\n").as_bytes(),
        );
        Err(Error::quiet(Status::Fail, "internal error"))
    })
}

/// Nothing happens at load time, because the library is also preloaded into programs that never call it.
#[inline]
fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        logging::start();
        trace::start();
        if identity::speaks_for_job() {
            config::get().problems.iter().for_each(|problem| log::warn!("{problem}"));
        }
    });
}

/// Takes no lock: a thread that the child did not inherit may hold it.
#[cold]
fn refuse_forked_child(name: &str) -> Error {
    const WHY: &str = "this process was forked from a rank, and the connection belongs to its parent";
    if name.ends_with("_Init") {
        sys::stderr::write(format!("pmishim: {name} failed: {WHY}\n").as_bytes());
    }
    Error::quiet(Status::Init, WHY)
}

impl Call<'_> {
    /// Records a result for the trace.
    #[inline]
    pub fn returns<'v>(&self, name: &'static str, value: impl Into<Value<'v>>) {
        if let Some(span) = &self.span {
            span.borrow_mut().output(name, &value.into());
        }
    }

    /// Shows the call's entry in the trace, once, so that the last line of a hung job names it.
    pub fn enter(&self, barrier: Option<u32>) {
        if let Some(span) = self.span.as_ref().filter(|_| !self.entered.replace(true)) {
            span.borrow_mut().enter(self.name, self.args, barrier);
        }
    }

    /// Declares that the call may block until the result is dropped.
    pub fn blocking(&self, wait: Wait) -> Watch {
        self.enter(wait.barrier());
        watchdog::watch(self.name, wait)
    }

    #[inline]
    fn finish(&self, error: Option<&Error>) {
        let shown = self.span.as_ref().is_some_and(|span| span.borrow().finish(self.name, self.args, error));
        if let Some(error) = error.filter(|error| error.loud && !shown) {
            log::error!(target: logging::ALREADY_TRACED, "{} failed: {error}", self.name);
        }
    }
}

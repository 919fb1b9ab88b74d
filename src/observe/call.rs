//! One call of a PMI function, as the trace and the watchdog see it.

use std::cell::{Cell, RefCell};

use super::logging;
use super::trace::{Arg, Span, Tracer, Value};
use super::watchdog::{Wait, Watch, Watchdog};
use crate::model::error::Error;

pub struct Call<'a> {
    tracer: &'a Tracer,
    watchdog: &'a Watchdog,
    name: &'static str,
    args: &'a [Arg<'a>],
    /// `None` with tracing off, which is what keeps a call free of system calls.
    span: Option<RefCell<Span>>,
    entered: Cell<bool>,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn begin(
        tracer: &'a Tracer,
        watchdog: &'a Watchdog,
        name: &'static str,
        args: &'a [Arg<'a>],
    ) -> Self {
        let span = if tracer.is_on() { Some(RefCell::new(Span::begin())) } else { None };
        Self { tracer, watchdog, name, args, span, entered: Cell::new(false) }
    }

    /// Records a result for the trace.
    #[inline]
    pub fn returns<'v>(&self, name: &'static str, value: impl Into<Value<'v>>) {
        if let Some(span) = &self.span {
            span.borrow_mut().add_output(name, value.into());
        }
    }

    pub(super) fn mark_as_own(&self) {
        if let Some(span) = &self.span {
            span.borrow_mut().is_own = true;
        }
    }

    /// Shows the call's entry in the trace, once, so that the last line of a hung job names it.
    pub fn enter(&self, barrier: Option<u32>) {
        let Some(span) = &self.span else { return };
        if !self.entered.replace(true) {
            let mut span = span.borrow_mut();
            span.barrier = barrier;
            self.tracer.entered(self.name, self.args, &span);
        }
    }

    /// Declares that the call may block until the result is dropped.
    pub fn blocking(&self, wait: Wait) -> Watch<'a> {
        let barrier = wait.barrier();
        let watch = self.watchdog.watch(self.name, wait);
        self.enter(barrier);
        watch
    }

    #[inline]
    pub(super) fn finish(&self, error: Option<&Error>) {
        let mut is_on_stderr = false;
        if let Some(span) = &self.span {
            is_on_stderr = self.tracer.returned(self.name, self.args, &span.borrow(), error);
        }
        match error {
            Some(error) if error.loud && !is_on_stderr => {
                log::error!(target: logging::ALREADY_TRACED, "{} failed: {error}", self.name);
            }
            _ => {}
        }
    }
}

//! One call of a PMI function, as the trace and the watchdog see it.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::logging;
use super::trace::{Arg, Span, Tracer, Value};
use super::watchdog::{Wait, Watch, Watchdog};
use crate::model::error::Error;
use crate::protocol::agent::CallRecord;

pub struct Call<'a> {
    tracer: &'a Tracer,
    watchdog: &'a Watchdog,
    name: &'static str,
    args: &'a [Arg<'a>],
    /// `None` with tracing off, which is what keeps a call free of system calls.
    span: Option<RefCell<Span>>,
    entered: Cell<bool>,
    /// What a wrapper does for its agent is the agent's to trace and to watch.
    is_agents: bool,
}

impl<'a> Call<'a> {
    #[inline]
    pub(super) fn begin(
        tracer: &'a Tracer,
        watchdog: &'a Watchdog,
        name: &'static str,
        args: &'a [Arg<'a>],
    ) -> Self {
        let span = if tracer.is_on() { Some(RefCell::new(Span::begun(Duration::ZERO))) } else { None };
        Self { tracer, watchdog, name, args, span, entered: Cell::new(false), is_agents: false }
    }

    pub(super) fn of_agent(tracer: &'a Tracer, watchdog: &'a Watchdog) -> Self {
        Self { tracer, watchdog, name: "", args: &[], span: None, entered: Cell::new(false), is_agents: true }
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

    pub fn is_watched(&self) -> bool {
        !self.is_agents
    }

    /// Declares that the call may block until the result is dropped.
    pub fn blocking(&self, wait: Wait) -> Watch<'a> {
        if self.is_agents {
            return self.watchdog.unwatched();
        }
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
        if let (Some(error), false) = (error, is_on_stderr) {
            tell_of_failure(self.name, error);
        }
    }
}

fn tell_of_failure(function: &str, error: &Error) {
    if error.loud {
        log::error!(target: logging::ALREADY_TRACED, "{function} failed: {error}");
    }
}

/// Traces a call of the program of `pmishim run`, which the node's agent has served.
pub fn trace_served(tracer: &Tracer, record: &CallRecord) {
    let name = &record.function.name;
    let error = record.outcome.as_ref().and_then(|outcome| outcome.error.as_ref());
    let mut is_on_stderr = false;
    if let Some(args) = &record.function.args {
        let args: Vec<Arg<'_>> = args.iter().map(|(name, value)| (name.as_str(), value.into())).collect();
        let mut span =
            Span::begun(record.outcome.as_ref().map_or(Duration::ZERO, |outcome| outcome.duration));
        span.barrier = record.barrier;
        let Some(outcome) = &record.outcome else { return tracer.entered(name, &args, &span) };
        for (name, value) in &outcome.outputs {
            span.add_output(name, value.into());
        }
        is_on_stderr = tracer.returned(name, &args, &span, error);
    }
    if let (Some(error), false) = (error, is_on_stderr) {
        tell_of_failure(name, error);
    }
}

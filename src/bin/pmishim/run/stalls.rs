//! The stalls for which this wrapper speaks.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;
use pmishim::backend::links;
use pmishim::model::exit::TIMED_OUT;
use pmishim::model::text;
use pmishim::observe::job_report::JobReport;
use pmishim::observe::watchdog::{Scope, Wait};
use pmishim::protocol::agent::{StallKind, StallReport};
use pmishim::session::Process;

/// By the agent's number for the call.
#[derive(Default)]
pub struct Stalls(Mutex<HashMap<u64, Stall>>);

struct Stall {
    since: Instant,
    /// Set once the user has heard of it.
    title: Option<String>,
}

impl Stalls {
    pub fn begin(&self, report: &StallReport) {
        let since = Instant::now().checked_sub(report.age).unwrap_or_else(Instant::now);
        self.0.lock().entry(report.call).or_insert(Stall { since, title: None });
    }

    /// Ends the job if the time has run out. It may ask the launcher, which takes seconds.
    pub fn report(&self, process: &Process, stall: &StallReport, has_launcher: bool) {
        let scope = if let StallKind::Barrier { number, .. } = stall.kind {
            Scope::Barrier(number)
        } else {
            Scope::Node
        };
        let unjoined = Wait::new(if has_launcher { "pmix" } else { links::NAME }, scope, "");
        let wait = process.session().map_or(unjoined, |session| session.wait(String::new(), scope, ""));
        let observer = &process.observer;
        let job_size = observer.identity.place().size.unwrap_or(1);
        let wait = Wait { detail: stall.detail.clone(), ..wait };
        let report = JobReport { observer, stall, wait, job_size, has_launcher };
        let Some(text) = report.text() else { return };
        match self.0.lock().get_mut(&stall.call) {
            Some(open) => open.title = Some(report.title()),
            None => return,
        }
        if stall.round.is_some() {
            return log::warn!("{text}");
        }
        let reason = match observer.settings.timeout {
            Some(_) => "as PMISHIM_TIMEOUT asks",
            None => {
                "since not all its ranks have come. To wait longer, set PMISHIM_TIMEOUT. If this process has \
                only inherited a rank's variables, set PMISHIM_BACKEND=singleton"
            }
        };
        log::error!("{text}\nending the job, {reason}");
        observer.identity.stderr.drain();
        process.end_job(TIMED_OUT, b"PMISHIM_TIMEOUT ran out")
    }

    pub fn end(&self, call: u64, succeeded: bool) {
        let Some(Stall { since, title: Some(title) }) = self.0.lock().remove(&call) else { return };
        let time = text::duration(since.elapsed());
        match (succeeded, title.starts_with("MPI_")) {
            (false, _) => log::warn!("{title} failed after {time}"),
            // The function itself may have more to wait for.
            (true, true) => log::warn!("the wait in {title} is over, after {time}"),
            (true, false) => log::warn!("{title} completed after all, in {time}"),
        }
    }
}

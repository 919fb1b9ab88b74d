//! What users see of a process: its calls in a trace, its messages, and reports of calls that hang.

pub mod advice;
pub mod call;
pub(crate) mod identity;
pub mod inspect;
#[cfg(feature = "command")]
pub mod job_report;
pub mod late;
mod logging;
pub mod pause;
pub mod trace;
pub mod watchdog;

use std::sync::Arc;

use self::call::Call;
use self::identity::Identity;
use self::late::Finder;
use self::trace::{Arg, Tracer};
use self::watchdog::Watchdog;
use crate::model::error::Result;
use crate::node::status::Recorder;
use crate::settings::Settings;

pub struct Observer {
    pub settings: Arc<Settings>,
    pub identity: Arc<Identity>,
    pub tracer: Arc<Tracer>,
    pub status: Arc<Recorder>,
    pub finder: Arc<Finder>,
    pub watchdog: Watchdog,
}

impl Observer {
    /// The first one in a process also gets the messages of the `log` macros.
    pub fn start(settings: Settings) -> Self {
        let settings = Arc::new(settings);
        let identity = Arc::new(Identity::guess(&settings));
        let tracer = Arc::new(Tracer::new(settings.clone(), identity.clone()));
        logging::start(&settings, identity.clone(), tracer.clone());
        tracer.follow_rank();
        if identity.reports_for_job() {
            for problem in &settings.problems {
                log::warn!("{problem}");
            }
        }
        let status = Arc::new(Recorder::default());
        let finder = Arc::new(Finder::new(status.clone()));
        let watchdog = Watchdog::new(settings.clone(), identity.clone(), tracer.clone(), finder.clone());
        Self { settings, identity, tracer, status, finder, watchdog }
    }

    /// Runs `body` as the PMI function `name`. Every call of every front comes through here.
    #[inline]
    pub fn call<T>(
        &self,
        name: &'static str,
        args: &[Arg<'_>],
        body: impl FnOnce(&Call<'_>) -> Result<T>,
    ) -> Result<T> {
        let call = Call::begin(&self.tracer, &self.watchdog, name, args);
        let result = body(&call);
        call.finish(result.as_ref().err());
        result
    }

    /// The same for a call that `pmishim run` makes by itself, and not for its program.
    pub fn own_call<T>(&self, name: &'static str, body: impl FnOnce(&Call<'_>) -> Result<T>) -> Result<T> {
        self.call(name, &[], |call| {
            call.mark_as_own();
            body(call)
        })
    }

    /// For what `pmishim run` does at its agent's request.
    pub fn agents_call(&self) -> Call<'_> {
        Call::of_agent(&self.tracer, &self.watchdog)
    }

    /// For `pmishim run`.
    pub fn program_started(&self, pid: u32, command: &[u8]) {
        self.status.program_started(pid, command);
        self.tracer.program("started", Some(pid));
    }
}

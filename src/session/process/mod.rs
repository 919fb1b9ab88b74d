//! A process and its one session at a time: init, finalize and abort.

#[cfg(feature = "command")]
mod wrapper;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{MappedRwLockReadGuard, Mutex, RwLock, RwLockReadGuard};

use super::peers::JobHandle;
use super::{Session, not_initialized};
use crate::backend::provider::History;
use crate::backend::select::{self, Chosen, Failure};
use crate::backend::table;
use crate::launcher;
use crate::model::error::{Error, Result};
use crate::model::text;
use crate::node::status::Stage;
use crate::observe::call::Call;
use crate::observe::late::hosts::Hosts;
use crate::observe::trace::Arg;
use crate::observe::watchdog::{ENDING_LIMIT, Peers, Scope, Wait, Watch};
use crate::observe::{Observer, advice, pause};
use crate::settings::Settings;
use crate::sys;
use crate::sys::kill_timer::KillTimer;

pub struct Process {
    pub observer: Observer,
    /// Held during init and finalize.
    life_cycle: Mutex<LifeCycle>,
    /// Read-locked for the length of each call, so that finalize waits for them.
    session: RwLock<Option<Session>>,
    /// Turns new calls away while finalize waits, or a stream of them could keep it waiting for ever.
    is_closing: Arc<AtomicBool>,
    /// The same job, for an abort that must not wait for any of the above.
    job: Mutex<Option<Arc<JobHandle>>>,
    has_joined: AtomicBool,
}

#[derive(Default)]
struct LifeCycle {
    /// A failed init stays failed, since a second `PMIx_Init` then crashes.
    failure: Option<Error>,
    history: History,
}

impl Process {
    pub fn read_settings() -> Settings {
        Settings::from_environment(&table::names())
    }

    pub fn new(settings: Settings) -> Self {
        Self {
            observer: Observer::start(settings),
            life_cycle: Mutex::default(),
            session: RwLock::new(None),
            is_closing: Arc::default(),
            job: Mutex::new(None),
            has_joined: AtomicBool::new(false),
        }
    }

    /// Keeps finalize out while the result is held.
    #[inline]
    pub fn session(&self) -> Result<MappedRwLockReadGuard<'_, Session>> {
        if self.is_closing.load(Ordering::Relaxed) {
            return Err(not_initialized());
        }
        RwLockReadGuard::try_map(self.session.read_recursive(), Option::as_ref).map_err(|_| not_initialized())
    }

    /// Runs `body` on the session, as the PMI function `name`.
    pub fn call<T>(
        &self,
        name: &'static str,
        args: &[Arg<'_>],
        body: impl FnOnce(&Session, &Call<'_>) -> Result<T>,
    ) -> Result<T> {
        self.observer.call(name, args, |call| body(&*self.session()?, call))
    }

    /// MPICH's and Slurm's libraries give these outside a session too. Before the first init they come from
    /// the launcher's variables, if those leave no doubt.
    pub fn rank_and_size(&self) -> Result<(u32, u32)> {
        let place = if self.has_joined.load(Ordering::Acquire) {
            self.observer.identity.place()
        } else {
            launcher::undisputed_place().ok_or_else(not_initialized)?
        };
        Ok((place.rank, place.size.ok_or_else(not_initialized)?))
    }

    /// Joins the job. A second call changes nothing.
    pub fn init(&self, call: &Call<'_>) -> Result<()> {
        self.init_with(call, |history, watch| select::connect(&self.observer, history, watch))
    }

    fn init_with(
        &self,
        call: &Call<'_>,
        connect: impl FnOnce(&History, &Watch<'_>) -> Result<Chosen, Failure>,
    ) -> Result<()> {
        const ADVICE: &str = "The file system that holds the launcher's files may be slow";
        let mut life_cycle = self.life_cycle.lock();
        if let Some(error) = &life_cycle.failure {
            return Err(error.clone());
        }
        if self.session().is_ok() {
            return Ok(());
        }
        // The back end's library opens sockets and files too.
        let _streams = sys::standard_streams::reserve();
        sys::fork::set_connected(true);
        call.enter(None);
        let status = &self.observer.status;
        if !status.is_wrapper() {
            self.begin_record();
            if pause::is_asked(&self.observer.settings, &self.observer.identity) {
                pause::hold_this_process(&self.observer.identity);
            }
        }

        let watch = call.blocking(Wait::new("choosing a back end", Scope::Node, ADVICE));
        let joined = connect(&life_cycle.history, &watch).and_then(|chosen| self.join(chosen));
        watch.end(joined.is_ok());
        if joined.is_err() {
            status.set_stage(Stage::InitFailed);
            self.end_record();
        }
        match joined {
            Ok(session) => {
                life_cycle.history.has_joined = true;
                *self.job.lock() = Some(session.handle.clone());
                if !status.is_wrapper() {
                    status.set_stage(Stage::Initialized);
                    self.watch_start_up(&session);
                }
                *self.session.write() = Some(session);
                Ok(())
            }
            Err(Failure::NoBackend(error)) => {
                sys::fork::set_connected(false);
                Err(error)
            }
            Err(Failure::Init(error)) => {
                life_cycle.failure = Some(error.clone());
                Err(error)
            }
        }
    }

    fn begin_record(&self) {
        self.observer.status.open(self.observer.identity.place());
    }

    fn watch_start_up(&self, session: &Session) {
        let has_neighbours = session.node.ranks().is_some_and(|ranks| ranks.len() > 1);
        if has_neighbours && !session.backend().is_behind_run() {
            self.observer.watchdog.watch_start_up(session.wait(
                String::new(),
                Scope::StartUp,
                advice::START_UP,
            ));
        }
    }

    /// Leaves no thread of ours behind.
    pub fn end_record(&self) {
        self.observer.watchdog.stop();
        self.observer.finder.forget_node();
        self.observer.status.close();
    }

    fn join(&self, chosen: Chosen) -> Result<Session, Failure> {
        let Observer { identity, tracer, status, finder, .. } = &self.observer;
        let job = chosen.backend.job();
        identity.set_place(job.rank, job.size);
        self.has_joined.store(true, Ordering::Release);
        tracer.follow_rank();
        tracer.joined(&job.name, chosen.name, chosen.file.as_deref());
        let session = Session::new(chosen, &self.observer, self.is_closing.clone()).map_err(Failure::Init)?;
        if session.backend().is_behind_run() {
            status.withdraw();
        } else {
            status.joined(&session.job, session.backend_name(), &session.node);
            finder.set_node(session.node.clone());
            if let (None, Some(Some(layout))) = (finder.hosts(), session.layout.get()) {
                let job = session.job.name.clone();
                finder.set_hosts(Hosts { layout: layout.clone(), names: Vec::new(), job });
            }
        }
        Ok(session)
    }

    /// Leaves the job, however often init was called. Outside a session it does nothing, as in Slurm's library.
    pub fn finalize(&self, call: &Call<'_>) -> Result<()> {
        const ADVICE: &str = "Another thread may still be in a PMI call, or the launcher is waiting for other ranks to finalize";
        let _life_cycle = self.life_cycle.lock();
        let Ok(wait) = self.session().map(|session| session.wait(String::new(), Scope::Job, ADVICE)) else {
            return Ok(());
        };
        self.observer.watchdog.end_start_up();
        let watch = call.blocking(wait);
        self.is_closing.store(true, Ordering::Relaxed);
        let session = self.session.write().take();
        self.is_closing.store(false, Ordering::Relaxed);
        let result = match session {
            Some(session) => session.close(),
            None => Ok(()),
        };
        watch.end(result.is_ok());
        *self.job.lock() = None;
        if !self.observer.status.is_wrapper() {
            self.observer.status.set_stage(Stage::Finalized);
        }
        self.end_record();
        sys::fork::set_connected(false);
        result
    }

    /// Aborts as the PMI function `function`, whose first argument is called `code_name`.
    pub fn traced_abort(
        &self,
        function: &'static str,
        code_name: &'static str,
        code: i32,
        message: Option<&[u8]>,
    ) -> ! {
        let _deadline = begin_ending();
        _ = self.observer.call::<()>(
            function,
            &[(code_name, code.into()), ("message", message.into())],
            |call| {
                call.enter(None);
                self.abort(code, message.unwrap_or_default())
            },
        );
        unreachable!("abort does not return")
    }

    /// Prints `message`, since launchers do not, and ends the job with `code`.
    pub fn abort(&self, code: i32, message: &[u8]) -> ! {
        let _deadline = begin_ending();
        _ = sys::thread::within(Duration::from_millis(500), sys::process::flush_c_streams);
        let mut notice = format!("aborting the job with code {code}");
        let shown = text::printable(String::from_utf8_lossy(message).trim_end());
        if !shown.is_empty() {
            notice += &format!(": {shown}");
        }
        self.observer.identity.say(&notice);
        self.end_job(code, message)
    }

    /// Ends the job with `code`, and prints nothing.
    pub fn end_job(&self, code: i32, message: &[u8]) -> ! {
        let _deadline = begin_ending();
        self.observer.watchdog.prepare_to_end_job(exit_status(code));
        let job = self.job.lock().clone();
        match job {
            Some(job) => job.end(exit_status(code), message),
            None => sys::process::exit_now(exit_status(code)),
        }
    }

    /// The abort of a forked child. It takes no lock: a thread that the child did not inherit may hold it.
    pub fn abort_forked_child(code: i32, message: &[u8]) -> ! {
        let notice =
            format!("pmishim: a forked child aborts alone, with code {code}: {}\n", text::quoted(message));
        sys::stderr::write(notice.as_bytes());
        sys::process::exit_now(exit_status(code))
    }
}

/// From here on nothing may keep the process alive: not a full stderr, and not a lock.
fn begin_ending() -> Option<KillTimer> {
    sys::stderr::never_block_this_thread();
    KillTimer::start(ENDING_LIMIT).ok()
}

/// An exit status has eight bits, and a failure must not wrap round to success.
fn exit_status(code: i32) -> i32 {
    if code != 0 && code & 0xff == 0 { 1 } else { code & 0xff }
}

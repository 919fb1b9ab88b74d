//! The thread that reports calls that take too long, and ends the job if the user set a limit.

mod missing;
mod records;
mod reporters;
mod stall;
mod start_up;
mod wait;

use std::sync::{Arc, OnceLock};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

#[cfg(feature = "command")]
pub(super) use self::missing::{Inquiry, LAUNCHER_IS_STUCK};
use self::stall::{Due, Stall};
use self::start_up::Look;
pub use self::wait::{Peers, Scope, Wait};
use super::identity::Identity;
use super::late::Finder;
use super::pause;
use super::trace::Tracer;
use crate::model::exit::TIMED_OUT;
use crate::model::text;
use crate::node::status::Recorder;
use crate::settings::Settings;
use crate::sys;
use crate::sys::kill_timer::KillTimer;

/// How long a process that is ending the job may take before the kernel kills it.
pub const ENDING_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Watchdog(Arc<Shared>);

struct Shared {
    settings: Arc<Settings>,
    identity: Arc<Identity>,
    tracer: Arc<Tracer>,
    status: Arc<Recorder>,
    finder: Arc<Finder>,
    state: Mutex<State>,
    changed: Condvar,
    /// Tells the node's agent that this process ends the job, and with which status. Returns whether the agents have
    /// then ended every rank, so that the launcher need not.
    ending_notice: OnceLock<Box<dyn Fn(i32) -> bool + Send + Sync>>,
}

#[derive(Default)]
struct State {
    /// Oldest first.
    calls: Vec<WatchedCall>,
    next_id: u64,
    thread: Option<Thread>,
    has_warned_of_no_thread: bool,
}

struct Thread {
    handle: JoinHandle<()>,
    /// The process that started it.
    pid: u32,
    /// Whether it has been through its first wait.
    has_started: bool,
    is_idle: bool,
}

struct WatchedCall {
    id: u64,
    function: &'static str,
    wait: Wait,
    /// Moves forward by the time that the process was stopped.
    since: Instant,
    /// The thread's notes, which it takes out while it reports.
    stall: Option<Stall>,
    is_reported: bool,
}

impl WatchedCall {
    fn announce_end(&self, succeeded: bool) {
        if self.is_reported {
            let outcome = if succeeded { "completed after all, in" } else { "failed after" };
            log::warn!(
                "{} {outcome} {}",
                self.wait.title(self.function),
                text::duration(self.since.elapsed())
            );
        }
    }
}

/// The thread's copy of a call that it is looking at.
struct SlowCall {
    id: u64,
    function: &'static str,
    wait: Wait,
    age: Duration,
    is_reported: bool,
}

impl State {
    fn add(&mut self, function: &'static str, wait: Wait) -> u64 {
        let id = self.next_id;
        self.next_id += 1;
        self.calls.push(WatchedCall {
            id,
            function,
            wait,
            since: Instant::now(),
            stall: None,
            is_reported: false,
        });
        id
    }

    fn call(&mut self, id: u64) -> Option<&mut WatchedCall> {
        self.calls.iter_mut().find(|call| call.id == id)
    }
}

impl Watchdog {
    pub fn new(
        settings: Arc<Settings>,
        identity: Arc<Identity>,
        tracer: Arc<Tracer>,
        finder: Arc<Finder>,
    ) -> Self {
        let status = finder.status.clone();
        let state = Mutex::default();
        let (changed, ending_notice) = (Condvar::new(), OnceLock::new());
        Self(Arc::new(Shared { settings, identity, tracer, status, finder, state, changed, ending_notice }))
    }

    /// Watches `wait`, whose scope is [`Scope::StartUp`], until the node's other ranks have begun PMI, or this
    /// one reaches a barrier.
    pub fn watch_start_up(&self, wait: Wait) {
        let Some(first_deadline) = self.0.settings.first_deadline() else { return };
        let mut state = self.0.state.lock();
        if self.wake_or_start_thread(&mut state, first_deadline).is_ok() {
            state.add("start-up", wait);
        }
    }

    pub fn set_ending_notice(&self, notice: impl Fn(i32) -> bool + Send + Sync + 'static) {
        _ = self.0.ending_notice.set(Box::new(notice));
    }

    pub fn prepare_to_end_job(&self, code: i32) {
        self.0.prepare_to_end_job(code);
    }

    /// For a wait that the node's agent watches.
    pub fn unwatched(&self) -> Watch<'_> {
        const NO_CALL: u64 = u64::MAX;
        Watch { watchdog: &self.0, id: NO_CALL, _timer: None }
    }

    pub fn end_start_up(&self) {
        self.0.end_start_up();
    }

    pub fn watch(&self, function: &'static str, wait: Wait) -> Watch<'_> {
        if let Some(number) = wait.barrier() {
            self.0.end_start_up();
            self.0.status.reached_barrier(number);
        }
        let mut state = self.0.state.lock();
        let mut watch = Watch { watchdog: &self.0, id: state.add(function, wait), _timer: None };
        self.0.show_oldest_call(&state);

        let Some(first_deadline) = self.0.settings.first_deadline() else { return watch };
        let Err(error) = self.wake_or_start_thread(&mut state, first_deadline) else { return watch };
        let has_warned = std::mem::replace(&mut state.has_warned_of_no_thread, true);
        drop(state);
        let mut consequence = "stalls will not be reported";
        match self.0.settings.timeout {
            Some(limit) if !pause::holds_a_peer(&self.0.settings, &self.0.identity) => {
                watch._timer = KillTimer::start(limit).ok();
                consequence = "stalls will not be reported, and at PMISHIM_TIMEOUT this rank will be killed";
            }
            _ => {}
        }
        if !has_warned {
            log::warn!("no thread could be started ({error}), so {consequence}. Check ulimit -u and -v");
        }
        watch
    }

    fn wake_or_start_thread(&self, state: &mut State, first_deadline: Duration) -> std::io::Result<()> {
        let pid = std::process::id();
        match &state.thread {
            Some(thread) if thread.pid == pid => {
                if thread.is_idle {
                    self.0.changed.notify_all();
                }
                return Ok(());
            }
            // A rank that the vendor's library forked has no thread but the one that forked.
            _ => std::mem::forget(state.thread.take()),
        }
        let tick = (first_deadline / 10).clamp(Duration::from_millis(10), Duration::from_millis(250));
        let shared = self.0.clone();
        let handle = sys::thread::spawn("pmishim-watch", move || shared.run(tick))?;
        state.thread = Some(Thread { handle, pid, has_started: false, is_idle: false });
        Ok(())
    }

    /// Ends the thread. The next watched call starts a new one.
    pub fn stop(&self) {
        let Some(thread) = self.0.state.lock().thread.take() else { return };
        self.0.changed.notify_all();
        if thread.pid == std::process::id() {
            _ = thread.handle.join();
        }
    }
}

impl Shared {
    fn show_oldest_call(&self, state: &State) {
        match state.calls.iter().find(|call| call.wait.scope != Scope::StartUp) {
            Some(call) => self.status.show_call(call.function, &call.wait.detail, call.since.elapsed()),
            None => self.status.show_no_call(),
        }
    }

    fn run(&self, tick: Duration) {
        sys::stderr::never_block_this_thread();
        while let Some(ids) = self.wait_for_tick(tick) {
            for id in ids {
                self.examine(id);
            }
        }
    }

    /// Returns the calls to look at, or `None` once this thread has been stopped.
    fn wait_for_tick(&self, tick: Duration) -> Option<Vec<u64>> {
        let mut state = self.state.lock();
        // Ticking through the application's own work would add noise to it.
        let is_idle = state.calls.is_empty();
        let thread = state.thread.as_mut()?;
        if thread.handle.thread().id() != std::thread::current().id() {
            return None;
        }
        thread.is_idle = is_idle;
        if !thread.has_started {
            self.changed.wait_for(&mut state, Duration::ZERO);
            state.thread.as_mut()?.has_started = true;
            self.changed.notify_all();
            return Some(Vec::new());
        }
        if is_idle {
            self.changed.wait(&mut state);
            return Some(Vec::new());
        }
        let before = Instant::now();
        self.changed.wait_for(&mut state, tick);
        // A sleep that ran far over means that the process was stopped, most likely in a debugger.
        let overslept = before.elapsed().saturating_sub(tick);
        if overslept > Duration::from_millis(200) {
            for call in &mut state.calls {
                call.since = Instant::now().min(call.since + overslept);
            }
        }
        Some(state.calls.iter().map(|call| call.id).collect())
    }

    /// Says what is due, and ends the job if that is. `None` if the call has ended.
    ///
    /// It holds no lock while it looks for missing ranks, which takes seconds.
    fn examine(&self, id: u64) -> Option<()> {
        let mut first_look = self.settings.first_deadline()?;
        let mut state = self.state.lock();
        let call = state.call(id)?;
        if call.wait.scope == Scope::StartUp {
            // Other nodes have to learn that this rank is held up before they name it.
            first_look /= 2;
        }
        if call.since.elapsed() < first_look {
            return None;
        }
        let slow = SlowCall {
            id,
            function: call.function,
            wait: call.wait.clone(),
            age: call.since.elapsed(),
            is_reported: call.is_reported,
        };
        let notes = call.stall.take();
        drop(state);

        let mut stall = match notes {
            Some(stall) => stall,
            None => Stall::new(self.settings.clone(), self.identity.clone(), self.finder.clone()),
        };
        let due = stall.due(slow.age, &slow.wait);
        if let Some(message) = self.report(&slow, &mut stall, due) {
            self.end_job(&message, &slow.wait);
        }
        self.state.lock().call(id)?.stall = Some(stall);
        Some(())
    }

    /// Returns the last message if the job is to be ended.
    fn report(&self, call: &SlowCall, stall: &mut Stall, due: Option<Due>) -> Option<String> {
        if call.wait.scope == Scope::StartUp {
            match stall.start_up.look(&self.finder, &call.wait, call.age, due.is_some(), call.is_reported) {
                Look::Pending => {}
                Look::Skipped | Look::Unclear => return None,
                Look::Over => {
                    self.end_start_up();
                    return None;
                }
            }
        }
        let due = due?;
        if let Some(finding) = stall.report_from_records(due, call.function, &call.wait) {
            self.note_report(call.id)?;
            for cause in &finding.causes {
                cause.trace(&self.tracer, call.function, call.wait.barrier());
            }
            match due {
                Due::Report { .. } => log::warn!("{}", finding.text),
                _ => log::error!("{}", finding.text),
            }
        }
        let message = stall.report(due, call.function, &call.wait)?;
        self.note_report(call.id)?;
        if let Due::Timeout { .. } = due {
            return Some(message);
        }
        log::warn!("{message}");
        None
    }

    /// `None` if the call has ended meanwhile.
    fn note_report(&self, id: u64) -> Option<()> {
        self.state.lock().call(id)?.is_reported = true;
        Some(())
    }

    fn end_start_up(&self) {
        let mut state = self.state.lock();
        let Some(index) = state.calls.iter().position(|call| call.wait.scope == Scope::StartUp) else {
            return;
        };
        let call = state.calls.remove(index);
        drop(state);
        call.announce_end(true);
    }

    fn prepare_to_end_job(&self, code: i32) {
        let has_ended = self.ending_notice.get().is_some_and(|notice| notice(code));
        self.status.discard();
        if has_ended {
            self.identity.stderr.drain();
            sys::process::exit_now(code);
        }
    }

    fn end_job(&self, message: &str, wait: &Wait) -> ! {
        let _deadline = KillTimer::start(ENDING_LIMIT);
        log::error!("{message}");
        self.identity.stderr.drain();
        self.prepare_to_end_job(TIMED_OUT);
        match &wait.job {
            Some(job) => job.end(TIMED_OUT, b"PMISHIM_TIMEOUT ran out"),
            None => sys::process::exit_now(TIMED_OUT),
        }
    }
}

/// A call stays watched until this ends or is dropped.
pub struct Watch<'a> {
    watchdog: &'a Shared,
    id: u64,
    /// Stands in for the thread where none can be started.
    _timer: Option<KillTimer>,
}

impl Watch<'_> {
    /// Must come before a dlopen that is to be watched. A new thread registers its thread-locals under the
    /// loader's lock, which a constructor that blocks would hold for ever.
    pub fn before_loading(&self) {
        let is_starting = |state: &mut State| state.thread.as_ref().is_some_and(|thread| !thread.has_started);
        let mut state = self.watchdog.state.lock();
        self.watchdog.changed.wait_while_for(&mut state, is_starting, Duration::from_secs(5));
    }

    /// Says what the call is waiting for now. Its clock runs on. A barrier that it no longer waits for has
    /// been passed.
    pub fn update(&self, change: impl FnOnce(&mut Wait)) {
        let mut state = self.watchdog.state.lock();
        let Some(call) = state.call(self.id) else { return };
        let barrier = call.wait.barrier();
        change(&mut call.wait);
        if let (Some(number), None) = (barrier, call.wait.barrier()) {
            self.watchdog.status.passed_barrier(number);
        }
        self.watchdog.show_oldest_call(&state);
    }

    /// Says so if a call that was reported has ended after all.
    pub fn end(self, succeeded: bool) {
        if let Some(call) = self.remove() {
            call.announce_end(succeeded);
        }
    }

    fn remove(&self) -> Option<WatchedCall> {
        let mut state = self.watchdog.state.lock();
        let index = state.calls.iter().position(|call| call.id == self.id)?;
        let call = state.calls.remove(index);
        self.watchdog.show_oldest_call(&state);
        Some(call)
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.remove();
    }
}

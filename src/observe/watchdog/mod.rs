//! The thread that reports calls that take too long, and ends the job if the user set a limit.

mod missing;
mod reporters;
mod stall;
mod wait;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use self::stall::{Due, Stall};
pub use self::wait::{Peers, Scope, Wait};
use super::identity::Identity;
use super::pause;
use crate::model::text;
use crate::node::status::Recorder;
use crate::settings::Settings;
use crate::sys;
use crate::sys::kill_timer::KillTimer;

/// The exit status of a job that `PMISHIM_TIMEOUT` ended, as with timeout(1).
pub const TIMEOUT_STATUS: i32 = 124;
/// How long a process that is ending the job may take before the kernel kills it.
pub const ENDING_LIMIT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub struct Watchdog(Arc<Shared>);

struct Shared {
    settings: Arc<Settings>,
    identity: Arc<Identity>,
    status: Arc<Recorder>,
    state: Mutex<State>,
    changed: Condvar,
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

impl State {
    fn call(&mut self, id: u64) -> Option<&mut WatchedCall> {
        self.calls.iter_mut().find(|call| call.id == id)
    }
}

impl Watchdog {
    pub fn new(settings: Arc<Settings>, identity: Arc<Identity>, status: Arc<Recorder>) -> Self {
        Self(Arc::new(Shared {
            settings,
            identity,
            status,
            state: Mutex::default(),
            changed: Condvar::new(),
        }))
    }

    pub fn watch(&self, function: &'static str, wait: Wait) -> Watch<'_> {
        let mut state = self.0.state.lock();
        let id = state.next_id;
        state.next_id += 1;
        let mut watch = Watch { watchdog: &self.0, id, _timer: None };
        if let Some(number) = wait.barrier() {
            self.0.status.reached_barrier(number);
        }
        let call = WatchedCall { id, function, wait, since: Instant::now(), stall: None, is_reported: false };
        state.calls.push(call);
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
        match state.calls.first() {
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

    /// Holds no lock while it looks for missing ranks, which takes seconds. The call may complete meanwhile.
    fn examine(&self, id: u64) -> Option<()> {
        let mut state = self.state.lock();
        let call = state.call(id)?;
        let age = call.since.elapsed();
        if age < self.settings.first_deadline()? {
            return None;
        }
        let function = call.function;
        let wait = call.wait.clone();
        let notes = call.stall.take();
        drop(state);

        let mut stall = notes.unwrap_or_else(|| Stall::new(self.settings.clone(), self.identity.clone()));
        let due = stall.due(age);
        let message = due.and_then(|due| stall.report(due, function, &wait));

        let mut state = self.state.lock();
        let call = state.call(id)?;
        call.stall = Some(stall);
        let message = message?;
        call.is_reported = true;
        drop(state);
        match due? {
            Due::Report { .. } => log::warn!("{message}"),
            Due::Timeout { .. } => self.end_job(&message, &wait),
        }
        Some(())
    }

    fn end_job(&self, message: &str, wait: &Wait) -> ! {
        let _deadline = KillTimer::start(ENDING_LIMIT);
        log::error!("{message}");
        self.identity.stderr.drain();
        self.status.discard();
        match &wait.job {
            Some(job) => job.end(TIMEOUT_STATUS, b"PMISHIM_TIMEOUT ran out"),
            None => sys::process::exit_now(TIMEOUT_STATUS),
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
        if let Some(call) = state.call(self.id) {
            let barrier = call.wait.barrier();
            change(&mut call.wait);
            if let (Some(number), None) = (barrier, call.wait.barrier()) {
                self.watchdog.status.passed_barrier(number);
            }
        }
        self.watchdog.show_oldest_call(&state);
    }

    /// Says so if a call that was reported has ended after all.
    pub fn end(self, succeeded: bool) {
        let Some(call) = self.remove() else { return };
        if call.is_reported {
            let outcome = if succeeded { "completed after all, in" } else { "failed after" };
            log::warn!(
                "{} {outcome} {}",
                call.wait.title(call.function),
                text::duration(call.since.elapsed())
            );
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

//! The thread that reports calls that take too long, and ends the job if the user set a limit.

mod speakers;
mod stall;

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};

use self::stall::Stall;
use crate::model::text;
use crate::settings as config;
use crate::sys;

/// The exit status of a job that `PMISHIM_TIMEOUT` ended, as with timeout(1).
pub const TIMEOUT_STATUS: i32 = 124;

/// What a call is waiting for.
#[derive(Clone)]
pub struct Wait {
    /// Follows the function's name in a report, as in `#2` or `for key "k"`.
    pub detail: String,
    pub backend: &'static str,
    pub scope: Scope,
    /// The likely cause, and what to try.
    pub advice: &'static str,
    /// `None` until the job has been joined.
    pub job: Option<Arc<dyn Peers>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// It may be this node alone that waits.
    Node,
    /// Every rank that gets here waits alike.
    Job,
    Barrier(u32),
}

/// What the watchdog can do about the rest of the job.
pub trait Peers: Send + Sync {
    /// Which of `ranks` have reached barrier `number`, if the back end can tell.
    fn arrived(&self, number: u32, ranks: &[u32]) -> Option<Vec<u32>>;
    /// `ranks`, which are sorted, with their hosts, as in `5-6 on n3`.
    fn locate(&self, ranks: &[u32]) -> String;
    /// Ends the whole job, this process included.
    fn end(&self, code: i32, message: &[u8]) -> !;
}

impl Wait {
    pub fn barrier(&self) -> Option<u32> {
        if let Scope::Barrier(number) = self.scope { Some(number) } else { None }
    }
}

struct Watched {
    function: &'static str,
    wait: Wait,
    /// Moves forward by the time that the process was stopped.
    since: Instant,
    /// The watchdog's notes, which it takes out while it reports.
    stall: Option<Stall>,
    reported: bool,
    id: u64,
}

struct State {
    calls: Vec<Watched>,
    next_id: u64,
    thread: Option<(u32, JoinHandle<()>)>,
    /// Whether the thread has been through its first wait.
    settled: bool,
    idle: bool,
}

static STATE: Mutex<State> =
    Mutex::new(State { calls: Vec::new(), next_id: 0, thread: None, settled: false, idle: false });
static WAKE: Condvar = Condvar::new();

/// A call stays watched until this ends or is dropped.
pub struct Watch(u64);

pub fn watch(function: &'static str, wait: Wait) -> Watch {
    let mut state = STATE.lock();
    let id = state.next_id;
    state.next_id += 1;
    if let Some(tick) = tick() {
        state.calls.push(Watched { function, wait, since: Instant::now(), stall: None, reported: false, id });
        // A rank that the vendor's library forked has no thread but the one that forked.
        std::mem::forget(state.thread.take_if(|(owner, _)| *owner != std::process::id()));
        if state.thread.is_none() {
            match sys::signals::spawn("pmishim-watch", Box::new(move || run(tick))) {
                Ok(thread) => (state.thread, state.settled) = (Some((std::process::id(), thread)), false),
                Err(error) => log::info!("stalls will not be reported: no thread could be started: {error}"),
            }
        } else if state.idle {
            WAKE.notify_all();
        }
    }
    Watch(id)
}

impl Watch {
    /// Must come before a dlopen that is to be watched. A new thread registers its thread-locals under the
    /// loader's lock, which a constructor that blocks would hold for ever.
    pub fn before_loading(&self) {
        WAKE.wait_while_for(
            &mut STATE.lock(),
            |state| state.thread.is_some() && !state.settled,
            Duration::from_secs(5),
        );
    }

    /// Says what the call is waiting for now. Its clock runs on.
    pub fn update(&self, change: impl FnOnce(&mut Wait)) {
        if let Some(call) = STATE.lock().calls.iter_mut().find(|call| call.id == self.0) {
            change(&mut call.wait);
        }
    }

    /// Says so if a call that was reported has ended after all.
    pub fn end(self, succeeded: bool) {
        if let Some(call) = self.remove().filter(|call| call.reported) {
            let (title, took) =
                (stall::title(call.function, &call.wait), text::duration(call.since.elapsed()));
            log::warn!(
                "{title} {} {took}",
                if succeeded { "completed after all, in" } else { "failed after" }
            );
        }
    }

    fn remove(&self) -> Option<Watched> {
        let mut state = STATE.lock();
        state.calls.iter().position(|call| call.id == self.0).map(|index| state.calls.swap_remove(index))
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.remove();
    }
}

/// Ends the thread. The next watched call starts a new one.
pub fn stop() {
    let Some((owner, thread)) = STATE.lock().thread.take() else { return };
    WAKE.notify_all();
    if owner == std::process::id() {
        _ = thread.join();
    }
}

fn tick() -> Option<Duration> {
    let settings = config::get();
    let shortest = settings.stall.into_iter().chain(settings.timeout).min()?;
    Some((shortest / 10).clamp(Duration::from_millis(10), Duration::from_millis(250)))
}

fn run(tick: Duration) {
    let me = std::thread::current().id();
    let mut state = STATE.lock();
    WAKE.wait_for(&mut state, Duration::ZERO);
    state.settled = true;
    WAKE.notify_all();
    while state.thread.as_ref().is_some_and(|(_, thread)| thread.thread().id() == me) {
        // Ticking through the application's own work would add noise to it.
        state.idle = state.calls.is_empty();
        if state.idle {
            WAKE.wait(&mut state);
            continue;
        }
        let before = Instant::now();
        WAKE.wait_for(&mut state, tick);
        discount_stop(&mut state.calls, before.elapsed().saturating_sub(tick));
        for id in state.calls.iter().map(|call| call.id).collect::<Vec<u64>>() {
            examine(&mut state, id);
        }
    }
}

/// A sleep that ran far over means that the process was stopped, most likely in a debugger.
fn discount_stop(calls: &mut [Watched], overslept: Duration) {
    if overslept > Duration::from_millis(200) {
        calls.iter_mut().for_each(|call| call.since = Instant::now().min(call.since + overslept));
    }
}

fn examine(state: &mut MutexGuard<'_, State>, id: u64) {
    let find = |state: &mut State| state.calls.iter().position(|call| call.id == id);
    let Some(index) = find(state) else { return };
    let call = &mut state.calls[index];
    let age = call.since.elapsed();
    let stall = call.stall.get_or_insert_with(Stall::default);
    let Some(due) = stall.due(age) else { return };
    let (function, wait, mut stall) = (call.function, call.wait.clone(), std::mem::take(stall));
    // Finding the missing ranks takes seconds, during which the call may complete.
    let report = MutexGuard::unlocked(state, || stall.report(due, function, &wait));
    let Some(index) = find(state) else { return };
    state.calls[index].stall = Some(stall);
    if let Some(report) = report {
        state.calls[index].reported = true;
        MutexGuard::unlocked(state, || report.deliver(&wait));
    }
}

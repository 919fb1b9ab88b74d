//! The wrapper's dealings with its agent: it says who it is and what its program does, and follows orders.

use std::io;
use std::os::fd::BorrowedFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use pmishim::agent::rendezvous::{self, Attachment};
use pmishim::model::error::{Error, Result};
use pmishim::model::exit::OWN_FAILURE;
use pmishim::node::scratch;
use pmishim::observe::call;
use pmishim::observe::watchdog::{Scope, Wait};
use pmishim::protocol::agent::{
    self, Abort, Audience, Ender, Ending, FromWrapper, Host, Interface, Order, Progress, Protocol, Stage,
    WrapperRequest,
};
use pmishim::session::Process;
use pmishim::sys::channel::{self, Channel};
use pmishim::sys::queue::Queue;
use pmishim::sys::socket::Socket;
use pmishim::sys::task;
use pmishim::sys::workers::Workers;

use super::arrival::{self, Facts, Joining};
use super::requests::{self, Pace};
use super::stalls::Stalls;

const AGENT_IS_SILENT: &str = "The node's agent, `pmishim-agent`, does not answer. It may have been stopped";
/// More than an agent takes to tell the other nodes that the job ends.
const ENDING_TIME: Duration = Duration::from_secs(10);

/// Less than an agent stays for that, and more than it usually takes.
const TIME_BEFORE_LAUNCHER: Duration = Duration::from_secs(2);

pub struct Wrapper {
    pub process: &'static Process,
    pub facts: Facts,
    /// The agent's, for the files of the program's MPI. A container may hide it.
    pub folder: Option<PathBuf>,
    /// The program, and the processes that have connected.
    pub clients: Mutex<Vec<u32>>,
    agent: Mutex<Socket>,
    placement: Queue<Vec<Host>>,
    stalls: Stalls,
    ender: Ender,
    has_offered_roots_card: AtomicBool,
    /// From when a client connects until the agent has taken it on.
    awaits_agent: AtomicBool,
    has_had_client: AtomicBool,
    stage: Mutex<Stage>,
    /// Until it is in the trace, where it has to follow the program's last calls.
    untraced_ending: Mutex<Option<Ending>>,
    /// Gets an item once the end of the program cannot concern the job.
    may_leave: Queue<()>,
    workers: Workers,
}

impl Wrapper {
    /// It lives as long as the process. The channel is for [`follow_orders`](Self::follow_orders).
    pub fn attach(
        process: &'static Process,
        facts: Facts,
        path: Option<PathBuf>,
    ) -> Result<(&'static Self, Channel)> {
        let arrival = arrival::describe(process, &facts);
        let wait = Wait::new("run", Scope::Node, AGENT_IS_SILENT);
        let watch = process.observer.watchdog.watch("the start of the program", wait);
        let Attachment { channel, folder, status_socket } = rendezvous::attach(path.as_deref(), &arrival)?;
        watch.end(true);
        status_socket.inspect(|name| process.observer.status.attached(name));
        let socket =
            channel.socket.try_clone().map_err(|error| Error::cannot_start("the node's agent", &error))?;
        let wrapper = Self {
            process,
            facts,
            folder: folder.map(PathBuf::from).filter(|folder| folder.exists()),
            clients: Mutex::default(),
            agent: Mutex::new(socket),
            placement: Queue::default(),
            stalls: Stalls::default(),
            ender: arrival.job.ender,
            has_offered_roots_card: AtomicBool::new(false),
            awaits_agent: AtomicBool::new(false),
            has_had_client: AtomicBool::new(false),
            stage: Mutex::default(),
            untraced_ending: Mutex::default(),
            may_leave: Queue::default(),
            workers: Workers::default(),
        };
        let wrapper = &*Box::leak(Box::new(wrapper));
        process.observer.watchdog.set_ending_notice(|code| wrapper.announce_ending(code));
        Ok((wrapper, channel))
    }

    /// Otherwise the agent would take this process for killed. Returns whether the agents have ended every rank.
    fn announce_ending(&self, code: i32) -> bool {
        let Some(agent) = self.agent.try_lock_for(Duration::from_millis(100)) else { return false };
        let is_told = agent.send_without_waiting(&agent::encode(&FromWrapper::EndingJob(code))).is_ok();
        let (true, Ok(socket)) = (is_told, agent.try_clone()) else { return false };
        drop(agent);
        let limit = match self.ender {
            Ender::Launcher => return false,
            Ender::AgentsOrLauncher => TIME_BEFORE_LAUNCHER,
            Ender::Agents => ENDING_TIME,
        };
        // The agent hangs up when it is done. It must not go before, with a container or a step that ends with us.
        let has_ended = socket.hangs_up_within(limit);
        if let Some(&program) = self.clients.lock().first() {
            task::kill_child_with_descendants(program);
        }
        has_ended
    }

    pub fn note_client(&self, pid: Option<u32>) {
        self.has_had_client.store(true, Ordering::Relaxed);
        self.clients.lock().extend(pid);
    }

    pub fn has_had_client(&self) -> bool {
        self.has_had_client.load(Ordering::Relaxed)
    }

    /// If the agent has died, the thread that follows its orders finds out.
    pub fn tell_agent(&self, message: &FromWrapper) {
        _ = self.agent.lock().send_all(&agent::encode(message));
    }

    pub fn pass_to_agent(&self, protocol: Protocol, pid: Option<u32>, socket: BorrowedFd<'_>) {
        self.awaits_agent.store(true, Ordering::Relaxed);
        let message = agent::encode(&FromWrapper::Connected { protocol, pid });
        let sent = channel::send_with_descriptor(&self.agent.lock(), &message, socket);
        if sent.is_err() {
            self.end_job_without_agent();
        }
    }

    /// The program has connected, and needs the session.
    pub fn join_late(&self) -> Result<()> {
        let process = self.process;
        if process.session().is_ok() {
            return Ok(());
        }
        let joined = match &self.facts.joining {
            Joining::ByLinks(place) => {
                self.awaits_agent.store(true, Ordering::Relaxed);
                if self.agent.lock().send_all(&agent::encode(&FromWrapper::AwaitsPlacement)).is_err() {
                    self.end_job_without_agent();
                }
                let hosts = self.placement.pop();
                process
                    .observer
                    .own_call("PMI_Init", |call| process.init_with_links(call, place.job.clone(), &hosts))
            }
            _ => arrival::join(process),
        };
        joined.map_err(|_| Error::failed("the launcher's job cannot be joined"))?;
        _ = rendezvous::announce(&self.agent.lock(), &arrival::describe(process, &self.facts));
        Ok(())
    }

    /// Returns only if the job goes on, and then whether the program has used PMI.
    pub fn program_ended(&self, ending: Ending) -> bool {
        *self.untraced_ending.lock() = Some(ending);
        self.tell_agent(&FromWrapper::ProgramEnded(ending));
        self.may_leave.pop();
        self.trace_ending();
        *self.stage.lock() != Stage::BeforeInit
    }

    /// The task's next `pmishim run` needs the name. The offer may still be under way, so this takes its turn.
    pub fn withdraw_roots_card(&'static self) {
        if !self.has_offered_roots_card.load(Ordering::Relaxed) {
            return;
        }
        let done = Queue::default();
        let sender = done.clone();
        self.check_started(self.workers.run_in_turn(move || {
            sender.push(requests::carry_out(
                self.process,
                &self.clients,
                WrapperRequest::WithdrawCard(Audience::OwnJob),
            ))
        }));
        done.pop_within(ENDING_TIME);
    }

    fn trace_ending(&self) {
        if let Some(ending) = self.untraced_ending.lock().take() {
            let has_used_pmi = *self.stage.lock() != Stage::BeforeInit;
            self.process.observer.tracer.program_ended(ending.shell_status(), has_used_pmi, ending.is_victim);
        }
    }

    pub fn follow_orders(&'static self, mut channel: Channel) {
        while let Ok(Some(order)) = agent::read(&mut channel) {
            match order {
                Order::Ask { call, request } => self.answer(call, request),
                Order::Stage(stage) => self.set_stage(stage),
                Order::Progress(progress) => self.show(&progress),
                Order::Trace(record) => call::trace_served(&self.process.observer.tracer, &record),
                Order::Log { is_warning: true, message } => log::warn!("{message}"),
                Order::Log { is_warning: false, message } => log::info!("{message}"),
                Order::Placement(hosts) => self.placement.push(hosts),
                Order::Stalled(report) => {
                    self.stalls.begin(&report);
                    self.in_background(move || {
                        self.stalls.report(self.process, &report, self.facts.joining.has_launcher())
                    });
                }
                Order::StallEnded { call, succeeded } => self.stalls.end(call, succeeded),
                Order::Abort(abort) => self.abort(&abort),
                Order::EndJob { code, message } => self.end_job(code, message),
                Order::Leave => return self.may_leave.push(()),
                Order::Start { .. } => {}
            }
        }
        // Any other program may compute for days without the agent, and ends the job only if it connects.
        if *self.stage.lock() == Stage::Initialized || self.awaits_agent.load(Ordering::Relaxed) {
            self.end_job_without_agent();
        }
        self.remove_folder();
        self.may_leave.push(());
    }

    fn answer(&'static self, call: u64, request: WrapperRequest) {
        self.trace_ending();
        if matches!(request, WrapperRequest::OfferCard { audience: Audience::OwnJob, .. }) {
            self.has_offered_roots_card.store(true, Ordering::Relaxed);
        }
        let pace = requests::pace(&request);
        let answer = move || {
            self.tell_agent(&FromWrapper::Responded {
                call,
                result: requests::carry_out(self.process, &self.clients, request),
            })
        };
        match pace {
            Pace::Quick => answer(),
            Pace::InTurn => self.check_started(self.workers.run_in_turn(answer)),
            Pace::MayWait => self.in_background(answer),
        }
    }

    /// The agent limits how many requests can wait.
    fn in_background(&self, work: impl FnOnce() + Send + 'static) {
        self.check_started(self.workers.run(work));
    }

    fn check_started(&self, thread: io::Result<()>) {
        if let Err(error) = thread {
            self.end_job(OWN_FAILURE, Some(Error::cannot_start("a thread", &error).to_string()));
        }
    }

    fn set_stage(&self, stage: Stage) {
        let previous = std::mem::replace(&mut *self.stage.lock(), stage);
        self.awaits_agent.store(false, Ordering::Relaxed);
        match stage {
            Stage::Initialized => self.process.program_has_begun(previous == Stage::BeforeInit),
            Stage::Finalized => self.process.program_has_finalized(),
            Stage::BeforeInit => {}
        }
    }

    fn show(&self, progress: &Progress) {
        let status = &self.process.observer.status;
        status.reached_barrier(progress.barriers_reached);
        status.passed_barrier(progress.barriers_passed);
        match &progress.call {
            Some((function, detail)) => status.show_call(function, detail, progress.call_age),
            None => status.show_no_call(),
        }
    }

    fn abort(&self, abort: &Abort) -> ! {
        let (function, code_name) = match abort.interface {
            Interface::Pmi1 => ("PMI_Abort", "code"),
            Interface::Pmi2 => ("PMI2_Abort", "whole_job"),
            Interface::Pmix => ("PMIx_Abort", "code"),
        };
        self.process.traced_abort(function, code_name, abort.code.unwrap_or(1), Some(&abort.message))
    }

    fn end_job(&self, code: i32, message: Option<String>) -> ! {
        self.trace_ending();
        match message {
            Some(message) => self.process.abort(code, message.as_bytes()),
            None => self.process.end_job(code, b""),
        }
    }

    fn end_job_without_agent(&self) -> ! {
        self.remove_folder();
        // A launcher that kills the whole job may have come to the agent first, and gives the real cause.
        std::thread::sleep(Duration::from_millis(500));
        let rank = self.process.observer.identity.place().rank;
        self.end_job(OWN_FAILURE, Some(format!("this node's agent has died, so nothing serves rank {rank}")))
    }

    fn remove_folder(&self) {
        if let Some(folder) = &self.folder {
            scratch::remove(folder);
        }
    }
}

//! A wrapper's end of the channel: it follows its program's stage, and finds a thread for each request.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::channel::{Channel, Message};
use super::{Need, requests};
use crate::front::{OWN_FAILURE, Service, Stage};
use crate::node::scratch;
use crate::sys::queue::Queue;
use crate::sys::thread;

/// For the server to remove its folder. It may have been stopped.
const LEAVING_LIMIT: Duration = Duration::from_secs(2);
/// When one rank dies, a launcher that ends the job by itself gives a better status than we can.
const TIME_FOR_THE_LAUNCHER: Duration = Duration::from_secs(1);
/// For the other ranks to connect or fail too.
const TIME_FOR_OTHERS: Duration = Duration::from_secs(5);

pub struct Wrapper {
    service: Service,
    channel: Channel,
    /// The server's. `None` if it has failed.
    folder: Option<PathBuf>,
    need: Need,
    stage: Mutex<Stage>,
    /// What takes a barrier of the whole job, and so must keep its order.
    barriers: Queue<Message>,
    is_leaving: AtomicBool,
    hang_up: Queue<()>,
}

impl Wrapper {
    pub fn start(
        service: Service,
        channel: Channel,
        folder: Option<PathBuf>,
        need: &Need,
    ) -> io::Result<Arc<Self>> {
        let wrapper = Arc::new(Self {
            service,
            channel,
            folder,
            need: need.clone(),
            stage: Mutex::new(Stage::Silent),
            barriers: Queue::default(),
            is_leaving: AtomicBool::new(false),
            hang_up: Queue::default(),
        });
        let (listening, passing) = (wrapper.clone(), wrapper.clone());
        thread::spawn("pmishim-pmix", move || listening.listen())?;
        thread::spawn("pmishim-fence", move || passing.pass_barriers())?;
        Ok(wrapper)
    }

    /// Waits until all that the server has to say about the program has arrived.
    pub fn leave(&self, status: i32) -> Stage {
        self.is_leaving.store(true, Ordering::Relaxed);
        self.channel.send(&Message::new("leave"));
        self.hang_up.pop_within(LEAVING_LIMIT);
        let stage = *self.stage.lock();
        // A higher status ends the job anyway.
        let has_failed_early = stage == Stage::Silent && (1..=OWN_FAILURE).contains(&status);
        if has_failed_early && self.need.is_sure && self.have_others_connected() {
            Stage::Initialized
        } else {
            stage
        }
    }

    /// If every rank has refused its arguments, there is no job to end.
    fn have_others_connected(&self) -> bool {
        let process = self.service.process.clone();
        match thread::within(TIME_FOR_OTHERS, move || requests::have_others_connected(&process)) {
            Ok(Some(Ok(have_connected))) => have_connected,
            _ => true,
        }
    }

    fn listen(self: Arc<Self>) {
        while let Ok(message) = self.channel.receive() {
            self.handle(message);
        }
        if !self.is_leaving.load(Ordering::Relaxed) {
            self.survive_server();
        }
        self.hang_up.push(());
    }

    fn handle(self: &Arc<Self>, message: Message) {
        match message.kind().as_str() {
            "connected" => {
                *self.stage.lock() = Stage::Initialized;
                self.service.process.program_has_begun();
                self.barriers.push(message);
            }
            "finalized" => {
                self.service.process.program_has_finalized();
                *self.stage.lock() = Stage::Finalized;
                _ = self.service.process.call("PMIx_Finalize", &[], |_, _| Ok(()));
            }
            "abort" => {
                let (code, text) = (message.number("code") as i32, message.bytes("message"));
                self.service.process.traced_abort("PMIx_Abort", "code", code, Some(text))
            }
            "broken" => self.end_job(&message.text("reason")),
            "fence" if message.get("members").is_none() => self.barriers.push(message),
            "offer" => requests::offer(&self.service.process, &message),
            _ => {
                let wrapper = self.clone();
                if let Err(error) = thread::spawn("pmishim-request", move || wrapper.answer(&message)) {
                    self.end_job(&format!("cannot start a thread: {error}"));
                }
            }
        }
    }

    /// The server hears of a fence only when all of its node's ranks are in it, and so cannot tell which rank
    /// a start waits for. A barrier that each rank enters as it connects can, and passes while MPI starts up.
    fn pass_barriers(&self) {
        // Only once, since one rank may connect more often than another.
        let mut has_passed_init = false;
        loop {
            let request = self.barriers.pop();
            let is_fence = request.kind() == "fence";
            if !has_passed_init && (is_fence || !self.need.may_be_partial) {
                has_passed_init = true;
                if self.service.process.call("PMIx_Init", &[], |session, call| session.barrier(call)).is_err()
                {
                    self.end_job("a barrier failed");
                }
                self.channel.send(&Message::new("all-connected"));
            }
            if is_fence {
                self.answer(&request);
            }
        }
    }

    fn answer(&self, request: &Message) {
        let mut answer = Message::new("answer").with_number("id", request.number("id"));
        match requests::carry_out(&self.service, request) {
            Ok(values) => values.iter().for_each(|value| answer.add("value", value)),
            // Open MPI would go on without the data, or print a page that does not name the cause.
            Err(_) if request.kind() == "fence" && request.get("members").is_none() => {
                self.end_job("a barrier failed")
            }
            Err(error) => answer = answer.with_number("status", requests::pmix_status(&error) as u32),
        }
        self.channel.send(&answer);
    }

    fn survive_server(&self) {
        let Some(folder) = &self.folder else { return };
        scratch::remove(folder);
        let stage = *self.stage.lock();
        if stage == Stage::Initialized || (stage == Stage::Silent && self.need.is_sure) {
            self.end_job("this node's PMIx server has died");
        }
    }

    fn end_job(&self, reason: &str) -> ! {
        std::thread::sleep(TIME_FOR_THE_LAUNCHER);
        self.service.process.abort(OWN_FAILURE, reason.as_bytes())
    }
}

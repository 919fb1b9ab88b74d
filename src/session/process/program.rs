//! The rank's program begins PMI, finalizes, or fails without either. Under `pmishim run` none of these is
//! the init or finalize of this process.

use std::time::{Duration, Instant};

use super::Process;
use crate::model::ranks::RankSet;
use crate::model::signal;
use crate::model::text::short_hash;
use crate::node::status::{Ending, LocalJob, Record, Stage};
use crate::observe::watchdog::{Scope, Wait};
use crate::session::{LAUNCHER_IS_SILENT, Session};

/// Claimed on a node where a program has failed without calling PMI. Who withdraws the claim ends the job.
const EARLY_FAILURE: &str = "a program has failed before init";
/// How long the rank of such a program looks for others that use PMI.
const PATIENCE: Duration = Duration::from_secs(2);

impl Process {
    /// The program has begun PMI: in this process, or as the client of a front.
    pub fn program_has_begun(&self) {
        const ADVICE: &str = "Some ranks of this node have not called PMI_Init";
        let status = &self.observer.status;
        status.set_stage(Stage::Initialized);
        if status.is_wrapper() {
            self.observer.tracer.program("initialized", None);
            if status.withdraw_claim(EARLY_FAILURE) {
                self.abort_for_neighbour();
            }
        }
        let Ok(session) = self.session() else { return };
        if status.is_wrapper() && session.shows_use_of_pmi(session.job.rank) {
            let name = session.sign_of_pmi(session.job.rank);
            let _watch = self.observer.watchdog.watch("start-up", session.launchers_wait());
            _ = session.backend().publish(&name, b"1");
        }
        self.observer.watchdog.end_start_up();
        let has_neighbours = session.node.ranks().is_some_and(|ranks| ranks.len() > 1);
        if has_neighbours && session.kvs.barriers_started() == 0 && !session.backend().reports_stalls() {
            self.observer.watchdog.watch_start_up(session.wait(String::new(), Scope::StartUp, ADVICE));
        }
    }

    pub fn program_has_finalized(&self) {
        self.observer.watchdog.end_start_up();
        self.observer.status.set_stage(Stage::Finalized);
        if !self.observer.status.is_wrapper() {
            return;
        }
        self.observer.tracer.program("finalized", None);
        if let Ok(session) = self.session()
            && session.shows_use_of_pmi(session.job.rank)
        {
            let _watch = self.observer.watchdog.watch("PMI_Finalize", session.launchers_wait());
            _ = session.backend().unpublish(&session.sign_of_pmi(session.job.rank));
        }
    }

    /// For a program that has failed without calling PMI: whether other ranks do use it, as far as can be told
    /// within some seconds. A neighbour that begins after that ends the job itself.
    pub fn is_awaited(&self) -> bool {
        let Ok(session) = self.session() else { return false };
        let status = &self.observer.status;
        status.claim(EARLY_FAILURE);
        let start = Instant::now();
        loop {
            let local = status.local_job().unwrap_or_default();
            if local.records.values().any(is_using_pmi) {
                return status.withdraw_claim(EARLY_FAILURE);
            }
            // Until all neighbours are there, the claim could go with this rank's record.
            let is_sure_here = local.records.len() == session.job.size as usize;
            if is_sure_here || start.elapsed() > PATIENCE {
                return false;
            }
            if self.is_awaited_elsewhere(&session) {
                return true;
            }
            std::thread::sleep(PATIENCE / 20);
        }
    }

    fn is_awaited_elsewhere(&self, session: &Session) -> bool {
        let size = session.job.size;
        let others = [1, size / 2, size - 1].map(|distance| (session.job.rank + distance) % size);
        if let Some(arrived) = session.backend().arrived(session.kvs.barriers_started() + 1, &others) {
            return !arrived.is_empty();
        }
        let _watch = self.observer.watchdog.watch("PMI_Lookup_name", session.launchers_wait());
        for rank in [0, size - 1] {
            if session.shows_use_of_pmi(rank) && session.backend().lookup(&session.sign_of_pmi(rank)).is_ok()
            {
                return true;
            }
        }
        false
    }

    fn abort_for_neighbour(&self) {
        let local = self.observer.status.local_job().unwrap_or_default();
        let Some((ranks, ending)) = early_failures(&local) else { return };
        let (code, how) = match ending {
            Ending::Exited(code) => (code, format!("exit status: {code}")),
            Ending::Killed(number) => (128 + number, signal::name(number)),
        };
        let message = format!(
            "the program of {} ended ({how}) without calling PMI, so other ranks could wait for ever",
            ranks.named()
        );
        self.abort(code, message.as_bytes());
    }
}

impl Session {
    /// A wire server cannot say who waits in a barrier. So in a job of several nodes the first and the last
    /// rank publish a name while their programs use PMI.
    fn shows_use_of_pmi(&self, rank: u32) -> bool {
        let has_other_nodes = self.node.ranks().is_some_and(|ranks| ranks.len() < self.job.size as usize);
        let is_launchers_wire = self.backend_name() == "wire" && !self.backend().reports_stalls();
        is_launchers_wire && has_other_nodes && (rank == 0 || rank == self.job.size - 1)
    }

    fn sign_of_pmi(&self, rank: u32) -> Vec<u8> {
        format!("pmishim-begun-{}-{rank}", short_hash(&self.job.name)).into_bytes()
    }

    fn launchers_wait(&self) -> Wait {
        self.wait(String::new(), Scope::Node, LAUNCHER_IS_SILENT)
    }
}

fn is_using_pmi(record: &Record) -> bool {
    matches!(record.stage, Stage::InInit | Stage::Initialized) && record.is_alive()
}

/// The ranks whose programs have failed without calling PMI, as the first of them did.
fn early_failures(job: &LocalJob) -> Option<(RankSet, Ending)> {
    let mut ranks = Vec::new();
    let mut first = None;
    for record in job.records.values() {
        match record.ending {
            None | Some(Ending::Exited(0)) => {}
            Some(ending) if record.stage == Stage::Silent && *first.get_or_insert(ending) == ending => {
                ranks.push(record.rank);
            }
            Some(_) => {}
        }
    }
    Some((ranks.into_iter().collect(), first?))
}

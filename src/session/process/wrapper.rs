//! What the process of `pmishim run` does about its program, whose init and finalize are not its own.

use std::time::{Duration, Instant};

use super::Process;
use crate::model::text::short_hash;
use crate::node::status::Stage;
use crate::observe::advice::LAUNCHER_IS_SILENT;
use crate::observe::watchdog::Scope;
use crate::session::Session;

/// How long the rank of a program that has failed before init looks for others that use PMI.
const SEARCH_TIME: Duration = Duration::from_secs(2);

impl Process {
    /// From here on the status record is about the program.
    pub fn become_wrapper(&self) {
        self.observer.status.become_wrapper();
        self.begin_record();
    }

    /// A script may run several programs in turn, and this one may not be the first.
    pub fn program_has_begun(&self, is_first: bool) {
        self.observer.status.set_stage(Stage::Initialized);
        self.observer.tracer.program("initialized", None);
        let Ok(session) = self.session() else { return };
        if !is_first {
            session.node.begin_next_session();
        }
        if session.shows_use_of_pmi(session.job.rank) {
            let wait = session.wait(String::new(), Scope::Node, LAUNCHER_IS_SILENT);
            let _watch = self.observer.watchdog.watch("start-up", wait);
            _ = session.backend().publish(&session.sign_of_pmi(session.job.rank), b"1");
        }
    }

    pub fn program_has_finalized(&self) {
        self.observer.status.set_stage(Stage::Finalized);
        self.observer.tracer.program("finalized", None);
        if let Ok(session) = self.session()
            && session.shows_use_of_pmi(session.job.rank)
        {
            let wait = session.wait(String::new(), Scope::Node, LAUNCHER_IS_SILENT);
            let _watch = self.observer.watchdog.watch("PMI_Finalize", wait);
            _ = session.backend().unpublish(&session.sign_of_pmi(session.job.rank));
        }
    }
}

impl Session {
    /// Whether ranks of other nodes use PMI, as far as can be told within some seconds.
    pub fn is_pmi_used_elsewhere(&self) -> bool {
        let start = Instant::now();
        while !self.sees_use_of_pmi() {
            if start.elapsed() > SEARCH_TIME {
                return false;
            }
            std::thread::sleep(SEARCH_TIME / 20);
        }
        true
    }

    fn sees_use_of_pmi(&self) -> bool {
        let size = self.job.size;
        let others = [1, size / 2, size - 1].map(|distance| (self.job.rank + distance) % size);
        if let Some(arrived) = self.backend().arrived(self.kvs.barriers_started() + 1, &others) {
            return !arrived.is_empty();
        }
        let shows_sign =
            |rank| self.shows_use_of_pmi(rank) && self.backend().lookup(&self.sign_of_pmi(rank)).is_ok();
        shows_sign(0) || shows_sign(size - 1)
    }

    /// A wire server cannot say who waits in a barrier. So in a job of several nodes the first and the last
    /// rank publish a name while their programs use PMI.
    fn shows_use_of_pmi(&self, rank: u32) -> bool {
        let has_other_nodes = self.node.ranks().is_some_and(|ranks| ranks.len() < self.job.size as usize);
        let is_launchers_wire = self.backend_name() == "wire" && !self.backend().is_behind_run();
        is_launchers_wire && has_other_nodes && (rank == 0 || rank == self.job.size - 1)
    }

    fn sign_of_pmi(&self, rank: u32) -> Vec<u8> {
        format!("pmishim-begun-{}-{rank}", short_hash(&self.job.name)).into_bytes()
    }
}

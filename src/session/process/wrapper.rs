//! What the process of `pmishim run` does about its program, whose init and finalize are not its own.

use super::Process;
use crate::backend::links;
use crate::backend::select::Chosen;
use crate::model::error::Result;
use crate::model::job::Job;
use crate::node::status::Stage;
use crate::observe::call::Call;
use crate::protocol::agent::Host;

impl Process {
    /// From here on the status record is about the program.
    pub fn become_wrapper(&self) {
        self.observer.status.become_wrapper();
        self.begin_record();
    }

    /// For a job whose launcher has no PMI, once the agents have found its `hosts`.
    pub fn init_with_links(&self, call: &Call<'_>, job: Job, hosts: &[Host]) -> Result<()> {
        self.init_with(call, |_, _| Ok(Chosen::new(links::NAME, links::join(job, hosts))))
    }

    /// A script may run several programs in turn, and this one may not be the first.
    pub fn program_has_begun(&self, is_first: bool) {
        self.observer.status.set_stage(Stage::Initialized);
        self.observer.tracer.program("initialized", None);
        if !is_first && let Ok(session) = self.session() {
            session.node.begin_next_session();
        }
    }

    pub fn program_has_finalized(&self) {
        self.observer.status.set_stage(Stage::Finalized);
        self.observer.tracer.program("finalized", None);
    }
}

//! Carries out what the state has decided.

use std::fs::File;
use std::io::Write;

use super::{EventLoop, FIRST_CONNECTION, Role};
use crate::agent::service::{Action, Output};
use crate::node::scratch;
use crate::protocol::agent::{self, Order};
use crate::sys::process;

impl EventLoop {
    /// Returns whether there were any.
    pub(super) fn carry_out_outputs(&mut self) -> bool {
        let outputs = self.service.take_outputs();
        let has_any = !outputs.is_empty();
        for output in outputs {
            match output {
                Output::Reply { client, bytes } => {
                    if let Some((connection, _)) = self.connections.get_mut(&client) {
                        connection.send(&bytes);
                        self.answered.insert(client);
                    }
                }
                Output::Action(action) => self.carry_out(action),
            }
        }
        has_any
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Order { rank, order } => self.send_order(rank, &order),
            Action::EndJobUnaided { rank, message } => self.end_job_unaided(rank, &message),
            Action::Traffic(traffic) => self.links.carry(traffic),
            Action::Listen { is_first_host } => self.links.listen(&mut self.service.agent, is_first_host),
            Action::Dial { attempt, target } => self.links.dial(&mut self.service.agent, attempt, target),
            Action::FetchRankData { fetch, rank, generation } => {
                self.pmix.fetch(&mut self.service.agent, fetch, rank, generation)
            }
            Action::RankDied { rank } => self.pmix.announce_death(rank),
            Action::Status { id, survey } => {
                let is_asker =
                    |(_, role): &&mut (_, Role)| matches!(role, Role::Status(Some(asked)) if *asked == id);
                if let Some((connection, _)) = self.connections.values_mut().find(is_asker) {
                    connection.send(&agent::encode(&survey));
                }
            }
            // The service has taken these.
            Action::Blocked { .. } | Action::Respond { .. } => {}
        }
    }

    pub(super) fn send_order(&mut self, rank: u32, order: &Order) {
        let Some(&super::Wrapper { connection: id, .. }) = self.wrappers.get(&rank) else { return };
        match order {
            Order::Leave => {
                // A launcher waits until nobody has the rank's stderr open.
                self.wrappers.remove(&rank);
                // If our parent's container ended now, it would take the agent from the ranks in others.
                if id == FIRST_CONNECTION && self.wrappers.values().any(|wrapper| wrapper.pid.is_none()) {
                    self.is_parent_kept_waiting = true;
                    return;
                }
            }
            // The launcher may kill us too.
            Order::Abort(_) | Order::EndJob { .. } => self.remove_scratch(),
            _ => {}
        }
        if let Some((connection, _)) = self.connections.get_mut(&id) {
            connection.send(&agent::encode(order));
        }
    }

    /// Launchers with PMI, other than srun, end the job by themselves when a task is killed. Where there is none,
    /// the links do.
    fn end_job_unaided(&mut self, rank: u32, message: &str) {
        let has_launcher = !self.service.agent.job().linking.replaces_launcher();
        if has_launcher && self.slurm_step.is_none() {
            return;
        }
        if let Some(stderr) = self.wrappers.get_mut(&rank).and_then(|wrapper| wrapper.stderr.take()) {
            let line = format!(
                "pmishim[{rank}/{} {}]: {message}\n",
                self.service.agent.job().size,
                process::hostname()
            );
            _ = File::from(stderr).write_all(line.as_bytes());
        }
        self.remove_scratch();
        if let (Some(step), true) = (&self.slurm_step, has_launcher) {
            _ = step.kill_command().status();
        }
    }

    pub(super) fn remove_scratch(&self) {
        if let Ok(scratch) = &self.scratch {
            scratch::remove(scratch.path());
        }
    }
}

//! Carries out what the state has decided.

use std::fs::File;
use std::io::Write;

use super::{EventLoop, FIRST_CONNECTION};
use crate::agent::service::Output;
use crate::node::scratch;
use crate::protocol::agent::{self, Order};
use crate::sys::process;

impl EventLoop {
    pub(super) fn carry_out_outputs(&mut self) {
        for output in self.service.take_outputs() {
            match output {
                Output::Reply { client, bytes } => {
                    if let Some((connection, _)) = self.connections.get_mut(&client) {
                        connection.send(&bytes);
                        self.answered.insert(client);
                    }
                }
                Output::Order { rank, order } => self.send_order(rank, &order),
                Output::EndJobUnaided { rank, message } => self.end_job_unaided(rank, &message),
            }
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

    /// Other launchers than srun end the job by themselves when a task is killed.
    fn end_job_unaided(&mut self, rank: u32, message: &str) {
        let Some(step) = &self.slurm_step else { return };
        if let Some(stderr) = self.wrappers.get_mut(&rank).and_then(|wrapper| wrapper.stderr.take()) {
            let line = format!(
                "pmishim[{rank}/{} {}]: {message}\n",
                self.service.agent.job().size,
                process::hostname()
            );
            _ = File::from(stderr).write_all(line.as_bytes());
        }
        self.remove_scratch();
        _ = step.kill_command().status();
    }

    pub(super) fn remove_scratch(&self) {
        if let Ok(scratch) = &self.scratch {
            scratch::remove(scratch.path());
        }
    }
}

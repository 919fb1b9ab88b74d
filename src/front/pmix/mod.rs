//! Serves PMIx, with libpmix's own server.
//!
//! That is a process which the agent starts when a program first connects, and to which it hands each client's
//! socket. The process turns libpmix's upcalls into requests to the agent.

mod container_libraries;
mod fences;
mod gets;
mod hosting;
mod job;
mod job_data;
mod names;
mod other_jobs;
mod placement;
mod server;
mod spawn;
pub mod variables;

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

pub use self::server::serve;
use crate::protocol::agent::{JobInfo, RankInfo};

pub const SUBCOMMAND: &str = "pmix-server";

/// The agent's later messages.
#[derive(Serialize, Deserialize)]
pub enum ToServer {
    /// It comes with the client's socket.
    Client,
    /// Another node wants what this rank has committed.
    Fetch { fetch: u64, rank: u32 },
    /// The job goes on without this rank, of any node.
    Died { rank: u32 },
    /// A later generation still needs the folder. If the agent just hangs up, the server removes that.
    Retire,
}

/// The agent's first message on the server's standard input.
#[derive(Serialize, Deserialize)]
pub struct Assignment {
    pub job: JobInfo,
    /// The node's, in order.
    pub ranks: Vec<RankInfo>,
    /// The rank whose program has connected first.
    pub first_client: u32,
    /// How many servers the job's earlier programs have had.
    pub generation: u32,
    pub folder: OsString,
    /// Whether some clients cannot see that, and so can share no memory.
    pub are_clients_isolated: bool,
    /// The files of the libraries to try, best first.
    pub libraries: Vec<OsString>,
}

//! How clients reach us. A front only translates: what a call does is the session's business.
//!
//! The C functions in `abi` are called directly. Every other front is served by `pmishim run`, which knows
//! it only as a [`Front`] from the [`table`].

#[allow(unsafe_code)]
mod abi;
pub mod client;
pub mod pmix;
pub mod table;
pub mod wire;
pub mod wire1;
pub mod wire2;

use std::process::Command;
use std::sync::Arc;

use crate::backend::path_hint;
use crate::model::error::Result;
use crate::model::job::Spawn;
use crate::session::Process;

/// The exit status for a failure of `pmishim run` itself, as with env(1) and timeout(1).
pub const OWN_FAILURE: i32 = 125;

/// How far the program has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Silent,
    Finalized,
    /// Last in the order, since it counts most when the program has used several fronts.
    Initialized,
}

/// What `pmishim run` gives each front.
#[derive(Clone)]
pub struct Service {
    /// It has joined the job.
    pub process: Arc<Process>,
    /// The words that go before a spawned program's, so that it is served as well.
    pub spawn_prefix: Vec<Vec<u8>>,
    /// MPICH 5 uses group barriers only if it is told PMI 1.2. Flux's client sends the very same request, and
    /// fails unless it is told 1.1.
    pub program_accepts_version_1_2: bool,
}

impl Service {
    /// The same programs, each behind `pmishim run`.
    fn served(&self, mut spawn: Spawn) -> Spawn {
        for program in &mut spawn.programs {
            path_hint::apply(program);
            // An empty command must stay so, to be refused.
            if !program.command.is_empty() {
                let mut words =
                    [&self.spawn_prefix[..], std::slice::from_ref(&program.command), &program.arguments]
                        .concat();
                program.command = words.remove(0);
                program.arguments = words;
            }
        }
        spawn
    }

    /// Runs as `PMI_Spawn_multiple`.
    fn spawn(&self, spawn: Spawn) -> Result<()> {
        let spawn = self.served(spawn);
        let args = [("count", (spawn.programs.len() as u32).into())];
        self.process.call("PMI_Spawn_multiple", &args, |session, call| session.spawn(call, &spawn))
    }
}

/// A protocol that is being served to one program. The methods are called in this order.
pub trait Front {
    /// Gives the program the variables and descriptors by which it finds this front.
    fn configure(&self, program: &mut Command);

    fn program_started(&mut self);

    /// The program has ended, with `status` as a shell gives it.
    fn finish(&mut self, status: i32) -> Stage;
}

//! Starting another job.

use super::Session;
use crate::model::error::{Error, Result, Status};
use crate::model::job::Spawn;
use crate::observe::advice;
use crate::observe::call::Call;
use crate::observe::watchdog::Scope;

impl Session {
    pub fn spawn(&self, call: &Call<'_>, spawn: &Spawn) -> Result<()> {
        if spawn.programs.is_empty() {
            return Err(Error::quiet(Status::InvalidArg, "there is no program to spawn"));
        }
        for program in &spawn.programs {
            if program.command.is_empty() || program.processes == 0 {
                return Err(Error::quiet(
                    Status::InvalidArg,
                    "each program needs a command and at least one process",
                ));
            }
        }
        for (key, value) in &spawn.preput {
            self.check_pair(key, value)?;
        }
        let watch = call.blocking(self.wait(String::new(), Scope::Node, advice::SPAWN));
        let result = self.backend().spawn(spawn);
        watch.end(result.is_ok());
        result
    }
}

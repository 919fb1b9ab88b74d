//! What reaches beyond the job: the name service, and spawning.

use super::{Session, limits};
use crate::model::error::{Error, Result, Status};
use crate::model::job::Spawn;
use crate::model::text::quoted;
use crate::observe::call::Call;

impl Session {
    pub fn publish(&self, call: &Call<'_>, service: &[u8], port: &[u8]) -> Result<()> {
        limits::check_port(port)?;
        self.ask(call, describe(service)?, || self.backend().publish(service, port))
    }

    pub fn unpublish(&self, call: &Call<'_>, service: &[u8]) -> Result<()> {
        self.ask(call, describe(service)?, || self.backend().unpublish(service))
    }

    pub fn lookup(&self, call: &Call<'_>, service: &[u8]) -> Result<Vec<u8>> {
        self.ask(call, describe(service)?, || self.backend().lookup(service))
    }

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
        self.ask(call, String::new(), || self.backend().spawn(spawn))
    }
}

fn describe(service: &[u8]) -> Result<String> {
    if service.is_empty() {
        return Err(Error::quiet(Status::InvalidArg, "the service's name is empty"));
    }
    Ok(format!("for service {}", quoted(service)))
}

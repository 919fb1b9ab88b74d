//! Serves PMIx, with libpmix's own server.
//!
//! Shared memory needs one server for all of a node's ranks, so it is a [process of its own](server). It has
//! no link to the launcher. What must cross nodes it asks of the ranks' `pmishim run` processes, the
//! wrappers, each of which uses its session.

mod channel;
mod requests;
pub mod server;
mod spawn;
mod start;
mod variables;
mod wrapper;

use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use self::channel::Message;
use self::wrapper::Wrapper;
use super::{Front, Service, Stage};
use crate::model::error::{Error, Result};

/// What is known of the program's use of PMIx.
#[derive(Clone, Debug, Default)]
pub struct Need {
    /// If not, the program is started also when there can be no server.
    pub is_sure: bool,
    /// It may use PMIx on some ranks only, so nothing waits for the others before its first fence.
    pub may_be_partial: bool,
    /// The libpmix that it would load.
    pub own_library: Option<PathBuf>,
}

pub struct PmixFront {
    wrapper: Arc<Wrapper>,
    /// `None` if the server has failed.
    ready: Option<Message>,
}

impl PmixFront {
    pub fn start(service: &Service, need: &Need) -> Result<Self> {
        let (channel, answer) = start::join_server(service, need)?;
        let mut ready = None;
        if answer.kind() == "ready" {
            log::info!("serving PMIx with {}", answer.text("library"));
            if answer.get("warning").is_some() {
                log::warn!("{}", answer.text("warning"));
            }
            ready = Some(answer);
        } else if need.is_sure {
            return Err(Error::failed(answer.text("reason")));
        } else if service.process.observer.settings.pmix_server_library.is_some() {
            if service.process.observer.identity.place().rank == 0 {
                log::warn!("not serving PMIx: {}", answer.text("reason"));
            }
        } else {
            log::info!("not serving PMIx: {}", answer.text("reason"));
        }
        // After a failure too the channel stays open, or each of the node's ranks would start a server in vain.
        let folder = ready.as_ref().map(variables::folder);
        let wrapper = Wrapper::start(service.clone(), channel, folder, need)
            .map_err(|error| Error::cannot_start("a thread", &error))?;
        Ok(Self { wrapper, ready })
    }
}

impl Front for PmixFront {
    fn configure(&self, program: &mut Command) {
        if let Some(ready) = &self.ready {
            variables::set(program, ready);
        }
    }

    fn program_started(&mut self) {}

    fn finish(&mut self, status: i32) -> Stage {
        self.wrapper.leave(status)
    }
}

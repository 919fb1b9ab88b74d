//! What one node asks of another outside a barrier: published names, and a rank's PMIx data.

use std::time::Duration;

use super::members::Presence;
use super::{Asker, Hub, TIME_TO_LINK};
use crate::backend::{already_published, not_published};
use crate::link::message::{Down, HubReply, MemberId};
use crate::model::error::{Error, Result};
use crate::protocol::agent::{NameRequest, Response};

const NAMES_LIMIT: usize = 32 << 20;

pub struct Fetch {
    asker: Asker,
    rank: u32,
    generation: u32,
    since: Duration,
    /// `None` while the rank's node has no link.
    sent_to: Option<MemberId>,
}

impl Hub {
    pub(super) fn serve_name(&mut self, request: NameRequest) -> Result<Response> {
        match request {
            NameRequest::Publish { service, port } => {
                if self.names.contains_key(&service) {
                    return Err(already_published(&service));
                }
                if self.names_size + service.len() + port.len() > NAMES_LIMIT {
                    return Err(Error::no_memory("the job's published names pass the limit of 32 MiB"));
                }
                self.names_size += service.len() + port.len();
                self.names.insert(service, port);
            }
            NameRequest::Unpublish { service } => {
                let port = self.names.remove(&service).ok_or_else(|| not_published(&service, None))?;
                self.names_size -= service.len() + port.len();
            }
            NameRequest::Lookup { service } => return Ok(Response::Value(self.names.get(&service).cloned())),
        }
        Ok(Response::Done)
    }

    pub(super) fn begin_fetch(&mut self, asker: Asker, rank: u32, generation: u32) {
        let id = self.new_id();
        self.fetches.insert(id, Fetch { asker, rank, generation, since: self.now, sent_to: None });
        self.send_fetch(id);
    }

    fn send_fetch(&mut self, id: u64) {
        let Fetch { rank, generation, since, .. } = self.fetches[&id];
        let owner = self.members.owner(rank);
        let missing_since = match owner.map(|owner| (owner, self.members.get(owner).presence)) {
            Some((owner, Presence::Linked)) => {
                self.fetches.entry(id).and_modify(|fetch| fetch.sent_to = Some(owner));
                return self.send(owner, Down::FetchRankData { fetch: id, rank, generation });
            }
            Some((_, Presence::Lost(lost_at))) => Some(lost_at.max(since)),
            Some(_) => {
                return self.end_fetch(
                    id,
                    Err(Error::failed(format!("all ranks of rank {rank}'s node have ended"))),
                );
            }
            None => self.all_started_at,
        };
        if missing_since.is_some_and(|since| self.has_come(since + TIME_TO_LINK)) {
            self.end_fetch(id, Err(self.no_link(rank)));
        }
    }

    pub(super) fn end_fetch(&mut self, id: u64, data: Result<Response>) {
        if let Some(fetch) = self.fetches.remove(&id) {
            self.reply(fetch.asker, data.map(HubReply::Response));
        }
    }

    pub(super) fn drop_fetches_of(&mut self, member: MemberId) {
        self.fetches.retain(|_, fetch| fetch.asker.member != member);
        for fetch in self.fetches.values_mut() {
            fetch.sent_to.take_if(|owner| *owner == member);
        }
    }

    pub(super) fn check_fetches(&mut self) {
        let unsent = self.fetches.iter().filter(|(_, fetch)| fetch.sent_to.is_none());
        for id in unsent.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.send_fetch(id);
        }
    }
}

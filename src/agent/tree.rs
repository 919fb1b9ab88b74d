//! One agent's part of the tree: it passes messages up to the hub and down from it. It does no I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use super::hub::Hub;
use crate::link::message::{AgentId, Asker, Down, Goodbye, HubReply, MemberId, Message, ROOT, Up};
use crate::model::error::Result;

/// The event loop's number for a link.
pub type LinkId = u64;

#[derive(Debug, PartialEq)]
pub enum Traffic {
    Send {
        links: Vec<LinkId>,
        bytes: Arc<Vec<u8>>,
    },
    /// After all that has been sent on it.
    Close(LinkId),
}

#[derive(Default)]
enum Above {
    #[default]
    Nothing,
    Hub(Box<Hub>),
    Parent {
        link: LinkId,
        member: MemberId,
    },
}

#[derive(Default)]
pub struct Tree {
    above: Above,
    children: BTreeSet<LinkId>,
    /// The child through which each member below is reached.
    routes: HashMap<MemberId, LinkId>,
    traffic: VecDeque<Traffic>,
    /// What has come down for this agent.
    inbox: VecDeque<Down>,
}

impl Tree {
    pub fn become_root(&mut self, hub: Hub) {
        self.detach(Goodbye::Branch);
        self.above = Above::Hub(Box::new(hub));
    }

    pub fn attach(&mut self, link: LinkId, member: MemberId) {
        self.above = Above::Parent { link, member };
    }

    /// Hangs up on the parent and the children.
    pub fn detach(&mut self, goodbye: Goodbye) {
        if let Above::Parent { link, .. } = std::mem::take(&mut self.above) {
            self.close(link);
        }
        let children = Vec::from_iter(std::mem::take(&mut self.children));
        self.send(children.clone(), Message::Goodbye(goodbye));
        children.into_iter().for_each(|child| self.close(child));
        self.routes.clear();
        self.inbox.clear();
    }

    pub fn hub(&self) -> Option<&Hub> {
        if let Above::Hub(hub) = &self.above { Some(hub) } else { None }
    }

    pub fn hub_mut(&mut self) -> Option<&mut Hub> {
        if let Above::Hub(hub) = &mut self.above { Some(hub) } else { None }
    }

    pub fn parent(&self) -> Option<LinkId> {
        if let Above::Parent { link, .. } = self.above { Some(link) } else { None }
    }

    pub fn has_children(&self) -> bool {
        !self.children.is_empty()
    }

    fn own_member(&self) -> MemberId {
        if let Above::Parent { member, .. } = self.above { member } else { ROOT }
    }

    pub fn send(&mut self, links: Vec<LinkId>, message: Message) {
        if !links.is_empty() {
            self.traffic.push_back(Traffic::Send { links, bytes: message.encode() });
        }
    }

    pub fn close(&mut self, link: LinkId) {
        self.traffic.push_back(Traffic::Close(link));
    }

    pub fn next_traffic(&mut self) -> Option<Traffic> {
        self.traffic.pop_front()
    }

    /// The next message for this agent.
    pub fn next_down(&mut self) -> Option<Down> {
        while let Some((member, message)) = self.hub_mut().and_then(Hub::next_message) {
            self.pass_down(member, message);
        }
        self.inbox.pop_front()
    }

    /// This agent's own.
    pub fn send_up(&mut self, message: Up) {
        self.pass_up(self.own_member(), message);
    }

    fn pass_up(&mut self, member: MemberId, message: Up) {
        match &mut self.above {
            Above::Hub(hub) => hub.receive(member, message),
            &mut Above::Parent { link, .. } => self.send(vec![link], Message::Up(member, message)),
            Above::Nothing => {}
        }
    }

    pub fn pass_down(&mut self, member: Option<MemberId>, message: Down) {
        if let Down::Reply { askers, result } = message {
            return self.pass_reply_down(askers, &result);
        }
        match member {
            Some(member) if member == self.own_member() => self.inbox.push_back(message),
            Some(member) => self.send(
                Vec::from_iter(self.routes.get(&member).copied()),
                Message::Down(Some(member), message),
            ),
            None => {
                self.send(self.children.iter().copied().collect(), Message::Down(None, message.clone()));
                self.inbox.push_back(message);
            }
        }
    }

    fn pass_reply_down(&mut self, askers: Vec<Asker>, result: &Result<HubReply>) {
        let mut askers_by_child: BTreeMap<LinkId, Vec<Asker>> = BTreeMap::new();
        for asker in askers {
            if asker.member == self.own_member() {
                self.inbox.push_back(Down::Reply { askers: vec![asker], result: result.clone() });
            } else if let Some(&child) = self.routes.get(&asker.member) {
                askers_by_child.entry(child).or_default().push(asker);
            }
        }
        for (child, askers) in askers_by_child {
            self.send(vec![child], Message::Down(None, Down::Reply { askers, result: result.clone() }));
        }
    }

    pub fn give_place(&mut self, link: LinkId, agent: AgentId) {
        match self.hub_mut().and_then(|hub| hub.give_place(agent)) {
            Some((member, parent)) => {
                if parent.is_none() {
                    self.children.insert(link);
                    self.routes.insert(member, link);
                }
                self.send(vec![link], Message::Place { member, parent });
            }
            None => self.close(link),
        }
    }

    pub fn hear_child(&mut self, link: LinkId, member: MemberId, message: Up) {
        match &message {
            _ if matches!(self.above, Above::Nothing) => return self.close(link),
            Up::Join { .. } => {
                self.children.insert(link);
                self.routes.insert(member, link);
            }
            Up::Leave => _ = self.routes.remove(&member),
            Up::Lost(members) => members.iter().for_each(|lost| _ = self.routes.remove(lost)),
            _ => {}
        }
        self.pass_up(member, message);
    }

    /// For any link but the parent's.
    pub fn child_hung_up(&mut self, link: LinkId) {
        // The root is dialled by every agent, and few of these links are children.
        if !self.children.remove(&link) {
            return;
        }
        let lost: Vec<MemberId> =
            self.routes.extract_if(|_, route| *route == link).map(|(member, _)| member).collect();
        if !lost.is_empty() {
            self.send_up(Up::Lost(lost));
        }
    }
}

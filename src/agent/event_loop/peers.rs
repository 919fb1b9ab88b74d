//! What the wrappers and the PMIx servers tell the agent, and what it means when one of them hangs up.

use std::io;

use super::{EventLoop, Role, Wrapper};
use crate::agent::rendezvous;
use crate::agent::service::ClientId;
use crate::front::call::{ClientCall, OnFailure};
use crate::front::wire::Conversation;
use crate::protocol::agent::{
    self, Arrival, FromClient, FromWrapper, Function, Order, Protocol, Request, Stage,
};
use crate::sys::resources;
use crate::sys::socket::{Socket, peer_credentials};

impl EventLoop {
    pub(super) fn hear_wrapper(&mut self, id: ClientId, message: FromWrapper) -> io::Result<()> {
        let Role::Wrapper(known_rank) = self.connections[&id].1 else { return Ok(()) };
        match (message, known_rank) {
            (FromWrapper::Arrived(arrival), None) => self.admit(id, arrival),
            (_, None) => {}
            (FromWrapper::Arrived(arrival), Some(_)) => {
                self.connection(id).channel.take_descriptor();
                self.service.agent.arrive(arrival);
            }
            (FromWrapper::Responded { call, result }, Some(_)) => {
                self.service.agent.wrapper_responded(call, result)
            }
            (FromWrapper::Connected { protocol, pid }, Some(rank)) => {
                self.catch_up_with(rank)?;
                if let Some(socket) = self.connection(id).channel.take_descriptor() {
                    self.admit_program(rank, protocol, pid, socket.into())?;
                }
            }
            (FromWrapper::ConnectedToLauncher, Some(rank)) => self.service.agent.connect_to_launcher(rank),
            (FromWrapper::SpokeToLauncher, Some(_)) => self.service.agent.pmix_client_spoke(),
            (FromWrapper::LeftLauncher, Some(rank)) => self.service.agent.leave_launcher(rank),
            (FromWrapper::AwaitsPlacement, Some(rank)) => self.service.agent.await_placement(rank),
            (FromWrapper::ProgramEnded(ending), Some(rank)) => {
                // Its last request may be a finalize, or an abort whose code counts.
                self.catch_up_with(rank)?;
                self.service.agent.program_ended(rank, ending);
            }
            (FromWrapper::EndingJob(code), Some(rank)) => {
                self.service.agent.wrapper_ends_job(rank, code);
                self.remove_scratch();
            }
        }
        Ok(())
    }

    fn admit(&mut self, id: ClientId, arrival: Arrival) {
        let rank = arrival.rank.number;
        if self.wrappers.contains_key(&rank) {
            self.connection(id).has_hung_up = true;
            return;
        }
        if arrival.job.linking.is_node_unknown && self.service.agent.has_served(rank) {
            self.connections.entry(id).and_modify(|(_, role)| *role = Role::NextWrapper);
            return;
        }
        if arrival.job.local_size < arrival.job.size && self.status_listener.is_none() {
            self.status_listener = rendezvous::listen_for_status().ok();
        }
        let status_socket = self.status_listener.as_ref().map(|(_, name)| name.clone());
        self.service.agent.arrive(arrival);
        let folder = self.scratch.as_ref().ok().map(|scratch| scratch.path().into());
        let (connection, role) = self.connections.get_mut(&id).expect("the connection is open");
        *role = Role::Wrapper(Some(rank));
        let pid = peer_credentials(&connection.channel.socket)
            .map(|peer| peer.pid as u32)
            .ok()
            .filter(|&pid| pid != 0);
        let stderr = connection.channel.take_descriptor();
        self.wrappers.insert(rank, Wrapper { connection: id, pid, stderr, client_pid: None });
        connection.send(&agent::encode(&Order::Start { folder, status_socket }));
    }

    fn admit_program(
        &mut self,
        rank: u32,
        protocol: Protocol,
        pid: Option<u32>,
        socket: Socket,
    ) -> io::Result<()> {
        let is_connected = !self.programs_of(rank).is_empty() || self.pmix.is_connected(rank);
        let is_in_use = is_connected && self.service.agent.stage(rank) == Stage::Initialized;
        if !is_connected {
            self.service.agent.check_last_program_finalized(rank);
        }
        let Some(wrapper) = self.wrappers.get_mut(&rank) else { return Ok(()) };
        if !is_in_use {
            wrapper.client_pid = pid;
        }
        match protocol {
            Protocol::Pmix { libraries, is_isolated } => {
                self.begin_pmix(rank);
                self.service.agent.note_pmix_client();
                self.pmix.add_client(&self.service.agent, rank, socket, libraries, is_isolated)?;
            }
            // A program that a rank runs inherits its variables (Libensemble/libensemble#29).
            _ if wrapper.client_pid != pid => {
                let message =
                    format!("a process is refused: another is rank {rank} already, and has not finalized");
                self.send_order(rank, &Order::Log { is_warning: true, message });
            }
            wire => {
                self.warn_if_isolated(rank);
                let conversation = Conversation::new(wire == Protocol::WireOnPort);
                self.add(socket, Role::Program { rank, conversation, unread_replies: None });
            }
        }
        Ok(())
    }

    /// Its neighbours have been given the mapping already, so it cannot be told to do without them.
    fn warn_if_isolated(&mut self, rank: u32) {
        const MESSAGE: &str = "this rank's container has a /dev/shm of its own, in which MPICH waits for ever for its \
            neighbours. Give it the host's, or put `pmishim run` before the container's runtime";
        let agent = &self.service.agent;
        if agent.job().linking.node_number == 0 && agent.isolated_rank() == Some(rank) {
            self.send_order(rank, &Order::Log { is_warning: true, message: MESSAGE.to_owned() });
        }
    }

    fn begin_pmix(&mut self, rank: u32) {
        const NO_CLIENT: ClientId = 0;
        self.service.start(
            NO_CLIENT,
            rank,
            ClientCall::direct(None, Function::traced("PMIx_Init", &[]), Request::Init),
        );
        if self.service.agent.lacks_mapping() && self.service.agent.barriers_reached(rank) == 0 {
            // The server must know all the node's ranks when it starts.
            let mut barrier = ClientCall::direct(None, Function::untraced("PMIx_Init"), Request::Barrier);
            barrier.on_failure = OnFailure::EndJob;
            self.service.start(NO_CLIENT, rank, barrier);
        }
        if let Err(error) = &self.scratch {
            self.end_job(format!("there is no place for the PMIx server's files: {error}"));
        }
    }

    pub(super) fn hear_pmix_server(&mut self, id: ClientId, generation: u32, message: FromClient) {
        match message {
            FromClient::Call { id: call, rank, function, request } => {
                self.service.start(id, rank, ClientCall::direct(call, function, request));
            }
            FromClient::Serving { library } => {
                for rank in self.pmix.note_serving(&mut self.service.agent, generation) {
                    self.send_order(
                        rank,
                        &Order::Log { is_warning: false, message: format!("serving PMIx with {library}") },
                    );
                }
            }
            FromClient::Broken { code, reason } => self.service.agent.end_job(code, Some(reason)),
            FromClient::Deserted { reason } => self.service.agent.fence_deserted(reason),
            FromClient::RankData { fetch, data } => self.service.agent.rank_data_fetched(fetch, data),
            FromClient::Warning { rank, message } => {
                self.send_order(rank, &Order::Log { is_warning: true, message })
            }
        }
    }

    pub(super) fn close(&mut self, id: ClientId) {
        let Some((_, role)) = self.connections.remove(&id) else { return };
        self.service.forget(id);
        match role {
            Role::Wrapper(None)
            | Role::NextWrapper
            | Role::Status(_)
            | Role::Program { unread_replies: None, .. } => {}
            Role::Wrapper(Some(rank)) => {
                self.service.agent.wrapper_gone(rank);
                self.carry_out_outputs();
                self.wrappers.remove(&rank);
            }
            Role::Program { unread_replies: Some(watch), .. } => self.service.agent.end_watch(watch),
            Role::PmixServer { generation } => {
                if self.pmix.note_death(&self.service.agent, generation) {
                    self.end_job(format!(
                        "this node's PMIx server has died. {}",
                        resources::shortage_or("Was it killed?")
                    ));
                }
            }
        }
    }
}

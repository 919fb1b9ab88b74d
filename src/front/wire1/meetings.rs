//! Group barriers for our own library behind `run`.
//!
//! Its other threads need the socket meanwhile. So `enter_group` only starts a barrier and gives a ticket,
//! and `await_group` waits for a moment. Once the barrier is over, that gives some members' objects at a time.

use std::collections::HashMap;
use std::time::Duration;

use crate::front::Service;
use crate::model::error::{Error, Result, Status};
use crate::model::job::Group;
use crate::model::text;
use crate::protocol::extension::Fields;
use crate::sys;
use crate::sys::queue::Queue;

const MOMENT: Duration = Duration::from_millis(5);
/// A reply ends with the first object that takes it past this size.
const REPLY_SIZE: usize = 64 << 10;

type Objects = Vec<(u32, Vec<u8>)>;

enum Meeting {
    Waiting(Queue<Result<Objects>>),
    /// With the objects that are yet to be sent.
    Over(Objects),
}

#[derive(Default)]
pub struct Meetings {
    by_ticket: HashMap<u32, Meeting>,
    last_ticket: u32,
}

impl Meetings {
    pub fn enter(&mut self, service: &Service, request: &Fields) -> Result<Fields> {
        let members: Vec<u32> = request.all("member").into_iter().filter_map(text::number).collect();
        let tag = request.get("tag").unwrap_or_default().to_vec();
        let object = request.get("object").unwrap_or_default().to_vec();
        let process = service.process.clone();
        let outcome = Queue::default();
        let threads_outcome = outcome.clone();
        let started = sys::thread::spawn("pmishim-group", move || {
            let args = [("count", (members.len() as u32).into()), ("tag", tag[..].into())];
            threads_outcome.push(process.call("PMI_Barrier_group", &args, |session, call| {
                let members = session.members(Group::Ranks(members.clone()))?;
                let mut objects = Objects::new();
                session.meet(call, &members, &tag, &object, &mut |rank, object| {
                    objects.push((rank, object.to_vec()));
                    Ok(())
                })?;
                Ok(objects)
            }));
        });
        if let Err(error) = started {
            let error = Error::failed(format!("cannot start a thread for a group's barrier: {error}"));
            log::error!("{error}");
            return Err(error);
        }
        self.last_ticket = self.last_ticket.wrapping_add(1);
        self.by_ticket.insert(self.last_ticket, Meeting::Waiting(outcome));
        let mut reply = Fields::default();
        reply.add_number("ticket", self.last_ticket)?;
        Ok(reply)
    }

    pub fn wait(&mut self, request: &Fields) -> Result<Fields> {
        let ticket = request.number("ticket").unwrap_or(0);
        let mut objects = match self.by_ticket.remove(&ticket) {
            None => return Err(Error::quiet(Status::InvalidArg, "no group's barrier has this ticket")),
            Some(Meeting::Over(objects)) => objects,
            Some(Meeting::Waiting(outcome)) => match outcome.pop_within(MOMENT) {
                Some(objects) => objects?,
                None => {
                    self.by_ticket.insert(ticket, Meeting::Waiting(outcome));
                    return Ok(Fields::default());
                }
            },
        };
        let mut reply = Fields::default();
        while reply.0.len() < REPLY_SIZE {
            let Some((rank, object)) = objects.pop() else {
                reply.add("is_over", b"1")?;
                return Ok(reply);
            };
            reply.add_number("member", rank)?;
            reply.add("object", &object)?;
        }
        self.by_ticket.insert(ticket, Meeting::Over(objects));
        Ok(reply)
    }
}

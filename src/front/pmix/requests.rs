//! What a wrapper does with its session for the node's server.

use std::ffi::c_int;

use super::channel::Message;
use super::spawn;
use crate::front::Service;
use crate::model::error::{Error, Result, Status};
use crate::model::job::Group;
use crate::observe::call::Call;
use crate::session::{Process, Session};
use crate::sys::pmix::types;

/// Returns the values of the answer.
pub fn carry_out(service: &Service, request: &Message) -> Result<Vec<Vec<u8>>> {
    let process = &service.process;
    let keys = request.all("key");
    let first_key = [("key", request.bytes("key").into())];
    match request.kind().as_str() {
        "fence" if request.get("group").is_some() => {
            let args = [("group", request.bytes("group").into())];
            process.call("PMIx_Group_construct", &args, |session, call| fence(session, call, request))
        }
        "fence" => {
            let args = [(
                "data",
                if request.get("collect").is_some() { "collect" } else { "none" }.as_bytes().into(),
            )];
            process.call("PMIx_Fence", &args, |session, call| fence(session, call, request))
        }
        "get" => process.call("PMIx_Get", &[("rank", request.number("rank").into())], |session, call| {
            get(session, call, request.number("rank"))
        }),
        "publish" => process.call("PMIx_Publish", &first_key, |session, call| {
            for (key, text) in keys.iter().zip(request.all("text")) {
                session.publish(call, key, text)?;
            }
            Ok(Vec::new())
        }),
        "unpublish" => process.call("PMIx_Unpublish", &first_key, |session, call| {
            for key in &keys {
                session.unpublish(call, key)?;
            }
            Ok(Vec::new())
        }),
        "lookup" => process.call("PMIx_Lookup", &first_key, |session, call| {
            let mut found = Vec::new();
            for key in &keys {
                match session.lookup(call, key) {
                    Ok(text) => found.extend([key.to_vec(), text]),
                    Err(error) if error.loud => return Err(error),
                    Err(_) => {}
                }
            }
            Ok(found)
        }),
        "spawn" => Ok(vec![spawn::carry_out(service, request)?]),
        "exchange" => process.call("PMIx_Lookup", &[], |session, call| {
            let place = request.number("place");
            let mut values =
                session.meet_jobs(call, &request.text("name"), place, 2, request.bytes("data"))?;
            values.remove(place as usize);
            Ok(values)
        }),
        "meet-jobs" => {
            process.call("PMIx_Connect", &[("jobs", request.number("jobs").into())], |session, call| {
                Ok(vec![exchange_with_jobs(session, call, request)?])
            })
        }
        kind => Err(Error::failed(format!("the node's PMIx server asks for {kind:?}, which is unknown"))),
    }
}

pub fn pmix_status(error: &Error) -> c_int {
    if error.status == Status::InvalidKey { types::ERR_NOT_FOUND } else { types::ERROR }
}

/// No user's key begins with a NUL.
fn node_key(fence: &str, leader: u32) -> Vec<u8> {
    format!("\0pmix.{fence}.{leader}").into_bytes()
}

fn rank_key(rank: u32) -> Vec<u8> {
    format!("\0pmix.rank.{rank}").into_bytes()
}

/// One wrapper of each node, its leader, has the node's data, and fetches that of the other `leaders`.
fn fence(session: &Session, call: &Call<'_>, request: &Message) -> Result<Vec<Vec<u8>>> {
    let name = request.text("name");
    let others = request.numbers("other leaders");
    if !others.is_empty() {
        session.put_stored(&node_key(&name, session.job.rank), request.bytes("data"))?;
    }
    if request.get("members").is_none() {
        session.barrier(call)?;
    } else if request.get("group").is_none() || session.has_group_barriers(call) {
        // The members of a group have no data to exchange, so they can do without meeting.
        session.group_barrier(call, Group::Ranks(request.numbers("members")), name.as_bytes())?;
    }
    let mut blobs = Vec::new();
    for leader in others {
        match session.get_stored(call, &node_key(&name, leader), Some(leader))? {
            Some(blob) => blobs.push(blob.to_vec()),
            None => return Err(Error::failed(format!("rank {leader} was in another collective call"))),
        }
    }
    Ok(blobs)
}

/// For the leaders of one job's nodes. Returns the data of all jobs' members.
fn exchange_with_jobs(session: &Session, call: &Call<'_>, request: &Message) -> Result<Vec<u8>> {
    let name = request.text("name");
    let job_place = request.number("place");
    let leaders = request.numbers("leaders");
    let node_count = leaders.len() as u32;
    let node_place = leaders.iter().position(|&leader| leader == session.job.rank).unwrap_or(0) as u32;

    let gathering = format!("{name}.{job_place}.in");
    let own_jobs_data =
        session.meet_jobs(call, &gathering, node_place, node_count, request.bytes("data"))?.concat();

    // The first leader speaks for the job.
    let mut all_data = Vec::new();
    if node_place == 0 {
        all_data =
            session.meet_jobs(call, &name, job_place, request.number("jobs"), &own_jobs_data)?.concat();
    }

    let handing_back = format!("{name}.{job_place}.out");
    Ok(session.meet_jobs(call, &handing_back, node_place, node_count, &all_data)?.concat())
}

/// Leaves the program's data for other nodes to [`get`] after the next barrier.
pub fn offer(process: &Process, request: &Message) {
    let data = request.bytes("data");
    _ = process.call("PMIx_Commit", &[("bytes", (data.len() as u32).into())], |session, _| {
        session.put_stored(&rank_key(session.job.rank), data)
    });
}

/// For a rank whose program has failed before it connected. It joins the barrier of those that have, and
/// asks whether a few others are there for the same reason as itself.
pub fn have_others_connected(process: &Process) -> Result<bool> {
    let key = |rank: u32| format!("\0pmix.failed.{rank}").into_bytes();
    process.call("PMIx_Init", &[("failed", 1u32.into())], |session, call| {
        let (rank, size) = (session.job.rank, session.job.size);
        session.put_stored(&key(rank), b"1")?;
        session.barrier(call)?;
        for distance in [1, size / 2, size - 1] {
            let other = (rank + distance) % size;
            if session.get_stored(call, &key(other), Some(other))?.is_none() {
                return Ok(true);
            }
        }
        Ok(false)
    })
}

fn get(session: &Session, call: &Call<'_>, rank: u32) -> Result<Vec<Vec<u8>>> {
    match session.get_stored(call, &rank_key(rank), Some(rank))? {
        Some(data) if !data.is_empty() => Ok(vec![data.to_vec()]),
        _ => Err(crate::session::absent_key()),
    }
}

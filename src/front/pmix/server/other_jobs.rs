//! What a server knows of the jobs that its own has spawned, or connected to.
//!
//! Their ranks count as being on other nodes wherever they run, since each job has its own servers.

use std::collections::{HashMap, HashSet};

use super::job::Job;
use crate::front::pmix::channel::Message;
use crate::model::record;
use crate::model::text::short_hash;
use crate::sys::pmix::{InfoList, Peer, Published, Server};

#[derive(Default)]
pub struct OtherJobs {
    /// What each rank had committed when we last met it.
    data: HashMap<Peer, Vec<u8>>,
    registered: HashSet<Vec<u8>>,
    /// This node's halves of exchanges, by the key of the other half.
    halves: HashMap<Vec<u8>, Published>,
}

impl OtherJobs {
    pub fn data_of(&self, peer: &Peer) -> Option<&[u8]> {
        self.data.get(peer).map(Vec::as_slice)
    }

    /// Takes in the answer to a [`meeting_request`]. Returns false if libpmix refuses one of the jobs.
    pub fn learn(&mut self, job: &Job, server: &Server, records: &[u8]) -> bool {
        for (heading, data) in record::read(records).flatten() {
            let Some((peer, size)) = read_heading(heading) else { return false };
            if peer.namespace == job.namespace {
                continue;
            }
            if self.registered.insert(peer.namespace.clone()) {
                let mut facts = InfoList::default();
                facts.uint32("pmix.job.size", size);
                if server.register_other_job(&peer.namespace, &facts).is_err() {
                    return false;
                }
            }
            self.data.insert(peer, data.to_vec());
        }
        true
    }

    /// The roots of two groups of Open MPI exchange values by each publishing one for a single reader, and
    /// waiting for the other's. Few launchers have such names, and a rank may not remove another's. So the first
    /// half is kept here, and the two meet when the second comes. Returns false for any other name.
    pub fn keep_half(&mut self, published: &Published) -> bool {
        let Some(other_key) = other_sides_key(&published.key) else { return false };
        self.halves.insert(other_key, published.clone());
        true
    }

    /// The request that fetches `key`, and whether its value is a text. `None` unless it is the second half.
    pub fn exchange_request(&mut self, key: &[u8]) -> Option<(Message, bool)> {
        let own = self.halves.remove(key)?;
        let request = Message::new("exchange")
            .with("name", short_hash(key.min(&own.key)))
            .with_number("place", u32::from(key < &own.key[..]))
            .with("data", &own.value);
        Some((request, own.is_text))
    }
}

/// Those keys are `PORT:accept` and `PORT:STEP:send:NUMBER`, and their opposites. A port is `RANK:NUMBER`.
fn other_sides_key(key: &[u8]) -> Option<Vec<u8>> {
    let mut words: Vec<&str> = std::str::from_utf8(key).ok()?.split(':').collect();
    if !words[0].contains('.') || words.get(1)?.parse::<u32>().is_err() {
        return None;
    }
    let side = match words.len() {
        3 => &mut words[2],
        5 => &mut words[3],
        _ => return None,
    };
    *side = match *side {
        "accept" => "connect",
        "connect" => "accept",
        "send" => "recv",
        "recv" => "send",
        _ => return None,
    };
    Some(words.join(":").into_bytes())
}

/// For the first of this node's `local_ranks` in a barrier of `peers`, which are of several jobs.
pub fn meeting_request(job: &Job, server: &Server, mut peers: Vec<Peer>, local_ranks: &[u32]) -> Message {
    peers.sort_unstable();
    let mut namespaces: Vec<&[u8]> = peers.iter().map(|peer| &peer.namespace[..]).collect();
    namespaces.dedup();
    let mut records = Vec::new();
    for (rank, data) in server.committed_data(local_ranks) {
        let heading = [&rank.to_le_bytes()[..], &job.size().to_le_bytes(), &job.namespace].concat();
        record::append(&mut records, &heading, &data).expect("a rank's data fits in memory and in 4 GiB");
    }
    Message::new("meet-jobs")
        .with("name", short_hash(format!("{peers:?}").as_bytes()))
        .with_number("place", namespaces.partition_point(|&name| name < &job.namespace[..]) as u32)
        .with_number("jobs", namespaces.len() as u32)
        .with("data", records)
}

/// Whose data a record holds, and the size of that one's job.
fn read_heading(heading: &[u8]) -> Option<(Peer, u32)> {
    let (rank, rest) = heading.split_first_chunk()?;
    let (size, namespace) = rest.split_first_chunk()?;
    if namespace.len() > 255 {
        return None;
    }
    Some((Peer { namespace: namespace.to_vec(), rank: u32::from_le_bytes(*rank) }, u32::from_le_bytes(*size)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_open_mpis_keys_have_another_side() {
        assert_eq!(other_sides_key(b"7.0:12:accept").unwrap(), b"7.0:12:connect");
        assert_eq!(other_sides_key(b"7.0:12:nextcid:recv:3").unwrap(), b"7.0:12:nextcid:send:3");
        for key in ["", "accept", "svc:send", "a:b:accept", "7.0:12:accepted", "7.0:12:send:3"] {
            assert_eq!(other_sides_key(key.as_bytes()), None, "{key}");
        }
    }
}

//! PMI-2's job and node attributes.
//!
//! A node attribute is put by one rank and awaited by its neighbours with no barrier between
//! (flux-core#4141). Few launchers offer that, so it goes through a file in the node's folder.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Session, check_key};
use crate::model::error::Result;
use crate::model::layout::MAPPING_KEY;
use crate::model::record;
use crate::model::text::quoted;
use crate::node::folder::{Backoff, NodeDir};
use crate::observe::call::Call;
use crate::observe::identity;
use crate::observe::watchdog::Scope;
use crate::sys;

pub struct Node {
    /// `None` if the launcher does not say.
    pub ranks: Option<Vec<u32>>,
    dir: Arc<NodeDir>,
    attributes: Mutex<Attributes>,
}

#[derive(Default)]
struct Attributes {
    known: HashMap<Vec<u8>, Vec<u8>>,
    /// Records of every put on the node, positioned after the last one in `known`.
    file: Option<File>,
}

impl Node {
    /// Takes in the neighbours' puts, and adds `put`.
    fn synchronise(&self, attributes: &mut Attributes, put: &[u8]) -> Result<()> {
        let mut news = Vec::new();
        if self.ranks.as_ref().is_none_or(|ranks| ranks.len() > 1) {
            self.exchange(&mut attributes.file, put, &mut news).map_err(|error| self.dir.failure(&error))?;
        }
        record::read(&news).chain(record::read(put)).try_for_each(|record| {
            record.map(|(name, value)| _ = attributes.known.insert(name.to_vec(), value.to_vec()))
        })
    }

    fn exchange(&self, file: &mut Option<File>, put: &[u8], news: &mut Vec<u8>) -> io::Result<()> {
        let file = match file {
            Some(file) => file,
            None => file.insert(self.dir.open("attributes")?),
        };
        let start = file.stream_position()?;
        if put.is_empty() && file.metadata()?.len() == start {
            return Ok(());
        }
        while let Err(error) = file.lock() {
            if error.kind() != io::ErrorKind::Interrupted {
                return Err(error);
            }
        }
        let result = file.read_to_end(news).and_then(|read| {
            // Half a record would hide every later one from the whole node.
            sys::signals::without_write_signals(|| file.write_all(put))
                .inspect_err(|_| _ = file.set_len(start + read as u64))
        });
        file.unlock()?;
        result.inspect_err(|_| _ = file.seek(SeekFrom::Start(start)))
    }

    pub fn discard(&self) {
        self.dir.remove();
    }
}

impl Session {
    pub(super) fn node(&self, call: &Call<'_>) -> Result<&Node> {
        if let Some(node) = self.node.get() {
            return Ok(node);
        }
        let ranks = match self.backend().neighbours() {
            Some(ranks) => Some(ranks),
            None => self.placement(call)?.neighbours.clone(),
        };
        Ok(self.node.get_or_init(|| self.node_of(ranks)))
    }

    fn node_of(&self, ranks: Option<Vec<u32>>) -> Node {
        let name = ranks.as_ref().map_or_else(|| identity::host().to_owned(), |ranks| ranks[0].to_string());
        let dir =
            self.backend().node_dir().unwrap_or_else(|| Arc::new(NodeDir::for_job(&self.job.name, &name)));
        Node { ranks, dir, attributes: Mutex::default() }
    }

    pub fn node_dir(&self, call: &Call<'_>) -> Result<&Path> {
        Ok(self.node(call)?.dir.path())
    }

    /// Asks the launcher nothing: a rank that never needed to know its neighbours has left nothing behind.
    pub(super) fn leave_node(&self) {
        let node = self.node.get().or_else(|| {
            self.backend().neighbours().map(|ranks| self.node.get_or_init(|| self.node_of(Some(ranks))))
        });
        if let Some(Node { ranks: Some(ranks), dir, .. }) = node {
            dir.leave(ranks.partition_point(|&rank| rank < self.job.rank), ranks.len());
        }
    }

    pub fn put_node_attribute(&self, call: &Call<'_>, name: &[u8], value: &[u8]) -> Result<()> {
        self.check_pair(name, value)?;
        let (node, mut put) = (self.node(call)?, Vec::new());
        record::append(&mut put, name, value)?;
        self.ask(call, format!("for {}", quoted(name)), |_| {
            node.synchronise(&mut node.attributes.lock(), &put)
        })
    }

    pub fn node_attribute(&self, call: &Call<'_>, name: &[u8], wait: bool) -> Result<Option<Vec<u8>>> {
        const ADVICE: &str = "No rank on this node has put it: the one that should is slow, has exited, \
            or does not share this rank's /dev/shm and temporary folder";
        check_key(name)?;
        let node = self.node(call)?;
        match name {
            b"localRanksCount" => {
                return Ok(node.ranks.as_ref().map(|ranks| ranks.len().to_string().into_bytes()));
            }
            b"localRanks" => {
                return Ok(node.ranks.as_ref().map(|ranks| {
                    ranks.iter().map(u32::to_string).collect::<Vec<_>>().join(",").into_bytes()
                }));
            }
            _ => {}
        }
        let watch = self.watch(call, format!("for {}", quoted(name)), Scope::Node, ADVICE);
        let backoff = Backoff::new();
        let found = loop {
            let found = {
                let (_held, attributes) = (self.hold()?, &mut *node.attributes.lock());
                node.synchronise(attributes, &[])?;
                attributes.known.get(name).cloned()
            };
            if found.is_some() || !wait {
                break found;
            }
            backoff.sleep();
        };
        watch.end(true);
        Ok(found)
    }

    pub fn job_attribute(&self, call: &Call<'_>, name: &[u8]) -> Result<Option<Vec<u8>>> {
        check_key(name)?;
        match name {
            MAPPING_KEY => Ok(self.mapping(call)?.map(Vec::from)),
            b"universeSize" => Ok(Some(self.job.universe_size.to_string().into_bytes())),
            _ => self.ask(call, format!("for {}", quoted(name)), |backend| backend.job_attribute(name)),
        }
    }
}

//! Waits for a node's other ranks through the PMIx server, where they share no folder.
//!
//! A rank has arrived once it has committed its object. No rank enters the fence before that, so that the other
//! nodes cannot pass it either. The server never says that a rank has gone, so its [`LifeSign`] does.

use std::collections::HashMap;
use std::time::Duration;

use super::connection::Connection;
use crate::model::error::{Error, Result};
use crate::model::ranks::RankSet;
use crate::node::backoff::Backoff;
use crate::node::life_sign::{self, LifeSign};

/// Holds the name of the rank's sign, or nothing if it has none.
const LIFE_SIGN_KEY: &str = "alive";

pub struct Neighbours {
    /// In rising order, without this one.
    ranks: Vec<u32>,
    /// The names of the signs that have been seen. Only these mean something when they are gone.
    signs: HashMap<u32, Vec<u8>>,
    _own_sign: Option<LifeSign>,
}

impl Neighbours {
    /// Waits until all of `node_ranks` have called this too.
    pub fn meet(connection: &Connection, node_ranks: &[u32]) -> Result<Self> {
        let own_sign = LifeSign::show(connection.job.rank).ok();
        connection.put_and_commit(LIFE_SIGN_KEY, own_sign.as_ref().map_or(&[], LifeSign::name))?;
        let mut ranks = node_ranks.to_vec();
        ranks.retain(|&rank| rank != connection.job.rank);
        let mut neighbours = Self { ranks, signs: HashMap::new(), _own_sign: own_sign };
        neighbours.wait_for(connection, LIFE_SIGN_KEY)?;
        for &rank in &neighbours.ranks {
            let name = connection.get(rank, LIFE_SIGN_KEY)?;
            if !name.is_empty() && matches!(life_sign::is_shown(&name), Ok(true)) {
                neighbours.signs.insert(rank, name);
            }
        }
        Ok(neighbours)
    }

    /// Waits until each has committed `key`, and fails if one has gone without.
    pub fn wait_for(&self, connection: &Connection, key: &str) -> Result<()> {
        let mut missing = self.ranks.clone();
        let mut gone = Vec::new();
        let backoff = Backoff::with_longest_nap(Duration::from_secs(1));
        loop {
            missing = connection.ranks_without(key, &missing);
            if missing.is_empty() {
                return Ok(());
            }
            // These were gone before the question, so they cannot have committed since.
            gone.retain(|rank| missing.contains(rank));
            if !gone.is_empty() {
                let gone: RankSet = gone.into_iter().collect();
                return Err(Error::failed(format!(
                    "{} left the job without entering this barrier",
                    gone.named()
                )));
            }
            connection.check_server()?;
            backoff.sleep();
            gone = missing.iter().copied().filter(|&rank| self.has_gone(rank)).collect();
        }
    }

    fn has_gone(&self, rank: u32) -> bool {
        self.signs.get(&rank).is_some_and(|name| matches!(life_sign::is_shown(name), Ok(false)))
    }
}

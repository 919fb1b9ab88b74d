//! Asks a launcher that keeps the store for one key, unless a neighbour has.

use std::sync::Arc;

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use crate::backend::Keys;
use crate::model::error::Result;
use crate::node::Node;
use crate::node::answers::NodeAnswers;

/// So few after one barrier cost less than waiting for a neighbour's answers.
const UNSHARED_GETS: u64 = 4;

pub struct Asker {
    node: Arc<Node>,
    recent: Mutex<RecentGets>,
    answers: OnceCell<Option<NodeAnswers>>,
}

#[derive(Default)]
struct RecentGets {
    barrier: u32,
    count: u64,
}

impl Asker {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, recent: Mutex::default(), answers: OnceCell::new() }
    }

    /// As [`Keys::get`].
    pub fn get(&self, keys: &dyn Keys, key: &[u8], barriers: u32) -> Result<Option<Vec<u8>>> {
        if self.count_get(barriers) > UNSHARED_GETS
            && let Some(answers) = self.answers.get_or_init(|| self.node.open_answers())
        {
            return answers.get(barriers, key, || keys.get(key, barriers));
        }
        keys.get(key, barriers)
    }

    /// Returns how many there have been since `barrier`.
    fn count_get(&self, barrier: u32) -> u64 {
        let mut recent = self.recent.lock();
        if recent.barrier != barrier {
            *recent = RecentGets { barrier, count: 0 };
        }
        recent.count += 1;
        recent.count
    }
}

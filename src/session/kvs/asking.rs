//! Asks a launcher that keeps the store for one key, unless a neighbour has.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use once_cell::sync::OnceCell;

use crate::backend::Keys;
use crate::model::error::Result;
use crate::node::Node;
use crate::node::answers::NodeAnswers;

/// So few cost less than the file in which the node's ranks share their answers.
const UNSHARED_GETS: usize = 8;

pub struct Asker {
    node: Arc<Node>,
    gets: AtomicUsize,
    answers: OnceCell<Option<NodeAnswers>>,
}

impl Asker {
    pub fn new(node: Arc<Node>) -> Self {
        Self { node, gets: AtomicUsize::new(0), answers: OnceCell::new() }
    }

    /// As [`Keys::get`].
    pub fn get(&self, keys: &dyn Keys, key: &[u8], barriers: u32) -> Result<Option<Vec<u8>>> {
        if self.gets.fetch_add(1, Ordering::Relaxed) >= UNSHARED_GETS
            && let Some(answers) = self.answers.get_or_init(|| self.node.open_answers())
        {
            return answers.get(barriers, key, || keys.get(key, barriers));
        }
        keys.get(key, barriers)
    }
}

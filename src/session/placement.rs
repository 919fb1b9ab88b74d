//! Where the job's ranks run.

use std::sync::Arc;

use once_cell::sync::OnceCell;

use super::Session;
use crate::backend::Backend;
use crate::model::error::Result;
use crate::model::layout::Layout;
use crate::node::Node;
use crate::observe::call::Call;

/// Fills `layout` if it takes that to learn the node's ranks.
pub(super) fn join_node(backend: &dyn Backend, layout: &OnceCell<Option<Layout>>) -> Result<Arc<Node>> {
    if let Some(node) = backend.node() {
        return Ok(node);
    }
    let job = backend.job();
    let ranks = if job.size == 1 {
        Some(vec![0])
    } else if let Some(ranks) = backend.neighbours() {
        Some(ranks)
    } else {
        layout.get_or_try_init(|| backend.layout())?.as_ref().map(|layout| layout.neighbours(job.rank))
    };
    Ok(Arc::new(Node::join(job, ranks)))
}

impl Session {
    /// `None` if the launcher does not say.
    pub fn layout(&self, call: &Call<'_>) -> Result<Option<&Layout>> {
        let ask_launcher = || self.ask(call, "for the layout".into(), || self.backend().layout());
        Ok(self.layout.get_or_try_init(ask_launcher)?.as_ref())
    }

    /// `PMI_process_mapping`, unless it is unknown or longer than a value may be.
    pub(super) fn mapping(&self, call: &Call<'_>) -> Result<Option<Vec<u8>>> {
        match self.layout(call)?.map(Layout::mapping) {
            Some(mapping) if mapping.len() < self.value_max => Ok(Some(mapping.into_bytes())),
            _ => {
                log::info!(
                    "PMI_process_mapping is reported absent: it is longer than a value may be, or the \
                     launcher gives none"
                );
                Ok(None)
            }
        }
    }

    /// The ranks on this node, in order. Where the launcher does not say, that is this rank alone, as in
    /// Flux's library.
    pub fn clique(&self) -> &[u32] {
        self.node.ranks().unwrap_or(std::slice::from_ref(&self.job.rank))
    }

    /// `None` if the launcher does not say.
    pub fn host_of(&self, rank: u32) -> Option<String> {
        self.backend().host_of(rank)
    }
}

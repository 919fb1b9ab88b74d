//! What clients pass to the server, in Rust's hands.

use super::types::Proc;
use crate::model::job::Program;
use crate::sys::c_text::until_nul;

/// A rank of any job. It may be a wildcard.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer {
    pub namespace: Vec<u8>,
    pub rank: u32,
}

/// One program of a spawn. Its `info` has those of PMIx's attributes that are texts.
pub struct Application {
    pub program: Program,
    /// As `NAME=value`.
    pub variables: Vec<Vec<u8>>,
    pub directory: Vec<u8>,
}

impl Peer {
    pub(super) fn of(proc: &Proc) -> Self {
        Self { namespace: until_nul(&proc.nspace).to_vec(), rank: proc.rank }
    }
}

#[derive(Clone)]
pub struct Published {
    pub key: Vec<u8>,
    pub value: Vec<u8>,
    /// If not, it is a byte object.
    pub is_text: bool,
}

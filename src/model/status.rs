//! What is known about each rank of one node, in a form that can be sent to another.

use std::time::Duration;

use serde::{Deserialize, Serialize};

/// How far a rank's program has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Progress {
    /// It has no record that can be seen, and may need none.
    #[default]
    Unknown,
    /// It has not called PMI_Init. Under `pmishim run` that goes for the program.
    NoInit,
    InInit,
    InitFailed,
    Initialized,
    Finalized,
}

/// The oldest of a rank's calls that can block and have not returned.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockingCall {
    /// As in `PMI_Barrier`.
    pub function: String,
    /// As in `#2` or `for key "k"`. It may be empty, and ends in `...` if it was too long.
    pub detail: String,
    /// When the record was read.
    pub age: Duration,
}

/// Its texts are not yet safe to print.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RankStatus {
    pub rank: u32,
    pub progress: Progress,
    pub has_record: bool,
    /// These four are the record's.
    pub session: u32,
    pub barriers_reached: u32,
    pub barriers_passed: u32,
    pub call: Option<BlockingCall>,
    /// The program, or once inspected the child for which it waits. `None` if it cannot be seen.
    pub pid: Option<u32>,
    /// Empty if it is unknown.
    pub command: String,
    pub has_ended: bool,
    pub is_stopped: bool,
    /// What it is doing or how it ended, in words, and as one word for programs. Empty if it is unknown.
    pub state: String,
    pub kind: String,
    /// Whether it computes, or writes to a file.
    pub is_working: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeStatus {
    pub host: String,
    /// The job's name, or during init the launcher's name for it.
    pub job: Option<Vec<u8>>,
    pub backend: Option<String>,
    pub size: Option<u32>,
    /// In order.
    pub ranks: Vec<RankStatus>,
}

impl NodeStatus {
    pub fn numbers(&self) -> Vec<u32> {
        self.ranks.iter().map(|status| status.rank).collect()
    }
}

/// The functions of a main thread, outermost first, or why there are none.
pub type Stack = Result<Vec<String>, String>;

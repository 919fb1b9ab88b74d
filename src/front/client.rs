//! The program at the other end of `PMI_FD`, as the server of either wire protocol sees it.

use std::io;

use super::Stage;

pub trait Client: Send + Sync {
    /// Any thread may send. Each reply goes out in one piece.
    fn send(&self, reply: &[u8]) -> io::Result<()>;

    /// Called before the client hears of the new stage.
    fn reached(&self, stage: Stage);

    /// Ends the job, at once or when the program has exited. Until then the client is still served, since
    /// its exit handlers may call PMI.
    fn abort(&self, abort: Abort);
}

/// A PMI-2 client's request to end the job.
pub struct Abort {
    /// `None` if the client tells it only by its exit status, as Slurm's does.
    pub code: Option<i32>,
    /// Whether the client can mean status 0. If not, a script round it has lost the status.
    pub may_succeed: bool,
    pub message: Vec<u8>,
}

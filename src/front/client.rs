//! The program at the other end of `PMI_FD`, as the server of either wire protocol sees it.

use std::io;

use super::Stage;

pub trait Client: Send + Sync {
    /// Any thread may send. Each reply goes out in one piece.
    fn send(&self, reply: &[u8]) -> io::Result<()>;

    /// Called before the client hears of the new stage.
    fn reached(&self, stage: Stage);
}

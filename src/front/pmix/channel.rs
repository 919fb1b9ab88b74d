//! The messages between a node's server and its ranks' wrappers: a length, and named fields.
//!
//! | From | Kind | Meaning |
//! |---|---|---|
//! | the first wrapper | `job` | What the server is to serve |
//! | a wrapper | `hello` | Its rank and appnum |
//! | the server | `ready`, `failed` | The program's variables, or why there is no server |
//! | the server | `connected`, `finalized`, `abort` | What the program has done |
//! | the server | `fence`, `offer`, `get`, `publish`, `lookup`, `unpublish` | Work for the session |
//! | the server | `spawn`, `exchange`, `meet-jobs` | The same, with other jobs |
//! | a wrapper | `answer` | The outcome of the work with that `id` |
//! | a wrapper | `all-connected` | Every rank's program has connected to a server |
//! | the server | `broken` | Why the job cannot go on |
//! | a wrapper | `leave` | Its program has ended. The server hangs up when it has nothing left to remove |

use std::io::{self, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use parking_lot::Mutex;

use crate::model::record;
use crate::sys::socket::{self, Socket};

/// A name may repeat.
#[derive(Clone)]
pub struct Message(Vec<u8>);

impl Message {
    pub fn new(kind: &str) -> Self {
        Self(Vec::new()).with("kind", kind)
    }

    pub fn add(&mut self, name: &str, value: impl AsRef<[u8]>) {
        record::append(&mut self.0, name.as_bytes(), value.as_ref())
            .expect("a field fits in memory and in 4 GiB");
    }

    pub fn with(mut self, name: &str, value: impl AsRef<[u8]>) -> Self {
        self.add(name, value);
        self
    }

    pub fn with_number(self, name: &str, number: u32) -> Self {
        self.with_numbers(name, &[number])
    }

    pub fn with_numbers(self, name: &str, numbers: &[u32]) -> Self {
        let bytes: Vec<u8> = numbers.iter().flat_map(|number| number.to_ne_bytes()).collect();
        self.with(name, bytes)
    }

    pub fn all(&self, name: &str) -> Vec<&[u8]> {
        record::values_of(&self.0, name.as_bytes())
    }

    pub fn all_messages(&self, name: &str) -> Vec<Self> {
        self.all(name).into_iter().map(|bytes| Self(bytes.to_vec())).collect()
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.all(name).first().copied()
    }

    /// Empty if the field is absent.
    pub fn bytes(&self, name: &str) -> &[u8] {
        self.get(name).unwrap_or_default()
    }

    pub fn text(&self, name: &str) -> String {
        String::from_utf8_lossy(self.bytes(name)).into_owned()
    }

    pub fn kind(&self) -> String {
        self.text("kind")
    }

    pub fn numbers(&self, name: &str) -> Vec<u32> {
        let (numbers, _) = self.bytes(name).as_chunks();
        numbers.iter().map(|bytes| u32::from_ne_bytes(*bytes)).collect()
    }

    /// 0 if the field is absent.
    pub fn number(&self, name: &str) -> u32 {
        self.numbers(name).first().copied().unwrap_or(0)
    }
}

/// So that it can be a field of another.
impl AsRef<[u8]> for Message {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

/// Any thread may send, and one at a time may receive.
pub struct Channel {
    socket: Socket,
    sending: Mutex<()>,
}

impl Channel {
    /// `None` if another user is at the other end: anyone can use an abstract address.
    pub fn to_own_user(stream: UnixStream) -> Option<Self> {
        if socket::peer_credentials(&stream).ok()?.uid != crate::sys::process::user_id() {
            return None;
        }
        Some(Self { socket: Socket::from(OwnedFd::from(stream)), sending: Mutex::new(()) })
    }

    /// A failure shows as the end of the stream at the next receive.
    pub fn send(&self, message: &Message) {
        let _sending = self.sending.lock();
        _ = self.socket.send_all(&[&message.0.len().to_ne_bytes()[..], &message.0].concat());
    }

    pub fn receive(&self) -> io::Result<Message> {
        let mut length = [0; size_of::<usize>()];
        (&self.socket).read_exact(&mut length)?;
        let mut body = vec![0; usize::from_ne_bytes(length)];
        (&self.socket).read_exact(&mut body)?;
        Ok(Message(body))
    }

    pub fn hang_up(&self) {
        _ = rustix::net::shutdown(self, rustix::net::Shutdown::Both);
    }
}

impl AsFd for Channel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

//! The reading end of a socket, with a buffer, on which descriptors may come too.

use std::collections::VecDeque;
use std::io::{self, BufRead, IoSlice, IoSliceMut, Read};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, ReturnFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

use super::socket::Socket;

const CHUNK: usize = 64 << 10;

pub struct Channel {
    pub socket: Socket,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` begins.
    start: usize,
    descriptors: VecDeque<OwnedFd>,
}

impl Channel {
    pub fn new(socket: Socket) -> Self {
        Self { socket, buffer: Vec::new(), start: 0, descriptors: VecDeque::new() }
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// The oldest that has come. It is there once the message that it came with has been read.
    pub fn take_descriptor(&mut self) -> Option<OwnedFd> {
        self.descriptors.pop_front()
    }

    /// Adds what has arrived to the buffer. `Some(0)` is the end of the stream, and `None` means nothing new.
    pub fn receive_without_waiting(&mut self) -> io::Result<Option<usize>> {
        match self.receive(RecvFlags::DONTWAIT) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
            outcome => outcome.map(Some),
        }
    }

    fn receive(&mut self, flags: RecvFlags) -> io::Result<usize> {
        let mut chunk = [0; CHUNK];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = flags | RecvFlags::CMSG_CLOEXEC;
        let received = retry_on_intr(|| {
            net::recvmsg(&self.socket, &mut [IoSliceMut::new(&mut chunk)], &mut control, flags)
        })?;
        // The kernel drops a descriptor for which there is no number.
        if received.flags.contains(ReturnFlags::CTRUNC) {
            return Err(Errno::MFILE.into());
        }
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(descriptors) = message {
                self.descriptors.extend(descriptors);
            }
        }
        self.buffer.drain(..std::mem::take(&mut self.start));
        self.buffer.try_reserve(received.bytes)?;
        self.buffer.extend(&chunk[..received.bytes]);
        Ok(received.bytes)
    }
}

impl BufRead for Channel {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        if self.unread().is_empty() {
            self.receive(RecvFlags::empty())?;
        }
        Ok(self.unread())
    }

    fn consume(&mut self, count: usize) {
        self.start += count;
        if self.unread().is_empty() {
            self.start = 0;
            self.buffer.clear();
            self.buffer.shrink_to(CHUNK);
        }
    }
}

impl Read for Channel {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.fill_buf()?.read(buffer)?;
        self.consume(count);
        Ok(count)
    }
}

/// Gives the process at the other end of a Unix socket a `message` and a duplicate of `descriptor`.
pub fn send_with_descriptor(socket: &Socket, message: &[u8], descriptor: BorrowedFd<'_>) -> io::Result<()> {
    let descriptors = [descriptor];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&descriptors));
    let sent =
        retry_on_intr(|| net::sendmsg(socket, &[IoSlice::new(message)], &mut control, SendFlags::NOSIGNAL))?;
    socket.send_all(&message[sent..])
}

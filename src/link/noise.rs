//! A link's bytes, with no I/O: the handshake, and then encrypted messages. The cryptography is `snow`'s.
//!
//! | From | Bytes |
//! |---|---|
//! | The dialer | The secret's tag, and Noise's first message, which holds the version |
//! | The listener | Noise's second message, with its version. Zeros if the key is wrong, and nothing if the tag is |
//! | Both, from then on | Frames: a length (2 bytes) and a ciphertext |
//!
//! The frames' plain text is one stream of messages: a length (4 bytes) and a `postcard` body.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use snow::{Builder, HandshakeState, TransportState};

use super::Secret;
use super::message::{self, Message};

const PATTERN: &str = "Noise_NNpsk0_25519_ChaChaPoly_BLAKE2s";
/// What Noise adds to each ciphertext.
const SEAL_LENGTH: usize = 16;
const TAG_LENGTH: usize = 16;
/// A public key, and the sealed version.
const HANDSHAKE_LENGTH: usize = 32 + size_of::<u32>() + SEAL_LENGTH;
const GREETING_LENGTH: usize = TAG_LENGTH + HANDSHAKE_LENGTH;
const FRAME_ROOM: usize = u16::MAX as usize - SEAL_LENGTH;

#[derive(Debug, PartialEq)]
pub enum Failure {
    /// It is no agent of this job.
    Stranger,
    OtherKey,
    OtherVersion(u32),
    Damaged,
}

impl fmt::Display for Failure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stranger => write!(out, "it is no agent of this job"),
            Self::OtherKey => write!(out, "it has another key"),
            Self::OtherVersion(theirs) => write!(
                out,
                "it is another version of pmishim, whose links are of version {theirs} and not {}. Use one \
                 version on all nodes",
                message::VERSION
            ),
            Self::Damaged => write!(out, "a message is damaged, or passes the limit of 1 GiB"),
        }
    }
}

enum Phase {
    AwaitingGreeting(Vec<Secret>),
    AwaitingAnswer(Box<HandshakeState>),
    Open(TransportState),
    Failed,
}

/// One end of a link.
pub struct Endpoint {
    phase: Phase,
    version: u32,
    /// Anybody can repeat a greeting that they have seen, but only a holder of the key can go on.
    is_peer_proven: bool,
    sealed_input: Vec<u8>,
    input: VecDeque<u8>,
    /// Shared with the other links that get the same message, and sealed only when the socket has room.
    messages: VecDeque<Arc<Vec<u8>>>,
    /// How much of the first is sealed.
    sealed: usize,
    output: Vec<u8>,
}

fn handshake(secret: &Secret) -> Builder<'_> {
    let builder = Builder::new(PATTERN.parse().expect("the pattern is valid"));
    builder.psk(0, &secret.key).and_then(|builder| builder.prologue(&secret.tag)).expect("each is set once")
}

impl Endpoint {
    fn new(phase: Phase, version: u32) -> Self {
        Self {
            phase,
            version,
            is_peer_proven: false,
            sealed_input: Vec::new(),
            input: VecDeque::new(),
            messages: VecDeque::new(),
            sealed: 0,
            output: Vec::new(),
        }
    }

    pub fn dialer(secret: &Secret, version: u32) -> Self {
        let mut state = handshake(secret).build_initiator().expect("the pattern needs no more");
        let mut greeting = secret.tag.to_vec();
        greeting.extend(write_handshake(&mut state, version));
        Self { output: greeting, ..Self::new(Phase::AwaitingAnswer(Box::new(state)), version) }
    }

    /// It admits a holder of any of `secrets`.
    pub fn listener(secrets: Vec<Secret>, version: u32) -> Self {
        Self::new(Phase::AwaitingGreeting(secrets), version)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open(_))
    }

    pub fn is_peer_proven(&self) -> bool {
        self.is_peer_proven
    }

    /// Takes what has come from the socket. After a failure there may still be some [`output`](Self::output).
    pub fn receive(&mut self, bytes: &[u8]) -> Result<(), Failure> {
        self.sealed_input.extend(bytes);
        self.phase = match std::mem::replace(&mut self.phase, Phase::Failed) {
            Phase::AwaitingGreeting(secrets) if self.sealed_input.len() >= GREETING_LENGTH => {
                self.hear_greeting(&secrets)?
            }
            Phase::AwaitingAnswer(mut state) if self.sealed_input.len() >= HANDSHAKE_LENGTH => {
                let answer: Vec<u8> = self.sealed_input.drain(..HANDSHAKE_LENGTH).collect();
                let is_refusal = answer.iter().all(|&byte| byte == 0);
                let failure = if is_refusal { Failure::OtherKey } else { Failure::Stranger };
                let version = read_handshake(&mut state, &answer).ok_or(failure)?;
                self.is_peer_proven = true;
                self.open(*state, version)?
            }
            Phase::Failed => return Err(Failure::Damaged),
            phase => phase,
        };
        self.unseal_frames()
    }

    fn hear_greeting(&mut self, secrets: &[Secret]) -> Result<Phase, Failure> {
        let greeting: Vec<u8> = self.sealed_input.drain(..GREETING_LENGTH).collect();
        let (tag, first_message) = greeting.split_at(TAG_LENGTH);
        let secret = secrets.iter().find(|secret| secret.tag == tag).ok_or(Failure::Stranger)?;
        let mut state = handshake(secret).build_responder().expect("the pattern needs no more");
        let Some(version) = read_handshake(&mut state, first_message) else {
            self.output = vec![0; HANDSHAKE_LENGTH];
            return Err(Failure::OtherKey);
        };
        self.output = write_handshake(&mut state, self.version);
        self.open(state, version)
    }

    fn open(&self, state: HandshakeState, peers_version: u32) -> Result<Phase, Failure> {
        if peers_version != self.version {
            return Err(Failure::OtherVersion(peers_version));
        }
        state.into_transport_mode().map(Phase::Open).map_err(|_| Failure::Damaged)
    }

    fn unseal_frames(&mut self) -> Result<(), Failure> {
        let Phase::Open(transport) = &mut self.phase else { return Ok(()) };
        let mut rest = &self.sealed_input[..];
        while let Some((length, after)) = rest.split_first_chunk()
            && let Some((frame, after)) = after.split_at_checked(u16::from_le_bytes(*length).into())
        {
            let mut plain = vec![0; frame.len()];
            let length = transport.read_message(frame, &mut plain).map_err(|_| Failure::Damaged)?;
            self.input.extend(&plain[..length]);
            self.is_peer_proven = true;
            rest = after;
        }
        self.sealed_input = rest.to_vec();
        Ok(())
    }

    /// The next message, if all of it has arrived.
    pub fn take_message(&mut self) -> Result<Option<Message>, Failure> {
        let Some((length, rest)) = self.input.make_contiguous().split_first_chunk() else { return Ok(None) };
        let length = u32::from_le_bytes(*length) as usize;
        if length > message::LIMIT {
            return Err(Failure::Damaged);
        }
        let Some(body) = rest.get(..length) else { return Ok(None) };
        let message = postcard::from_bytes(body).map_err(|_| Failure::Damaged)?;
        self.input.drain(..size_of::<u32>() + length);
        if self.input.is_empty() {
            self.input.shrink_to(FRAME_ROOM);
        }
        Ok(Some(message))
    }

    /// `message` comes from [`Message::encode`].
    pub fn send(&mut self, message: Arc<Vec<u8>>) {
        self.messages.push_back(message);
    }

    pub fn has_output(&self) -> bool {
        !self.output.is_empty() || (self.is_open() && !self.messages.is_empty())
    }

    /// What is to go to the socket next. [`consume_output`](Self::consume_output) is told how much has.
    pub fn output(&mut self) -> &[u8] {
        if self.output.is_empty() && self.has_output() {
            self.seal_frame();
        }
        &self.output
    }

    pub fn consume_output(&mut self, count: usize) {
        self.output.drain(..count);
    }

    fn seal_frame(&mut self) {
        let Phase::Open(transport) = &mut self.phase else { return };
        let mut plain = Vec::new();
        while let Some(message) = self.messages.front().filter(|_| plain.len() < FRAME_ROOM) {
            let end = message.len().min(self.sealed + FRAME_ROOM - plain.len());
            plain.extend(&message[self.sealed..end]);
            self.sealed = end;
            if end == message.len() {
                self.messages.pop_front();
                self.sealed = 0;
            }
        }
        let mut frame = vec![0; plain.len() + SEAL_LENGTH];
        transport.write_message(&plain, &mut frame).expect("the frame has room");
        self.output.extend((frame.len() as u16).to_le_bytes());
        self.output.extend(frame);
    }
}

fn write_handshake(state: &mut HandshakeState, version: u32) -> Vec<u8> {
    let mut bytes = [0; 2 * HANDSHAKE_LENGTH];
    let length = state.write_message(&version.to_le_bytes(), &mut bytes).expect("the message has room");
    bytes[..length].to_vec()
}

/// Returns the other side's version, if it has the key.
fn read_handshake(state: &mut HandshakeState, bytes: &[u8]) -> Option<u32> {
    let mut version = [0; HANDSHAKE_LENGTH];
    state.read_message(bytes, &mut version).ok()?;
    Some(u32::from_le_bytes(*version.first_chunk()?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::link::message::Visit;

    /// Carries all that `from` has to say, `step` bytes at a time. Returns that.
    fn carry(from: &mut Endpoint, to: &mut Endpoint, step: usize) -> Result<Vec<u8>, Failure> {
        let mut wire = Vec::new();
        while from.has_output() {
            let bytes: Vec<u8> = from.output().iter().copied().take(step).collect();
            from.consume_output(bytes.len());
            to.receive(&bytes)?;
            wire.extend(bytes);
        }
        Ok(wire)
    }

    fn secret(job: &str, key: &str) -> Secret {
        Secret::of_job(job.as_bytes(), key.as_bytes())
    }

    fn pair(dialers: Secret, version: u32) -> (Endpoint, Endpoint) {
        let secrets = vec![Secret::random().unwrap(), secret("job", "key")];
        (Endpoint::dialer(&dialers, version), Endpoint::listener(secrets, 1))
    }

    fn open_pair() -> (Endpoint, Endpoint) {
        let (mut dialer, mut listener) = pair(secret("job", "key"), 1);
        carry(&mut dialer, &mut listener, 1).and(carry(&mut listener, &mut dialer, 1)).unwrap();
        (dialer, listener)
    }

    fn get(length: usize) -> Message {
        Message::Visit(Visit::Get { key: vec![b'k'; length] })
    }

    #[test]
    fn messages_of_any_length_arrive_whole_and_unreadable_on_the_way() {
        let (mut dialer, mut listener) = open_pair();
        let lengths = [0, 9, FRAME_ROOM - 30, 5, 3 * FRAME_ROOM, 1];
        lengths.iter().for_each(|&length| dialer.send(get(length).encode()));
        let wire = carry(&mut dialer, &mut listener, 999).unwrap();
        assert!(!wire.windows(8).any(|bytes| bytes == b"kkkkkkkk"));
        lengths.iter().for_each(|&length| assert_eq!(listener.take_message(), Ok(Some(get(length)))));
        assert_eq!(listener.take_message(), Ok(None));
    }

    #[test]
    fn a_stranger_hears_nothing_and_another_key_or_version_is_told_apart() {
        let (mut dialer, mut listener) = pair(secret("other job", "key"), 1);
        assert_eq!(carry(&mut dialer, &mut listener, 99), Err(Failure::Stranger));
        assert!(!listener.has_output());
        for (key, version, listeners, dialers) in [
            ("other", 1, Failure::OtherKey, Failure::OtherKey),
            ("key", 2, Failure::OtherVersion(2), Failure::OtherVersion(1)),
        ] {
            let (mut dialer, mut listener) = pair(secret("job", key), version);
            assert_eq!(carry(&mut dialer, &mut listener, 99), Err(listeners));
            assert_eq!(carry(&mut listener, &mut dialer, 99), Err(dialers));
        }
    }

    #[test]
    fn a_repeated_conversation_proves_nothing() {
        let (mut dialer, mut listener) = pair(secret("job", "key"), 1);
        let greeting = carry(&mut dialer, &mut listener, 99).unwrap();
        carry(&mut listener, &mut dialer, 99).unwrap();
        dialer.send(get(1).encode());
        let frame = carry(&mut dialer, &mut listener, 99).unwrap();
        assert!(listener.is_peer_proven());
        let (_, mut second) = pair(secret("job", "key"), 1);
        assert_eq!((second.receive(&greeting), second.receive(&frame)), (Ok(()), Err(Failure::Damaged)));
        assert!(!second.is_peer_proven());
    }

    #[test]
    fn a_message_past_the_limit_is_refused_at_its_first_bytes() {
        let (mut dialer, mut listener) = open_pair();
        dialer.send(Arc::new((message::LIMIT as u32 + 1).to_le_bytes().to_vec()));
        carry(&mut dialer, &mut listener, 99).unwrap();
        assert_eq!(listener.take_message(), Err(Failure::Damaged));
    }
}

//! A server's replies, and the encoded values in them.
#![no_main]

use std::cell::RefCell;

use pmishim::backend::Keys;
use pmishim::backend::keyed::{Keyed, Store};
use pmishim::model::error::Result;
use pmishim::protocol::wire1::{self as wire, Message};

struct Replies<'a>(RefCell<&'a [u8]>);

impl Store for Replies<'_> {
    fn key_room(&self) -> usize {
        63
    }

    fn value_room(&self, _: &[u8]) -> usize {
        1023
    }

    fn carries(&self, _: u8) -> bool {
        true
    }

    fn put(&self, _: &[u8], _: &[u8]) -> Result<()> {
        Ok(())
    }

    fn get(&self, _: &[u8]) -> Result<Option<Vec<u8>>> {
        let reply = wire::read_line(&mut *self.0.borrow_mut(), 256).ok().flatten().map(Message);
        Ok(reply
            .filter(|reply| reply.number("rc").unwrap_or(0) == 0)
            .and_then(|reply| reply.value().map(Vec::from)))
    }
}

libfuzzer_sys::fuzz_target!(|replies: &[u8]| {
    _ = Keyed::new(Replies(RefCell::new(replies)), 0, Default::default()).get(b"PMI_key", 3);
});

//! All that it takes to reach one agent: where it listens, and the secret that it asks for.

use std::fmt;
use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use blake2::{Blake2s256, Digest};
use serde::{Deserialize, Serialize};

use crate::model::error::{Error, Result};
use crate::sys::process;

/// So many still fit a published port.
const MOST_ADDRESSES: usize = 16;

/// The key of a link's handshake.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Secret {
    pub key: [u8; 32],
    /// Sent in the clear, so that an agent knows which of its secrets is meant. It tells nothing of the key.
    pub tag: [u8; 16],
}

impl Secret {
    pub fn random() -> io::Result<Self> {
        let mut secret = Self { key: [0; 32], tag: [0; 16] };
        getrandom::fill(&mut secret.key).and(getrandom::fill(&mut secret.tag)).map_err(io::Error::other)?;
        Ok(secret)
    }

    /// Agents of one job with different user keys get the same tag, and so can tell the user what is wrong.
    pub fn of_job(job: &[u8], user_key: &[u8]) -> Self {
        let job_hash = Blake2s256::digest(job);
        let key = Blake2s256::new().chain_update(job_hash).chain_update(user_key).finalize().into();
        Self { key, tag: *job_hash.first_chunk().expect("the hash is longer than a tag") }
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Secret")
    }
}

/// Its fields must never change, or agents of two versions could not even refuse each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    /// Only for messages.
    pub host: String,
    pub addresses: Vec<IpAddr>,
    pub port: u16,
    pub secret: Secret,
}

impl Card {
    /// Nobody can tell which interface another node reaches, so it lists them all.
    pub fn of_this_host(port: u16) -> io::Result<Self> {
        let mut addresses = Vec::new();
        for interface in if_addrs::get_if_addrs()? {
            if interface.is_oper_up() && !interface.is_loopback() && !interface.is_link_local() {
                addresses.push(interface.ip());
            }
        }
        addresses.truncate(MOST_ADDRESSES);
        if addresses.is_empty() {
            addresses.push(Ipv4Addr::LOCALHOST.into());
        }
        Ok(Self { host: process::hostname(), addresses, port, secret: Secret::random()? })
    }

    pub fn socket_addresses(&self) -> Vec<SocketAddr> {
        self.addresses.iter().map(|&address| SocketAddr::new(address, self.port)).collect()
    }

    /// In characters that every launcher can carry.
    pub fn to_text(&self) -> Vec<u8> {
        hex::encode(postcard::to_stdvec(self).expect("a card can be serialised")).into_bytes()
    }

    pub fn from_text(text: &[u8]) -> Result<Self> {
        let damaged = || Error::failed("the launcher has damaged an agent's address");
        postcard::from_bytes(&hex::decode(text).map_err(|_| damaged())?).map_err(|_| damaged())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_longest_card_fits_a_request_of_slurms_and_shows_no_secret() {
        let addresses = vec!["2001:db8::1".parse().unwrap(); MOST_ADDRESSES];
        let secret = Secret { key: [77; 32], tag: [0; 16] };
        let card = Card { host: "h".repeat(64), addresses, port: u16::MAX, secret };
        assert!(card.to_text().len() < 880 && !format!("{card:?}").contains("77"));
        assert_eq!(Card::from_text(&card.to_text()).unwrap(), card);
        assert!(Card::from_text(&card.to_text()[..100]).is_err());
    }
}

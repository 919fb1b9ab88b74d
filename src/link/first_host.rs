//! How agents meet where the launcher tells only the first host: at ports that follow from the job's name, and
//! with a key that only the user has.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, ToSocketAddrs};
use std::ops::RangeInclusive;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use super::Secret;
use crate::launcher;
use crate::model::error::{Error, Result};
use crate::model::text::{quoted, stable_hash};
use crate::settings::KEY_VARIABLE;
use crate::sys::process;

/// Below the ports that Linux gives to outgoing connections, and below torch's and Kubernetes' own.
const DEFAULT_PORTS: RangeInclusive<u16> = 21000..=28999;
/// Some may be taken.
const PORTS_TRIED: u32 = 8;
/// Whoever sees a handshake can try keys against it at leisure.
const SHORTEST_KEY: usize = 16;
const LONGEST_KEY: u64 = 4096;

pub const KEY_ADVICE: &str = "Give every node the same ~/.config/pmishim/key, as a shared home folder does, or set \
    PMISHIM_KEY to the same secret for every rank";

/// The first agent listens on the first of these that is free. `allowed` is `PMISHIM_PORTS`.
pub fn ports(job: &[u8], allowed: Option<&RangeInclusive<u16>>) -> Vec<u16> {
    let allowed = allowed.unwrap_or(&DEFAULT_PORTS);
    let count = u32::from(allowed.end() - allowed.start()) + 1;
    let first = (stable_hash(job) % u128::from(count)) as u32;
    (0..PORTS_TRIED.min(count)).map(|index| allowed.start() + ((first + index) % count) as u16).collect()
}

/// Asks the resolver, which may take long.
pub fn addresses(host: &str, ports: &[u16]) -> io::Result<Vec<SocketAddr>> {
    let mut addresses = Vec::new();
    for mut address in (host.trim_matches(['[', ']']), 0).to_socket_addrs()? {
        for &port in ports {
            address.set_port(port);
            addresses.push(address);
        }
    }
    Ok(addresses)
}

/// Reads the home folder, which may take long.
pub fn secret(job: &[u8]) -> Result<Secret> {
    let key = match launcher::variable(KEY_VARIABLE).filter(|key| !key.trim().is_empty()) {
        Some(key) => checked(&key).map_err(|error| Error::failed(format!("{KEY_VARIABLE} {error}"))),
        None => key_from_file(),
    };
    Ok(Secret::of_job(job, key.map_err(|error| error.with_advice(KEY_ADVICE))?.as_bytes()))
}

fn key_from_file() -> Result<String> {
    let path = key_file().ok_or_else(|| Error::failed("there is no home folder for the user's key"))?;
    read_or_make(&path).map_err(|error| {
        Error::failed(format!("cannot use the key {}: {error}", quoted(path.as_os_str().as_encoded_bytes())))
    })
}

fn key_file() -> Option<PathBuf> {
    let folder = match std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from) {
        Some(folder) if folder.is_absolute() => folder,
        _ => std::env::home_dir()?.join(".config"),
    };
    Some(folder.join("pmishim/key"))
}

fn read_or_make(path: &Path) -> io::Result<String> {
    if !path.try_exists()? {
        make(path)?;
    }
    let status = fs::metadata(path)?;
    if !status.is_file() || status.len() > LONGEST_KEY {
        return Err(io::Error::other(format!("it is no file of at most {LONGEST_KEY} bytes")));
    }
    if status.uid() != process::user_id() || status.mode() & 0o077 != 0 {
        return Err(io::Error::other("it must be this user's, and closed to all others (chmod 600)"));
    }
    let mut text = String::new();
    File::open(path)?.read_to_string(&mut text)?;
    checked(&text).map_err(|error| io::Error::other(format!("it {error}")))
}

/// Many nodes may do this at once in one folder. One wins, and none sees part of a key.
fn make(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{}", hex::encode(Secret::random()?.key))?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(failure) if failure.error.kind() != io::ErrorKind::AlreadyExists => Err(failure.error),
        _ => Ok(()),
    }
}

/// A copy that an editor or a shell has made is the same key.
fn checked(text: &str) -> io::Result<String> {
    let key = text.trim_start_matches('\u{feff}').trim();
    if key.len() < SHORTEST_KEY {
        return Err(io::Error::other(format!("has fewer than {SHORTEST_KEY} characters")));
    }
    Ok(key.to_owned())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_jobs_ports_are_distinct_and_allowed() {
        assert_eq!(ports(b"job", Some(&(65535..=65535))), [65535]);
        for (allowed, count) in [(5000..=5002, 3), (1..=65535, 8)] {
            let mut found = ports(b"job", Some(&allowed));
            found.retain(|port| allowed.contains(port));
            assert_eq!(std::collections::BTreeSet::from_iter(found).len(), count);
        }
        assert_ne!(ports(b"job", None), ports(b"other", None));
    }

    #[test]
    fn nodes_that_make_the_key_at_once_get_the_same() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("config/pmishim/key");
        let keys: Vec<String> = std::thread::scope(|scope| {
            let threads = [(); 8].map(|()| scope.spawn(|| read_or_make(&path).unwrap()));
            threads.map(|thread| thread.join().unwrap()).into()
        });
        assert!(keys.iter().all(|key| key.len() == 64 && *key == keys[0]));
        assert_eq!(path.parent().unwrap().read_dir().unwrap().count(), 1);
    }

    #[test]
    fn a_key_is_read_as_people_save_it_or_refused_with_the_cause() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let read = |content: &[u8]| {
            fs::write(file.path(), content).unwrap();
            read_or_make(file.path()).map_err(|error| error.to_string())
        };
        for content in ["0123456789abcdef", "\u{feff}0123456789abcdef\r\n", "\n 0123456789abcdef \n\n"] {
            assert_eq!(read(content.as_bytes()).unwrap(), "0123456789abcdef");
        }
        assert_eq!(read(b"short\n").unwrap_err(), "it has fewer than 16 characters");
        assert!(read(b"\xff\xfe0\x001\x00").unwrap_err().contains("UTF-8"));
        assert!(read(&[b'k'; 5000]).unwrap_err().contains("at most 4096 bytes"));
        fs::set_permissions(file.path(), PermissionsExt::from_mode(0o640)).unwrap();
        assert!(read(b"0123456789abcdef").unwrap_err().contains("chmod 600"));
    }
}

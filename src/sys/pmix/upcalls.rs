//! The functions that libpmix's server calls in its host. They run on libpmix's thread, so each only
//! copies its arguments and hands them on.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::slice;
use std::sync::OnceLock;
use std::time::Duration;

use super::arguments::{Application, Peer, Published};
use super::group_data::Packer;
use super::replies::{
    DataCallback, DataReply, InfoCallback, InfoReply, LookupCallback, LookupReply, Reply, SpawnReply,
    StatusCallback, StatusReply,
};
use super::types::{self, Datum, Info, Proc, Value};
use crate::sys::c_text::until_nul;

/// What a client wants. The ranks of a list are as it gave them, wildcards included.
pub enum Upcall {
    Connected {
        rank: u32,
    },
    Finalized {
        rank: u32,
    },
    /// The client waits for an answer that never comes.
    Abort {
        rank: u32,
        code: i32,
        message: Vec<u8>,
    },
    /// All of this node's members have arrived. `data` is theirs, if the fence collects.
    Fence {
        ranks: Vec<u32>,
        data: Option<Vec<u8>>,
        /// If not, libpmix has dropped a member that hung up.
        is_whole: bool,
        reply: DataReply,
    },
    /// The same for a fence of several jobs, which does not collect.
    FenceOfJobs {
        peers: Vec<Peer>,
        reply: DataReply,
    },
    /// The same for a connect or a disconnect.
    Connect {
        peers: Vec<Peer>,
        reply: StatusReply,
    },
    /// No fence has brought the data of a rank on another node.
    Get {
        peer: Peer,
        reply: DataReply,
    },
    Publish {
        rank: u32,
        entries: Vec<Published>,
        is_for_one_reader: bool,
        reply: StatusReply,
    },
    Lookup {
        rank: u32,
        keys: Vec<Vec<u8>>,
        /// How long to wait for keys that are not published yet.
        wait: Duration,
        reply: LookupReply,
    },
    Unpublish {
        rank: u32,
        keys: Vec<Vec<u8>>,
        reply: StatusReply,
    },
    Spawn {
        rank: u32,
        applications: Vec<Application>,
        reply: SpawnReply,
    },
    /// All of this node's members of a new group have arrived.
    Group {
        name: Vec<u8>,
        ranks: Vec<u32>,
        /// What they have brought, for [`Server::unpack_group_data`](super::Server::unpack_group_data).
        data: Vec<u8>,
        reply: InfoReply,
    },
}

pub(super) struct Host {
    pub namespace: Vec<u8>,
    pub handle: Box<dyn Fn(Upcall) + Send + Sync>,
    pub packer: Packer,
}

/// A process can be only one server.
pub(super) static HOST: OnceLock<Host> = OnceLock::new();

pub(super) fn hand_on(upcall: Upcall) -> c_int {
    let Some(host) = HOST.get() else { return types::ERR_INIT };
    (host.handle)(upcall);
    types::SUCCESS
}

/// An array that libpmix passes, which may be NULL if it is empty.
#[repr(transparent)]
pub(super) struct Array<T>(pub *const T);

impl<T> Array<T> {
    /// # Safety
    /// `count` must be the length that came with it.
    pub unsafe fn items(&self, count: usize) -> &[T] {
        // SAFETY: the caller's promise.
        if self.0.is_null() { &[] } else { unsafe { slice::from_raw_parts(self.0, count) } }
    }
}

/// `None` if one of them is of another job.
fn ranks_of(procs: &[Proc]) -> Option<Vec<u32>> {
    let mut ranks = Vec::new();
    for proc in procs {
        if until_nul(&proc.nspace) != HOST.get()?.namespace {
            return None;
        }
        ranks.push(proc.rank);
    }
    Some(ranks)
}

/// # Safety
/// `text` must be NULL or a C string.
pub(super) unsafe fn copy_bytes(text: *const c_char) -> Vec<u8> {
    // SAFETY: the caller's promise.
    if text.is_null() { Vec::new() } else { unsafe { CStr::from_ptr(text) }.to_bytes().to_vec() }
}

/// # Safety
/// `list` must be NULL, or C strings that end with NULL.
pub(super) unsafe fn copy_list(mut list: *const *const c_char) -> Vec<Vec<u8>> {
    let mut texts = Vec::new();
    // SAFETY: the caller's promise.
    unsafe {
        while !list.is_null() && !(*list).is_null() {
            texts.push(copy_bytes(*list));
            list = list.add(1);
        }
    }
    texts
}

pub(super) extern "C" fn client_connected(proc: &Proc) -> c_int {
    hand_on(Upcall::Connected { rank: proc.rank });
    types::OPERATION_SUCCEEDED
}

pub(super) extern "C" fn client_finalized(proc: &Proc) -> c_int {
    hand_on(Upcall::Finalized { rank: proc.rank });
    types::OPERATION_SUCCEEDED
}

pub(super) unsafe extern "C" fn abort(
    proc: &Proc,
    _: *mut c_void,
    code: c_int,
    message: *const c_char,
) -> c_int {
    // SAFETY: libpmix passes NULL or a C string.
    hand_on(Upcall::Abort { rank: proc.rank, code, message: unsafe { copy_bytes(message) } })
}

pub(super) unsafe extern "C" fn fence(
    procs: Array<Proc>,
    proc_count: usize,
    infos: Array<Info>,
    info_count: usize,
    blob: Array<u8>,
    size: usize,
    callback: DataCallback,
    state: *mut c_void,
) -> c_int {
    // SAFETY: each array came with its length.
    let (procs, infos, bytes) =
        unsafe { (procs.items(proc_count), infos.items(info_count), blob.items(size)) };
    let mut data = None;
    let mut is_whole = true;
    for info in infos {
        // SAFETY: libpmix has filled the value.
        let is_zero = || unsafe { Value::copy(&info.value) } == Datum::Number(0);
        match until_nul(&info.key) {
            b"pmix.collect" if !is_zero() => data = Some(bytes.to_vec()),
            b"pmix.loc.col.st" => is_whole = is_zero(),
            _ => {}
        }
    }
    let reply = Reply { callback, state };
    let upcall = match ranks_of(procs) {
        Some(ranks) => Upcall::Fence { ranks, data, is_whole, reply },
        None if data.is_none() => Upcall::FenceOfJobs { peers: procs.iter().map(Peer::of).collect(), reply },
        None => return types::ERR_NOT_SUPPORTED,
    };
    // SAFETY: the blob comes from malloc, and is the host's once it accepts the fence.
    unsafe { libc::free(blob.0.cast_mut().cast()) };
    hand_on(upcall)
}

pub(super) extern "C" fn direct_modex(
    proc: &Proc,
    _: Array<Info>,
    _: usize,
    callback: DataCallback,
    state: *mut c_void,
) -> c_int {
    hand_on(Upcall::Get { peer: Peer::of(proc), reply: Reply { callback, state } })
}

pub(super) unsafe extern "C" fn publish(
    proc: &Proc,
    infos: Array<Info>,
    count: usize,
    callback: StatusCallback,
    state: *mut c_void,
) -> c_int {
    let mut entries = Vec::new();
    let mut is_for_one_reader = false;
    // SAFETY: the array came with its length.
    for info in unsafe { infos.items(count) } {
        let key = until_nul(&info.key);
        // SAFETY: libpmix has filled the value.
        match unsafe { Value::copy(&info.value) } {
            Datum::Number(types::PERSIST_FIRST_READ) if key == b"pmix.persist" => is_for_one_reader = true,
            _ if key.starts_with(b"pmix.") => {}
            Datum::Bytes(value) => entries.push(Published {
                key: key.to_vec(),
                value,
                is_text: info.value.kind == types::STRING,
            }),
            _ => return types::ERR_NOT_SUPPORTED,
        }
    }
    hand_on(Upcall::Publish { rank: proc.rank, entries, is_for_one_reader, reply: Reply { callback, state } })
}

pub(super) unsafe extern "C" fn lookup(
    proc: &Proc,
    keys: *const *const c_char,
    infos: Array<Info>,
    count: usize,
    callback: LookupCallback,
    state: *mut c_void,
) -> c_int {
    // SAFETY: libpmix passes such a list.
    let keys = unsafe { copy_list(keys) };
    if keys.iter().any(|key| key.len() > 511) {
        return types::ERR_BAD_PARAM;
    }
    let (mut waits, mut limit) = (false, Duration::MAX);
    // SAFETY: the array came with its length.
    for info in unsafe { infos.items(count) } {
        // SAFETY: libpmix has filled the value.
        match (until_nul(&info.key), unsafe { Value::copy(&info.value) }) {
            // It is a flag for some clients, and for others a count of keys, where 0 means all.
            (b"pmix.wait", value) => waits = info.value.kind != types::BOOL || value != Datum::Number(0),
            (b"pmix.timeout", Datum::Number(seconds @ 1..)) => limit = Duration::from_secs(seconds as u64),
            _ => {}
        }
    }
    let wait = if waits { limit } else { Duration::ZERO };
    hand_on(Upcall::Lookup { rank: proc.rank, keys, wait, reply: Reply { callback, state } })
}

pub(super) unsafe extern "C" fn unpublish(
    proc: &Proc,
    keys: *const *const c_char,
    _: Array<Info>,
    _: usize,
    callback: StatusCallback,
    state: *mut c_void,
) -> c_int {
    // SAFETY: libpmix passes such a list.
    let keys = unsafe { copy_list(keys) };
    // That would mean all of them.
    if keys.is_empty() {
        return types::ERR_NOT_SUPPORTED;
    }
    hand_on(Upcall::Unpublish { rank: proc.rank, keys, reply: Reply { callback, state } })
}

/// libpmix removes the files that a client registers for that only if its host has this function.
pub(super) extern "C" fn job_control() -> c_int {
    types::ERR_NOT_SUPPORTED
}

pub(super) unsafe extern "C" fn group(
    operation: c_int,
    name: *const c_char,
    procs: Array<Proc>,
    proc_count: usize,
    infos: Array<Info>,
    info_count: usize,
    callback: InfoCallback,
    state: *mut c_void,
) -> c_int {
    const CONSTRUCT: c_int = 0;
    if operation != CONSTRUCT {
        // We keep nothing of a group. Given any other answer, libpmix 5.0.8 asks twice about a group within
        // the node, and then frees its state twice: see pmix_server_grpdestruct.
        return types::OPERATION_SUCCEEDED;
    }
    // SAFETY: the name is a C string, and the array came with its length.
    let (name, procs) = unsafe { (copy_bytes(name), procs.items(proc_count)) };
    let Some(ranks) = ranks_of(procs) else { return types::ERR_NOT_SUPPORTED };
    // SAFETY: the array came with its length, and libpmix has filled it.
    let Some(Ok(data)) = HOST.get().map(|host| unsafe { host.packer.pack(infos.items(info_count)) }) else {
        return types::ERROR;
    };
    hand_on(Upcall::Group { name, ranks, data, reply: Reply { callback, state } })
}

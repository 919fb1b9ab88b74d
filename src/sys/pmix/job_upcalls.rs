//! The [upcalls](super::upcalls) that concern other jobs: starting one, meeting it, and asking which there are.

use std::ffi::{c_int, c_void};

use super::InfoList;
use super::arguments::{Application, Peer};
use super::replies::{InfoCallback, InfoReply, Reply, SpawnCallback, StatusCallback};
use super::types::{self, App, Datum, Info, Proc, Query, Value};
use super::upcalls::{Array, HOST, Upcall, copy_bytes, copy_list, hand_on};
use crate::model::job::{Pairs, Program};
use crate::sys::c_text::until_nul;

/// Also for a disconnect, which is only a barrier too.
pub(super) unsafe extern "C" fn connect(
    procs: Array<Proc>,
    count: usize,
    _: Array<Info>,
    _: usize,
    callback: StatusCallback,
    state: *mut c_void,
) -> c_int {
    // SAFETY: the array came with its length.
    let peers = unsafe { procs.items(count) }.iter().map(Peer::of).collect();
    hand_on(Upcall::Connect { peers, reply: Reply { callback, state } })
}

pub(super) unsafe extern "C" fn spawn(
    proc: &Proc,
    job_infos: Array<Info>,
    info_count: usize,
    apps: Array<App>,
    app_count: usize,
    callback: SpawnCallback,
    state: *mut c_void,
) -> c_int {
    let mut applications = Vec::new();
    // SAFETY: each array came with its length, and libpmix has filled the apps' strings, lists and infos.
    unsafe {
        for app in apps.items(app_count) {
            let mut info = texts_in(job_infos.items(info_count));
            info.extend(texts_in(Array(app.info.cast::<Info>()).items(app.ninfo)));
            let program = Program {
                command: copy_bytes(app.cmd),
                arguments: copy_list(app.argv).into_iter().skip(1).collect(),
                processes: app.maxprocs.max(0) as u32,
                info,
            };
            applications.push(Application {
                program,
                variables: copy_list(app.env),
                directory: copy_bytes(app.cwd),
            });
        }
    }
    hand_on(Upcall::Spawn { rank: proc.rank, applications, reply: Reply { callback, state } })
}

pub(super) unsafe extern "C" fn query(
    _: &Proc,
    queries: Array<Query>,
    count: usize,
    callback: InfoCallback,
    state: *mut c_void,
) -> c_int {
    let Some(host) = HOST.get() else { return types::ERR_INIT };
    let mut answers = InfoList::default();
    // SAFETY: the array came with its length, and the keys of each query end with NULL.
    for key in unsafe { queries.items(count).iter().flat_map(|query| copy_list(query.keys)) } {
        // Only Open MPI's own launcher can define process sets.
        match &key[..] {
            b"pmix.qry.psetnum" => answers.size("pmix.qry.psetnum", 0),
            b"pmix.qry.psets" => answers.text("pmix.qry.psets", ""),
            b"pmix.qry.ns" => answers.text("pmix.qry.ns", &host.namespace),
            _ => {}
        }
    }
    let status = if answers.as_slice().is_empty() { types::ERR_NOT_FOUND } else { types::SUCCESS };
    InfoReply { callback, state }.send(status, answers);
    types::SUCCESS
}

/// # Safety
/// libpmix must have filled the values.
unsafe fn texts_in(infos: &[Info]) -> Pairs {
    let mut texts = Vec::new();
    for info in infos {
        // SAFETY: the caller's promise.
        if let (types::STRING, Datum::Bytes(text)) = (info.value.kind, unsafe { Value::copy(&info.value) }) {
            texts.push((until_nul(&info.key).to_vec(), text));
        }
    }
    texts
}

//! What every front end and back end shares: the joined job, its limits, and its operations.

mod attributes;
mod kvs;
mod lifecycle;
mod peers;
mod spaces;
mod store;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::{RwLock, RwLockReadGuard};

use self::attributes::Node;
use self::kvs::Kvs;
pub use self::lifecycle::{abort, current, finalize, init, traced_abort, value_max};
pub use self::spaces::Space;
use self::spaces::Spaces;
use crate::backend::select::Chosen;
use crate::backend::{Backend, Job, Pairs, Program};
use crate::model::error::{Error, Result, Status};
use crate::model::layout::MAPPING_KEY;
use crate::model::text::quoted;
use crate::observe::call::Call;
use crate::observe::watchdog::{Scope, Wait, Watch};
use crate::settings as config;

/// Limits count the NUL.
pub const KEY_MAX: usize = 256;
/// `PMI_Lookup_name` has no length, and this is what its callers provide.
pub const PORT_MAX: usize = 1024;

const LAUNCHER_IS_SILENT: &str = "The launcher's daemon on this node does not answer, or it waits for \
    another node's. Check that they are running and not overloaded";

pub struct Session {
    pub chosen: Chosen,
    pub job: Job,
    pub value_max: usize,
    kvs: Kvs,
    spaces: Spaces,
    placement: OnceLock<Result<Placement>>,
    node: OnceLock<Node>,
    /// Read-locked by each call into the back end, so that finalize waits for them.
    in_use: RwLock<()>,
    closing: AtomicBool,
}

/// What is kept of the layout.
struct Placement {
    /// `None` if it is unknown or too long.
    mapping: Option<String>,
    neighbours: Option<Vec<u32>>,
}

/// The ranks that a barrier is among.
pub enum Group {
    World,
    Alone,
    Node,
    Ranks(Vec<u32>),
}

impl Session {
    fn new(chosen: Chosen) -> Result<Self> {
        let job = chosen.backend.job().clone();
        Ok(Self {
            kvs: Kvs::new(&*chosen.backend)?,
            spaces: Spaces::new(&job.name),
            value_max: config::get().value_max,
            placement: OnceLock::new(),
            node: OnceLock::new(),
            in_use: RwLock::new(()),
            closing: AtomicBool::new(false),
            job,
            chosen,
        })
    }

    fn backend(&self) -> &dyn Backend {
        &*self.chosen.backend
    }

    fn watch(&self, call: &Call<'_>, detail: String, scope: Scope, advice: &'static str) -> Watch {
        let job = Some(Arc::new(peers::Peers(self.chosen.backend.clone())) as _);
        call.blocking(Wait { detail, backend: self.chosen.kind.name(), scope, advice, job })
    }

    /// Keeps finalize out while the result is held.
    fn hold(&self) -> Result<RwLockReadGuard<'_, ()>> {
        let held = self.in_use.read_recursive();
        if self.closing.load(Ordering::Relaxed) { Err(lifecycle::not_initialized()) } else { Ok(held) }
    }

    /// Runs a request that only this node's part of the launcher has to answer.
    fn ask<T>(
        &self,
        call: &Call<'_>,
        detail: String,
        request: impl FnOnce(&dyn Backend) -> Result<T>,
    ) -> Result<T> {
        let (_held, watch) = (self.hold()?, self.watch(call, detail, Scope::Node, LAUNCHER_IS_SILENT));
        let result = request(self.backend());
        watch.end(result.is_ok());
        result
    }

    fn close(&self, call: &Call<'_>) -> Result<()> {
        let advice = "Another thread may still be in a PMI call, or the launcher is waiting for other \
            ranks to finalize";
        let watch = self.watch(call, String::new(), Scope::Job, advice);
        self.closing.store(true, Ordering::Relaxed);
        let _alone = self.in_use.write();
        self.leave_node();
        let result = self.backend().finalize();
        watch.end(result.is_ok());
        result
    }

    /// Ends the job with `code`, and prints nothing.
    pub fn end_job(&self, code: i32, message: &[u8]) -> ! {
        self.node.get().into_iter().for_each(Node::discard);
        lifecycle::end_job(self.chosen.backend.clone(), code, message)
    }

    pub fn put(&self, space: &Space, key: &[u8], value: &[u8]) -> Result<()> {
        self.check_pair(key, value)?;
        self.kvs.put(&space.qualify(key), value)?;
        self.note_key(space, key)
    }

    fn check_pair(&self, key: &[u8], value: &[u8]) -> Result<()> {
        check_key(key)?;
        check_length("value", value, self.value_max, Status::InvalidValLength)
    }

    /// Gives `answer` the value of `key`, which rank `hint` may have put.
    #[inline]
    pub fn get<T>(
        &self,
        call: &Call<'_>,
        space: &Space,
        key: &[u8],
        hint: Option<u32>,
        answer: impl FnOnce(&[u8]) -> Result<T>,
    ) -> Result<T> {
        check_key(key)?;
        let answer = |value: Option<&[u8]>| {
            answer(value.ok_or(Error::quiet(Status::InvalidKey, "no rank has put this key"))?)
        };
        match key {
            MAPPING_KEY if space.is_job() => answer(self.mapping(call)?.map(str::as_bytes)),
            // MPICH asks for this after every PMI-2 fence, only to make a barrier of it.
            b"-NONEXIST-KEY" => answer(None),
            _ => self.look_up(call, &space.qualify(key), hint, answer),
        }
    }

    #[inline]
    fn look_up<T>(
        &self,
        call: &Call<'_>,
        key: &[u8],
        hint: Option<u32>,
        answer: impl FnOnce(Option<&[u8]>) -> Result<T>,
    ) -> Result<T> {
        self.kvs.known(key, answer).unwrap_or_else(|answer| {
            let detail = format!("for key {}", quoted(crate::sys::until_nul(key)));
            answer(self.ask(call, detail, |backend| self.kvs.fetch(backend, key, hint))?.as_deref())
        })
    }

    pub fn barrier(&self, call: &Call<'_>) -> Result<()> {
        const ADVICE: &str = "Some ranks have not reached it: they are slow to start, have exited, or \
            their node is down. PMISHIM_TRACE_DIR and `pmishim report` name them";
        let _held = self.hold()?;
        self.kvs.barrier(self.backend(), |number| {
            self.watch(call, format!("#{number}"), Scope::Barrier(number), ADVICE)
        })
    }

    pub fn group_barrier(&self, call: &Call<'_>, group: Group, tag: &[u8]) -> Result<()> {
        let mut ranks = match group {
            Group::World => return self.barrier(call),
            Group::Alone => vec![self.job.rank],
            Group::Node => self.neighbours(call)?.to_vec(),
            Group::Ranks(ranks) => ranks,
        };
        ranks.sort_unstable();
        ranks.dedup();
        if !ranks.contains(&self.job.rank) || ranks.last() >= Some(&self.job.size) {
            return Err(Error::quiet(
                Status::InvalidArg,
                "a group must hold the caller, and only ranks of the job",
            ));
        }
        if ranks.len() == self.job.size as usize {
            return self.barrier(call);
        }
        let (_held, watch) = (
            self.hold()?,
            self.watch(
                call,
                format!("with tag {}", quoted(tag)),
                Scope::Node,
                "Some ranks of the group have not reached it",
            ),
        );
        let result = self.kvs.group_barrier(self.backend(), &ranks, tag).unwrap_or_else(|| {
            // MPICH probes with a group of one, and takes a failure for the answer.
            Err(Error {
                loud: ranks.len() > 1,
                ..Error::unsupported(
                    "a barrier among some ranks",
                    "this launcher has only one for the whole job",
                )
            })
        });
        watch.end(result.is_ok());
        result
    }

    /// The values of the ranks before and after this one.
    pub fn ring(&self, call: &Call<'_>, value: &[u8]) -> Result<[Vec<u8>; 2]> {
        let Job { rank, size, .. } = self.job;
        // No user's key begins with a NUL. A fast rank's next ring must not replace this one's value.
        let round = self.kvs.barriers_started();
        let key = |rank: u32| format!("\0ring.{rank}.{round}").into_bytes();
        check_length("value", value, self.value_max, Status::InvalidValLength)?;
        self.kvs.put(&key(rank), value)?;
        self.barrier(call)?;
        let value_of = |rank| {
            let absent = || Error::failed(format!("rank {rank} was in another collective call"));
            self.look_up(call, &key(rank), Some(rank), |value| value.map(<[u8]>::to_vec).ok_or_else(absent))
        };
        Ok([value_of((rank + size - 1) % size)?, value_of((rank + 1) % size)?])
    }

    fn placement(&self, call: &Call<'_>) -> Result<&Placement> {
        let find = |backend: &dyn Backend| {
            let layout = backend.layout()?;
            let mapping = layout
                .as_ref()
                .map(|layout| layout.mapping())
                .filter(|mapping| mapping.len() < self.value_max);
            if mapping.is_none() {
                log::info!(
                    "PMI_process_mapping is reported absent: it is longer than a value may be, or the \
                     launcher gives none"
                );
            }
            Ok(Placement {
                mapping,
                neighbours: backend.neighbours().or_else(|| Some(layout?.neighbours(self.job.rank))),
            })
        };
        self.placement
            .get_or_init(|| self.ask(call, "for the layout".into(), find))
            .as_ref()
            .map_err(Error::clone)
    }

    pub fn mapping(&self, call: &Call<'_>) -> Result<Option<&str>> {
        Ok(self.placement(call)?.mapping.as_deref())
    }

    /// The ranks on this node, in order.
    pub fn neighbours(&self, call: &Call<'_>) -> Result<&[u32]> {
        self.node(call)?
            .ranks
            .as_deref()
            .ok_or_else(|| Error::unsupported("the clique", "the launcher does not say where ranks run"))
    }

    pub fn publish(&self, call: &Call<'_>, service: &[u8], port: &[u8]) -> Result<()> {
        check_length("port", port, PORT_MAX, Status::InvalidValLength)?;
        self.ask(call, name_service(service)?, |backend| backend.publish(service, port))
    }

    pub fn unpublish(&self, call: &Call<'_>, service: &[u8]) -> Result<()> {
        self.ask(call, name_service(service)?, |backend| backend.unpublish(service))
    }

    pub fn lookup(&self, call: &Call<'_>, service: &[u8]) -> Result<Vec<u8>> {
        self.ask(call, name_service(service)?, |backend| backend.lookup(service))
    }

    pub fn spawn(&self, call: &Call<'_>, programs: &[Program], preput: &Pairs) -> Result<()> {
        preput.iter().try_for_each(|(key, value)| self.check_pair(key, value))?;
        if programs.iter().any(|program| program.command.is_empty() || program.processes == 0) {
            return Err(Error::quiet(
                Status::InvalidArg,
                "each program needs a command and at least one process",
            ));
        }
        self.ask(call, String::new(), |backend| backend.spawn(programs, preput))
    }
}

fn name_service(service: &[u8]) -> Result<String> {
    if service.is_empty() {
        return Err(Error::quiet(Status::InvalidArg, "the service's name is empty"));
    }
    Ok(format!("for service {}", quoted(service)))
}

#[inline]
fn check_key(key: &[u8]) -> Result<()> {
    if key.is_empty() {
        return Err(Error::quiet(Status::InvalidKey, "the key is empty"));
    }
    check_length("key", key, KEY_MAX, Status::InvalidKeyLength)
}

#[inline]
fn check_length(what: &str, text: &[u8], limit: usize, status: Status) -> Result<()> {
    if text.len() < limit {
        return Ok(());
    }
    Err(Error::quiet(
        status,
        format!("the {what} takes {} bytes with its NUL, and the limit is {limit}", text.len() + 1),
    ))
}

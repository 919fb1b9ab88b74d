//! What every front and back end shares: the joined job, and one behaviour for its operations.

mod attributes;
mod barriers;
mod collectives;
mod connections;
mod kvs;
pub(crate) mod limits;
mod meeting;
pub(crate) mod names;
mod peers;
mod placement;
mod process;
mod spaces;
mod spawn;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use once_cell::sync::OnceCell;

pub use self::collectives::{missing_contribution, ring_key};
use self::connections::Connections;
pub use self::kvs::Value;
use self::kvs::{Known, Kvs};
use self::meeting::Meetings;
use self::names::Names;
use self::peers::JobHandle;
pub use self::process::Process;
use self::spaces::Spaces;
pub use self::spaces::{Space, alias_of};
use crate::backend::Backend;
use crate::backend::select::Chosen;
use crate::model::error::{Error, Result, Status};
use crate::model::job::Job;
use crate::model::layout::{Layout, MAPPING_KEY};
use crate::model::text::quoted;
use crate::node::Node;
use crate::node::shared_dir::SharedDir;
use crate::observe::Observer;
use crate::observe::advice::LAUNCHER_IS_SILENT;
use crate::observe::call::Call;
use crate::observe::watchdog::{Scope, Wait};

/// A job from init to finalize.
pub struct Session {
    pub job: Job,
    pub value_max: usize,
    pub node: Arc<Node>,
    /// `None` unless `PMISHIM_SHARED_DIR` is set.
    shared_dir: Option<SharedDir>,
    chosen: Chosen,
    handle: Arc<JobHandle>,
    kvs: Kvs,
    spaces: Spaces,
    meetings: Meetings,
    connections: Connections,
    names: Names,
    /// `None` if the launcher does not say.
    layout: OnceCell<Option<Layout>>,
    /// Set while finalize waits for the calls of other threads.
    is_closing: Arc<AtomicBool>,
}

impl Session {
    fn new(chosen: Chosen, observer: &Observer, is_closing: Arc<AtomicBool>) -> Result<Self> {
        let backend = chosen.backend.clone();
        let job = backend.job().clone();
        let layout = OnceCell::new();
        let node = placement::join_node(&*backend, &layout)?;
        Ok(Self {
            value_max: observer.settings.value_max,
            shared_dir: observer.settings.shared_dir.as_ref().map(|root| SharedDir::new(root, &job)),
            handle: Arc::new(JobHandle::new(backend.clone(), node.clone(), observer.identity.clone())),
            meetings: Meetings::new(&observer.settings),
            connections: Connections::default(),
            names: Names::default(),
            kvs: Kvs::new(backend, node.clone())?,
            spaces: Spaces::new(&job.name),
            job,
            node,
            chosen,
            layout,
            is_closing,
        })
    }

    fn backend(&self) -> &dyn Backend {
        &*self.chosen.backend
    }

    pub fn backend_name(&self) -> &'static str {
        self.chosen.name
    }

    /// How many `pmishim run` stand between this process and the launcher.
    pub fn runs_in_between(&self) -> u32 {
        self.backend().runs_in_between()
    }

    pub fn backend_library(&self) -> Option<&Path> {
        self.chosen.file.as_deref()
    }

    /// Describes a wait in this job for the watchdog.
    pub fn wait(&self, detail: String, scope: Scope, advice: &'static str) -> Wait {
        Wait { detail, job: Some(self.handle.clone()), ..Wait::new(self.chosen.name, scope, advice) }
    }

    /// Runs a `request` that only this node's part of the launcher has to answer, under the watchdog's eye.
    fn ask<T>(&self, call: &Call<'_>, detail: String, request: impl FnOnce() -> Result<T>) -> Result<T> {
        let watch = call.blocking(self.wait(detail, Scope::Node, LAUNCHER_IS_SILENT));
        let result = request();
        watch.end(result.is_ok());
        result
    }

    fn close(&self) -> Result<()> {
        if let Some(shared_dir) = &self.shared_dir {
            shared_dir.leave();
        }
        self.node.leave(self.kvs.barriers_completed() > 0);
        self.backend().finalize()
    }

    pub fn put(&self, space: &Space, key: &[u8], value: &[u8]) -> Result<()> {
        self.check_pair(key, value)?;
        self.put_stored(&space.stored_key(key), value)?;
        self.note_key(space, key)
    }

    fn check_pair(&self, key: &[u8], value: &[u8]) -> Result<()> {
        limits::check_key(key)?;
        limits::check_value(value, self.value_max)
    }

    /// The value of `key`, which rank `hint` may have put.
    #[inline]
    pub fn get(&self, call: &Call<'_>, space: &Space, key: &[u8], hint: Option<u32>) -> Result<Value<'_>> {
        limits::check_key(key)?;
        let value = match key {
            MAPPING_KEY if space.is_job() => self.mapping(call)?.map(Value::Copied),
            limits::NONEXISTENT_KEY => None,
            _ => self.get_stored(call, &space.stored_key(key), hint)?,
        };
        value.ok_or_else(absent_key)
    }

    /// Puts a key as the store holds it, with its space in it, and without the limits of the PMI interface.
    pub fn put_stored(&self, key: &[u8], value: &[u8]) -> Result<()> {
        self.kvs.put(key, value)
    }

    /// The counterpart of [`put_stored`](Self::put_stored).
    #[inline]
    pub fn get_stored(&self, call: &Call<'_>, key: &[u8], hint: Option<u32>) -> Result<Option<Value<'_>>> {
        match self.kvs.known(key) {
            Known::Present(value) => Ok(Some(value)),
            Known::Absent => Ok(None),
            Known::Unknown => self.fetch(call, key, hint),
        }
    }

    fn fetch(&self, call: &Call<'_>, key: &[u8], hint: Option<u32>) -> Result<Option<Value<'_>>> {
        let detail = format!("for key {}", quoted(spaces::users_key(key)));
        Ok(self.ask(call, detail, || self.kvs.fetch(key, hint))?.map(Value::Copied))
    }

    /// Every key as the store holds it, some perhaps twice.
    pub fn stored_keys(&self, call: &Call<'_>) -> Result<Vec<Vec<u8>>> {
        self.ask(call, "for every key".into(), || self.kvs.keys())
    }

    /// Whether [`stored_keys`](Self::stored_keys) is known to work.
    pub fn lists_every_key(&self) -> bool {
        self.kvs.lists_every_key()
    }

    /// If not, a key that is reported absent may be there at the next try.
    pub fn is_sure_of_absence(&self) -> bool {
        self.kvs.is_sure_of_absence()
    }
}

pub fn absent_key() -> Error {
    Error::quiet(Status::InvalidKey, "no rank has put this key")
}

fn not_initialized() -> Error {
    Error::quiet(Status::Init, "PMI is not initialized")
}

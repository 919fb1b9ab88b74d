//! The calls that `check` makes into the library. They are traced and watched like a C program's.

use std::path::PathBuf;
use std::sync::Arc;

use pmishim::model::error::Result;
use pmishim::model::layout::Layout;
use pmishim::observe::call;
use pmishim::session::{self, Session, Space};

pub struct Pmi {
    session: Arc<Session>,
}

impl Pmi {
    pub fn init() -> Result<Self> {
        let session = call::run("PMI_Init", &[], session::init)?;
        Ok(Self { session })
    }

    pub fn rank(&self) -> u32 {
        self.session.job.rank
    }

    pub fn size(&self) -> u32 {
        self.session.job.size
    }

    /// In bytes, without the NUL.
    pub fn longest_value(&self) -> usize {
        self.session.value_max - 1
    }

    pub fn backend_name(&self) -> &'static str {
        self.session.chosen.kind.name()
    }

    pub fn backend_library(&self) -> Option<PathBuf> {
        self.session.chosen.file.clone()
    }

    pub fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        call::run("PMI_KVS_Put", &[("key", key.into()), ("value", value.into())], |_| {
            self.session.put(&Space::JOB, key.as_bytes(), value)
        })
    }

    pub fn get(&self, key: &str) -> Result<Vec<u8>> {
        call::run("PMI_KVS_Get", &[("key", key.into())], |call| {
            self.session.get(call, &Space::JOB, key.as_bytes(), None, |value| Ok(value.to_vec()))
        })
    }

    pub fn barrier(&self) -> Result<()> {
        call::run("PMI_Barrier", &[], |call| self.session.barrier(call))
    }

    /// Where the launcher says that the ranks are.
    pub fn layout(&self) -> Option<Layout> {
        match self.get("PMI_process_mapping") {
            Ok(mapping) => Layout::parse(&mapping, self.size()),
            // A mapping that is longer than a value may be is absent, but the back end still has it.
            Err(_) => self.session.chosen.backend.layout().ok()?,
        }
    }

    pub fn finalize(&self) -> Result<()> {
        call::run("PMI_Finalize", &[], session::finalize)
    }

    pub fn abort(&self, message: &str) -> ! {
        session::abort(1, message.as_bytes())
    }
}

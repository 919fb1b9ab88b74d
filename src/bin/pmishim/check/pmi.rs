//! The calls that `check` makes into the library. They are traced and watched like a C program's.

use std::path::{Path, PathBuf};

use pmishim::model::error::Result;
use pmishim::model::job::Job;
use pmishim::model::layout::Layout;
use pmishim::session::{Process, Session, Space};

pub struct Pmi {
    process: Process,
    job: Job,
    backend_name: &'static str,
    backend_library: Option<PathBuf>,
}

impl Pmi {
    pub fn init() -> Result<Self> {
        let process = Process::new(Process::read_settings());
        process.observer.call("PMI_Init", &[], |call| process.init(call))?;
        let session = process.session()?;
        let job = session.job.clone();
        let backend_name = session.backend_name();
        let backend_library = session.backend_library().map(Path::to_owned);
        drop(session);
        Ok(Self { process, job, backend_name, backend_library })
    }

    pub fn rank(&self) -> u32 {
        self.job.rank
    }

    pub fn size(&self) -> u32 {
        self.job.size
    }

    /// In bytes, without the NUL.
    pub fn longest_value(&self) -> usize {
        self.process.observer.settings.value_max - 1
    }

    pub fn backend_name(&self) -> &'static str {
        self.backend_name
    }

    pub fn backend_library(&self) -> Option<PathBuf> {
        self.backend_library.clone()
    }

    pub fn put(&self, key: &str, value: &[u8]) -> Result<()> {
        let args = [("key", key.into()), ("value", value.into())];
        self.process.call("PMI_KVS_Put", &args, |session, _| session.put(&Space::Job, key.as_bytes(), value))
    }

    pub fn get(&self, key: &str) -> Result<Vec<u8>> {
        self.process.call("PMI_KVS_Get", &[("key", key.into())], |session, call| {
            Ok(session.get(call, &Space::Job, key.as_bytes(), None)?.to_vec())
        })
    }

    pub fn barrier(&self) -> Result<()> {
        self.process.call("PMI_Barrier", &[], Session::barrier)
    }

    /// Where the launcher says that the ranks are, also if that is too long for a value.
    pub fn layout(&self) -> Option<Layout> {
        let args = [("key", "PMI_process_mapping".into())];
        self.process.call("PMI_KVS_Get", &args, |session, call| Ok(session.layout(call)?.cloned())).ok()?
    }

    pub fn finalize(&self) -> Result<()> {
        self.process.observer.call("PMI_Finalize", &[], |call| self.process.finalize(call))
    }

    pub fn abort(&self, message: &str) -> ! {
        self.process.abort(1, message.as_bytes())
    }
}

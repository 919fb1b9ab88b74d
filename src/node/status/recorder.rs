//! Keeps this process's own record. Where none can be made, every method does nothing.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;

use super::{Ending, LocalJob, Record, Stage, folders, format, jobs};
use crate::launcher::{self, Place};
use crate::model::job::Job;
use crate::model::ranks::RankSet;
use crate::model::record;
use crate::model::text::short_hash;
use crate::node::Node;
use crate::node::folder::Folder;
use crate::sys::process_id::ProcessId;
use crate::sys::{exit_hook, process, shared_memory, signals};

#[derive(Default)]
pub struct Recorder {
    own: Mutex<Option<OwnRecord>>,
    is_wrapper: AtomicBool,
}

struct OwnRecord {
    folder: Arc<Folder>,
    name: String,
    /// With an exclusive lock, which shows from any PID namespace that this process lives.
    file: File,
    length: usize,
    words: &'static [AtomicU32],
    process: ProcessId,
}

impl OwnRecord {
    fn create(place: Place, is_wrapper: bool) -> io::Result<Self> {
        let host = process::hostname();
        let (folder, name, file) = folders::create_record(&host)?;
        // A reader takes the lock only once there are facts to read.
        _ = file.try_lock();
        let words = match shared_memory::map(&file, format::WORDS) {
            Ok(words) => words,
            Err(error) => {
                folder.remove_if_unused();
                return Err(error);
            }
        };
        let process = ProcessId::of(std::process::id());
        let mut own =
            Self { folder: Arc::new(folder), name, file, length: format::FACTS_OFFSET, words, process };

        let mut facts = vec![("rank", place.rank.to_string()), ("host", host)];
        if let Some(size) = place.size {
            facts.push(("size", size.to_string()));
        }
        if let Some(launch) = launcher::launch_name() {
            facts.push(("launch", launch));
        }
        if is_wrapper {
            facts.push(("wrapper", String::new()));
        } else {
            let command = std::env::args_os().next().unwrap_or_default();
            facts.push(("program", format::process_text(process)));
            facts.push(("command", command.to_string_lossy().into_owned()));
            own.store(format::STAGE, Stage::InInit as u32);
            // For the neighbours, who cannot wait for this process.
            exit_hook::add(|code| {
                words[format::ENDING].store(format::ending_word(Ending::Exited(code)), Ordering::SeqCst)
            });
        }
        // Last, since it makes the file count as a record.
        facts.push(("process", format::process_text(process)));
        own.append(&facts);
        Ok(own)
    }

    fn append(&mut self, facts: &[(&str, impl AsRef<[u8]>)]) {
        let mut bytes = Vec::new();
        for (name, value) in facts {
            _ = record::append(&mut bytes, name.as_bytes(), value.as_ref());
        }
        if signals::without_write_signals(|| self.file.write_all_at(&bytes, self.length as u64)).is_ok() {
            self.length += bytes.len();
        }
    }

    fn store(&self, word: usize, value: u32) {
        self.words[word].store(value, Ordering::SeqCst);
    }
}

impl Recorder {
    /// For `pmishim run`, before init: the record is then about its program.
    pub fn become_wrapper(&self) {
        self.is_wrapper.store(true, Ordering::Relaxed);
    }

    pub fn is_wrapper(&self) -> bool {
        self.is_wrapper.load(Ordering::Relaxed)
    }

    /// Makes a new record, as init begins.
    pub fn open(&self, place: Place) {
        match OwnRecord::create(place, self.is_wrapper()) {
            Ok(own) => *self.own.lock() = Some(own),
            Err(error) => log::info!("this rank keeps no status record: {error}"),
        }
    }

    /// For a back end that knows the node's `ranks` before its init, which may wait for them.
    pub fn expect_neighbours(&self, ranks: &[u32]) {
        self.append(&[("neighbours", ranks_text(ranks))]);
    }

    pub fn joined(&self, job: &Job, backend: &str, node: &Node) {
        // Cray's library may have forked this rank during init.
        let is_inherited = self.own.lock().as_ref().is_some_and(|own| own.process.pid != std::process::id());
        if is_inherited {
            self.open(Place { rank: job.rank, size: Some(job.size) });
        }
        self.append(&[
            ("rank", job.rank.to_string().as_bytes()),
            ("size", job.size.to_string().as_bytes()),
            ("neighbours", ranks_text(node.ranks().unwrap_or_default()).as_bytes()),
            ("session", node.session_number().to_string().as_bytes()),
            ("backend", backend.as_bytes()),
            ("job", &job.name),
        ]);
    }

    pub fn set_stage(&self, stage: Stage) {
        self.store(format::STAGE, stage as u32);
    }

    pub fn reached_barrier(&self, number: u32) {
        self.store(format::BARRIERS_REACHED, number);
    }

    pub fn passed_barrier(&self, number: u32) {
        self.store(format::BARRIERS_PASSED, number);
    }

    pub fn show_call(&self, function: &str, detail: &str, age: Duration) {
        if let Some(own) = &*self.own.lock() {
            format::store_call(own.words, function, detail, SystemTime::now().checked_sub(age));
        }
    }

    pub fn show_no_call(&self) {
        if let Some(own) = &*self.own.lock() {
            format::store_call(own.words, "", "", None);
        }
    }

    /// For `pmishim run`.
    pub fn attached(&self, agents_socket: &str) {
        self.append(&[("agent", agents_socket)]);
    }

    /// For `pmishim run`.
    pub fn program_started(&self, pid: u32, command: &[u8]) {
        self.append(&[
            ("command", command),
            ("program", format::process_text(ProcessId::of(pid)).as_bytes()),
        ]);
    }

    /// For `pmishim run`.
    pub fn program_ended(&self, ending: Ending) {
        self.store(format::ENDING, format::ending_word(ending));
    }

    /// The records of this process's job on this node, its own among them.
    pub fn local_job(&self) -> Option<LocalJob> {
        let (folder, process) = {
            let own = self.own.lock();
            (own.as_ref()?.folder.clone(), own.as_ref()?.process)
        };
        let mut jobs = jobs::jobs_in(&folder);
        let index =
            jobs.iter().rposition(|job| job.records.values().any(|record| record.process == process))?;
        Some(jobs.swap_remove(index))
    }

    pub fn own_record(&self) -> Option<Record> {
        let own = self.own.lock();
        let own = own.as_ref()?;
        format::read(&own.folder.read_file(&own.name).ok()?)
    }

    /// Whether this rank is the first of its node to claim `subject`.
    pub fn claim(&self, subject: &str) -> bool {
        let Some(folder) = self.folder() else { return false };
        match folder.create_new_file(&claim_name(subject)) {
            Ok(_) => true,
            // On a full file system it is better that several speak than none.
            Err(error) => error.kind() == io::ErrorKind::StorageFull,
        }
    }

    fn folder(&self) -> Option<Arc<Folder>> {
        Some(self.own.lock().as_ref()?.folder.clone())
    }

    /// Leaves the record for the node's other ranks to read. The last to close removes them all.
    pub fn close(&self) {
        let Some(own) = self.own.lock().take() else { return };
        format::store_call(own.words, "", "", None);
        own.folder.remove_if_unused();
    }

    /// Takes the record back, since `pmishim run` turns out to keep one for this process.
    pub fn withdraw(&self) {
        let Some(own) = self.own.lock().take() else { return };
        own.folder.remove_file(&own.name);
        own.folder.remove_if_unused();
    }

    /// Removes all the node's records, since the job is being ended. Does not wait for a thread that is stuck.
    pub fn discard(&self) {
        if let Some(own) = self.own.try_lock_for(Duration::from_millis(100))
            && let Some(own) = &*own
        {
            own.folder.remove(&own.name);
        }
    }

    fn append(&self, facts: &[(&str, impl AsRef<[u8]>)]) {
        if let Some(own) = &mut *self.own.lock() {
            own.append(facts);
        }
    }

    fn store(&self, word: usize, value: u32) {
        if let Some(own) = &*self.own.lock() {
            own.store(word, value);
        }
    }
}

fn claim_name(subject: &str) -> String {
    format!("claim.{}", short_hash(subject.as_bytes()))
}

fn ranks_text(ranks: &[u32]) -> String {
    ranks.iter().copied().collect::<RankSet>().to_string()
}

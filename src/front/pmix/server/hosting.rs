//! Loads a libpmix, and makes it the server of the node's ranks.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::LIBRARY_ADVICE;
use super::events::Event;
use super::job::Job;
use crate::front::pmix::channel::Message;
use crate::model::text;
use crate::sys::loader::Library;
use crate::sys::pmix::{InfoList, Server, Upcall, Version};
use crate::sys::queue::Queue;
use crate::sys::{daemon, tcp_peers};

/// Older ones lack groups, which Open MPI 5 needs.
const OLDEST_RELEASE: (u32, u32) = (4, 2);

pub struct Hosting {
    pub server: Server,
    /// Its file and version.
    library: String,
    folder: PathBuf,
    /// As they were registered.
    appnums: BTreeMap<u32, u32>,
}

impl Hosting {
    pub fn start(
        job: &Job,
        candidates: &[&[u8]],
        folder: &Path,
        events: Queue<Event>,
    ) -> Result<Self, String> {
        let log = folder.join("server.log");
        _ = File::create(&log).and_then(|file| daemon::redirect_output(&file));
        let (library, description) = first_usable(candidates)?;
        let mut options = InfoList::default();
        options.text("pmix.srvr.tmpdir", folder.as_os_str().as_bytes());
        options.text("pmix.sys.tmpdir", folder.as_os_str().as_bytes());
        options.text("pmix.srv.nspace", [&job.namespace[..], b".servers"].concat());
        options.rank("pmix.srv.rank", job.own_node);
        options.text("pmix.hname", job.host());
        // libpmix has read the node's topology anyway, and each rank of Open MPI would do so again.
        options.yes("pmix.srvr.share");
        let handle = move |upcall| {
            if let Upcall::Connected { .. } = upcall {
                // Here, since libpmix reads the client's requests as soon as we return.
                tcp_peers::cut_other_users();
            }
            events.push(Event::Upcall(upcall));
        };
        match Server::start(library.keep(), &job.namespace, &options, handle) {
            Ok(server) => {
                Ok(Self { server, library: description, folder: folder.to_owned(), appnums: BTreeMap::new() })
            }
            Err(failure) => {
                let said = text::printable(fs::read_to_string(log).unwrap_or_default().trim());
                Err(format!("{failure} in {description}. {LIBRARY_ADVICE}\n{said}").trim_end().to_owned())
            }
        }
    }

    pub fn register(&mut self, job: &Job, appnums: BTreeMap<u32, u32>) -> Result<(), String> {
        self.appnums = appnums;
        let registered = self.server.register(&job.data(&self.appnums, &self.folder), job.local_ranks());
        registered.map_err(|failure| format!("{failure} in {}", self.library))
    }

    /// The `ready` for a wrapper.
    pub fn welcome(&self, rank: u32, appnum: u32) -> Result<Message, String> {
        let mut ready = Message::new("ready")
            .with("library", &self.library)
            .with("folder", self.folder.as_os_str().as_bytes());
        for variable in self.server.variables(rank).map_err(|failure| failure.to_string())? {
            ready.add("variable", variable);
        }
        match self.appnums.get(&rank) {
            Some(&registered) if registered != appnum => Ok(ready.with(
                "warning",
                format!("this rank started long after its node's others, so PMIx gives it appnum {registered}, not {appnum}"),
            )),
            _ => Ok(ready),
        }
    }
}

fn first_usable(candidates: &[&[u8]]) -> Result<(Library, String), String> {
    let mut problems = String::new();
    for candidate in candidates {
        match open(Path::new(OsStr::from_bytes(candidate))) {
            Ok(found) => return Ok(found),
            Err(problem) => problems += &format!("\n  {problem}"),
        }
    }
    Err(format!("there is no libpmix to serve the program with. {LIBRARY_ADVICE}{problems}"))
}

fn open(path: &Path) -> Result<(Library, String), String> {
    let library = Library::open(path)?;
    let (Some(version), Some(object)) = (Version::of(&library), library.object_of(c"PMIx_server_init"))
    else {
        return Err(format!("{} is not a PMIx library", path.display()));
    };
    let description = format!("{} ({})", object.path.display(), version.text);
    if version.release < OLDEST_RELEASE {
        return Err(format!("{description} is too old"));
    }
    Ok((library, description))
}

//! Loads a libpmix, and makes it the server of the node's ranks.

use std::ffi::{OsString, c_int};
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use super::job::Job;
use super::{Assignment, container_libraries, job_data, variables};
use crate::model::error::{Error, Result, Status};
use crate::model::exit::OWN_FAILURE;
use crate::model::text;
use crate::protocol::agent::{Caller, FromClient, Function, Request, Response, WrapperRequest, has_ended};
use crate::sys::loader::Library;
use crate::sys::pmix::{InfoList, Server, Upcall, Version, types};
use crate::sys::workers::Workers;
use crate::sys::{daemon, resources};

/// Older ones lack groups, which Open MPI 5 needs.
const OLDEST_RELEASE: (u32, u32) = (4, 2);
const LIBRARY_ADVICE: &str = "Set PMISHIM_PMIX_SERVER_LIBRARY to a libpmix of version 4.2 or later";

/// What every upcall is answered with.
pub struct Context {
    pub agent: Arc<Caller>,
    pub job: Job,
    pub server: Server,
    pub generation: u32,
    pub workers: Workers,
}

impl Context {
    pub fn ask_wrapper(&self, rank: u32, function: Function, request: WrapperRequest) -> Result<Response> {
        self.agent.call(rank, function, Request::Wrapper(request))
    }

    /// In the name of `preferred`, or if that has ended, of any rank of the node that has not.
    pub fn call_as_any_rank(
        &self,
        preferred: u32,
        function: &Function,
        request: &Request,
    ) -> Result<Response> {
        for &rank in [preferred].iter().chain(self.job.local_ranks()) {
            match self.agent.call(rank, function.clone(), request.clone()) {
                Err(error) if error == has_ended(rank) => {}
                outcome => return outcome,
            }
        }
        Err(has_ended(preferred))
    }

    /// For an upcall that may wait. The agent limits how many can.
    pub fn in_background(&self, answer: impl FnOnce() + Send + 'static) {
        self.check_started(self.workers.run(answer));
    }

    pub fn check_started(&self, thread: io::Result<()>) {
        if let Err(error) = thread {
            self.end_job(OWN_FAILURE, Error::cannot_start("a thread", &error).to_string());
        }
    }

    pub fn end_job(&self, code: i32, reason: String) {
        _ = self.agent.send(&FromClient::Broken { code, reason });
    }
}

pub fn status_of<T>(result: &Result<T>) -> c_int {
    match result {
        Ok(_) => types::SUCCESS,
        Err(error) if error.status == Status::InvalidKey => types::ERR_NOT_FOUND,
        Err(_) => types::ERROR,
    }
}

/// Returns the server, and its library's file and version.
pub fn start(
    job: &Job,
    assignment: &Assignment,
    folder: &Path,
    handle: impl Fn(Upcall) + Send + Sync + 'static,
) -> Result<(Server, String)> {
    // libpmix removes its own folder's files by names that every generation has.
    let own_folder = folder.join(format!("server.{}", assignment.generation));
    let log = own_folder.join("log");
    // Open MPI 4 has libpmix remove this one, with all that is in it.
    let clients_folder = own_folder.join("clients");
    _ = fs::create_dir(&own_folder).and(fs::create_dir(&clients_folder));
    _ = File::create(&log).or(File::create("/dev/null")).and_then(|file| daemon::redirect_output(&file));

    let (library, description) = first_usable(&assignment.libraries)?;
    let mut options = InfoList::default();
    options.text("pmix.srvr.tmpdir", own_folder.as_os_str().as_bytes());
    options.text("pmix.sys.tmpdir", own_folder.as_os_str().as_bytes());
    options.text("pmix.srv.nspace", variables::server_namespace(&job.namespace));
    options.rank("pmix.srv.rank", 0);
    options.text("pmix.hname", job.host());
    // libpmix has read the node's topology anyway, and each rank of Open MPI would do so again.
    if !assignment.are_clients_isolated {
        options.yes("pmix.srvr.share");
    }
    let server = Server::start(library.keep(), &job.namespace, &options, handle).map_err(|failure| {
        let said = text::printable(fs::read_to_string(log).unwrap_or_default().trim());
        let message =
            format!("{failure} in {description}. {}\n{said}", resources::shortage_or(LIBRARY_ADVICE));
        Error::failed(message.trim_end().to_owned())
    })?;
    let registered =
        server.register(&job_data::describe(job, assignment, &clients_folder, &server), job.local_ranks());
    registered.map_err(|failure| Error::failed(format!("{failure} in {description}")))?;
    Ok((server, description))
}

fn first_usable(candidates: &[OsString]) -> Result<(Library, String)> {
    let mut problems = String::new();
    for candidate in candidates {
        match open(Path::new(candidate)) {
            Ok(found) => return Ok(found),
            Err(problem) => problems += &format!("\n  {problem}"),
        }
    }
    let advice = resources::shortage_or(LIBRARY_ADVICE);
    Err(Error::failed(format!("there is no libpmix to serve the program with. {advice}{problems}")))
}

fn open(path: &Path) -> Result<(Library, String), String> {
    container_libraries::load_dependencies(path);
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

//! PMIx's server calls, for one job.

use std::ffi::{c_char, c_int, c_void};
use std::net::SocketAddr;
use std::{ptr, slice};

use super::functions::{Result, copy_text, functions};
use super::group_data::Packer;
use super::replies::StatusCallback;
use super::types::{self, Cpuset, Info, Proc, Value};
use super::upcalls::{self, HOST, Host};
use super::{InfoList, Upcall, handover, job_upcalls};
use crate::sys::loader::Library;
use crate::sys::queue::Queue;

/// NULL, with which a call blocks until it is done.
type NoCallback = *const c_void;
type DataCallback = unsafe extern "C" fn(c_int, *const u8, usize, *mut c_void);

functions! {
    PMIx_server_init(module: *const *const c_void, infos: *const Info, count: usize);
    PMIx_server_register_nspace(
        nspace: *const u8, local_count: c_int, infos: *const Info, count: usize, done: NoCallback,
        state: *mut c_void
    );
    PMIx_server_register_client(
        proc: *const Proc, user: u32, group: u32, object: *mut c_void, done: NoCallback, state: *mut c_void
    );
    PMIx_server_setup_fork(proc: *const Proc, variables: *mut *mut *const c_char);
    PMIx_server_dmodex_request(proc: *const Proc, done: DataCallback, state: *mut c_void);
    PMIx_Store_internal(proc: *const Proc, key: *const c_char, value: *const Value);
    PMIx_Parse_cpuset_string(text: *mut c_char, cpuset: *mut Cpuset);
    PMIx_server_generate_locality_string(cpuset: *const Cpuset, locality: *mut *mut c_char);
    PMIx_Notify_event(
        status: c_int, source: *const Proc, range: u8, infos: *const Info, count: usize, done: StatusCallback,
        state: *mut c_void
    );
}

/// `pmix_server_module_t`, with spare slots for later versions.
fn module() -> [*const c_void; 64] {
    let mut slots = [ptr::null(); 64];
    slots[0] = upcalls::client_connected as _;
    slots[1] = upcalls::client_finalized as _;
    slots[2] = upcalls::abort as _;
    slots[3] = upcalls::fence as _;
    slots[4] = upcalls::direct_modex as _;
    slots[5] = upcalls::publish as _;
    slots[6] = upcalls::lookup as _;
    slots[7] = upcalls::unpublish as _;
    slots[8] = job_upcalls::spawn as _;
    slots[9] = job_upcalls::connect as _;
    slots[10] = job_upcalls::connect as _;
    slots[15] = job_upcalls::query as _;
    slots[19] = upcalls::job_control as _;
    slots[25] = upcalls::group as _;
    slots
}

/// It serves until the process exits.
pub struct Server {
    functions: Functions,
    job: Proc,
}

impl Server {
    /// `library` must be version 4.2 or later. `handle` runs on its thread, and must not call it.
    pub fn start(
        library: &'static Library,
        namespace: &[u8],
        options: &InfoList,
        handle: impl Fn(Upcall) + Send + Sync + 'static,
    ) -> Result<Self> {
        _ = HOST.set(Host {
            namespace: namespace.to_vec(),
            handle: Box::new(handle),
            packer: Packer::new(library),
        });
        handover::turn_on();
        let functions = Functions::resolve(library);
        let options = options.as_slice();
        // SAFETY: libpmix copies the module, whose slots have the types of its header, or ignore trailing
        // arguments. The array is as long as stated.
        unsafe { functions.PMIx_server_init(module().as_ptr(), options.as_ptr(), options.len()) }.check()?;
        Ok(Self { functions, job: Proc::new(namespace, types::RANK_WILDCARD) })
    }

    pub fn proc(&self, rank: u32) -> Proc {
        Proc { rank, ..self.job }
    }

    pub fn register(&self, data: &InfoList, local_ranks: &[u32]) -> Result<()> {
        self.register_job(&self.job, local_ranks.len(), data)?;
        let (user, group) = (rustix::process::geteuid().as_raw(), rustix::process::getegid().as_raw());
        let (no_callback, nothing) = (ptr::null(), ptr::null_mut());
        for &rank in local_ranks {
            let proc = self.proc(rank);
            // SAFETY: the call blocks, so its arguments outlive it.
            unsafe {
                self.functions.PMIx_server_register_client(&proc, user, group, nothing, no_callback, nothing)
            }
            .check()?;
        }
        Ok(())
    }

    /// For a job that has no rank on this server.
    pub fn register_other_job(&self, namespace: &[u8], data: &InfoList) -> Result<()> {
        self.register_job(&Proc::new(namespace, types::RANK_WILDCARD), 0, data)
    }

    fn register_job(&self, job: &Proc, local_count: usize, data: &InfoList) -> Result<()> {
        let (functions, data) = (&self.functions, data.as_slice());
        let (no_callback, nothing) = (ptr::null(), ptr::null_mut());
        let name = job.nspace.as_ptr();
        let count = local_count as c_int;
        // SAFETY: the call blocks, so its arguments outlive it.
        unsafe {
            functions.PMIx_server_register_nspace(
                name,
                count,
                data.as_ptr(),
                data.len(),
                no_callback,
                nothing,
            )
        }
        .check()
    }

    /// Where libpmix listens. Its variables for a client tell, as in `NAME;tcp4://127.0.0.1:4000`.
    pub fn port(&self, local_rank: u32) -> Option<SocketAddr> {
        let variables = self.variables(local_rank).ok()?;
        let uri = variables.iter().find(|variable| variable.starts_with(b"PMIX_SERVER_URI4"))?;
        String::from_utf8_lossy(uri).rsplit_once("://")?.1.parse().ok()
    }

    fn variables(&self, rank: u32) -> Result<Vec<Vec<u8>>> {
        let mut list: *mut *const c_char = ptr::null_mut();
        // SAFETY: libpmix makes a list that ends with NULL, all from malloc, which is then ours.
        unsafe {
            self.functions.PMIx_server_setup_fork(&self.proc(rank), &mut list).check()?;
            let variables = upcalls::copy_list(list);
            for index in 0..variables.len() {
                libc::free(list.add(index).read().cast_mut().cast());
            }
            libc::free(list.cast());
            Ok(variables)
        }
    }

    /// What a process that is bound to `cpuset`, as in `hwloc:0-3`, shares with others: its cores, caches and socket.
    pub fn locality(&self, cpuset: &str) -> Option<String> {
        let mut text = [cpuset.as_bytes(), b"\0"].concat();
        let mut parsed = Cpuset { source: ptr::null_mut(), bitmap: ptr::null_mut() };
        let mut locality = ptr::null_mut();
        // SAFETY: libpmix may write into the text, which is ours. It makes a C string or leaves NULL. That and the
        // set are never freed, which costs the server a few bytes for each rank.
        unsafe {
            self.functions.PMIx_Parse_cpuset_string(text.as_mut_ptr().cast(), &mut parsed).check().ok()?;
            self.functions.PMIx_server_generate_locality_string(&parsed, &mut locality).check().ok()?;
            copy_text(locality)
        }
    }

    /// Tells this node's clients that have asked for such events.
    pub fn announce_death(&self, rank: u32) {
        unsafe extern "C" fn ignore(_: c_int, _: *mut c_void) {}
        // libpmix reads these later, on its own thread, and does not call back in every case.
        let dead = &*Box::leak(Box::new(self.proc(rank)));
        let info = &*Box::leak(Box::new(Info::new(b"pmix.evproc", Value::proc(dead))));
        let (status, range) = (types::ERR_PROC_TERM_WO_SYNC, types::RANGE_LOCAL);
        // SAFETY: the proc and the one info live for ever.
        _ = unsafe {
            self.functions.PMIx_Notify_event(status, dead, range, info, 1, ignore, ptr::null_mut())
        };
    }

    /// Adds to `results` what the members of a group have brought. `data` is that of all its nodes.
    pub fn unpack_group_data(&self, data: &[u8], results: &mut InfoList) -> Result<()> {
        HOST.get().expect("the server has started").packer.unpack(data, results)
    }

    /// Gives `take` what `rank` has put for other nodes, on libpmix's thread, once the rank has committed.
    pub fn request_data(&self, rank: u32, take: impl FnOnce(Option<Vec<u8>>) + Send + 'static) {
        type Taker = Box<dyn FnOnce(Option<Vec<u8>>) + Send>;
        unsafe extern "C" fn done(status: c_int, data: *const u8, size: usize, request: *mut c_void) {
            // SAFETY: this is the box that was given up below, and it comes back at most once.
            let take = unsafe { Box::from_raw(request.cast::<Taker>()) };
            if status != types::SUCCESS || data.is_null() {
                return take(None);
            }
            // SAFETY: the data is as long as stated.
            take(Some(unsafe { slice::from_raw_parts(data, size) }.to_vec()));
        }
        let request = Box::into_raw(Box::new(Box::new(take) as Taker)).cast();
        // SAFETY: libpmix copies the proc, and the request lives until it calls back. It never does if it fails here.
        unsafe {
            if self.functions.PMIx_server_dmodex_request(&self.proc(rank), done, request).check().is_err() {
                done(types::ERROR, ptr::null(), 0, request);
            }
        }
    }

    /// The same for those of `ranks` that have committed by now.
    pub fn committed_data(&self, ranks: &[u32]) -> Vec<(u32, Vec<u8>)> {
        let answers = Queue::default();
        for &rank in ranks {
            let answers = answers.clone();
            self.request_data(rank, move |data| data.into_iter().for_each(|data| answers.push((rank, data))));
        }
        // No answer comes for a rank that has not committed. This call returns after the others have.
        // SAFETY: the call blocks, so its arguments outlive it.
        _ = unsafe {
            self.functions.PMIx_Store_internal(&self.job, c"pmishim.flush".as_ptr(), &Value::yes())
        };
        let mut committed = Vec::new();
        while let Some(answer) = answers.pop_within(std::time::Duration::ZERO) {
            committed.push(answer);
        }
        committed
    }
}

//! PMIx's client calls.

use std::ffi::{CString, c_char, c_int, c_void};
use std::ptr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::functions::{Result, Status, Version, functions};
use super::open_gets::{OpenGet, OpenGets};
use super::types::{self, App, Datum, Info, Pdata, Proc, Value};
use crate::model::job::Program;
use crate::sys::c_text::{Strings, c_string, until_nul};
use crate::sys::loader::Library;
use crate::sys::queue::Queue;

type FenceCallback = unsafe extern "C" fn(c_int, *mut c_void);
type GetCallback = unsafe extern "C" fn(c_int, *mut Value, *mut c_void);

functions! {
    PMIx_Init(me: *mut Proc, infos: *const Info, count: usize);
    PMIx_Finalize(infos: *const Info, count: usize);
    PMIx_Abort(code: c_int, message: *const c_char, procs: *const Proc, count: usize);
    PMIx_Put(scope: u8, key: *const c_char, value: *const Value);
    PMIx_Commit();
    PMIx_Fence(procs: *const Proc, proc_count: usize, infos: *const Info, count: usize);
    PMIx_Fence_nb(
        procs: *const Proc, proc_count: usize, infos: *const Info, count: usize, done: FenceCallback,
        state: *mut c_void
    );
    PMIx_Get(proc: *const Proc, key: *const c_char, infos: *const Info, count: usize, value: *mut *mut Value);
    PMIx_Get_nb(
        proc: *const Proc, key: *const c_char, infos: *const Info, count: usize, done: GetCallback,
        state: *mut c_void
    );
    PMIx_Publish(infos: *const Info, count: usize);
    PMIx_Lookup(data: *mut Pdata, data_count: usize, infos: *const Info, count: usize);
    PMIx_Unpublish(keys: *const *const c_char, infos: *const Info, count: usize);
    PMIx_Spawn(infos: *const Info, count: usize, apps: *const App, app_count: usize, nspace: *mut u8);
}

pub struct Client {
    functions: Functions,
    me: Proc,
    major: u32,
    open_gets: Arc<OpenGets>,
}

/// What a [probe](Client::probe) has the server do about a key that it lacks.
#[derive(Clone, Copy)]
pub enum IfAbsent {
    WaitASecond,
    /// Without a time limit.
    Wait,
    /// It fetches all that a rank of another node has committed, and waits only if that is nothing.
    Refresh,
}

/// A program to spawn, whose info has PMIx's keys.
pub struct SpawnedApp {
    pub program: Program,
    pub directory: Vec<u8>,
}

impl Client {
    pub fn connect(library: &'static Library) -> Result<Self> {
        let functions = Functions::resolve(library);
        let major = Version::of(library).map_or(u32::MAX, |version| version.release.0);
        let mut me = Proc { nspace: [0; 256], rank: 0 };
        // SAFETY: `me` is a whole proc, and no infos are given.
        unsafe { functions.PMIx_Init(&mut me, ptr::null(), 0) }.check()?;
        Ok(Self { functions, me, major, open_gets: Arc::default() })
    }

    pub fn namespace(&self) -> &[u8] {
        until_nul(&self.me.nspace)
    }

    pub fn rank(&self) -> u32 {
        self.me.rank
    }

    fn proc(&self, rank: u32) -> Proc {
        Proc { rank, ..self.me }
    }

    fn procs(&self, ranks: &[u32]) -> Vec<Proc> {
        ranks.iter().map(|&rank| self.proc(rank)).collect()
    }

    pub fn finalize(&self) -> Result<()> {
        // SAFETY: no infos are given.
        unsafe { self.functions.PMIx_Finalize(ptr::null(), 0) }.check()
    }

    pub fn abort(&self, code: i32, message: &[u8]) -> Result<()> {
        // SAFETY: the message is a C string, and no procs means the whole job.
        unsafe { self.functions.PMIx_Abort(code, c_string(message).as_ptr(), ptr::null(), 0) }.check()
    }

    pub fn put(&self, key: &str, object: &[u8]) -> Result<()> {
        let key = c_string(key.as_bytes());
        // SAFETY: PMIx copies the key and the object before it returns.
        unsafe { self.functions.PMIx_Put(types::SCOPE_GLOBAL, key.as_ptr(), &Value::object(object)) }.check()
    }

    pub fn commit(&self) -> Result<()> {
        // SAFETY: takes no arguments.
        unsafe { self.functions.PMIx_Commit() }.check()
    }

    /// Waits for `ranks`. One that `collects` brings what they have committed to each other's servers.
    pub fn fence(&self, ranks: &[u32], collects: bool) -> Result<()> {
        let procs = self.procs(ranks);
        let collect = Info::new(b"pmix.collect", Value::yes());
        let infos = if collects { std::slice::from_ref(&collect) } else { &[] };
        // SAFETY: both arrays are as long as stated.
        unsafe { self.functions.PMIx_Fence(procs.as_ptr(), procs.len(), first(infos), infos.len()) }.check()
    }

    pub fn start_fence(&self, ranks: &[u32], collects: bool) -> PendingFence {
        unsafe extern "C" fn done(status: c_int, outcome: *mut c_void) {
            // SAFETY: this is the box that was given up below, and it comes back once.
            let outcome = unsafe { Box::from_raw(outcome.cast::<Queue<c_int>>()) };
            outcome.push(status);
        }
        let procs = self.procs(ranks);
        let collect = Info::new(b"pmix.collect", Value::yes());
        let infos = if collects { std::slice::from_ref(&collect) } else { &[] };
        let outcome: Queue<c_int> = Queue::default();
        let state = Box::into_raw(Box::new(outcome.clone())).cast();
        // SAFETY: the arrays are as long as stated, and PMIx packs them before it returns. It calls back
        // only after a plain success.
        unsafe {
            let status = self.functions.PMIx_Fence_nb(
                procs.as_ptr(),
                procs.len(),
                first(infos),
                infos.len(),
                done,
                state,
            );
            if status.code != types::SUCCESS {
                done(status.code, state);
            }
            PendingFence { started: status, outcome }
        }
    }

    /// Gets what `rank` is known to have committed. PMIx may never answer for a key that is absent.
    pub fn get(&self, rank: u32, key: &str) -> Result<Datum> {
        let _open_get = self.open_gets.begin(rank);
        self.get_with(rank, key, &[])
    }

    /// Gets what any program of this rank has committed. The server is told not to wait for an absent key.
    pub fn get_own(&self, key: &str) -> Result<Option<Datum>> {
        match self.get_with(self.rank(), key, &[Info::new(b"pmix.immediate", Value::yes())]) {
            Ok(datum) => Ok(Some(datum)),
            Err(failure) if failure.status == types::ERR_NOT_FOUND => Ok(None),
            Err(failure) => Err(failure),
        }
    }

    /// Gets what the launcher said about the job or a rank, without asking the server.
    pub fn job_data(&self, rank: u32, key: &str) -> Result<Datum> {
        self.get_with(rank, key, &[Info::new(b"pmix.optional", Value::yes())])
    }

    fn get_with(&self, rank: u32, key: &str, infos: &[Info]) -> Result<Datum> {
        let key = c_string(key.as_bytes());
        let mut value: *mut Value = ptr::null_mut();
        // SAFETY: the arguments outlive the call, and its result is ours to free.
        unsafe {
            self.functions
                .PMIx_Get(&self.proc(rank), key.as_ptr(), first(infos), infos.len(), &mut value)
                .check()?;
            if value.is_null() {
                return Ok(Datum::Other);
            }
            let datum = Value::take(value);
            libc::free(value.cast());
            Ok(datum)
        }
    }

    /// Asks whether `rank` has committed `key`, and sends the rank with the answer to `answers`. That may
    /// take a second, or never happen. The answer is no if an earlier get for `rank` is still open at `deadline`.
    pub fn probe(
        &self,
        rank: u32,
        key: &str,
        if_absent: IfAbsent,
        deadline: Instant,
        answers: Queue<(u32, bool)>,
    ) {
        /// PMIx reads the arguments until it calls back.
        struct Request {
            proc: Proc,
            key: CString,
            infos: Vec<Info>,
            open_get: Mutex<Option<OpenGet>>,
            answers: Queue<(u32, bool)>,
        }
        unsafe extern "C" fn done(status: c_int, _: *mut Value, request: *mut c_void) {
            // SAFETY: this is the request below, which is never freed.
            let request = unsafe { &*request.cast::<Request>() };
            request.open_get.lock().take();
            request.answers.push((request.proc.rank, status == types::SUCCESS));
        }
        let Some(open_get) = self.open_gets.begin_by(rank, deadline) else {
            return answers.push((rank, false));
        };
        let infos = match if_absent {
            IfAbsent::WaitASecond => vec![Info::new(b"pmix.timeout", Value::int(1))],
            IfAbsent::Wait => Vec::new(),
            IfAbsent::Refresh => vec![Info::new(b"pmix.get.refresh", Value::yes())],
        };
        // Leaked, because some versions use the key after the callback, or call back twice.
        let request: &Request = Box::leak(Box::new(Request {
            proc: self.proc(rank),
            key: c_string(key.as_bytes()),
            infos,
            open_get: Mutex::new(Some(open_get)),
            answers,
        }));
        let state = ptr::from_ref(request).cast_mut().cast();
        let (key, infos) = (request.key.as_ptr(), &request.infos);
        // SAFETY: the request lives for ever.
        let status =
            unsafe { self.functions.PMIx_Get_nb(&request.proc, key, first(infos), infos.len(), done, state) };
        if status.check().is_err() {
            request.open_get.lock().take();
            request.answers.push((rank, false));
        }
    }

    pub fn publish(&self, key: &[u8], text: &[u8]) -> Result<()> {
        let text = c_string(text);
        // SAFETY: one info, whose string outlives the call.
        unsafe { self.functions.PMIx_Publish(&Info::new(key, Value::string(text.as_ptr())), 1) }.check()
    }

    pub fn lookup(&self, key: &[u8]) -> Result<Datum> {
        let proc = Proc { nspace: [0; 256], rank: 0 };
        let mut data = Pdata { proc, key: types::key_field(key), value: Value::nothing() };
        // SAFETY: one entry, whose payload is ours after the call.
        unsafe {
            self.functions.PMIx_Lookup(&mut data, 1, ptr::null(), 0).check()?;
            Ok(Value::take(&data.value))
        }
    }

    pub fn unpublish(&self, key: &[u8]) -> Result<()> {
        let key = c_string(key);
        let keys = [key.as_ptr(), ptr::null()];
        // SAFETY: the list ends with NULL.
        unsafe { self.functions.PMIx_Unpublish(keys.as_ptr(), ptr::null(), 0) }.check()
    }

    pub fn spawn(&self, apps: &[SpawnedApp], environment: &[Vec<u8>]) -> Result<()> {
        let mut strings = Strings::default();
        let environment = strings.add_list(environment);
        let mut argvs = Vec::new();
        let mut info_arrays = Vec::new();
        let mut c_apps = Vec::new();
        for SpawnedApp { program, directory } in apps {
            let mut argv = strings.add_list(&program.arguments);
            argv.insert(0, strings.add(&program.command));
            let mut infos = Vec::new();
            for (key, text) in &program.info {
                infos.push(Info::new(key, Value::string(strings.add(text))));
            }
            let info_array = types::info_array(&infos, self.major);
            c_apps.push(App {
                cmd: argv[0],
                argv: argv.as_ptr(),
                env: environment.as_ptr(),
                cwd: strings.add(directory),
                maxprocs: program.processes as c_int,
                info: if infos.is_empty() { ptr::null() } else { info_array.as_ptr().cast() },
                ninfo: infos.len(),
            });
            argvs.push(argv);
            info_arrays.push(info_array);
        }
        let mut nspace = [0u8; 256];
        // SAFETY: everything that the apps point to is owned above, and the name's buffer is whole.
        unsafe {
            self.functions.PMIx_Spawn(ptr::null(), 0, c_apps.as_ptr(), c_apps.len(), nspace.as_mut_ptr())
        }
        .check()
    }
}

/// PMIx takes NULL for an empty array, and may follow any other pointer.
fn first(infos: &[Info]) -> *const Info {
    if infos.is_empty() { ptr::null() } else { infos.as_ptr() }
}

/// A fence that has been started.
pub struct PendingFence {
    started: Status,
    outcome: Queue<c_int>,
}

impl PendingFence {
    /// `None` if it is still pending after `limit`.
    pub fn wait_for(&self, limit: Duration) -> Option<Result<()>> {
        let code = self.outcome.pop_within(limit)?;
        Some(Status { code, ..self.started }.check())
    }

    pub fn wait(&self) -> Result<()> {
        let code = self.outcome.pop();
        Status { code, ..self.started }.check()
    }
}

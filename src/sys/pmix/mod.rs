//! A PMIx client over a library that was loaded at run time.

mod fence;
pub mod types;

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::sync::Arc;
use std::{fmt, ptr};

pub use self::types::Datum;
use self::types::{App, Info, Pdata, Proc, Value};
use super::loader::{self, Address, Library};
use super::mailbox::Mailbox;
use super::vendor::{Program, Strings};
use super::{c_string, until_nul};

/// A failed PMIx call.
#[derive(Debug)]
pub struct Failure {
    pub function: &'static CStr,
    pub status: c_int,
    name: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} returned {} ({})", self.function.to_string_lossy(), self.status, self.name)
    }
}

impl From<Failure> for crate::model::error::Error {
    fn from(failure: Failure) -> Self {
        Self::failed(failure.to_string())
    }
}

type Result<T> = std::result::Result<T, Failure>;
type Infos = *const c_void;
type Callback = unsafe extern "C" fn(c_int, *mut c_void);
type GetCallback = unsafe extern "C" fn(c_int, *mut Value, *mut c_void);

/// Declares the table of PMIx functions, and a checked method to call each.
macro_rules! functions {
    ($($field:ident = $symbol:literal ($($argument:ident: $type:ty),*);)*) => {
        struct Functions {
            library: &'static Library,
            $($field: Option<unsafe extern "C" fn($($type),*) -> c_int>,)*
        }

        impl Functions {
            fn resolve(library: &'static Library) -> Self {
                Self {
                    library,
                    // SAFETY: the types are those of pmix.h from 2.2 to 6.x.
                    $($field: wrapped_or_own(library, $symbol).map(|address| unsafe {
                        std::mem::transmute::<Address, unsafe extern "C" fn($($type),*) -> c_int>(address)
                    }),)*
                }
            }

            $(
                /// # Safety
                /// The arguments must be as pmix.h demands.
                #[allow(dead_code, reason = "`fence_nb` is called bare, for its exact status")]
                unsafe fn $field(&self, $($argument: $type),*) -> Result<()> {
                    // SAFETY: the caller's promise.
                    let status = self.$field.map(|function| unsafe { function($($argument),*) });
                    self.check($symbol, status.unwrap_or(types::ERR_NOT_SUPPORTED))
                }
            )*
        }
    };
}

functions! {
    init = c"PMIx_Init"(me: *mut Proc, infos: Infos, count: usize);
    finalize = c"PMIx_Finalize"(infos: Infos, count: usize);
    abort = c"PMIx_Abort"(code: c_int, message: *const c_char, procs: *const Proc, count: usize);
    put = c"PMIx_Put"(scope: u8, key: *const c_char, value: *const Value);
    commit = c"PMIx_Commit"();
    fence = c"PMIx_Fence"(procs: *const Proc, proc_count: usize, infos: *const Info, count: usize);
    fence_nb = c"PMIx_Fence_nb"(
        procs: *const Proc, proc_count: usize, infos: *const Info, count: usize, done: Callback, state: *mut c_void
    );
    get = c"PMIx_Get"(
        proc: *const Proc, key: *const c_char, infos: *const Info, count: usize, value: *mut *mut Value
    );
    get_nb = c"PMIx_Get_nb"(
        proc: *const Proc, key: *const c_char, infos: *const Info, count: usize, done: GetCallback, state: *mut c_void
    );
    publish = c"PMIx_Publish"(infos: *const Info, count: usize);
    lookup = c"PMIx_Lookup"(data: *mut Pdata, data_count: usize, infos: Infos, count: usize);
    unpublish = c"PMIx_Unpublish"(keys: *const *const c_char, infos: Infos, count: usize);
    spawn = c"PMIx_Spawn"(infos: Infos, count: usize, apps: *const App, app_count: usize, nspace: *mut u8);
}

impl Functions {
    fn check(&self, function: &'static CStr, status: c_int) -> Result<()> {
        if status == types::SUCCESS || status == types::OPERATION_SUCCEEDED {
            return Ok(());
        }
        // SAFETY: the function has this type in every version, and returns a static string.
        let name = self.library.symbol(c"PMIx_Error_string").and_then(|address| unsafe {
            static_text(
                std::mem::transmute::<Address, unsafe extern "C" fn(c_int) -> *const c_char>(address)(status),
            )
        });
        Err(Failure { function, status, name: name.unwrap_or_else(|| "unknown".to_owned()) })
    }
}

/// A preloaded tool's wrapper if there is one (JuliaParallel/MPI.jl#450), but never the function of a
/// second libpmix that happens to come first.
fn wrapped_or_own(library: &Library, name: &CStr) -> Option<Address> {
    let own = library.symbol(name)?;
    let in_a_libpmix = |address: &Address| {
        let state = loader::global_symbol(c"pmix_globals");
        let object = state.and_then(|state| loader::object_at(state.as_ptr() as usize));
        object.is_some_and(|object| object.addresses.contains(&(address.as_ptr() as usize)))
    };
    loader::global_symbol(name).filter(|global| *global == own || !in_a_libpmix(global)).or(Some(own))
}

/// # Safety
/// `text` must be NULL or a C string.
unsafe fn static_text(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

/// What `PMIx_Get_version` says, since every version from 1.2 on has the same SONAME.
pub fn version(library: &Library) -> Option<String> {
    let address = library.symbol(c"PMIx_Get_version")?;
    // SAFETY: the function has this type in every version, and returns a static string.
    unsafe { static_text(std::mem::transmute::<Address, unsafe extern "C" fn() -> *const c_char>(address)()) }
}

pub struct Client {
    functions: Functions,
    me: Proc,
    major: u32,
}

impl Client {
    pub fn connect(library: &'static Library, major: u32) -> Result<Self> {
        let (functions, mut me) = (Functions::resolve(library), Proc { nspace: [0; 256], rank: 0 });
        // SAFETY: `me` is a whole proc, and no infos are given.
        unsafe { functions.init(&mut me, ptr::null(), 0) }?;
        Ok(Self { functions, me, major })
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

    pub fn finalize(&self) -> Result<()> {
        // SAFETY: no infos are given.
        unsafe { self.functions.finalize(ptr::null(), 0) }
    }

    pub fn abort(&self, code: i32, message: &[u8]) -> Result<()> {
        // SAFETY: the message is a C string, and no procs means the whole job.
        unsafe { self.functions.abort(code, c_string(message).as_ptr(), ptr::null(), 0) }
    }

    pub fn put(&self, key: &str, object: &[u8]) -> Result<()> {
        // SAFETY: PMIx copies the key and the object before it returns.
        unsafe {
            self.functions.put(types::SCOPE_GLOBAL, c_string(key.as_bytes()).as_ptr(), &Value::object(object))
        }
    }

    pub fn commit(&self) -> Result<()> {
        // SAFETY: takes no arguments.
        unsafe { self.functions.commit() }
    }

    /// Gets what `rank` is known to have committed. PMIx may never answer for a key that is absent.
    pub fn get(&self, rank: u32, key: &str) -> Result<Datum> {
        self.get_with(rank, key, &[])
    }

    /// Gets what the launcher said about the job or a rank, without asking the server.
    pub fn job_data(&self, rank: u32, key: &str) -> Result<Datum> {
        self.get_with(rank, key, &[Info::new(b"pmix.optional", Value::yes())])
    }

    fn get_with(&self, rank: u32, key: &str, infos: &[Info]) -> Result<Datum> {
        let first = infos.first().map_or(ptr::null(), ptr::from_ref);
        let mut value: *mut Value = ptr::null_mut();
        // SAFETY: the arguments outlive the call, and its result is ours to free.
        unsafe {
            self.functions.get(
                &self.proc(rank),
                c_string(key.as_bytes()).as_ptr(),
                first,
                infos.len(),
                &mut value,
            )?;
            if value.is_null() {
                return Ok(Datum::Other);
            }
            let datum = Value::take(value);
            libc::free(value.cast());
            Ok(datum)
        }
    }

    /// Asks whether `rank` has committed `key`. The answer may take `seconds`, or never come.
    pub fn probe(&self, rank: u32, key: &str, seconds: i32, answers: Arc<Mailbox<(u32, bool)>>) {
        /// PMIx reads the arguments until it calls back.
        struct Request {
            proc: Proc,
            key: CString,
            limit: Info,
            answers: Arc<Mailbox<(u32, bool)>>,
        }
        unsafe extern "C" fn done(status: c_int, _: *mut Value, request: *mut c_void) {
            // SAFETY: this is the request below, which is never freed.
            let request = unsafe { &*request.cast::<Request>() };
            request.answers.send((request.proc.rank, status == types::SUCCESS));
        }
        let limit = Info::new(b"pmix.timeout", Value::int(seconds));
        // Leaked, because some versions use the key after the callback, or call back twice.
        let request: &Request = Box::leak(Box::new(Request {
            proc: self.proc(rank),
            key: c_string(key.as_bytes()),
            limit,
            answers,
        }));
        let state = ptr::from_ref(request).cast_mut().cast();
        // SAFETY: the request lives for ever.
        if unsafe {
            self.functions.get_nb(&request.proc, request.key.as_ptr(), &request.limit, 1, done, state)
        }
        .is_err()
        {
            request.answers.send((rank, false));
        }
    }

    pub fn publish(&self, key: &[u8], text: &[u8]) -> Result<()> {
        let text = c_string(text);
        // SAFETY: one info, whose string outlives the call.
        unsafe { self.functions.publish(&Info::new(key, Value::string(text.as_ptr())), 1) }
    }

    pub fn lookup(&self, key: &[u8]) -> Result<Datum> {
        let mut data = Pdata {
            proc: Proc { nspace: [0; 256], rank: 0 },
            key: types::key_field(key),
            value: Value::nothing(),
        };
        // SAFETY: one entry, whose payload is ours after the call.
        unsafe { self.functions.lookup(&mut data, 1, ptr::null(), 0).map(|()| Value::take(&data.value)) }
    }

    pub fn unpublish(&self, key: &[u8]) -> Result<()> {
        let key = c_string(key);
        // SAFETY: the list ends with NULL.
        unsafe { self.functions.unpublish([key.as_ptr(), ptr::null()].as_ptr(), ptr::null(), 0) }
    }

    /// Each program comes with its working directory, and has PMIx's names for its info keys.
    pub fn spawn(&self, programs: &[(Program, Vec<u8>)], environment: &[Vec<u8>]) -> Result<()> {
        let mut strings = Strings::default();
        let environment = strings.list(environment);
        let (mut argvs, mut info_arrays, mut apps) = (Vec::new(), Vec::new(), Vec::new());
        for (program, directory) in programs {
            let argv = strings.list([&program.command].into_iter().chain(&program.arguments));
            let infos: Vec<Info> = program
                .info
                .iter()
                .map(|(key, text)| Info::new(key, Value::string(strings.add(text))))
                .collect();
            let array = types::info_array(&infos, self.major);
            apps.push(App {
                cmd: argv[0],
                argv: argv.as_ptr(),
                env: environment.as_ptr(),
                cwd: strings.add(directory),
                maxprocs: program.processes as c_int,
                info: if infos.is_empty() { ptr::null() } else { array.as_ptr().cast() },
                ninfo: infos.len(),
            });
            argvs.push(argv);
            info_arrays.push(array);
        }
        // SAFETY: everything that the apps point to is owned above, and the name's buffer is whole.
        unsafe { self.functions.spawn(ptr::null(), 0, apps.as_ptr(), apps.len(), [0u8; 256].as_mut_ptr()) }
    }
}

//! Calls into another vendor's PMI-1 or PMI-2 library, Cray's extensions included.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr;

use super::loader::Library;
use super::{c_string, reentry, until_nul};
use crate::model::error::{Error, Result};

/// `PMI_keyval_t`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct KeyVal {
    pub key: *const c_char,
    pub value: *const c_char,
}

pub type Pairs = Vec<(Vec<u8>, Vec<u8>)>;

/// One program of a spawned job.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub command: Vec<u8>,
    pub arguments: Vec<Vec<u8>>,
    pub processes: u32,
    pub info: Pairs,
}

/// Room for any name or value that a PMI library advertises by default, several times over.
const TEXT_ROOM: usize = 4096;

#[derive(Clone, Copy)]
pub struct Vendor(&'static Library);

/// Calls the vendor's function `$name`, and makes an error of any status but success.
macro_rules! call {
    (@type $argument:expr) => { _ };
    ($vendor:expr, $name:expr $(, $argument:expr)* $(,)?) => {{
        let name: &CStr = $name;
        $vendor.function(name).and_then(|address| {
            // SAFETY: each caller passes ints and pointers as pmi.h, pmi2.h or pmi_cray.h declare them,
            // with buffers that are as long as it states and that outlive the call.
            let status = reentry::enter(|| unsafe {
                let function: unsafe extern "C" fn($(call!(@type $argument)),*) -> c_int =
                    std::mem::transmute(address);
                function($($argument),*)
            });
            match status {
                0 => Ok(()),
                _ => Err(Error::failed(format!("the library's {} returned {status}", name.to_string_lossy()))),
            }
        })
    }};
}

const NO_INFO: *const c_void = ptr::null();

type In = *const c_char;
type Out = *mut c_char;

/// Gives `fill` a buffer and a length one short of it, so that the text ends even if it is not ended.
fn text(room: usize, fill: impl FnOnce(Out, c_int) -> Result<()>) -> Result<Vec<u8>> {
    let mut buffer = vec![0u8; room + 1];
    fill(buffer.as_mut_ptr().cast(), room as c_int)?;
    buffer.truncate(until_nul(&buffer).len());
    Ok(buffer)
}

impl Vendor {
    pub fn adopt(library: Library) -> Self {
        let library = library.keep();
        reentry::adopt(library);
        Self(library)
    }

    pub fn has(self, name: &CStr) -> bool {
        self.0.has(name)
    }

    fn function(self, name: &CStr) -> Result<*mut c_void> {
        let absent =
            || Error::unsupported(&name.to_string_lossy(), "the launcher's library does not have it");
        self.0.symbol(name).map(|address| address.as_ptr()).ok_or_else(absent)
    }

    /// For functions without arguments: finalize, barrier and fence.
    pub fn plain(self, name: &CStr) -> Result<()> {
        call!(self, name)
    }

    /// For functions with one `int *`.
    pub fn number(self, name: &CStr) -> Result<i32> {
        let mut number: c_int = 0;
        call!(self, name, &raw mut number).map(|()| number)
    }

    /// For functions with a buffer and its length.
    pub fn name(self, name: &CStr) -> Result<Vec<u8>> {
        text(TEXT_ROOM, |buffer, length| call!(self, name, buffer, length))
    }

    pub fn abort(self, name: &CStr, code: i32, message: &[u8]) {
        let message = c_string(message);
        _ = call!(self, name, code, message.as_ptr());
    }

    /// For functions of one, two or three strings.
    pub fn strings(self, name: &CStr, strings: &[&[u8]]) -> Result<()> {
        let strings: Vec<CString> = strings.iter().map(|bytes| c_string(bytes)).collect();
        match &strings[..] {
            [first] => call!(self, name, first.as_ptr()),
            [first, second] => call!(self, name, first.as_ptr(), second.as_ptr()),
            [first, second, third] => {
                call!(self, name, first.as_ptr(), second.as_ptr(), third.as_ptr())
            }
            _ => unreachable!("no PMI function takes {} strings", strings.len()),
        }
    }

    pub fn pmi1_get(self, kvsname: &[u8], key: &[u8], value_max: usize) -> Result<Vec<u8>> {
        let (kvsname, key) = (c_string(kvsname), c_string(key));
        text(value_max, |buffer, length| {
            call!(self, c"PMI_KVS_Get", kvsname.as_ptr(), key.as_ptr(), buffer, length)
        })
    }

    pub fn pmi1_keys(self, kvsname: &[u8], key_max: usize, value_max: usize) -> Result<Vec<Vec<u8>>> {
        let (kvsname, mut value, mut keys) = (c_string(kvsname), vec![0u8; value_max + 1], Vec::new());
        loop {
            let key = text(key_max, |buffer, length| {
                call!(
                    self,
                    if keys.is_empty() { c"PMI_KVS_Iter_first" } else { c"PMI_KVS_Iter_next" },
                    kvsname.as_ptr(),
                    buffer,
                    length,
                    value.as_mut_ptr(),
                    value_max as c_int
                )
            })?;
            if key.is_empty() {
                return Ok(keys);
            }
            keys.push(key);
        }
    }

    pub fn pmi1_clique(self) -> Result<Vec<i32>> {
        const MOST_RANKS: i32 = 1 << 20;
        let count = self.number(c"PMI_Get_clique_size")?.clamp(0, MOST_RANKS);
        let mut ranks = vec![0; count as usize];
        call!(self, c"PMI_Get_clique_ranks", ranks.as_mut_ptr(), count).map(|()| ranks)
    }

    pub fn pmi1_lookup(self, service: &[u8]) -> Result<Vec<u8>> {
        let service = c_string(service);
        text(TEXT_ROOM, |buffer, _| call!(self, c"PMI_Lookup_name", service.as_ptr(), buffer))
    }

    pub fn pmi1_spawn(self, programs: &[Program], preput: &Pairs) -> Result<()> {
        let mut strings = Strings::default();
        let commands: Vec<In> = programs.iter().map(|program| strings.add(&program.command)).collect();
        let argvs: Vec<Vec<In>> = programs.iter().map(|program| strings.list(&program.arguments)).collect();
        let infos: Vec<Vec<KeyVal>> = programs.iter().map(|program| strings.pairs(&program.info)).collect();
        let preput = strings.pairs(preput);
        let argv_pointers: Vec<*const In> = argvs.iter().map(Vec::as_ptr).collect();
        let info_pointers: Vec<*const KeyVal> = infos.iter().map(Vec::as_ptr).collect();
        let info_sizes: Vec<c_int> = infos.iter().map(|info| info.len() as c_int).collect();
        let counts: Vec<c_int> = programs.iter().map(|program| program.processes as c_int).collect();
        // Some libraries write a status per process, others one per program.
        let mut errors = vec![0i32; programs.iter().map(|program| program.processes as usize).sum()];
        call!(
            self,
            c"PMI_Spawn_multiple",
            programs.len() as c_int,
            commands.as_ptr(),
            argv_pointers.as_ptr(),
            counts.as_ptr(),
            info_sizes.as_ptr(),
            info_pointers.as_ptr(),
            preput.len() as c_int,
            preput.as_ptr(),
            errors.as_mut_ptr()
        )
    }

    /// Returns spawned, size, rank and appnum.
    pub fn pmi2_init(self) -> Result<[i32; 4]> {
        let (mut spawned, mut size, mut rank, mut appnum) = (0i32, -1i32, -1i32, 0i32);
        call!(self, c"PMI2_Init", &raw mut spawned, &raw mut size, &raw mut rank, &raw mut appnum)?;
        Ok([spawned, size, rank, appnum])
    }

    pub fn pmi2_get(self, job: &[u8], source: i32, key: &[u8]) -> Result<Vec<u8>> {
        let (job, key, mut found_length) = (c_string(job), c_string(key), 0i32);
        text(TEXT_ROOM, |buffer, length| {
            call!(
                self,
                c"PMI2_KVS_Get",
                job.as_ptr(),
                source,
                key.as_ptr(),
                buffer,
                length,
                &raw mut found_length
            )
        })
    }

    pub fn pmi2_job_attribute(self, name: &[u8]) -> Option<Vec<u8>> {
        let (name, mut found) = (c_string(name), 0i32);
        let value = text(TEXT_ROOM, |buffer, length| {
            call!(self, c"PMI2_Info_GetJobAttr", name.as_ptr(), buffer, length, &raw mut found)
        });
        value.ok().filter(|_| found != 0)
    }

    pub fn pmi2_publish(self, service: &[u8], port: &[u8]) -> Result<()> {
        let (service, port) = (c_string(service), c_string(port));
        call!(self, c"PMI2_Nameserv_publish", service.as_ptr(), NO_INFO, port.as_ptr())
    }

    pub fn pmi2_unpublish(self, service: &[u8]) -> Result<()> {
        let service = c_string(service);
        call!(self, c"PMI2_Nameserv_unpublish", service.as_ptr(), NO_INFO)
    }

    pub fn pmi2_lookup(self, service: &[u8]) -> Result<Vec<u8>> {
        let service = c_string(service);
        text(TEXT_ROOM, |buffer, length| {
            call!(self, c"PMI2_Nameserv_lookup", service.as_ptr(), NO_INFO, buffer, length)
        })
    }

    /// Gathers `mine` from each of the job's `size` ranks, in an order of Cray's choosing.
    pub fn cray_allgather<const N: usize>(self, mut mine: [u8; N], size: u32) -> Result<Vec<[u8; N]>> {
        let mut all = vec![[0; N]; size as usize];
        call!(self, c"PMI_Allgather", mine.as_mut_ptr(), all.as_mut_ptr(), N as c_int)?;
        Ok(all)
    }

    /// `lengths` is indexed by rank, and must hold the length of `mine` for this one.
    pub fn cray_allgatherv(self, mine: &[u8], lengths: &[c_int]) -> Result<Vec<u8>> {
        let total: usize = lengths.iter().map(|&length| length as usize).sum();
        let mut all = Vec::new();
        all.try_reserve_exact(total)?;
        all.resize(total, 0u8);
        call!(
            self,
            c"PMI_Allgatherv",
            mine.as_ptr(),
            mine.len() as c_int,
            all.as_mut_ptr(),
            lengths.as_ptr()
        )?;
        Ok(all)
    }
}

/// Owns the C strings that an argument points to.
#[derive(Default)]
pub(super) struct Strings(Vec<CString>);

impl Strings {
    pub(super) fn add(&mut self, bytes: &[u8]) -> *const c_char {
        self.0.push(c_string(bytes));
        self.0[self.0.len() - 1].as_ptr()
    }

    /// An array that ends with NULL.
    pub(super) fn list<'a>(&mut self, items: impl IntoIterator<Item = &'a Vec<u8>>) -> Vec<*const c_char> {
        items.into_iter().map(|item| self.add(item)).chain([ptr::null()]).collect()
    }

    fn pairs(&mut self, pairs: &Pairs) -> Vec<KeyVal> {
        pairs.iter().map(|(key, value)| KeyVal { key: self.add(key), value: self.add(value) }).collect()
    }
}

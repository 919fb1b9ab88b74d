//! Carries what the members of a new group bring from node to node. Open MPI 6 brings each rank's number for the
//! communicator.
//!
//! Up to version 5 libpmix gives its host one object for the node, and wants those of all nodes back, joined. Later
//! ones give an info for each member, and want all of these.

use std::ffi::c_void;
use std::{ptr, slice};

use super::InfoList;
use super::functions::{Result, functions};
use super::types::{self, DataBuffer, Datum, Info, Proc, Value};
use crate::sys::c_text::until_nul;
use crate::sys::loader::Library;

const NODES_OBJECT: &str = "pmix.grp.endpt";
const MEMBERS_INFO: &str = "pmix.grp.info";

functions! {
    PMIx_Data_pack(target: *const Proc, buffer: *mut DataBuffer, items: *const c_void, count: i32, kind: u16);
    PMIx_Data_unpack(source: *const Proc, buffer: *mut DataBuffer, items: *mut c_void, count: *mut i32, kind: u16);
}

pub(super) struct Packer {
    functions: Functions,
}

impl Packer {
    pub fn new(library: &'static Library) -> Self {
        Self { functions: Functions::resolve(library) }
    }

    /// The results of several calls can be joined.
    ///
    /// # Safety
    /// libpmix must have filled the `infos`.
    pub unsafe fn pack(&self, infos: &[Info]) -> Result<Vec<u8>> {
        let mut buffer = buffer_of(&[]);
        for info in infos {
            if [NODES_OBJECT, MEMBERS_INFO].map(str::as_bytes).contains(&until_nul(&info.key)) {
                // SAFETY: the caller's promise. libpmix grows the buffer with malloc.
                unsafe {
                    self.functions.PMIx_Data_pack(
                        ptr::null(),
                        &mut buffer,
                        ptr::from_ref(info).cast(),
                        1,
                        types::INFO,
                    )
                }
                .check()?;
            }
        }
        if buffer.base.is_null() {
            return Ok(Vec::new());
        }
        // SAFETY: so many bytes have been packed, and the buffer is ours.
        unsafe {
            let bytes = slice::from_raw_parts(buffer.base, buffer.used).to_vec();
            libc::free(buffer.base.cast_mut().cast());
            Ok(bytes)
        }
    }

    pub fn unpack(&self, data: &[u8], results: &mut InfoList) -> Result<()> {
        let mut buffer = buffer_of(data);
        let mut objects = Vec::new();
        while buffer.unpack_position < buffer.pack_position {
            let (mut info, mut count) = (Info::new(b"", Value::nothing()), 1);
            // SAFETY: libpmix only reads the buffer's bytes, and fills the one info. What that points to is ours.
            unsafe {
                self.functions
                    .PMIx_Data_unpack(
                        ptr::null(),
                        &mut buffer,
                        (&raw mut info).cast(),
                        &mut count,
                        types::INFO,
                    )
                    .check()?;
                if until_nul(&info.key) == MEMBERS_INFO.as_bytes() {
                    results.adopt(info);
                } else if let Datum::Bytes(object) = Value::take(&info.value) {
                    objects.extend(object);
                }
            }
        }
        if objects.is_empty() {
            return Ok(());
        }
        // SAFETY: the copy is as long as the bytes. It comes from malloc since libpmix frees it (`_grpcbfunc`).
        let copy = unsafe {
            let start = libc::malloc(objects.len()).cast::<u8>();
            assert!(!start.is_null(), "there is no memory for a group's data");
            start.copy_from(objects.as_ptr(), objects.len());
            slice::from_raw_parts(start, objects.len())
        };
        results.adopt(Info::new(NODES_OBJECT.as_bytes(), Value::object(copy)));
        Ok(())
    }
}

fn buffer_of(bytes: &[u8]) -> DataBuffer {
    let range = if bytes.is_empty() { ptr::null()..ptr::null() } else { bytes.as_ptr_range() };
    DataBuffer {
        base: range.start,
        pack_position: range.end,
        unpack_position: range.start,
        allocated: bytes.len(),
        used: bytes.len(),
    }
}

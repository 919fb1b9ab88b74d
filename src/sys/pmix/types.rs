//! The parts of PMIx's ABI that we use, as they are from 2.2 to 6.x. A test checks them against `pmix.h`.

use std::ffi::{CStr, c_char, c_int, c_void};

pub const RANK_WILDCARD: u32 = u32::MAX - 1;
pub const RANK_LOCAL_NODE: u32 = u32::MAX - 2;
pub const RANK_LOCAL_PEERS: u32 = u32::MAX - 4;
pub const SCOPE_GLOBAL: u8 = 3;
pub const RANGE_LOCAL: u8 = 2;
pub const PERSIST_FIRST_READ: i64 = 1;

pub const SUCCESS: c_int = 0;
pub const ERROR: c_int = -1;
pub const ERR_TIMEOUT: c_int = -24;
pub const ERR_UNREACH: c_int = -25;
pub const ERR_BAD_PARAM: c_int = -27;
pub const ERR_INIT: c_int = -31;
pub const ERR_NOT_FOUND: c_int = -46;
pub const ERR_NOT_SUPPORTED: c_int = -47;
pub const OPERATION_SUCCEEDED: c_int = -157;
pub const ERR_PROC_TERM_WO_SYNC: c_int = -200;

pub const BOOL: u16 = 1;
pub const STRING: u16 = 3;
pub const SIZE: u16 = 4;
pub const INT: u16 = 6;
pub const INT8: u16 = 7;
pub const INT16: u16 = 8;
pub const INT32: u16 = 9;
pub const INT64: u16 = 10;
pub const UINT: u16 = 11;
pub const UINT8: u16 = 12;
pub const UINT16: u16 = 13;
pub const UINT32: u16 = 14;
pub const UINT64: u16 = 15;
pub const STATUS: u16 = 20;
pub const PROC: u16 = 22;
pub const INFO: u16 = 24;
pub const BYTE_OBJECT: u16 = 27;
pub const PERSIST: u16 = 30;
pub const DATA_ARRAY: u16 = 39;
pub const PROC_RANK: u16 = 40;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Proc {
    pub nspace: [u8; 256],
    pub rank: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct ByteObject {
    pub bytes: *const u8,
    pub size: usize,
}

#[repr(C)]
pub struct DataArray {
    pub kind: u16,
    pub size: usize,
    pub array: *const c_void,
}

#[repr(C)]
pub struct DataBuffer {
    pub base: *const u8,
    pub pack_position: *const u8,
    pub unpack_position: *const u8,
    pub allocated: usize,
    pub used: usize,
}

#[repr(C)]
pub struct Cpuset {
    pub source: *mut c_char,
    pub bitmap: *mut c_void,
}

#[repr(C)]
pub struct Query {
    pub keys: *const *const c_char,
    pub qualifiers: *const Info,
    pub qualifier_count: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub union Data {
    pub flag: u8,
    pub string: *const c_char,
    pub uint16: u16,
    pub int32: i32,
    pub int64: i64,
    pub object: ByteObject,
    pub array: *const DataArray,
    pub proc: *const Proc,
    /// The size since 3.0. Version 2 has one word less, which matters only in arrays.
    pub words: [usize; 3],
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Value {
    pub kind: u16,
    pub data: Data,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Info {
    pub key: [u8; 512],
    pub flags: u32,
    pub value: Value,
}

#[repr(C)]
pub struct Pdata {
    pub proc: Proc,
    pub key: [u8; 512],
    pub value: Value,
}

#[repr(C)]
pub struct App {
    pub cmd: *const c_char,
    pub argv: *const *const c_char,
    pub env: *const *const c_char,
    pub cwd: *const c_char,
    pub maxprocs: c_int,
    pub info: *const c_void,
    pub ninfo: usize,
}

/// A value in Rust's hands.
#[derive(Debug, PartialEq, Eq)]
pub enum Datum {
    Number(i64),
    Bytes(Vec<u8>),
    Other,
}

impl Proc {
    /// Callers keep names within PMIx's 255 bytes.
    pub fn new(namespace: &[u8], rank: u32) -> Self {
        let mut nspace = [0; 256];
        nspace[..255][..namespace.len()].copy_from_slice(namespace);
        Self { nspace, rank }
    }
}

impl Value {
    pub fn zeroed(kind: u16) -> Self {
        Self { kind, data: Data { words: [0; 3] } }
    }

    pub fn nothing() -> Self {
        Self::zeroed(0)
    }

    pub fn yes() -> Self {
        let mut value = Self::zeroed(BOOL);
        value.data.flag = 1;
        value
    }

    pub fn int(number: i32) -> Self {
        let mut value = Self::zeroed(INT);
        value.data.int32 = number;
        value
    }

    pub fn string(string: *const c_char) -> Self {
        let mut value = Self::zeroed(STRING);
        value.data.string = string;
        value
    }

    pub fn proc(proc: &Proc) -> Self {
        let mut value = Self::zeroed(PROC);
        value.data.proc = proc;
        value
    }

    pub fn object(bytes: &[u8]) -> Self {
        let mut value = Self::zeroed(BYTE_OBJECT);
        value.data.object = ByteObject { bytes: bytes.as_ptr(), size: bytes.len() };
        value
    }

    /// Copies the payload out and frees it, as the macros of old versions do.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy), and the caller must own the payload.
    pub unsafe fn take(value: *const Self) -> Datum {
        // SAFETY: the caller's promise. Both kinds of payload come from malloc, and begin with their pointer.
        unsafe {
            let datum = Self::copy(value);
            if let Datum::Bytes(_) = datum {
                libc::free((*value).data.string.cast_mut().cast());
            }
            datum
        }
    }

    /// Launchers differ in the width that they give a number, so all are taken.
    ///
    /// # Safety
    /// `value` must have been filled by PMIx. It may be of the shorter kind of version 2, which is why it is
    /// read through a pointer, one member at a time.
    pub unsafe fn copy(value: *const Self) -> Datum {
        // SAFETY: the type tag says which member is set.
        unsafe {
            match (*value).kind {
                BOOL | INT8 | UINT8 | PERSIST => Datum::Number((*value).data.flag.into()),
                INT16 | UINT16 => Datum::Number((*value).data.uint16.into()),
                INT | INT32 | UINT | UINT32 | STATUS | PROC_RANK => Datum::Number((*value).data.int32.into()),
                SIZE | INT64 | UINT64 => Datum::Number((*value).data.int64),
                STRING | BYTE_OBJECT if (*value).data.string.is_null() => Datum::Bytes(Vec::new()),
                STRING => Datum::Bytes(CStr::from_ptr((*value).data.string).to_bytes().to_vec()),
                BYTE_OBJECT => {
                    let ByteObject { bytes, size } = (*value).data.object;
                    Datum::Bytes(std::slice::from_raw_parts(bytes, size).to_vec())
                }
                _ => Datum::Other,
            }
        }
    }
}

impl Info {
    pub fn new(key: &[u8], value: Value) -> Self {
        Self { key: key_field(key), flags: 0, value }
    }
}

/// Callers keep keys within PMIx's 511 bytes.
pub fn key_field(key: &[u8]) -> [u8; 512] {
    let mut field = [0; 512];
    field[..511][..key.len()].copy_from_slice(key);
    field
}

/// `infos` as an array with the element size of PMIx `major`.
pub fn info_array(infos: &[Info], major: u32) -> Vec<usize> {
    let mut words = size_of::<Info>() / size_of::<usize>();
    if major < 3 {
        words -= 1;
    }
    let mut array = vec![0usize; words * infos.len() + 1];
    for (index, info) in infos.iter().enumerate() {
        // SAFETY: the array is aligned for Info, and its spare word takes the last element's overhang.
        // Each element's unused last word is overwritten by the next element.
        unsafe { array.as_mut_ptr().add(index * words).cast::<Info>().write(*info) };
    }
    array
}

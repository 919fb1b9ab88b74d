//! The two collective calls of Cray's that Chapel and GASNet use wherever they find them. Preloaded over
//! Cray's library, we would otherwise leave them to a library that nobody has initialised.

use std::ffi::c_int;

use super::args::{Array, Buffer};
use super::entry::{export, session};
use crate::model::error::Result;
use crate::observe::call::Call;

export!(
    #[shows(length)]
    fn PMI_Allgather(call: &Call<'_>, mine: Array<'_, u8>, all: Buffer, length: c_int) -> Result<()> {
        let gathered = session()?.allgather(call, mine.items("the contribution", length)?)?;
        all.fill_bytes("the result", &gathered)
    }

    #[shows(length)]
    fn PMI_Bcast(call: &Call<'_>, buffer: Buffer, length: c_int) -> Result<()> {
        let received = session()?.broadcast(call, &buffer.load("the buffer", length)?)?;
        buffer.fill_bytes("the buffer", &received)
    }
);

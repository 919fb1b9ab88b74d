//! PMI-1's helpers for a launcher's command line.
//!
//! They pick out the options that the PMI library defines, and this one defines none. So they parse
//! nothing and leave the arguments as they are. They need no init.

use std::ffi::{c_int, c_void};
use std::ptr;

use super::args::{Array, Buffer, Out, Text};
use super::entry::export;
use crate::model::error::Status::{
    InvalidArg, InvalidArgs, InvalidKeyvalp, InvalidNumArgs, InvalidNumParsed, InvalidSize, NoMemory,
};
use crate::model::error::{Error, Result};
use crate::observe::call::Call;

export!(
    #[shows(count)]
    fn PMI_Parse_option(
        call: &Call<'_>,
        count: c_int,
        args: Array<'_, Text<'_>>,
        parsed: Out<c_int>,
        keyvals: Out<*mut c_void>,
        size: Out<c_int>,
    ) -> Result<()> {
        if count < 1 {
            return Err(Error::quiet(InvalidNumArgs, "there is no argument to parse"));
        }
        if args.is_null() {
            return Err(Error::quiet(InvalidArgs, "args is NULL"));
        }
        parsed.require("parsed", InvalidNumParsed)?;
        keyvals.require("keyvals", InvalidKeyvalp)?;
        size.require("size", InvalidSize)?.set(call, "size", 0)?;
        keyvals.store(ptr::null_mut());
        parsed.set(call, "parsed", 0)
    }

    fn PMI_Args_to_keyval(
        call: &Call<'_>,
        argc: Out<c_int>,
        argv: Array<'_, Text<'_>>,
        keyvals: Out<*mut c_void>,
        size: Out<c_int>,
    ) -> Result<()> {
        if argc.load("argc")? < 0 || argv.is_null() {
            return Err(Error::quiet(InvalidArg, "argc is negative or argv is NULL"));
        }
        keyvals.require("keyvals", InvalidArg)?;
        size.set(call, "size", 0)?;
        keyvals.store(ptr::null_mut());
        Ok(())
    }

    /// The two calls above return only empty lists, so any other was not allocated here.
    #[shows(size)]
    fn PMI_Free_keyvals(_: &Call<'_>, keyvals: Buffer, size: c_int) -> Result<()> {
        match size {
            0 => Ok(()),
            _ if size < 0 || keyvals.is_null() => {
                Err(Error::quiet(InvalidArg, "the list is NULL or its size is negative"))
            }
            _ => Err(Error::quiet(InvalidArg, "this list did not come from this library")),
        }
    }

    fn PMI_Get_options(call: &Call<'_>, options: Buffer, length: Out<c_int>) -> Result<()> {
        let room = length.load("length")?;
        if options.is_null() {
            return Err(Error::quiet(InvalidArg, "the buffer is NULL"));
        }
        length.store(1);
        if room < 1 {
            return Err(Error::quiet(NoMemory, format!("the buffer's length is {room}")));
        }
        options.with_length(room, InvalidArg)?.set(call, "options", b"")
    }
);

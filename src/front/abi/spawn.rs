//! The arguments of the two functions that spawn, as a [`Spawn`](crate::model::job::Spawn).
//!
//! Headers declare the info items of `PMI2_Job_Spawn` in two layouts, and nothing in a call says which one
//! the caller used. Reading one as the other would follow integers as pointers, so the user has to say.

use std::ffi::c_int;

use super::args::{Array, Buffer, KeyVal, Text, Unknown};
use super::entry;
use crate::model::error::Status::{InvalidArg, InvalidKey, InvalidVal};
use crate::model::error::{Error, Result};
use crate::model::job::{Pairs, Program};
use crate::observe::call::Call;
use crate::settings::InfoLayout;

/// `MPID_Info`, of Slurm's and Flux's headers. Callers leave the first members unset.
#[repr(C)]
struct SlurmInfo<'a> {
    unused_numbers: std::mem::MaybeUninit<[c_int; 3]>,
    unused_next: std::mem::MaybeUninit<usize>,
    key: Text<'a>,
    value: Text<'a>,
}

impl SlurmInfo<'_> {
    fn pair(&self) -> Result<(Vec<u8>, Vec<u8>)> {
        Ok((self.key.get("a key", InvalidKey)?.to_vec(), self.value.get("a value", InvalidVal)?.to_vec()))
    }
}

/// The programs, with neither arguments nor hints.
pub fn programs(
    call: &Call<'_>,
    count: c_int,
    commands: Array<'_, Text<'_>>,
    processes: Array<'_, c_int>,
) -> Result<Vec<Program>> {
    let mut programs = Vec::new();
    for (command, &processes) in
        commands.items("commands", count)?.iter().zip(processes.items("maxprocs", count)?)
    {
        let command = command.get("a command", InvalidArg)?.to_vec();
        programs.push(Program { command, processes: processes.max(0) as u32, ..Program::default() });
    }
    if let Some(first) = programs.first() {
        call.returns("command", &first.command[..]);
    }
    Ok(programs)
}

/// The size of program `index`'s list. NULL will do for `sizes` if all lists are empty.
pub fn list_size(sizes: Array<'_, c_int>, count: c_int, index: usize) -> Result<c_int> {
    if sizes.is_null() { Ok(0) } else { Ok(sizes.items("a list of sizes", count)?[index]) }
}

pub fn arguments(argv: Array<'_, Text<'_>>, argc: c_int) -> Result<Vec<Vec<u8>>> {
    let mut arguments = Vec::new();
    for argument in argv.items("an argv", argc)? {
        arguments.push(argument.get("an argument", InvalidArg)?.to_vec());
    }
    Ok(arguments)
}

/// One program's hints, which are an array of items in either layout.
pub fn hints(layout: Option<InfoLayout>, items: Array<'_, Unknown>, count: c_int) -> Result<Pairs> {
    if declared(layout)? == InfoLayout::Mpich {
        // SAFETY: the user has declared this layout.
        return unsafe { items.of_type::<KeyVal<'_>>() }.pairs("an info", count);
    }
    let mut pairs = Vec::new();
    // SAFETY: the user has declared this layout.
    for item in unsafe { items.of_type::<SlurmInfo<'_>>() }.items("an info", count)? {
        pairs.push(item.pair()?);
    }
    Ok(pairs)
}

/// An array of items in MPICH's layout, and of pointers to items in Slurm's.
pub fn preput(layout: Option<InfoLayout>, items: Array<'_, Unknown>, count: c_int) -> Result<Pairs> {
    if count == 0 {
        return Ok(Pairs::new());
    }
    if declared(layout)? == InfoLayout::Mpich {
        // SAFETY: the user has declared this layout.
        return unsafe { items.of_type::<KeyVal<'_>>() }.pairs("preput", count);
    }
    let mut pairs = Vec::new();
    // SAFETY: the user has declared this layout.
    for item in unsafe { items.of_type::<Option<&SlurmInfo<'_>>>() }.items("preput", count)? {
        let Some(item) = item else { return Err(Error::quiet(InvalidArg, "an item of preput is NULL")) };
        pairs.push(item.pair()?);
    }
    Ok(pairs)
}

fn declared(layout: Option<InfoLayout>) -> Result<InfoLayout> {
    layout.ok_or_else(|| {
        Error::failed(
            "hints and preput keys have two layouts that cannot be told apart. Set PMISHIM_PMI2_INFO=mpich if the \
             program passes PMI2_keyval_t, as with MPICH's and Cray's pmi2.h, or PMISHIM_PMI2_INFO=slurm if it \
             passes MPID_Info, as with Slurm's and Flux's",
        )
    })
}

/// `errors` has an entry for each program, as in Slurm's header. MPICH's callers give more room.
pub fn report(errors: Buffer<c_int>, count: c_int, result: &Result<()>) -> Result<()> {
    match errors.with_length(count, InvalidArg) {
        Ok(room) => room.fill(&vec![entry::status_of(result); room.length]),
        Err(_) => Ok(()),
    }
}

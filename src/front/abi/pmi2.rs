//! PMI-2, as `include/pmi2.h` declares it.

use std::cell::Cell;
use std::ffi::c_int;

use super::args::{Array, Buffer, Ignored, Out, Room, Text, Unknown};
use super::entry::{self, export, hand_back_to_vendor, process, session};
use super::{pmi1, spawn};
use crate::model::error::Status::{InvalidArg, InvalidKey, InvalidVal};
use crate::model::error::{Error, Result};
use crate::model::job::Spawn;
use crate::model::text::{number, quoted};
use crate::observe::call::Call;
use crate::session::{Space, Value};

export!(
    fn PMI2_Init(
        call: &Call<'_>,
        spawned: Out<c_int>,
        size: Out<c_int>,
        rank: Out<c_int>,
        appnum: Out<c_int>,
    ) -> Result<()> {
        process().init(call)?;
        let job = &session()?.job;
        spawned.set_if_wanted(call, "spawned", job.spawned)?;
        size.set_if_wanted(call, "size", job.size)?;
        rank.set_if_wanted(call, "rank", job.rank)?;
        appnum.set_if_wanted(call, "appnum", job.appnum)
    }

    fn PMI2_Finalize(call: &Call<'_>) -> Result<()> {
        process().finalize(call)
    }

    /// Every call is thread-safe anyway.
    #[shows(threaded)]
    fn PMI2_Set_threaded(_: &Call<'_>, threaded: c_int) -> Result<()> {
        Ok(())
    }

    #[shows(length)]
    fn PMI2_Job_GetId(call: &Call<'_>, id: Buffer, length: c_int) -> Result<()> {
        match session()?.id_from_parent(call)? {
            Some(given) => id.with_length(length, InvalidArg)?.set(call, "kvsname", &given),
            None => pmi1::job_name(call, id, length),
        }
    }

    fn PMI2_Job_GetRank(call: &Call<'_>, rank: Out<c_int>) -> Result<()> {
        let (own_rank, _) = process().rank_and_size()?;
        rank.set(call, "rank", own_rank)
    }

    /// The job's size. Slurm's header says the node's, but its code and its callers, such as LCI, mean this.
    fn PMI2_Info_GetSize(call: &Call<'_>, size: Out<c_int>) -> Result<()> {
        let (_, job_size) = process().rank_and_size()?;
        size.set(call, "size", job_size)
    }

    /// Slurm's library takes NULL for the empty value.
    #[shows(key, value)]
    fn PMI2_KVS_Put(_: &Call<'_>, key: Text<'_>, value: Text<'_>) -> Result<()> {
        session()?.put(&Space::Job, key.get("key", InvalidKey)?, value.optional().unwrap_or_default())
    }

    fn PMI2_KVS_Fence(call: &Call<'_>) -> Result<()> {
        session()?.barrier(call)
    }

    #[shows(job, source, key, length)]
    fn PMI2_KVS_Get(
        call: &Call<'_>,
        job: Text<'_>,
        source: c_int,
        key: Text<'_>,
        value: Buffer,
        length: c_int,
        found_length: Out<c_int>,
    ) -> Result<()> {
        let session = session()?;
        let job = job.optional().unwrap_or_default();
        let space = session.space(call, job)?;
        // MPICH passes no buffer when it wants no value.
        let room =
            if value.is_null() && length == 0 { None } else { Some(value.with_length(length, InvalidVal)?) };
        let key = key.get("key", InvalidKey)?;
        let found = match session.get_from_job(job, key)? {
            Some(value) => Value::Copied(value),
            None => session.get(call, &space, key, source.try_into().ok())?,
        };
        let mut written = 0;
        if let Some(room) = room {
            // Only the negated length can tell the caller that the value is cut.
            if found_length.is_null() {
                room.check(found.len() + 1)?;
            }
            written = found.len().min(room.length - 1);
            room.set(call, "value", &found[..written])?;
        }
        let full_length = found.len() as i64;
        found_length.set_if_wanted(
            call,
            "length",
            if written < found.len() { -full_length } else { full_length },
        )
    }

    #[shows(value, length)]
    fn PMIX_Ring(
        call: &Call<'_>,
        value: Text<'_>,
        rank: Out<c_int>,
        size: Out<c_int>,
        left: Buffer,
        right: Buffer,
        length: c_int,
    ) -> Result<()> {
        let session = session()?;
        let left = left.with_length(length, InvalidArg)?;
        let right = right.with_length(length, InvalidArg)?;
        let (before, after) = session.ring(call, value.get("value", InvalidVal)?)?;
        left.set(call, "left", &before)?;
        right.set(call, "right", &after)?;
        rank.set_if_wanted(call, "rank", session.job.rank)?;
        size.set_if_wanted(call, "size", session.job.size)
    }

    #[shows(name, value)]
    fn PMI2_Info_PutNodeAttr(call: &Call<'_>, name: Text<'_>, value: Text<'_>) -> Result<()> {
        session()?.put_node_attribute(call, name.get("name", InvalidKey)?, value.get("value", InvalidVal)?)
    }

    #[shows(name, length, wait)]
    fn PMI2_Info_GetNodeAttr(
        call: &Call<'_>,
        name: Text<'_>,
        value: Buffer,
        length: c_int,
        found: Out<c_int>,
        wait: c_int,
    ) -> Result<()> {
        let session = session()?;
        let room = value.with_length(length, InvalidVal)?;
        found.store(0);
        let attribute = session.node_attribute(call, name.get("name", InvalidKey)?, wait != 0)?;
        deliver_text(call, attribute, room, found)
    }

    #[shows(name, length)]
    fn PMI2_Info_GetJobAttr(
        call: &Call<'_>,
        name: Text<'_>,
        value: Buffer,
        length: c_int,
        found: Out<c_int>,
    ) -> Result<()> {
        let session = session()?;
        let room = value.with_length(length, InvalidVal)?;
        found.store(0);
        let attribute = session.job_attribute(call, name.get("name", InvalidKey)?)?;
        deliver_text(call, attribute, room, found)
    }

    #[shows(name, length)]
    fn PMI2_Info_GetNodeAttrIntArray(
        call: &Call<'_>,
        name: Text<'_>,
        array: Buffer<c_int>,
        length: c_int,
        count: Out<c_int>,
        found: Out<c_int>,
    ) -> Result<()> {
        let session = session()?;
        let room = array.with_length(length, InvalidVal)?;
        found.store(0);
        let attribute = session.node_attribute(call, name.get("name", InvalidKey)?, false)?;
        deliver_integers(call, attribute, room, count, found)
    }

    #[shows(name, length)]
    fn PMI2_Info_GetJobAttrIntArray(
        call: &Call<'_>,
        name: Text<'_>,
        array: Buffer<c_int>,
        length: c_int,
        count: Out<c_int>,
        found: Out<c_int>,
    ) -> Result<()> {
        let session = session()?;
        let room = array.with_length(length, InvalidVal)?;
        found.store(0);
        let attribute = session.job_attribute(call, name.get("name", InvalidKey)?)?;
        deliver_integers(call, attribute, room, count, found)
    }

    #[shows(service, port)]
    fn PMI2_Nameserv_publish(
        call: &Call<'_>,
        service: Text<'_>,
        info: Ignored,
        port: Text<'_>,
    ) -> Result<()> {
        session()?.publish(call, service.get("service", InvalidArg)?, port.get("port", InvalidArg)?)
    }

    #[shows(service, length)]
    fn PMI2_Nameserv_lookup(
        call: &Call<'_>,
        service: Text<'_>,
        info: Ignored,
        port: Buffer,
        length: c_int,
    ) -> Result<()> {
        let session = session()?;
        let room = port.with_length(length, InvalidArg)?;
        room.set(call, "port", &session.lookup(call, service.get("service", InvalidArg)?)?)
    }

    #[shows(service)]
    fn PMI2_Nameserv_unpublish(call: &Call<'_>, service: Text<'_>, info: Ignored) -> Result<()> {
        session()?.unpublish(call, service.get("service", InvalidArg)?)
    }

    #[shows(count, preput_count)]
    fn PMI2_Job_Spawn(
        call: &Call<'_>,
        count: c_int,
        commands: Array<'_, Text<'_>>,
        argcs: Array<'_, c_int>,
        argvs: Array<'_, Array<'_, Text<'_>>>,
        processes: Array<'_, c_int>,
        info_sizes: Array<'_, c_int>,
        infos: Array<'_, Array<'_, Unknown>>,
        preput_count: c_int,
        preput: Array<'_, Unknown>,
        job: Buffer,
        job_length: c_int,
        errors: Buffer<c_int>,
    ) -> Result<()> {
        let session = session()?;
        let layout = process().observer.settings.pmi2_info;
        let mut programs = spawn::programs(call, count, commands, processes)?;
        for (index, program) in programs.iter_mut().enumerate() {
            let argc = spawn::list_size(argcs, count, index)?;
            if argc != 0 {
                program.arguments = spawn::arguments(argvs.items("argvs", count)?[index], argc)?;
            }
            let info_size = spawn::list_size(info_sizes, count, index)?;
            if info_size != 0 {
                program.info = spawn::hints(layout, infos.items("infos", count)?[index], info_size)?;
            }
        }
        let mut request = Spawn { programs, preput: spawn::preput(layout, preput, preput_count)? };
        // MPICH passes no buffer.
        if !job.is_null() && job_length != 0 {
            job.with_length(job_length, InvalidArg)?.set(
                call,
                "job",
                &session.name_spawned_job(&mut request),
            )?;
        }
        let result = session.spawn(call, &request);
        spawn::report(errors, count, &result)?;
        result
    }

    #[shows(job)]
    fn PMI2_Job_Connect(call: &Call<'_>, job: Text<'_>, connection: Ignored) -> Result<()> {
        session()?.connect(call, job.get("job", InvalidArg)?)
    }

    #[shows(job)]
    fn PMI2_Job_Disconnect(call: &Call<'_>, job: Text<'_>) -> Result<()> {
        session()?.disconnect(call, job.get("job", InvalidArg)?)
    }
);

/// Returns a truth value, not a status.
#[unsafe(no_mangle)]
pub extern "C" fn PMI2_Initialized() -> c_int {
    hand_back_to_vendor!(PMI2_Initialized());
    let initialized = Cell::new(0);
    entry::run("PMI2_Initialized", &[], &|call| {
        initialized.set(c_int::from(session().is_ok()));
        call.returns("initialized", initialized.get());
        Ok(())
    });
    initialized.get()
}

/// The standard has a flag for the whole job here. Slurm's library exits with it, so callers such as Sandia
/// OpenSHMEM pass their exit status. No launcher can end one rank and keep the rest.
#[unsafe(no_mangle)]
pub extern "C" fn PMI2_Abort(code: c_int, message: Text<'_>) -> c_int {
    hand_back_to_vendor!(PMI2_Abort(code: c_int, message: Text<'_>));
    entry::abort("PMI2_Abort", "whole_job", code, message.optional())
}

/// Without `found`, only the status can say so, as in Flux's library.
fn deliver_absence(call: &Call<'_>, found: Out<c_int>) -> Result<()> {
    if found.is_null() {
        return Err(Error::quiet(InvalidKey, "there is no such attribute"));
    }
    found.set(call, "found", 0)
}

fn deliver_text(call: &Call<'_>, attribute: Option<Vec<u8>>, room: Room, found: Out<c_int>) -> Result<()> {
    let Some(text) = attribute else { return deliver_absence(call, found) };
    room.set(call, "value", &text)?;
    found.set_if_wanted(call, "found", 1)
}

/// For an attribute that is a list of integers with commas between.
fn deliver_integers(
    call: &Call<'_>,
    attribute: Option<Vec<u8>>,
    room: Room<c_int>,
    count: Out<c_int>,
    found: Out<c_int>,
) -> Result<()> {
    count.store(0);
    let Some(text) = attribute else { return deliver_absence(call, found) };
    let mut integers: Vec<c_int> = Vec::new();
    if !text.is_empty() {
        for word in text.split(|&byte| byte == b',') {
            let Some(integer) = number(word) else {
                return Err(Error::quiet(InvalidVal, format!("{} is not a list of integers", quoted(&text))));
            };
            integers.push(integer);
        }
    }
    room.fill(&integers)?;
    count.set_if_wanted(call, "count", integers.len())?;
    found.set_if_wanted(call, "found", 1)
}

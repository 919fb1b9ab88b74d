//! PMI-2, as `include/pmi2.h` declares it.

use std::ffi::c_int;

use super::args::{Buffer, Ignored, Out, Text};
use super::{export, pmi1};
use crate::model::error::Status::{InvalidArg, InvalidKey, InvalidVal};
use crate::model::error::{Error, Result};
use crate::model::text::{number, quoted};
use crate::observe::call::Call;
use crate::session::{self, Space, current};

export!(
    fn PMI2_Init(
        call: &Call<'_>,
        spawned: Out<c_int>,
        size: Out<c_int>,
        rank: Out<c_int>,
        appnum: Out<c_int>,
    ) -> Result<()> {
        let job = &session::init(call)?.job;
        let results = [
            ("spawned", spawned, job.spawned.into()),
            ("size", size, job.size as c_int),
            ("rank", rank, job.rank as c_int),
            ("appnum", appnum, job.appnum),
        ];
        // Flux's library takes NULL for any of them.
        for (name, place, value) in results {
            place.store(value);
            call.returns(name, value);
        }
        Ok(())
    }

    fn PMI2_Finalize(call: &Call<'_>) -> Result<()> {
        session::finalize(call)
    }

    /// Every call is thread-safe anyway.
    #[shows(threaded)]
    fn PMI2_Set_threaded(_: &Call<'_>, threaded: c_int) -> Result<()> {
        Ok(())
    }

    #[shows(length)]
    fn PMI2_Job_GetId(call: &Call<'_>, id: Buffer, length: c_int) -> Result<()> {
        pmi1::job_name(call, id, length)
    }

    fn PMI2_Job_GetRank(call: &Call<'_>, rank: Out<c_int>) -> Result<()> {
        rank.set(call, "rank", current()?.job.rank)
    }

    /// The ranks on this node, as Slurm's and PMIx's headers document it.
    fn PMI2_Info_GetSize(call: &Call<'_>, size: Out<c_int>) -> Result<()> {
        size.set(call, "size", current()?.neighbours(call)?.len())
    }

    #[shows(key, value)]
    fn PMI2_KVS_Put(_: &Call<'_>, key: Text<'_>, value: Text<'_>) -> Result<()> {
        current()?.put(&Space::JOB, key.get("key", InvalidKey)?, value.get("value", InvalidVal)?)
    }

    fn PMI2_KVS_Fence(call: &Call<'_>) -> Result<()> {
        current()?.barrier(call)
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
        let session = current()?;
        let space = job
            .optional()
            .filter(|job| !job.is_empty())
            .map_or(Ok(Space::JOB), |job| session.space(call, job))?;
        // MPICH passes no buffer when it wants no value.
        let room =
            (length != 0 || !value.is_null()).then(|| value.with_length(length, InvalidVal)).transpose()?;
        let (key, found_length) = (key.get("key", InvalidKey)?, found_length.require("vallen", InvalidArg)?);
        session.get(call, &space, key, source.try_into().ok(), |found| {
            let fits = room.map_or(0, |room| found.len().min(room.length - 1));
            room.map_or(Ok(()), |room| room.set(call, "value", &found[..fits]))?;
            found_length.set(call, "length", found.len() as i64 * if fits < found.len() { -1 } else { 1 })
        })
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
        let session = current()?;
        let (left, right) = (left.with_length(length, InvalidArg)?, right.with_length(length, InvalidArg)?);
        let (rank, size) = (rank.require("rank", InvalidArg)?, size.require("ranks", InvalidArg)?);
        let [before, after] = session.ring(call, value.get("value", InvalidVal)?)?;
        left.set(call, "left", &before)?;
        right.set(call, "right", &after)?;
        rank.set(call, "rank", session.job.rank)?;
        size.set(call, "size", session.job.size)
    }

    #[shows(name, value)]
    fn PMI2_Info_PutNodeAttr(call: &Call<'_>, name: Text<'_>, value: Text<'_>) -> Result<()> {
        current()?.put_node_attribute(call, name.get("name", InvalidKey)?, value.get("value", InvalidVal)?)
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
        let (session, room) = (current()?, value.with_length(length, InvalidVal)?);
        attribute(
            call,
            name,
            found,
            |name| session.node_attribute(call, name, wait != 0),
            |text| room.set(call, "value", text),
        )
    }

    #[shows(name, length)]
    fn PMI2_Info_GetJobAttr(
        call: &Call<'_>,
        name: Text<'_>,
        value: Buffer,
        length: c_int,
        found: Out<c_int>,
    ) -> Result<()> {
        let (session, room) = (current()?, value.with_length(length, InvalidVal)?);
        attribute(
            call,
            name,
            found,
            |name| session.job_attribute(call, name),
            |text| room.set(call, "value", text),
        )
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
        let session = current()?;
        attribute(
            call,
            name,
            found,
            |name| session.node_attribute(call, name, false),
            integers(call, array, length, count)?,
        )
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
        let session = current()?;
        attribute(
            call,
            name,
            found,
            |name| session.job_attribute(call, name),
            integers(call, array, length, count)?,
        )
    }

    #[shows(service, port)]
    fn PMI2_Nameserv_publish(
        call: &Call<'_>,
        service: Text<'_>,
        info: Ignored,
        port: Text<'_>,
    ) -> Result<()> {
        current()?.publish(call, service.get("service", InvalidArg)?, port.get("port", InvalidArg)?)
    }

    #[shows(service, length)]
    fn PMI2_Nameserv_lookup(
        call: &Call<'_>,
        service: Text<'_>,
        info: Ignored,
        port: Buffer,
        length: c_int,
    ) -> Result<()> {
        let (session, room) = (current()?, port.with_length(length, InvalidArg)?);
        room.set(call, "port", &session.lookup(call, service.get("service", InvalidArg)?)?)
    }

    #[shows(service)]
    fn PMI2_Nameserv_unpublish(call: &Call<'_>, service: Text<'_>, info: Ignored) -> Result<()> {
        current()?.unpublish(call, service.get("service", InvalidArg)?)
    }

    #[shows(count, preput_count)]
    fn PMI2_Job_Spawn(
        _: &Call<'_>,
        count: c_int,
        commands: Ignored,
        argcs: Ignored,
        argvs: Ignored,
        processes: Ignored,
        info_sizes: Ignored,
        infos: Ignored,
        preput_count: c_int,
        preput: Ignored,
        job: Ignored,
        job_length: c_int,
        errors: Ignored,
    ) -> Result<()> {
        drop(current()?);
        Err(Error::unsupported(
            "PMI2_Job_Spawn",
            "its info arguments have two layouts that cannot be told apart. Use PMI_Spawn_multiple",
        ))
    }

    #[shows(job)]
    fn PMI2_Job_Connect(_: &Call<'_>, job: Text<'_>, connection: Ignored) -> Result<()> {
        cannot_connect()
    }

    #[shows(job)]
    fn PMI2_Job_Disconnect(_: &Call<'_>, job: Text<'_>) -> Result<()> {
        cannot_connect()
    }
);

/// Returns a truth value, not a status.
#[unsafe(no_mangle)]
pub extern "C" fn PMI2_Initialized() -> c_int {
    super::hand_back_to_vendor!(PMI2_Initialized());
    let answer = crate::observe::call::run("PMI2_Initialized", &[], |call| {
        let initialized = c_int::from(current().is_ok());
        call.returns("initialized", initialized);
        Ok(initialized)
    });
    answer.unwrap_or(0)
}

/// `whole_job` is a flag, not an exit code. No launcher can end one rank and keep the rest.
#[unsafe(no_mangle)]
pub extern "C" fn PMI2_Abort(whole_job: c_int, message: Text<'_>) -> c_int {
    super::hand_back_to_vendor!(PMI2_Abort(whole_job: c_int, message: Text<'_>));
    session::traced_abort("PMI2_Abort", ("whole_job", whole_job), 1, message.optional())
}

fn cannot_connect() -> Result<()> {
    drop(current()?);
    Err(Error::unsupported("connecting jobs", "a job reads only its own keys"))
}

fn attribute(
    call: &Call<'_>,
    name: Text<'_>,
    found: Out<c_int>,
    find: impl FnOnce(&[u8]) -> Result<Option<Vec<u8>>>,
    deliver: impl FnOnce(&[u8]) -> Result<()>,
) -> Result<()> {
    let (name, found) = (name.get("name", InvalidKey)?, found.require("found", InvalidArg)?);
    found.store(0);
    let value = find(name)?;
    value.as_deref().map(deliver).transpose()?;
    found.set(call, "found", value.is_some())
}

/// Delivers an attribute that is a list of integers with commas between.
fn integers<'a>(
    call: &'a Call<'_>,
    array: Buffer<c_int>,
    length: c_int,
    count: Out<c_int>,
) -> Result<impl FnOnce(&[u8]) -> Result<()> + 'a> {
    let (room, count) = (array.with_length(length, InvalidVal)?, count.require("outlen", InvalidArg)?);
    count.store(0);
    Ok(move |text: &[u8]| {
        let integers: Option<Vec<c_int>> =
            text.split(|&byte| byte == b',').filter(|_| !text.is_empty()).map(number).collect();
        let integers = integers
            .ok_or_else(|| Error::quiet(InvalidVal, format!("{} is not a list of integers", quoted(text))))?;
        room.fill(&integers)?;
        count.set(call, "count", integers.len())
    })
}

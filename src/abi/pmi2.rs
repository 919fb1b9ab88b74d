//! PMI-2, as `include/pmi2.h` declares it.

use std::ffi::c_int;

use super::args::{Buffer, Ignored, Out, Text};
use super::{export, pmi1};
use crate::call::Call;
use crate::error::Status::{InvalidArg, InvalidKey, InvalidVal};
use crate::error::{Error, Result};
use crate::session::{self, Space, current};
use crate::text::{number, quoted};

export! {
    fn PMI2_Init(spawned: Out<c_int>, size: Out<c_int>, rank: Out<c_int>, appnum: Out<c_int>) [] |call| {
        let job = &session::init(call)?.job;
        let results = [("spawned", spawned, job.spawned.into()), ("size", size, job.size as c_int), ("rank", rank, job.rank as c_int), ("appnum", appnum, job.appnum)];
        // Flux's library takes NULL for any of them.
        for (name, place, value) in results {
            place.store(value);
            call.returns(name, value);
        }
        Ok(())
    };
    fn PMI2_Finalize() [] |call| session::finalize(call);
    /// Every call is thread-safe anyway.
    fn PMI2_Set_threaded(threaded: c_int) [threaded] |_| Ok(());

    fn PMI2_Job_GetId(id: Buffer, length: c_int) [length] |call| pmi1::job_name(call, id, length);
    fn PMI2_Job_GetRank(rank: Out<c_int>) [] |call| rank.set(call, "rank", current()?.job.rank);
    /// The ranks on this node, as Slurm's and PMIx's headers document it.
    fn PMI2_Info_GetSize(size: Out<c_int>) [] |call| size.set(call, "size", current()?.neighbours(call)?.len());

    fn PMI2_KVS_Put(key: Text<'_>, value: Text<'_>) [key, value] |_| {
        current()?.put(&Space::JOB, key.get("key", InvalidKey)?, value.get("value", InvalidVal)?)
    };
    fn PMI2_KVS_Fence() [] |call| current()?.barrier(call);
    fn PMI2_KVS_Get(job: Text<'_>, source: c_int, key: Text<'_>, value: Buffer, length: c_int, found_length: Out<c_int>)
        [job, source, key, length] |call| {
        let session = current()?;
        let space = job.optional().filter(|job| !job.is_empty()).map_or(Ok(Space::JOB), |job| session.space(call, job))?;
        // MPICH passes no buffer when it wants no value.
        let room = (length != 0 || !value.is_null()).then(|| value.with_length(length, InvalidVal)).transpose()?;
        let (key, found_length) = (key.get("key", InvalidKey)?, found_length.require("vallen", InvalidArg)?);
        session.get(call, &space, key, source.try_into().ok(), |found| {
            let fits = room.map_or(0, |room| found.len().min(room.length - 1));
            room.map_or(Ok(()), |room| room.set(call, "value", &found[..fits]))?;
            found_length.set(call, "length", found.len() as i64 * if fits < found.len() { -1 } else { 1 })
        })
    };
    fn PMIX_Ring(value: Text<'_>, rank: Out<c_int>, size: Out<c_int>, left: Buffer, right: Buffer, length: c_int) [value, length] |call| {
        let session = current()?;
        let (left, right) = (left.with_length(length, InvalidArg)?, right.with_length(length, InvalidArg)?);
        let (rank, size) = (rank.require("rank", InvalidArg)?, size.require("ranks", InvalidArg)?);
        let [before, after] = session.ring(call, value.get("value", InvalidVal)?)?;
        left.set(call, "left", &before)?;
        right.set(call, "right", &after)?;
        rank.set(call, "rank", session.job.rank)?;
        size.set(call, "size", session.job.size)
    };

    fn PMI2_Info_PutNodeAttr(name: Text<'_>, value: Text<'_>) [name, value] |call| {
        current()?.put_node_attribute(call, name.get("name", InvalidKey)?, value.get("value", InvalidVal)?)
    };
    fn PMI2_Info_GetNodeAttr(name: Text<'_>, value: Buffer, length: c_int, found: Out<c_int>, wait: c_int) [name, length, wait] |call| {
        let (session, room) = (current()?, value.with_length(length, InvalidVal)?);
        attribute(call, name, found, |name| session.node_attribute(call, name, wait != 0), |text| room.set(call, "value", text))
    };
    fn PMI2_Info_GetJobAttr(name: Text<'_>, value: Buffer, length: c_int, found: Out<c_int>) [name, length] |call| {
        let (session, room) = (current()?, value.with_length(length, InvalidVal)?);
        attribute(call, name, found, |name| session.job_attribute(call, name), |text| room.set(call, "value", text))
    };
    fn PMI2_Info_GetNodeAttrIntArray(name: Text<'_>, array: Buffer<c_int>, length: c_int, count: Out<c_int>, found: Out<c_int>) [name, length] |call| {
        let session = current()?;
        attribute(call, name, found, |name| session.node_attribute(call, name, false), integers(call, array, length, count)?)
    };
    fn PMI2_Info_GetJobAttrIntArray(name: Text<'_>, array: Buffer<c_int>, length: c_int, count: Out<c_int>, found: Out<c_int>) [name, length] |call| {
        let session = current()?;
        attribute(call, name, found, |name| session.job_attribute(call, name), integers(call, array, length, count)?)
    };

    fn PMI2_Nameserv_publish(service: Text<'_>, info: Ignored, port: Text<'_>) [service, port] |call| {
        current()?.publish(call, service.get("service", InvalidArg)?, port.get("port", InvalidArg)?)
    };
    fn PMI2_Nameserv_lookup(service: Text<'_>, info: Ignored, port: Buffer, length: c_int) [service, length] |call| {
        let (session, room) = (current()?, port.with_length(length, InvalidArg)?);
        room.set(call, "port", &session.lookup(call, service.get("service", InvalidArg)?)?)
    };
    fn PMI2_Nameserv_unpublish(service: Text<'_>, info: Ignored) [service] |call| current()?.unpublish(call, service.get("service", InvalidArg)?);

    fn PMI2_Job_Spawn(
        count: c_int, commands: Ignored, argcs: Ignored, argvs: Ignored, processes: Ignored, info_sizes: Ignored, infos: Ignored,
        preput_count: c_int, preput: Ignored, job: Ignored, job_length: c_int, errors: Ignored
    ) [count, preput_count] |_| {
        current()?;
        Err(Error::unsupported("PMI2_Job_Spawn", "its info arguments have two layouts that cannot be told apart. Use PMI_Spawn_multiple"))
    };
    fn PMI2_Job_Connect(job: Text<'_>, connection: Ignored) [job] |_| cannot_connect();
    fn PMI2_Job_Disconnect(job: Text<'_>) [job] |_| cannot_connect();
}

/// Returns a truth value, not a status.
#[unsafe(no_mangle)]
pub extern "C" fn PMI2_Initialized() -> c_int {
    super::hand_back_to_vendor!(PMI2_Initialized());
    let answer = crate::call::run("PMI2_Initialized", &[], |call| {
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
    current()?;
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

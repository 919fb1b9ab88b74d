//! PMI-1, as `include/pmi.h` declares it.

use std::ffi::c_int;

use super::args::{Array, Buffer, KeyVal, Out, RankList, Text};
use super::export;
use crate::backend::Program;
use crate::model::error::Status::{InvalidArg, InvalidKey, InvalidKvs, InvalidVal};
use crate::model::error::{Error, Result, Status};
use crate::observe::call::Call;
use crate::session::{self, KEY_MAX, PORT_MAX, Session, Space, current};
use crate::sys;

export!(
    fn PMI_Init(call: &Call<'_>, spawned: Out<c_int>) -> Result<()> {
        let spawned = spawned.require("spawned", InvalidArg)?;
        spawned.set(call, "spawned", session::init(call)?.job.spawned)
    }

    fn PMI_Finalize(call: &Call<'_>) -> Result<()> {
        session::finalize(call)
    }

    fn PMI_Get_size(call: &Call<'_>, size: Out<c_int>) -> Result<()> {
        size.set(call, "size", current()?.job.size)
    }

    fn PMI_Get_rank(call: &Call<'_>, rank: Out<c_int>) -> Result<()> {
        rank.set(call, "rank", current()?.job.rank)
    }

    fn PMI_Get_universe_size(call: &Call<'_>, size: Out<c_int>) -> Result<()> {
        size.set(call, "size", current()?.job.universe_size)
    }

    fn PMI_Get_appnum(call: &Call<'_>, appnum: Out<c_int>) -> Result<()> {
        appnum.set(call, "appnum", current()?.job.appnum)
    }

    fn PMI_Get_clique_size(call: &Call<'_>, size: Out<c_int>) -> Result<()> {
        size.set(call, "size", current()?.neighbours(call)?.len())
    }

    #[shows(length)]
    fn PMI_Get_clique_ranks(call: &Call<'_>, ranks: Buffer<u32>, length: c_int) -> Result<()> {
        let session = current()?;
        let (room, neighbours) = (ranks.with_length(length, InvalidArg)?, session.neighbours(call)?);
        room.fill(neighbours)?;
        call.returns(
            "ranks",
            crate::model::ranks::RankSet::from_iter(neighbours.iter().copied()).to_string().as_str(),
        );
        Ok(())
    }

    fn PMI_Barrier(call: &Call<'_>) -> Result<()> {
        current()?.barrier(call)
    }

    #[shows(count, tag)]
    fn PMI_Barrier_group(call: &Call<'_>, group: RankList<'_>, count: c_int, tag: Text<'_>) -> Result<()> {
        current()?.group_barrier(call, group.group(count)?, tag.optional().unwrap_or_default())
    }

    fn PMI_KVS_Get_name_length_max(call: &Call<'_>, length: Out<c_int>) -> Result<()> {
        length.set(call, "length", current()?.name_max())
    }

    fn PMI_Get_id_length_max(call: &Call<'_>, length: Out<c_int>) -> Result<()> {
        length.set(call, "length", current()?.name_max())
    }

    fn PMI_KVS_Get_key_length_max(call: &Call<'_>, length: Out<c_int>) -> Result<()> {
        length.set(call, "length", current().map(|_| KEY_MAX)?)
    }

    fn PMI_KVS_Get_value_length_max(call: &Call<'_>, length: Out<c_int>) -> Result<()> {
        length.set(call, "length", session::value_max()?)
    }

    #[shows(length)]
    fn PMI_KVS_Get_my_name(call: &Call<'_>, kvsname: Buffer, length: c_int) -> Result<()> {
        job_name(call, kvsname, length)
    }

    #[shows(length)]
    fn PMI_Get_id(call: &Call<'_>, id: Buffer, length: c_int) -> Result<()> {
        job_name(call, id, length)
    }

    #[shows(length)]
    fn PMI_Get_kvs_domain_id(call: &Call<'_>, id: Buffer, length: c_int) -> Result<()> {
        job_name(call, id, length)
    }

    #[shows(kvsname, key, value)]
    fn PMI_KVS_Put(call: &Call<'_>, kvsname: Text<'_>, key: Text<'_>, value: Text<'_>) -> Result<()> {
        in_space(call, kvsname, |session, space| {
            session.put(space, key.get("key", InvalidKey)?, value.get("value", InvalidVal)?)
        })
    }

    /// Puts travel with the barrier, so this only checks its argument.
    #[shows(kvsname)]
    fn PMI_KVS_Commit(call: &Call<'_>, kvsname: Text<'_>) -> Result<()> {
        in_space(call, kvsname, |_, _| Ok(()))
    }

    #[shows(kvsname, key, length)]
    fn PMI_KVS_Get(
        call: &Call<'_>,
        kvsname: Text<'_>,
        key: Text<'_>,
        value: Buffer,
        length: c_int,
    ) -> Result<()> {
        in_space(call, kvsname, |session, space| {
            let (key, room) = (key.get("key", InvalidKey)?, value.with_length(length, InvalidVal)?);
            session.get(call, space, key, None, |found| room.set(call, "value", found))
        })
    }

    #[shows(length)]
    fn PMI_KVS_Create(call: &Call<'_>, kvsname: Buffer, length: c_int) -> Result<()> {
        current()?.create_space(|name| kvsname.with_length(length, InvalidArg)?.set(call, "kvsname", name))
    }

    #[shows(kvsname)]
    fn PMI_KVS_Destroy(call: &Call<'_>, kvsname: Text<'_>) -> Result<()> {
        in_space(call, kvsname, |session, space| session.destroy_space(space))
    }

    #[shows(kvsname, key_length, value_length)]
    fn PMI_KVS_Iter_first(
        call: &Call<'_>,
        kvsname: Text<'_>,
        key: Buffer,
        key_length: c_int,
        value: Buffer,
        value_length: c_int,
    ) -> Result<()> {
        iterate(call, kvsname, true, (key, key_length), (value, value_length))
    }

    #[shows(kvsname, key_length, value_length)]
    fn PMI_KVS_Iter_next(
        call: &Call<'_>,
        kvsname: Text<'_>,
        key: Buffer,
        key_length: c_int,
        value: Buffer,
        value_length: c_int,
    ) -> Result<()> {
        iterate(call, kvsname, false, (key, key_length), (value, value_length))
    }

    #[shows(service, port)]
    fn PMI_Publish_name(call: &Call<'_>, service: Text<'_>, port: Text<'_>) -> Result<()> {
        current()?.publish(call, service.get("service", InvalidArg)?, port.get("port", InvalidArg)?)
    }

    #[shows(service)]
    fn PMI_Unpublish_name(call: &Call<'_>, service: Text<'_>) -> Result<()> {
        current()?.unpublish(call, service.get("service", InvalidArg)?)
    }

    #[shows(service)]
    fn PMI_Lookup_name(call: &Call<'_>, service: Text<'_>, port: Buffer) -> Result<()> {
        let (session, room) = (current()?, port.with_length(PORT_MAX as c_int, InvalidArg)?);
        room.set(call, "port", &session.lookup(call, service.get("service", InvalidArg)?)?)
    }

    /// `errors` has an entry for each program.
    #[shows(count, preput_count)]
    fn PMI_Spawn_multiple(
        call: &Call<'_>,
        count: c_int,
        commands: Array<'_, Text<'_>>,
        argvs: Array<'_, Array<'_, Text<'_>>>,
        processes: Array<'_, c_int>,
        info_sizes: Array<'_, c_int>,
        infos: Array<'_, Array<'_, KeyVal<'_>>>,
        preput_count: c_int,
        preput: Array<'_, KeyVal<'_>>,
        errors: Buffer<c_int>,
    ) -> Result<()> {
        let session = current()?;
        let program = |index: usize| -> Result<Program> {
            let info_size =
                if info_sizes.is_null() { 0 } else { info_sizes.items("info_sizes", count)?[index] };
            Ok(Program {
                command: commands.items("commands", count)?[index].get("a command", InvalidArg)?.to_vec(),
                arguments: if argvs.is_null() {
                    Vec::new()
                } else {
                    argvs.items("argvs", count)?[index].until_null()
                },
                processes: processes.items("maxprocs", count)?[index].max(0) as u32,
                info: if info_size == 0 {
                    Vec::new()
                } else {
                    infos.items("infos", count)?[index].pairs("an info", info_size)?
                },
            })
        };
        let programs = (0..count.max(0) as usize).map(program).collect::<Result<Vec<_>>>()?;
        if programs.is_empty() {
            return Err(Error::quiet(InvalidArg, "there is no program to spawn"));
        }
        call.returns("command", &programs[0].command[..]);
        let result = session.spawn(call, &programs, &preput.pairs("preput", preput_count)?);
        if let Ok(room) = errors.with_length(count, InvalidArg) {
            room.fill(&vec![
                result.as_ref().map_or_else(|error| error.status, |()| Status::Success) as c_int;
                programs.len()
            ])?;
        }
        result
    }
);

/// Unlike the others, this also answers in a forked child.
#[unsafe(no_mangle)]
pub extern "C" fn PMI_Initialized(initialized: Out<c_int>) -> c_int {
    super::hand_back_to_vendor!(PMI_Initialized(initialized: Out<c_int>));
    let result = match sys::fork::is_child() {
        true => initialized.require("initialized", InvalidArg).map(|initialized| initialized.store(0)),
        false => crate::observe::call::run("PMI_Initialized", &[], |call| {
            initialized.set(call, "initialized", current().is_ok())
        }),
    };
    result.map_or_else(|error| error.status, |()| Status::Success) as c_int
}

#[unsafe(no_mangle)]
pub extern "C" fn PMI_Abort(code: c_int, message: Text<'_>) -> c_int {
    super::hand_back_to_vendor!(PMI_Abort(code: c_int, message: Text<'_>));
    session::traced_abort("PMI_Abort", ("code", code), code, message.optional())
}

pub(super) fn job_name(call: &Call<'_>, name: Buffer, length: c_int) -> Result<()> {
    let (session, room) = (current()?, name.with_length(length, InvalidArg)?);
    room.set(call, "kvsname", session.kvsname(room.length))
}

#[inline]
fn in_space(
    call: &Call<'_>,
    kvsname: Text<'_>,
    action: impl FnOnce(&Session, &Space) -> Result<()>,
) -> Result<()> {
    let session = current()?;
    action(&session, &session.space(call, kvsname.get("kvsname", InvalidKvs)?)?)
}

fn iterate(
    call: &Call<'_>,
    kvsname: Text<'_>,
    restart: bool,
    key: (Buffer, c_int),
    value: (Buffer, c_int),
) -> Result<()> {
    in_space(call, kvsname, |session, space| {
        let (key_room, value_room) =
            (key.0.with_length(key.1, InvalidKey)?, value.0.with_length(value.1, InvalidVal)?);
        session.iterate(call, space, restart, |key, value| {
            value_room.check(value.len() + 1)?;
            key_room.set(call, "key", key)?;
            value_room.set(call, "value", value)
        })
    })
}

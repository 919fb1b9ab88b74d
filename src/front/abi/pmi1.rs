//! PMI-1, as `include/pmi.h` declares it.

use std::ffi::c_int;

use super::args::{Array, Buffer, KeyVal, Out, RankList, Text};
use super::entry::{self, export, hand_back_to_vendor, process, session};
use super::spawn;
use crate::model::error::Result;
use crate::model::error::Status::{InvalidArg, InvalidKey, InvalidKvs, InvalidVal};
use crate::model::job::Spawn;
use crate::model::ranks::RankSet;
use crate::observe::call::Call;
use crate::session::{Session, Space, limits};
use crate::sys;

export!(
    fn PMI_Init(call: &Call<'_>, spawned: Out<c_int>) -> Result<()> {
        process().init(call)?;
        spawned.set_if_wanted(call, "spawned", session()?.job.spawned)
    }

    fn PMI_Finalize(call: &Call<'_>) -> Result<()> {
        process().finalize(call)
    }

    fn PMI_Get_size(call: &Call<'_>, size: Out<c_int>) -> Result<()> {
        let (_, job_size) = process().rank_and_size()?;
        size.set(call, "size", job_size)
    }

    fn PMI_Get_rank(call: &Call<'_>, rank: Out<c_int>) -> Result<()> {
        let (own_rank, _) = process().rank_and_size()?;
        rank.set(call, "rank", own_rank)
    }

    fn PMI_Get_universe_size(call: &Call<'_>, size: Out<c_int>) -> Result<()> {
        size.set(call, "size", session()?.job.universe_size)
    }

    fn PMI_Get_appnum(call: &Call<'_>, appnum: Out<c_int>) -> Result<()> {
        appnum.set(call, "appnum", session()?.job.appnum)
    }

    fn PMI_Get_clique_size(call: &Call<'_>, size: Out<c_int>) -> Result<()> {
        size.set(call, "size", session()?.clique().len())
    }

    #[shows(length)]
    fn PMI_Get_clique_ranks(call: &Call<'_>, ranks: Buffer<u32>, length: c_int) -> Result<()> {
        let session = session()?;
        ranks.with_length(length, InvalidArg)?.fill(session.clique())?;
        let clique: RankSet = session.clique().iter().copied().collect();
        call.returns("ranks", clique.to_string().as_str());
        Ok(())
    }

    fn PMI_Barrier(call: &Call<'_>) -> Result<()> {
        session()?.barrier(call)
    }

    #[shows(count, tag)]
    fn PMI_Barrier_group(call: &Call<'_>, group: RankList<'_>, count: c_int, tag: Text<'_>) -> Result<()> {
        session()?.group_barrier(call, group.group(count)?, tag.optional().unwrap_or_default())
    }

    fn PMI_KVS_Get_name_length_max(call: &Call<'_>, length: Out<c_int>) -> Result<()> {
        length.set(call, "length", name_max())
    }

    fn PMI_Get_id_length_max(call: &Call<'_>, length: Out<c_int>) -> Result<()> {
        length.set(call, "length", name_max())
    }

    fn PMI_KVS_Get_key_length_max(call: &Call<'_>, length: Out<c_int>) -> Result<()> {
        length.set(call, "length", limits::KEY_MAX)
    }

    /// MPICH 4.0's ch3 device asks before init, and gives up if that fails.
    fn PMI_KVS_Get_value_length_max(call: &Call<'_>, length: Out<c_int>) -> Result<()> {
        length.set(call, "length", process().observer.settings.value_max)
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
        let session = session()?;
        let space = space(&session, call, kvsname)?;
        session.put(&space, key.get("key", InvalidKey)?, value.get("value", InvalidVal)?)
    }

    /// Puts travel with the barrier, so this only checks its argument.
    #[shows(kvsname)]
    fn PMI_KVS_Commit(call: &Call<'_>, kvsname: Text<'_>) -> Result<()> {
        session()?.space(call, kvsname.optional().unwrap_or_default())?;
        Ok(())
    }

    #[shows(kvsname, key, length)]
    fn PMI_KVS_Get(
        call: &Call<'_>,
        kvsname: Text<'_>,
        key: Text<'_>,
        value: Buffer,
        length: c_int,
    ) -> Result<()> {
        let session = session()?;
        let space = space(&session, call, kvsname)?;
        let key = key.get("key", InvalidKey)?;
        let room = value.with_length(length, InvalidVal)?;
        room.set(call, "value", &session.get(call, &space, key, None)?)
    }

    #[shows(length)]
    fn PMI_KVS_Create(call: &Call<'_>, kvsname: Buffer, length: c_int) -> Result<()> {
        let session = session()?;
        let room = kvsname.with_length(length, InvalidArg)?;
        room.set(call, "kvsname", &session.create_space(room.length)?)
    }

    #[shows(kvsname)]
    fn PMI_KVS_Destroy(call: &Call<'_>, kvsname: Text<'_>) -> Result<()> {
        let session = session()?;
        session.destroy_space(&space(&session, call, kvsname)?)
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
        iterate(call, kvsname, true, key, key_length, value, value_length)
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
        iterate(call, kvsname, false, key, key_length, value, value_length)
    }

    #[shows(service, port)]
    fn PMI_Publish_name(call: &Call<'_>, service: Text<'_>, port: Text<'_>) -> Result<()> {
        session()?.publish(call, service.get("service", InvalidArg)?, port.get("port", InvalidArg)?)
    }

    #[shows(service)]
    fn PMI_Unpublish_name(call: &Call<'_>, service: Text<'_>) -> Result<()> {
        session()?.unpublish(call, service.get("service", InvalidArg)?)
    }

    #[shows(service)]
    fn PMI_Lookup_name(call: &Call<'_>, service: Text<'_>, port: Buffer) -> Result<()> {
        let session = session()?;
        let room = port.with_length(limits::PORT_MAX as c_int, InvalidArg)?;
        room.set(call, "port", &session.lookup(call, service.get("service", InvalidArg)?)?)
    }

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
        let session = session()?;
        let mut programs = spawn::programs(call, count, commands, processes)?;
        for (index, program) in programs.iter_mut().enumerate() {
            if !argvs.is_null() {
                program.arguments = argvs.items("argvs", count)?[index].until_null();
            }
            let info_size = spawn::list_size(info_sizes, count, index)?;
            if info_size != 0 {
                program.info = infos.items("infos", count)?[index].pairs("an info", info_size)?;
            }
        }
        let result = session.spawn(call, &Spawn { programs, preput: preput.pairs("preput", preput_count)? });
        spawn::report(errors, count, &result)?;
        result
    }
);

/// Unlike the others, this also answers in a forked child.
#[unsafe(no_mangle)]
pub extern "C" fn PMI_Initialized(initialized: Out<c_int>) -> c_int {
    hand_back_to_vendor!(PMI_Initialized(initialized: Out<c_int>));
    if sys::fork::is_child() {
        initialized.store(0);
        return if initialized.is_null() { InvalidArg as c_int } else { 0 };
    }
    entry::run("PMI_Initialized", &[], &|call| initialized.set(call, "initialized", session().is_ok()))
}

#[unsafe(no_mangle)]
pub extern "C" fn PMI_Abort(code: c_int, message: Text<'_>) -> c_int {
    hand_back_to_vendor!(PMI_Abort(code: c_int, message: Text<'_>));
    entry::abort("PMI_Abort", "code", code, message.optional())
}

fn name_max() -> usize {
    match session() {
        Ok(session) => session.name_max(),
        Err(_) => limits::NAME_MAX,
    }
}

pub(super) fn job_name(call: &Call<'_>, name: Buffer, length: c_int) -> Result<()> {
    let session = session()?;
    let room = name.with_length(length, InvalidArg)?;
    room.set(call, "kvsname", session.kvsname(room.length))
}

#[inline]
fn space(session: &Session, call: &Call<'_>, kvsname: Text<'_>) -> Result<Space> {
    session.space(call, kvsname.get("kvsname", InvalidKvs)?)
}

fn iterate(
    call: &Call<'_>,
    kvsname: Text<'_>,
    restart: bool,
    key: Buffer,
    key_length: c_int,
    value: Buffer,
    value_length: c_int,
) -> Result<()> {
    let session = session()?;
    let space = space(&session, call, kvsname)?;
    let key_room = key.with_length(key_length, InvalidKey)?;
    let value_room = value.with_length(value_length, InvalidVal)?;
    session.iterate(call, &space, restart, |key, value| {
        value_room.check(value.len() + 1)?;
        key_room.set(call, "key", key)?;
        value_room.set(call, "value", value)
    })
}

//! The barriers of PMI 1.2, as MPICH 5 asks for them: `group=0,4,8:TAG`, `group=WORLD:TAG` or `group=NODE:TAG`.
//!
//! The client's other threads go on sending requests meanwhile, so each barrier waits on a thread of its own.

use std::io;
use std::sync::Arc;

use crate::front::Service;
use crate::front::client::Client;
use crate::model::job::Group;
use crate::model::text::{self, quoted};
use crate::protocol::wire1;
use crate::sys;

/// The subversion of PMI-1 to answer an init with.
pub fn subversion(service: &Service) -> &'static [u8] {
    if !service.program_accepts_version_1_2 {
        return b"1";
    }
    // With 1.2, MPI_Init itself relies on a barrier among some ranks.
    let has_groups =
        service.process.call("PMI_Barrier_group", &[("group", "SELF".into())], |session, call| {
            let has_groups = session.has_group_barriers(call);
            call.returns("available", u32::from(has_groups));
            Ok(has_groups)
        });
    if has_groups.unwrap_or(false) { b"2" } else { b"1" }
}

/// Starts the barrier that the field `group` describes. The client gets its reply when that is over.
pub fn start_barrier(service: &Service, client: &Arc<dyn Client>, field: &[u8]) -> io::Result<()> {
    let Some((group, tag)) = parse(field) else {
        let excerpt = quoted(&field[..field.len().min(200)]);
        return Err(io::Error::other(format!(
            "it sent a barrier of {excerpt}, which is no group with a tag"
        )));
    };
    let process = service.process.clone();
    let client = client.clone();
    let field = field.to_vec();
    sys::thread::spawn("pmishim-group", move || {
        let number = tag.to_string();
        // MPICH sends 0 for no tag.
        let tag = if tag == 0 { "" } else { &number };
        let passed = process.call("PMI_Barrier_group", &[("group", field[..].into())], |session, call| {
            session.group_barrier(call, group, tag.as_bytes())
        });
        if let Err(error) = passed {
            // MPICH takes any `barrier_out` for success.
            process.abort(1, format!("a barrier failed: {error}").as_bytes());
        }
        // If the program has died, its own status says more.
        _ = client.send(&wire1::line("barrier_out", &[("tag", number.as_bytes())]));
    })?;
    Ok(())
}

fn parse(field: &[u8]) -> Option<(Group, i64)> {
    let (members, tag) = std::str::from_utf8(field).ok()?.split_once(':')?;
    let group = match members {
        "WORLD" => Group::World,
        "NODE" => Group::Node,
        list => {
            let mut ranks = Vec::new();
            for rank in list.split(',') {
                ranks.push(text::number(rank.as_bytes())?);
            }
            Group::Ranks(ranks)
        }
    };
    Some((group, text::number(tag.as_bytes())?))
}

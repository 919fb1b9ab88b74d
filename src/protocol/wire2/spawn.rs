//! The spawn request: the preput keys, then for each program the fields from its `subcmd` on.

use super::Request;
use super::request::Field;
use crate::model::error::{Error, Result};
use crate::model::job::{Pairs, Program, Spawn};
use crate::model::text;

pub fn parse(request: &Request) -> Result<Spawn> {
    let mut sections = request.fields.chunk_by(|_, next| next.name != "subcmd");
    let heading = sections.next().unwrap_or_default();
    let mut spawn = Spawn { programs: Vec::new(), preput: pairs(heading, "preputcount", "ppkey", "ppval")? };
    for section in sections {
        let arguments = values(section, "argv");
        check_count(section, "argc", arguments.len())?;
        spawn.programs.push(Program {
            command: section[0].value.clone().unwrap_or_default(),
            arguments,
            processes: number(section, "maxprocs")?,
            info: pairs(section, "infokeycount", "infokey", "infoval")?,
        });
    }
    check_count(heading, "ncmds", spawn.programs.len())?;
    Ok(spawn)
}

/// Those of the fields `KIND0`, `KIND1` and so on, which every client sends in order.
fn values(section: &[Field], kind: &str) -> Vec<Vec<u8>> {
    let mut values = Vec::new();
    for field in section {
        if field.kind() == kind {
            values.push(field.value.clone().unwrap_or_default());
        }
    }
    values
}

fn pairs(section: &[Field], count_name: &str, key_kind: &str, value_kind: &str) -> Result<Pairs> {
    let keys = values(section, key_kind);
    let values = values(section, value_kind);
    check_count(section, count_name, keys.len())?;
    check_count(section, count_name, values.len())?;
    Ok(keys.into_iter().zip(values).collect())
}

/// 0 if the field is missing, as `infokeycount` may be.
fn number(section: &[Field], name: &str) -> Result<u32> {
    let Some(field) = section.iter().find(|field| field.name == name) else { return Ok(0) };
    match text::number(field.value.as_deref().unwrap_or_default()) {
        Some(number) => Ok(number),
        None => Err(Error::failed(format!("{name} in a spawn request is no number"))),
    }
}

fn check_count(section: &[Field], name: &str, found: usize) -> Result<()> {
    let stated = number(section, name)?;
    if stated as usize != found {
        return Err(Error::failed(format!("a spawn request says {name}={stated}, and has {found}")));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::wire2::Dialect;

    #[test]
    fn each_program_keeps_its_own_fields() {
        let message = b"cmd=spawn;ncmds=2;preputcount=1;ppkey0=k;ppval0=v;;w;\
            subcmd=a;maxprocs=2;argc=2;argv0=;argv1=x=y;infokeycount=1;infokey0=wdir;infoval0=/;\
            subcmd=b;maxprocs=1;argc=0;";
        let first = Program {
            command: b"a".to_vec(),
            arguments: vec![Vec::new(), b"x=y".to_vec()],
            processes: 2,
            info: vec![(b"wdir".to_vec(), b"/".to_vec())],
        };
        let second = Program { command: b"b".to_vec(), processes: 1, ..Program::default() };
        let spawn = Spawn { programs: vec![first, second], preput: vec![(b"k".to_vec(), b"v;w".to_vec())] };
        assert_eq!(parse(&Request::parse(message, Dialect::Slurm).unwrap()).unwrap(), spawn);
    }
}

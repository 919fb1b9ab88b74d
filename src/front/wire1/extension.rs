//! Answers the requests that only our own library sends: see [`crate::protocol::extension`].

use super::meetings::Meetings;
use crate::front::Service;
use crate::model::error::{Error, Result};
use crate::model::record;
use crate::protocol::extension::{self, Fields};
use crate::protocol::wire1::Message;
use crate::session::{Process, absent_key};

pub fn answer(service: &Service, meetings: &mut Meetings, heading: &Message, fields: &Fields) -> Vec<u8> {
    let process = &service.process;
    let field = |name| fields.get(name).unwrap_or_default();
    let result = match heading.field("operation").unwrap_or_default() {
        b"join" => join(process),
        b"mapping" => mapping(process),
        b"put" => put(process, field("object")),
        b"get" => get(process, field("key")),
        b"list" => list(process),
        b"job_attribute" => job_attribute(process, field("name")),
        b"has_group_barriers" => has_group_barriers(process),
        b"enter_group" => meetings.enter(service, fields),
        b"await_group" => meetings.wait(fields),
        b"publish" => publish(process, field("service"), field("port")),
        b"unpublish" => unpublish(process, field("service")),
        b"lookup" => lookup(process, field("service")),
        b"spawn" => service.spawn(extension::spawn_of(fields)).map(|()| Fields::default()),
        _ => Err(Error::failed("this `pmishim run` does not know the request")),
    };
    extension::reply(&result)
}

fn join(process: &Process) -> Result<Fields> {
    process.call("PMI_KVS_Get_my_name", &[], |session, call| {
        call.returns("kvsname", &session.job.name[..]);
        let mut fields = Fields::of(&[("job", &session.job.name)])?;
        for &rank in session.node.ranks().unwrap_or_default() {
            fields.add_number("neighbour", rank)?;
        }
        if let Some(folder) = session.node.folder_path() {
            fields.add("folder", folder.as_os_str().as_encoded_bytes())?;
        }
        fields.add_number("session", session.node.session_number())?;
        fields.add_number("lists_every_key", session.lists_every_key().into())?;
        fields.add_number("is_sure_of_absence", session.is_sure_of_absence().into())?;
        Ok(fields)
    })
}

fn mapping(process: &Process) -> Result<Fields> {
    process.call("PMI_KVS_Get", &[("key", "PMI_process_mapping".into())], |session, call| {
        let Some(layout) = session.layout(call)? else { return Ok(Fields::default()) };
        let mapping = layout.mapping();
        call.returns("value", mapping.as_str());
        Fields::of(&[("value", mapping.as_bytes())])
    })
}

fn put(process: &Process, object: &[u8]) -> Result<Fields> {
    for put in record::read(object) {
        let (key, value) = put?;
        let args = [("key", key.into()), ("value", value.into())];
        process.call("PMI_KVS_Put", &args, |session, _| session.put_stored(key, value))?;
    }
    Ok(Fields::default())
}

fn get(process: &Process, key: &[u8]) -> Result<Fields> {
    process.call("PMI_KVS_Get", &[("key", key.into())], |session, call| {
        let value = session.get_stored(call, key, None)?.ok_or_else(absent_key)?;
        call.returns("value", &*value);
        Fields::of(&[("value", &value)])
    })
}

fn list(process: &Process) -> Result<Fields> {
    process.call("PMI_KVS_Iter_first", &[], |session, call| {
        let mut fields = Fields::default();
        for key in session.stored_keys(call)? {
            fields.add("key", &key)?;
        }
        Ok(fields)
    })
}

fn job_attribute(process: &Process, name: &[u8]) -> Result<Fields> {
    process.call("PMI2_Info_GetJobAttr", &[("name", name.into())], |session, call| {
        let Some(value) = session.job_attribute(call, name)? else { return Ok(Fields::default()) };
        call.returns("value", &value[..]);
        Fields::of(&[("value", &value)])
    })
}

/// The reply has a value only for yes.
fn has_group_barriers(process: &Process) -> Result<Fields> {
    process.call("PMI_Barrier_group", &[], |session, call| {
        if session.has_group_barriers(call) { Fields::of(&[("value", b"1")]) } else { Ok(Fields::default()) }
    })
}

fn publish(process: &Process, service: &[u8], port: &[u8]) -> Result<Fields> {
    let args = [("service", service.into()), ("port", port.into())];
    process.call("PMI_Publish_name", &args, |session, call| session.publish(call, service, port))?;
    Ok(Fields::default())
}

fn unpublish(process: &Process, service: &[u8]) -> Result<Fields> {
    let args = [("service", service.into())];
    process.call("PMI_Unpublish_name", &args, |session, call| session.unpublish(call, service))?;
    Ok(Fields::default())
}

fn lookup(process: &Process, service: &[u8]) -> Result<Fields> {
    process.call("PMI_Lookup_name", &[("service", service.into())], |session, call| {
        let port = session.lookup(call, service)?;
        call.returns("port", &port[..]);
        Fields::of(&[("value", &port)])
    })
}

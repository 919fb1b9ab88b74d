//! Other users' jobs, for root.
//!
//! Root reads none of their files, which they could fill or link as they like. It runs the command as each user,
//! and takes what that prints as untrusted text.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use pmishim::sys::{daemon, process, task, thread};

/// A user can stop the command, or make it print without end.
const OUTPUT_LIMIT: u64 = 256 << 20;

pub struct User {
    pub name: String,
    id: u32,
    group: u32,
}

/// Those who have a process on this node: all of them, or the one of this name or number.
pub fn with_processes(only: Option<&str>) -> Result<Vec<User>> {
    let mut wanted = None;
    if let Some(name) = only {
        let id = uzers::get_user_by_name(name).map(|user| user.uid()).or(name.parse().ok());
        wanted = Some(id.with_context(|| format!("there is no user {name:?}"))?);
    }
    if process::user_id() != 0 && wanted != Some(process::user_id()) {
        bail!("only root can see other users' jobs");
    }
    let mut groups = BTreeMap::new();
    for pid in task::all_processes() {
        let Ok(folder) = std::fs::metadata(format!("/proc/{pid}")) else { continue };
        if wanted.is_none_or(|id| id == folder.uid()) {
            groups.insert(folder.uid(), folder.gid());
        }
    }
    let name_of = |id| {
        uzers::get_user_by_uid(id).map_or(id.to_string(), |user| user.name().to_string_lossy().into_owned())
    };
    Ok(groups.into_iter().map(|(id, group)| User { name: name_of(id), id, group }).collect())
}

impl User {
    /// What `pmishim status` with these `options` prints for this user.
    pub fn status(&self, options: &[OsString], time_limit: Duration) -> Result<String> {
        let mut command = Command::new("/proc/self/exe");
        command.arg0("pmishim").arg("status").args(options).current_dir("/");
        command.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin");
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        if self.id != process::user_id() {
            command.uid(self.id).gid(self.group);
        }
        daemon::give_nothing_of_ours(&mut command);
        let mut child = command.spawn()?;
        let mut output = child.stdout.take().context("it has no output")?.take(OUTPUT_LIMIT);
        let read = thread::within(time_limit, move || {
            let mut bytes = Vec::new();
            output.read_to_end(&mut bytes).map(|_| bytes)
        });
        // It is not waited for, since a tracer could hold it for ever.
        _ = child.kill();
        let bytes = read?.context("it does not answer")??;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }
}

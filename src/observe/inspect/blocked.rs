//! Finds what a sleeping thread waits for. Files are only named: to touch one could block us too.

use super::calls::{self, WaitsFor};
use super::sockets::{self, Sockets};
use super::state::{State, Target};
use crate::model::text;
use crate::sys::procfs;
use crate::sys::task::{self, SystemCall};

/// `letter` is the thread's state as `ps` shows it.
pub fn state_of(thread: u32, letter: u8, sockets: &mut Sockets) -> State {
    if let Some(state) = from_system_call(thread, sockets) {
        return state;
    }
    from_wait_channel(task::wait_channel(thread), letter)
}

fn from_system_call(thread: u32, sockets: &mut Sockets) -> Option<State> {
    let system_call = task::system_call(thread)?;
    let (call, kind) = calls::find(system_call.number)?;
    let [first, second, third, ..] = system_call.arguments;
    let waits_for_lock = matches!(second as i32, libc::F_SETLKW | libc::F_OFD_SETLKW);
    let target = match kind {
        WaitsFor::Sleep => return Some(State::Sleeping),
        WaitsFor::Poll if second == 0 => return Some(State::Sleeping),
        WaitsFor::Select if first as i32 == 0 => return Some(State::Sleeping),
        WaitsFor::Lock => return Some(State::WaitingForLock),
        WaitsFor::Child => return Some(State::WaitingForChild),
        WaitsFor::FileLock => return Some(State::WaitingForFileLock(descriptor(thread, first, sockets))),
        WaitsFor::FileControl if waits_for_lock => {
            return Some(State::WaitingForFileLock(descriptor(thread, first, sockets)));
        }
        WaitsFor::Path => path(thread, libc::AT_FDCWD, first),
        WaitsFor::PathAt => path(thread, first as i32, second),
        WaitsFor::Descriptor | WaitsFor::FileControl => descriptor(thread, first, sockets),
        WaitsFor::Connect => unix_peer(thread, second, third).or_else(|| descriptor(thread, first, sockets)),
        WaitsFor::Poll if second == 1 => polled_descriptor(thread, first, sockets),
        WaitsFor::Poll | WaitsFor::Select | WaitsFor::Events | WaitsFor::Signal => None,
    };
    // A thread that has moved on may have reused the memory or the descriptor.
    if target.is_some() && task::system_call(thread)?.arguments != system_call.arguments {
        return Some(State::Blocked { call, target: None });
    }
    if matches!(target, Some(Target::File(_))) && is_from_loader(thread, &system_call) {
        return Some(State::LoadingLibraries { call, target });
    }
    Some(State::Blocked { call, target })
}

/// glibc's loader makes its system calls itself, at the start and in `dlopen`. musl's is the whole C library.
fn is_from_loader(thread: u32, system_call: &SystemCall) -> bool {
    let Some(file) = procfs::file_at(thread, system_call.caller) else { return false };
    let name = file.file_name().unwrap_or_default().as_encoded_bytes();
    name.starts_with(b"ld-linux") || name.starts_with(b"ld-2.") || name.starts_with(b"ld64.so")
}

fn path(thread: u32, folder: i32, address: u64) -> Option<Target> {
    let path = task::path_in_memory(thread, address)?;
    if path.starts_with(b"/") {
        return Some(Target::File(path));
    }
    let link = if folder == libc::AT_FDCWD { "cwd".to_owned() } else { format!("fd/{folder}") };
    let mut whole = task::link(thread, &link)?;
    if !path.is_empty() && !whole.ends_with(b"/") {
        whole.push(b'/');
    }
    whole.extend_from_slice(path.strip_prefix(b"./").unwrap_or(&path));
    Some(Target::File(whole))
}

fn descriptor(thread: u32, number: u64, sockets: &mut Sockets) -> Option<Target> {
    let link = task::link(thread, &format!("fd/{}", number as i32))?;
    if link.starts_with(b"pipe:[") {
        return Some(Target::Pipe);
    }
    if let Some(inode) = link.strip_prefix(b"socket:[") {
        let inode = text::number(inode.strip_suffix(b"]")?)?;
        return Some(Target::Socket(sockets.describe(thread, inode).unwrap_or("a socket".to_owned())));
    }
    Some(Target::File(link))
}

fn polled_descriptor(thread: u32, address: u64, sockets: &mut Sockets) -> Option<Target> {
    let number = u32::from_ne_bytes(task::memory(thread, address, 4)?.try_into().ok()?);
    descriptor(thread, number.into(), sockets)
}

fn unix_peer(thread: u32, address: u64, length: u64) -> Option<Target> {
    let length = (length as u32 as usize).min(size_of::<libc::sockaddr_un>());
    sockets::describe_unix_address(&task::memory(thread, address, length)?).map(Target::Socket)
}

/// For where Yama hides the system call. Only names that leave no doubt count, and they vary with the kernel.
fn from_wait_channel(function: Option<String>, letter: u8) -> State {
    match function.as_deref().unwrap_or_default().trim_start_matches('_') {
        "hrtimer_nanosleep" | "do_nanosleep" => State::Sleeping,
        "do_wait" | "kernel_clone" | "do_fork" => State::WaitingForChild,
        "wait_for_partner" | "fifo_open" => State::OpeningFifo,
        "pipe_read" | "anon_pipe_read" => State::Blocked { call: "read", target: Some(Target::Pipe) },
        "pipe_write" | "anon_pipe_write" => State::Blocked { call: "write", target: Some(Target::Pipe) },
        "sigsuspend" => State::Blocked { call: "sigsuspend", target: None },
        "do_sigtimedwait" => State::Blocked { call: "sigtimedwait", target: None },
        "ep_poll" | "do_epoll_wait" => State::Blocked { call: "epoll_wait", target: None },
        "inet_csk_accept" => State::Blocked { call: "accept", target: None },
        "locks_lock_inode_wait" | "flock_lock_inode_wait" | "fcntl_setlk" | "do_lock_file_wait" => {
            State::WaitingForFileLock(None)
        }
        name if name.starts_with("futex_") => State::WaitingForLock,
        _ if letter == b'D' => State::InKernel(function),
        _ => State::Waiting,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_channel_says_only_what_is_certain() {
        let words = |function: &str, letter| from_wait_channel(Some(function.to_owned()), letter).to_string();
        assert_eq!(words("hrtimer_nanosleep", b'S'), "sleeping");
        assert_eq!(words("wait_for_partner", b'S'), "blocked opening a FIFO");
        assert_eq!(words("rpc_wait_bit_killable", b'D'), "blocked in the kernel (rpc_wait_bit_killable)");
        assert_eq!(words("__futex_wait", b'S'), "waiting for a lock or another thread");
        assert_eq!(words("wait_woken", b'S'), "waiting");
    }
}

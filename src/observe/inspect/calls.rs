//! The system calls in which a process can wait for long. Their numbers come from the `libc` crate.

use libc::c_long;

/// What a call waits for, and which argument says so.
#[derive(Clone, Copy)]
pub enum WaitsFor {
    /// The first argument is a path.
    Path,
    /// A folder's descriptor, and then a path.
    PathAt,
    Descriptor,
    /// A descriptor, and then a socket address and its length.
    Connect,
    /// An array of `pollfd` and its length.
    Poll,
    /// One more than the highest descriptor.
    Select,
    FileLock,
    /// A descriptor, and then a command that may be to wait for a lock.
    FileControl,
    Lock,
    Sleep,
    Child,
    /// Shells and `timeout` wait for their children in this way.
    Signal,
    Events,
}

type Call = (c_long, &'static str, WaitsFor);

const ON_EVERY_ARCHITECTURE: &[Call] = &[
    (libc::SYS_openat, "openat", WaitsFor::PathAt),
    (libc::SYS_openat2, "openat2", WaitsFor::PathAt),
    (libc::SYS_newfstatat, "fstatat", WaitsFor::PathAt),
    (libc::SYS_statx, "statx", WaitsFor::PathAt),
    (libc::SYS_faccessat, "faccessat", WaitsFor::PathAt),
    (libc::SYS_faccessat2, "faccessat2", WaitsFor::PathAt),
    (libc::SYS_readlinkat, "readlinkat", WaitsFor::PathAt),
    (libc::SYS_mkdirat, "mkdirat", WaitsFor::PathAt),
    (libc::SYS_unlinkat, "unlinkat", WaitsFor::PathAt),
    (libc::SYS_execve, "execve", WaitsFor::Path),
    (libc::SYS_chdir, "chdir", WaitsFor::Path),
    (libc::SYS_statfs, "statfs", WaitsFor::Path),
    (libc::SYS_read, "read", WaitsFor::Descriptor),
    (libc::SYS_readv, "readv", WaitsFor::Descriptor),
    (libc::SYS_pread64, "pread", WaitsFor::Descriptor),
    (libc::SYS_preadv, "preadv", WaitsFor::Descriptor),
    (libc::SYS_write, "write", WaitsFor::Descriptor),
    (libc::SYS_writev, "writev", WaitsFor::Descriptor),
    (libc::SYS_pwrite64, "pwrite", WaitsFor::Descriptor),
    (libc::SYS_pwritev, "pwritev", WaitsFor::Descriptor),
    (libc::SYS_fstat, "fstat", WaitsFor::Descriptor),
    (libc::SYS_fsync, "fsync", WaitsFor::Descriptor),
    (libc::SYS_fdatasync, "fdatasync", WaitsFor::Descriptor),
    (libc::SYS_ftruncate, "ftruncate", WaitsFor::Descriptor),
    (libc::SYS_getdents64, "getdents", WaitsFor::Descriptor),
    (libc::SYS_ioctl, "ioctl", WaitsFor::Descriptor),
    (libc::SYS_accept, "accept", WaitsFor::Descriptor),
    (libc::SYS_accept4, "accept", WaitsFor::Descriptor),
    (libc::SYS_recvfrom, "recv", WaitsFor::Descriptor),
    (libc::SYS_recvmsg, "recvmsg", WaitsFor::Descriptor),
    (libc::SYS_sendto, "send", WaitsFor::Descriptor),
    (libc::SYS_sendmsg, "sendmsg", WaitsFor::Descriptor),
    (libc::SYS_connect, "connect", WaitsFor::Connect),
    (libc::SYS_ppoll, "poll", WaitsFor::Poll),
    (libc::SYS_pselect6, "select", WaitsFor::Select),
    (libc::SYS_epoll_pwait, "epoll_wait", WaitsFor::Events),
    (libc::SYS_epoll_pwait2, "epoll_wait", WaitsFor::Events),
    (libc::SYS_flock, "flock", WaitsFor::FileLock),
    (libc::SYS_fcntl, "fcntl", WaitsFor::FileControl),
    (libc::SYS_futex, "futex", WaitsFor::Lock),
    (libc::SYS_nanosleep, "nanosleep", WaitsFor::Sleep),
    (libc::SYS_clock_nanosleep, "clock_nanosleep", WaitsFor::Sleep),
    (libc::SYS_wait4, "wait4", WaitsFor::Child),
    (libc::SYS_waitid, "waitid", WaitsFor::Child),
    // These sleep only as vfork does, until the child has started its program.
    (libc::SYS_clone, "clone", WaitsFor::Child),
    (libc::SYS_clone3, "clone3", WaitsFor::Child),
    (libc::SYS_rt_sigsuspend, "sigsuspend", WaitsFor::Signal),
    (libc::SYS_rt_sigtimedwait, "sigtimedwait", WaitsFor::Signal),
];

/// Newer architectures such as aarch64 lack these.
#[cfg(any(target_arch = "x86_64", target_arch = "powerpc64"))]
const OLDER_CALLS: &[Call] = &[
    (libc::SYS_open, "open", WaitsFor::Path),
    (libc::SYS_creat, "creat", WaitsFor::Path),
    (libc::SYS_stat, "stat", WaitsFor::Path),
    (libc::SYS_lstat, "lstat", WaitsFor::Path),
    (libc::SYS_access, "access", WaitsFor::Path),
    (libc::SYS_readlink, "readlink", WaitsFor::Path),
    (libc::SYS_mkdir, "mkdir", WaitsFor::Path),
    (libc::SYS_unlink, "unlink", WaitsFor::Path),
    (libc::SYS_poll, "poll", WaitsFor::Poll),
    (libc::SYS_epoll_wait, "epoll_wait", WaitsFor::Events),
    (libc::SYS_pause, "pause", WaitsFor::Sleep),
    (libc::SYS_vfork, "vfork", WaitsFor::Child),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_select, "select", WaitsFor::Select),
    #[cfg(target_arch = "powerpc64")]
    (libc::SYS__newselect, "select", WaitsFor::Select),
    #[cfg(target_arch = "powerpc64")]
    (libc::SYS_waitpid, "waitpid", WaitsFor::Child),
    #[cfg(target_arch = "powerpc64")]
    (libc::SYS_recv, "recv", WaitsFor::Descriptor),
    #[cfg(target_arch = "powerpc64")]
    (libc::SYS_send, "send", WaitsFor::Descriptor),
];
#[cfg(not(any(target_arch = "x86_64", target_arch = "powerpc64")))]
const OLDER_CALLS: &[Call] = &[];

pub fn find(wanted: c_long) -> Option<(&'static str, WaitsFor)> {
    for &(number, name, kind) in ON_EVERY_ARCHITECTURE.iter().chain(OLDER_CALLS) {
        if number == wanted {
            return Some((name, kind));
        }
    }
    None
}

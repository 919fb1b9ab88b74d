//! The system calls in which a process can wait for long. Their numbers come from the `libc` crate.

use libc::c_long;

/// What a call waits for, and which argument says so.
#[derive(Clone, Copy)]
pub enum Kind {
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

type Call = (c_long, &'static str, Kind);

const ON_EVERY_ARCHITECTURE: &[Call] = &[
    (libc::SYS_openat, "openat", Kind::PathAt),
    (libc::SYS_openat2, "openat2", Kind::PathAt),
    (libc::SYS_newfstatat, "fstatat", Kind::PathAt),
    (libc::SYS_statx, "statx", Kind::PathAt),
    (libc::SYS_faccessat, "faccessat", Kind::PathAt),
    (libc::SYS_faccessat2, "faccessat2", Kind::PathAt),
    (libc::SYS_readlinkat, "readlinkat", Kind::PathAt),
    (libc::SYS_mkdirat, "mkdirat", Kind::PathAt),
    (libc::SYS_unlinkat, "unlinkat", Kind::PathAt),
    (libc::SYS_execve, "execve", Kind::Path),
    (libc::SYS_chdir, "chdir", Kind::Path),
    (libc::SYS_statfs, "statfs", Kind::Path),
    (libc::SYS_read, "read", Kind::Descriptor),
    (libc::SYS_readv, "readv", Kind::Descriptor),
    (libc::SYS_pread64, "pread", Kind::Descriptor),
    (libc::SYS_preadv, "preadv", Kind::Descriptor),
    (libc::SYS_write, "write", Kind::Descriptor),
    (libc::SYS_writev, "writev", Kind::Descriptor),
    (libc::SYS_pwrite64, "pwrite", Kind::Descriptor),
    (libc::SYS_pwritev, "pwritev", Kind::Descriptor),
    (libc::SYS_fstat, "fstat", Kind::Descriptor),
    (libc::SYS_fsync, "fsync", Kind::Descriptor),
    (libc::SYS_fdatasync, "fdatasync", Kind::Descriptor),
    (libc::SYS_ftruncate, "ftruncate", Kind::Descriptor),
    (libc::SYS_getdents64, "getdents", Kind::Descriptor),
    (libc::SYS_ioctl, "ioctl", Kind::Descriptor),
    (libc::SYS_accept, "accept", Kind::Descriptor),
    (libc::SYS_accept4, "accept", Kind::Descriptor),
    (libc::SYS_recvfrom, "recv", Kind::Descriptor),
    (libc::SYS_recvmsg, "recvmsg", Kind::Descriptor),
    (libc::SYS_sendto, "send", Kind::Descriptor),
    (libc::SYS_sendmsg, "sendmsg", Kind::Descriptor),
    (libc::SYS_connect, "connect", Kind::Connect),
    (libc::SYS_ppoll, "poll", Kind::Poll),
    (libc::SYS_pselect6, "select", Kind::Select),
    (libc::SYS_epoll_pwait, "epoll_wait", Kind::Events),
    (libc::SYS_epoll_pwait2, "epoll_wait", Kind::Events),
    (libc::SYS_flock, "flock", Kind::FileLock),
    (libc::SYS_fcntl, "fcntl", Kind::FileControl),
    (libc::SYS_futex, "futex", Kind::Lock),
    (libc::SYS_nanosleep, "nanosleep", Kind::Sleep),
    (libc::SYS_clock_nanosleep, "clock_nanosleep", Kind::Sleep),
    (libc::SYS_wait4, "wait4", Kind::Child),
    (libc::SYS_waitid, "waitid", Kind::Child),
    // These sleep only as vfork does, until the child has started its program.
    (libc::SYS_clone, "clone", Kind::Child),
    (libc::SYS_clone3, "clone3", Kind::Child),
    (libc::SYS_rt_sigsuspend, "sigsuspend", Kind::Signal),
    (libc::SYS_rt_sigtimedwait, "sigtimedwait", Kind::Signal),
];

/// Newer architectures such as aarch64 lack these.
#[cfg(any(target_arch = "x86_64", target_arch = "powerpc64"))]
const OLDER_CALLS: &[Call] = &[
    (libc::SYS_open, "open", Kind::Path),
    (libc::SYS_creat, "creat", Kind::Path),
    (libc::SYS_stat, "stat", Kind::Path),
    (libc::SYS_lstat, "lstat", Kind::Path),
    (libc::SYS_access, "access", Kind::Path),
    (libc::SYS_readlink, "readlink", Kind::Path),
    (libc::SYS_mkdir, "mkdir", Kind::Path),
    (libc::SYS_unlink, "unlink", Kind::Path),
    (libc::SYS_poll, "poll", Kind::Poll),
    (libc::SYS_epoll_wait, "epoll_wait", Kind::Events),
    (libc::SYS_pause, "pause", Kind::Sleep),
    (libc::SYS_vfork, "vfork", Kind::Child),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_select, "select", Kind::Select),
    #[cfg(target_arch = "powerpc64")]
    (libc::SYS__newselect, "select", Kind::Select),
    #[cfg(target_arch = "powerpc64")]
    (libc::SYS_waitpid, "waitpid", Kind::Child),
    #[cfg(target_arch = "powerpc64")]
    (libc::SYS_recv, "recv", Kind::Descriptor),
    #[cfg(target_arch = "powerpc64")]
    (libc::SYS_send, "send", Kind::Descriptor),
];
#[cfg(not(any(target_arch = "x86_64", target_arch = "powerpc64")))]
const OLDER_CALLS: &[Call] = &[];

pub fn find(wanted: c_long) -> Option<(&'static str, Kind)> {
    for &(number, name, kind) in ON_EVERY_ARCHITECTURE.iter().chain(OLDER_CALLS) {
        if number == wanted {
            return Some((name, kind));
        }
    }
    None
}

//! The exit statuses that pmishim gives by itself, as env(1), timeout(1) and shells do.

/// `PMISHIM_TIMEOUT` has ended the job.
pub const TIMED_OUT: i32 = 124;
/// `pmishim run` itself has failed.
pub const OWN_FAILURE: i32 = 125;
/// The loader, too, ends a program with one of these two if it cannot start it.
pub const CANNOT_EXECUTE: i32 = 126;
pub const NOT_FOUND: i32 = 127;

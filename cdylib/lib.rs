//! Exports the C functions that the `pmishim` crate defines.

use implementation as _;

//! What the ranks of one node share.

pub mod folder;

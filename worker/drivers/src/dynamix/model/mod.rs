//! The platform's own types.

mod compute;
mod disk;

pub use self::{
    compute::{CREATED_BY, Compute, Forward, Grant, Interface, Rule, Snapshot, Summary, as_id},
    disk::Disk,
};

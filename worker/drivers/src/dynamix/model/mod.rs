//! The platform's own types.

mod compute;
mod details;
mod disk;

pub use self::{
    compute::{CREATED_BY, Compute, Forward, Grant, Interface, Rule, Snapshot, Summary, as_id},
    details::details,
    disk::{Disk, Policies, Policy},
};
